#include "common_xyz/common_xyz_private.h"
#include "engine/core/report.h"
#include "engine/tagged/tagged.h"

#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

/* Ranks may share CPUs without Open MPI knowing, so a long wait offers the CPU now and then. */
#define IDLE_POLLS_BEFORE_YIELD 2048

static xyz_engine_t *engine;
static unsigned users;
static unsigned idle_polls_allowed;

static int progress(void)
{
    static _Atomic unsigned idle_polls; /* only a hint, so threads may lose each other's counts */
    unsigned events = xyz_engine_progress(engine);
    unsigned idle = events != 0 ? 0 : atomic_load_explicit(&idle_polls, memory_order_relaxed) + 1;
    if (XYZ_UNLIKELY(idle >= idle_polls_allowed)) {
        idle = 0;
        sched_yield();
    }
    atomic_store_explicit(&idle_polls, idle, memory_order_relaxed);
    return (int)events;
}

xyz_engine_t *mca_common_xyz_engine(void)
{
    return engine;
}

xyz_engine_t *mca_common_xyz_acquire(const char *component)
{
    if (users++ != 0) {
        return engine;
    }
    xyz_config_t config;
    mca_common_xyz_read_config(component, &config);
    xyz_host_t host = {.lookup = mca_common_xyz_lookup,
                       .fail = mca_common_xyz_fail,
                       .pack = mca_common_xyz_pack,
                       .unpack = mca_common_xyz_unpack,
                       .pin = mca_common_xyz_pin,
                       .unpin = mca_common_xyz_unpin,
                       .unpin_all = mca_common_xyz_unpin_all,
                       .distance = mca_common_xyz_device_distance,
                       .name = mca_common_xyz_name(opal_proc_local_get()),
                       .node_name = opal_process_info.nodename,
                       .node_rank = (unsigned)opal_process_info.my_local_rank,
                       .node_ranks = (unsigned)opal_process_info.num_local_peers + 1,
                       .crowded = mca_common_xyz_is_crowded(),
                       .threads = &opal_uses_threads};
    engine = xyz_engine_create(&host, &config);
    if (engine->verbs != NULL && config.rendezvous != XYZ_RENDEZVOUS_COPY) {
        mca_common_xyz_rcache_open();
    }
    mca_common_xyz_publish(&engine->address);
    idle_polls_allowed = host.crowded ? 8 : IDLE_POLLS_BEFORE_YIELD;
    opal_progress_register(progress);
    return engine;
}

void mca_common_xyz_flush(const opal_proc_t *proc)
{
    xyz_engine_flush(engine, mca_common_xyz_name(proc));
}

/* In one write, so that ranks' reports do not mingle. */
static void report(void)
{
    xyz_fact_t facts[] = {{"component", engine->tagged != NULL ? "mtl" : "btl"},
                          {"registration_cache", mca_common_xyz_rcache_is_on() ? "on" : "off"}};
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (out != NULL) {
        xyz_report_write(engine, facts, XYZ_COUNT(facts), out);
        fclose(out);
        fwrite(text, 1, length, stderr);
        free(text);
    }
}

void mca_common_xyz_release(void)
{
    if (--users != 0) {
        return;
    }
    opal_progress_unregister(progress);
    xyz_engine_drain(engine);
    if (engine->config.report != XYZ_REPORT_NONE) {
        report();
    }
    if (engine->tagged != NULL) {
        xyz_tagged_close(engine);
    }
    xyz_engine_destroy(engine);
    engine = NULL;
}
