/* Memory that peers may touch. Opening a region never fails for lack of pinning: its handle names
 * it, and carries an RDMA key only when one was cheap to get. */
#ifndef XYZ_CORE_REGION_H
#define XYZ_CORE_REGION_H

#include "engine/core/lane.h"

enum {
    XYZ_HANDLE_PACKED = 1 << 0, /* not plain memory: only the owner can read it */
    XYZ_HANDLE_KEYED = 1 << 1,  /* shifted by a rail's number: its key covers the whole region */
    XYZ_HANDLE_KERNEL = XYZ_HANDLE_KEYED << XYZ_RAILS, /* instead, the first key is the module's */
    XYZ_HANDLE_COPY = XYZ_HANDLE_KERNEL << 1,          /* copying costs less than pinning it */
};

/* What a peer is given. */
typedef struct {
    xyz_id_t id;
    uint64_t base;
    uint64_t length;
    uint64_t flags;
    uint32_t remote_keys[XYZ_RAILS];
} xyz_handle_t;
XYZ_WIRE_SIZE(xyz_handle_t, 48);

typedef struct xyz_region {
    xyz_handle_t handle;
    xyz_buffer_t buffer;
    unsigned access;    /* XYZ_ACCESS_REMOTE_* */
    xyz_peer_t *reader; /* if there is only one */

    /* The part that gave the handle its keys, or NULL; and what it holds for them. */
    xyz_part_t *keyed_by;
    xyz_pin_t *pin;
    uint64_t kernel_handle;
} xyz_region_t;

/* `user` is the one peer that will get the handle, or NULL for any. */
void xyz_region_open(xyz_engine_t *engine, xyz_region_t *region, const xyz_buffer_t *buffer,
                     unsigned access, xyz_peer_t *user);

/* The same in two steps. The second does nothing once the handle has keys. */
void xyz_region_open_keyless(xyz_engine_t *engine, xyz_region_t *region, const xyz_buffer_t *buffer,
                             unsigned access, xyz_peer_t *user);
void xyz_region_add_keys(xyz_engine_t *engine, xyz_region_t *region, xyz_peer_t *user);

void xyz_region_close(xyz_engine_t *engine, xyz_region_t *region);

/* The region that a peer's request names. Ends the job unless the request is in bounds and allowed.
 */
xyz_region_t *xyz_region_check(const xyz_peer_t *peer, xyz_id_t id, uint64_t offset,
                               uint64_t length, unsigned access);

#endif
