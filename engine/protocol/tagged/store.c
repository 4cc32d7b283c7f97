/* The store of unexpected messages. Lanes are always drained, so the store is bounded at its
 * source: once it is full, a sender is told to send envelopes only, and it cannot have more than
 * its window on the way before it hears that. */
#include "engine/protocol/tagged/state.h"

#include <stdlib.h>

void xyz_store_send_credit(xyz_peer_t *peer)
{
    xyz_tagged_peer_t *state = xyz_tagged_state(peer);
    xyz_credit_t credit = {(uint32_t)state->owed, state->told_full};
    state->owed = 0;
    xyz_lane_post(peer, XYZ_KIND_CREDIT, &credit, sizeof(credit));
}

void xyz_store_reopen(xyz_tagged_t *tagged)
{
    if (!tagged->has_told_full) {
        return;
    }
    tagged->has_told_full = false;
    XYZ_EACH_IN_MAP (xyz_peer_t, peer, &tagged->part.engine->peers) {
        if (xyz_tagged_state(peer) != NULL && xyz_tagged_state(peer)->told_full) {
            xyz_tagged_state(peer)->told_full = false;
            xyz_store_send_credit(peer);
        }
    }
}

static xyz_envelope_t send_key(const xyz_peer_t *peer, xyz_id_t send)
{
    return (xyz_envelope_t){send, (int64_t)peer->name};
}

static xyz_arrival_t *add(xyz_peer_t *peer, const xyz_eager_head_t *head, size_t length,
                          size_t room)
{
    xyz_tagged_t *tagged = xyz_tagged_of(peer->engine);
    xyz_arrival_t *arrival = xyz_alloc(peer->engine, sizeof(*arrival) + room);
    arrival->peer = peer;
    arrival->length = length;
    arrival->send = head->send;
    arrival->form = XYZ_ARRIVAL_EAGER;
    arrival->is_dropped = false;
    xyz_match_store(&tagged->matcher, &arrival->match, xyz_head_envelope(head));
    if (head->send != 0) {
        xyz_index_add(&tagged->by_send, &arrival->by_send, send_key(peer, head->send));
    }
    return arrival;
}

static void count_payload(const xyz_arrival_t *arrival)
{
    xyz_engine_t *engine = arrival->peer->engine;
    xyz_tagged_of(engine)->stored_bytes += arrival->length + XYZ_EAGER_OVERHEAD;
    engine->counters.peak_unexpected_bytes =
        xyz_max(engine->counters.peak_unexpected_bytes, xyz_tagged_of(engine)->stored_bytes);
}

void xyz_store_tell_if_full(xyz_peer_t *peer)
{
    xyz_tagged_t *tagged = xyz_tagged_of(peer->engine);
    if (tagged->stored_bytes > tagged->allowance && !xyz_tagged_state(peer)->told_full) {
        xyz_tagged_state(peer)->told_full = true;
        tagged->has_told_full = true;
        xyz_store_send_credit(peer);
    }
}

xyz_arrival_t *xyz_store_add(xyz_peer_t *peer, const xyz_eager_head_t *head)
{
    xyz_arrival_t *arrival = add(peer, head, xyz_head_length(head), xyz_head_length(head));
    count_payload(arrival);
    xyz_store_tell_if_full(peer);
    return arrival;
}

xyz_arrival_t *xyz_store_add_rts(xyz_peer_t *peer, const xyz_rts_t *rts, bool is_withheld)
{
    xyz_arrival_t *arrival = add(peer, &rts->head, rts->handle.length, sizeof(xyz_stored_rts_t));
    arrival->form = is_withheld ? XYZ_ARRIVAL_WITHHELD : XYZ_ARRIVAL_RTS;
    xyz_arrival_rts(arrival)->handle = rts->handle;
    if (is_withheld) {
        xyz_tagged_of(peer->engine)->withheld_count++;
        xyz_list_append(&xyz_tagged_of(peer->engine)->withheld,
                        &xyz_arrival_rts(arrival)->withheld);
    }
    return arrival;
}

xyz_arrival_t *xyz_store_find_send(const xyz_peer_t *peer, xyz_id_t send)
{
    xyz_entry_t *entry =
        *xyz_index_place(&xyz_tagged_of(peer->engine)->by_send, send_key(peer, send));
    return entry != NULL ? XYZ_OWNER(entry, xyz_arrival_t, by_send) : NULL;
}

static void unlist(xyz_arrival_t *arrival)
{
    xyz_tagged_t *tagged = xyz_tagged_of(arrival->peer->engine);
    if (arrival->send != 0) {
        xyz_index_remove(&tagged->by_send, &arrival->by_send);
    }
    if (arrival->form == XYZ_ARRIVAL_WITHHELD) {
        const xyz_item_t *item = &xyz_arrival_rts(arrival)->withheld;
        tagged->stalled_ms = item == tagged->withheld.first ? 0 : tagged->stalled_ms;
        xyz_list_remove(&tagged->withheld, item);
        tagged->withheld_count--;
        arrival->form = XYZ_ARRIVAL_RTS;
    }
}

void xyz_store_take(xyz_arrival_t *arrival)
{
    xyz_match_remove(&xyz_tagged_of(arrival->peer->engine)->matcher, &arrival->match);
    unlist(arrival);
}

void xyz_store_admit(xyz_arrival_t *arrival)
{
    unlist(arrival);
    count_payload(arrival);
}

void xyz_store_free(xyz_arrival_t *arrival)
{
    const xyz_engine_t *engine = arrival->peer->engine;
    xyz_tagged_t *tagged = xyz_tagged_of(engine);
    if (arrival->form != XYZ_ARRIVAL_RTS) {
        assert(tagged->stored_bytes >= arrival->length + XYZ_EAGER_OVERHEAD);
        tagged->stored_bytes -= arrival->length + XYZ_EAGER_OVERHEAD;
    }
    free(arrival);
    if (tagged->stored_bytes <= engine->config.unexpected_limit / 2) {
        tagged->allowance = engine->config.unexpected_limit;
        xyz_store_reopen(tagged);
    }
}

void xyz_store_drop(xyz_arrival_t *arrival)
{
    if (arrival->form == XYZ_ARRIVAL_PULLED) {
        xyz_pull_hand_over(arrival, NULL);
    } else if (xyz_tagged_peer(arrival->peer)->coming == arrival) {
        arrival->is_dropped = true;
    } else {
        if (arrival->send != 0) {
            xyz_lane_post(arrival->peer, XYZ_KIND_CANCELLED, &arrival->send, sizeof(arrival->send));
        }
        xyz_store_free(arrival);
    }
}

void xyz_tagged_drop_context(xyz_engine_t *engine, uint32_t context)
{
    xyz_envelope_t any = xyz_envelope(context, XYZ_ANY, XYZ_ANY);
    for (xyz_arrival_t *arrival; xyz_tagged_of(engine)->matcher.stored.first != NULL &&
                                 (arrival = xyz_tagged_probe(engine, any, true)) != NULL;) {
        xyz_store_drop(arrival);
    }
}
