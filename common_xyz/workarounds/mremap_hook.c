/* Open MPI's hook on mremap reports where pages came from, but not the pages that they replace. A
 * registration of those would stay cached. So the hook is replaced, if it is seen to do that.
 *
 * Needed by every version. */
#include "common_xyz/common_xyz_private.h"
#include "opal/mca/patcher/patcher.h"
#include "opal/memoryhooks/memory.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static void *report_mremap(void *from, size_t old_length, size_t new_length, int flags, void *to)
{
    OPAL_PATCHER_BEGIN;
    if (old_length != 0) {
        opal_mem_hooks_release_hook(from, old_length, true);
    }
    if (flags & MREMAP_FIXED) {
        opal_mem_hooks_release_hook(to, new_length, true);
    }
    void *result = (void *)syscall(SYS_mremap, from, old_length, new_length, flags,
                                   flags & MREMAP_FIXED ? to : NULL);
    OPAL_PATCHER_END;
    return result;
}

void mca_common_xyz_replace_mremap_hook(void)
{
    /* Only over Open MPI's hook: another library's is left alone. */
    if (opal_patcher != NULL && opal_patcher->patch_address != NULL &&
        mca_common_xyz_hooks_see_half_of_mremap()) {
        /* By address, since 5.0 will not patch a symbol twice. */
        opal_patcher->patch_address((uintptr_t)dlsym(RTLD_NEXT, "mremap"),
                                    (uintptr_t)report_mremap);
    }
}
