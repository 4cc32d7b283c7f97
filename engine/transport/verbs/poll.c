/* Reading the rails' completion queues, and the tick. */
#include "engine/base/system.h"
#include "engine/transport/verbs/state.h"

#define POLL_BATCH 16
#define POLLS_PER_LOOK 64 /* at the clock */

/* The endpoint of the peer that a packet says it is from; NULL if that peer is lost. */
XYZ_INLINE xyz_endpoint_t *sender_of(xyz_endpoints_t *all, const xyz_packet_t *packet)
{
    xyz_endpoint_t *endpoint = all->last_sender;
    if (XYZ_UNLIKELY(endpoint == NULL || endpoint->flow.peer->name != packet->source)) {
        endpoint = all->last_sender =
            xyz_endpoint_meet(xyz_peer_get(all->part.engine, packet->source));
    }
    return endpoint;
}

XYZ_INLINE void take_packet(xyz_verbs_t *verbs, const xyz_receive_buffer_t *buffer,
                            const struct ibv_wc *completion)
{
    const xyz_packet_t *packet = (const xyz_packet_t *)buffer->bytes;
    xyz_endpoint_t *endpoint;
    /* A failed receive breaks its connection, and the packet comes again on the next. */
    if (XYZ_LIKELY(completion->status == IBV_WC_SUCCESS &&
                   completion->byte_len >= sizeof(*packet) &&
                   (endpoint = sender_of(&verbs->endpoints, packet)) != NULL)) {
        xyz_flow_receive_fast(&endpoint->flow, packet, completion->byte_len);
    }
}

XYZ_NOINLINE static void received_datagram(xyz_verbs_t *verbs, xyz_rail_t *rail,
                                           xyz_receive_buffer_t *buffer,
                                           const struct ibv_wc *completion)
{
    size_t length = 0;
    const xyz_datagram_t *datagram =
        xyz_ud_qp_received(&rail->datagrams, buffer, completion, &length);
    xyz_endpoint_t *endpoint;
    if (XYZ_LIKELY(datagram != NULL && length >= sizeof(*datagram) &&
                   datagram->key == verbs->network.address->key &&
                   (endpoint = sender_of(&verbs->endpoints, &datagram->packet)) != NULL)) {
        if (XYZ_UNLIKELY(endpoint->state == XYZ_UNCONNECTED)) {
            xyz_endpoint_attach(endpoint);
        }
        xyz_datagram_receive(endpoint, datagram, length);
    } else if (datagram != NULL) {
        verbs->endpoints.part.engine->counters.dropped_packets++;
    }
    xyz_ud_qp_repost(&rail->datagrams, buffer);
}

XYZ_NOINLINE static void received_on_connection(xyz_verbs_t *verbs, xyz_receive_buffer_t *buffer,
                                                const struct ibv_wc *completion)
{
    xyz_connection_t *connection = XYZ_OWNER(buffer->receive_pool, xyz_connection_t, receive_pool);
    if (completion->status != IBV_WC_SUCCESS) {
        xyz_slots_break(&verbs->endpoints.slots, connection, ibv_wc_status_str(completion->status));
        return;
    }
    connection->is_up = true;
    take_packet(verbs, buffer, completion);
    if (connection->state <= XYZ_LIVE && connection->fault == NULL &&
        xyz_receive_pool_repost(buffer) != 0) {
        xyz_slots_break(&verbs->endpoints.slots, connection, "the device refuses a receive buffer");
    }
}

XYZ_INLINE void completed(xyz_verbs_t *verbs, xyz_rail_t *rail, const struct ibv_wc *completion)
{
    unsigned work = completion->wr_id & XYZ_WORK_MASK;

    if (work != XYZ_WORK_RECEIVE) {
        xyz_connected_completed(&verbs->endpoints, completion);
        return;
    }
    xyz_receive_buffer_t *buffer = xyz_receive_buffer_of(completion->wr_id);
    if (XYZ_UNLIKELY(buffer == NULL)) {
        return;
    }
    if (XYZ_LIKELY(buffer->receive_pool->kind == XYZ_POOL_OF_SRQ)) {
        take_packet(verbs, buffer, completion);
        if (XYZ_UNLIKELY(xyz_receive_pool_repost(buffer) != 0)) {
            xyz_endpoints_fail_rail(&verbs->endpoints, rail, "it refuses a receive buffer");
        }
    } else if (buffer->receive_pool->kind == XYZ_POOL_OF_UD_QP) {
        received_datagram(verbs, rail, buffer, completion);
    } else {
        received_on_connection(verbs, buffer, completion);
    }
}

