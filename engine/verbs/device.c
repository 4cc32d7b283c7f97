#include "engine/verbs/device.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define READS_MAX 8
#define HOP_LIMIT 64
#define ACK_TIMEOUT 18  /* about 1 s per try */
#define RETRIES 7       /* the most there are */
#define RNR_FOREVER 7   /* a receiver with no buffer is slow, not broken */
#define RNR_PAUSE 12    /* 0.64 ms */
#define FLUSH_ROOM 1024 /* completions for the sends that a broken connection flushes */

/* Raises the soft limit as far as it goes. With no limit, ranks share half of the node's memory. */
static size_t lockable_bytes(const xyz_host_t *host)
{
    size_t memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    size_t share = xyz_max(memory / 2 / xyz_max(host->node_ranks, 1), xyz_budget_floor());
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0) {
        return share;
    }
    struct rlimit raised = {limit.rlim_max, limit.rlim_max};
    return xyz_min(share,
                   setrlimit(RLIMIT_MEMLOCK, &raised) == 0 ? limit.rlim_max : limit.rlim_cur);
}

static bool query(xyz_device_t *device, size_t lockable, int *max_completions)
{
    struct ibv_device_attr limits;
    struct ibv_port_attr port;
    if ((errno = ibv_query_device(device->context, &limits)) != 0 ||
        (errno = ibv_query_port(device->context, (uint8_t)device->port.port, &port)) != 0) {
        return false;
    }
    device->budget = xyz_choose_budget(lockable, (size_t)limits.max_srq_wr, port.max_msg_sz);
    device->reads = (uint8_t)xyz_min((size_t)limits.max_qp_init_rd_atom, READS_MAX);
    device->always_global =
        port.link_layer == IBV_LINK_LAYER_ETHERNET || (port.flags & IBV_QPF_GRH_REQUIRED);
    device->address =
        (xyz_port_address_t){.lid = port.lid,
                             .piece = (uint32_t)device->budget.piece,
                             .mtu = (uint8_t)port.active_mtu,
                             .ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET,
                             .reads = (uint8_t)xyz_min((size_t)limits.max_qp_rd_atom, READS_MAX)};
    memcpy(device->address.gid, device->port.gid, sizeof(device->address.gid));
    *max_completions = limits.max_cqe;
    return true;
}

static bool create_pool(xyz_device_t *device)
{
    const xyz_budget_t *budget = &device->budget;
    size_t size = XYZ_CONTROL_AREA +
                  (budget->send_slots + budget->receive_slots) * XYZ_PACKET_SIZE + sizeof(uint64_t);
    char *pool = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pool == MAP_FAILED) {
        return false;
    }
    madvise(pool, size, MADV_DONTFORK); /* spares a forked child the copy */
    device->pool = pool;
    device->pool_size = size;
    device->control_area = pool;
    device->send_slots = pool + XYZ_CONTROL_AREA;
    device->receive_slots = device->send_slots + budget->send_slots * XYZ_PACKET_SIZE;
    device->scratch = device->receive_slots + budget->receive_slots * XYZ_PACKET_SIZE;
    device->pool_mr = ibv_reg_mr(device->pd, pool, size, IBV_ACCESS_LOCAL_WRITE);
    return device->pool_mr != NULL;
}

/* No call reports how much a card can send inline: one finds out by asking for less and less. */
static bool find_inline_max(xyz_device_t *device)
{
    static const uint32_t sizes[] = {220, 96, 48, sizeof(xyz_packet_t)};
    for (size_t i = 0; i < XYZ_COUNT(sizes); i++) {
        device->inline_max = sizes[i];
        struct ibv_qp *qp = xyz_device_create_qp(device);
        if (qp != NULL) {
            ibv_destroy_qp(qp);
            return true;
        }
    }
    return false;
}

/* Returns what could not be done, or NULL. */
static const char *create_resources(xyz_device_t *device, size_t lockable)
{
    int max_completions;
    if (!query(device, lockable, &max_completions)) {
        return "query the port";
    }
    device->pd = ibv_alloc_pd(device->context);
    if (device->pd == NULL) {
        return "create a protection domain";
    }
    if (!create_pool(device)) {
        return "register buffers";
    }
    size_t completions = device->budget.receive_slots + XYZ_COMPLETIONS + FLUSH_ROOM;
    device->cq = ibv_create_cq(device->context, (int)xyz_min(completions, (size_t)max_completions),
                               NULL, NULL, 0);
    if (device->cq == NULL) {
        return "create a completion queue";
    }
    struct ibv_srq_init_attr srq = {.attr = {.max_wr = device->budget.receive_slots, .max_sge = 1}};
    device->srq = ibv_create_srq(device->pd, &srq);
    if (device->srq == NULL) {
        return "create a shared receive queue";
    }
    return find_inline_max(device) ? NULL : "create a queue pair with inline sends";
}

