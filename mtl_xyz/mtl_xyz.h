/* mtl/xyz: pml/cm's requests, handed to the engine's tagged layer, which does the matching. */
#ifndef MTL_XYZ_H
#define MTL_XYZ_H

#include "common_xyz/common_xyz_compat_mtl.h"

#include "common_xyz/common_xyz.h"
#include "engine/tagged/inline.h"

/* cm makes room for this at the end of each of its requests. */
typedef struct {
    mca_mtl_request_t super;
    bool is_send;
    union {
        xyz_send_t send;
        xyz_receive_t receive;
    };
} mca_mtl_xyz_request_t;

/* A destination that was used lately. Finding it anew takes a long chain of dependent loads. */
typedef struct {
    const ompi_communicator_t *comm;
    int dest;
    uint64_t route; /* of the envelope */
    xyz_peer_t *peer;
} mca_mtl_xyz_destination_t;

typedef struct {
    mca_mtl_base_module_t super;
    xyz_engine_t *engine;
    mca_mtl_xyz_destination_t destinations[256]; /* under the engine's lock */
} mca_mtl_xyz_module_t;

extern __attribute__((visibility("hidden"))) mca_mtl_xyz_module_t mca_mtl_xyz;
OMPI_DECLSPEC extern mca_mtl_base_component_t mca_mtl_xyz_component;

/* mtl_xyz_module.c */
void mca_mtl_xyz_open(xyz_engine_t *engine);

/* mtl_xyz_send.c and mtl_xyz_receive.c each fill in their part of the module. */
void mca_mtl_xyz_open_sends(mca_mtl_base_module_t *mtl);
void mca_mtl_xyz_open_receives(mca_mtl_base_module_t *mtl);

/* mtl_xyz_guard.c: for a send that may complete on another thread than its owner's. */
void mca_mtl_xyz_guard(ompi_request_t *request);
void mca_mtl_xyz_complete_guarded(mca_mtl_request_t *request);

/* mtl_xyz_buffered.c; call it once the PML has been chosen. */
void mca_mtl_xyz_take_buffered_requests(void);

#endif
