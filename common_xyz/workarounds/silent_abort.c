/* No component is told of MPI_Abort, of a fatal error or of a crash. All three call a function
 * that does nothing unless opal_abort_delay is set, so Open MPI's own patcher replaces that one.
 *
 * Needed by every version. */
#include "common_xyz/common_xyz_private.h"
#include "opal/mca/patcher/base/base.h"
#include "opal/runtime/opal_params.h"
#include "opal/util/error.h"

void mca_common_xyz_watch_aborts(void (*on_abort)(void))
{
    static opal_list_item_t *patch;
    if (opal_abort_delay != 0 || patch != NULL) {
        return;
    }
    if (opal_patcher->patch_address == NULL &&
        mca_base_framework_open(&opal_patcher_base_framework, 0) == OPAL_SUCCESS) {
        opal_patcher_base_select();
    }
    if (opal_patcher->patch_address != NULL &&
        opal_patcher->patch_address((uintptr_t)opal_delay_abort, (uintptr_t)on_abort) ==
            OPAL_SUCCESS) {
        /* Or it would be undone as soon as some component closes the memory hooks. */
        patch = opal_list_remove_last(&opal_patcher->patch_list);
    }
}