XYZ_NOINLINE static unsigned completed_all(xyz_verbs_t *verbs, xyz_rail_t *rail,
                                           const struct ibv_wc *completions, int count)
{
    if (XYZ_UNLIKELY(count < 0)) {
        xyz_endpoints_fail_rail(&verbs->endpoints, rail, "its completion queue cannot be read");
        return 0;
    }
    for (int i = 0; i < count; i++) {
        completed(verbs, rail, &completions[i]);
    }
    return (unsigned)count;
}

static unsigned poll_rail_traced(xyz_verbs_t *verbs, xyz_rail_t *rail)
{
    struct ibv_wc completions[POLL_BATCH];
    uint64_t times[POLL_BATCH];
    bool is_timed = rail->timed_cq != NULL;
    int count = is_timed ? xyz_rail_poll_timed(rail, POLL_BATCH, completions, times)
                         : ibv_poll_cq(rail->cq, POLL_BATCH, completions);
    if (count < 0) {
        return completed_all(verbs, rail, completions, count);
    }
    for (int i = 0; i < count; i++) {
        xyz_trace_completion(verbs->endpoints.part.engine->trace, is_timed ? times[i] : 0,
                             (completions[i].wr_id & XYZ_WORK_MASK) != XYZ_WORK_RECEIVE);
        completed_all(verbs, rail, &completions[i], 1);
    }
    xyz_trace_completion(verbs->endpoints.part.engine->trace, 0, false);
    return (unsigned)count;
}

XYZ_INLINE unsigned poll_rail(xyz_verbs_t *verbs, xyz_rail_t *rail, bool is_traced)
{
    if (is_traced) {
        return poll_rail_traced(verbs, rail);
    }
    struct ibv_wc completions[POLL_BATCH];
    int count = ibv_poll_cq(rail->cq, POLL_BATCH, completions);
    if (count == 1) { /* as a rank that waits finds it */
        completed(verbs, rail, completions);
        return 1;
    }
    return count == 0 ? 0 : completed_all(verbs, rail, completions, count);
}

/* Reads every rail, also those that nobody has used: a datagram comes unannounced. */
static unsigned poll_all(xyz_verbs_t *verbs)
{
    xyz_network_t *network = &verbs->network;
    unsigned events = 0;
    verbs->is_behind = false;
    for (xyz_rail_t *rail = network->rails; rail < network->rails + network->rail_count; rail++) {
        unsigned count = rail->has_failed
                             ? 0
                             : poll_rail(verbs, rail, verbs->endpoints.part.engine->trace != NULL);
        if (count != 0) {
            rail->is_used = true;
        }
        if (rail->datagrams.signalled != rail->datagrams.completed) {
            xyz_ud_qp_reap(&rail->datagrams);
        }
        if (rail->datagrams.is_stopped && count < POLL_BATCH && !rail->has_failed &&
            !xyz_ud_qp_restart(&rail->datagrams)) {
            xyz_endpoints_fail_rail(&verbs->endpoints, rail,
                                    "its datagram queue pair cannot be restarted");
        }
        verbs->is_behind |= count == POLL_BATCH;
        events += count;
    }
    return events;
}

