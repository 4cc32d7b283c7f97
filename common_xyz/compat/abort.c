/* Asks the launcher to end the whole job. */
#include "common_xyz/common_xyz_private.h"

#if OPAL_MAJOR_VERSION >= 5
#include "opal/mca/pmix/pmix-internal.h"
#define ABORT(status, text) PMIx_Abort(status, text, NULL, 0)
#else
#include "opal/mca/pmix/pmix.h"
#define ABORT(status, text) opal_pmix.abort(status, text, NULL)
#endif

void mca_common_xyz_abort_job(void)
{
    ABORT(1, "xyz cannot go on");
}
