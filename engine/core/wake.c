#include "engine/core/wake.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

void xyz_helper_wake(_Atomic uint32_t *helper_word, uint32_t why)
{
    if (atomic_fetch_or(helper_word, why) == 0) {
        syscall(SYS_futex, helper_word, FUTEX_WAKE, 1);
    }
}
