#include "engine/core/flow.h"

#include <stdlib.h>

#define PAYLOAD (XYZ_PACKET_SIZE - sizeof(xyz_packet_t))
#define TICK_MILLISECONDS 2
#define IDLE_TICKS 2
#define STALLED_TICKS 25

void xyz_flows_open(xyz_flows_t *flows, xyz_engine_t *engine, const xyz_link_ops_t *link,
                    char *pool, unsigned slots)
{
    *flows = (xyz_flows_t){.engine = engine, .link = link, .free_count = slots, .slots = slots};
    flows->staging = xyz_alloc(engine, XYZ_MESSAGE_MAX);
    flows->free_slots = xyz_alloc(engine, slots * sizeof(xyz_packet_t *));
    for (size_t i = 0; i < slots; i++) {
        flows->free_slots[i] = (xyz_packet_t *)(pool + i * XYZ_PACKET_SIZE);
    }
}

void xyz_flows_close(xyz_flows_t *flows)
{
    free(flows->free_slots);
    free(flows->staging);
}

void xyz_flow_open(xyz_flow_t *flow, xyz_flows_t *flows, xyz_peer_t *peer)
{
    flow->shared = flows;
    flow->peer = peer;
    peer->flow = flow;
}

void xyz_flow_close(xyz_flow_t *flow)
{
    xyz_flow_acknowledged(flow, flow->next);
    free(flow->assembly);
}

static void activate(xyz_flow_t *flow)
{
    if (XYZ_UNLIKELY(!flow->is_active)) {
        flow->is_active = true;
        xyz_queue_push(&flow->shared->active, &flow->active);
    }
}

static xyz_packet_t make_header(xyz_flow_t *flow, unsigned kind, unsigned flags)
{
    flow->announced = atomic_load_explicit(&flow->expected, memory_order_relaxed);
    flow->ack_now = false;
    return (xyz_packet_t){.source = flow->shared->engine->host.name,
                          .sequence = (uint16_t)flow->next,
                          .ack = (uint16_t)flow->announced,
                          .kind = (uint16_t)kind,
                          .epoch = flow->epoch,
                          .flags = (uint8_t)flags};
}

/* How many packets may be unacknowledged. Of the slots that it holds and those that are free, a
 * peer may hold half. */
static unsigned window(const xyz_flow_t *flow)
{
    unsigned share = (flow->shared->free_count + (flow->next - flow->spilled) + 1) / 2;
    return (unsigned)xyz_min(XYZ_FLOW_WINDOW, flow->spilled - flow->acked + share);
}

/* Sends what xyz_message_write makes of `part` as one packet. */
static void send_packet(xyz_flow_t *flow, xyz_message_t *part, unsigned flags)
{
    xyz_flows_t *flows = flow->shared;
    xyz_packet_t *packet = flows->free_slots[--flows->free_count];
    size_t length = xyz_message_write(flows->engine, part, (char *)(packet + 1));

    *packet = make_header(flow, part->kind, flags);
    flow->lengths[flow->next % XYZ_FLOW_WINDOW] = (uint16_t)(sizeof(*packet) + length);
    flow->kept[flow->next++ % XYZ_FLOW_WINDOW] = packet;
    if (2 * xyz_flow_unacked(flow) >= window(flow) && flow->asked == flow->acked) {
        packet->flags |= XYZ_PACKET_ACK_NOW;
        flow->asked = flow->next;
    }
    flows->link->post(flow, packet, sizeof(*packet) + length);
    flows->engine->counters.srq_bytes += length;
}

