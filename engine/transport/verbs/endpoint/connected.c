/* The lane on a connection: `rc`, `srq` and `xrc` alike. */
#include "engine/transport/verbs/endpoint/endpoint.h"
#include "engine/transport/verbs/reliable/flow_keep.h"

static inline unsigned room(xyz_flow_t *flow)
{
    return xyz_connection_room(xyz_endpoint_of(flow)->connection);
}

XYZ_INLINE void post_request(xyz_endpoint_t *endpoint, struct ibv_send_wr *request, unsigned work)
{
    xyz_connection_t *connection = endpoint->connection;
    request->qp_type.xrc.remote_srqn = endpoint->srq;
    xyz_connection_prepare(connection, request, work);
    endpoint->last_posted = connection->posted;
    xyz_slots_post(&endpoint->all->slots, connection, request);
}

XYZ_INLINE void post_memory(xyz_endpoint_t *endpoint, struct ibv_sge memory, unsigned work,
                            unsigned flags)
{
    struct ibv_send_wr request;

    /* Field by field: the structure is large, and a send reads no more of it than this. */
    request.next = NULL;
    request.sg_list = &memory;
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND;
    request.send_flags =
        flags | (memory.length <= endpoint->connection->rail->inline_max ? IBV_SEND_INLINE : 0);
    post_request(endpoint, &request, work);
}

XYZ_INLINE void post_pooled(xyz_endpoint_t *endpoint, const void *packet, size_t length,
                            unsigned work)
{
    uint32_t key = endpoint->connection->rail->send_mr->lkey;
    post_memory(endpoint, (struct ibv_sge){(uintptr_t)packet, (uint32_t)length, key}, work, 0);
}

/* A goodbye must be known to have left, and an XRC connection to be moving. */
XYZ_NOINLINE static void post_header(xyz_endpoint_t *endpoint, const xyz_packet_t *packet)
{
    const xyz_connection_t *connection = endpoint->connection;
    struct ibv_sge memory = {(uintptr_t)packet, sizeof(*packet), 0};
    if (connection->headers.mr != NULL) {
        xyz_packet_t *copy =
            (xyz_packet_t *)connection->headers.memory + connection->posted % XYZ_SEND_DEPTH;
        *copy = *packet;
        memory = (struct ibv_sge){(uintptr_t)copy, sizeof(*copy), connection->headers.mr->lkey};
    }
    post_memory(endpoint, memory,
                connection->is_xrc || (packet->flags & XYZ_PACKET_GOODBYE) ? XYZ_WORK_SIGNALLED
                                                                           : XYZ_WORK_SEND,
                packet->flags & XYZ_PACKET_WAKES ? IBV_SEND_SOLICITED : 0);
}

static void post(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length)
{
    xyz_endpoint_t *endpoint = xyz_endpoint_of(flow);
    if (XYZ_UNLIKELY(!(packet->flags & XYZ_PACKET_DATA))) {
        post_header(endpoint, packet);
        return;
    }
    post_pooled(endpoint, packet, length, XYZ_WORK_SEND);
}

/* What most messages are: short and plain, on a lane with room. */
bool xyz_connected_send_fast(xyz_peer_t *peer, xyz_message_t *message)
{
    xyz_flow_t *flow = &((xyz_endpoint_t *)peer->state[XYZ_PART_VERBS])->flow;
    xyz_message_t part = *message;
    unsigned window = xyz_flow_window(flow);
    if (XYZ_UNLIKELY(!flow->is_plain || flow->unposted != NULL ||
                     xyz_flow_unacked(flow) >= window || part.head_length > XYZ_COPY_SHORT ||
                     part.body.length > XYZ_COPY_SHORT || part.body.layout != NULL ||
                     room(flow) == 0)) {
        return xyz_flow_send(flow, message);
    }
    const xyz_kept_t *kept = xyz_flow_keep_in_pool(flow, &part, XYZ_PACKET_DATA, window);
    xyz_flow_activate(flow);
    post_pooled(xyz_endpoint_of(flow), &kept->packet, kept->length, XYZ_WORK_SEND);
    return true;
}

XYZ_RARE static void break_refusing(xyz_endpoint_t *endpoint)
{
    xyz_slots_break(&endpoint->all->slots, endpoint->connection, XYZ_REFUSED_REQUEST);
}

XYZ_NOINLINE static bool send_word(xyz_peer_t *peer, uint64_t head, const void *data, size_t length)
{
    xyz_message_t message = {XYZ_KIND_WORD, sizeof(head), &head, xyz_plain((void *)data, length)};
    return xyz_connected_send_fast(peer, &message);
}

