/* Finding and resending what a lossy lane has lost. A packet counts as lost when one that was
 * posted well after it has arrived, or when the flow has waited for about two round trips. */
#include "engine/transport/verbs/reliable/flow.h"

#define OVERTAKEN_BY 4 /* posts; fewer may be mere reordering */
#define LEAST_PATIENCE 4
#define MOST_PATIENCE 250
#define LEAST_WINDOW 16

static bool is_posted(const xyz_flow_t *flow, const xyz_kept_t *kept)
{
    return kept != NULL && kept != flow->unposted;
}

static bool resend(xyz_flow_t *flow, xyz_kept_t *kept)
{
    kept->packet.flags |= XYZ_PACKET_ACK_NOW;
    if (!xyz_flow_post_copy(flow, kept)) {
        return false;
    }
    flow->timed_ticks = 0; /* its acknowledgement could be for either journey */
    flow->resends++;
    flow->flows->engine->counters.resent_packets++;
    return true;
}

static void measure(xyz_flow_t *flow)
{
    if (flow->timed_ticks != 0 && (int32_t)(flow->acked - flow->timed) > 0) {
        flow->round_trip += flow->timed_ticks - 1 - flow->round_trip / 8;
        flow->patience = (uint16_t)xyz_min(LEAST_PATIENCE + flow->round_trip / 4U, MOST_PATIENCE);
        flow->timed_ticks = 0;
    }
}

static void note_arrival(xyz_flow_t *flow, uint32_t stamp)
{
    if ((int32_t)(stamp - flow->arrived_stamp) > 0) {
        flow->arrived_stamp = stamp;
    }
}

bool xyz_flow_request_ack(xyz_flow_t *flow, unsigned flags)
{
    if (!xyz_flow_send_ack_as(flow, flags, XYZ_ACK_REQUEST, flow->stamp + OVERTAKEN_BY)) {
        return false;
    }
    flow->stamp += OVERTAKEN_BY;
    return true;
}

void xyz_flow_take_early_bits(xyz_flow_t *flow, const xyz_packet_t *packet, uint64_t bits)
{
    uint32_t acked = xyz_ahead(packet->ack, flow->acked);
    if (acked > xyz_flow_unacked(flow)) {
        return;
    }
    uint32_t at = 0;
    xyz_kept_t *kept = xyz_kept_of(flow->kept.first);
    for (; is_posted(flow, kept) && (at < acked || bits != 0); at++) {
        if (at < acked || (bits & 1)) {
            kept->has_arrived = true;
            note_arrival(flow, kept->stamp);
        }
        bits >>= at >= acked;
        kept = xyz_kept_of(kept->node.next);
    }
    if (!(packet->flags & XYZ_PACKET_DATA) && packet->kind == XYZ_ACK_ANSWER) {
        note_arrival(flow, flow->stamp - xyz_ahead(flow->stamp, packet->sequence));
    }
    xyz_flow_take_ack(flow, packet);
    flow->limit = (uint32_t)xyz_min(flow->limit + (acked != 0), XYZ_FLOW_WINDOW);
    measure(flow);
    for (kept = xyz_kept_of(flow->kept.first);
         is_posted(flow, kept) && xyz_flow_may_have_lost(flow);
         kept = xyz_kept_of(kept->node.next)) {
        if (!kept->has_arrived && (int32_t)(flow->arrived_stamp - kept->stamp) >= OVERTAKEN_BY &&
            !resend(flow, kept)) {
            return;
        }
    }
}

void xyz_flow_resend_oldest(xyz_flow_t *flow)
{
    xyz_kept_t *oldest = xyz_kept_of(flow->kept.first);
    if (is_posted(flow, oldest)) {
        flow->stamp += OVERTAKEN_BY;
        resend(flow, oldest);
    }
}

void xyz_flow_tick_losses(xyz_flow_t *flow)
{
    xyz_kept_t *oldest = xyz_kept_of(flow->kept.first);
    if (!is_posted(flow, oldest) || !xyz_flow_may_have_lost(flow)) {
        return;
    }
    flow->timed_ticks += flow->timed_ticks != 0;
    if (++flow->waited < xyz_max(flow->patience, LEAST_PATIENCE)) {
        return;
    }
    /* Only the oldest goes, since the peer may just be computing. If it gets through, it has
     * overtaken all the rest. */
    flow->stamp += OVERTAKEN_BY;
    if (resend(flow, oldest)) {
        flow->patience = (uint16_t)xyz_min(2 * (size_t)flow->waited, MOST_PATIENCE);
        flow->limit = (uint32_t)xyz_max(flow->limit / 2, LEAST_WINDOW);
        flow->waited = 0;
    } else {
        flow->waited--;
    }
}
