/* Driving the engine from Open MPI's progress loop, and what a rank does when nothing happens. */
#include "common_xyz/common_xyz_private.h"
#include "opal/mca/base/mca_base_var.h"

/* Ranks may share CPUs without Open MPI knowing, so a long wait offers the CPU now and then. */
#define IDLE_POLLS_BEFORE_YIELD 2048
#define CROWDED_POLLS_BEFORE_YIELD 8

/* Open MPI does not say whether its caller waits or only tests. Polls that follow each other
 * closely, for long, are a wait. Sleeps are short at first, for what other components are to do. */
#define POLL_GAP_NANOSECONDS 20000
#define SPIN_NANOSECONDS 100000
#define LONGEST_SLEEP_MICROSECONDS 10000

static xyz_engine_t *engine;
static unsigned idle_polls_allowed;

/* These are only hints, so threads may lose each other's writes. */
static _Atomic unsigned idle_polls;
static _Atomic uint64_t last_poll;
static _Atomic uint64_t idle_since;

#define GET(hint) atomic_load_explicit(&(hint), memory_order_relaxed)
#define SET(hint, value) atomic_store_explicit(&(hint), value, memory_order_relaxed)

static int spin(void)
{
    unsigned events = xyz_engine_progress(engine);
    unsigned idle = events != 0 ? 0 : GET(idle_polls) + 1;
    if (XYZ_UNLIKELY(idle >= idle_polls_allowed || (events == 0 && GET(engine->awaits_turn)))) {
        idle = 0;
        xyz_engine_idle(engine);
    }
    SET(idle_polls, idle);
    return (int)events;
}

static int spin_then_sleep(void)
{
    uint64_t now = xyz_nanoseconds();
    if (now - GET(last_poll) > POLL_GAP_NANOSECONDS) {
        SET(idle_since, now);
    }
    uint64_t idle = now - xyz_min(GET(idle_since), now);
    int events = spin();
    if (events == 0 && idle >= SPIN_NANOSECONDS) {
        xyz_engine_idle(engine);
        events = (int)xyz_engine_sleep(engine,
                                       (unsigned)xyz_min(idle / 1000, LONGEST_SLEEP_MICROSECONDS));
    }
    now = xyz_nanoseconds();
    SET(last_poll, now);
    if (events != 0) {
        SET(idle_since, now);
    }
    return events;
}

/* Open MPI's default is not to yield, but only a user who says so means it. */
bool mca_common_xyz_must_not_yield(void)
{
    const bool *yields = NULL;
    mca_base_var_source_t source = MCA_BASE_VAR_SOURCE_DEFAULT;
    mca_base_var_get_value(mca_base_var_find("ompi", "mpi", NULL, "yield_when_idle"), &yields,
                           &source, NULL);
    return source != MCA_BASE_VAR_SOURCE_DEFAULT && yields != NULL && !*yields;
}

void mca_common_xyz_progress_start(xyz_engine_t *running)
{
    engine = running;
    idle_polls_allowed =
        engine->host.crowded ? CROWDED_POLLS_BEFORE_YIELD : IDLE_POLLS_BEFORE_YIELD;
    opal_progress_register(engine->config.sleeps ? spin_then_sleep : spin);
}

void mca_common_xyz_progress_stop(void)
{
    opal_progress_unregister(engine->config.sleeps ? spin_then_sleep : spin);
}
