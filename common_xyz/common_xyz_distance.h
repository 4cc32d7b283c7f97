/* How near a device is to a rank. It needs only hwloc, so it is tested on invented machines. */
#ifndef COMMON_XYZ_DISTANCE_H
#define COMMON_XYZ_DISTANCE_H

#include "opal_config.h"

#include "opal/mca/hwloc/hwloc-internal.h"

/* Zero if the rank may run on CPUs that are local to the device; else more, the further it is. */
unsigned mca_common_xyz_distance(hwloc_topology_t topology, hwloc_const_cpuset_t rank,
                                 hwloc_const_cpuset_t device);

#endif
