/* The store of unexpected messages. Lanes are always drained, so the store is bounded at its
 * source: once it is full, a sender is told to send envelopes only, and it cannot have more than
 * its window on the way before it hears that. */
#include "engine/tagged/state.h"

#include <stdlib.h>

void xyz_store_send_credit(xyz_tagged_peer_t *state)
{
    xyz_credit_t credit = {(uint32_t)state->owed, state->told_full};
    state->owed = 0;
    xyz_lane_post(state->peer, XYZ_KIND_CREDIT, &credit, sizeof(credit));
}

xyz_arrival_t *xyz_store_add(xyz_peer_t *peer, const xyz_eager_head_t *head,
                             const xyz_handle_t *offer)
{
    xyz_engine_t *engine = peer->engine;
    xyz_tagged_t *tagged = engine->tagged;
    xyz_arrival_t *arrival = xyz_alloc(
        engine, sizeof(*arrival) + (offer != NULL ? sizeof(*offer) : xyz_head_length(head)));

    arrival->peer = peer;
    arrival->length = offer != NULL ? offer->length : xyz_head_length(head);
    arrival->send = head->send;
    arrival->is_offer = offer != NULL;
    xyz_match_store(&tagged->matcher, &arrival->match, xyz_head_envelope(head));
    if (offer != NULL) {
        memcpy(arrival->data, offer, sizeof(*offer));
        return arrival;
    }
    tagged->stored_bytes += arrival->length + XYZ_EAGER_OVERHEAD;
    engine->counters.peak_unexpected_bytes =
        xyz_max(engine->counters.peak_unexpected_bytes, tagged->stored_bytes);
    if (tagged->stored_bytes > engine->config.unexpected_limit && !peer->tagged->told_full) {
        peer->tagged->told_full = true;
        xyz_queue_push(&tagged->told_full, &peer->tagged->told);
        xyz_store_send_credit(peer->tagged);
    }
    return arrival;
}

void xyz_store_free(xyz_arrival_t *arrival)
{
    const xyz_engine_t *engine = arrival->peer->engine;
    xyz_tagged_t *tagged = engine->tagged;
    tagged->stored_bytes -= arrival->is_offer ? 0 : arrival->length + XYZ_EAGER_OVERHEAD;
    free(arrival);
    while (tagged->told_full.first != NULL &&
           tagged->stored_bytes <= engine->config.unexpected_limit / 2) {
        xyz_tagged_peer_t *state =
            XYZ_OWNER(xyz_queue_pop(&tagged->told_full), xyz_tagged_peer_t, told);
        state->told_full = false;
        xyz_store_send_credit(state);
    }
}
