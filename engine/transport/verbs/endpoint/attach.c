/* Giving an endpoint a lane, and taking it away. */
#include "engine/transport/verbs/endpoint/endpoint.h"

static const char *const other_kind = "its lane has moved to another kind of port";

/* Sends what has waited for a lane. */
static void resume(xyz_endpoint_t *endpoint)
{
    endpoint->refusal = 0;
    endpoint->is_resting = false;
    xyz_flow_pump(&endpoint->flow);
    if (endpoint->flow.ack_now && !endpoint->flow.closed) {
        xyz_flow_send_ack(&endpoint->flow, 0);
    }
}

/* Datagrams that are still on their way are sent again, so the order holds. */
static void use_connection(xyz_endpoint_t *endpoint, xyz_path_t *path, xyz_connection_t *connection)
{
    xyz_flow_t *flow = &endpoint->flow;
    const char *reason = other_kind;
    if (endpoint->transport == XYZ_TRANSPORT_UD) {
        xyz_flow_rewind(flow);
        reason = endpoint->talk >= XYZ_PROMOTE_AFTER_DATAGRAMS ? "promoted for talking much"
                                                               : "promoted by the peer";
    }
    xyz_endpoint_set_transport(endpoint, path->plan.connected, reason);
    endpoint->path = (unsigned)(path - endpoint->paths);
    endpoint->connection = connection;
    endpoint->srq = path->route.rail.srq;
    endpoint->last_posted = connection->completed;
    flow->limit = endpoint->transport == XYZ_TRANSPORT_RC
                      ? (uint32_t)xyz_min(path->rail->address->window, path->route.rail.window)
                      : XYZ_FLOW_WINDOW;
    if (xyz_flow_unacked(flow) == 0) {
        endpoint->watch.silence.no_progress_ms = 0;
    }
    xyz_endpoint_enter(endpoint, XYZ_CONNECTED, "both ends of a connection are ready");
    resume(endpoint);
}

static void try_datagrams(xyz_endpoint_t *endpoint)
{
    xyz_path_t *path = xyz_endpoint_path(endpoint);
    if (!xyz_path_has_datagrams(path)) {
        xyz_flow_rewind(&endpoint->flow);
        xyz_endpoint_set_transport(endpoint, path->plan.connected, other_kind);
        return;
    }
    if (!path->is_trusted || path->rail->has_failed || path->is_resolving) {
        return;
    }
    if (path->rail->port.gid.fabric == XYZ_INFINIBAND) { /* which looks nothing up */
        xyz_path_resolved(path, xyz_route_ah(endpoint->all->network, &path->route));
    } else {
        path->is_resolving = true;
        xyz_slots_call(&endpoint->all->slots, path, (xyz_call_t){.what = XYZ_CALL_RESOLVE});
    }
}

void xyz_path_resolved(xyz_path_t *path, struct ibv_ah *ah)
{
    xyz_endpoint_t *endpoint = path->endpoint;
    path->is_resolving = false;
    path->is_trusted &= ah != NULL;
    if (path->is_trusted && path == &endpoint->paths[endpoint->path] &&
        endpoint->state == XYZ_UNCONNECTED && endpoint->transport == XYZ_TRANSPORT_UD) {
        endpoint->ah = ah;
        endpoint->rail = path->rail;
        endpoint->key = path->route.key;
        endpoint->qp = path->route.rail.datagram_qp;
        xyz_endpoint_enter(endpoint, XYZ_DATAGRAMS, "there is a path");
        resume(endpoint);
    } else if (ah != NULL) {
        ibv_destroy_ah(ah);
    }
}

bool xyz_endpoint_attach(xyz_endpoint_t *endpoint)
{
    if (endpoint->state != XYZ_UNCONNECTED && endpoint->state != XYZ_DATAGRAMS) {
        return endpoint->state == XYZ_CONNECTED;
    }
    for (unsigned i = 0; endpoint->paths != NULL && i < endpoint->path_count; i++) {
        xyz_path_t *path = &endpoint->paths[(endpoint->path + i) % endpoint->path_count];
        xyz_connection_t *connection = xyz_path_connection(path);
        if (connection != NULL) {
            use_connection(endpoint, path, connection);
            return endpoint->state == XYZ_CONNECTED;
        }
    }
    if (endpoint->state == XYZ_DATAGRAMS && endpoint->rail->has_failed) {
        xyz_endpoint_detach(endpoint, "the device has failed");
    }
    if (endpoint->state == XYZ_UNCONNECTED && endpoint->transport == XYZ_TRANSPORT_UD) {
        try_datagrams(endpoint);
    }
    return endpoint->state == XYZ_DATAGRAMS;
}

void xyz_endpoint_detach(xyz_endpoint_t *endpoint, const char *cause)
{
    xyz_endpoint_enter(endpoint, endpoint->state == XYZ_CONNECTED ? XYZ_DRAINING : XYZ_UNCONNECTED,
                       cause);
    endpoint->watch.next_call = endpoint->watch.pause_ms = 0;
    xyz_flow_activate(&endpoint->flow);
}
