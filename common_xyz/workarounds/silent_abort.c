/* No component is told of MPI_Abort, of a fatal error or of a crash. All three call a function
 * that does nothing unless opal_abort_delay is set, so that one is replaced.
 *
 * Needed by every version. */
#include "common_xyz/common_xyz_private.h"
#include "opal/runtime/opal_params.h"
#include "opal/util/error.h"

void mca_common_xyz_watch_aborts(void (*on_abort)(void))
{
    static bool is_replaced;
    if (opal_abort_delay == 0 && !is_replaced) {
        is_replaced = true;
        mca_common_xyz_replace_function((uintptr_t)opal_delay_abort, (uintptr_t)on_abort);
    }
}
