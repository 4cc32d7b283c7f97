/* Who has a ring. A writer takes a free one, and says so in the inbox with RING_OPEN. It leaves it,
 * perhaps after the reader's RING_RECALL, with RING_CLOSE, also in the inbox; the reader then reads
 * the ring to its end, and answers with RING_CLOSED. Only then does the writer free it, since it
 * may hold the pair's reply slot. */
#include "engine/base/memcheck.h"
#include "engine/core/sleep.h"
#include "engine/transport/shm/segment.h"
#include "engine/transport/shm/state.h"

#include <stdlib.h>

#define MESSAGES_BEFORE_RING 32

/* Once both directions have rings, the reply slot of the lower rank's ring comes into play. */
static void pair_up(xyz_shm_peer_t *state)
{
    if (state->in.ring.shared != NULL && state->ring >= XYZ_RING_IN_USE) {
        state->reply_slot =
            (state->is_higher ? state->out.ring : state->in.ring).shared->reply_slot;
        state->has_reply_slot = state->is_higher;
    }
}

static void free_ring(xyz_segment_t *segment, uint32_t index)
{
    xyz_view_t ring = xyz_view_ring(segment, index);
    xyz_segment_wipe(ring.shared, xyz_ring_size(ring.lines));
    segment->ring_owners[index] = 0;
}

static void take_ring(xyz_shm_peer_t *state)
{
    xyz_segment_t *segment = state->segment;
    for (state->taken = 0;; state->taken++) {
        uint64_t none = 0;
        if (state->taken == segment->ring_count) {
            return;
        }
        if (segment->ring_owners[state->taken] == 0 &&
            atomic_compare_exchange_strong(&segment->ring_owners[state->taken], &none,
                                           ~state->peer->engine->host.name)) {
            break;
        }
    }
    xyz_view_t ring = xyz_view_ring(segment, state->taken);
    if (xyz_segment_populate(ring.shared, xyz_ring_size(ring.lines))) {
        state->ring = XYZ_RING_TAKEN;
    } else {
        free_ring(segment, state->taken);
    }
}

static bool announce(xyz_shm_peer_t *state, unsigned kind)
{
    uint64_t index = state->taken;
    xyz_message_t message = {.kind = kind, .head = &index, .head_length = sizeof(index)};
    return xyz_inbox_write(state->peer, &message);
}

static void move_to_ring(xyz_shm_peer_t *state)
{
    if (announce(state, XYZ_KIND_RING_OPEN)) {
        state->ring = XYZ_RING_IN_USE;
        state->out = (xyz_writer_t){.ring = xyz_view_ring(state->segment, state->taken)};
        state->is_payload = xyz_alloc_zeros(state->peer->engine, state->out.ring.lines);
        state->peer->send = state->sleeps || xyz_memcheck_is_on() ? xyz_shm_send_to_ring
                                                                  : xyz_shm_send_to_ring_fast;
        pair_up(state);
    }
}

bool xyz_shm_send_to_inbox(xyz_peer_t *peer, xyz_message_t *message)
{
    xyz_shm_peer_t *state = xyz_shm_state(peer);
    /* A turn of long messages would not fit the inbox. */
    bool is_payload = state->segment->turn != 0 && message->body.layout == NULL &&
                      message->body.length >= XYZ_BULK_FROM;
    if (!xyz_fairness_has_turn(state) ||
        !(is_payload ? xyz_shm_send_payload_to_inbox : xyz_inbox_write)(peer, message)) {
        if (state->segment->turn != 0) {
            atomic_store_explicit(&peer->engine->awaits_turn, true, memory_order_relaxed);
        }
        return false;
    }
    if (state->ring == XYZ_NO_RING && ++state->inbox_messages % MESSAGES_BEFORE_RING == 0 &&
        state->segment->turn == 0) {
        take_ring(state);
    }
    if (state->ring == XYZ_RING_TAKEN) {
        move_to_ring(state);
    }
    if (state->sleeps) {
        xyz_wake(&state->segment->wake_word);
    }
    return true;
}

void xyz_shm_give_back_ring(xyz_shm_peer_t *state)
{
    if (state->ring == XYZ_RING_IN_USE && !state->peer->has_ended &&
        announce(state, XYZ_KIND_RING_CLOSE)) {
        state->ring = XYZ_RING_CLOSING;
        state->peer->send = xyz_shm_send_to_inbox;
        free(state->is_payload);
        state->is_payload = NULL;
    }
}

