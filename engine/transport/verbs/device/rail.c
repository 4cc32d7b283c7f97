/* Opening one port, within the card's limits. What a card turns out to lack is not offered. */
#include "engine/transport/verbs/device/network.h"

#include <errno.h>
#include <fcntl.h>

#define READS_MAX 8
#define LEAST_QUEUE 24 /* room for the longest message, between two signalled sends */
#define COMPLETIONS 1024
/* They differ, so that an earlier job's data cannot overrun a buffer that is meant for a hello. */
#define CONTROL_QKEY 0x78797a00
#define DATA_QKEY 0x78797a01
#define OWN_QPS 4 /* two for datagrams, and two to replace connections with */

static bool query(xyz_rail_t *rail, const xyz_host_t *host, struct ibv_device_attr *limits)
{
    xyz_network_t *network = rail->network;
    struct ibv_port_attr port;
    if ((errno = ibv_query_device(rail->context, limits)) != 0 ||
        (errno = ibv_query_port(rail->context, (uint8_t)rail->port.port, &port)) != 0) {
        return false;
    }
    size_t share = (size_t)limits->max_qp / xyz_max(host->node_ranks, 1);
    network->shape.max_qps =
        (unsigned)xyz_min(network->shape.max_qps, xyz_max(share, OWN_QPS) - OWN_QPS);
    rail->reads = (uint8_t)xyz_min((size_t)limits->max_qp_init_rd_atom, READS_MAX);
    rail->always_global =
        port.link_layer == IBV_LINK_LAYER_ETHERNET || (port.flags & IBV_QPF_GRH_REQUIRED);
    rail->depth = (uint32_t)xyz_min(XYZ_SEND_DEPTH, (size_t)limits->max_qp_wr - XYZ_SPARE_SENDS);
    rail->signal_every = network->config->trace[0] != '\0' ? 1 : rail->depth / 4;
    while (network->budget.piece > port.max_msg_sz) {
        network->budget.piece /= 2;
    }
    *rail->address = (xyz_rail_address_t){
        .port = (uint8_t)rail->port.port,
        .lid = port.lid,
        .pkey = rail->port.pkey,
        .speed = (uint16_t)xyz_max(rail->port.speed, 1),
        .mtu = (uint8_t)port.active_mtu,
        .reads = (uint8_t)xyz_min((size_t)limits->max_qp_rd_atom, READS_MAX),
        .transports = (uint8_t)xyz_choose_offer(rail->port.transports, network->config->transports,
                                                &network->shape),
        .software = rail->port.software};
    snprintf(rail->address->device, sizeof(rail->address->device), "%.18s", rail->port.device);
    errno = ENOSPC;
    return limits->max_qp_wr >= LEAST_QUEUE && limits->max_cqe >= 16 * LEAST_QUEUE;
}

