/* The reading end of shared-memory lanes. */
#include "engine/transport/shm/state.h"

#define BATCH 32
#define RUN 64

static void check_length(const xyz_peer_t *peer, const xyz_reader_t *reader, size_t length,
                         size_t lines)
{
    if (XYZ_UNLIKELY(length > XYZ_MESSAGE_MAX ||
                     lines > xyz_lines_to_end(reader->ring, reader->position))) {
        xyz_peer_fail_packet(peer, "a message that is too long");
    }
}

XYZ_INLINE void deliver(xyz_shm_peer_t *state, xyz_line_t *line, uint64_t header)
{
    state->last_header = header;
    state->heard++;
    xyz_lane_deliver(state->peer, xyz_header_kind(header), xyz_line_data(line),
                     xyz_header_length(header));
}

XYZ_INLINE bool read_reply_slot(xyz_shm_peer_t *state)
{
    uint64_t header = xyz_line_header(state->reply_slot);
    __builtin_prefetch(state->reply_slot + XYZ_REPLY_SLOT_LINES -
                       1); /* so that both lines come at once */
    if (xyz_header_stamp(header) != xyz_stamp(state->in.position, !state->is_higher)) {
        return false;
    }
    if (XYZ_UNLIKELY(xyz_header_length(header) > XYZ_REPLY_SLOT_DATA)) {
        xyz_peer_fail_packet(state->peer, "a message that is too long");
    }
    deliver(state, state->reply_slot, header);
    state->has_reply_slot = true;             /* not before: the handler was reading it */
    __builtin_prefetch(state->reply_slot, 1); /* a reply is likely */
    return true;
}

XYZ_INLINE bool read_one(xyz_shm_peer_t *state)
{
    xyz_reader_t *in = &state->in;
    xyz_line_t *line = xyz_ring_line(in->ring, in->position);
    uint64_t header = xyz_line_header(line);

    /* After the ring's header: having seen that, we also see a reply slot that was sent before it.
     */
    if (!state->has_reply_slot && state->reply_slot != NULL && read_reply_slot(state)) {
        return true;
    }
    if (xyz_header_stamp(header) != xyz_stamp(in->position, true)) {
        return false;
    }
    if (XYZ_UNLIKELY(xyz_header_kind(header) == XYZ_KIND_RING_WRAP)) {
        xyz_reader_advance(in, xyz_lines_to_end(in->ring, in->position));
        return true;
    }
    size_t length = xyz_header_length(header);
    size_t lines = 1;
    if (XYZ_UNLIKELY(length > XYZ_LINE_DATA)) {
        lines = xyz_lines_for(length);
        check_length(state->peer, in, length, lines);
        xyz_prefetch_start((char *)(line + 1), length - XYZ_LINE_DATA);
    }
    deliver(state, line, header);
    xyz_reader_advance(in, lines);
    return true;
}

/* The same with less work, for one-line messages while no reply slot can come between them. */
XYZ_NOINLINE static unsigned read_run_fast(xyz_shm_peer_t *state)
{
    xyz_reader_t *in = &state->in;
    xyz_peer_t *peer = state->peer;
    const xyz_handler_t *handlers = peer->engine->handlers;
    xyz_line_t *first = xyz_ring_line(in->ring, in->position);
    xyz_line_t *end = first + xyz_min(RUN, xyz_lines_to_end(in->ring, in->position));
    xyz_line_t *line = first;
    for (uint32_t stamp = xyz_stamp(in->position, true); line != end && state->has_reply_slot;
         line++) {
        uint64_t header = xyz_line_header(line);
        unsigned kind = xyz_header_kind(header);
        if (xyz_header_stamp(header) != stamp++ || xyz_header_length(header) > XYZ_LINE_DATA ||
            kind >= XYZ_KINDS || kind == XYZ_KIND_RING_WRAP) {
            break;
        }
        state->last_header = header;
        handlers[kind](peer, kind, xyz_line_data(line), xyz_header_length(header));
    }
    unsigned count = (unsigned)(line - first);
    state->heard += count;
    xyz_reader_advance(in, count);
    return count;
}

/* Looking for a second message may miss the cache, and would delay the reply to the first. So we
 * go on only when messages are arriving back to back, or in an exchange, for as many as we sent. */
XYZ_INLINE unsigned poll_ring(xyz_shm_peer_t *state)
{
    unsigned budget = state->streaming ? BATCH : 1;
    unsigned count = 0;
    while (count < budget && read_one(state)) {
        count++;
        if (!state->streaming) {
            budget = xyz_max(1, xyz_header_crossed(state->last_header, state->sent));
        } else if (XYZ_FAST_PATHS && xyz_header_length(state->last_header) <= XYZ_LINE_DATA) {
            count += read_run_fast(state);
        }
    }
    state->streaming = count >= budget;
    return count;
}

XYZ_NOINLINE static size_t deliver_from_inbox(xyz_shm_t *shm, xyz_line_t *line, uint64_t header)
{
    xyz_inbox_label_t label;
    size_t length = xyz_header_length(header);
    memcpy(&label, line->data, sizeof(label));
    xyz_peer_t *peer = xyz_peer_get(shm->part.engine, label.source);
    size_t lines = xyz_max(label.lines, xyz_lines_for(sizeof(label) + length));

    check_length(peer, &shm->inbox, length, lines);
    if (XYZ_LIKELY(!peer->has_ended)) {
        xyz_shm_peer_t *state = xyz_shm_peer(peer);
        state->other_traffic++;
        state->has_written = true;
        shm->period.writers += state->next_period != shm->period.number + 1;
        state->next_period = shm->period.number + 1;
        if (length >= XYZ_BULK_FROM) {
            xyz_fairness_note_long_message(state);
        }
        xyz_lane_deliver(peer, xyz_header_kind(header), xyz_line_data(line) + sizeof(label),
                         length);
    }
    for (size_t i = 1; i < lines; i++) {
        atomic_store_explicit(&line[i].header, 0, memory_order_relaxed);
    }
    return lines;
}

XYZ_INLINE unsigned poll_inbox(xyz_shm_t *shm)
{
    xyz_reader_t *inbox = &shm->inbox;
    unsigned count = 0;
    for (; count < BATCH; count++) {
        xyz_line_t *line = xyz_ring_line(inbox->ring, inbox->position);
        uint64_t header = xyz_line_header(line);
        if (XYZ_LIKELY(xyz_header_stamp(header) != xyz_stamp(inbox->position, true))) {
            break;
        }
        size_t lines = xyz_header_kind(header) == XYZ_KIND_RING_WRAP
                           ? xyz_lines_to_end(inbox->ring, inbox->position)
                           : deliver_from_inbox(shm, line, header);
        atomic_store_explicit(&line->header, 0, memory_order_relaxed);
        xyz_reader_advance(inbox, lines);
    }
    if (XYZ_UNLIKELY(count != 0)) {
        xyz_fairness_note_batch(shm, count, count == BATCH);
    }
    return count;
}

unsigned xyz_shm_poll(xyz_part_t *part)
{
    xyz_shm_t *shm = XYZ_OWNER(part, xyz_shm_t, part);
    unsigned events = poll_inbox(shm);
    for (unsigned i = 0; i < shm->talker_count; i++) {
        events += poll_ring(shm->talkers[i]);
    }
    if (XYZ_UNLIKELY(shm->cma.running.first != NULL || shm->cma.requests.first != NULL)) {
        events += xyz_cma_poll(shm);
    }
    return events;
}

void xyz_shm_drain(xyz_shm_peer_t *state)
{
    while (state->in.ring.shared != NULL && read_one(state)) {
    }
}