/* It waits for room in the inbox. */
static xyz_resume_t resume_giving_back(xyz_waiter_t *waiter, xyz_peer_t *peer)
{
    xyz_shm_peer_t *state = xyz_shm_state(peer);
    if (state != NULL && !peer->has_ended) {
        xyz_shm_give_back_ring(state);
        if (state->ring == XYZ_RING_IN_USE && !state->segment->closed) {
            return XYZ_LANE_FULL;
        }
    }
    free(waiter);
    return XYZ_SENT;
}

void xyz_shm_on_ring_recall(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind, (void)data, (void)length;
    static const xyz_waiter_type_t type = {.resume = resume_giving_back, .allocated = true};
    xyz_waiter_t *waiter = xyz_alloc(peer->engine, sizeof(*waiter));
    *waiter = (xyz_waiter_t){.type = &type};
    xyz_lane_enqueue(peer, waiter);
}

void xyz_shm_on_ring_open(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    xyz_shm_t *shm = xyz_shm_of(peer);
    xyz_shm_peer_t *state = xyz_shm_peer(peer);
    xyz_counters_t *counters = &peer->engine->counters;
    uint64_t index;
    xyz_message_head(peer, &index, sizeof(index), data, length);
    if (index >= shm->segment->ring_count || state->in.ring.shared != NULL ||
        shm->talker_count == XYZ_RINGS_MAX) {
        xyz_peer_fail_packet(peer, "the number of a ring that it cannot have");
    }
    state->in = (xyz_reader_t){.ring = xyz_view_ring(shm->segment, index)};
    state->is_recalled = false;
    state->heard_by_period = state->heard_by_look = state->heard - 1; /* it has just talked */
    shm->talkers[shm->talker_count++] = state;
    shm->used_bytes += xyz_ring_size(state->in.ring.lines);
    counters->shared_memory_bytes =
        xyz_max(counters->shared_memory_bytes, xyz_segment_size(0, 0) + shm->used_bytes);
    pair_up(state);
}

static void stop_reading(xyz_shm_peer_t *state)
{
    xyz_shm_t *shm = xyz_shm_of(state->peer);
    for (unsigned i = 0; i < shm->talker_count; i++) {
        if (shm->talkers[i] == state) {
            shm->talkers[i] = shm->talkers[--shm->talker_count];
        }
    }
    shm->used_bytes -= xyz_ring_size(state->in.ring.lines);
    state->in = (xyz_reader_t){0};
    state->reply_slot = NULL;
    state->has_reply_slot = false;
}

void xyz_shm_on_ring_close(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind, (void)data, (void)length;
    xyz_shm_peer_t *state = xyz_shm_peer(peer);
    if (state->in.ring.shared == NULL) {
        xyz_peer_fail_packet(peer, "the end of a ring that it does not have");
    }
    xyz_shm_drain(state);
    stop_reading(state);
    xyz_lane_post(peer, XYZ_KIND_RING_CLOSED, &(uint64_t){0}, sizeof(uint64_t));
}

void xyz_shm_on_ring_closed(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind, (void)data, (void)length;
    xyz_shm_peer_t *state = xyz_shm_peer(peer);
    if (state->ring != XYZ_RING_CLOSING) {
        xyz_peer_fail_packet(peer, "the end of a ring that is in use");
    }
    if (state->reply_slot != NULL) {
        state->reply_slot->header = 0; /* positions start anew in the next ring */
    }
    state->reply_slot = NULL;
    state->has_reply_slot = false;
    state->ring = XYZ_NO_RING;
    state->inbox_messages = 0;
    free_ring(state->segment, state->taken);
}

/* It may have gone before it announced its ring, or before it could free it. */
void xyz_shm_take_back_ring(xyz_shm_peer_t *state)
{
    xyz_segment_t *segment = xyz_shm_of(state->peer)->segment;
    if (state->in.ring.shared != NULL) {
        stop_reading(state);
    }
    for (uint32_t index = 0; index < segment->ring_count; index++) {
        if (segment->ring_owners[index] == ~state->peer->name) {
            free_ring(segment, index);
        }
    }
}
