/* Connections, from the service thread's notice of them to their end. */
#include "engine/base/system.h"
#include "engine/transport/verbs/endpoint/endpoint.h"

#include <stdlib.h>

#define CLOSING_MILLISECONDS 100 /* for a stopped queue pair to give back its receive buffer */
#define BLOCKED_MILLISECONDS 500
#define TICKS_PER_LOOK 32

xyz_connection_t *xyz_way_connection(xyz_way_t *way)
{
    xyz_cable_t *cable =
        way->cable != NULL ? way->cable : xyz_map_get(&way->link->verbs->cables, way->cable_key);
    xyz_connection_t *connection =
        cable != NULL && way->plan.connected != 0 ? cable->connection : NULL;
    if (connection == NULL ||
        !(connection->is_shared ? way->joined == connection->epoch + 1 : connection->is_up)) {
        return NULL;
    }
    if (way->cable == NULL) {
        way->cable = cable;
        xyz_queue_push(&cable->ways, &way->node);
    }
    return connection;
}

void xyz_way_call(xyz_way_t *way, unsigned transport, bool is_optional)
{
    xyz_verbs_t *verbs = way->link->verbs;
    const xyz_cable_t *cable = xyz_map_get(&verbs->cables, way->cable_key);
    if (!xyz_way_rail(way)->has_failed) {
        xyz_service_call(&verbs->service, &(xyz_call_t){.route = way->route,
                                                        .transport = transport,
                                                        .epoch = cable != NULL ? cable->epoch : 0,
                                                        .is_optional = is_optional,
                                                        .has_others = way->link->way_count > 1,
                                                        .time = xyz_milliseconds()});
    }
}

static void stop(xyz_verbs_t *verbs, xyz_connection_t *connection)
{
    xyz_connection_stop(connection);
    connection->since = xyz_milliseconds();
    xyz_queue_push(&verbs->ending, &connection->node);
}

void xyz_cable_break(xyz_verbs_t *verbs, xyz_connection_t *connection, const char *fault)
{
    if (connection->state == XYZ_NEW) {
        connection->fault = fault;
    }
    if (connection->state != XYZ_LIVE) {
        return;
    }
    xyz_cable_t *cable = xyz_map_get(&verbs->cables, connection->cable);
    verbs->live--;
    cable->connection = NULL;
    cable->epoch = (uint32_t)xyz_max(cable->epoch, connection->epoch + 1);
    for (xyz_node_t *node = cable->ways.first; node != NULL; node = node->next) {
        xyz_way_t *way = XYZ_OWNER(node, xyz_way_t, node);
        way->tries = 0;
        if (way->link->connection == connection) {
            xyz_watch_broken(way->link, fault);
        }
    }
    if (connection->is_shared) {
        xyz_queue_remove(&verbs->shared, &connection->node);
    }
    stop(verbs, connection);
}

