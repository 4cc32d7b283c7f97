/* btl/xyz: one module that reaches this rank, its node and the network, under pml/ob1 and osc/rdma.
 *
 * An endpoint is the engine's peer, and a BTL tag is a kind of lane message. Put and get are the
 * engine's transfers, and a registration is one of its regions. */
#ifndef BTL_XYZ_H
#define BTL_XYZ_H

#include "common_xyz/common_xyz.h"
#include "opal/class/opal_free_list.h"

/* Added to eager_limit, which counts payload only: more than any of ob1's headers. */
#define MCA_BTL_XYZ_HEADER_ROOM 128
#define MCA_BTL_XYZ_SHORT_SIZE 512

typedef struct {
    mca_btl_base_module_t super;
    xyz_engine_t *engine;
    bool has_patched_pml;
    opal_free_list_t short_descriptors;
    opal_free_list_t long_descriptors;
    opal_free_list_t operations;
} mca_btl_xyz_module_t;

extern __attribute__((visibility("hidden"))) mca_btl_xyz_module_t mca_btl_xyz;
OPAL_DECLSPEC extern mca_btl_base_component_t mca_btl_xyz_component;

static inline xyz_peer_t *mca_btl_xyz_peer(struct mca_btl_base_endpoint_t *endpoint)
{
    return (xyz_peer_t *)endpoint;
}

static inline int mca_btl_xyz_status(xyz_status_t status)
{
    return status == XYZ_OK ? OPAL_SUCCESS : OPAL_ERR_UNREACH;
}

/* btl_xyz_module.c */
void mca_btl_xyz_open(xyz_engine_t *engine);
void mca_btl_xyz_list_open(opal_free_list_t *list, size_t size, opal_class_t *class);

/* btl_xyz_send.c and btl_xyz_rdma.c each fill in their part of the module. */
void mca_btl_xyz_open_sends(mca_btl_xyz_module_t *module);
void mca_btl_xyz_open_rdma(mca_btl_xyz_module_t *module);

/* btl_xyz_faults.c. Call the first before the engine starts, so that its look for dead peers comes
 * before the engine's poll. */
void mca_btl_xyz_watch_faults(void);
void mca_btl_xyz_close_faults(void);
int mca_btl_xyz_register_error(mca_btl_base_module_t *btl, mca_btl_base_module_error_cb_fn_t tell);

/* False once Open MPI knows the peer to be dead: it then ends, and reuses, the requests itself. */
bool mca_btl_xyz_may_call_back(struct mca_btl_base_endpoint_t *endpoint);

#endif
