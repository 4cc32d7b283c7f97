/* Opening one port, within the card's limits. What a card turns out to lack is not offered. */
#include "engine/transport/verbs/device/network.h"

#include <errno.h>
#include <fcntl.h>

#define READS_MAX 16
#define LEAST_QUEUE 24 /* room for the longest message, between two signalled sends */
#define COMPLETIONS 1024
#define OWN_QPS 4   /* two for datagrams, and two to replace connections with */
#define OWN_KEYS 16 /* for a rail's pools */
#define LONGEST 30
#define MICROSOFT 0x1414

/* All ranks of the node share a card, and its ports do too. */
static void take_shares(xyz_rail_t *rail, const struct ibv_device_attr *limits)
{
    xyz_shape_t *shape = &rail->network->shape;
    size_t pairs = xyz_max((size_t)limits->max_qp / shape->node_ranks, OWN_QPS) - OWN_QPS;
    size_t keys = (size_t)limits->max_mr / shape->node_ranks / limits->phys_port_cnt;
    shape->max_qps = (unsigned)xyz_min(shape->max_qps, pairs);
    rail->address->transports =
        (uint8_t)xyz_choose_offer(rail->port.transports, rail->network->config->transports, shape);
    if (rail->address->transports & XYZ_TRANSPORT_XRC) { /* each sender has a target */
        rail->max_targets = (uint32_t)(pairs / 2);
        shape->max_qps = (unsigned)xyz_min(shape->max_qps, pairs / 2);
    }
    rail->keys =
        (uint32_t)(keys - xyz_min(keys / 2, OWN_KEYS + xyz_min(shape->max_qps, shape->ranks)));
}

/* MANA says that no message is short enough, and means that it has no limit. */
static uint8_t logarithm_of_limit(uint32_t bytes)
{
    return bytes != 0 ? (uint8_t)xyz_min(31 - (size_t)__builtin_clz(bytes), LONGEST) : LONGEST;
}

static bool query(xyz_rail_t *rail, struct ibv_device_attr *limits)
{
    const xyz_config_t *config = rail->network->config;
    struct ibv_port_attr port;
    if ((errno = ibv_query_device(rail->context, limits)) != 0 ||
        (errno = ibv_query_port(rail->context, (uint8_t)rail->port.port, &port)) != 0) {
        return false;
    }
    bool needs_grh = rail->port.gid.fabric != XYZ_INFINIBAND || (port.flags & IBV_QPF_GRH_REQUIRED);
    rail->reads = (uint8_t)xyz_min((size_t)limits->max_qp_init_rd_atom, READS_MAX);
    rail->depth = (uint32_t)xyz_min(XYZ_SEND_DEPTH, (size_t)limits->max_qp_wr - XYZ_SPARE_SENDS);
    rail->signal_every = config->trace[0] != '\0' ? 1 : rail->depth / 4;
    *rail->address = (xyz_rail_address_t){
        .port = (uint8_t)rail->port.port,
        .lid = port.lid,
        .pkey = rail->port.pkey,
        .speed = (uint16_t)xyz_max(rail->port.speed, 1),
        .mtu = (uint8_t)xyz_min(port.active_mtu, config->mtu != 0 ? config->mtu : IBV_MTU_4096),
        .reads = (uint8_t)xyz_min((size_t)limits->max_qp_rd_atom, READS_MAX),
        .software = rail->port.software,
        .longest = logarithm_of_limit(port.max_msg_sz),
        .flags = needs_grh ? XYZ_RAIL_NEEDS_GRH : 0};
    snprintf(rail->address->device, sizeof(rail->address->device), "%.18s", rail->port.device);
    take_shares(rail, limits);
    errno = ENOSPC;
    return limits->max_qp_wr >= LEAST_QUEUE && limits->max_cqe >= 16 * LEAST_QUEUE;
}

const char *xyz_rail_outage(const xyz_rail_t *rail)
{
    struct ibv_port_attr port;
    __be16 pkey = 0;
    if (ibv_query_port(rail->context, (uint8_t)rail->port.port, &port) != 0 ||
        port.state != IBV_PORT_ACTIVE) {
        return "the port has gone down";
    }
    if (rail->port.gid.fabric != XYZ_INFINIBAND) {
        return NULL;
    }
    ibv_query_pkey(rail->context, (uint8_t)rail->port.port, rail->port.pkey_index, &pkey);
    return port.lid != rail->address->lid                ? "the port's LID has changed"
           : (be16toh(pkey) & 0x7fff) != rail->port.pkey ? "the port's partitions have changed"
                                                         : NULL;
}

