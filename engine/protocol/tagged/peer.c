/* What is kept of each peer that a tagged message has passed to or from. */
#include "engine/protocol/tagged/state.h"

xyz_tagged_peer_t *xyz_tagged_peer_create(xyz_peer_t *peer)
{
    size_t longest = xyz_min(peer->fragment, peer->engine->config.eager_limit);
    bool may_skip_requests = peer->engine->trace == NULL && !peer->has_ended;
    xyz_tagged_peer_t *state = xyz_alloc(peer->engine, sizeof(*state));
    *state = (xyz_tagged_peer_t){
        .credit = XYZ_EAGER_WINDOW,
        .at_once = may_skip_requests ? (uint16_t)xyz_min(longest + 1, UINT16_MAX) : 0};
    peer->state[XYZ_PART_TAGGED] = state;
    return state;
}
