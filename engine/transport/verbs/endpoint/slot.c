/* Connections, from the service thread's notice of them to their end. */
#include "engine/base/system.h"
#include "engine/transport/verbs/endpoint/endpoint.h"

#include <stdlib.h>

#define CLOSING_MILLISECONDS 100 /* for a stopped queue pair to give back its receive buffer */
#define BLOCKED_MILLISECONDS 500
#define TICKS_PER_LOOK 32

xyz_connection_t *xyz_path_connection(xyz_path_t *path)
{
    xyz_connection_slot_t *slot = path->slot != NULL
                                      ? path->slot
                                      : xyz_map_get(&path->endpoint->verbs->slots, path->slot_key);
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

void xyz_path_call(xyz_path_t *path, unsigned transport, bool is_optional)
{
    xyz_verbs_t *verbs = path->endpoint->verbs;
    const xyz_connection_slot_t *slot = xyz_map_get(&verbs->slots, path->slot_key);
    if (!xyz_path_rail(path)->has_failed) {
        xyz_service_call(&verbs->service,
                         &(xyz_call_t){.route = path->route,
                                       .transport = transport,
                                       .epoch = slot != NULL ? slot->epoch : 0,
                                       .is_optional = is_optional,
                                       .has_others = path->endpoint->path_count > 1,
                                       .time = xyz_milliseconds()});
    }
}

static void stop(xyz_verbs_t *verbs, xyz_connection_t *connection)
{
    xyz_connection_stop(connection);
    connection->since = xyz_milliseconds();
    xyz_queue_push(&verbs->ending, &connection->node);
}

void xyz_slot_break(xyz_verbs_t *verbs, xyz_connection_t *connection, const char *fault)
{
    if (connection->state == XYZ_NEW) {
        connection->fault = fault;
    }
    if (connection->state != XYZ_LIVE) {
        return;
    }
    xyz_connection_slot_t *slot = xyz_map_get(&verbs->slots, connection->slot);
    verbs->live--;
    slot->connection = NULL;
    slot->epoch = (uint32_t)xyz_max(slot->epoch, connection->epoch + 1);
    for (xyz_node_t *node = slot->paths.first; node != NULL; node = node->next) {
        xyz_path_t *path = XYZ_OWNER(node, xyz_path_t, node);
        path->tries = 0;
        if (path->endpoint->connection == connection) {
            xyz_watch_broken(path->endpoint, fault);
        }
    }
    if (connection->is_xrc) {
        xyz_queue_remove(&verbs->xrc_connections, &connection->node);
    }
    stop(verbs, connection);
}

/* Only now may buffers be reused, and another mover take over a transfer. */
void xyz_slot_drained(xyz_verbs_t *verbs, xyz_connection_t *connection)
{
    if (connection->state != XYZ_STOPPED) {
        return;
    }
    const xyz_connection_slot_t *slot = xyz_map_get(&verbs->slots, connection->slot);
    bool was_needed = connection->pieces.first != NULL;
    connection->state = XYZ_DRAINED;
    while (connection->copies.first != NULL) {
        xyz_flows_give_back(&verbs->flows, xyz_kept_of(xyz_queue_pop(&connection->copies)));
    }
    for (xyz_node_t *node = slot != NULL ? slot->paths.first : NULL; node != NULL;
         node = node->next) {
        xyz_endpoint_t *endpoint = XYZ_OWNER(node, xyz_path_t, node)->endpoint;
        if (endpoint->stopping == connection) {
            endpoint->stopping = NULL;
            was_needed |= !endpoint->flow.closed && !endpoint->flow.is_leaving;
            xyz_flow_rewind(&endpoint->flow);
        }
    }
    while (connection->pieces.first != NULL) {
        xyz_rdma_completed(connection, false);
    }
    verbs->engine->counters.broken_connections += was_needed;
}

static void opened(xyz_verbs_t *verbs, xyz_connection_t *connection)
{
    xyz_counters_t *counters = &verbs->engine->counters;
    xyz_connection_slot_t *slot = xyz_map_ensure(&verbs->slots, connection->slot, sizeof(*slot));
    if (slot == NULL) {
        xyz_fail_no_memory(verbs->engine);
    }
    if (connection->is_aborted || connection->epoch < slot->epoch) {
        stop(verbs, connection);
        return;
    }
    if (slot->connection != NULL) {
        xyz_slot_break(verbs, slot->connection, "the peer has replaced the connection");
    }
    slot->connection = connection;
    slot->epoch = connection->epoch;
    connection->state = XYZ_LIVE;
    verbs->live++;
    if (connection->is_xrc) {
        xyz_queue_push(&verbs->xrc_connections, &connection->node);
    }
    if (connection->fault != NULL || connection->rail->has_failed) {
        xyz_slot_break(verbs, connection, connection->fault);
    }
    counters->queue_pairs = xyz_max(counters->queue_pairs, verbs->live);
    counters->pool_bytes = xyz_max(counters->pool_bytes, xyz_network_pool_bytes(&verbs->network));
}

/* NULL if the engine has had nothing to do with that peer yet. */
static xyz_path_t *path_of(xyz_verbs_t *verbs, const xyz_notice_t *notice)
{
    xyz_peer_t *peer = xyz_map_get(&verbs->engine->peers, notice->name);
    xyz_endpoint_t *endpoint = peer != NULL ? xyz_endpoint_wake(verbs, peer) : NULL;
    if (endpoint == NULL) {
        return NULL;
    }
    xyz_endpoint_path(endpoint);
    for (xyz_path_t *path = endpoint->paths; path < endpoint->paths + endpoint->path_count;
         path++) {
        if (path->route.here == notice->here && path->route.there == notice->there) {
            return path;
        }
    }
    return NULL;
}

static void take_notice(xyz_verbs_t *verbs, const xyz_notice_t *notice)
{
    const xyz_connection_slot_t *slot = xyz_map_get(&verbs->slots, notice->slot);
    xyz_connection_t *connection =
        slot != NULL && slot->epoch == notice->epoch ? slot->connection : NULL;
    xyz_path_t *path = NULL;
    switch (notice->what) {
    case XYZ_OPENED:
        if (notice->fault != NULL) {
            xyz_slot_break(verbs, notice->connection, notice->fault);
        }
        opened(verbs, notice->connection);
        break;
    case XYZ_UP:
        if (connection != NULL) {
            connection->is_up = true;
            path = path_of(verbs, notice);
        }
        if (path != NULL) {
            path->joined = connection->is_xrc ? notice->epoch + 1 : path->joined;
            xyz_endpoint_attach(path->endpoint);
        }
        break;
    case XYZ_BROKEN:
        if (connection != NULL) {
            xyz_slot_break(verbs, connection, notice->fault);
        }
        break;
    case XYZ_ANSWERED:
        if ((path = path_of(verbs, notice)) != NULL) {
            xyz_watch_answered(path, notice->idle_ticks);
        }
        break;
    case XYZ_REFUSED:
        if ((path = path_of(verbs, notice)) != NULL) {
            xyz_path_refused(path, notice->error);
        }
        break;
    case XYZ_DEVICE_FAILED:
        xyz_verbs_fail_rail(verbs, &verbs->network.rails[notice->here], notice->fault);
        break;
    }
}

void xyz_slots_take_notices(xyz_verbs_t *verbs)
{
    for (xyz_queue_t notices = xyz_service_take_notices(&verbs->service); notices.first != NULL;) {
        xyz_notice_t *notice = (xyz_notice_t *)xyz_queue_pop(&notices);
        take_notice(verbs, notice);
        free(notice);
    }
}

static bool serves_many(const xyz_connection_slot_t *slot)
{
    return slot->paths.first != NULL && slot->paths.first->next != NULL;
}

/* One rank with no buffers left holds up an XRC connection for its whole node. Which one is not
 * known, so each endpoint waits until its peer is seen to poll, and then takes a new connection. */
void xyz_slot_abandon(xyz_verbs_t *verbs, xyz_connection_t *connection, const char *fault)
{
    const xyz_connection_slot_t *slot = xyz_map_get(&verbs->slots, connection->slot);
    for (xyz_node_t *node = serves_many(slot) ? slot->paths.first : NULL; node != NULL;
         node = node->next) {
        xyz_endpoint_t *endpoint = XYZ_OWNER(node, xyz_path_t, node)->endpoint;
        endpoint->is_blocked |= endpoint->connection == connection;
    }
    xyz_slot_break(verbs, connection, fault);
}

static void unblock(xyz_verbs_t *verbs, xyz_connection_t *connection)
{
    if (connection->signals == connection->signals_seen ||
        connection->seen_completed != connection->completed) {
        connection->seen_completed = connection->completed;
        connection->stuck_looks = 0;
    } else if (++connection->stuck_looks * TICKS_PER_LOOK * XYZ_TICK_MILLISECONDS >=
                   BLOCKED_MILLISECONDS &&
               serves_many(xyz_map_get(&verbs->slots, connection->slot))) {
        xyz_slot_abandon(verbs, connection, "the connection to its node does not move");
    }
}

void xyz_slots_tick(xyz_verbs_t *verbs)
{
    for (xyz_node_t *node = verbs->ticks % TICKS_PER_LOOK == 0 ? verbs->xrc_connections.first
                                                               : NULL,
                    *next;
         node != NULL; node = next) {
        next = node->next;
        unblock(verbs, XYZ_OWNER(node, xyz_connection_t, node));
    }
    /* Completions that name a connection must have been read before each step. */
    for (xyz_queue_t ending = verbs->is_behind ? (xyz_queue_t){0} : xyz_queue_take(&verbs->ending);
         ending.first != NULL;) {
        xyz_connection_t *connection = XYZ_OWNER(xyz_queue_pop(&ending), xyz_connection_t, node);
        if (connection->state == XYZ_CLOSED) {
            xyz_connection_destroy(connection);
            continue;
        }
        if (verbs->now >= connection->since + CLOSING_MILLISECONDS) {
            xyz_connection_close(connection);
            xyz_slot_drained(verbs, connection); /* in case the card has flushed no marker */
            connection->state = XYZ_CLOSED;
        }
        xyz_queue_push(&verbs->ending, &connection->node);
    }
}

void xyz_slots_close(xyz_verbs_t *verbs)
{
    for (size_t i = 0; i < verbs->slots.size; i++) {
        const xyz_connection_slot_t *slot = verbs->slots.cells[i];
        if (slot != NULL && slot->connection != NULL) {
            xyz_connection_destroy(slot->connection);
        }
    }
    while (verbs->ending.first != NULL) {
        xyz_connection_destroy(XYZ_OWNER(xyz_queue_pop(&verbs->ending), xyz_connection_t, node));
    }
    xyz_map_clear(&verbs->slots);
}
