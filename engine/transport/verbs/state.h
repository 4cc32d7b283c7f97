/* The verbs transport as a whole, for this folder's own files. */
#ifndef XYZ_VERBS_STATE_H
#define XYZ_VERBS_STATE_H

#include "engine/transport/verbs/rdma/rdma.h"

typedef struct {
    xyz_endpoints_t endpoints; /* holds the transport's xyz_part_t */
    unsigned ticks;
    bool is_behind; /* the last poll left completions unread */
    bool has_slept;
    uint64_t next_suspicion;
    xyz_rdma_t rdma;
    xyz_service_t service;
    xyz_network_t network;
} xyz_verbs_t;

static inline xyz_verbs_t *xyz_verbs_of(xyz_part_t *part)
{
    return XYZ_OWNER(part, xyz_verbs_t, endpoints.part);
}

/* poll.c */
unsigned xyz_verbs_poll(xyz_part_t *part);
unsigned xyz_verbs_poll_one_rail(xyz_part_t *part);
unsigned xyz_verbs_poll_traced(xyz_part_t *part);
unsigned xyz_verbs_patience(xyz_part_t *part);
void xyz_verbs_arm(xyz_part_t *part);

#endif
