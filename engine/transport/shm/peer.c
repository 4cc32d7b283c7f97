/* What is kept of each peer on the node. */
#include "engine/transport/shm/segment.h"
#include "engine/transport/shm/state.h"

#include <stdlib.h>

xyz_shm_peer_t *xyz_shm_peer(xyz_peer_t *peer)
{
    xyz_shm_peer_t *state = xyz_shm_state(peer);
    if (state == NULL) {
        state = peer->state[XYZ_PART_SHM] = xyz_alloc_zeros(peer->engine, sizeof(*state));
        state->peer = peer;
        state->is_higher = peer->engine->host.name > peer->name;
    }
    return state;
}

void xyz_shm_peer_free(xyz_shm_peer_t *state)
{
    if (state->segment != NULL) {
        xyz_segment_detach(state->segment);
    }
    state->peer->state[XYZ_PART_SHM] = NULL;
    free(state->is_payload);
    free(state);
}
