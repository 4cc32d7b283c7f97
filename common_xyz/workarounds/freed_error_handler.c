/* Open MPI frees a failed request before it asks the request's communicator for its error handler.
 * If the program has freed the communicator, that is gone by then. So those of the latest failed
 * receives are kept.
 *
 * Needed by every version. Built into the MTL. */
#include "mtl_xyz/mtl_xyz.h"

void mca_mtl_xyz_keep_for_handler(ompi_communicator_t *comm)
{
    ompi_communicator_t **kept = mca_mtl_xyz.failed;
    ompi_communicator_t *oldest = NULL;
    size_t at = 0;
    if (mca_mtl_xyz.engine == NULL || !mca_common_xyz_keeps_communicators()) {
        return;
    }
    xyz_lock(mca_mtl_xyz.engine);
    while (at < MCA_MTL_XYZ_FAILED_MAX && kept[at] != comm) {
        at++;
    }
    if (at == MCA_MTL_XYZ_FAILED_MAX) {
        OBJ_RETAIN(comm);
        oldest = kept[--at];
    }
    memmove(kept + 1, kept, at * sizeof(ompi_communicator_t *));
    kept[0] = comm;
    xyz_unlock(mca_mtl_xyz.engine);
    if (oldest != NULL) {
        OBJ_RELEASE(oldest);
    }
}
