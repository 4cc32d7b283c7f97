/* Writing to a peer's inbox. A writer may be killed at any instruction, so a message counts from
 * the moment that `end` passes it: the next writer publishes one that got that far, and wipes one
 * that did not. */
#include "engine/transport/shm/state.h"

#include <errno.h>

#define TRIES 64 /* for the turn; then the lane counts as full */
#define PAGE (4 * XYZ_KIB)

static void publish_last(xyz_inbox_tail_t *tail, xyz_view_t ring)
{
    atomic_store_explicit(&xyz_ring_line(ring, tail->start)->header, tail->header,
                          memory_order_release);
}

/* Publishing again does no harm: once read, that header is of an earlier lap. */
XYZ_RARE static void clear_up(xyz_inbox_tail_t *tail, xyz_view_t ring)
{
    if (tail->start < tail->end && xyz_header_stamp(tail->header) == xyz_stamp(tail->start, true)) {
        publish_last(tail, ring);
    }
    for (uint64_t at = tail->end; at < tail->planned_end; at++) {
        xyz_ring_line(ring, at)->header = 0;
    }
    pthread_mutex_consistent(&tail->turn);
}

static bool take_turn(xyz_inbox_tail_t *tail, xyz_view_t ring)
{
    int error = EBUSY;
    for (unsigned tries = 0; error == EBUSY && tries < TRIES; tries++) {
        error = pthread_mutex_trylock(&tail->turn);
    }
    if (XYZ_UNLIKELY(error == EOWNERDEAD)) {
        clear_up(tail, ring);
    }
    return error == 0 || error == EOWNERDEAD;
}

static void commit(xyz_inbox_tail_t *tail, xyz_view_t ring, size_t lines, unsigned kind,
                   size_t length)
{
    uint64_t start = tail->end;
    atomic_store_explicit(&tail->start, start, memory_order_release);
    atomic_store_explicit(&tail->header, xyz_header(xyz_stamp(start, true), kind, 0, length),
                          memory_order_release);
    atomic_store_explicit(&tail->end, start + lines, memory_order_release);
    publish_last(tail, ring);
}

/* A page fault may take long, and must not be taken while others wait for their turn. */
static void touch(const xyz_buffer_t *body)
{
    const volatile char *bytes = body->base;
    for (size_t at = 0; body->layout == NULL && at < body->length + PAGE - 1 && body->length != 0;
         at += PAGE) {
        (void)bytes[xyz_min(at, body->length - 1)];
    }
}

bool xyz_inbox_write(xyz_peer_t *peer, xyz_message_t *message)
{
    xyz_shm_peer_t *state = xyz_shm_state(peer);
    xyz_inbox_tail_t *tail = &state->segment->tail;
    xyz_view_t ring = xyz_view_inbox(state->segment);
    xyz_inbox_label_t label = {
        peer->engine->host.name,
        xyz_lines_for(sizeof(label) + message->head_length + message->body.length)};
    touch(&message->body);
    if (!take_turn(tail, ring)) {
        return false;
    }
    size_t skip = xyz_lines_to_skip(ring, tail->end, label.lines);
    bool has_room = tail->end + skip + label.lines <= ring.shared->released + ring.lines;
    if (has_room) {
        if (skip != 0) {
            commit(tail, ring, skip, XYZ_KIND_RING_WRAP, 0);
        }
        xyz_line_t *line = xyz_ring_line(ring, tail->end);
        atomic_store_explicit(&tail->planned_end, tail->end + label.lines, memory_order_relaxed);
        atomic_signal_fence(memory_order_seq_cst);
        size_t length =
            xyz_message_write(peer->engine, message, xyz_line_data(line) + sizeof(label));
        memcpy(line->data, &label, sizeof(label));
        commit(tail, ring, label.lines, message->kind, length);
        peer->engine->counters.shm_bytes += length;
        state->other_traffic++;
        state->turn_messages++;
        state->turn_end = tail->end;
    }
    pthread_mutex_unlock(&tail->turn);
    return has_room;
}
