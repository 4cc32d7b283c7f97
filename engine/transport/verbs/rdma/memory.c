/* Pinning users' memory, within the budget. The host's cache decides what stays pinned. */
#include "engine/transport/verbs/rdma/rdma.h"

#include <errno.h>
#include <stdlib.h>

#define UNCACHED_FROM (512 * XYZ_KIB) /* less is copied sooner than pinned */

/* The helper thread cannot evict from the cache, so some of the budget is kept for single pieces:
 * for four of ours and four of a peer's. */
#define RESERVED_PIECES 8

/* On iWARP, a read's data arrives as writes, so its buffer needs remote write access. */
static bool register_with(xyz_rdma_t *rdma, xyz_pin_t *pin, unsigned index)
{
    const xyz_rail_t *rail = &rdma->network->rails[index];
    unsigned remote_write =
        XYZ_ACCESS_REMOTE_WRITE | (rail->port.gid.fabric == XYZ_IWARP ? XYZ_ACCESS_LOCAL_WRITE : 0);
    unsigned flags =
        (pin->access & (XYZ_ACCESS_LOCAL_WRITE | XYZ_ACCESS_REMOTE_WRITE) ? IBV_ACCESS_LOCAL_WRITE
                                                                          : 0) |
        (pin->access & XYZ_ACCESS_REMOTE_READ ? IBV_ACCESS_REMOTE_READ : 0) |
        (pin->access & remote_write ? IBV_ACCESS_REMOTE_WRITE : 0);
    pin->rails[index] = xyz_register(rail->pd, pin->base, pin->length, flags);
    rdma->part.engine->counters.registrations += pin->rails[index] != NULL;
    return pin->rails[index] != NULL;
}

static xyz_pin_status_t add_beside(xyz_rdma_t *rdma, size_t reserved, void *base, size_t length,
                                   unsigned access, xyz_pin_t *pin)
{
    xyz_counters_t *counters = &rdma->part.engine->counters;
    if (rdma->pinned_bytes + length + reserved * rdma->network->budget.piece >
            rdma->network->budget.user_bytes ||
        rdma->pinned_count + xyz_min(reserved, rdma->pins_max / 2) >= rdma->pins_max) {
        return XYZ_PIN_FULL;
    }
    *pin = (xyz_pin_t){.base = base, .length = length, .access = access};
    if (!register_with(rdma, pin, rdma->pin_rail)) {
        /* bnxt_re says EIO for whatever its firmware refuses, a lack of keys too. */
        return errno == ENOMEM || errno == EAGAIN || errno == ENOSPC || errno == EIO
                   ? XYZ_PIN_FULL
                   : XYZ_PIN_REFUSED;
    }
    rdma->pinned_bytes += length;
    rdma->pinned_count++;
    counters->peak_pinned_bytes = xyz_max(counters->peak_pinned_bytes, rdma->pinned_bytes);
    return XYZ_PIN_OK;
}

static xyz_pin_status_t add(xyz_registrar_t *registrar, void *base, size_t length, unsigned access,
                            xyz_pin_t *pin)
{
    return add_beside(XYZ_OWNER(registrar, xyz_rdma_t, registrar), RESERVED_PIECES, base, length,
                      access, pin);
}

static void remove_pin(xyz_registrar_t *registrar, xyz_pin_t *pin)
{
    xyz_rdma_t *rdma = XYZ_OWNER(registrar, xyz_rdma_t, registrar);
    rdma->pinned_bytes -= pin->length;
    rdma->pinned_count--;
    for (size_t i = 0; i < XYZ_RAILS; i++) {
        if (pin->rails[i] != NULL) {
            ibv_dereg_mr(pin->rails[i]);
        }
    }
}

/* The helper thread may not use the host's cache. */
static xyz_pin_t *pin_uncached(xyz_rdma_t *rdma, size_t reserved, char *base, size_t length,
                               unsigned access)
{
    xyz_pin_t *pin = xyz_alloc(rdma->part.engine, sizeof(*pin));
    if (add_beside(rdma, reserved, base, length, access, pin) != XYZ_PIN_OK) {
        free(pin);
        return NULL;
    }
    pin->is_uncached = true;
    return pin;
}

