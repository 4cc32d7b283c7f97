/* The end of a rank. Once an endpoint has delivered everything, its last word is a goodbye, which
 * acknowledges all that came in and tells the peer not to wait for more. */
#include "engine/base/system.h"
#include "engine/transport/verbs/endpoint/endpoint.h"

#define GOODBYE_MILLISECONDS 2500 /* a peer that is dead, or computing, never takes it */
#define FIRST_PAUSE 4
#define LONGEST_PAUSE 250

/* A datagram may be lost; iWARP completes a send before it has left; and the peer's last packet,
 * if it found our XRC queue gone, would break its connection to the whole node. So those wait for
 * an answer. */
static bool wants_answers(const xyz_connection_t *connection)
{
    return connection == NULL || connection->is_xrc ||
           connection->rail->port.gid.fabric == XYZ_IWARP;
}

static void say_goodbye(xyz_endpoint_t *endpoint, uint64_t now)
{
    xyz_flow_t *flow = &endpoint->flow;
    bool needs_answer = wants_answers(endpoint->connection);
    if (endpoint->connection != NULL && flow->said_goodbye) {
        endpoint->has_left = !needs_answer && xyz_connected_has_sent(endpoint);
    } else if (now >= endpoint->next_goodbye &&
               xyz_flow_send_ack(flow,
                                 XYZ_PACKET_GOODBYE | (needs_answer ? XYZ_PACKET_ACK_NOW : 0))) {
        endpoint->next_goodbye =
            now + xyz_min((size_t)FIRST_PAUSE << xyz_min(endpoint->goodbyes++, 8), LONGEST_PAUSE);
    }
}

static bool has_delivered(xyz_endpoint_t *endpoint, uint64_t now, bool *is_lingering)
{
    xyz_flow_t *flow = &endpoint->flow;
    bool has_backlog = flow->peer->backlog.first != NULL && !endpoint->is_for_acks;
    if (flow->closed) { /* a peer that wants no answer may be gone, and never take ours */
        *is_lingering |= flow->said_goodbye && endpoint->connection != NULL &&
                         wants_answers(endpoint->connection) &&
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
    flow->is_leaving = true;
    flow->is_plain = endpoint->watch.is_suspect = false;
    if (!endpoint->has_left) {
        xyz_flow_activate(flow);
        say_goodbye(endpoint, now);
        *is_lingering = true;
    }
    return true;
}

bool xyz_verbs_flushed(xyz_transport_t *transport, xyz_peer_t *peer)
{
    (void)transport;
    xyz_flow_t *flow = peer->flow;
    return flow == NULL || flow->closed ||
           (xyz_flow_flush(flow) &&
            (xyz_endpoint_of(flow)->is_for_acks || !xyz_lane_has_work(peer)));
}

bool xyz_verbs_drained(xyz_transport_t *transport)
{
    xyz_verbs_t *verbs = xyz_verbs_of(transport);
    const xyz_map_t *peers = &verbs->engine->peers;
    uint64_t now = xyz_milliseconds();
    bool all = true;
    bool is_lingering = false;
    for (size_t i = 0; i < peers->size; i++) {
        xyz_endpoint_t *endpoint =
            peers->cells[i] != NULL ? xyz_endpoint_wake(verbs, peers->cells[i]) : NULL;
        all &= endpoint == NULL || has_delivered(endpoint, now, &is_lingering);
    }
    if (!all || verbs->goodbye_deadline == 0) {
        verbs->goodbye_deadline = now + GOODBYE_MILLISECONDS;
    }
    return all && (!is_lingering || now >= verbs->goodbye_deadline);
}
