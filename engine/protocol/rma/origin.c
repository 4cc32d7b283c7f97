/* The origin's side: issuing runs, and the flushes and locks that ride with their batches. */
#include "engine/protocol/rma/state.h"

#include <stdlib.h>

#define FIRST_BATCH_ROOM 256
#define UNCOPIED_FROM 1024                /* bytes of data that are sent from where they lie */
#define RESULTS_UNDER_WAY (512 * XYZ_KIB) /* which the target may have to keep */
#define TRANSFERS_UNDER_WAY 64

/* Below it, system calls cost more than they save. */
#define NEIGHBOUR_TRANSFER_FROM (48 * XYZ_KIB)

typedef struct {
    xyz_transfer_t transfer;
    xyz_rma_target_t *target;
    xyz_rma_access_t *access;
} moving_t;

/* Sends the batch, and behind it that step with its data, unless it is NULL. */
XYZ_INLINE bool send_batch(xyz_rma_target_t *target, uint32_t flags, const xyz_rma_step_t *step,
                           xyz_buffer_t data)
{
    struct {
        xyz_rma_head_t head;
        xyz_rma_step_t step;
    } front;
    if (target->lock == XYZ_LOCK_WANTED) {
        flags |= XYZ_BATCH_LOCKS | XYZ_BATCH_ASKS;
    }
    flags |= target->mode | (target->batch_results != 0 ? XYZ_BATCH_ASKS : 0);
    front.head = (xyz_rma_head_t){target->window->key, target->window->rank, flags};
    xyz_message_t message = {XYZ_KIND_BATCH, sizeof(front.head), &front,
                             xyz_plain(target->batch, target->batch_length)};
    if (step != NULL) {
        assert(target->batch_length == 0);
        front.step = *step;
        message.head_length = sizeof(front);
        message.body = data;
    }
    if (target->lock == XYZ_LOCK_ASKED || !xyz_lane_try(target->peer, &message)) {
        return false;
    }
    target->lock = target->lock == XYZ_LOCK_WANTED ? XYZ_LOCK_ASKED : target->lock;
    target->batch_length = target->batch_results = 0;
    target->is_dirty = !(flags & XYZ_BATCH_ASKS);
    if (flags & XYZ_BATCH_ASKS) {
        target->asked++;
        xyz_peer_await(target->peer);
    }
    return true;
}

static bool send_with(xyz_rma_target_t *target, uint32_t flags)
{
    return send_batch(target, flags, NULL, xyz_plain(NULL, 0));
}

void xyz_rma_lock(xyz_rma_target_t *target, xyz_rma_mode_t mode)
{
    target->lock = XYZ_LOCK_WANTED;
    target->mode = mode;
    xyz_rma_make_busy(target);
}

bool xyz_rma_acquire(xyz_rma_target_t *target)
{
    if (target->lock == XYZ_LOCK_WANTED && target->turns == NULL) {
        send_with(target, 0);
    } else if (target->lock == XYZ_LOCK_WANTED) {
        target->ticket = xyz_turns_take_ticket(target->turns, target->mode);
        target->lock = XYZ_LOCK_ASKED;
    }
    if (target->lock == XYZ_LOCK_ASKED && target->turns != NULL &&
        xyz_turns_try_enter(target->turns, target->ticket, target->mode)) {
        target->lock = XYZ_LOCK_HELD;
    }
    return target->lock == XYZ_UNLOCKED || target->lock == XYZ_LOCK_HELD;
}

/* The run's next step, of at most that many bytes but at least one element. */
XYZ_INLINE xyz_rma_step_t next_step(const xyz_rma_run_t *run, size_t most)
{
    xyz_rma_step_t step = {run->action, run->offset + run->inside, run->stride, 0, 1};
    size_t left = run->block - run->inside;
    if (XYZ_UNLIKELY(left > most)) {
        left = xyz_max(most / run->action.element, 1) * run->action.element;
        left = xyz_min(left, run->block - run->inside);
    } else if (run->count > 1 && run->inside == 0) {
        step.count = (uint32_t)xyz_min(run->count, most / xyz_max(left, 1));
    }
    step.block = (uint32_t)left;
    return step;
}

