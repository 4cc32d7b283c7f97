/* Carrying out one step on a window's memory. */
#include "engine/base/strided.h"
#include "engine/protocol/rma/state.h"

#define LONGEST_PAIR 64
#define INDEX_SIZE 4

static bool is_inside(const xyz_region_t *region, uint64_t start, uint64_t length)
{
    return region != NULL && xyz_within(start, length, region->handle.base, region->handle.length);
}

/* A block may run on into a region that starts where the last one ends. */
static bool is_attached(const xyz_rma_window_t *window, uint64_t start, uint64_t length)
{
    const xyz_region_t *region;
    while ((region = xyz_rma_region_at(window, start)) != NULL &&
           !is_inside(region, start, length)) {
        length -= region->handle.base + region->handle.length - start;
        start = region->handle.base + region->handle.length;
    }
    return region != NULL;
}

char *xyz_rma_locate(const xyz_rma_window_t *window, const xyz_rma_step_t *step)
{
    uint64_t first = step->offset + (window->is_dynamic ? 0 : window->regions[0]->handle.base);
    for (uint64_t i = 0, start = first; i < step->count; i++, start += (uint64_t)step->stride) {
        uint64_t length = (uint64_t)step->block + step->action.gap;
        if (window->is_dynamic ? !is_attached(window, start, length)
                               : !is_inside(window->regions[0], start, length)) {
            return NULL;
        }
    }
    return (char *)(uintptr_t)first;
}

static void copy_pair(char *to, size_t to_gap, const char *from, size_t from_gap, size_t size)
{
    size_t value = size - INDEX_SIZE;
    memcpy(to, from, value);
    memcpy(to + value + to_gap, from + value + from_gap, INDEX_SIZE);
}

/* The window may end where the pair's padding would begin, so the operation is done on copies. */
static bool update_pair(const xyz_rma_window_t *window, xyz_rma_action_t action, char *memory,
                        const char *data, char *result)
{
    alignas(max_align_t) char pairs[2][LONGEST_PAIR];
    if (action.element <= INDEX_SIZE || action.element + action.gap > LONGEST_PAIR) {
        return false;
    }
    if (result != NULL) {
        copy_pair(result, 0, memory, action.gap, action.element);
    }
    if (action.operation == XYZ_RMA_REPLACE) {
        copy_pair(memory, action.gap, data, 0, action.element);
    } else if (action.operation != XYZ_RMA_NO_OP) {
        copy_pair(pairs[0], action.gap, data, 0, action.element);
        copy_pair(pairs[1], action.gap, memory, action.gap, action.element);
        if (!window->reduce(action, pairs[0], pairs[1], 1)) {
            return false;
        }
        copy_pair(memory, action.gap, pairs[1], action.gap, action.element);
    }
    return true;
}

XYZ_INLINE bool update(const xyz_rma_window_t *window, xyz_rma_action_t action, size_t length,
                       char *memory, const char *data, char *result)
{
    if (XYZ_UNLIKELY(action.is_pair)) {
        return length == action.element && update_pair(window, action, memory, data, result);
    }
    bool differs = action.code == XYZ_RMA_COMPARE && data != NULL &&
                   memcmp(memory, data + length, length) != 0;
    if (result != NULL) {
        xyz_copy(result, memory, length);
    }
    if (action.operation < XYZ_RMA_REPLACE) {
        return action.element != 0 &&
               window->reduce(action, data, memory, (uint32_t)length / action.element);
    }
    if (action.operation == XYZ_RMA_REPLACE && !differs) {
        xyz_copy(memory, data, length);
    }
    return true;
}

bool xyz_rma_apply(const xyz_rma_window_t *window, xyz_rma_turns_t *turns,
                   const xyz_rma_step_t *step, char *memory, const char *data, char *result)
{
    xyz_rma_action_t action = step->action;
    bool is_known = true;
    if (action.code == XYZ_RMA_PUT) {
        xyz_move_strided((char *)data, memory, step->block, step->stride, step->count, false);
        return true;
    }
    if (action.code == XYZ_RMA_GET) {
        xyz_move_strided(result, memory, step->block, step->stride, step->count, true);
        return true;
    }
    if (turns != NULL) {
        xyz_turns_begin_update(turns);
    }
    for (size_t i = 0; i < step->count && is_known; i++) {
        is_known = update(window, action, step->block, memory + (ptrdiff_t)i * step->stride,
                          action.operation != XYZ_RMA_NO_OP ? data + i * step->block : NULL,
                          action.code != XYZ_RMA_UPDATE ? result + i * step->block : NULL);
    }
    if (turns != NULL) {
        xyz_turns_end_update(turns);
    }
    return is_known;
}
