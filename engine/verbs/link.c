/* The sending end of a connection. */
#include "engine/verbs/state.h"

#include <stdio.h>

xyz_link_t *xyz_link_create(xyz_verbs_t *verbs, xyz_peer_t *peer, const xyz_port_address_t *address)
{
    xyz_link_t *link = xyz_alloc_zeros(verbs->engine, sizeof(*link));
    link->verbs = verbs;
    link->connection = xyz_service_connection(&verbs->service, peer->name, address);
    if (link->connection == NULL) {
        xyz_fail_no_memory(verbs->engine);
    }
    xyz_flow_open(&link->flow, &verbs->flows, peer);
    link->connection->expected = &link->flow.expected;
    xyz_queue_push(&verbs->links, &link->all);
    return link;
}

static void fail_if_lost(const xyz_link_t *link)
{
    xyz_connection_state_t state = link->connection->state;
    char seconds[16];
    if (link->broken != NULL) {
        xyz_peer_fail(link->flow.peer, "connection broken", link->broken);
    }
    if (state == XYZ_REFUSED) {
        xyz_peer_fail(link->flow.peer, "no queue pair", strerror(link->connection->error));
    }
    if (state == XYZ_SILENT) {
        snprintf(seconds, sizeof(seconds), "%u", link->verbs->engine->config.path_timeout);
        xyz_peer_fail(link->flow.peer, "no reply", seconds);
    }
}

bool xyz_link_is_up(xyz_link_t *link)
{
    if (link->qp == NULL && link->broken == NULL && link->connection->state == XYZ_CONNECTED) {
        link->qp = link->connection->qp;
    }
    return link->qp != NULL;
}

XYZ_RARE static bool bring_up(xyz_link_t *link)
{
    if (xyz_link_is_up(link)) {
        return true;
    }
    fail_if_lost(link);
    if (!link->is_connecting) {
        link->is_connecting = true;
        xyz_service_call(&link->verbs->service, link->connection);
    }
    return false;
}

static bool ready(xyz_flow_t *flow, unsigned packets)
{
    xyz_link_t *link = xyz_link_of(flow);
    return (XYZ_LIKELY(link->qp != NULL) || bring_up(link)) &&
           link->posted - link->completed + packets <= XYZ_SEND_DEPTH &&
           link->verbs->completions < XYZ_COMPLETIONS;
}

void xyz_link_post(xyz_link_t *link, struct ibv_send_wr *request)
{
    xyz_counters_t *counters = &link->verbs->engine->counters;
    struct ibv_send_wr *refused;
    int error = ibv_post_send(link->qp, request, &refused);
    if (XYZ_UNLIKELY(error != 0)) {
        xyz_peer_fail(link->flow.peer, "connection broken", strerror(error));
    }
    for (; request != NULL; request = request->next) {
        bool signalled = request->send_flags & IBV_SEND_SIGNALED;
        counters->work_requests++;
        counters->signalled_requests += signalled;
        link->verbs->completions += signalled;
    }
}

static void post(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length)
{
    xyz_link_t *link = xyz_link_of(flow);
    const xyz_device_t *device = &link->verbs->device;
    bool signalled =
        ++link->posted - link->signalled[link->signals % XYZ_SIGNALS] >= XYZ_SIGNAL_EVERY ||
        (packet->flags & XYZ_PACKET_CONFIRM);
    if (signalled) {
        link->signalled[++link->signals % XYZ_SIGNALS] = link->posted;
    }
    struct ibv_sge memory = {(uintptr_t)packet, (uint32_t)length, device->pool_mr->lkey};
    struct ibv_send_wr request;

    /* Field by field: the structure is large, and a send reads no more of it than this. */
    request.wr_id = (uintptr_t)link | (signalled ? XYZ_WORK_SIGNALLED_SEND : XYZ_WORK_SEND);
    request.next = NULL;
    request.sg_list = &memory;
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND;
    request.send_flags =
        (signalled ? IBV_SEND_SIGNALED : 0) | (length <= device->inline_max ? IBV_SEND_INLINE : 0);
    xyz_link_post(link, &request);
}

/* The peer's service thread answers a probe with what its engine has received. */
static void stalled(xyz_flow_t *flow)
{
    xyz_link_t *link = xyz_link_of(flow);
    uint64_t answer = atomic_exchange(&link->connection->probed_ack, 0);
    if (answer & XYZ_PROBED) {
        xyz_flow_acknowledged(flow, (uint32_t)answer);
    }
    if (xyz_flow_unacked(flow) == 0) {
        return;
    }
    fail_if_lost(link);
    xyz_service_call(&link->verbs->service, link->connection);
    if (xyz_flow_should_spill(flow) && link->completed == link->posted) {
        xyz_flow_spill(flow);
    } else if (xyz_flow_should_spill(flow) && link->signals == link->signals_seen) {
        xyz_flow_send_ack(flow, XYZ_PACKET_CONFIRM);
    }
}

const xyz_link_ops_t xyz_link_ops = {.ready = ready, .post = post, .stalled = stalled};

void xyz_link_completed(xyz_link_t *link, const struct ibv_wc *completion)
{
    if ((completion->wr_id & XYZ_WORK_MASK) == XYZ_WORK_SIGNALLED_SEND) {
        link->verbs->completions--;
        link->completed = link->signalled[++link->signals_seen % XYZ_SIGNALS];
    }
    if (XYZ_UNLIKELY(completion->status != IBV_WC_SUCCESS) && link->broken == NULL) {
        /* Acknowledging to a peer that has left is harmless. Anything else ends the job, now or
         * at the next send. */
        link->broken = ibv_wc_status_str(completion->status);
        link->qp = NULL;
        link->flow.announced = link->flow.expected;
        if (xyz_flow_unacked(&link->flow) != 0) {
            fail_if_lost(link);
        }
    }
}
