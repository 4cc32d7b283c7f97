/* What the MTL needs of Open MPI's upper layer. Differences between versions end here. */
#ifndef COMMON_XYZ_COMPAT_MTL_H
#define COMMON_XYZ_COMPAT_MTL_H

#include "ompi_config.h"

#include "common_xyz/common_xyz_compat.h"
#include "ompi/communicator/communicator.h"
#include "ompi/mca/mtl/mtl.h"
#include "ompi/message/message.h"

static inline uint32_t mca_common_xyz_context(const ompi_communicator_t *comm)
{
    return comm->c_contextid;
}

#endif