XYZ_INLINE void advance(xyz_rma_run_t *run, size_t block, size_t count)
{
    run->data += xyz_rma_data_length(run->action, block * count);
    run->result += xyz_rma_result_length(run->action, block * count);
    run->inside += block;
    if (run->inside == run->block) {
        run->inside = 0;
        run->count -= count;
        run->offset += count * (uint64_t)run->stride;
    }
}

/* One step at a time, so that nobody waits long for either lock. */
static bool issue_here(xyz_rma_target_t *target, xyz_rma_run_t *run)
{
    const xyz_rma_window_t *window = target->window;
    while (run->count != 0) {
        xyz_rma_step_t step = next_step(run, XYZ_EAGER_MAX);
        char *memory =
            window->is_dynamic ? xyz_rma_locate(window, &step) : target->base + step.offset;
        if (memory != NULL) {
            xyz_rma_apply(window, window->is_mapped ? target->turns : NULL, &step, memory,
                          run->data, run->result);
        } else {
            target->has_strayed = true;
            xyz_rma_make_busy(target);
        }
        advance(run, step.block, step.count);
    }
    return true;
}

size_t xyz_rma_transfer_from(const xyz_rma_target_t *target)
{
    const xyz_peer_t *peer = target->peer;
    return target->turns != NULL || peer->mover == NULL ? SIZE_MAX
           : peer->state[XYZ_PART_SHM] != NULL          ? NEIGHBOUR_TRANSFER_FROM
                                                        : peer->fragment + (size_t)1;
}

static void moved(xyz_transfer_t *transfer, xyz_status_t status)
{
    (void)status; /* the host sees that the peer has ended */
    moving_t *moving = XYZ_OWNER(transfer, moving_t, transfer);
    moving->target->transfers--;
    xyz_rma_access_release(transfer->peer->engine, moving->access);
    free(moving);
}

static bool issue_transfers(xyz_rma_target_t *target, xyz_rma_run_t *run)
{
    bool is_put = run->action.code == XYZ_RMA_PUT;
    while (run->count != 0 && target->transfers < TRANSFERS_UNDER_WAY) {
        moving_t *moving = xyz_alloc(target->window->engine, sizeof(*moving));
        *moving = (moving_t){{.peer = target->peer,
                              .local = xyz_plain(is_put ? run->data : run->result, run->block),
                              .remote = *run->region,
                              .offset = run->offset - run->region_start,
                              .length = run->block,
                              .finished = moved,
                              .is_put = is_put,
                              .is_one_sided = true},
                             target,
                             run->access};
        target->transfers++;
        if (run->access != NULL) {
            run->access->pending++;
        }
        advance(run, run->block, 1);
        xyz_transfer_start(&moving->transfer);
    }
    return run->count == 0;
}

XYZ_INLINE void append(xyz_rma_target_t *target, const xyz_rma_step_t *step, const char *data,
                       size_t length)
{
    size_t end = target->batch_length + sizeof(*step) + xyz_rma_padded(length);
    if (XYZ_UNLIKELY(end > target->batch_room)) {
        target->batch_room = (uint32_t)xyz_max(2 * end, FIRST_BATCH_ROOM);
        char *larger = realloc(target->batch, target->batch_room);
        if (larger == NULL) {
            xyz_fail_no_memory(target->window->engine);
        }
        target->batch = larger;
    }
    memset(target->batch + end - 8, 0, 8);
    xyz_copy(mempcpy(target->batch + target->batch_length, step, sizeof(*step)), data, length);
    target->batch_length = (uint32_t)end;
}