/* It passes on every packet that asks for an acknowledgement or a completion. */
bool xyz_connected_send_word_fast(xyz_peer_t *peer, uint64_t head, const void *data, size_t length)
{
    xyz_endpoint_t *endpoint = peer->state[XYZ_PART_VERBS];
    xyz_flow_t *flow = &endpoint->flow;
    xyz_endpoints_t *all = endpoint->all;
    xyz_connection_t *connection = endpoint->connection;
    uint32_t posted = connection->posted + 1;
    if (XYZ_UNLIKELY(!flow->is_plain) || XYZ_UNLIKELY(!flow->is_active) ||
        XYZ_UNLIKELY(flow->unposted != NULL) ||
        XYZ_UNLIKELY(2 * xyz_flow_unacked(flow) + 2 >= flow->limit) ||
        XYZ_UNLIKELY(all->flows.free_count < 2 * XYZ_FLOW_WINDOW) ||
        XYZ_UNLIKELY(posted - connection->signalled >= connection->rail->signal_every) ||
        XYZ_UNLIKELY(posted - connection->completed > connection->rail->depth)) {
        return send_word(peer, head, data, length);
    }
    endpoint->last_posted = connection->posted = posted;
    peer->engine->counters.work_requests++;
    *flow->bytes += sizeof(head) + length;

    xyz_kept_t *kept = all->flows.free_buffers[--all->flows.free_count];
    all->word_memory.addr = (uintptr_t)&kept->packet;
    all->word_memory.length = kept->length =
        (uint16_t)(sizeof(xyz_packet_t) + sizeof(head) + length);
    kept->in_pool = true;
    memcpy(kept + 1, &head, sizeof(head));
    xyz_copy_short((char *)(kept + 1) + sizeof(head), data, length);
    xyz_packet_t header = xyz_flow_header(flow, XYZ_KIND_WORD, XYZ_PACKET_DATA);
    memcpy(&kept->packet, &header, sizeof(header));
    xyz_queue_push(&flow->kept, &kept->node);
    flow->pooled++;
    flow->next++;

    struct ibv_send_wr *refused;
    all->word_request.wr_id = (uintptr_t)connection + XYZ_WORK_SEND;
    all->word_request.qp_type.xrc.remote_srqn = endpoint->srq;
    if (XYZ_UNLIKELY(ibv_post_send(connection->qp, &all->word_request, &refused) != 0)) {
        break_refusing(endpoint);
    }
    return true;
}

static bool post_copy(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length)
{
    xyz_endpoint_t *endpoint = xyz_endpoint_of(flow);
    xyz_kept_t *buffer = xyz_flows_borrow(flow->flows, endpoint->connection->copies.first == NULL);
    if (buffer == NULL) {
        return false;
    }
    char *copy = memcpy((char *)buffer + offsetof(xyz_kept_t, packet), packet, length);
    xyz_queue_push(&endpoint->connection->copies, &buffer->node);
    post_pooled(endpoint, copy, length, XYZ_WORK_COPY);
    return true;
}

static void ack_when_able(xyz_flow_t *flow)
{
    xyz_endpoint_of(flow)->all->owes_acks = true;
}

XYZ_RARE static void send_owed_acks(xyz_endpoints_t *all)
{
    all->owes_acks = false;
    for (xyz_node_t *node = all->flows.active.first; node != NULL; node = node->next) {
        xyz_flow_t *flow = XYZ_OWNER(node, xyz_flow_t, active);
        if (flow->is_plain && flow->ack_now && !xyz_flow_send_ack(flow, 0)) {
            all->owes_acks = true;
        }
    }
}

/* The card's word frees a buffer, where an acknowledgement would need that peer to be in MPI. */
static void reclaim(xyz_flow_t *starved)
{
    xyz_endpoints_t *all = xyz_endpoint_of(starved)->all;
    if (all->reclaimed_at == all->polls) {
        return;
    }
    all->reclaimed_at = all->polls;
    for (xyz_node_t *node = all->flows.active.first; node != NULL; node = node->next) {
        xyz_flow_t *flow = XYZ_OWNER(node, xyz_flow_t, active);
        if (flow->pooled != 0 && xyz_endpoint_of(flow)->state == XYZ_CONNECTED &&
            xyz_connected_has_sent(xyz_endpoint_of(flow))) {
            xyz_flow_spill(flow);
        }
    }
}

const xyz_flow_ops_t xyz_connected_ops = {.room = room,
                                          .post = post,
                                          .post_copy = post_copy,
                                          .ack_when_able = ack_when_able,
                                          .reclaim = reclaim};

bool xyz_connected_mark(xyz_endpoint_t *endpoint)
{
    struct ibv_send_wr marker = {.opcode = IBV_WR_RDMA_WRITE};
    if (xyz_connection_room(endpoint->connection) == 0) {
        return false;
    }
    post_request(endpoint, &marker, XYZ_WORK_SIGNALLED);
    return true;
}

bool xyz_connected_has_sent(xyz_endpoint_t *endpoint)
{
    const xyz_connection_t *connection = endpoint->connection;
    uint32_t ahead = endpoint->last_posted - connection->completed;
    if (ahead == 0 || ahead > XYZ_SEND_DEPTH) {
        return true;
    }
    if (connection->signalled - connection->completed < ahead) {
        xyz_connected_mark(endpoint);
    }
    return false;
}

void xyz_connected_completed(xyz_endpoints_t *all, const struct ibv_wc *completion)
{
    unsigned work = completion->wr_id & XYZ_WORK_MASK;
    xyz_connection_t *connection = (xyz_connection_t *)(uintptr_t)(completion->wr_id - work);
    if (XYZ_UNLIKELY(work == XYZ_WORK_DRAIN)) {
        xyz_slots_drained(&all->slots, connection);
    } else if (XYZ_UNLIKELY(completion->status != IBV_WC_SUCCESS)) {
        xyz_slots_break(&all->slots, connection, ibv_wc_status_str(completion->status));
    } else if (XYZ_LIKELY(connection->state == XYZ_LIVE && work != XYZ_WORK_SEND)) {
        xyz_connection_advance(connection);
        if (work == XYZ_WORK_COPY) {
            xyz_flows_give_back(&all->flows, xyz_kept_of(xyz_queue_pop(&connection->copies)));
        } else if (work == XYZ_WORK_PIECE) {
            xyz_posted_rdma_t *rdma = (xyz_posted_rdma_t *)xyz_queue_pop(&connection->pieces);
            rdma->finished(rdma, true);
        }
        if (XYZ_UNLIKELY(all->owes_acks)) {
            send_owed_acks(all);
        }
    }
}
