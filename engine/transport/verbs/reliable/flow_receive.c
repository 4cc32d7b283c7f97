/* The receiving half of a flow. */
#include "engine/transport/verbs/reliable/flow_keep.h"

XYZ_RARE static void assemble(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length)
{
    if (length > XYZ_MESSAGE_MAX - flow->assembled) {
        xyz_peer_fail_packet(flow->peer, "a message that is too long");
    }
    if (flow->assembly == NULL) {
        flow->assembly = xyz_alloc(flow->flows->engine, XYZ_MESSAGE_MAX);
    }
    xyz_copy(flow->assembly + flow->assembled, packet + 1, length);
    flow->assembled += length;
    if (!(packet->flags & XYZ_PACKET_MORE)) {
        xyz_lane_deliver(flow->peer, packet->kind, flow->assembly, flow->assembled);
        free(flow->assembly);
        flow->assembly = NULL;
        flow->assembled = 0;
    }
}

XYZ_INLINE void take(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length)
{
    flow->expected++;
    flow->quiet_ticks = 0;
    flow->ack_now |= (packet->flags & XYZ_PACKET_ACK_NOW) != 0;
    if (XYZ_LIKELY(flow->assembly == NULL && !(packet->flags & XYZ_PACKET_MORE))) {
        xyz_lane_deliver(flow->peer, packet->kind, packet + 1, length - sizeof(*packet));
    } else {
        assemble(flow, packet, length - sizeof(*packet));
    }
}

XYZ_RARE static void take_early(xyz_flow_t *flow)
{
    while (flow->early.first != NULL &&
           xyz_ahead(xyz_kept_of(flow->early.first)->packet.sequence, flow->expected) == 0) {
        xyz_kept_t *kept = xyz_kept_of(xyz_queue_pop(&flow->early));
        take(flow, &kept->packet, kept->length);
        free(kept);
    }
    flow->ack_now |= !flow->card_resends;
}

/* False if it is held already. */
static bool hold(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length, uint32_t ahead)
{
    xyz_node_t **place = &flow->early.first;
    for (; *place != NULL; place = &(*place)->next) {
        uint32_t other = xyz_ahead(xyz_kept_of(*place)->packet.sequence, flow->expected);
        if (other == ahead) {
            return false;
        }
        if (other > ahead) {
            break;
        }
    }
    xyz_kept_t *kept = xyz_alloc(flow->flows->engine, offsetof(xyz_kept_t, packet) + length);
    *kept = (xyz_kept_t){.node = {*place}, .length = (uint16_t)length};
    memcpy((char *)kept + offsetof(xyz_kept_t, packet), packet, length);
    *place = &kept->node;
    return true;
}

/* The sender is told at once of an acknowledgement that it has missed, and of a gap that its card
 * will not close. */
XYZ_RARE static void take_out_of_turn(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length)
{
    uint32_t ahead = xyz_ahead(packet->sequence, flow->expected);
    if (ahead >= XYZ_FLOW_FARTHEST && ahead <= XYZ_SEQUENCE_MASK / 2) {
        xyz_peer_fail_packet(flow->peer, "a packet out of sequence");
    }
    if (ahead >= XYZ_FLOW_WINDOW || !hold(flow, packet, length, ahead)) {
        flow->flows->engine->counters.dropped_packets++;
        flow->repeats++;
        flow->ack_now = true;
    }
    flow->ack_now |= !flow->card_resends;
}

void xyz_flow_hear_goodbye(xyz_flow_t *flow)
{
    flow->closed = true;
    flow->is_plain = false;
    xyz_flow_acknowledged(flow, flow->next);
    xyz_flow_activate(flow);
}

/* Where nothing is lost, our own goodbye is answer enough, and the peer may be gone after it. */
XYZ_RARE static void take_goodbye(xyz_flow_t *flow, const xyz_packet_t *packet)
{
    xyz_flow_hear_goodbye(flow);
    if ((packet->flags & XYZ_PACKET_ACK_NOW) && (flow->ops->is_lossy || !flow->said_goodbye)) {
        xyz_flow_send_ack(flow, XYZ_PACKET_GOODBYE);
    }
}

/* While packets are still on their way, the sender is waiting for them and not for a timer. The
 * fast paths do not clear `refusals`, so only the backlog tells that a send still waits. */
