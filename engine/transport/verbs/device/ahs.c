#include "engine/transport/verbs/device/ahs.h"

#include "engine/base/system.h"

#include <errno.h>
#include <stdlib.h>

xyz_destination_t *xyz_ahs_destination(xyz_ahs_t *ahs, const xyz_route_t *route)
{
    uint64_t key = xyz_hash((uint64_t)route->rail.lid << 8 | route->here, route->gid.bytes,
                            sizeof(route->gid.bytes));
    return xyz_map_ensure(&ahs->destinations, key, sizeof(xyz_destination_t));
}

void xyz_destination_refresh(xyz_destination_t *destination)
{
    if (destination->ah != NULL) {
        destination->ah->destination = NULL;
        destination->ah = NULL;
    }
}

static void destroy(xyz_ahs_t *ahs, xyz_ah_t *ah)
{
    if (ah->destination != NULL) {
        ah->destination->ah = NULL;
    }
    ibv_destroy_ah(ah->handle);
    free(ah);
    ahs->count--;
}

bool xyz_ahs_reserve(xyz_ahs_t *ahs, uint32_t posted, uint32_t completed)
{
    for (xyz_queue_t all = xyz_queue_take(&ahs->all); all.first != NULL;) {
        xyz_ah_t *ah = (xyz_ah_t *)xyz_queue_pop(&all);
        bool is_idle = posted - ah->posted >= posted - completed;
        if (is_idle && (ah->destination == NULL || ahs->count >= ahs->limit)) {
            destroy(ahs, ah);
        } else {
            xyz_queue_push(&ahs->all, &ah->node);
        }
    }
    bool has_room = ahs->count < ahs->limit;
    ahs->count += has_room;
    return has_room;
}

bool xyz_ahs_fill(xyz_ahs_t *ahs, xyz_destination_t *destination, struct ibv_ah *handle, int error,
                  uint32_t completed)
{
    xyz_ah_t *ah = handle != NULL ? malloc(sizeof(*ah)) : NULL;
    destination->is_resolving = false;
    if (ah != NULL) {
        *ah = (xyz_ah_t){{0}, handle, destination, completed, xyz_milliseconds()};
        xyz_queue_push(&ahs->all, &ah->node);
        destination->ah = ah;
        return true;
    }
    if (handle != NULL) {
        ibv_destroy_ah(handle);
    }
    /* Other jobs have more than their share. The latest handle may stay busy, so two are needed. */
    bool is_full = --ahs->count >= 2 && (error == ENOMEM || error == ENOSPC);
    ahs->limit = is_full ? ahs->count : ahs->limit;
    return is_full;
}

void xyz_ahs_close(xyz_ahs_t *ahs)
{
    while (ahs->all.first != NULL) {
        destroy(ahs, (xyz_ah_t *)xyz_queue_pop(&ahs->all));
    }
    xyz_map_clear(&ahs->destinations);
}
