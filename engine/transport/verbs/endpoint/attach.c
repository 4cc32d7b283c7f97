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
    if (flow->unposted != xyz_kept_of(flow->kept.first)) {
        xyz_flow_rewind(flow);
    }
    if (!xyz_endpoint_wants_connection(endpoint)) {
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
    if (xyz_path_datagrams(path) == 0) {
        xyz_flow_rewind(&endpoint->flow);
        xyz_endpoint_set_transport(endpoint, path->plan.connected, other_kind);
        return;
    }
    xyz_destination_t *destination =
        path->is_trusted && !path->rail->has_failed ? xyz_path_resolve(path) : NULL;
    if (destination == NULL || destination->ah == NULL) {
        return;
    }
    if (!xyz_endpoint_wants_connection(endpoint)) {
        xyz_endpoint_set_transport(endpoint, xyz_path_datagrams(path), other_kind);
    }
    endpoint->destination = destination;
    endpoint->rail = path->rail;
    endpoint->key = path->route.key;
    endpoint->qp = path->route.rail.datagram_qp;
    endpoint->mtu = (uint8_t)xyz_path_mtu(path);
    endpoint->flow.doubted_until = endpoint->flow.next;
    xyz_endpoint_enter(endpoint, XYZ_DATAGRAMS, "there is a path");
    xyz_endpoint_promote(endpoint);
    xyz_flow_activate(&endpoint->flow);
    resume(endpoint);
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
    if (endpoint->state == XYZ_UNCONNECTED && xyz_endpoint_may_take_datagrams(endpoint)) {
        try_datagrams(endpoint);
    }
    return endpoint->state == XYZ_DATAGRAMS;
}

void xyz_endpoint_detach(xyz_endpoint_t *endpoint, const char *cause)
{
    if (endpoint->state == XYZ_DATAGRAMS) {
        xyz_destination_refresh(endpoint->destination);
    }
    xyz_endpoint_enter(endpoint, endpoint->state == XYZ_CONNECTED ? XYZ_DRAINING : XYZ_UNCONNECTED,
                       cause);
    endpoint->watch.next_call = endpoint->watch.pause_ms = 0;
    xyz_flow_activate(&endpoint->flow);
}
