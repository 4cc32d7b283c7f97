#include "engine/core/region.h"

#include "engine/base/memcheck.h"

void xyz_region_open_keyless(xyz_engine_t *engine, xyz_region_t *region, const xyz_buffer_t *buffer,
                             unsigned access, xyz_peer_t *user)
{
    *region = (xyz_region_t){
        .handle = {.id = xyz_id_add(engine, XYZ_ID_REGION, region),
                   .base = (uintptr_t)buffer->base,
                   .length = buffer->length,
                   .flags = buffer->layout != NULL ? XYZ_HANDLE_PACKED : 0},
        .buffer = *buffer,
        .access = access,
        .reader = access & XYZ_ACCESS_REMOTE_READ ? user : NULL,
    };
    if (region->reader != NULL) {
        region->reader->open_regions++;
    }
    if (user == NULL && (access & XYZ_ACCESS_REMOTE_WRITE)) { /* a put may come at any time */
        xyz_memcheck_define(buffer->base, buffer->length);
    }
}

void xyz_region_add_keys(xyz_engine_t *engine, xyz_region_t *region, xyz_peer_t *user)
{
    if (region->keyed_by != NULL || region->buffer.layout != NULL ||
        !(region->access & XYZ_ACCESS_REMOTE_READ)) {
        return;
    }
    XYZ_EACH_PART (part, engine) {
        if (part->open_region != NULL && part->open_region(part, region, user)) {
            region->keyed_by = part;
            return;
        }
    }
}

void xyz_region_open(xyz_engine_t *engine, xyz_region_t *region, const xyz_buffer_t *buffer,
                     unsigned access, xyz_peer_t *user)
{
    xyz_region_open_keyless(engine, region, buffer, access, user);
    xyz_region_add_keys(engine, region, user);
}

void xyz_region_close(xyz_engine_t *engine, xyz_region_t *region)
{
    if (region->keyed_by != NULL) {
        region->keyed_by->close_region(region->keyed_by, region);
    }
    if (region->reader != NULL) {
        region->reader->open_regions--;
    }
    xyz_ids_remove(&engine->ids, region->handle.id);
}

xyz_region_t *xyz_region_check(const xyz_peer_t *peer, xyz_id_t id, uint64_t offset,
                               uint64_t length, unsigned access)
{
    xyz_region_t *region = xyz_peer_object(peer, XYZ_ID_REGION, id);
    if (!xyz_within(offset, length, 0, region->buffer.length) || (access & ~region->access) != 0) {
        xyz_peer_fail_packet(peer, "an access outside the memory that was opened to it");
    }
    return region;
}
