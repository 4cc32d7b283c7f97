/* Pinning users' memory, within the budget. The host's cache decides what stays pinned. */
#include "engine/transport/verbs/endpoint/endpoint.h"

#include <errno.h>

/* Read requests on iWARP are answered by writes, which need the right to. */
static bool register_with(xyz_verbs_t *verbs, xyz_pin_t *pin, unsigned index)
{
    const xyz_rail_t *rail = &verbs->network.rails[index];
    unsigned remote_write =
        XYZ_ACCESS_REMOTE_WRITE | (rail->port.gid.fabric == XYZ_IWARP ? XYZ_ACCESS_LOCAL_WRITE : 0);
    unsigned flags =
        (pin->access & (XYZ_ACCESS_LOCAL_WRITE | XYZ_ACCESS_REMOTE_WRITE) ? IBV_ACCESS_LOCAL_WRITE
                                                                          : 0) |
        (pin->access & XYZ_ACCESS_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
        (pin->access & remote_write ? IBV_ACCESS_REMOTE_WRITE : 0);
    pin->rails[index] = ibv_reg_mr(rail->pd, pin->base, pin->length, flags);
    verbs->engine->counters.registrations += pin->rails[index] != NULL;
    return pin->rails[index] != NULL;
}

static xyz_pin_status_t add(xyz_registrar_t *registrar, void *base, size_t length, unsigned access,
                            xyz_pin_t *pin)
{
    xyz_verbs_t *verbs = XYZ_OWNER(registrar, xyz_verbs_t, registrar);
    xyz_counters_t *counters = &verbs->engine->counters;
    if (length > verbs->network.budget.user_bytes - verbs->pinned_bytes ||
        verbs->pinned_count == XYZ_PINS_MAX) {
        return XYZ_PIN_FULL;
    }
    *pin = (xyz_pin_t){.base = base, .length = length, .access = access};
    if (!register_with(verbs, pin, verbs->pin_rail)) {
        return errno == ENOMEM || errno == EAGAIN ? XYZ_PIN_FULL : XYZ_PIN_REFUSED;
    }
    verbs->pinned_bytes += length;
    verbs->pinned_count++;
    counters->peak_pinned_bytes = xyz_max(counters->peak_pinned_bytes, verbs->pinned_bytes);
    return XYZ_PIN_OK;
}

static void remove_pin(xyz_registrar_t *registrar, xyz_pin_t *pin)
{
    xyz_verbs_t *verbs = XYZ_OWNER(registrar, xyz_verbs_t, registrar);
    verbs->pinned_bytes -= pin->length;
    verbs->pinned_count--;
    for (size_t i = 0; i < XYZ_RAILS; i++) {
        if (pin->rails[i] != NULL) {
            ibv_dereg_mr(pin->rails[i]);
        }
    }
}

xyz_pin_t *xyz_memory_pin(xyz_verbs_t *verbs, unsigned rail, void *base, size_t length,
                          unsigned access)
{
    const xyz_engine_t *engine = verbs->engine;
    if (engine->config.rendezvous == XYZ_RENDEZVOUS_COPY) {
        return NULL;
    }
    verbs->pin_rail = rail;
    xyz_pin_t *pin =
        engine->host.pin(engine->host.context, &verbs->registrar, base, length, access);
    if (pin != NULL && pin->rails[rail] == NULL && !register_with(verbs, pin, rail)) {
        xyz_memory_unpin(verbs, pin);
        return NULL;
    }
    return pin;
}

void xyz_memory_unpin(xyz_verbs_t *verbs, xyz_pin_t *pin)
{
    verbs->engine->host.unpin(verbs->engine->host.context, pin);
}

/* A bit for each rail that RDMA on a region is likely to take. */
static unsigned likely_rails(xyz_verbs_t *verbs, xyz_endpoint_t *endpoint)
{
    const xyz_counters_t *counters = &verbs->engine->counters;
    xyz_path_t *paths[XYZ_RAILS];
    unsigned rails = 0;
    if (endpoint != NULL) {
        for (size_t count = xyz_stripes(endpoint, paths); count != 0; count--) {
            rails |= 1U << xyz_path_rail(paths[count - 1])->index;
        }
    } else if (counters->srq_peers + counters->rc_peers + counters->xrc_peers != 0) {
        for (unsigned i = 0; i < verbs->network.rail_count; i++) {
            rails |= (unsigned)(i == 0 || verbs->network.rails[i].is_used) << i;
        }
    }
    return rails;
}

static void pin_region(xyz_transport_t *transport, xyz_region_t *region, const xyz_peer_t *user)
{
    xyz_verbs_t *verbs = xyz_verbs_of(transport);
    size_t length = region->buffer.length;
    bool is_cheap = length >= XYZ_RDMA_FROM &&
                    length <= verbs->network.budget.user_bytes / 2 - verbs->region_bytes;
    xyz_endpoint_t *endpoint =
        is_cheap && user != NULL ? xyz_endpoint_wake(verbs, (xyz_peer_t *)user) : NULL;
    size_t kernel_piece = endpoint != NULL ? xyz_endpoint_kernel_piece(endpoint) : 0;
    if (kernel_piece != 0) { /* a longer region's keys are leased piece by piece */
        if (length <= kernel_piece &&
            xyz_endpoint_kernel_lease(endpoint, region->buffer.base, length, region->access,
                                      &region->kernel_handle, region->handle.remote_keys)) {
            region->handle.flags |= XYZ_HANDLE_KERNEL;
            verbs->region_bytes += length;
        }
        return;
    }
    unsigned rails = is_cheap ? likely_rails(verbs, endpoint) : 0;
    if (rails != 0) {
        region->pin = xyz_memory_pin(verbs, (unsigned)__builtin_ctz(rails), region->buffer.base,
                                     length, region->access);
    }
    if (region->pin == NULL) {
        return;
    }
    verbs->region_bytes += length;
    for (unsigned i = 0; i < XYZ_RAILS; i++) {
        if (region->pin->rails[i] != NULL ||
            ((rails >> i & 1) && register_with(verbs, region->pin, i))) {
            region->handle.remote_keys[i] = xyz_pin_on(region->pin, i)->rkey;
            region->handle.flags |= XYZ_HANDLE_KEYED << i;
        }
    }
}

static void unpin_region(xyz_transport_t *transport, xyz_region_t *region)
{
    xyz_verbs_t *verbs = xyz_verbs_of(transport);
    verbs->region_bytes -= region->buffer.length;
    if (region->pin != NULL) {
        xyz_memory_unpin(verbs, region->pin);
    } else {
        xyz_kernel_take_back(&verbs->kernel, region->kernel_handle);
    }
}

void xyz_memory_open(xyz_verbs_t *verbs)
{
    verbs->registrar = (xyz_registrar_t){.add = add, .remove = remove_pin};
    verbs->transport.pin_region = pin_region;
    verbs->transport.unpin_region = unpin_region;
}