XYZ_RARE static void send_in_parts(xyz_flow_t *flow, xyz_message_t *message)
{
    xyz_message_t rest = *message;
    if (message->body.layout != NULL) {
        rest = (xyz_message_t){.kind = message->kind, .body.base = flow->shared->staging};
        rest.body.length = xyz_message_write(flow->shared->engine, message, rest.body.base);
    }
    for (bool more = true; more;) {
        xyz_message_t part = rest;
        part.head_length = (uint32_t)xyz_min(rest.head_length, PAYLOAD);
        part.body.length = xyz_min(rest.body.length, PAYLOAD - part.head_length);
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

bool xyz_flow_send(xyz_peer_t *peer, xyz_message_t *message)
{
    xyz_flow_t *flow = peer->flow;
    size_t length = message->head_length + message->body.length;
    unsigned packets = length <= PAYLOAD ? 1 : (unsigned)((length + PAYLOAD - 1) / PAYLOAD);

    if (XYZ_UNLIKELY(flow->closed)) {
        return true; /* a late credit or key for a rank that has finalized */
    }
    if (xyz_flow_unacked(flow) + packets > window(flow) ||
        !flow->shared->link->ready(flow, packets)) {
        return false;
    }
    if (XYZ_LIKELY(packets == 1)) {
        send_packet(flow, message, XYZ_PACKET_DATA);
    } else {
        send_in_parts(flow, message);
    }
    activate(flow);
    return true;
}

bool xyz_flow_send_ack(xyz_flow_t *flow, unsigned flags)
{
    xyz_flows_t *flows = flow->shared;
    if (!flows->link->ready(flow, 1)) {
        return false;
    }
    xyz_packet_t packet = make_header(flow, 0, flags);
    flows->link->post(flow, &packet, sizeof(packet));
    flows->engine->counters.lone_acks++;
    return true;
}

void xyz_flow_acknowledged(xyz_flow_t *flow, uint32_t ack)
{
    xyz_flows_t *flows = flow->shared;
    if (ack - flow->acked > xyz_flow_unacked(flow)) {
        return;
    }
    for (; flow->acked != ack; flow->acked++) {
        xyz_packet_t *packet = flow->kept[flow->acked % XYZ_FLOW_WINDOW];
        if (XYZ_LIKELY(flow->spilled == flow->acked)) {
            flows->free_slots[flows->free_count++] = packet;
            flow->spilled++;
        } else {
            free(packet);
        }
        flow->asked += flow->asked == flow->acked;
        flow->stalled_ticks = 0;
    }
}

void xyz_flow_spill(xyz_flow_t *flow)
{
    xyz_flows_t *flows = flow->shared;
    for (; flow->spilled != flow->next; flow->spilled++) {
        xyz_packet_t **kept = &flow->kept[flow->spilled % XYZ_FLOW_WINDOW];
        size_t length = flow->lengths[flow->spilled % XYZ_FLOW_WINDOW];
        flows->free_slots[flows->free_count++] = *kept;
        *kept = memcpy(xyz_alloc(flows->engine, length), *kept, length);
    }
}

XYZ_RARE static void assemble(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length)
{
    if (length > XYZ_MESSAGE_MAX - flow->assembled) {
        xyz_peer_fail_packet(flow->peer, "a message that is too long");
    }
    if (flow->assembly == NULL) {
        flow->assembly = xyz_alloc(flow->shared->engine, XYZ_MESSAGE_MAX);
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

void xyz_flow_receive(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length)
{
    uint32_t expected = atomic_load_explicit(&flow->expected, memory_order_relaxed);
    bool is_data = packet->flags & XYZ_PACKET_DATA;

    if (XYZ_UNLIKELY(packet->epoch != flow->epoch ||
                     (is_data && packet->sequence != (uint16_t)expected))) {
        /* A repeat does no harm. A gap would, since a connection never loses a packet. */
        if (packet->epoch == flow->epoch && (int16_t)(packet->sequence - expected) > 0) {
            xyz_peer_fail_packet(flow->peer, "a packet out of sequence");
        }
        flow->shared->engine->counters.dropped_packets++;
        return;
    }
    xyz_flow_acknowledged(flow, flow->acked + (uint16_t)(packet->ack - flow->acked));
    if (XYZ_UNLIKELY(!is_data)) {
        if (packet->flags & XYZ_PACKET_GOODBYE) {
            flow->closed = true;
            xyz_flow_acknowledged(flow, flow->next);
        }
        return;
    }
    atomic_store_explicit(&flow->expected, expected + 1, memory_order_relaxed);
    flow->quiet_ticks = 0;
    flow->ack_now |= (packet->flags & XYZ_PACKET_ACK_NOW) != 0;
    activate(flow);
    if (XYZ_LIKELY(flow->assembly == NULL && !(packet->flags & XYZ_PACKET_MORE))) {
        xyz_lane_deliver(flow->peer, packet->kind, packet + 1, length - sizeof(*packet));
    } else {
        assemble(flow, packet, length - sizeof(*packet));
    }
    if (XYZ_UNLIKELY(flow->ack_now)) { /* unless the handler's own reply has carried it */
        xyz_flow_send_ack(flow, 0);
    }
}

void xyz_flows_tick(xyz_flows_t *flows, uint64_t milliseconds)
{
    if (milliseconds - flows->last_tick < TICK_MILLISECONDS) {
        return;
    }
    flows->last_tick = milliseconds;
    xyz_queue_t active = xyz_queue_take(&flows->active);
    while (active.first != NULL) {
        xyz_flow_t *flow = XYZ_OWNER(xyz_queue_pop(&active), xyz_flow_t, active);
        if (xyz_flow_owes_ack(flow) && (flow->ack_now || ++flow->quiet_ticks >= IDLE_TICKS)) {
            xyz_flow_send_ack(flow, 0);
        }
        if (xyz_flow_unacked(flow) != 0 && ++flow->stalled_ticks >= STALLED_TICKS) {
            flow->stalled_ticks = 0;
            flows->link->stalled(flow);
        }
        flow->is_active = false;
        if (xyz_flow_owes_ack(flow) || xyz_flow_unacked(flow) != 0) {
            activate(flow);
        }
    }
}
