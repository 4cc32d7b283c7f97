/* coll/han makes its inner communicators in its first collective. If a rank dies meanwhile, it goes
 * on, and crashes or returns wrong sums with MPI_SUCCESS. So with fault tolerance it is not used,
 * unless the user has given it a priority.
 *
 * Needed by 5.0. Built into the BTL. */
#include "common_xyz/workarounds/workarounds.h"

#include "opal/mca/base/mca_base_var.h"

void mca_common_xyz_avoid_han(void)
{
    int *priority = NULL;
    mca_base_var_source_t source = MCA_BASE_VAR_SOURCE_DEFAULT;
    mca_base_var_get_value(mca_base_var_find("ompi", "coll", "han", "priority"), &priority, &source,
                           NULL);
    if (priority != NULL && source == MCA_BASE_VAR_SOURCE_DEFAULT) {
        *priority = -1;
    }
}
