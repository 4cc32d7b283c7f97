/* What connections, the service thread and the core report, and what each does to endpoints. */
#include "engine/transport/verbs/endpoint/endpoint.h"

#include <stdlib.h>

bool xyz_endpoint_on_connection(xyz_path_t *path, const xyz_connection_t *connection,
                                xyz_connection_event_t event, const char *cause)
{
    xyz_endpoint_t *endpoint = path->endpoint;
    xyz_flow_t *flow = &endpoint->flow;
    path->tries = event == XYZ_CONNECTION_DRAINED ? path->tries : 0;
    if (endpoint->connection != connection) {
        return false;
    }
    if (event != XYZ_CONNECTION_DRAINED) {
        if (endpoint->state == XYZ_CONNECTED) {
            endpoint->after_draining =
                event == XYZ_CONNECTION_BLOCKED ? XYZ_BLOCKED : XYZ_UNCONNECTED;
            xyz_watch_lane_broke(endpoint, cause);
        }
    } else if (endpoint->after_draining == XYZ_ENDED) {
        xyz_endpoint_enter_ended(endpoint);
    } else {
        xyz_endpoint_enter(endpoint, endpoint->after_draining,
                           "the card has let go of its packets");
        xyz_flow_rewind(flow);
        flow->ack_now = !flow->peer->is_released; /* which is no reason to connect again */
    }
    return !flow->closed && !flow->is_leaving && !endpoint->is_resting;
}

void xyz_endpoints_fail_rail(xyz_endpoints_t *all, xyz_rail_t *rail, const char *cause)
{
    xyz_engine_t *engine = all->part.engine;
    bool has_others = false;
    char port[XYZ_PORT_TEXT];
    xyz_describe_port(rail->port.device, rail->port.port, &rail->port.gid, port);
    XYZ_LOG(engine, XYZ_LOG_START, "rail %u, %s, has failed: %s", rail->index, port, cause);
    rail->has_failed = true;
    for (size_t i = 0; i < all->network->rail_count; i++) {
        has_others |= !all->network->rails[i].has_failed;
    }
    if (!has_others) {
        XYZ_FAIL(engine, "device failed", engine->address.host, port, cause);
    }
    xyz_slots_break_rail(&all->slots, rail, cause);
}

/* NULL if the engine has had nothing to do with that peer yet, or no longer has. */
static xyz_path_t *path_of(const xyz_endpoints_t *all, const xyz_notice_t *notice)
{
    xyz_peer_t *peer = xyz_map_get(&all->part.engine->peers, notice->name);
    xyz_endpoint_t *endpoint =
        peer != NULL && !peer->has_ended && !peer->has_left ? xyz_endpoint_wake(peer) : NULL;
    if (endpoint == NULL) {
        return NULL;
    }
    xyz_endpoint_path(endpoint);
    XYZ_EACH_PATH (path, endpoint) {
        if (path->route.here == notice->here && path->route.there == notice->there &&
            path->route.is_twin == notice->is_twin) {
            return path;
        }
    }
    return NULL;
}

static bool is_gone(const xyz_endpoints_t *all, xyz_name_t name)
{
    const xyz_peer_t *peer = xyz_map_get(&all->part.engine->peers, name);
    return peer != NULL && (peer->has_ended || peer->has_left);
}

static void take_notice(xyz_endpoints_t *all, const xyz_notice_t *notice)
{
    xyz_connection_t *connection = xyz_slots_find(&all->slots, notice->slot, notice->epoch);
    xyz_path_t *path = NULL;
    switch (notice->what) {
    case XYZ_OPENED:
        notice->connection->is_aborted |= !notice->connection->is_xrc && is_gone(all, notice->name);
        if (notice->fault != NULL) {
            xyz_slots_break(&all->slots, notice->connection, notice->fault);
        }
        xyz_slots_opened(&all->slots, notice->connection);
        break;
    case XYZ_UP:
        if (connection != NULL) {
            connection->is_up = true;
            path = path_of(all, notice);
        }
        if (path != NULL) {
            path->joined = connection->is_xrc ? notice->epoch + 1 : path->joined;
            xyz_endpoint_attach(path->endpoint);
        }
        break;
    case XYZ_BROKEN:
        if (connection != NULL) {
            xyz_slots_break(&all->slots, connection,
                            notice->fault != NULL ? notice->fault : "it was withdrawn");
        }
        break;
    case XYZ_ANSWERED:
        if ((path = path_of(all, notice)) != NULL) {
            xyz_watch_answered(path, notice->idle_ticks);
        }
        break;
    case XYZ_REFUSED:
        if ((path = path_of(all, notice)) != NULL) {
            xyz_path_refused(path, notice->error);
        }
        break;
    case XYZ_RESOLVED:
        xyz_path_resolved(all, path = path_of(all, notice), notice);
        if (path != NULL && xyz_endpoint_attach(path->endpoint)) {
            xyz_flow_pump(&path->endpoint->flow);
        }
        break;
    case XYZ_OUTAGE:
        xyz_endpoints_note_outage(all, &all->network->rails[notice->here], notice->fault);
        break;
    case XYZ_PEER_OUTAGE:
        if ((path = path_of(all, notice)) != NULL && !path->endpoint->flow.closed) {
            xyz_path_replace(path, 0, notice->rails, "its port has an outage");
        }
        break;
    case XYZ_GOODBYE:
        if ((path = path_of(all, notice)) != NULL) {
            xyz_flow_hear_goodbye(&path->endpoint->flow);
        }
        break;
    case XYZ_GOODBYE_TAKEN:
        if ((path = path_of(all, notice)) != NULL) {
            path->endpoint->has_left = path->endpoint->flow.is_leaving;
        }
        break;
    case XYZ_DEVICE_FAILED:
        xyz_endpoints_fail_rail(all, &all->network->rails[notice->here], notice->fault);
        break;
    }
}

void xyz_endpoints_take_notices(xyz_endpoints_t *all)
{
    xyz_queue_t notices = xyz_service_take_notices(all->slots.service);
    while (notices.first != NULL) {
        xyz_notice_t *notice = (xyz_notice_t *)xyz_queue_pop(&notices);
        take_notice(all, notice);
        free(notice);
    }
}
