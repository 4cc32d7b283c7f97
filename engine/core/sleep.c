#include "engine/core/sleep.h"

#include "engine/core/progress.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define LAST_POLLS 64
#define THREADS_MICROSECONDS 1000 /* another thread of ours wakes nobody */

unsigned xyz_engine_sleep(xyz_engine_t *engine, unsigned microseconds)
{
    xyz_lock(engine);
    engine->sleepers++;
    atomic_store(engine->wake_word, 1);
    atomic_thread_fence(memory_order_seq_cst);
    xyz_engine_arm(engine);
    microseconds = (unsigned)xyz_min(microseconds, xyz_engine_patience(engine));
    if (*engine->host.threads) {
        microseconds = (unsigned)xyz_min(microseconds, THREADS_MICROSECONDS);
    }
    engine->counters.sleeps += microseconds != 0;
    xyz_unlock(engine);
    unsigned events = xyz_engine_progress(engine);
    if (events == 0 && microseconds != 0) {
        struct timespec most = {microseconds / 1000000, microseconds % 1000000 * 1000L};
        syscall(SYS_futex, engine->wake_word, FUTEX_WAIT, 1, &most);
        events = atomic_load(engine->wake_word) ==
                 0; /* so that the caller looks before it sleeps again */
    }
    xyz_lock(engine);
    if (--engine->sleepers == 0) {
        atomic_store_explicit(engine->wake_word, 0, memory_order_relaxed);
    }
    xyz_unlock(engine);

    /* The helper has left to us whatever came meanwhile, and the program may not poll again. */
    for (unsigned polls = 0; polls < LAST_POLLS && xyz_engine_progress(engine) != 0; polls++) {
        events++;
    }
    return events;
}

void xyz_wake(_Atomic uint32_t *wake_word)
{
    atomic_thread_fence(memory_order_seq_cst);
    if (atomic_load_explicit(wake_word, memory_order_relaxed) != 0 &&
        atomic_exchange(wake_word, 0) != 0) {
        syscall(SYS_futex, wake_word, FUTEX_WAKE, INT_MAX);
    }
}