/* Only now may slots be reused, and another mover take over a transfer. */
void xyz_cable_drained(xyz_verbs_t *verbs, xyz_connection_t *connection)
{
    if (connection->state != XYZ_STOPPED) {
        return;
    }
    const xyz_cable_t *cable = xyz_map_get(&verbs->cables, connection->cable);
    bool was_needed = connection->pieces.first != NULL;
    connection->state = XYZ_DRAINED;
    while (connection->copies.first != NULL) {
        xyz_flows_give_back(&verbs->flows, xyz_kept_of(xyz_queue_pop(&connection->copies)));
    }
    for (xyz_node_t *node = cable != NULL ? cable->ways.first : NULL; node != NULL;
         node = node->next) {
        xyz_link_t *link = XYZ_OWNER(node, xyz_way_t, node)->link;
        if (link->stopping == connection) {
            link->stopping = NULL;
            was_needed |= !link->flow.closed && !link->flow.is_leaving;
            xyz_flow_rewind(&link->flow);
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
    xyz_cable_t *cable = xyz_map_ensure(&verbs->cables, connection->cable, sizeof(*cable));
    if (cable == NULL) {
        xyz_fail_no_memory(verbs->engine);
    }
    if (connection->is_stillborn || connection->epoch < cable->epoch) {
        stop(verbs, connection);
        return;
    }
    if (cable->connection != NULL) {
        xyz_cable_break(verbs, cable->connection, "the peer has replaced the connection");
    }
    cable->connection = connection;
    cable->epoch = connection->epoch;
    connection->state = XYZ_LIVE;
    verbs->live++;
    if (connection->is_shared) {
        xyz_queue_push(&verbs->shared, &connection->node);
    }
    if (connection->fault != NULL || connection->rail->has_failed) {
        xyz_cable_break(verbs, connection, connection->fault);
    }
    counters->queue_pairs = xyz_max(counters->queue_pairs, verbs->live);
    counters->pool_bytes = xyz_max(counters->pool_bytes, xyz_network_pool_bytes(&verbs->network));
}

/* NULL if the engine has had nothing to do with that peer yet. */
static xyz_way_t *way_of(xyz_verbs_t *verbs, const xyz_notice_t *notice)
{
    xyz_peer_t *peer = xyz_map_get(&verbs->engine->peers, notice->name);
    xyz_link_t *link = peer != NULL ? xyz_link_wake(verbs, peer) : NULL;
    if (link == NULL) {
        return NULL;
    }
    xyz_link_way(link);
    for (xyz_way_t *way = link->ways; way < link->ways + link->way_count; way++) {
        if (way->route.here == notice->here && way->route.there == notice->there) {
            return way;
        }
    }
    return NULL;
}

static void take_notice(xyz_verbs_t *verbs, const xyz_notice_t *notice)
{
    const xyz_cable_t *cable = xyz_map_get(&verbs->cables, notice->cable);
    xyz_connection_t *connection =
        cable != NULL && cable->epoch == notice->epoch ? cable->connection : NULL;
    xyz_way_t *way = NULL;
    switch (notice->what) {
    case XYZ_OPENED:
        if (notice->fault != NULL) {
            xyz_cable_break(verbs, notice->connection, notice->fault);
        }
        opened(verbs, notice->connection);
        break;
    case XYZ_UP:
        if (connection != NULL) {
            connection->is_up = true;
            way = way_of(verbs, notice);
        }
        if (way != NULL) {
            way->joined = connection->is_shared ? notice->epoch + 1 : way->joined;
            xyz_link_attach(way->link);
        }
        break;
    case XYZ_BROKEN:
        if (connection != NULL) {
            xyz_cable_break(verbs, connection, notice->fault);
        }
        break;
    case XYZ_ANSWERED:
        if ((way = way_of(verbs, notice)) != NULL) {
            xyz_watch_answered(way, notice->idle_ticks);
        }
        break;
    case XYZ_REFUSED:
        if ((way = way_of(verbs, notice)) != NULL) {
            xyz_way_refused(way, notice->error);
        }
        break;
    case XYZ_DEVICE_FAILED:
        xyz_verbs_fail_rail(verbs, &verbs->network.rails[notice->here], notice->fault);
        break;
    }
}

void xyz_cables_take_notices(xyz_verbs_t *verbs)
{
    for (xyz_queue_t notices = xyz_service_take_notices(&verbs->service); notices.first != NULL;) {
        xyz_notice_t *notice = (xyz_notice_t *)xyz_queue_pop(&notices);
        take_notice(verbs, notice);
        free(notice);
    }
}

static bool serves_many(const xyz_cable_t *cable)
{
    return cable->ways.first != NULL && cable->ways.first->next != NULL;
}

/* One rank with no buffers left holds up an XRC connection for its whole node. Which one is not
 * known, so each link waits until its peer is seen to poll, and then takes a new connection. */
void xyz_cable_abandon(xyz_verbs_t *verbs, xyz_connection_t *connection, const char *fault)
{
    const xyz_cable_t *cable = xyz_map_get(&verbs->cables, connection->cable);
    for (xyz_node_t *node = serves_many(cable) ? cable->ways.first : NULL; node != NULL;
         node = node->next) {
        xyz_link_t *link = XYZ_OWNER(node, xyz_way_t, node)->link;
        link->is_benched |= link->connection == connection;
    }
    xyz_cable_break(verbs, connection, fault);
}

static void unblock(xyz_verbs_t *verbs, xyz_connection_t *connection)
{
    if (connection->signals == connection->signals_seen ||
        connection->seen_completed != connection->completed) {
        connection->seen_completed = connection->completed;
        connection->stuck_looks = 0;
    } else if (++connection->stuck_looks * TICKS_PER_LOOK * XYZ_TICK_MILLISECONDS >=
                   BLOCKED_MILLISECONDS &&
               serves_many(xyz_map_get(&verbs->cables, connection->cable))) {
        xyz_cable_abandon(verbs, connection, "the connection to its node does not move");
    }
}

void xyz_cables_tick(xyz_verbs_t *verbs)
{
    for (xyz_node_t *node = verbs->ticks % TICKS_PER_LOOK == 0 ? verbs->shared.first : NULL, *next;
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
            xyz_cable_drained(verbs, connection); /* in case the card has flushed no marker */
            connection->state = XYZ_CLOSED;
        }
        xyz_queue_push(&verbs->ending, &connection->node);
    }
}

void xyz_cables_close(xyz_verbs_t *verbs)
{
    for (size_t i = 0; i < verbs->cables.size; i++) {
        const xyz_cable_t *cable = verbs->cables.cells[i];
        if (cable != NULL && cable->connection != NULL) {
            xyz_connection_destroy(cable->connection);
        }
    }
    while (verbs->ending.first != NULL) {
        xyz_connection_destroy(XYZ_OWNER(xyz_queue_pop(&verbs->ending), xyz_connection_t, node));
    }
    xyz_map_clear(&verbs->cables);
}
