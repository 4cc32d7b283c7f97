/* Waking the helper thread of a peer that computes. A peer that has acknowledged everything needs
 * no waking, since its own helper sees to what it has started. A solicited packet costs the peer an
 * interrupt, so a plain request for an acknowledgement goes first. */
#include "engine/base/system.h"
#include "engine/transport/verbs/endpoint/endpoint.h"

enum { NOT_ASKED, ASKED, WOKEN };

/* At most one request of each kind is on its way, as each takes a receive buffer. */
static unsigned nudges(xyz_endpoint_t *endpoint)
{
    if ((int32_t)(endpoint->flow.acked - endpoint->nudged_up_to) >= 0) {
        endpoint->nudges = NOT_ASKED;
    }
    return xyz_flow_unacked(&endpoint->flow) != 0 && endpoint->flow.unposted == NULL
               ? endpoint->nudges
               : WOKEN;
}

static void request(xyz_endpoint_t *endpoint, unsigned next)
{
    if (xyz_flow_request_ack(&endpoint->flow, next == WOKEN ? XYZ_PACKET_WAKES : 0)) {
        if (next == WOKEN && endpoint->flow.card_resends) { /* EFA has no solicited packets */
            xyz_path_call(xyz_endpoint_path(endpoint), 0, false);
        }
        endpoint->nudges = next;
        endpoint->nudged_up_to = endpoint->flow.next;
        endpoint->nudged_at = xyz_nanoseconds();
    }
}

void xyz_endpoint_nudge(xyz_endpoint_t *endpoint)
{
    if (nudges(endpoint) != WOKEN) {
        request(endpoint, WOKEN);
    }
}

void xyz_endpoints_nudge(xyz_part_t *part)
{
    for (xyz_node_t *node = xyz_endpoints_of(part->engine)->flows.active.first; node != NULL;
         node = node->next) {
        xyz_endpoint_t *endpoint = xyz_endpoint_of(XYZ_OWNER(node, xyz_flow_t, active));
        const xyz_peer_t *peer = endpoint->flow.peer;
        unsigned sent = peer->awaited != 0 || xyz_lane_has_work(peer) ? nudges(endpoint) : WOKEN;
        if (sent == NOT_ASKED || (sent == ASKED && xyz_nanoseconds() - endpoint->nudged_at >=
                                                       XYZ_WAKE_AFTER_NANOSECONDS)) {
            request(endpoint, sent + 1);
        }
    }
}
