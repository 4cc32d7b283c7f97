/* Giving back what a peer has held: all of it once the peer has left or is lost, and its
 * connections once no communicator has it. */
#include "engine/transport/verbs/endpoint/endpoint.h"

/* Breaking its connections is what ends the RDMA that is under way on them, also on a shared one.
 */
static void end(xyz_endpoint_t *endpoint)
{
    xyz_slots_t *slots = &endpoint->all->slots;
    endpoint->flow.closed = endpoint->flow.is_leaving = true;
    XYZ_EACH_PATH (path, endpoint) {
        xyz_connection_t *connection = xyz_path_connection(path);
        if (connection != NULL &&
            (endpoint->flow.peer->has_ended || endpoint->pieces != 0 ||
             (connection == endpoint->connection && !xyz_connected_has_sent(endpoint)))) {
            xyz_slots_break(slots, connection, "a peer that used the connection is gone");
        }
        xyz_slots_release(slots, path, true);
    }
    endpoint->after_draining = XYZ_ENDED;
    if (endpoint->state != XYZ_DRAINING) {
        xyz_endpoint_enter_ended(endpoint);
    }
    xyz_flow_activate(&endpoint->flow);
}

void xyz_endpoint_end_peer(xyz_part_t *part, xyz_peer_t *peer)
{
    (void)part;
    xyz_endpoint_t *endpoint = xyz_endpoint_wake(peer);
    if (endpoint != NULL && endpoint->after_draining != XYZ_ENDED) {
        end(endpoint);
    }
}

/* It lingers, to answer the goodbye again if the first answer is lost. */
void xyz_endpoint_tick_closed(xyz_endpoint_t *endpoint)
{
    xyz_peer_t *peer = endpoint->flow.peer;
    if (endpoint->state == XYZ_ENDED && endpoint->pieces == 0 && peer->backlog.first == NULL &&
        endpoint->transfers.first == NULL && !endpoint->flow.is_active) {
        xyz_endpoint_remove(endpoint);
        return;
    }
    xyz_flow_activate(&endpoint->flow);
    endpoint->closed_at = endpoint->closed_at != 0 ? endpoint->closed_at : endpoint->all->now;
    if (!peer->has_ended && endpoint->after_draining != XYZ_ENDED &&
        endpoint->all->now - endpoint->closed_at >= XYZ_LINGER_MS) {
        xyz_peer_note_leaving(peer);
        end(endpoint);
    }
}

void xyz_endpoint_release_peer(xyz_part_t *part, xyz_peer_t *peer)
{
    (void)part;
    xyz_endpoint_t *endpoint = xyz_endpoint_if_awake(peer);
    if (endpoint != NULL) {
        xyz_flow_activate(&endpoint->flow);
    }
}

/* The flow keeps its numbers, so a later message simply connects again. */
void xyz_endpoint_rest(xyz_endpoint_t *endpoint)
{
    endpoint->is_resting = true;
    XYZ_EACH_PATH (path, endpoint) {
        xyz_slots_release(&endpoint->all->slots, path, false);
    }
    endpoint->fault = NULL;
}