XYZ_RARE static unsigned tick(xyz_verbs_t *verbs)
{
    uint64_t now = xyz_milliseconds();
    if (now - verbs->endpoints.now < XYZ_TICK_MILLISECONDS && !verbs->has_slept) {
        return 0;
    }
    verbs->has_slept = false;
    unsigned events = poll_all(verbs);
    if (now - verbs->endpoints.now < XYZ_TICK_MILLISECONDS) {
        return events;
    }
    verbs->endpoints.now = now;
    verbs->ticks++;
    verbs->service.idle_ticks += !verbs->is_behind;
    verbs->endpoints.part.engine->counters.dropped_packets +=
        atomic_exchange(&verbs->service.dropped, 0);
    if (verbs->service.is_out_of_memory) {
        xyz_fail_no_memory(verbs->endpoints.part.engine);
    }
    if (verbs->ticks % XYZ_XRC_LOOK_TICKS == 0) {
        xyz_slots_unblock_xrc(&verbs->endpoints.slots);
    }
    if (!verbs->is_behind) {
        xyz_slots_bury(&verbs->endpoints.slots, now);
    }
    xyz_flows_tick(&verbs->endpoints.flows);
    if (now >= verbs->next_suspicion && !verbs->endpoints.part.engine->is_serving) {
        verbs->next_suspicion = now + XYZ_SUSPECT_EVERY_MS;
        xyz_watch_suspect_next(&verbs->endpoints);
    }
    return events;
}

static void request_events(xyz_network_t *network, bool is_solicited_only)
{
    for (xyz_rail_t *rail = network->rails; rail < network->rails + network->rail_count; rail++) {
        if (!rail->has_failed && rail->channel != NULL) {
            ibv_req_notify_cq(rail->cq, is_solicited_only);
        }
    }
}

/* Queues are armed here and not by the service thread, so that a poll follows. */
XYZ_RARE static void take_notices(xyz_verbs_t *verbs)
{
    xyz_endpoints_take_notices(&verbs->endpoints);
    if (atomic_exchange(&verbs->service.is_disarmed, false)) {
        request_events(&verbs->network, true);
        poll_all(verbs);
    }
    if (atomic_exchange(&verbs->service.is_wanted, false)) {
        verbs->endpoints.wanted_until = xyz_milliseconds() + XYZ_WANTED_MS;
    }
}

XYZ_INLINE unsigned poll_used(xyz_verbs_t *verbs, unsigned rail_count, bool is_traced)
{
    xyz_network_t *network = &verbs->network;
    unsigned events = 0;
    if (XYZ_UNLIKELY(atomic_load_explicit(&verbs->service.has_notices, memory_order_relaxed))) {
        take_notices(verbs);
        events++;
    }
    /* A job that stays on its node does not pay for polling the card. */
    xyz_rail_t *rail = network->rails;
    for (unsigned left = rail_count; left != 0; left--, rail++) {
        if (atomic_load_explicit(&rail->is_used, memory_order_relaxed) && !rail->has_failed) {
            events += poll_rail(verbs, rail, is_traced);
        }
    }
    return XYZ_UNLIKELY(++verbs->endpoints.polls % POLLS_PER_LOOK == 0) ? events + tick(verbs)
                                                                        : events;
}

unsigned xyz_verbs_poll(xyz_part_t *part)
{
    return poll_used(xyz_verbs_of(part), xyz_verbs_of(part)->network.rail_count, false);
}

unsigned xyz_verbs_poll_one_rail(xyz_part_t *part)
{
    return poll_used(xyz_verbs_of(part), 1, false);
}

unsigned xyz_verbs_poll_traced(xyz_part_t *part)
{
    return poll_used(xyz_verbs_of(part), xyz_verbs_of(part)->network.rail_count, true);
}

unsigned xyz_verbs_patience(xyz_part_t *part)
{
    const xyz_endpoints_t *all = &xyz_verbs_of(part)->endpoints;
    return all->flows.active.first != NULL || all->slots.ending.first != NULL ||
                   all->now < all->wanted_until
               ? XYZ_TICK_MILLISECONDS * 1000
               : XYZ_FOREVER;
}

/* With nothing under way, the helper thread sleeps through all but solicited packets. */
void xyz_verbs_arm(xyz_part_t *part)
{
    xyz_verbs_t *verbs = xyz_verbs_of(part);
    if (!part->engine->is_serving || verbs->endpoints.flows.active.first != NULL) {
        request_events(&verbs->network, false);
    }
    verbs->has_slept = true;
    verbs->endpoints.polls = POLLS_PER_LOOK - 1;
}
