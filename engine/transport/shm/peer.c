/* What is kept of each peer on the node. */
#include "engine/transport/shm/state.h"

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

/* Once both directions have rings, the reply slot of the lower rank's ring comes into play. */
void xyz_shm_pair_up(xyz_shm_peer_t *state)
{
    if (state->in.ring.shared != NULL && state->is_payload != NULL) {
        state->reply_slot =
            (state->is_higher ? state->out.ring : state->in.ring).shared->reply_slot;
        state->has_reply_slot = state->is_higher;
    }
}
