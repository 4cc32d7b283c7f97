/* rcache/grdma mishandles releases of memory in two ways. The memory hooks run on any thread, and
 * it is not safe against that. So a release of registered memory is only noted there, and told to
 * grdma under the engine's lock. And it refuses a release that starts at the very base of an entry
 * in use, though only another part of that entry may be in use. So entries start a byte early.
 *
 * Needed by every version. */
#include "common_xyz/common_xyz_private.h"

#include <sched.h>
#include <unistd.h>

typedef struct {
    uintptr_t start;
    uintptr_t end;
    uintptr_t released; /* an address in between, or 0 */
    size_t *place;      /* where its entry keeps this one's index */
} watch_t;

static struct {
    atomic_flag locked;
    atomic_bool has_released;
    size_t count; /* changes only under the engine's lock too */
    watch_t all[XYZ_PINS_MAX];
} watched = {.locked = ATOMIC_FLAG_INIT};

static mca_rcache_base_module_invalidate_range_fn_t invalidate;
static pid_t owner;

static void lock_watched(void)
{
    while (atomic_flag_test_and_set(&watched.locked)) {
        sched_yield();
    }
}

void mca_common_xyz_watch_entry(mca_rcache_base_registration_t *entry, void *base, size_t length,
                                size_t *place)
{
    entry->base = (unsigned char *)base - 1;
    lock_watched();
    assert(watched.count < XYZ_PINS_MAX);
    *place = watched.count++;
    watched.all[*place] = (watch_t){(uintptr_t)base, (uintptr_t)base + length, 0, place};
    atomic_flag_clear(&watched.locked);
}

void mca_common_xyz_unwatch_entry(const size_t *place)
{
    lock_watched();
    watch_t *watch = &watched.all[*place];
    *watch = watched.all[--watched.count];
    *watch->place = *place;
    atomic_flag_clear(&watched.locked);
}

static int note_release(mca_rcache_base_module_t *module, void *base, size_t length)
{
    (void)module;
    if (getpid() != owner) {
        return OPAL_SUCCESS; /* a forked child, which may have inherited the lock */
    }
    lock_watched();
    for (watch_t *watch = watched.all; watch < watched.all + watched.count; watch++) {
        uintptr_t first = xyz_max(watch->start, (uintptr_t)base);
        if (first < watch->end && first - (uintptr_t)base < length) {
            watch->released = first;
            watched.has_released = true;
        }
    }
    atomic_flag_clear(&watched.locked);
    return OPAL_SUCCESS;
}

/* grdma only marks the entries here; it removes them when it is next asked to register. */
void mca_common_xyz_replay_releases(mca_rcache_base_module_t *cache)
{
    if (!atomic_exchange(&watched.has_released, false)) {
        return;
    }
    for (size_t i = 0; i < watched.count; i++) {
        lock_watched();
        uintptr_t released = watched.all[i].released;
        watched.all[i].released = 0;
        atomic_flag_clear(&watched.locked);
        if (released != 0) {
            invalidate(cache, (void *)(released & ~(uintptr_t)1), 1);
        }
    }
}

void mca_common_xyz_take_releases(mca_rcache_base_module_t *cache)
{
    owner = getpid();
    invalidate = cache->rcache_invalidate_range;
    cache->rcache_invalidate_range = note_release;
}
