/* Keys that a region's owner leases for one piece of a transfer. */
#ifndef XYZ_VERBS_RDMA_LEASE_H
#define XYZ_VERBS_RDMA_LEASE_H

#include "engine/transport/verbs/endpoint/endpoint.h"

#define XYZ_KERNEL_RAIL XYZ_RAILS /* in a request: the key is for the kernel module */

typedef struct {
    xyz_id_t piece;
    xyz_id_t region;
    uint64_t offset;
    uint64_t length;
    uint32_t is_put;
    uint32_t rail;
} xyz_key_request_t;

typedef struct {
    xyz_id_t piece;
    xyz_id_t lease; /* 0: refused */
    uint64_t remote_key;
} xyz_key_reply_t;

void xyz_leases_open(xyz_engine_t *engine);

#endif
