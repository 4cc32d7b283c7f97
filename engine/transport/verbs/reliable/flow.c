/* The sending half of a flow. */
#include "engine/transport/verbs/reliable/flow_keep.h"

#define IDLE_TICKS 2
#define FIRST_REPEAT 16 /* refusals */
#define LAST_REPEAT 4096

_Static_assert(offsetof(xyz_kept_t, packet) + XYZ_PACKET_SIZE <= XYZ_PACKET_BUFFER,
               "a packet must fit");

void xyz_flows_open(xyz_flows_t *flows, xyz_engine_t *engine, void (*watch)(xyz_flow_t *flow),
                    char *pool, unsigned buffers)
{
    *flows =
        (xyz_flows_t){.engine = engine, .watch = watch, .free_count = buffers, .buffers = buffers};
    flows->staging = xyz_alloc(engine, XYZ_MESSAGE_MAX);
    flows->free_buffers = xyz_alloc(engine, buffers * sizeof(xyz_kept_t *));
    for (size_t i = 0; i < buffers; i++) {
        flows->free_buffers[i] = (xyz_kept_t *)(pool + i * XYZ_PACKET_BUFFER);
    }
}

void xyz_flows_close(xyz_flows_t *flows)
{
    free(flows->free_buffers);
    free(flows->staging);
}

void xyz_flow_open(xyz_flow_t *flow, xyz_flows_t *flows, xyz_peer_t *peer, uint32_t next,
                   uint32_t expected)
{
    flow->flows = flows;
    flow->peer = peer;
    flow->payload = XYZ_PACKET_SIZE - sizeof(xyz_packet_t);
    flow->limit = XYZ_FLOW_WINDOW;
    flow->next = flow->acked = flow->asked = next;
    flow->expected = flow->announced = expected;
}

void xyz_flow_close(xyz_flow_t *flow)
{
    xyz_flow_acknowledged(flow, flow->next);
    while (flow->early.first != NULL) {
        free(xyz_queue_pop(&flow->early));
    }
    free(flow->assembly);
}

static void send_packet(xyz_flow_t *flow, xyz_message_t *part, unsigned flags)
{
    if (!flow->ops->is_lossy) {
        const xyz_kept_t *kept = xyz_flow_keep_in_pool(flow, part, flags, xyz_flow_window(flow));
        flow->ops->post(flow, &kept->packet, kept->length);
        return;
    }
    xyz_kept_t *kept =
        xyz_alloc(flow->flows->engine, sizeof(*kept) + part->head_length + part->body.length);
    *kept = (xyz_kept_t){0};
    xyz_flow_keep(flow, kept, part, flags, flow->limit);
    flow->unposted = flow->unposted != NULL ? flow->unposted : kept;
    xyz_flow_pump(flow);
}

static void send_in_parts(xyz_flow_t *flow, xyz_message_t *message)
{
    xyz_message_t rest = *message;
    if (message->body.layout != NULL) {
        rest = (xyz_message_t){.kind = message->kind, .body.base = flow->flows->staging};
        rest.body.length = xyz_message_write(flow->flows->engine, message, rest.body.base);
    }
    for (bool more = true; more;) {
        xyz_message_t part = rest;
        part.head_length = (uint32_t)xyz_min(rest.head_length, flow->payload);
        part.body.length = xyz_min(rest.body.length, flow->payload - part.head_length);
        if (part.head_length != 0) {
            rest.head = (const char *)rest.head + part.head_length;
            rest.head_length -= part.head_length;
        }
        rest.body =
            xyz_buffer_part(&rest.body, part.body.length, rest.body.length - part.body.length);
        more = rest.head_length + rest.body.length != 0;
        send_packet(flow, &part, XYZ_PACKET_DATA | (more ? XYZ_PACKET_MORE : 0));
    }
}

/* A message is posted whole, since its sender may not call again for long. Datagrams are small, so
 * one message may be longer than their window; it then goes alone. */
static bool admits(xyz_flow_t *flow, unsigned room, size_t packets)
{
    if (flow->ops->is_lossy) {
        return room != 0 &&
               (xyz_flow_unacked(flow) == 0 || xyz_flow_unacked(flow) + packets <= flow->limit);
    }
    return room >= packets && xyz_flow_unacked(flow) + packets <= xyz_flow_window(flow);
}

/* A request that follows a burst of datagrams may find no buffer, so it is repeated a few times. */
static bool should_request(const xyz_flow_t *flow)
{
    unsigned count = flow->refusals;
    bool is_power_of_4 = (count & (count - 1)) == 0 && (count & 0x5555) != 0;
    return flow->asked == flow->acked ||
           (flow->ops->is_lossy && count >= FIRST_REPEAT && count <= LAST_REPEAT && is_power_of_4);
}

/* Sets in motion whatever frees room for that many packets, so that no timer has to. */
static void unblock(xyz_flow_t *flow, size_t packets)
{
    if (!xyz_flow_is_blocked(flow)) {
        flow->blocked_at = flow->acked;
        flow->refusals = 0;
        flow->is_stalled = false;
    }
    flow->refusals += flow->refusals != UINT16_MAX;
    if (flow->unposted == NULL && xyz_flow_unacked(flow) != 0 && should_request(flow) &&
        xyz_flow_request_ack(flow, 0)) {
        flow->asked = flow->next;
    }
    if (flow->ops->reclaim != NULL && flow->flows->free_count + flow->pooled < 2 * packets) {
        flow->ops->reclaim(flow);
    }
}

