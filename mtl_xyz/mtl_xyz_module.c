/* The module's limits, peers and life cycle. */
#include "mtl_xyz.h"

#include <limits.h>

mca_mtl_xyz_module_t mca_mtl_xyz;
mca_mtl_xyz_destination_t mca_mtl_xyz_destinations[256];

/* Neighbours are attached now, while they are sure to be there; the others on first use. */
static int add_procs(mca_mtl_base_module_t *mtl, size_t count, struct ompi_proc_t **procs)
{
    (void)mtl;
    mca_common_xyz_check_ports(false);
    if (!mca_mtl_xyz.has_patched_pml) { /* each wraps the one before */
        mca_mtl_xyz.has_patched_pml = true;
        mca_mtl_xyz_take_persistent_sends();
        mca_common_xyz_take_bsend_init();
        mca_mtl_xyz_take_receive_requests();
        mca_mtl_xyz_take_plain_calls();
        mca_common_xyz_watch_disconnects();
        mca_common_xyz_take_type_commit();
        xyz_helper_start(mca_mtl_xyz.engine);
    }
    xyz_lock(mca_mtl_xyz.engine);
    for (size_t i = 0; i < count; i++) {
        if (OPAL_PROC_ON_LOCAL_NODE(procs[i]->super.proc_flags)) {
            xyz_peer_require(mca_mtl_xyz.engine, mca_common_xyz_name(&procs[i]->super));
        }
    }
    xyz_unlock(mca_mtl_xyz.engine);
    return OMPI_SUCCESS;
}

static int del_procs(mca_mtl_base_module_t *mtl, size_t count, struct ompi_proc_t **procs)
{
    (void)mtl;
    for (size_t i = 0; i < count; i++) {
        mca_common_xyz_flush(&procs[i]->super);
    }
    return OMPI_SUCCESS;
}

/* A message for the context's last communicator may have come since that was freed. */
static int add_comm(mca_mtl_base_module_t *mtl, struct ompi_communicator_t *comm)
{
    (void)mtl;
    if (!mca_common_xyz_may_be_in_use(comm)) {
        xyz_lock(mca_mtl_xyz.engine);
        xyz_tagged_drop_context(mca_mtl_xyz.engine, mca_common_xyz_context(comm));
        xyz_unlock(mca_mtl_xyz.engine);
    }
    return OMPI_SUCCESS;
}

/* The next communicator may get the same address, and the same context. */
static int del_comm(mca_mtl_base_module_t *mtl, struct ompi_communicator_t *comm)
{
    (void)mtl;
    xyz_lock(mca_mtl_xyz.engine);
    xyz_tagged_drop_context(mca_mtl_xyz.engine, mca_common_xyz_context(comm));
    for (size_t i = 0; i < XYZ_COUNT(mca_mtl_xyz_destinations); i++) {
        if (mca_mtl_xyz_destinations[i].comm == comm) {
            mca_mtl_xyz_destinations[i].comm = NULL;
        }
    }
    xyz_unlock(mca_mtl_xyz.engine);
    return OMPI_SUCCESS;
}

static int cancel(mca_mtl_base_module_t *mtl, mca_mtl_request_t *base, int flag)
{
    (void)mtl, (void)flag;
    mca_mtl_xyz_request_t *request = (mca_mtl_xyz_request_t *)base;
    xyz_engine_t *engine = mca_mtl_xyz.engine;
    /* A persistent request that was never started, or a send that went at once, has no state. */
    if (base->ompi_req->req_state != OMPI_REQUEST_ACTIVE || REQUEST_COMPLETE(base->ompi_req)) {
        return OMPI_SUCCESS;
    }
    if (request->is_send && xyz_peer_is_self(request->send.peer)) {
        xyz_engine_flush(engine, engine->host.name);
    }
    xyz_lock(engine);
    bool is_cancelled = request->is_send ? xyz_tagged_cancel_send(&request->send)
                                         : xyz_tagged_cancel_receive(engine, &request->receive);
    xyz_unlock(engine);
    if (is_cancelled) {
        xyz_done_t *done = request->is_send ? &request->send.done : &request->receive.done;
        done->run(done);
    }
    return OMPI_SUCCESS;
}

static int finalize(mca_mtl_base_module_t *mtl)
{
    (void)mtl;
    if (mca_mtl_xyz.engine != NULL) {
        mca_mtl_xyz.engine = NULL;
        mca_common_xyz_release();
        mca_mtl_xyz_free_spares();
    }
    return OMPI_SUCCESS;
}

void mca_mtl_xyz_open(xyz_engine_t *engine)
{
    mca_mtl_xyz = (mca_mtl_xyz_module_t){.engine = engine};
    memset(mca_mtl_xyz_destinations, 0, sizeof(mca_mtl_xyz_destinations));
    mca_mtl_xyz.super = (mca_mtl_base_module_t){
        .mtl_max_contextid = INT_MAX,
        .mtl_max_tag = INT_MAX,
        .mtl_request_size = sizeof(mca_mtl_xyz_request_t) - sizeof(mca_mtl_request_t),
        .mtl_flags = MCA_COMMON_XYZ_MTL_FLAGS,
        .mtl_add_procs = add_procs,
        .mtl_del_procs = del_procs,
        .mtl_finalize = finalize,
        .mtl_cancel = cancel,
        .mtl_add_comm = add_comm,
        .mtl_del_comm = del_comm,
    };
    mca_mtl_xyz_open_sends(&mca_mtl_xyz.super);
    mca_mtl_xyz_open_receives(&mca_mtl_xyz.super);
    xyz_tagged_open(engine);
}