static struct ibv_comp_channel *create_channel(const xyz_rail_t *rail)
{
    struct ibv_comp_channel *channel = ibv_create_comp_channel(rail->context);
    if (channel != NULL) {
        fcntl(channel->fd, F_SETFL, O_NONBLOCK);
    }
    return channel;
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
    if ((config->sleeps || config->has_helper) && (rail->channel = create_channel(rail)) == NULL) {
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
 * Some drivers grant less than was asked for instead of refusing. */
static bool find_inline_max(xyz_rail_t *rail)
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
            rail->inline_max = (uint32_t)xyz_min(sizes[i], wanted.cap.max_inline_data);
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

static xyz_ud_qp_t ud_qp_for(const xyz_rail_t *rail, struct ibv_cq *cq, unsigned size,
                             unsigned sends, unsigned receives)
{
    return (xyz_ud_qp_t){.pd = rail->pd,
                         .cq = cq,
                         .port = (uint8_t)rail->port.port,
                         .pkey_index = rail->port.pkey_index,
                         .qkey = cq == rail->cq ? DATA_QKEY : CONTROL_QKEY,
                         .size = size,
                         .sends = sends,
                         .receives = receives,
                         .signal_every = 1};
}

static bool open_control(xyz_rail_t *rail, unsigned max_queue)
{
    unsigned sends = (unsigned)xyz_min(XYZ_CONTROL_SENDS, max_queue);
    unsigned receives = (unsigned)xyz_min(XYZ_CONTROL_RECEIVES, max_queue);
    rail->control_channel = create_channel(rail);
    if (rail->control_channel == NULL) {
        return false;
    }
    struct ibv_cq *cq =
        ibv_create_cq(rail->context, (int)(2 * receives), NULL, rail->control_channel, 0);
    rail->control = ud_qp_for(rail, cq, XYZ_CONTROL_SIZE, sends, receives);
    return cq != NULL && xyz_ud_qp_open(&rail->control, 0);
}

/* False if the card has datagrams, and something else is wrong. */
static bool open_ud_qps(xyz_rail_t *rail, xyz_engine_t *engine, unsigned max_queue)
{
    xyz_rail_address_t *address = rail->address;
    if (!(rail->port.transports & XYZ_TRANSPORT_UD)) {
        return true;
    }
    if (!open_control(rail, max_queue)) {
        xyz_note_choice(engine, "ud", "the device refuses datagrams", 0);
        address->transports &= XYZ_TRANSPORT_SRQ | XYZ_TRANSPORT_RC;
        return rail->control.qp == NULL && errno != ENOMEM;
    }
    address->control_qp = rail->control.qp->qp_num;
    if (address->transports & XYZ_TRANSPORT_UD) {
        rail->datagrams = ud_qp_for(rail, rail->cq, 128U << address->mtu,
                                    rail->buffers.datagram_sends, rail->buffers.datagram_receives);
        rail->datagrams.signal_every = (rail->datagrams.sends + 3) / 4;
        if (!xyz_ud_qp_open(&rail->datagrams, (uint32_t)xyz_min(rail->inline_max, 188))) {
            return false;
        }
        address->datagram_qp = rail->datagrams.qp->qp_num;
    }
    return true;
}

const char *xyz_rail_open(xyz_rail_t *rail, xyz_engine_t *engine)
{
    const xyz_pool_t *pool = &rail->network->send_pool;
    struct ibv_device_attr limits;
    /* iWARP's reads arrive as writes. */
    unsigned sink =
        IBV_ACCESS_LOCAL_WRITE | (rail->port.gid.fabric == XYZ_IWARP ? IBV_ACCESS_REMOTE_WRITE : 0);

    rail->context = xyz_ports_open(rail->port.device);
    if (rail->context == NULL || fcntl(rail->context->async_fd, F_SETFL, O_NONBLOCK) != 0) {
        return "be opened";
    }
    if (!query(rail, &engine->host, &limits)) {
        return "offer queues of the length that xyz needs";
    }
    if ((rail->pd = ibv_alloc_pd(rail->context)) == NULL) {
        return "create a protection domain";
    }
    if ((rail->send_mr = ibv_reg_mr(rail->pd, pool->memory, pool->size, 0)) == NULL ||
        !xyz_pool_open(&rail->scratch, rail->pd, sizeof(uint64_t), sink)) {
        return "register buffers";
    }
    if (!create_cq(rail, size_queues(rail, &limits))) {
        return "create a completion queue";
    }
    if (rail->network->config->transports == 0 &&
        !(rail->address->transports & (XYZ_TRANSPORT_SRQ | XYZ_TRANSPORT_UD)) &&
        rail->buffers.rc_limit < rail->network->shape.ranks) {
        errno = ENOMEM; /* better now, when another BTL can still take the peers */
        return "lock buffers for all of the job's ranks (raise ulimit -l)";
    }
    if (!find_inline_max(rail)) {
        return "create a queue pair";
    }
    if ((rail->address->transports & XYZ_TRANSPORT_SRQ) && !open_shared_queue(rail)) {
        return "create a shared receive queue";
    }
    if (!open_ud_qps(rail, engine, (unsigned)limits.max_qp_wr)) {
        return "set up datagrams";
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
    if (rail->srq_pool.srq != NULL) {
        ibv_destroy_srq(rail->srq_pool.srq);
    }
    if (rail->cq != NULL) {
        ibv_destroy_cq(rail->cq);
    }
    if (rail->channel != NULL) {
        ibv_destroy_comp_channel(rail->channel);
    }
    xyz_pool_close(&rail->srq_pool.pool);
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