XYZ_INLINE bool issue_step(xyz_rma_target_t *target, xyz_rma_run_t *run)
{
    size_t most = xyz_fragment_for(target->peer, run->block * run->count - run->inside);
    xyz_rma_step_t step = next_step(run, most);
    size_t data = xyz_rma_data_length(step.action, (size_t)step.block * step.count);
    size_t result = xyz_rma_result_length(step.action, (size_t)step.block * step.count);
    bool goes_alone = xyz_max(data, result) >= UNCOPIED_FROM;
    if (target->batch_length != 0 &&
        (goes_alone || target->batch_length + sizeof(step) + data > most ||
         target->batch_results + result > most) &&
        !send_with(target, 0)) {
        return false;
    }
    bool is_last = step.count == run->count && run->inside + step.block == run->block;
    if (result != 0 && target->result_bytes - target->batch_results > RESULTS_UNDER_WAY) {
        return false;
    }
    if (!goes_alone) {
        append(target, &step, run->data, data);
        target->batch_results += (uint32_t)result;
    } else if (!send_batch(target, result != 0 || is_last ? XYZ_BATCH_ASKS : 0, &step,
                           xyz_plain(run->data, data))) {
        return false;
    }
    if (result != 0) {
        xyz_rma_expect(target, run->result, result, run->access);
    }
    advance(run, step.block, step.count);
    return true;
}

bool xyz_rma_issue(xyz_rma_target_t *target, xyz_rma_run_t *run)
{
    if (XYZ_UNLIKELY(target->peer->has_ended)) {
        return true;
    }
    if (target->turns != NULL) {
        return xyz_rma_acquire(target) && issue_here(target, run);
    }
    xyz_rma_make_busy(target);
    if (run->region != NULL && run->action.code <= XYZ_RMA_GET && run->inside == 0 &&
        run->block >= xyz_rma_transfer_from(target)) {
        return xyz_rma_acquire(target) && issue_transfers(target, run);
    }
    while (run->count != 0) {
        if (!issue_step(target, run)) {
            return false;
        }
    }
    return true;
}

/* A ticket that has been taken must be used. */
static bool unlock_here(xyz_rma_target_t *target)
{
    if (target->lock == XYZ_LOCK_ASKED && !xyz_rma_acquire(target)) {
        return false;
    }
    if (target->lock == XYZ_LOCK_HELD) {
        xyz_turns_leave(target->turns, target->mode);
    }
    target->lock = XYZ_UNLOCKED;
    if (target->window->waiting.first != NULL) {
        xyz_rma_serve_waiting(&target->window->chore);
    }
    return true;
}

/* A lock that nothing has needed is never taken. */
static bool unlock(xyz_rma_target_t *target)
{
    bool is_needed = target->lock == XYZ_LOCK_HELD || target->lock == XYZ_LOCK_ASKED ||
                     (target->lock == XYZ_LOCK_WANTED && target->batch_length != 0);
    if (is_needed ? !send_with(target, XYZ_BATCH_UNLOCKS | XYZ_BATCH_ASKS)
                  : (target->batch_length != 0 || target->is_dirty) &&
                        !send_with(target, XYZ_BATCH_ASKS)) {
        return false;
    }
    target->lock = XYZ_UNLOCKED;
    return true;
}

bool xyz_rma_flush(xyz_rma_target_t *target, xyz_rma_flush_t how)
{
    if (target->transfers != 0) {
        return false;
    }
    if (XYZ_UNLIKELY(target->peer->has_ended)) {
        return true;
    }
    switch (how) {
    case XYZ_RMA_LOCALLY:
        return target->batch_results == 0 || send_with(target, 0);
    case XYZ_RMA_REMOTELY:
        if (target->turns != NULL) {
            atomic_thread_fence(memory_order_seq_cst);
            return true;
        }
        return (target->batch_length == 0 && !target->is_dirty) ||
               send_with(target, XYZ_BATCH_ASKS);
    case XYZ_RMA_UNLOCK:
        if (target->turns != NULL) {
            return unlock_here(target);
        }
        return unlock(target);
    default: /* only a dynamic window's target can find a fault, and must say so now */
        if (!send_with(target,
                       XYZ_BATCH_COMPLETES | (target->window->is_dynamic ? XYZ_BATCH_ASKS : 0))) {
            return false;
        }
        target->is_dirty = false;
        return true;
    }
}
