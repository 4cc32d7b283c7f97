/* Replacing a function of Open MPI's for good, with its own patcher. */
#include "common_xyz/common_xyz.h"
#include "opal/mca/patcher/base/base.h"

#include <sys/mman.h>
#include <unistd.h>

/* The patcher would crash where a policy keeps code from being written. */
static bool may_write_code(uintptr_t address)
{
    void *page = (void *)(address - address % (uintptr_t)getpagesize());
    return mprotect(page, 1, PROT_READ | PROT_WRITE | PROT_EXEC) == 0;
}

void mca_common_xyz_replace_function(uintptr_t original, uintptr_t replacement)
{
    if (opal_patcher->patch_address == NULL &&
        mca_base_framework_open(&opal_patcher_base_framework, 0) == OPAL_SUCCESS) {
        opal_patcher_base_select();
    }
    if (opal_patcher->patch_address != NULL && may_write_code(original) &&
        opal_patcher->patch_address(original, replacement) == OPAL_SUCCESS) {
        /* Or it would be undone as soon as some component closes the memory hooks. */
        opal_list_item_t *patch = opal_list_remove_last(&opal_patcher->patch_list);
        OBJ_RELEASE(patch);
    }
}
