/* The ranks' shares of the summary travel by PMIx as the components close. Open MPI 5.0 has
 * finalized PMIx by then, and forgotten the job's name. PMIx counts its users, so we become one. */
#include "common_xyz/common_xyz_private.h"

#if OPAL_MAJOR_VERSION >= 5
#include "opal/mca/pmix/pmix-internal.h"

static pmix_proc_t self;
static bool is_held;

void mca_common_xyz_hold_pmix(bool holds)
{
    if (holds) {
        is_held = PMIx_Init(&self, NULL, 0) == PMIX_SUCCESS;
    } else if (is_held) {
        PMIx_Finalize(NULL, 0);
        is_held = false;
    }
}

bool mca_common_xyz_get_share(unsigned rank, const char *key, void *data, size_t length)
{
    pmix_proc_t other = self;
    pmix_value_t *value = NULL;
    other.rank = rank;
    if (PMIx_Get(&other, key, NULL, 0, &value) != PMIX_SUCCESS) {
        return false;
    }
    memcpy(data, value->data.bo.bytes, xyz_min(value->data.bo.size, length));
    PMIX_VALUE_RELEASE(value);
    return true;
}

#else

void mca_common_xyz_hold_pmix(bool holds)
{
    (void)holds;
}

bool mca_common_xyz_get_share(unsigned rank, const char *key, void *data, size_t length)
{
    return mca_common_xyz_get(xyz_name(OPAL_PROC_MY_NAME.jobid, rank), key, data, length);
}

#endif