void xyz_flow_take_ack(xyz_flow_t *flow, const xyz_packet_t *packet)
{
    bool was_stalled = flow->is_stalled && xyz_flow_is_blocked(flow);
    xyz_flow_acknowledged(flow, packet->ack);
    if (XYZ_UNLIKELY(was_stalled) && !xyz_flow_is_blocked(flow) &&
        !(packet->flags & XYZ_PACKET_DATA) && packet->kind == XYZ_ACK_IDLE &&
        xyz_kept_of(flow->kept.first) == flow->unposted && flow->peer->backlog.first != NULL) {
        flow->flows->engine->counters.ack_waits++;
    }
}

static void acknowledge_now(xyz_flow_t *flow, unsigned kind, uint32_t sequence)
{
    flow->ack_now = true;
    xyz_flow_activate(flow);
    if (!xyz_flow_send_ack_as(flow, 0, kind, sequence) && flow->ops->ack_when_able != NULL) {
        flow->ops->ack_when_able(flow);
    }
}

XYZ_NOINLINE void xyz_flow_receive(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length)
{
    if (XYZ_UNLIKELY(packet->flags & XYZ_PACKET_GOODBYE)) {
        take_goodbye(flow, packet);
        return;
    }
    if (XYZ_UNLIKELY(flow->is_leaving)) {
        return; /* on hearing our goodbye, the peer reuses buffers that its card has yet to read */
    }
    xyz_flow_take_ack(flow, packet);
    if (XYZ_UNLIKELY(flow->unposted != NULL)) {
        xyz_flow_pump(flow);
    }
    if (XYZ_UNLIKELY(!(packet->flags & XYZ_PACKET_DATA))) {
        /* On a connection, a needless answer could take a buffer that the peer has not got. */
        if (packet->kind == XYZ_ACK_REQUEST && (flow->ops->is_lossy || xyz_flow_owes_ack(flow))) {
            acknowledge_now(flow, XYZ_ACK_ANSWER, packet->sequence);
        }
        return;
    }
    xyz_flow_activate(flow);
    if (XYZ_UNLIKELY(xyz_ahead(packet->sequence, flow->expected) != 0)) {
        take_out_of_turn(flow, packet, length);
    } else {
        take(flow, packet, length);
        if (XYZ_UNLIKELY(flow->early.first != NULL)) {
            take_early(flow);
        }
    }
    if (XYZ_UNLIKELY(flow->ack_now)) { /* unless the handler's own reply has carried it */
        acknowledge_now(flow, XYZ_ACK_PLAIN, 0);
    }
}

XYZ_INLINE void take_plain(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length)
{
    flow->expected++;
    flow->quiet_ticks = 0;
    xyz_lane_deliver(flow->peer, packet->kind, packet + 1, length - sizeof(*packet));
}

XYZ_NOINLINE static void release_and_take(xyz_flow_t *flow, const xyz_packet_t *packet,
                                          size_t length)
{
    xyz_flow_release(flow, packet->ack, true);
    take_plain(flow, packet, length);
}

/* What most packets are: a whole message, in its turn, on a flow with nothing else to see to. */
void xyz_flow_receive_fast(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length)
{
    if (XYZ_UNLIKELY(!XYZ_FAST_PATHS || packet->flags != XYZ_PACKET_DATA ||
                     xyz_ahead(packet->sequence, flow->expected) != 0 || !flow->is_plain ||
                     !flow->is_active || flow->ack_now || flow->assembly != NULL ||
                     flow->early.first != NULL || flow->pooled != xyz_flow_unacked(flow))) {
        xyz_flow_receive(flow, packet, length);
        return;
    }
    uint32_t answered = xyz_ahead(packet->ack, flow->acked);
    if (answered == 1 && flow->pooled != 0) { /* a reply, for which the loop is spared */
        xyz_flow_release_count(flow, 1, true);
    } else if (answered != 0) {
        release_and_take(flow, packet, length);
        return;
    }
    take_plain(flow, packet, length);
}

uint64_t xyz_flow_early_bits(const xyz_flow_t *flow)
{
    uint64_t bits = 0;
    for (xyz_node_t *node = flow->early.first; node != NULL; node = node->next) {
        bits |= (uint64_t)1 << xyz_ahead(xyz_kept_of(node)->packet.sequence, flow->expected);
    }
    return bits;
}