static xyz_pin_t *pin_outside_reserve(xyz_rdma_t *rdma, unsigned rail, void *base, size_t length,
                                      unsigned access)
{
    xyz_engine_t *engine = rdma->part.engine;
    if (engine->config.rendezvous == XYZ_RENDEZVOUS_COPY) {
        return NULL;
    }
    rdma->pin_rail = rail;
    if (engine->is_serving) {
        return pin_uncached(rdma, RESERVED_PIECES, base, length, access);
    }
    xyz_run_errands(engine);
    xyz_pin_t *pin = engine->host.pin(engine->host.context, &rdma->registrar, base, length, access);
    if (pin != NULL && pin->rails[rail] == NULL && !register_with(rdma, pin, rail)) {
        xyz_memory_unpin(rdma, pin);
        return NULL;
    }
    return pin;
}

xyz_pin_t *xyz_memory_pin_piece(xyz_rdma_t *rdma, unsigned rail, void *base, size_t length,
                                unsigned access)
{
    xyz_pin_t *pin = pin_outside_reserve(rdma, rail, base, length, access);
    return pin != NULL || rdma->part.engine->config.rendezvous == XYZ_RENDEZVOUS_COPY
               ? pin
               : pin_uncached(rdma, 0, base, length, access);
}

typedef struct {
    xyz_errand_t errand;
    xyz_pin_t *pin;
} unpinning_t;

static void unpin_late(xyz_errand_t *errand, xyz_engine_t *engine)
{
    engine->host.unpin(engine->host.context, XYZ_OWNER(errand, unpinning_t, errand)->pin);
    free(errand);
}

void xyz_memory_unpin(xyz_rdma_t *rdma, xyz_pin_t *pin)
{
    xyz_engine_t *engine = rdma->part.engine;
    if (pin->is_uncached) {
        remove_pin(&rdma->registrar, pin);
        free(pin);
    } else if (engine->is_serving) {
        unpinning_t *unpinning = xyz_alloc(engine, sizeof(*unpinning));
        *unpinning = (unpinning_t){{.run = unpin_late}, pin};
        xyz_queue_push(&engine->errands, &unpinning->errand.node);
    } else {
        engine->host.unpin(engine->host.context, pin);
    }
}

static bool has_room_for_whole(const xyz_rdma_t *rdma, size_t length)
{
    return length <= rdma->network->budget.user_bytes / 2 - rdma->region_bytes;
}

bool xyz_memory_pin_transfer(xyz_rdma_t *rdma, xyz_transfer_t *transfer, unsigned rail,
                             bool is_first)
{
    if (is_first && has_room_for_whole(rdma, transfer->length)) {
        transfer->pin = pin_outside_reserve(rdma, rail, transfer->local.base, transfer->length,
                                            transfer->is_put ? 0 : XYZ_ACCESS_LOCAL_WRITE);
        rdma->region_bytes += transfer->pin != NULL ? transfer->length : 0;
    }
    return transfer->pin != NULL &&
           (transfer->pin->rails[rail] != NULL || register_with(rdma, transfer->pin, rail));
}

void xyz_memory_unpin_transfer(xyz_rdma_t *rdma, xyz_transfer_t *transfer)
{
    if (transfer->pin != NULL) {
        rdma->region_bytes -= transfer->length;
        xyz_memory_unpin(rdma, transfer->pin);
    }
}

static bool is_uncached(const xyz_engine_t *engine, const void *base)
{
    return !engine->is_serving && engine->host.caches != NULL &&
           !engine->host.caches(engine->host.context, base);
}

bool xyz_memory_is_reused(xyz_rdma_t *rdma, const void *base)
{
    size_t place = ((uintptr_t)base * 0x9e3779b97f4a7c15U >> 32) % XYZ_SEEN_BITS;
    bool was_seen = rdma->seen[place / 8] >> place % 8 & 1;
    if (!was_seen && ++rdma->seen_count % (XYZ_SEEN_BITS / 32) == 0) {
        memset(rdma->seen, 0, sizeof(rdma->seen));
    }
    rdma->seen[place / 8] |= 1 << place % 8;
    return was_seen && !rdma->part.engine->is_serving && !is_uncached(rdma->part.engine, base);
}

