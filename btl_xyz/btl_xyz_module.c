/* The module's limits, peers and life cycle. */
#include "btl_xyz.h"
#include "common_xyz/workarounds/workarounds.h"
#include "opal/mca/btl/base/base.h"
#include "opal/runtime/opal.h"

mca_btl_xyz_module_t mca_btl_xyz;

static int add_procs(mca_btl_base_module_t *btl, size_t count, struct opal_proc_t **procs,
                     struct mca_btl_base_endpoint_t **endpoints, struct opal_bitmap_t *reachable)
{
    (void)btl;
    xyz_engine_t *engine = mca_btl_xyz.engine;
    bool is_optional = mca_common_xyz_has_other_btl() && engine->config.may_fall_back;
    mca_common_xyz_check_ports(mca_common_xyz_has_other_btl());
    if (!mca_btl_xyz.has_patched_pml) {
        mca_btl_xyz.has_patched_pml = true;
        mca_common_xyz_take_bsend_init();
        mca_common_xyz_watch_disconnects();
        mca_common_xyz_take_type_commit();
        xyz_helper_start(engine);
    }
    xyz_lock(engine);
    for (size_t i = 0; i < count; i++) {
        xyz_name_t name = mca_common_xyz_name(procs[i]);
        xyz_peer_t *peer =
            is_optional ? xyz_peer_get(engine, name) : xyz_peer_require(engine, name);
        endpoints[i] = peer->reachable ? (struct mca_btl_base_endpoint_t *)peer : NULL;
        if (peer->reachable && reachable != NULL) {
            opal_bitmap_set_bit(reachable, (int)i);
        }
    }
    xyz_unlock(engine);
    return OPAL_SUCCESS;
}

static int del_procs(mca_btl_base_module_t *btl, size_t count, struct opal_proc_t **procs,
                     struct mca_btl_base_endpoint_t **endpoints)
{
    (void)btl, (void)endpoints;
    for (size_t i = 0; i < count; i++) {
        mca_common_xyz_flush(procs[i]);
    }
    return OPAL_SUCCESS;
}

static int finalize(mca_btl_base_module_t *btl)
{
    (void)btl;
    mca_btl_xyz_close_faults();
    mca_common_xyz_release();
    OBJ_DESTRUCT(&mca_btl_xyz.short_descriptors);
    OBJ_DESTRUCT(&mca_btl_xyz.long_descriptors);
    OBJ_DESTRUCT(&mca_btl_xyz.operations);
    return OPAL_SUCCESS;
}

void mca_btl_xyz_list_open(opal_free_list_t *list, size_t size, opal_class_t *class)
{
    OBJ_CONSTRUCT(list, opal_free_list_t);
    if (opal_free_list_init(list, size, (size_t)opal_cache_line_size, class, 0, 0, 0, -1, 8, NULL,
                            0, NULL, NULL, NULL) != OPAL_SUCCESS) {
        xyz_fail_no_memory(mca_btl_xyz.engine);
    }
}

void mca_btl_xyz_open(xyz_engine_t *engine)
{
    mca_btl_xyz.engine = engine;
    mca_btl_xyz.has_patched_pml = false;
    mca_btl_xyz.super = (mca_btl_base_module_t){
        .btl_component = &mca_btl_xyz_component,
        .btl_exclusivity = MCA_BTL_EXCLUSIVITY_HIGH + 1, /* above self and shared memory */
        .btl_latency = 0,
        .btl_bandwidth = 100000,
        .btl_add_procs = add_procs,
        .btl_del_procs = del_procs,
        .btl_finalize = finalize,
        .btl_register_error = mca_btl_xyz_register_error,
        .btl_dump = mca_btl_base_dump,
    };
    mca_btl_xyz_open_sends(&mca_btl_xyz);
    mca_common_xyz_pad_cid_answers(engine);
    mca_btl_xyz_open_rdma(&mca_btl_xyz);
}
