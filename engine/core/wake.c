#include "engine/core/wake.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

void xyz_helper_wake(_Atomic uint32_t *helper_word, uint32_t why)
{
    atomic_fetch_or(helper_word, why);
    syscall(SYS_futex, helper_word, FUTEX_WAKE, 1); /* the last to set a bit may have died since */
}
