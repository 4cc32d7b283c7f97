/* osc/sm obeys alloc_shared_noncontig, but does not subscribe to it, so MPI_Win_get_info leaves it
 * out.
 *
 * Needed in Open MPI 5.0. Built into the one-sided component. */
#include "osc_xyz/osc_xyz.h"

void mca_osc_xyz_keep_shared_hint(ompi_win_t *win)
{
    if (OMPI_MAJOR_VERSION >= 5) {
        mca_osc_xyz_keep_hint(win, "alloc_shared_noncontig", "false");
    }
}
