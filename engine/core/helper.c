#include "engine/core/helper.h"

#include "engine/base/system.h"
#include "engine/core/progress.h"
#include "engine/core/sleep.h"
#include "engine/core/wake.h"

#include <linux/futex.h>
#include <linux/membarrier.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* In microseconds. Naps double while nothing comes of them. */
#define SHORTEST_NAP 25
#define FIRST_LOOK 1000
#define LONGEST_NAP 4000
#define LINGER 50 /* after an event, since the peer's next step takes less than a waking */

/* A program that keeps starting things would otherwise pay for arming the timer each time. */
#define IDLE_LOOKS 8

typedef struct xyz_helper {
    xyz_engine_t *engine;
    pthread_t thread;
    bool is_called;
    unsigned nap;
    unsigned idle_looks; /* at a program that polls and has nothing under way */
} xyz_helper_t;

static uint32_t sleep_for(_Atomic uint32_t *word, unsigned microseconds)
{
    struct timespec most = {microseconds / 1000000, microseconds % 1000000 * 1000L};
    syscall(SYS_futex, word, FUTEX_WAIT, 0, microseconds != XYZ_FOREVER ? &most : NULL);
    return atomic_exchange(word, 0);
}

static unsigned nap_longer(xyz_helper_t *helper)
{
    helper->nap = (unsigned)xyz_min(xyz_max(2 * (size_t)helper->nap, SHORTEST_NAP), LONGEST_NAP);
    return helper->nap;
}

static bool must_leave(const xyz_engine_t *engine)
{
    return atomic_load(&engine->locked) || !xyz_engine_can_serve(engine) ||
           (*engine->helper_word & XYZ_HELPER_STOPPED);
}

/* While the program polls, it reads what comes next itself, and no arrival need wake us. */
static void serve(xyz_helper_t *helper, bool has_polled)
{
    xyz_engine_t *engine = helper->engine;
    for (uint64_t until = 0; !must_leave(engine);) {
        bool is_last = xyz_nanoseconds() >= until;
        if (is_last && !has_polled) {
            xyz_engine_arm(engine);
        }
        if (xyz_engine_serve(engine) != 0) {
            until = xyz_nanoseconds() + LINGER * 1000UL;
            helper->nap = 0;
        } else if (is_last) {
            helper->is_called = false;
            return;
        }
    }
}

/* Returns how long to sleep. */
static unsigned look(xyz_helper_t *helper)
{
    xyz_engine_t *engine = helper->engine;
    bool has_polled = atomic_exchange(&engine->has_polled, false);
    if (!xyz_helper_try_lock(engine)) {
        return nap_longer(helper);
    }
    engine->is_helper_armed = true;
    engine->counters.helper_wakes++;
    if (engine->sleepers != 0) { /* the program is asleep in MPI, and must see what has come */
        xyz_wake(engine->wake_word);
        helper->is_called = false;
        has_polled = true;
    } else if (helper->is_called || !has_polled) {
        serve(helper, has_polled);
    }
    xyz_engine_nudge(engine);
    unsigned patience = helper->is_called ? 0 : xyz_engine_patience(engine);
    unsigned nap = nap_longer(helper);
    helper->idle_looks = patience == XYZ_FOREVER ? helper->idle_looks + 1 : 0;
    if (patience != XYZ_FOREVER) {
        nap = (unsigned)xyz_max(nap, patience);
    } else if (has_polled && helper->idle_looks < IDLE_LOOKS) {
        nap = LONGEST_NAP;
    } else {
        nap = XYZ_FOREVER;
        engine->is_helper_armed = false;
    }
    xyz_helper_unlock(engine);
    return has_polled && !helper->is_called ? (unsigned)xyz_max(nap, FIRST_LOOK) : nap;
}

static void *run(void *argument)
{
    xyz_helper_t *helper = argument;
    xyz_engine_t *engine = helper->engine;

    /* This takes milliseconds. Without it, the fence does nothing, and only a real lock is safe. */
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) != 0 &&
        !*engine->host.threads) {
        return NULL;
    }
    for (unsigned nap = FIRST_LOOK;;) {
        uint32_t why = sleep_for(engine->helper_word, nap);
        if (why & XYZ_HELPER_STOPPED) {
            return NULL;
        }
        if (why & XYZ_HELPER_CALLED) {
            helper->is_called = true;
            helper->nap = 0;
        }
        if (why == XYZ_HELPER_ARMED) {
            atomic_store(&engine->has_polled, false);
            helper->idle_looks = 0;
            nap = helper->nap = FIRST_LOOK;
        } else {
            nap = look(helper);
        }
    }
}

void xyz_helper_start(xyz_engine_t *engine)
{
    static const bool always = true;
    if (engine->helper != NULL || !engine->config.has_helper) {
        return;
    }
    long commands = syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0);
    if (commands < 0 || !(commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
        engine->host.threads = &always;
    }
    engine->helper = xyz_alloc_zeros(engine, sizeof(*engine->helper));
    engine->helper->engine = engine;
    int error = xyz_thread_start(&engine->helper->thread, "xyz-helper", run, engine->helper);
    if (error != 0) {
        XYZ_FAIL(engine, "no helper", engine->address.host, strerror(error));
    }
}

void xyz_helper_stop(xyz_engine_t *engine)
{
    if (engine->helper != NULL) {
        xyz_helper_wake(engine->helper_word, XYZ_HELPER_STOPPED);
        pthread_join(engine->helper->thread, NULL);
        free(engine->helper);
        engine->helper = NULL;
    }
    engine->is_helper_armed = true;
}
