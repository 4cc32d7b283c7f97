/* A rank's name: its job, and its place in that job. */
#ifndef XYZ_BASE_NAME_H
#define XYZ_BASE_NAME_H

#include "engine/base/base.h"

typedef uint64_t xyz_name_t;

static inline xyz_name_t xyz_name(uint32_t job, uint32_t rank)
{
    return (uint64_t)job << 32 | rank;
}

static inline uint32_t xyz_name_job(xyz_name_t name)
{
    return (uint32_t)(name >> 32);
}

static inline uint32_t xyz_name_rank(xyz_name_t name)
{
    return (uint32_t)name;
}

/* A peer of another job may leave at any time. And MPI_Comm_disconnect blocks without progress, so
 * what was sent to such a peer just before must not need resending. */
static inline bool xyz_same_job(xyz_name_t a, xyz_name_t b)
{
    return xyz_name_job(a) == xyz_name_job(b);
}

#endif
