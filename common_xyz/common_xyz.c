#include "common_xyz/common_xyz_private.h"

static xyz_engine_t *engine;
static unsigned users;

xyz_engine_t *mca_common_xyz_engine(void)
{
    return engine;
}

xyz_engine_t *mca_common_xyz_acquire(const char *component)
{
    mca_common_xyz_gpu_start(strcmp(component, "mtl") == 0);
    if (users++ != 0) {
        return engine;
    }
    xyz_config_t config;
    mca_common_xyz_check_names();
    mca_common_xyz_read_config(component, &config);
    xyz_host_t host = {.lookup = mca_common_xyz_lookup,
                       .tell = mca_common_xyz_tell,
                       .log = mca_common_xyz_log,
                       .pack = mca_common_xyz_pack,
                       .unpack = mca_common_xyz_unpack,
                       .pin = mca_common_xyz_pin,
                       .unpin = mca_common_xyz_unpin,
                       .unpin_all = mca_common_xyz_unpin_all,
                       .caches = mca_common_xyz_caches,
                       .distance = mca_common_xyz_device_distance,
                       .name = mca_common_xyz_name(opal_proc_local_get()),
                       .node_name = opal_process_info.nodename,
                       .node_rank = (unsigned)opal_process_info.my_local_rank,
                       .node_ranks = (unsigned)opal_process_info.num_local_peers + 1,
                       .job_ranks = mca_common_xyz_job_ranks(),
                       .job_folder = mca_common_xyz_job_folder(),
                       .crowded = mca_common_xyz_is_crowded(),
                       .keeps_cpu = mca_common_xyz_must_not_yield(),
                       .threads = &opal_uses_threads};
    engine = xyz_engine_create(&host, &config);
    if (engine->parts[XYZ_PART_VERBS] != NULL && config.rendezvous != XYZ_RENDEZVOUS_COPY) {
        mca_common_xyz_rcache_open();
    }
    mca_common_xyz_check_report_file(engine);
    mca_common_xyz_hold_pmix();
    mca_common_xyz_publish(&engine->address);
    mca_common_xyz_progress_start(engine);
    mca_common_xyz_dump_start(engine);
    mca_common_xyz_evidence_start(engine);
    return engine;
}

void mca_common_xyz_flush(const opal_proc_t *proc)
{
    xyz_engine_flush(engine, mca_common_xyz_name(proc));
}

void mca_common_xyz_release(void)
{
    xyz_helper_stop(engine); /* the component is about to free its requests */
    if (--users != 0) {
        return;
    }
    mca_common_xyz_progress_stop();
    xyz_engine_drain(engine);
    mca_common_xyz_dump_stop();
    mca_common_xyz_file_summary(engine);
    mca_common_xyz_evidence_stop();
    mca_common_xyz_print_report(engine, NULL);
    xyz_engine_destroy(engine);
    engine = NULL;
    mca_common_xyz_release_pmix();
}