bool xyz_flow_send(xyz_flow_t *flow, xyz_message_t *message)
{
    if (flow->closed || flow->is_leaving) {
        return true; /* a late credit or key, after one of the two has finalized */
    }
    size_t length = message->head_length + message->body.length;
    size_t packets = length <= flow->payload ? 1 : xyz_divide_up(length, flow->payload);
    xyz_flow_activate(flow);
    xyz_flow_pump(flow);
    if (flow->unposted != NULL || !admits(flow, flow->ops->room(flow), packets)) {
        unblock(flow, packets);
        return false;
    }
    flow->refusals = 0;
    if (packets == 1) {
        send_packet(flow, message, XYZ_PACKET_DATA);
    } else {
        send_in_parts(flow, message);
    }
    return true;
}

bool xyz_flow_send_ack_as(xyz_flow_t *flow, unsigned flags, unsigned kind, uint32_t sequence)
{
    if (flow->ops->room(flow) == 0) {
        return false;
    }
    xyz_packet_t packet = xyz_flow_header(flow, kind, flags);
    packet.sequence = sequence;
    flow->ops->post(flow, &packet, sizeof(packet));
    flow->flows->engine->counters.lone_acks++;
    flow->said_goodbye |= (flags & XYZ_PACKET_GOODBYE) != 0;
    return true;
}

bool xyz_flow_send_ack(xyz_flow_t *flow, unsigned flags)
{
    return xyz_flow_send_ack_as(flow, flags, XYZ_ACK_PLAIN, 0);
}

bool xyz_flow_flush(xyz_flow_t *flow)
{
    if (xyz_flow_owes_ack(flow)) {
        xyz_flow_send_ack(flow, 0);
    }
    return xyz_flow_unacked(flow) == 0;
}

bool xyz_flow_post_copy(xyz_flow_t *flow, xyz_kept_t *kept)
{
    if (flow->ops->room(flow) == 0) {
        return false;
    }
    kept->packet.ack = flow->expected;
    if (!flow->ops->post_copy(flow, &kept->packet, kept->length)) {
        return false;
    }
    xyz_flow_announce(flow);
    kept->stamp = ++flow->stamp;
    return true;
}

void xyz_flow_pump(xyz_flow_t *flow)
{
    while (flow->unposted != NULL &&
           (flow->ops->is_lossy ||
            xyz_ahead(flow->unposted->packet.sequence, flow->acked) < flow->limit)) {
        xyz_kept_t *kept = flow->unposted;
        if (xyz_ahead(kept->packet.sequence, flow->acked) + 1 == flow->limit) {
            kept->packet.flags |= XYZ_PACKET_ACK_NOW;
        }
        if (!xyz_flow_post_copy(flow, kept)) {
            return;
        }
        flow->unposted = xyz_kept_of(kept->node.next);
        if (flow->timed_ticks == 0) {
            flow->timed = flow->acked + xyz_ahead(kept->packet.sequence, flow->acked);
            flow->timed_ticks = 1;
        }
    }
}

void xyz_flow_acknowledged(xyz_flow_t *flow, uint32_t ack)
{
    xyz_flow_release(flow, ack, false);
}

void xyz_flow_spill(xyz_flow_t *flow)
{
    xyz_queue_t all = xyz_queue_take(&flow->kept);
    while (all.first != NULL) {
        xyz_kept_t *kept = xyz_kept_of(xyz_queue_pop(&all));
        if (kept->in_pool) {
            size_t size = offsetof(xyz_kept_t, packet) + kept->length;
            xyz_flows_give_back(flow->flows, kept);
            kept = memcpy(xyz_alloc(flow->flows->engine, size), kept, size);
            kept->in_pool = kept->has_arrived = false;
        }
        xyz_queue_push(&flow->kept, &kept->node);
    }
    flow->pooled = 0;
}

void xyz_flow_rewind(xyz_flow_t *flow)
{
    xyz_flow_spill(flow);
    flow->unposted = xyz_kept_of(flow->kept.first);
    flow->flows->engine->counters.resent_packets += xyz_flow_unacked(flow);
    flow->resends += xyz_flow_unacked(flow);
    flow->asked = flow->acked;
    flow->said_goodbye = false;
    flow->ack_now = true; /* our last acknowledgement may be lost too */
    xyz_flow_activate(flow);
}

void xyz_flows_tick(xyz_flows_t *flows)
{
    xyz_queue_t active = xyz_queue_take(&flows->active);
    while (active.first != NULL) {
        xyz_flow_t *flow = XYZ_OWNER(xyz_queue_pop(&active), xyz_flow_t, active);
        xyz_flow_pump(flow);
        if (flow->ops->is_lossy) {
            xyz_flow_tick_losses(flow);
        }
        if (xyz_flow_owes_ack(flow) && (flow->ack_now || ++flow->quiet_ticks >= IDLE_TICKS)) {
            xyz_flow_send_ack_as(flow, 0, XYZ_ACK_IDLE, 0);
        }
        flow->is_stalled = xyz_flow_is_blocked(flow);
        flow->is_active = false;
        flows->watch(flow);
    }
}
