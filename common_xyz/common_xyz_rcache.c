/* The engine's registration cache is Open MPI's rcache/grdma. */
#include "common_xyz/common_xyz_private.h"
#include "opal/mca/rcache/base/base.h"
#include "opal/runtime/opal_params.h"

#include <sched.h>
#include <unistd.h>

typedef struct {
    mca_rcache_base_registration_t super;
    xyz_pin_t pin;
    size_t watch; /* its place among the watched */
} registration_t;

static mca_rcache_base_module_t *cache;
static xyz_registrar_t *device;
static pid_t owner;
static bool heap_is_watched; /* Debian 13's hooks miss a shrinking heap */
static enum { UNTRIED, TRUSTED, DISTRUSTED } hooks;

_Static_assert((int)XYZ_ACCESS_LOCAL_WRITE == MCA_RCACHE_ACCESS_LOCAL_WRITE &&
                   (int)XYZ_ACCESS_REMOTE_READ == MCA_RCACHE_ACCESS_REMOTE_READ &&
                   (int)XYZ_ACCESS_REMOTE_WRITE == MCA_RCACHE_ACCESS_REMOTE_WRITE,
               "access flags are passed through");

/* The memory hooks run on any thread, and grdma is not safe against that. So a release of
 * registered memory is only noted there, and told to grdma under the engine's lock, before it is
 * next asked for anything. */
typedef struct {
    uintptr_t start;
    uintptr_t end;
    uintptr_t released; /* an address in between, or 0 */
    registration_t *registration;
} watch_t;

static struct {
    atomic_flag locked;
    atomic_bool has_released;
    size_t count; /* changes only under the engine's lock too */
    watch_t all[XYZ_PINS_MAX];
} watched = {.locked = ATOMIC_FLAG_INIT};
static mca_rcache_base_module_invalidate_range_fn_t invalidate;

static void lock_watched(void)
{
    while (atomic_flag_test_and_set(&watched.locked)) {
        sched_yield();
    }
}

static int add(void *data, void *base, size_t length, mca_rcache_base_registration_t *entry)
{
    (void)data;
    registration_t *registration = (registration_t *)entry;
    xyz_pin_status_t status =
        device->add(device, base, length, (unsigned)entry->access_flags, &registration->pin);
    if (status != XYZ_PIN_OK) { /* if it is full, grdma evicts an entry and asks again */
        return status == XYZ_PIN_FULL ? OPAL_ERR_OUT_OF_RESOURCE : OPAL_ERROR;
    }
    /* grdma refuses a release that starts at the very base of an entry in use, though the entry may
     * be a large old one of which only another part is in use. None starts a byte before a page. */
    entry->base = (unsigned char *)base - 1;
    lock_watched();
    registration->watch = watched.count++;
    watched.all[registration->watch] =
        (watch_t){(uintptr_t)base, (uintptr_t)base + length, 0, registration};
    atomic_flag_clear(&watched.locked);
    return OPAL_SUCCESS;
}

static int remove_entry(void *data, mca_rcache_base_registration_t *entry)
{
    (void)data;
    registration_t *registration = (registration_t *)entry;
    lock_watched();
    watch_t *watch = &watched.all[registration->watch];
    *watch = watched.all[--watched.count];
    watch->registration->watch = registration->watch;
    atomic_flag_clear(&watched.locked);
    device->remove(device, &registration->pin);
    return OPAL_SUCCESS;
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
static void replay_releases(void)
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

void mca_common_xyz_rcache_open(void)
{
    mca_rcache_base_resources_t resources = {.cache_name = "xyz",
                                             .sizeof_reg = sizeof(registration_t),
                                             .register_mem = add,
                                             .deregister_mem = remove_entry};
    cache = mca_rcache_base_module_create("grdma", NULL, &resources);
    if (cache == NULL) {
        return;
    }
    owner = getpid();
    invalidate = cache->rcache_invalidate_range;
    cache->rcache_invalidate_range = note_release;
    hooks = opal_leave_pinned == 1 ? UNTRIED : DISTRUSTED;
    mca_common_xyz_hooks_complete();
    heap_is_watched = mca_common_xyz_hooks_see_heap();
}

bool mca_common_xyz_rcache_is_on(void)
{
    return cache != NULL && hooks != DISTRUSTED;
}

/* Judged at first use, so that libraries which MPI_Init loads after xyz have had their turn. */
static bool may_cache(const void *base)
{
    if (hooks == UNTRIED) {
        hooks = mca_common_xyz_hooks_work() ? TRUSTED : DISTRUSTED;
    }
    return hooks == TRUSTED && (heap_is_watched || (uintptr_t)base >= (uintptr_t)sbrk(0));
}

xyz_pin_t *mca_common_xyz_pin(void *context, xyz_registrar_t *registrar, void *base, size_t length,
                              unsigned access)
{
    (void)context;
    mca_rcache_base_registration_t *entry;
    if (cache == NULL) {
        return NULL;
    }
    uint32_t flags = may_cache(base) ? 0 : MCA_RCACHE_FLAGS_CACHE_BYPASS;
    device = registrar;
    replay_releases();
    if (cache->rcache_register(cache, base, length, flags, (int32_t)access, &entry) !=
        OPAL_SUCCESS) {
        return NULL;
    }
    return &((registration_t *)entry)->pin;
}

void mca_common_xyz_unpin(void *context, xyz_pin_t *pin)
{
    (void)context;
    cache->rcache_deregister(cache, &XYZ_OWNER(pin, registration_t, pin)->super);
}

void mca_common_xyz_unpin_all(void *context)
{
    (void)context;
    if (cache != NULL) {
        mca_rcache_base_module_destroy(cache);
        cache = NULL;
    }
}
