/* The origin's side of answers: results go where the gets and fetches wanted them, in order. */
#include "engine/protocol/rma/state.h"

void xyz_rma_access_release(xyz_engine_t *engine, xyz_rma_access_t *access)
{
    if (access != NULL && --access->pending == 0) {
        xyz_complete(engine, &access->done, XYZ_OK);
    }
}

void xyz_rma_expect(xyz_rma_target_t *target, char *to, size_t length, xyz_rma_access_t *access)
{
    xyz_engine_t *engine = target->window->engine;
    xyz_queue_t *spares = &xyz_rma_of(engine)->spare_results;
    xyz_rma_result_t *result = spares->first != NULL ? (xyz_rma_result_t *)xyz_queue_pop(spares)
                                                     : xyz_alloc(engine, sizeof(*result));
    *result = (xyz_rma_result_t){.to = to, .length = length, .access = access};
    xyz_queue_push(&target->results, &result->node);
    target->result_bytes += length;
    if (access != NULL) {
        access->pending++;
    }
}

static void end_first_result(xyz_rma_target_t *target)
{
    xyz_engine_t *engine = target->window->engine;
    xyz_rma_result_t *result = (xyz_rma_result_t *)xyz_queue_pop(&target->results);
    target->result_bytes -= result->length;
    xyz_rma_access_release(engine, result->access);
    xyz_queue_push_front(&xyz_rma_of(engine)->spare_results, &result->node);
}

void xyz_rma_on_answer(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    xyz_rma_head_t head;
    xyz_rma_window_t *window = xyz_rma_window_for(peer, &head, data, length);
    xyz_rma_target_t *target = xyz_map_get(&window->targets, head.rank);
    if (XYZ_UNLIKELY(target == NULL || target->peer != peer ||
                     ((head.flags & XYZ_BATCH_ASKS) && target->answered == target->asked))) {
        xyz_peer_fail_packet(peer, "a one-sided answer that was not asked for");
    }
    for (size_t at = sizeof(head); at < length;) {
        const xyz_rma_result_t *result = (xyz_rma_result_t *)target->results.first;
        if (XYZ_UNLIKELY(result == NULL || result->length > length - at)) {
            xyz_peer_fail_packet(peer, "a one-sided answer that is too long");
        }
        if (XYZ_LIKELY(!(head.flags & XYZ_BATCH_STRAYED))) {
            xyz_copy(result->to, (const char *)data + at, result->length);
        }
        at += result->length;
        end_first_result(target);
    }
    target->has_strayed |= (head.flags & XYZ_BATCH_STRAYED) != 0;
    if (head.flags & XYZ_BATCH_ASKS) {
        xyz_peer_answered(peer);
        if (++target->answered == target->asked && target->lock == XYZ_LOCK_ASKED) {
            target->lock = XYZ_LOCK_HELD;
        }
    }
}

void xyz_rma_fail_target(xyz_rma_target_t *target)
{
    while (target->results.first != NULL) {
        end_first_result(target);
    }
    for (; target->answered != target->asked; target->answered++) {
        xyz_peer_answered(target->peer);
    }
    target->batch_length = target->batch_results = 0;
    target->is_dirty = false;
    target->lock = XYZ_UNLOCKED;
}
