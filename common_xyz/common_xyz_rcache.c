/* The engine's registration cache is Open MPI's rcache/grdma. */
#include "common_xyz/common_xyz_private.h"
#include "opal/mca/rcache/base/base.h"
#include "opal/runtime/opal_params.h"

#include <sched.h>
#include <unistd.h>

typedef struct {
    mca_rcache_base_registration_t super;
    xyz_pin_t pin;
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

static int add(void *data, void *base, size_t length, mca_rcache_base_registration_t *entry)
{
    (void)data;
    xyz_pin_status_t status = device->add(device, base, length, (unsigned)entry->access_flags,
                                          &((registration_t *)entry)->pin);
    /* grdma refuses a release that starts at the very base of an entry in use, though the entry may
     * be a large old one of which only another part is in use. None starts a byte before a page. */
    entry->base = (unsigned char *)base - 1;
    if (status == XYZ_PIN_FULL) {
        return OPAL_ERR_OUT_OF_RESOURCE; /* grdma evicts the least recently used, and asks again */
    }
    return status == XYZ_PIN_OK ? OPAL_SUCCESS : OPAL_ERROR;
}

static int remove_entry(void *data, mca_rcache_base_registration_t *entry)
{
    (void)data;
    device->remove(device, &((registration_t *)entry)->pin);
    return OPAL_SUCCESS;
}

/* The memory hooks run on any thread, and grdma is not safe against that. So releases are only
 * noted there, and told to grdma under the engine's lock, before it is next asked for anything. */
static struct {
    atomic_flag locked;
    size_t count; /* past the array's end, everything counts as released */
    struct iovec ranges[1024];
} released = {.locked = ATOMIC_FLAG_INIT};
static mca_rcache_base_module_invalidate_range_fn_t invalidate;

static void lock_released(void)
{
    while (atomic_flag_test_and_set(&released.locked)) {
        sched_yield();
    }
}

static int note_release(mca_rcache_base_module_t *module, void *base, size_t length)
{
    (void)module;
    if (getpid() != owner) {
        return OPAL_SUCCESS; /* a forked child, which may have inherited the lock */
    }
    lock_released();
    if (released.count < XYZ_COUNT(released.ranges)) {
        released.ranges[released.count] = (struct iovec){base, length};
    }
    released.count++;
    atomic_flag_clear(&released.locked);
    return OPAL_SUCCESS;
}

static void replay_releases(void)
{
    for (bool more = true; more;) {
        struct iovec range = {NULL, SIZE_MAX};
        lock_released();
        more = released.count != 0;
        if (released.count > XYZ_COUNT(released.ranges)) {
            released.count = 0;
        } else if (more) {
            range = released.ranges[--released.count];
        }
        atomic_flag_clear(&released.locked);
        if (more) {
            invalidate(cache, range.iov_base, range.iov_len);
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
