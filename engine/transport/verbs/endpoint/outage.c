/* Moving off a port that has reported an outage, with no wait for probes to go unanswered. Where
 * there is no other, connections stay, since the card's retries may outlast it. */
#include "engine/transport/verbs/endpoint/endpoint.h"

static bool is_out(const xyz_path_t *path, unsigned ours, unsigned theirs)
{
    return (ours >> path->rail->index | theirs >> path->route.gid.rail) & 1;
}

/* Rails are often separate networks, on which like places in two ranks' lists tend to meet. */
static unsigned promise_of(xyz_path_t *path)
{
    return (unsigned)(xyz_path_connection(path) != NULL) << 1 |
           (path->rail->index == path->route.gid.rail);
}

static xyz_path_t *find_spare(xyz_endpoint_t *endpoint, unsigned rails)
{
    xyz_path_t *own = xyz_endpoint_path(endpoint);
    xyz_path_t *spare = NULL;
    XYZ_EACH_PATH (path, endpoint) {
        if (!is_out(path, rails, 0) && path->rail->outage == NULL && !path->rail->has_failed &&
            (spare == NULL || promise_of(path) > promise_of(spare))) {
            spare = path;
        }
    }
    return is_out(own, rails, 0) ? spare : own;
}

void xyz_path_replace(xyz_path_t *spare, unsigned ours, unsigned theirs, const char *cause)
{
    xyz_endpoint_t *endpoint = spare->endpoint;
    xyz_path_t *own = xyz_endpoint_path(endpoint);
    XYZ_EACH_PATH (path, endpoint) {
        if (is_out(path, ours, theirs)) {
            xyz_path_abandon(path, cause);
        }
    }
    endpoint->path = (unsigned)((is_out(own, ours, theirs) ? spare : own) - endpoint->paths);
}

/* Every hello tells of our outages, so each peer is sent one. */
void xyz_endpoints_note_outage(xyz_endpoints_t *all, xyz_rail_t *rail, const char *outage)
{
    const xyz_network_address_t *address = all->network->address;
    if (outage == rail->outage) {
        return;
    }
    XYZ_LOG(all->part.engine, XYZ_LOG_START, "rail %u: %s", rail->index,
            outage != NULL ? outage : "the port is back");
    rail->outage = outage;
    for (size_t i = 0; i < address->gid_count; i++) {
        if (address->gids[i].rail == rail->index) {
            all->gids[i] = outage != NULL ? XYZ_DOUBTFUL : XYZ_UNTRIED;
        }
    }
    XYZ_EACH_IN_MAP (xyz_peer_t, peer, &all->part.engine->peers) {
        xyz_endpoint_t *endpoint = outage != NULL ? xyz_endpoint_if_awake(peer) : NULL;
        xyz_path_t *spare = endpoint != NULL && !endpoint->flow.closed
                                ? find_spare(endpoint, 1U << rail->index)
                                : NULL;
        if (spare != NULL) {
            xyz_path_replace(spare, 1U << rail->index, 0, outage);
        }
        if (spare != NULL && (endpoint->flow.next != 0 || endpoint->flow.expected != 0)) {
            xyz_path_call(spare, 0, false);
        }
    }
}