/* Everything that can complete at once must fit, so on a card with short queues it all shrinks. */
static int size_queues(xyz_rail_t *rail, const struct ibv_device_attr *limits)
{
    const xyz_network_t *network = rail->network;
    xyz_buffers_t *buffers = &rail->buffers;
    unsigned eighth = (unsigned)limits->max_cqe / 8;
    *buffers =
        xyz_choose_buffers(network->budget.rail_bytes, rail->address->transports, &network->shape,
                           (unsigned)xyz_min((size_t)limits->max_qp_wr, eighth),
                           (unsigned)xyz_min((size_t)limits->max_srq_wr, eighth));
    buffers->rc_limit =
        (unsigned)xyz_min(buffers->rc_limit, 2 * eighth / xyz_rc_receives(buffers->window));
    rail->address->window = (uint8_t)buffers->window;
    rail->max_completions = (uint32_t)xyz_min(COMPLETIONS, eighth);
    size_t all = 2 * ((size_t)buffers->srq_buffers + buffers->datagram_receives) +
                 2 * (size_t)buffers->rc_limit * xyz_rc_receives(buffers->window) +
                 rail->max_completions + network->budget.send_buffers + network->budget.flush_room;
    return (int)xyz_min(all, (size_t)limits->max_cqe);
}

static bool create_cq(xyz_rail_t *rail, int size)
{
    const xyz_config_t *config = rail->network->config;
    struct ibv_device_attr_ex limits;
    if ((config->sleeps || config->has_helper) &&
        (rail->channel = xyz_rail_create_channel(rail)) == NULL) {
        return false;
    }
    if (config->trace[0] != '\0' && ibv_query_device_ex(rail->context, NULL, &limits) == 0 &&
        limits.completion_timestamp_mask != 0 && limits.hca_core_clock != 0) {
        struct ibv_cq_init_attr_ex wanted = {.cqe = (uint32_t)size,
                                             .channel = rail->channel,
                                             .wc_flags = IBV_WC_EX_WITH_BYTE_LEN |
                                                         IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
        rail->timed_cq = ibv_create_cq_ex(rail->context, &wanted);
        rail->clock_mask = limits.completion_timestamp_mask;
        rail->clock_khz = limits.hca_core_clock;
    }
    rail->cq = rail->timed_cq != NULL ? ibv_cq_ex_to_cq(rail->timed_cq)
                                      : ibv_create_cq(rail->context, size, NULL, rail->channel, 0);
    return rail->cq != NULL;
}

/* No call reports how much a card can send inline: one finds out by asking for less and less.
 * Some drivers grant less than was asked for instead of refusing. MANA's grants any amount, and
 * then reads the data by its key all the same (rdma-core, providers/mana/wr.c). */
static bool find_inline_max(xyz_rail_t *rail, const struct ibv_device_attr *limits)
{
    static const uint32_t sizes[] = {220, 96, 48, sizeof(xyz_packet_t), 0};
    for (size_t i = 0; i < XYZ_COUNT(sizes); i++) {
        struct ibv_qp_init_attr wanted = {
            .send_cq = rail->cq,
            .recv_cq = rail->cq,
            .qp_type = IBV_QPT_RC,
            .cap = {rail->depth + XYZ_SPARE_SENDS, 1, 1, 1, sizes[i]}};
        struct ibv_qp *qp = ibv_create_qp(rail->pd, &wanted);
        if (qp != NULL) {
            rail->inline_max = limits->vendor_id != MICROSOFT
                                   ? (uint32_t)xyz_min(sizes[i], wanted.cap.max_inline_data)
                                   : 0;
            ibv_destroy_qp(qp);
            return true;
        }
    }
    return false;
}

static bool open_shared_queue(xyz_rail_t *rail)
{
    struct ibv_srq_init_attr wanted = {.attr = {.max_wr = rail->buffers.srq_buffers, .max_sge = 1}};
    return xyz_receive_pool_open(&rail->srq_pool, XYZ_POOL_OF_SRQ, rail->pd,
                                 rail->buffers.srq_buffers, XYZ_PACKET_SIZE) &&
           (rail->srq_pool.srq = ibv_create_srq(rail->pd, &wanted)) != NULL &&
           (errno = xyz_receive_pool_fill(&rail->srq_pool)) == 0;
}

static void close_shared_queue(xyz_rail_t *rail)
{
    if (rail->srq_pool.srq != NULL) {
        ibv_destroy_srq(rail->srq_pool.srq);
        rail->srq_pool.srq = NULL;
    }
    xyz_receive_pool_close(&rail->srq_pool);
}

/* Returns the size of the completion queue. Omni-Path has only 1,024 shared queues. */
static int open_receive_queues(xyz_rail_t *rail, xyz_engine_t *engine,
                               const struct ibv_device_attr *limits)
{
    int size = size_queues(rail, limits);
    if (!(rail->address->transports & XYZ_TRANSPORT_SRQ) || open_shared_queue(rail)) {
        return size;
    }
    xyz_note_choice(engine, "srq", "the card has no shared receive queue to spare", 0);
    close_shared_queue(rail);
    rail->address->transports &= ~XYZ_TRANSPORT_SRQ;
    return size_queues(rail, limits);
}

const char *xyz_rail_open(xyz_rail_t *rail, xyz_engine_t *engine)
{
    const xyz_pool_t *pool = &rail->network->send_pool;
    struct ibv_device_attr limits;
    /* iWARP's reads arrive as writes. */
    unsigned sink =
        IBV_ACCESS_LOCAL_WRITE | (rail->port.gid.fabric == XYZ_IWARP ? IBV_ACCESS_REMOTE_WRITE : 0);

    if (rail->context == NULL || fcntl(rail->context->async_fd, F_SETFL, O_NONBLOCK) != 0) {
        return "be opened";
    }
    if (!query(rail, &limits)) {
        return "offer queues of the length that xyz needs";
    }
    if ((rail->pd = ibv_alloc_pd(rail->context)) == NULL) {
        return "create a protection domain";
    }
    if ((rail->send_mr = xyz_register(rail->pd, pool->memory, pool->size, 0)) == NULL ||
        !xyz_pool_open(&rail->scratch, rail->pd, sizeof(uint64_t), sink)) {
        return "register buffers";
    }
    if (!create_cq(rail, open_receive_queues(rail, engine, &limits))) {
        return "create a completion queue";
    }
    if (rail->network->config->transports == 0 &&
        !(rail->address->transports & (XYZ_TRANSPORT_SRQ | XYZ_TRANSPORTS_DATAGRAM)) &&
        rail->buffers.rc_limit < rail->network->shape.ranks) {
        errno = ENOMEM; /* better now, when another BTL can still take the peers */
        return "lock buffers for all of the job's ranks (raise ulimit -l)";
    }
    if ((rail->port.transports & XYZ_TRANSPORT_RC) && !find_inline_max(rail, &limits)) {
        return "create a queue pair";
    }
    if (!xyz_rail_open_datagrams(rail, engine, &limits)) {
        return errno == ELIBACC ? "be used without libefa" : "set up datagrams";
    }
    xyz_rail_open_xrc(rail, engine);
    xyz_rail_try_clock(rail, engine);
    errno = EOPNOTSUPP;
    return rail->address->transports == 0 ? "carry any of the transports that are named" : NULL;
}

void xyz_rail_close(xyz_rail_t *rail)
{
    xyz_rail_close_xrc(rail);
    xyz_ud_qp_close(&rail->datagrams);
    xyz_ud_qp_close(&rail->control);
    if (rail->control.cq != NULL) {
        ibv_destroy_cq(rail->control.cq);
    }
    if (rail->control_channel != NULL) {
        ibv_destroy_comp_channel(rail->control_channel);
    }
    close_shared_queue(rail);
    if (rail->cq != NULL) {
        ibv_destroy_cq(rail->cq);
    }
    if (rail->channel != NULL) {
        ibv_destroy_comp_channel(rail->channel);
    }
    xyz_pool_close(&rail->scratch);
    if (rail->send_mr != NULL) {
        ibv_dereg_mr(rail->send_mr);
    }
    if (rail->pd != NULL) {
        ibv_dealloc_pd(rail->pd);
    }
    if (rail->context != NULL) {
        ibv_close_device(rail->context);
    }
    *rail->address = (xyz_rail_address_t){0};
}
