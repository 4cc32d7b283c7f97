/* The engine's registration cache is Open MPI's rcache/grdma. */
#include "common_xyz/common_xyz_private.h"
#include "opal/mca/rcache/base/base.h"
#include "opal/runtime/opal_params.h"

#include <unistd.h>

typedef struct {
    mca_rcache_base_registration_t super;
    xyz_pin_t pin;
    size_t watch; /* its place among the watched */
} registration_t;

static mca_rcache_base_module_t *cache;
static xyz_registrar_t *device;
static bool heap_is_watched; /* Debian 13's hooks miss a shrinking heap */
static enum { UNTRIED, TRUSTED, DISTRUSTED } hooks;

_Static_assert((int)XYZ_ACCESS_LOCAL_WRITE == MCA_RCACHE_ACCESS_LOCAL_WRITE &&
                   (int)XYZ_ACCESS_REMOTE_READ == MCA_RCACHE_ACCESS_REMOTE_READ &&
                   (int)XYZ_ACCESS_REMOTE_WRITE == MCA_RCACHE_ACCESS_REMOTE_WRITE,
               "access flags are passed through");

static int add(void *data, void *base, size_t length, mca_rcache_base_registration_t *entry)
{
    (void)data;
    registration_t *registration = (registration_t *)entry;
    xyz_pin_status_t status =
        device->add(device, base, length, (unsigned)entry->access_flags, &registration->pin);
    if (status != XYZ_PIN_OK) { /* if it is full, grdma evicts an entry and asks again */
        return status == XYZ_PIN_FULL ? OPAL_ERR_OUT_OF_RESOURCE : OPAL_ERROR;
    }
    mca_common_xyz_watch_entry(entry, base, length, &registration->watch);
    return OPAL_SUCCESS;
}

static int remove_entry(void *data, mca_rcache_base_registration_t *entry)
{
    (void)data;
    registration_t *registration = (registration_t *)entry;
    mca_common_xyz_unwatch_entry(&registration->watch);
    device->remove(device, &registration->pin);
    return OPAL_SUCCESS;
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
    mca_common_xyz_take_releases(cache);
    hooks = opal_leave_pinned == 1 ? UNTRIED : DISTRUSTED;
    mca_common_xyz_replace_mremap_hook();
    heap_is_watched = mca_common_xyz_hooks_see_heap();
}

bool mca_common_xyz_rcache_is_on(void)
{
    return cache != NULL && hooks != DISTRUSTED;
}

/* Judged at first use, so that libraries which MPI_Init loads after xyz have had their turn. */
bool mca_common_xyz_caches(void *context, const void *base)
{
    (void)context;
    if (hooks == UNTRIED) {
        hooks = mca_common_xyz_hooks_work() ? TRUSTED : DISTRUSTED;
    }
    return hooks == TRUSTED && (heap_is_watched || (uintptr_t)base >= mca_common_xyz_heap_end());
}

xyz_pin_t *mca_common_xyz_pin(void *context, xyz_registrar_t *registrar, void *base, size_t length,
                              unsigned access)
{
    mca_rcache_base_registration_t *entry;
    if (cache == NULL) {
        return NULL;
    }
    uint32_t flags = mca_common_xyz_caches(context, base) ? 0 : MCA_RCACHE_FLAGS_CACHE_BYPASS;
    device = registrar;
    mca_common_xyz_replay_releases(cache);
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
