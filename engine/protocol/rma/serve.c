/* The target's side: applying batches, and taking the lock for their origins. */
#include "engine/protocol/rma/state.h"

#include <stdlib.h>

/* An origin sends no second batch until it has the lock. */
typedef struct {
    xyz_node_t node;
    xyz_peer_t *peer;
    xyz_rma_head_t head;
    uint32_t ticket;
    size_t length;
    char steps[];
} waiting_t;

XYZ_INLINE size_t read_step(const xyz_peer_t *peer, xyz_rma_step_t *step, const char *at,
                            const char *end)
{
    size_t left = xyz_message_head(peer, step, sizeof(*step), at, (size_t)(end - at));
    size_t length = (size_t)step->block * step->count;
    if (XYZ_UNLIKELY(
            length > XYZ_EAGER_MAX || length == 0 ||
            xyz_rma_data_length(step->action, length) > left ||
            step->action.code > XYZ_RMA_COMPARE ||
            (step->action.operation == XYZ_RMA_NO_OP && step->action.code != XYZ_RMA_FETCH))) {
        xyz_peer_fail_packet(peer, "a one-sided step that does not fit its message");
    }
    return length;
}

/* Returns the length of the results, which are at *results. */
XYZ_INLINE size_t take_steps(const xyz_rma_window_t *window, const xyz_peer_t *peer,
                             const char *steps, size_t length, const char **results,
                             uint32_t *flags)
{
    char *answer = (char *)xyz_rma_of(window->engine)->answer + sizeof(xyz_rma_head_t);
    size_t used = 0;
    *results = answer;
    for (const char *at = steps, *end = steps + length; at < end;) {
        xyz_rma_step_t step;
        size_t bytes = read_step(peer, &step, at, end);
        size_t result = xyz_rma_result_length(step.action, bytes);
        char *memory = xyz_rma_locate(window, &step);
        if (XYZ_UNLIKELY(result > XYZ_EAGER_MAX - used)) {
            xyz_peer_fail_packet(peer, "one-sided steps whose results do not fit a message");
        }
        if (XYZ_UNLIKELY(memory == NULL)) {
            *flags |= XYZ_BATCH_STRAYED;
            memset(answer + used, 0, result);
        } else if (length == sizeof(step) && step.action.code == XYZ_RMA_GET && step.count == 1) {
            *results = memory;
        } else if (!xyz_rma_apply(window, window->is_mapped ? window->turns : NULL, &step, memory,
                                  at + sizeof(step), answer + used)) {
            xyz_peer_fail_packet(peer, "an operation that this Open MPI does not have");
        }
        used += result;
        at += sizeof(step) + xyz_rma_padded(xyz_rma_data_length(step.action, bytes));
    }
    return used;
}

XYZ_INLINE void serve(xyz_rma_window_t *window, xyz_peer_t *peer, uint32_t flags, const char *steps,
                      size_t length)
{
    xyz_rma_head_t head = {window->key, window->rank, flags & XYZ_BATCH_ASKS};
    const char *results;
    size_t used = take_steps(window, peer, steps, length, &results, &head.flags);
    xyz_message_t message = {XYZ_KIND_ANSWER, sizeof(head), &head, xyz_plain(results, used)};
    if (head.flags != 0 && !xyz_lane_try(peer, &message)) {
        char *answer = memcpy(xyz_rma_of(window->engine)->answer, &head, sizeof(head));
        memmove(answer + sizeof(head), results, used);
        xyz_lane_post(peer, XYZ_KIND_ANSWER, answer, sizeof(head) + used);
    }
    if (flags & XYZ_BATCH_UNLOCKS) {
        xyz_turns_leave(window->turns, flags & XYZ_BATCH_MODE);
    }
    window->completes += (flags & XYZ_BATCH_COMPLETES) != 0;
}

unsigned xyz_rma_serve_waiting(xyz_chore_t *chore)
{
    xyz_rma_window_t *window = XYZ_OWNER(chore, xyz_rma_window_t, chore);
    unsigned count = 0;
    for (xyz_queue_t all = xyz_queue_take(&window->waiting); all.first != NULL;) {
        waiting_t *next = (waiting_t *)xyz_queue_pop(&all);
        if (xyz_turns_try_enter(window->turns, next->ticket, next->head.flags & XYZ_BATCH_MODE)) {
            xyz_rma_of(window->engine)->waiting--;
            serve(window, next->peer, next->head.flags, next->steps, next->length);
            free(next);
            count++;
        } else {
            xyz_queue_push(&window->waiting, &next->node);
        }
    }
    if (window->waiting.first != NULL) {
        xyz_schedule(window->engine, chore);
        xyz_helper_arm(window->engine);
    }
    return count;
}

void xyz_rma_on_batch(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    xyz_rma_head_t head;
    xyz_rma_window_t *window = xyz_rma_window_for(peer, &head, data, length);
    const char *steps = (const char *)data + sizeof(head);
    length -= sizeof(head);
    uint32_t ticket = head.flags & XYZ_BATCH_LOCKS
                          ? xyz_turns_take_ticket(window->turns, head.flags & XYZ_BATCH_MODE)
                          : 0;
    if (!(head.flags & XYZ_BATCH_LOCKS) ||
        xyz_turns_try_enter(window->turns, ticket, head.flags & XYZ_BATCH_MODE)) {
        serve(window, peer, head.flags, steps, length);
    } else {
        waiting_t *waiting = xyz_alloc(peer->engine, sizeof(*waiting) + length);
        *waiting = (waiting_t){.peer = peer, .head = head, .ticket = ticket, .length = length};
        memcpy(waiting->steps, steps, length);
        xyz_queue_push(&window->waiting, &waiting->node);
        xyz_rma_of(peer->engine)->waiting++;
    }
    if (XYZ_UNLIKELY(window->waiting.first != NULL)) {
        xyz_rma_serve_waiting(&window->chore);
    }
}
