/* Reading the rails' completion queues, and the tick. */
#include "engine/base/system.h"
#include "engine/observe/trace.h"
#include "engine/transport/verbs/endpoint/endpoint.h"

#define POLL_BATCH 16
#define POLLS_PER_LOOK 64 /* at the clock */
#define SUSPECT_MILLISECONDS 500
#define KERNEL_MICROSECONDS 100 /* the module wakes nobody */

void xyz_verbs_fail_rail(xyz_verbs_t *verbs, xyz_rail_t *rail, const char *fault)
{
    xyz_network_t *network = &verbs->network;
    bool has_others = false;
    rail->has_failed = true;
    for (size_t i = 0; i < network->rail_count; i++) {
        has_others |= !network->rails[i].has_failed;
    }
    if (!has_others) {
        char port[XYZ_PORT_TEXT];
        xyz_describe_port(rail->port.device, rail->port.port, &rail->port.gid, port);
        XYZ_FAIL(verbs->engine, "device failed", verbs->engine->address.host, port, fault);
    }
    for (size_t i = 0; i < verbs->slots.size; i++) {
        const xyz_connection_slot_t *slot = verbs->slots.cells[i];
        if (slot != NULL && slot->connection != NULL && slot->connection->rail == rail) {
            xyz_slot_break(verbs, slot->connection, fault);
        }
    }
}

XYZ_INLINE void take_packet(xyz_verbs_t *verbs, const xyz_receive_buffer_t *buffer,
                            const struct ibv_wc *completion)
{
    const xyz_packet_t *packet = (const xyz_packet_t *)buffer->bytes;
    /* A failed receive breaks its connection, and the packet comes again on the next. */
    if (XYZ_LIKELY(completion->status == IBV_WC_SUCCESS &&
                   completion->byte_len >= sizeof(*packet))) {
        xyz_flow_receive(&xyz_endpoint_from(verbs, packet)->flow, packet, completion->byte_len);
    }
}

XYZ_NOINLINE static void received_on_connection(xyz_verbs_t *verbs, xyz_receive_buffer_t *buffer,
                                                const struct ibv_wc *completion)
{
    xyz_connection_t *connection = XYZ_OWNER(buffer->receive_pool, xyz_connection_t, receive_pool);
    if (completion->status != IBV_WC_SUCCESS) {
        xyz_slot_break(verbs, connection, ibv_wc_status_str(completion->status));
        return;
    }
    connection->is_up = true;
    take_packet(verbs, buffer, completion);
    if (connection->state <= XYZ_LIVE && connection->fault == NULL &&
        xyz_receive_pool_repost(buffer) != 0) {
        xyz_slot_break(verbs, connection, "the device refuses a receive buffer");
    }
}

XYZ_INLINE void completed(xyz_verbs_t *verbs, xyz_rail_t *rail, const struct ibv_wc *completion)
{
    unsigned work = completion->wr_id & XYZ_WORK_MASK;

    if (work != XYZ_WORK_RECEIVE) {
        xyz_connected_completed(verbs, completion);
        return;
    }
    xyz_receive_buffer_t *buffer = xyz_receive_buffer_of(completion->wr_id);
    if (XYZ_UNLIKELY(buffer == NULL)) {
        return;
    }
    if (XYZ_LIKELY(buffer->receive_pool->kind == XYZ_POOL_OF_SRQ)) {
        take_packet(verbs, buffer, completion);
        if (XYZ_UNLIKELY(xyz_receive_pool_repost(buffer) != 0)) {
            xyz_verbs_fail_rail(verbs, rail, "it refuses a receive buffer");
        }
    } else if (buffer->receive_pool->kind == XYZ_POOL_OF_UD_QP) {
        xyz_datagram_received(verbs, rail, buffer, completion);
    } else {
        received_on_connection(verbs, buffer, completion);
    }
}

XYZ_INLINE unsigned poll_rail(xyz_verbs_t *verbs, xyz_rail_t *rail, bool is_traced)
{
    struct ibv_wc completions[POLL_BATCH];
    uint64_t times[POLL_BATCH];
    bool is_timed = is_traced && rail->timed_cq != NULL;
    int count = is_timed ? xyz_rail_poll_timed(rail, POLL_BATCH, completions, times)
                         : ibv_poll_cq(rail->cq, POLL_BATCH, completions);
    if (XYZ_UNLIKELY(count < 0)) {
        xyz_verbs_fail_rail(verbs, rail, "its completion queue cannot be read");
        return 0;
    }
    for (int i = 0; i < count; i++) {
        if (is_traced) {
            xyz_trace_completion(verbs->engine, is_timed ? times[i] : 0,
                                 (completions[i].wr_id & XYZ_WORK_MASK) != XYZ_WORK_RECEIVE);
        }
        completed(verbs, rail, &completions[i]);
    }
    if (is_traced) {
        xyz_trace_completion(verbs->engine, 0, false);
    }
    return (unsigned)count;
}

