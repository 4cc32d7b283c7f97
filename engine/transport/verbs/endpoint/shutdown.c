/* The end of a rank. Once an endpoint has delivered everything, its last word is a goodbye, which
 * acknowledges all that came in and tells the peer not to wait for more. */
#include "engine/base/system.h"
#include "engine/transport/verbs/endpoint/endpoint.h"

/* A datagram may be lost; iWARP completes a send before it has left; and the peer's last packet,
 * if it found our XRC queue gone, would break its connection to the whole node. So those wait for
 * an answer. */
static bool wants_answers(const xyz_endpoint_t *endpoint)
{
    return endpoint->state != XYZ_CONNECTED || endpoint->connection->is_xrc ||
           endpoint->connection->rail->port.gid.fabric == XYZ_IWARP;
}

/* Where the lane does not take it, or is not worth a new connection. */
static void say_goodbye_by_hello(xyz_endpoint_t *endpoint, uint64_t now, bool at_once)
{
    if (now < endpoint->next_hello) {
        return;
    }
    if ((at_once || endpoint->next_hello != 0) &&
        xyz_path_has_hellos(xyz_endpoint_path(endpoint))) {
        xyz_slots_call(&endpoint->all->slots, xyz_endpoint_path(endpoint),
                       (xyz_call_t){.is_goodbye = true});
    }
    endpoint->next_hello = now + XYZ_GOODBYE_HELLO_MS;
}

static void say_goodbye(xyz_endpoint_t *endpoint, uint64_t now)
{
    xyz_flow_t *flow = &endpoint->flow;
    bool needs_answer = wants_answers(endpoint);
    say_goodbye_by_hello(endpoint, now, !xyz_endpoint_has_lane(endpoint));
    if (endpoint->state == XYZ_CONNECTED && flow->said_goodbye) {
        endpoint->has_left = !needs_answer && xyz_connected_has_sent(endpoint);
    } else if (now >= endpoint->next_goodbye &&
               xyz_flow_send_ack(flow, XYZ_PACKET_GOODBYE | XYZ_PACKET_WAKES |
                                           (needs_answer ? XYZ_PACKET_ACK_NOW : 0))) {
        endpoint->next_goodbye =
            now + xyz_min((size_t)XYZ_FIRST_GOODBYE_PAUSE_MS << xyz_min(endpoint->goodbyes++, 8),
                          XYZ_LONGEST_PAUSE_MS);
    }
}

static bool has_delivered(xyz_endpoint_t *endpoint, uint64_t now, bool *is_lingering)
{
    xyz_flow_t *flow = &endpoint->flow;
    bool has_backlog = flow->peer->backlog.first != NULL && !endpoint->is_for_acks;
    if (flow->closed) { /* a peer that wants no answer may be gone, and never take ours */
        *is_lingering |= flow->said_goodbye && endpoint->state == XYZ_CONNECTED &&
                         wants_answers(endpoint) &&
                         endpoint->connection->signals != endpoint->connection->signals_seen;
        return true;
    }
    if (flow->next == 0 && flow->expected == 0 && !has_backlog) {
        return true;
    }
    if (!flow->is_leaving && (xyz_flow_unacked(flow) != 0 || has_backlog)) {
        xyz_flow_flush(flow);
        return false;
    }
    if (!flow->is_leaving) {
        xyz_endpoint_note(endpoint, "this rank is finalizing");
    }
    flow->is_leaving = true;
    flow->is_plain = endpoint->watch.is_suspect = false;
    if (!endpoint->has_left && endpoint->is_resting &&
        xyz_path_has_hellos(xyz_endpoint_path(endpoint))) {
        say_goodbye_by_hello(endpoint, now, true);
    } else if (!endpoint->has_left) {
        xyz_flow_activate(flow);
        say_goodbye(endpoint, now);
    }
    *is_lingering |= !endpoint->has_left;
    return true;
}

bool xyz_endpoint_is_flushed(xyz_part_t *part, xyz_peer_t *peer)
{
    (void)part;
    xyz_endpoint_t *endpoint = xyz_endpoint_if_awake(peer);
    return endpoint == NULL || endpoint->flow.closed ||
           (xyz_flow_flush(&endpoint->flow) && (endpoint->is_for_acks || !xyz_lane_has_work(peer)));
}

bool xyz_endpoints_are_drained(xyz_part_t *part)
{
    xyz_endpoints_t *all = xyz_endpoints_of(part->engine);
    uint64_t now = xyz_milliseconds();
    bool has_delivered_all = true;
    bool is_lingering = false;
    XYZ_EACH_IN_MAP (xyz_peer_t, peer, &part->engine->peers) {
        xyz_endpoint_t *endpoint = xyz_endpoint_wake(peer);
        has_delivered_all &= endpoint == NULL || has_delivered(endpoint, now, &is_lingering);
    }
    if (!has_delivered_all || all->goodbye_deadline == 0) {
        all->goodbye_deadline = now + XYZ_GOODBYE_MS;
    }
    return has_delivered_all && (!is_lingering || now >= all->goodbye_deadline);
}
