/* Writing to a ring of our own. */
#include "engine/base/memcheck.h"
#include "engine/core/sleep.h"
#include "engine/transport/shm/state.h"

#define LINES_AHEAD 4
#define OWNED_MAX 16

/* The reader is polling the first line, so that is written last, and all at once. */
XYZ_INLINE size_t write_message(const xyz_peer_t *peer, xyz_message_t *message, xyz_line_t *line)
{
    size_t length = message->head_length + message->body.length;
    size_t first = XYZ_LINE_DATA - message->head_length;
    char *to = xyz_line_data(line);
    if (message->head_length > XYZ_LINE_DATA || message->body.layout != NULL ||
        length <= XYZ_LINE_DATA) {
        return xyz_message_write(peer->engine, message, to);
    }
    xyz_copy(to + XYZ_LINE_DATA, message->body.base + first, message->body.length - first);
    xyz_copy(to, message->head, message->head_length);
    xyz_copy(to + message->head_length, message->body.base, first);
    return length;
}

XYZ_INLINE void publish(xyz_shm_peer_t *state, xyz_line_t *line, uint32_t stamp, unsigned kind,
                        size_t length)
{
    xyz_line_publish(line, stamp, kind, state->heard, length);
    state->sent++;
}

/* Makes sure that the reader, on getting there, finds nothing that looks like a header. */
XYZ_INLINE void wipe(xyz_shm_peer_t *state, uint64_t position)
{
    size_t index = xyz_ring_index(state->out.ring, position);
    if (XYZ_UNLIKELY(state->is_payload[index])) {
        state->is_payload[index] = false;
        atomic_store_explicit(&state->out.ring.shared->lines[index].header, 0,
                              memory_order_relaxed);
    }
}

XYZ_RARE static void wrap(xyz_shm_peer_t *state, size_t skip)
{
    xyz_writer_t *out = &state->out;
    /* Headers in the skipped lines could otherwise last until their position comes round again. */
    memset(&state->is_payload[xyz_ring_index(out->ring, out->position)], true, skip);
    wipe(state, out->position + skip);
    xyz_line_publish(xyz_ring_line(out->ring, out->position), xyz_stamp(out->position, true),
                     XYZ_KIND_RING_WRAP, 0, 0);
    out->position += skip;
}

/* Takes the lines for another such message out of the reader's cache before they are needed, except
 * the one that the reader is polling. */
XYZ_INLINE void own_ahead(xyz_writer_t *out, size_t lines)
{
    uint64_t end = xyz_min(out->position + LINES_AHEAD + xyz_min(lines, OWNED_MAX), out->limit);
    for (uint64_t at = xyz_max(out->owned, out->position + 1); at < end; at++) {
        __builtin_prefetch(xyz_ring_line(out->ring, at), 1);
    }
    out->owned = end;
}

XYZ_NOINLINE static bool send_to_ring(xyz_peer_t *peer, xyz_message_t *message)
{
    xyz_shm_peer_t *state = xyz_shm_state(peer);
    xyz_writer_t *out = &state->out;
    size_t length = message->head_length + message->body.length;
    xyz_payload_t place;
    xyz_message_t announcement;
    xyz_room_t room = length >= XYZ_BULK_FROM && xyz_writer_has_room(out, out->position + 2)
                          ? xyz_shm_write_payload(peer, message, &place)
                          : XYZ_ROOM_NONE;
    if (room == XYZ_ROOM_LATER) {
        return false;
    }
    if (room == XYZ_ROOM_FOUND) {
        announcement = (xyz_message_t){XYZ_KIND_PAYLOAD, sizeof(place), &place, {0}};
        message = &announcement;
        length = sizeof(place);
    }
    size_t skip = xyz_lines_to_skip(out->ring, out->position, xyz_lines_for(length));
    if (!xyz_writer_has_room(out, out->position + skip + xyz_lines_for(length) + 1)) {
        return false;
    }
    if (XYZ_UNLIKELY(skip != 0)) {
        wrap(state, skip);
    }
    uint64_t position = out->position;
    xyz_line_t *line = xyz_ring_line(out->ring, position);
    length = write_message(peer, message, line);
    size_t lines = xyz_lines_for(length);
    out->position = position + lines;
    wipe(state, position + lines);
    publish(state, line, xyz_stamp(position, true), message->kind, length);
    own_ahead(out, lines);
    if (room == XYZ_ROOM_FOUND) {
        xyz_shm_own_next_payload(xyz_shm_of(peer), &place);
    }
    if (lines > 1) {
        memset(&state->is_payload[xyz_ring_index(out->ring, position) + 1], true, lines - 1);
    }
    peer->engine->counters.shm_bytes += length;
    return true;
}

XYZ_INLINE void write_short(xyz_shm_peer_t *state, xyz_line_t *line, uint32_t stamp,
                            const xyz_message_t *message)
{
    size_t head_length = message->head_length;
    size_t body_length = message->body.length;
    xyz_copy_short(xyz_line_data(line) + head_length, message->body.base, body_length);
    xyz_copy_short(xyz_line_data(line), message->head, head_length);
    publish(state, line, stamp, message->kind, head_length + body_length);
}

/* What most messages take: at most two lines, and nothing special about the ring just there. */
bool xyz_shm_send_to_ring_fast(xyz_peer_t *peer, xyz_message_t *message)
{
    xyz_shm_peer_t *state = xyz_shm_state(peer);
    xyz_writer_t *out = &state->out;
    uint64_t position = out->position;
    size_t length = message->head_length + message->body.length;
    if (!XYZ_FAST_PATHS || message->head_length > XYZ_LINE_DATA ||
        message->body.length > XYZ_COPY_SHORT || message->body.layout != NULL) {
        return send_to_ring(peer, message);
    }
    if (state->has_reply_slot && length <= XYZ_REPLY_SLOT_DATA &&
        xyz_header_crossed(state->last_header, state->sent) == 0) {
        write_short(state, state->reply_slot, xyz_stamp(position, state->is_higher), message);
        state->has_reply_slot = false;
    } else {
        size_t index = xyz_ring_index(out->ring, position);
        bool is_long = length > XYZ_LINE_DATA;
        uint64_t end = position + 1 + is_long;
        if (XYZ_UNLIKELY(end + LINES_AHEAD > out->limit ||
                         index + 2 + LINES_AHEAD > out->ring.lines ||
                         state->is_payload[index + 1 + is_long])) {
            return send_to_ring(peer, message);
        }
        xyz_line_t *line = &out->ring.shared->lines[index];
        write_short(state, line, xyz_stamp(position, true), message);
        __builtin_prefetch(line + LINES_AHEAD, 1);
        __builtin_prefetch(line + LINES_AHEAD + is_long, 1);
        state->is_payload[index + 1] = is_long;
        out->position = end;
    }
    peer->engine->counters.shm_bytes += length;
    return true;
}

/* For a reader that sleeps, or a writer under memcheck, which would take the reply in the reply
 * slot to be as undefined as what was sent there. */
bool xyz_shm_send_to_ring(xyz_peer_t *peer, xyz_message_t *message)
{
    xyz_shm_peer_t *state = xyz_shm_state(peer);
    bool sent = xyz_shm_send_to_ring_fast(peer, message);
    if (state->sleeps) {
        xyz_wake(&state->segment->wake_word);
    }
    if (state->reply_slot != NULL) {
        xyz_memcheck_define(state->reply_slot, XYZ_REPLY_SLOT_LINES * XYZ_LINE);
    }
    return sent;
}
