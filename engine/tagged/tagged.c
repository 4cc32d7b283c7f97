#include "engine/tagged/state.h"

#include <stdlib.h>

void xyz_tagged_open(xyz_engine_t *engine)
{
    engine->tagged = xyz_alloc_zeros(engine, sizeof(*engine->tagged));
    if (!xyz_matcher_open(&engine->tagged->matcher)) {
        xyz_fail_no_memory(engine);
    }
    xyz_tagged_open_sends(engine);
    xyz_tagged_open_receives(engine);
}

void xyz_tagged_close(xyz_engine_t *engine)
{
    xyz_matcher_t *matcher = &engine->tagged->matcher;
    while (matcher->oldest != NULL) {
        xyz_unexpected_t *message = matcher->oldest;
        matcher->oldest = message->newer;
        free(XYZ_OWNER(message, xyz_arrival_t, match));
    }
    for (size_t i = 0; i < engine->peers.size; i++) {
        xyz_peer_t *peer = engine->peers.cells[i].value;
        if (peer != NULL) {
            xyz_lane_discard(peer);
            free(peer->tagged);
        }
    }
    xyz_matcher_close(matcher);
    free(engine->tagged);
}

xyz_tagged_peer_t *xyz_tagged_peer_create(xyz_peer_t *peer)
{
    peer->tagged = xyz_alloc(peer->engine, sizeof(*peer->tagged));
    *peer->tagged =
        (xyz_tagged_peer_t){.credit = XYZ_EAGER_WINDOW,
                            .at_once = xyz_min(peer->fragment, peer->engine->config.eager_limit),
                            .peer = peer};
    return peer->tagged;
}
