#include "engine/transport/verbs/endpoint/slot.h"

#include "engine/base/system.h"

#include <stdlib.h>

xyz_connection_t *xyz_slots_connection(xyz_slots_t *slots, xyz_path_t *path)
{
    xyz_connection_slot_t *slot =
        path->slot != NULL ? path->slot : xyz_map_get(&slots->all, path->slot_key);
    xyz_connection_t *connection =
        slot != NULL && path->plan.connected != 0 ? slot->connection : NULL;
    if (connection == NULL ||
        !(connection->is_xrc ? path->joined == connection->epoch + 1 : connection->is_up)) {
        return NULL;
    }
    if (path->slot == NULL) {
        path->slot = slot;
        xyz_queue_push(&slot->paths, &path->node);
    }
    return connection;
}

void xyz_slots_forget_path(xyz_path_t *path)
{
    if (path->slot != NULL) {
        xyz_queue_remove(&path->slot->paths, &path->node);
        path->slot = NULL;
    }
}

void xyz_slots_call(xyz_slots_t *slots, const xyz_path_t *path, xyz_call_t call)
{
    const xyz_connection_slot_t *slot = xyz_map_get(&slots->all, path->slot_key);
    if (call.what == XYZ_CALL_PEER) {
        if (path->rail->has_failed) {
            return;
        }
        XYZ_LOG(slots->engine, XYZ_LOG_CALLS,
                "rank %u is %s, from our address %u to its address %u",
                xyz_name_rank(path->route.name),
                call.transport != 0 ? "asked for a connection" : "probed", path->route.here,
                path->route.there);
    }
    call.route = path->route;
    call.epoch = slot != NULL ? slot->epoch : 0;
    call.time = xyz_milliseconds();
    xyz_service_call(slots->service, &call);
}

xyz_connection_t *xyz_slots_find(const xyz_slots_t *slots, uint64_t key, uint32_t epoch)
{
    const xyz_connection_slot_t *slot = xyz_map_get(&slots->all, key);
    return slot != NULL && slot->epoch == epoch ? slot->connection : NULL;
}

static bool tell_paths(const xyz_slots_t *slots, const xyz_connection_t *connection,
                       xyz_connection_event_t event, const char *cause)
{
    const xyz_connection_slot_t *slot = xyz_map_get(&slots->all, connection->slot);
    bool was_needed = false;
    for (xyz_node_t *node = slot != NULL ? slot->paths.first : NULL; node != NULL;
         node = node->next) {
        was_needed |= slots->tell(XYZ_OWNER(node, xyz_path_t, node), connection, event, cause);
    }
    return was_needed;
}

static void stop(xyz_slots_t *slots, xyz_connection_t *connection)
{
    xyz_connection_stop(connection);
    connection->stopped_at_ms = xyz_milliseconds();
    xyz_queue_push(&slots->ending, &connection->node);
}

static void end(xyz_slots_t *slots, xyz_connection_t *connection, xyz_connection_event_t event,
                const char *cause)
{
    xyz_connection_slot_t *slot = xyz_map_get(&slots->all, connection->slot);
    assert(connection->state == XYZ_LIVE && slot->connection == connection);
    slots->live--;
    slot->connection = NULL;
    slot->epoch = (uint32_t)xyz_max(slot->epoch, connection->epoch + 1);
    tell_paths(slots, connection, event, cause);
    if (connection->is_xrc) {
        xyz_queue_remove(&slots->xrc, &connection->node);
    }
    stop(slots, connection);
}

void xyz_slots_break(xyz_slots_t *slots, xyz_connection_t *connection, const char *cause)
{
    if (connection->state == XYZ_NEW) {
        connection->fault = cause;
    } else if (connection->state == XYZ_LIVE) {
        end(slots, connection, XYZ_CONNECTION_BROKE, cause);
    }
}

void xyz_slots_release(xyz_slots_t *slots, xyz_path_t *path, bool is_gone)
{
    xyz_connection_slot_t *slot = xyz_map_get(&slots->all, path->slot_key);
    const xyz_node_t *first = slot != NULL ? slot->paths.first : NULL;
    bool is_shared = first != NULL && (first != &path->node || first->next != NULL);
    if (slot != NULL && slot->connection != NULL && !is_shared) {
        end(slots, slot->connection, XYZ_CONNECTION_BROKE, "it is no longer needed");
    }
    if (is_gone || slot != NULL) {
        xyz_slots_call(slots, path,
                       (xyz_call_t){.what = is_gone ? XYZ_CALL_FORGET : XYZ_CALL_RELEASE,
                                    .transport = is_shared ? 0 : path->plan.connected});
    }
}

void xyz_slots_remove(xyz_slots_t *slots, xyz_path_t *path)
{
    const xyz_connection_slot_t *slot = xyz_map_get(&slots->all, path->slot_key);
    xyz_slots_forget_path(path);
    if (slot != NULL && slot->connection == NULL && path->plan.connected != XYZ_TRANSPORT_XRC) {
        free(xyz_map_remove(&slots->all, path->slot_key));
    }
}

static bool serves_many(const xyz_slots_t *slots, const xyz_connection_t *connection)
{
    const xyz_connection_slot_t *slot = xyz_map_get(&slots->all, connection->slot);
    return slot->paths.first != NULL && slot->paths.first->next != NULL;
}