bool xyz_device_open(xyz_device_t *device, const xyz_engine_t *engine, char *reason, size_t size)
{
    const char *no_port;
    *device = (xyz_device_t){0};
    device->context = xyz_ports_open_best(engine, &device->port, &no_port);
    if (device->context == NULL) {
        snprintf(reason, size, "%s", no_port);
        return false;
    }
    /* Before Linux 5.12, a fork takes registered pages from the parent unless they are marked. */
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) {
        ibv_fork_init();
    }
    size_t lockable = lockable_bytes(&engine->host);
    if (lockable < xyz_budget_floor()) {
        snprintf(reason, size,
                 "%s needs %zu KiB of locked memory and the limit is %zu KiB: raise ulimit -l",
                 device->port.device, xyz_budget_floor() / XYZ_KIB, lockable / XYZ_KIB);
    } else {
        const char *failed = create_resources(device, lockable);
        if (failed == NULL) {
            return true;
        }
        snprintf(reason, size, "%s cannot %s: %s", device->port.device, failed, strerror(errno));
    }
    xyz_device_close(device);
    return false;
}

void xyz_device_close(xyz_device_t *device)
{
    if (device->srq != NULL) {
        ibv_destroy_srq(device->srq);
    }
    if (device->cq != NULL) {
        ibv_destroy_cq(device->cq);
    }
    if (device->pool_mr != NULL) {
        ibv_dereg_mr(device->pool_mr);
    }
    if (device->pool != NULL) {
        munmap(device->pool, device->pool_size);
    }
    if (device->pd != NULL) {
        ibv_dealloc_pd(device->pd);
    }
    ibv_close_device(device->context);
}

struct ibv_ah_attr xyz_device_path(const xyz_device_t *device, const xyz_port_address_t *to)
{
    struct ibv_ah_attr path = {.dlid = to->lid, .port_num = (uint8_t)device->port.port};
    if (device->always_global || memcmp(to->gid, device->address.gid, 8) != 0) {
        path.is_global = 1;
        path.grh.sgid_index = (uint8_t)device->port.gid_index;
        path.grh.hop_limit = HOP_LIMIT;
        memcpy(path.grh.dgid.raw, to->gid, sizeof(to->gid));
    }
    return path;
}

struct ibv_qp *xyz_device_create_qp(const xyz_device_t *device)
{
    struct ibv_qp_init_attr wanted = {.send_cq = device->cq,
                                      .recv_cq = device->cq,
                                      .srq = device->srq,
                                      .qp_type = IBV_QPT_RC,
                                      .cap = {.max_send_wr = XYZ_SEND_DEPTH + 2 * XYZ_LINK_PIECES,
                                              .max_send_sge = 1,
                                              .max_inline_data = device->inline_max}};
    struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT,
                               .port_num = (uint8_t)device->port.port,
                               .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE};
    struct ibv_qp *qp = ibv_create_qp(device->pd, &wanted);
    if (qp == NULL) {
        return NULL;
    }
    int error = ibv_modify_qp(qp, &init,
                              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    if (error != 0) {
        ibv_destroy_qp(qp);
        errno = error;
        return NULL;
    }
    return qp;
}

int xyz_device_connect_qp(const xyz_device_t *device, struct ibv_qp *qp, uint32_t own_psn,
                          const xyz_port_address_t *to, uint32_t their_qp, uint32_t their_psn)
{
    struct ibv_qp_attr receive = {.qp_state = IBV_QPS_RTR,
                                  .path_mtu = (enum ibv_mtu)xyz_min(device->address.mtu, to->mtu),
                                  .dest_qp_num = their_qp,
                                  .rq_psn = their_psn,
                                  .max_dest_rd_atomic = device->address.reads,
                                  .min_rnr_timer = RNR_PAUSE,
                                  .ah_attr = xyz_device_path(device, to)};
    struct ibv_qp_attr send = {.qp_state = IBV_QPS_RTS,
                               .sq_psn = own_psn,
                               .timeout = ACK_TIMEOUT,
                               .retry_cnt = RETRIES,
                               .rnr_retry = RNR_FOREVER,
                               .max_rd_atomic = (uint8_t)xyz_min(device->reads, to->reads)};
    int error = ibv_modify_qp(qp, &receive,
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    return error != 0
               ? error
               : ibv_modify_qp(qp, &send,
                               IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                   IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}
