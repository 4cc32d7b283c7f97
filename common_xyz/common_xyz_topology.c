/* What Open MPI's hwloc topology says about this rank. */
#include "common_xyz/common_xyz_distance.h"
#include "common_xyz/common_xyz_private.h"
#include "opal/mca/hwloc/base/base.h"

#include <hwloc/linux.h>
#include <limits.h>
#include <unistd.h>

unsigned mca_common_xyz_device_distance(void *context, const char *device_path)
{
    (void)context;
    char path[PATH_MAX];
    unsigned distance = 0;
    hwloc_cpuset_t rank = hwloc_bitmap_alloc();
    hwloc_cpuset_t device = hwloc_bitmap_alloc();
    snprintf(path, sizeof(path), "%s/device/local_cpus", device_path);
    if (rank != NULL && device != NULL && hwloc_linux_read_path_as_cpumask(path, device) == 0 &&
        opal_hwloc_base_get_topology() == OPAL_SUCCESS &&
        hwloc_get_cpubind(opal_hwloc_topology, rank, HWLOC_CPUBIND_THREAD) == 0) {
        distance = mca_common_xyz_distance(opal_hwloc_topology, rank, device);
    }
    hwloc_bitmap_free(rank);
    hwloc_bitmap_free(device);
    return distance;
}

bool mca_common_xyz_is_crowded(void)
{
    long cpus = opal_hwloc_base_get_topology() == OPAL_SUCCESS
                    ? hwloc_bitmap_weight(hwloc_topology_get_allowed_cpuset(opal_hwloc_topology))
                    : sysconf(_SC_NPROCESSORS_ONLN);
    return (long)opal_process_info.num_local_peers + 1 > cpus;
}
