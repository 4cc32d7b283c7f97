/* A window's life, its memory, and the ranks that it has had to do with. */
#include "engine/protocol/rma/state.h"

#include <stdlib.h>

void xyz_rma_window_open(xyz_rma_window_t *window)
{
    window->chore.run = xyz_rma_serve_waiting;
    if (!xyz_map_add(&xyz_rma_of(window->engine)->windows, window)) {
        xyz_fail_no_memory(window->engine);
    }
}

void xyz_rma_window_close(xyz_rma_window_t *window)
{
    xyz_rma_t *rma = xyz_rma_of(window->engine);
    while (window->region_count != 0) {
        xyz_rma_detach(window, window->regions[window->region_count - 1]->buffer.base);
    }
    assert(!window->chore.is_queued);
    XYZ_EACH_IN_MAP (xyz_rma_target_t, target, &window->targets) {
        free(target->batch);
    }
    xyz_map_clear(&window->targets);
    free(window->regions);
    xyz_map_remove(&rma->windows, window->key);
}

/* How many regions start at or before that address. */
static size_t count_up_to(const xyz_rma_window_t *window, uint64_t address)
{
    size_t low = 0;
    for (size_t high = window->region_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (window->regions[middle]->handle.base <= address) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

xyz_region_t *xyz_rma_region_at(const xyz_rma_window_t *window, uint64_t address)
{
    size_t count = count_up_to(window, address);
    xyz_region_t *region = count != 0 ? window->regions[count - 1] : NULL;
    return region != NULL && address - region->handle.base < region->handle.length ? region : NULL;
}

/* It is pinned only when a peer asks for it, since most windows never need that. */
bool xyz_rma_attach(xyz_rma_window_t *window, void *base, size_t length)
{
    size_t place = count_up_to(window, (uintptr_t)base);
    if (xyz_rma_region_at(window, (uintptr_t)base) != NULL ||
        (place < window->region_count &&
         window->regions[place]->handle.base - (uintptr_t)base < length)) {
        return false;
    }
    xyz_region_t **regions =
        realloc(window->regions, (window->region_count + 1) * sizeof(xyz_region_t *));
    if (regions == NULL) {
        xyz_fail_no_memory(window->engine);
    }
    memmove(regions + place + 1, regions + place,
            (window->region_count++ - place) * sizeof(xyz_region_t *));
    window->regions = regions;
    regions[place] = xyz_alloc(window->engine, sizeof(xyz_region_t));
    xyz_buffer_t buffer = xyz_plain(base, length);
    xyz_region_open_keyless(window->engine, regions[place], &buffer,
                            XYZ_ACCESS_REMOTE_READ | XYZ_ACCESS_REMOTE_WRITE, NULL);
    return true;
}

bool xyz_rma_detach(xyz_rma_window_t *window, const void *base)
{
    size_t after = count_up_to(window, (uintptr_t)base);
    if (after == 0 || window->regions[after - 1]->buffer.base != base) {
        return false;
    }
    xyz_region_close(window->engine, window->regions[after - 1]);
    free(window->regions[after - 1]);
    memmove(window->regions + after - 1, window->regions + after,
            (window->region_count-- - after) * sizeof(xyz_region_t *));
    return true;
}

xyz_rma_target_t *xyz_rma_target_add(xyz_rma_window_t *window, uint32_t rank, xyz_peer_t *peer)
{
    xyz_rma_target_t *target = xyz_map_ensure(&window->targets, rank, sizeof(*target));
    if (target == NULL) {
        xyz_fail_no_memory(window->engine);
    }
    target->window = window;
    target->peer = peer;
    return target;
}
