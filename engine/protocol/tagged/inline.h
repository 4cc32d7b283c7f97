/* The part of tagged.h that every short message passes through, inline for speed. */
#ifndef XYZ_TAGGED_INLINE_H
#define XYZ_TAGGED_INLINE_H

#include "engine/protocol/tagged/state.h"

XYZ_INLINE bool xyz_tagged_send_whole(xyz_peer_t *peer, xyz_envelope_t envelope,
                                      xyz_buffer_t buffer)
{
    if (XYZ_UNLIKELY(!xyz_fits_short_head(envelope))) {
        xyz_eager_head_t head = xyz_head(envelope, buffer.length, 0);
        return peer->send(peer,
                          &(xyz_message_t){XYZ_KIND_EAGER, (uint32_t)xyz_eager_head_length(false),
                                           &head, buffer});
    }
    if (peer->takes_words && buffer.length <= XYZ_COPY_SHORT && buffer.layout == NULL) {
        return peer->engine->send_word(peer, xyz_short_head(envelope), buffer.base, buffer.length);
    }
    uint64_t head = xyz_short_head(envelope);
    return peer->send(peer, &(xyz_message_t){XYZ_KIND_EAGER_SHORT, sizeof(head), &head, buffer});
}

/* Sends a short message in standard mode at once, with no request, or returns false. The
 * peer must have had xyz_tagged_send before. */
XYZ_INLINE bool xyz_tagged_send_fast(xyz_peer_t *peer, xyz_envelope_t envelope, xyz_buffer_t buffer)
{
    xyz_tagged_peer_t *state = xyz_tagged_state(peer);
    size_t cost = buffer.length + XYZ_EAGER_OVERHEAD;
    if (XYZ_UNLIKELY(!XYZ_FAST_PATHS || buffer.length >= state->at_once ||
                     (buffer.layout != NULL && buffer.length > XYZ_PACKED_FRAGMENT) ||
                     cost > state->credit || state->is_full || state->sends.first != NULL ||
                     peer->backlog.first != NULL ||
                     !xyz_tagged_send_whole(peer, envelope, buffer))) {
        return false;
    }
    state->credit -= cost;
    return true;
}

/* Call it unlocked. */
XYZ_INLINE bool xyz_tagged_store_is_empty(xyz_engine_t *engine)
{
    xyz_lock(engine);
    bool is_empty = xyz_tagged_of(engine)->matcher.stored.first == NULL;
    xyz_unlock_only(engine);
    return is_empty;
}

XYZ_INLINE void xyz_tagged_receive(xyz_engine_t *engine, xyz_receive_t *receive,
                                   xyz_envelope_t wanted)
{
    xyz_matcher_t *matcher = &xyz_tagged_of(engine)->matcher;
    xyz_arrival_t *arrival =
        matcher->stored.first != NULL ? xyz_tagged_probe(engine, wanted, true) : NULL;
    if (arrival != NULL) {
        xyz_tagged_receive_arrival(receive, arrival);
        return;
    }
    receive->cancelled = false;
    receive->is_posted = true;
    xyz_match_post(matcher, &receive->posted, wanted);
}

#endif
