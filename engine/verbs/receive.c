/* The completion queue and the shared receive queue. */
#include "engine/core/system.h"
#include "engine/verbs/state.h"

#define POLL_BATCH 16
#define POLLS_PER_TICK 64

static void post_spent(xyz_verbs_t *verbs)
{
    struct ibv_sge memory[XYZ_REPOST_BATCH];
    struct ibv_recv_wr requests[XYZ_REPOST_BATCH];
    struct ibv_recv_wr *first = NULL;
    struct ibv_recv_wr *refused;
    for (; verbs->spent_count != 0; verbs->spent_count--) {
        unsigned i = verbs->spent_count - 1;
        memory[i] = (struct ibv_sge){(uintptr_t)verbs->spent[i], XYZ_PACKET_SIZE,
                                     verbs->device.pool_mr->lkey};
        requests[i] = (struct ibv_recv_wr){(uintptr_t)verbs->spent[i], first, &memory[i], 1};
        first = &requests[i];
    }
    int error = first != NULL ? ibv_post_srq_recv(verbs->device.srq, first, &refused) : 0;
    if (error != 0) {
        XYZ_FAIL(verbs->engine, "device failed", verbs->engine->address.host,
                 verbs->engine->address.port_text, strerror(error));
    }
}

static void repost(xyz_verbs_t *verbs, char *slot)
{
    verbs->spent[verbs->spent_count++] = slot;
    if (verbs->spent_count ==
        xyz_min(XYZ_REPOST_BATCH, (verbs->device.budget.receive_slots + 1) / 2)) {
        post_spent(verbs);
    }
}

void xyz_verbs_post_receives(xyz_verbs_t *verbs)
{
    for (size_t i = 0; i < verbs->device.budget.receive_slots; i++) {
        repost(verbs, verbs->device.receive_slots + i * XYZ_PACKET_SIZE);
    }
    post_spent(verbs);
}

/* The peer chose verbs though we reach it otherwise, or cannot look it up. */
XYZ_RARE static void adopt(xyz_verbs_t *verbs, xyz_peer_t *peer)
{
    xyz_address_t address;
    if (!xyz_peer_address(peer, &address)) {
        xyz_peer_fail_unreachable(peer);
    }
    xyz_link_create(verbs, peer, &address.port);
}

static void received(xyz_verbs_t *verbs, xyz_packet_t *packet, const struct ibv_wc *completion)
{
    /* A failed receive breaks its connection, which the sender is told of. */
    if (XYZ_UNLIKELY(completion->status != IBV_WC_SUCCESS ||
                     completion->byte_len < sizeof(*packet))) {
        verbs->engine->counters.dropped_packets++;
    } else {
        xyz_peer_t *peer = xyz_peer_get(verbs->engine, packet->source);
        if (XYZ_UNLIKELY(peer->flow == NULL)) {
            adopt(verbs, peer);
        }
        xyz_link_t *link = xyz_link_of(peer->flow);
        struct ibv_qp *qp = link->connection->qp;
        if (XYZ_UNLIKELY(qp == NULL || qp->qp_num != completion->qp_num)) {
            xyz_peer_fail_packet(peer, "a packet on another rank's connection");
        }
        if (XYZ_UNLIKELY(link->qp == NULL) && link->broken == NULL) {
            link->qp = qp; /* both ends are ready, though the peer's last hello may be lost */
        }
        xyz_flow_receive(peer->flow, packet, completion->byte_len);
    }
    repost(verbs, (char *)packet);
}

XYZ_RARE static void tick(xyz_verbs_t *verbs)
{
    const xyz_address_t *address = &verbs->engine->address;
    const char *event = verbs->service.fatal_event;
    if (event != NULL) {
        XYZ_FAIL(verbs->engine, "device failed", address->host, address->port_text, event);
    }
    if (verbs->flows.active.first != NULL) {
        xyz_flows_tick(&verbs->flows, xyz_milliseconds());
    }
}

unsigned xyz_verbs_poll(xyz_transport_t *transport)
{
    xyz_verbs_t *verbs = xyz_verbs_of(transport);
    struct ibv_wc completions[POLL_BATCH];
    int count = 0;

    /* A job that stays on its node does not pay for polling the card. */
    if (atomic_load_explicit(&verbs->service.queue_pairs, memory_order_relaxed) != 0) {
        count = ibv_poll_cq(verbs->device.cq, POLL_BATCH, completions);
    }
    if (XYZ_UNLIKELY(count < 0)) {
        XYZ_FAIL(verbs->engine, "device failed", verbs->engine->address.host,
                 verbs->engine->address.port_text, "its completion queue cannot be read");
    }
    for (const struct ibv_wc *completion = completions; completion < completions + count;
         completion++) {
        unsigned type = completion->wr_id & XYZ_WORK_MASK;
        void *object = (void *)(uintptr_t)(completion->wr_id - type);
        if (type == XYZ_WORK_RECEIVE) {
            received(verbs, object, completion);
        } else if (type == XYZ_WORK_PIECE) {
            xyz_rdma_completed(object, completion);
        } else {
            xyz_link_completed(object, completion);
        }
    }
    if (XYZ_UNLIKELY(++verbs->polls % POLLS_PER_TICK == 0)) {
        tick(verbs);
    }
    return (unsigned)count;
}
