/* When MPI starts again after a session, Open MPI's ranks meet in fences. If a rank of the node
 * only then ends the earlier session, PMIx takes it for lost and lets the others pass. They are a
 * fence ahead of it from there on, and the job crashes or hangs. So each first waits until the
 * node's others have published for the new session, which takes no fence.
 *
 * Needed by 5.0 and 6.0. */
#include "common_xyz/common_xyz_private.h"

#if OPAL_MAJOR_VERSION >= 5
#include "opal/mca/pmix/pmix-internal.h"

#include <unistd.h>

#define PAUSE_MICROSECONDS 10000

static bool has_published(const pmix_proc_t *rank, const char *key)
{
    pmix_info_t at_once;
    pmix_value_t *value = NULL;
    PMIx_Info_load(&at_once, PMIX_IMMEDIATE, &(bool){true}, PMIX_BOOL);
    if (PMIx_Get(rank, key, &at_once, 1, &value) != PMIX_SUCCESS) {
        return false;
    }
    PMIX_VALUE_RELEASE(value);
    return true;
}

void mca_common_xyz_await_session_ends(const char *old_key, const char *new_key)
{
    pmix_proc_t *ranks = NULL;
    size_t count = 0;
    PMIx_Commit();
    PMIx_Resolve_peers(NULL, opal_process_info.myprocid.nspace, &ranks, &count);
    for (size_t i = 0; i < count; i++) {
        while (has_published(&ranks[i], old_key) && !has_published(&ranks[i], new_key)) {
            usleep(PAUSE_MICROSECONDS);
        }
    }
    free(ranks);
}

#else

void mca_common_xyz_await_session_ends(const char *old_key, const char *new_key)
{
    (void)old_key, (void)new_key;
}

#endif
