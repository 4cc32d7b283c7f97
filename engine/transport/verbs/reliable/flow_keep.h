/* Keeping packets and letting them go; inline, for the fast paths. */
#ifndef XYZ_VERBS_RELIABLE_FLOW_KEEP_H
#define XYZ_VERBS_RELIABLE_FLOW_KEEP_H

#include "engine/transport/verbs/reliable/flow.h"

#include <stdlib.h>

XYZ_INLINE uint32_t xyz_flow_announce(xyz_flow_t *flow)
{
    flow->ack_now = false;
    flow->announced = flow->expected;
    return flow->expected;
}

XYZ_INLINE xyz_packet_t xyz_flow_header(xyz_flow_t *flow, unsigned kind, unsigned flags)
{
    return (xyz_packet_t){.source = flow->flows->engine->host.name,
                          .sequence = flow->next,
                          .flags = flags,
                          .kind = kind,
                          .ack = xyz_flow_announce(flow)};
}

/* How many packets may be unacknowledged. Of the buffers that it holds and those that are free, a
 * peer may hold half. */
XYZ_INLINE unsigned xyz_flow_window(const xyz_flow_t *flow)
{
    if (XYZ_LIKELY(flow->flows->free_count >= 2 * XYZ_FLOW_WINDOW)) {
        return flow->limit;
    }
    unsigned share = (flow->flows->free_count + flow->pooled + 1) / 2;
    return (unsigned)xyz_min(flow->limit, xyz_flow_unacked(flow) - flow->pooled + share);
}

/* Makes a packet of what xyz_message_write makes of `part`, and keeps it. */
XYZ_INLINE void xyz_flow_keep(xyz_flow_t *flow, xyz_kept_t *kept, xyz_message_t *part,
                              unsigned flags, unsigned window)
{
    size_t length = xyz_message_write(flow->flows->engine, part, (char *)(kept + 1));
    if (2 * (xyz_flow_unacked(flow) + 1) >= window && flow->asked == flow->acked) {
        flags |= XYZ_PACKET_ACK_NOW;
        flow->asked = flow->next + 1;
    }
    xyz_packet_t header = xyz_flow_header(flow, part->kind, flags);
    memcpy(&kept->packet, &header, sizeof(header)); /* assigning would store field by field */
    kept->length = (uint16_t)(sizeof(xyz_packet_t) + length);
    xyz_queue_push(&flow->kept, &kept->node);
    flow->next++;
    *flow->bytes += length;
}

XYZ_INLINE const xyz_kept_t *xyz_flow_keep_in_pool(xyz_flow_t *flow, xyz_message_t *part,
                                                   unsigned flags, unsigned window)
{
    assert(flow->flows->free_count != 0);
    xyz_kept_t *kept = flow->flows->free_buffers[--flow->flows->free_count];
    kept->in_pool = true;
    flow->pooled++;
    xyz_flow_keep(flow, kept, part, flags, window);
    return kept;
}

/* Lets go of the oldest packets. A caller that knows them to be in the pool is spared a call. */
XYZ_INLINE void xyz_flow_release_count(xyz_flow_t *flow, uint32_t count, bool are_pooled)
{
    if (flow->asked - flow->acked < count) {
        flow->asked = flow->acked + count;
    }
    flow->acked += count;
    flow->waited = 0;
    for (; count != 0; count--) {
        xyz_kept_t *kept = xyz_kept_of(xyz_queue_pop(&flow->kept));
        assert(kept != NULL && (kept->in_pool || !are_pooled));
        if (are_pooled || kept->in_pool) {
            xyz_flows_give_back(flow->flows, kept);
            flow->pooled--;
            continue;
        }
        if (kept == flow->unposted) {
            flow->unposted = xyz_kept_of(kept->node.next);
        }
        free(kept);
    }
}

/* Lets go of the packets before `ack`, unless it is an old one. */
XYZ_INLINE void xyz_flow_release(xyz_flow_t *flow, uint32_t ack, bool are_pooled)
{
    uint32_t count = xyz_ahead(ack, flow->acked);
    if (count != 0 && count <= xyz_flow_unacked(flow)) {
        xyz_flow_release_count(flow, count, are_pooled);
    }
}

#endif