/* A bit for each rail that RDMA on a region is likely to take. */
static unsigned likely_rails(xyz_rdma_t *rdma, xyz_endpoint_t *endpoint)
{
    const xyz_counters_t *counters = &rdma->part.engine->counters;
    xyz_path_t *paths[XYZ_STRIPES];
    unsigned rails = 0;
    if (endpoint != NULL) {
        for (size_t count = xyz_stripes(endpoint, paths); count != 0; count--) {
            rails |= 1U << paths[count - 1]->rail->index;
        }
    } else if (counters->srq_peers + counters->rc_peers + counters->xrc_peers +
                   counters->srd_peers !=
               0) {
        for (unsigned i = 0; i < rdma->network->rail_count; i++) {
            rails |= (unsigned)(i == 0 || rdma->network->rails[i].is_used) << i;
        }
    }
    return rails;
}

static bool lease_from_kernel(xyz_endpoint_t *endpoint, xyz_region_t *region)
{
    if (region->buffer.length > xyz_endpoint_kernel_piece(endpoint) ||
        !xyz_endpoint_kernel_lease(endpoint, region->buffer.base, region->buffer.length,
                                   region->access, &region->kernel_handle,
                                   region->handle.remote_keys)) {
        return false; /* its keys are then leased piece by piece */
    }
    region->handle.flags |= XYZ_HANDLE_KERNEL;
    return true;
}

static bool pin_on_rails(xyz_rdma_t *rdma, xyz_region_t *region, unsigned rails)
{
    region->pin =
        rails != 0 ? pin_outside_reserve(rdma, (unsigned)__builtin_ctz(rails), region->buffer.base,
                                         region->buffer.length, region->access)
                   : NULL;
    for (unsigned i = 0; region->pin != NULL && i < XYZ_RAILS; i++) {
        if (region->pin->rails[i] != NULL ||
            ((rails >> i & 1) && register_with(rdma, region->pin, i))) {
            region->handle.remote_keys[i] = xyz_pin_on(region->pin, i)->rkey;
            region->handle.flags |= XYZ_HANDLE_KEYED << i;
        }
    }
    return region->pin != NULL;
}

static bool open_region(xyz_part_t *part, xyz_region_t *region, xyz_peer_t *user)
{
    xyz_rdma_t *rdma = xyz_rdma_of(part->engine);
    size_t length = region->buffer.length;
    if ((user != NULL && (user->state[XYZ_PART_VERBS] == NULL || user->has_ended)) ||
        length < XYZ_RDMA_FROM || !has_room_for_whole(rdma, length)) {
        return false;
    }
    xyz_endpoint_t *endpoint = user != NULL ? xyz_endpoint_wake(user) : NULL;
    bool by_kernel = endpoint != NULL && xyz_endpoint_kernel_piece(endpoint) != 0;
    bool is_message = user != NULL && region->access == XYZ_ACCESS_REMOTE_READ;
    if (is_message && !by_kernel && length < UNCACHED_FROM &&
        is_uncached(part->engine, region->buffer.base)) {
        region->handle.flags |= XYZ_HANDLE_COPY;
        return false;
    }
    bool has_keys = by_kernel ? lease_from_kernel(endpoint, region)
                              : pin_on_rails(rdma, region, likely_rails(rdma, endpoint));
    rdma->region_bytes += has_keys ? length : 0;
    return has_keys;
}

static void close_region(xyz_part_t *part, xyz_region_t *region)
{
    xyz_rdma_t *rdma = xyz_rdma_of(part->engine);
    rdma->region_bytes -= region->buffer.length;
    if (region->pin != NULL) {
        xyz_memory_unpin(rdma, region->pin);
    } else {
        xyz_kernel_take_back(&rdma->kernel, region->kernel_handle);
    }
}

void xyz_memory_open(xyz_rdma_t *rdma)
{
    rdma->registrar = (xyz_registrar_t){.add = add, .remove = remove_pin};
    rdma->pins_max = XYZ_PINS_MAX;
    for (unsigned i = 0; i < rdma->network->rail_count; i++) {
        rdma->pins_max = xyz_min(rdma->pins_max, rdma->network->rails[i].keys);
    }
    rdma->part.open_region = open_region;
    rdma->part.close_region = close_region;
}
