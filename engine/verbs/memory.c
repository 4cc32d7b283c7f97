/* Pinning users' memory, within the budget. The host's cache decides what stays pinned. */
#include "engine/verbs/state.h"

#include <errno.h>

#define PINS_MAX 4096 /* cards run out of keys, too */

static xyz_pin_status_t add(xyz_registrar_t *registrar, void *base, size_t length, unsigned access,
                            xyz_pin_t *pin)
{
    xyz_verbs_t *verbs = XYZ_OWNER(registrar, xyz_verbs_t, registrar);
    xyz_counters_t *counters = &verbs->engine->counters;
    if (length > verbs->device.budget.user_bytes - verbs->pinned_bytes ||
        verbs->pinned_count == PINS_MAX) {
        return XYZ_PIN_FULL;
    }
    unsigned flags =
        (access & (XYZ_ACCESS_LOCAL_WRITE | XYZ_ACCESS_REMOTE_WRITE) ? IBV_ACCESS_LOCAL_WRITE : 0) |
        (access & XYZ_ACCESS_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
        (access & XYZ_ACCESS_REMOTE_WRITE ? IBV_ACCESS_REMOTE_WRITE : 0);
    struct ibv_mr *mr = ibv_reg_mr(verbs->device.pd, base, length, flags);
    if (mr == NULL) {
        return errno == ENOMEM || errno == EAGAIN ? XYZ_PIN_FULL : XYZ_PIN_REFUSED;
    }
    *pin = (xyz_pin_t){.local_key = mr->lkey, .remote_key = mr->rkey, .device_data = mr};
    verbs->pinned_bytes += length;
    verbs->pinned_count++;
    counters->registrations++;
    counters->peak_pinned_bytes = xyz_max(counters->peak_pinned_bytes, verbs->pinned_bytes);
    return XYZ_PIN_OK;
}

static void remove_pin(xyz_registrar_t *registrar, xyz_pin_t *pin)
{
    xyz_verbs_t *verbs = XYZ_OWNER(registrar, xyz_verbs_t, registrar);
    struct ibv_mr *mr = pin->device_data;
    verbs->pinned_bytes -= mr->length;
    verbs->pinned_count--;
    ibv_dereg_mr(mr);
}

xyz_pin_t *xyz_memory_pin(xyz_verbs_t *verbs, void *base, size_t length, unsigned access)
{
    const xyz_engine_t *engine = verbs->engine;
    if (engine->config.rendezvous == XYZ_RENDEZVOUS_COPY) {
        return NULL;
    }
    return engine->host.pin(engine->host.context, &verbs->registrar, base, length, access);
}

void xyz_memory_unpin(xyz_verbs_t *verbs, xyz_pin_t *pin)
{
    verbs->engine->host.unpin(verbs->engine->host.context, pin);
}

static void pin_region(xyz_transport_t *transport, xyz_region_t *region)
{
    xyz_verbs_t *verbs = xyz_verbs_of(transport);
    size_t length = region->buffer.length;
    if (length < XYZ_RDMA_FROM ||
        length > verbs->device.budget.user_bytes / 2 - verbs->region_bytes) {
        return;
    }
    region->pin = xyz_memory_pin(verbs, region->buffer.base, length, region->access);
    if (region->pin != NULL) {
        verbs->region_bytes += length;
        region->handle.remote_key = region->pin->remote_key;
        region->handle.flags |= XYZ_HANDLE_KEYED;
    }
}

static void unpin_region(xyz_transport_t *transport, xyz_region_t *region)
{
    xyz_verbs_t *verbs = xyz_verbs_of(transport);
    verbs->region_bytes -= region->buffer.length;
    xyz_memory_unpin(verbs, region->pin);
}

void xyz_memory_open(xyz_verbs_t *verbs)
{
    verbs->registrar = (xyz_registrar_t){.add = add, .remove = remove_pin};
    verbs->transport.pin_region = pin_region;
    verbs->transport.unpin_region = unpin_region;
}
