/* Fault tolerance (ULFM): a lost peer is reported to the PML instead of ending the job, and a peer
 * that Open MPI knows to be dead is ended in the engine. */
#include "btl_xyz.h"

#include "common_xyz/compat/ompi.h"
#include "common_xyz/workarounds/workarounds.h"

typedef struct {
    xyz_done_t done;
    xyz_name_t name;
} report_t;

static mca_btl_base_module_error_cb_fn_t tell_pml;
static _Atomic int known_deaths;

static opal_proc_t *proc_of(xyz_name_t name)
{
    return opal_proc_for_name((opal_process_name_t){xyz_name_job(name), xyz_name_rank(name)});
}

static void report(xyz_done_t *done)
{
    report_t *lost = XYZ_OWNER(done, report_t, done);
    char text[] = "xyz has lost the rank";
    tell_pml(&mca_btl_xyz.super, MCA_BTL_ERROR_FLAGS_NONFATAL, proc_of(lost->name), text);
    free(lost);
}

/* A peer that never could be reached is a fault of the set-up, and needs its message. */
static bool survive(xyz_peer_t *peer)
{
    if (tell_pml == NULL || !peer->reachable) {
        return false;
    }
    report_t *lost = xyz_alloc(peer->engine, sizeof(*lost));
    *lost = (report_t){{.run = report}, peer->name};
    xyz_complete(peer->engine, &lost->done, XYZ_OK);
    return true;
}

static int end_dead_peers(void)
{
    xyz_engine_t *engine = mca_btl_xyz.engine;
    opal_process_name_t dead;
    for (int index = known_deaths; mca_common_xyz_dead_rank(index, &dead); known_deaths = ++index) {
        xyz_lock(engine);
        xyz_peer_t *peer = xyz_map_get(&engine->peers, xyz_name(dead.jobid, dead.vpid));
        if (peer != NULL) {
            xyz_peer_end(peer);
        }
        xyz_unlock(engine);
    }
    return 0;
}

bool mca_btl_xyz_may_call_back(struct mca_btl_base_endpoint_t *endpoint)
{
    if (XYZ_LIKELY(tell_pml == NULL)) {
        return true;
    }
    return mca_common_xyz_is_alive(proc_of(mca_btl_xyz_peer(endpoint)->name));
}

int mca_btl_xyz_register_error(mca_btl_base_module_t *btl, mca_btl_base_module_error_cb_fn_t tell)
{
    (void)btl;
    if (mca_common_xyz_tolerates_faults()) {
        tell_pml = tell;
        mca_common_xyz_survive_with(survive);
    }
    return OPAL_SUCCESS;
}

void mca_btl_xyz_watch_faults(void)
{
    if (mca_common_xyz_tolerates_faults()) {
        mca_common_xyz_avoid_han();
        opal_progress_register(end_dead_peers);
    }
}

void mca_btl_xyz_close_faults(void)
{
    opal_progress_unregister(end_dead_peers);
}