/* One rank with no receive buffer holds up an XRC connection for its whole node. Which one is not
 * known, so each of the connection's users is told that it may be the one. */
void xyz_slots_abandon(xyz_slots_t *slots, xyz_connection_t *connection, const char *cause)
{
    end(slots, connection,
        serves_many(slots, connection) ? XYZ_CONNECTION_BLOCKED : XYZ_CONNECTION_BROKE, cause);
}

void xyz_slots_break_rail(xyz_slots_t *slots, const xyz_rail_t *rail, const char *cause)
{
    XYZ_EACH_IN_MAP (const xyz_connection_slot_t, slot, &slots->all) {
        if (slot->connection != NULL && slot->connection->rail == rail) {
            xyz_slots_break(slots, slot->connection, cause);
        }
    }
}

/* Only now may send buffers be reused, and another mover take over a transfer. */
void xyz_slots_drained(xyz_slots_t *slots, xyz_connection_t *connection)
{
    if (connection->state != XYZ_STOPPED) {
        return;
    }
    bool was_needed = connection->pieces.first != NULL;
    connection->state = XYZ_DRAINED;
    while (connection->copies.first != NULL) {
        xyz_flows_give_back(slots->flows, xyz_kept_of(xyz_queue_pop(&connection->copies)));
    }
    was_needed |= tell_paths(slots, connection, XYZ_CONNECTION_DRAINED, NULL);
    while (connection->pieces.first != NULL) {
        xyz_posted_rdma_t *rdma = (xyz_posted_rdma_t *)xyz_queue_pop(&connection->pieces);
        rdma->finished(rdma, false);
    }
    slots->engine->counters.broken_connections += was_needed;
}

void xyz_slots_opened(xyz_slots_t *slots, xyz_connection_t *connection)
{
    xyz_counters_t *counters = &slots->engine->counters;
    xyz_connection_slot_t *slot = xyz_map_ensure(&slots->all, connection->slot, sizeof(*slot));
    assert(connection->state == XYZ_NEW);
    if (slot == NULL) {
        xyz_fail_no_memory(slots->engine);
    }
    if (connection->is_aborted || connection->epoch < slot->epoch) {
        stop(slots, connection);
        return;
    }
    if (slot->connection != NULL) {
        xyz_slots_break(slots, slot->connection, "the peer has replaced the connection");
    }
    slot->connection = connection;
    slot->epoch = connection->epoch;
    connection->state = XYZ_LIVE;
    slots->live++;
    if (connection->is_xrc) {
        xyz_queue_push(&slots->xrc, &connection->node);
    }
    if (connection->fault != NULL || connection->rail->has_failed) {
        xyz_slots_break(slots, connection,
                        connection->fault != NULL ? connection->fault : "the device has failed");
    }
    counters->queue_pairs = xyz_max(counters->queue_pairs, slots->live);
    counters->pool_bytes =
        xyz_max(counters->pool_bytes, xyz_network_pool_bytes(connection->rail->network));
}

void xyz_slots_unblock_xrc(xyz_slots_t *slots)
{
    for (xyz_node_t *node = slots->xrc.first, *next; node != NULL; node = next) {
        xyz_connection_t *connection = XYZ_OWNER(node, xyz_connection_t, node);
        next = node->next;
        if (connection->signals == connection->signals_seen ||
            connection->seen_completed != connection->completed) {
            connection->seen_completed = connection->completed;
            connection->stuck_looks = 0;
        } else if (++connection->stuck_looks * XYZ_XRC_LOOK_TICKS * XYZ_TICK_MILLISECONDS >=
                       XYZ_XRC_BLOCKED_MS &&
                   serves_many(slots, connection)) {
            xyz_slots_abandon(slots, connection, "the connection to its node does not move");
        }
    }
}

/* One step for each call, so that completions which name a connection are read in between. */
void xyz_slots_bury(xyz_slots_t *slots, uint64_t now)
{
    for (xyz_queue_t ending = xyz_queue_take(&slots->ending); ending.first != NULL;) {
        xyz_connection_t *connection = XYZ_OWNER(xyz_queue_pop(&ending), xyz_connection_t, node);
        if (connection->state == XYZ_CLOSED) {
            xyz_connection_destroy(connection);
            continue;
        }
        if (now >= connection->stopped_at_ms + XYZ_CLOSE_AFTER_STOP_MS) {
            xyz_connection_close(connection);
            xyz_slots_drained(slots, connection); /* in case the card has flushed no marker */
            connection->state = XYZ_CLOSED;
        }
        xyz_queue_push(&slots->ending, &connection->node);
    }
}

void xyz_slots_close(xyz_slots_t *slots)
{
    XYZ_EACH_IN_MAP (const xyz_connection_slot_t, slot, &slots->all) {
        if (slot->connection != NULL) {
            xyz_connection_destroy(slot->connection);
        }
    }
    while (slots->ending.first != NULL) {
        xyz_connection_destroy(XYZ_OWNER(xyz_queue_pop(&slots->ending), xyz_connection_t, node));
    }
    xyz_map_clear(&slots->all);
}