/* Reads every rail, also those that nobody has used: a datagram comes unannounced. */
static unsigned poll_all(xyz_verbs_t *verbs)
{
    xyz_network_t *network = &verbs->network;
    unsigned events = 0;
    verbs->is_behind = false;
    for (xyz_rail_t *rail = network->rails; rail < network->rails + network->rail_count; rail++) {
        unsigned count =
            rail->has_failed ? 0 : poll_rail(verbs, rail, verbs->engine->trace != NULL);
        if (count != 0) {
            rail->is_used = true;
        }
        if (rail->datagrams.signalled != rail->datagrams.completed) {
            xyz_ud_qp_reap(&rail->datagrams);
        }
        if (rail->datagrams.is_stopped && count < POLL_BATCH && !rail->has_failed &&
            !xyz_ud_qp_restart(&rail->datagrams)) {
            xyz_verbs_fail_rail(verbs, rail, "its datagram queue pair cannot be restarted");
        }
        verbs->is_behind |= count == POLL_BATCH;
        events += count;
    }
    return events;
}

XYZ_RARE static unsigned tick(xyz_verbs_t *verbs)
{
    uint64_t now = xyz_milliseconds();
    if (now - verbs->now < XYZ_TICK_MILLISECONDS && !verbs->has_slept) {
        return 0;
    }
    verbs->has_slept = false;
    unsigned events = poll_all(verbs);
    if (now - verbs->now < XYZ_TICK_MILLISECONDS) {
        return events;
    }
    verbs->now = now;
    verbs->ticks++;
    verbs->service.idle_ticks += !verbs->is_behind;
    verbs->engine->counters.dropped_packets += atomic_exchange(&verbs->service.dropped, 0);
    if (verbs->service.is_out_of_memory) {
        xyz_fail_no_memory(verbs->engine);
    }
    xyz_slots_tick(verbs);
    xyz_flows_tick(&verbs->flows);
    if (now >= verbs->next_suspicion) {
        verbs->next_suspicion = now + SUSPECT_MILLISECONDS;
        xyz_watch_suspect_next(verbs);
    }
    return events;
}

XYZ_INLINE unsigned poll_used(xyz_verbs_t *verbs, bool is_traced)
{
    xyz_network_t *network = &verbs->network;
    unsigned events = 0;
    if (XYZ_UNLIKELY(atomic_load_explicit(&verbs->service.has_notices, memory_order_relaxed))) {
        xyz_slots_take_notices(verbs);
        events++;
    }
    if (XYZ_UNLIKELY(verbs->kernel.posted != verbs->kernel.seen)) {
        events += xyz_rdma_poll_kernel(verbs);
    }
    /* A job that stays on its node does not pay for polling the card. */
    xyz_rail_t *rail = network->rails;
    for (unsigned left = network->rail_count; left != 0; left--, rail++) {
        if (atomic_load_explicit(&rail->is_used, memory_order_relaxed) && !rail->has_failed) {
            events += poll_rail(verbs, rail, is_traced);
        }
    }
    return XYZ_UNLIKELY(++verbs->polls % POLLS_PER_LOOK == 0) ? events + tick(verbs) : events;
}

unsigned xyz_verbs_poll(xyz_transport_t *transport)
{
    return poll_used(xyz_verbs_of(transport), false);
}

unsigned xyz_verbs_poll_traced(xyz_transport_t *transport)
{
    return poll_used(xyz_verbs_of(transport), true);
}

unsigned xyz_verbs_arm(xyz_transport_t *transport)
{
    xyz_verbs_t *verbs = xyz_verbs_of(transport);
    xyz_network_t *network = &verbs->network;
    for (xyz_rail_t *rail = network->rails; rail < network->rails + network->rail_count; rail++) {
        if (!rail->has_failed) {
            ibv_req_notify_cq(rail->cq, 0);
        }
    }
    verbs->has_slept = true;
    verbs->polls = POLLS_PER_LOOK - 1;
    if (verbs->kernel.posted != verbs->kernel.seen) {
        return KERNEL_MICROSECONDS;
    }
    return verbs->flows.active.first != NULL || verbs->ending.first != NULL
               ? XYZ_TICK_MILLISECONDS * 1000
               : UINT32_MAX;
}
