/* BTLs start before the `mtl` parameter exists, and the BTL must know whether that names xyz.
 * Registering it for a moment gives its value, wherever that was set; the framework then registers
 * it anew.
 *
 * Needed by 4.1. */
#include "common_xyz/common_xyz_private.h"
#include "opal/mca/base/mca_base_var.h"

bool mca_common_xyz_is_listed_early(const char *project, const char *framework)
{
    char *value = NULL;
    int index = mca_base_var_register(project, framework, NULL, NULL,
                                      "Default selection set of components for the framework",
                                      MCA_BASE_VAR_TYPE_STRING, NULL, 0, MCA_BASE_VAR_FLAG_SETTABLE,
                                      OPAL_INFO_LVL_2, MCA_BASE_VAR_SCOPE_ALL_EQ, &value);
    bool named = index >= 0 && mca_common_xyz_is_listed(value);
    if (index >= 0) {
        mca_base_var_deregister(index);
    }
    return named;
}
