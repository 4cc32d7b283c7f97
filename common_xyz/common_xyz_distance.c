#include "common_xyz/common_xyz_distance.h"

#define LATENCY_MAX 255 /* firmware states it in a byte */

/* The firmware's figure for the nearest pair of memory nodes, or 0 if it gives none. */
static unsigned numa_latency(hwloc_topology_t topology, hwloc_const_cpuset_t rank,
                             hwloc_const_cpuset_t device)
{
    struct hwloc_distances_s *matrix;
    unsigned count = 1;
    if (hwloc_distances_get_by_type(topology, HWLOC_OBJ_NUMANODE, &count, &matrix,
                                    HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0) != 0 ||
        count == 0) {
        return 0;
    }
    hwloc_uint64_t least = LATENCY_MAX;
    for (unsigned from = 0; from < matrix->nbobjs; from++) {
        for (unsigned to = 0; to < matrix->nbobjs; to++) {
            hwloc_uint64_t latency = matrix->values[from * matrix->nbobjs + to];
            if (latency < least && hwloc_bitmap_intersects(matrix->objs[from]->cpuset, rank) &&
                hwloc_bitmap_intersects(matrix->objs[to]->cpuset, device)) {
                least = latency;
            }
        }
    }
    hwloc_distances_release(topology, matrix);
    return (unsigned)least;
}

unsigned mca_common_xyz_distance(hwloc_topology_t topology, hwloc_const_cpuset_t rank,
                                 hwloc_const_cpuset_t device)
{
    unsigned levels = 0;
    if (hwloc_bitmap_intersects(rank, device)) {
        return 0;
    }
    hwloc_obj_t around = hwloc_get_obj_covering_cpuset(topology, rank);
    for (; around != NULL && !hwloc_bitmap_intersects(around->cpuset, device);
         around = around->parent) {
        levels++;
    }
    return 1 + levels * (LATENCY_MAX + 1) + numa_latency(topology, rank, device);
}
