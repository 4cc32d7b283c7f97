/* mtl/xyz: pml/cm's requests, handed to the engine's tagged layer, which does the matching. */
#ifndef MTL_XYZ_H
#define MTL_XYZ_H

#include "common_xyz/compat/ompi.h"

#include "common_xyz/common_xyz.h"
#include "common_xyz/workarounds/workarounds.h"

/* cm makes room for this at the end of each of its requests. */
typedef struct {
    mca_mtl_request_t super;
    bool is_send;
    ompi_communicator_t *comm; /* of a receive */
    union {
        xyz_send_t send;
        xyz_receive_t receive;
    };
} mca_mtl_xyz_request_t;

/* A destination that was used lately. Finding it anew takes a long chain of dependent loads. */
typedef struct {
    const ompi_communicator_t *comm;
    int dest;
    uint64_t origin; /* of the envelope */
    xyz_peer_t *peer;
} mca_mtl_xyz_destination_t;

#define MCA_MTL_XYZ_FAILED_MAX 64

typedef struct {
    mca_mtl_base_module_t super;
    xyz_engine_t *engine;
    bool has_patched_pml;
    ompi_communicator_t *failed[MCA_MTL_XYZ_FAILED_MAX]; /* see workarounds/freed_error_handler.c */
} mca_mtl_xyz_module_t;

extern __attribute__((visibility("hidden"))) mca_mtl_xyz_module_t mca_mtl_xyz;
/* Under the engine's lock. */
extern __attribute__((visibility("hidden")))
mca_mtl_xyz_destination_t mca_mtl_xyz_destinations[256];
OMPI_DECLSPEC extern mca_mtl_base_component_t mca_mtl_xyz_component;

/* mtl_xyz_module.c */
void mca_mtl_xyz_open(xyz_engine_t *engine);

/* mtl_xyz_send.c and mtl_xyz_receive.c each fill in their part of the module. */
void mca_mtl_xyz_open_sends(mca_mtl_base_module_t *mtl);
void mca_mtl_xyz_open_receives(mca_mtl_base_module_t *mtl);

/* mtl_xyz_receive.c. Starts to receive a matched message, and frees its handle. */
void mca_mtl_xyz_receive_message(xyz_receive_t *receive, ompi_message_t **message);

/* workarounds/cm_send_end.c. A send is guarded if it may complete on another thread than its
 * owner's, or is persistent and holds a datatype. Each `take` is called once, after the PML is
 * chosen. */
void mca_mtl_xyz_take_persistent_sends(void);
void mca_mtl_xyz_guard(ompi_request_t *request);
void mca_mtl_xyz_complete_send(mca_mtl_request_t *request); /* within the call that starts it */
void mca_mtl_xyz_complete_guarded(mca_mtl_request_t *request);

/* workarounds/cm_freed_receive.c */
void mca_mtl_xyz_take_receive_requests(void);
void mca_mtl_xyz_free_orphans(void); /* some of those that have completed */

/* workarounds/freed_error_handler.c */
XYZ_RARE void mca_mtl_xyz_keep_for_handler(ompi_communicator_t *comm);

/* workarounds/cm_overhead.c */
void mca_mtl_xyz_take_plain_calls(void);
void mca_mtl_xyz_free_spares(void);

XYZ_INLINE mca_mtl_xyz_destination_t *mca_mtl_xyz_destination(const ompi_communicator_t *comm,
                                                              int dest)
{
    size_t index = ((uintptr_t)comm / 64 + (size_t)dest) % XYZ_COUNT(mca_mtl_xyz_destinations);
    return &mca_mtl_xyz_destinations[index];
}

/* Sends a short message to a recent destination at once. False if it needs a request. */
XYZ_INLINE bool mca_mtl_xyz_send_locked(const ompi_communicator_t *comm, int dest, int tag,
                                        xyz_buffer_t buffer, mca_pml_base_send_mode_t mode)
{
    const mca_mtl_xyz_destination_t *known = mca_mtl_xyz_destination(comm, dest);
    return XYZ_LIKELY(mode != MCA_PML_BASE_SEND_SYNCHRONOUS && known->comm == comm &&
                      known->dest == dest) &&
           xyz_tagged_send_fast(known->peer, (xyz_envelope_t){known->origin, tag}, buffer);
}

XYZ_INLINE bool mca_mtl_xyz_send_fast(const ompi_communicator_t *comm, int dest, int tag,
                                      xyz_buffer_t buffer, mca_pml_base_send_mode_t mode)
{
    xyz_engine_t *engine = mca_mtl_xyz.engine;
    xyz_lock(engine);
    bool gone = mca_mtl_xyz_send_locked(comm, dest, tag, buffer, mode);
    xyz_unlock(engine);
    return gone;
}

XYZ_INLINE void mca_mtl_xyz_describe(ompi_status_public_t *status, xyz_envelope_t envelope,
                                     size_t length, bool cancelled)
{
    status->MPI_SOURCE = xyz_envelope_source(envelope);
    status->MPI_TAG = (int)envelope.tag;
    status->_ucount = length;
    status->_cancelled = cancelled;
}

XYZ_INLINE void mca_mtl_xyz_describe_receive(ompi_status_public_t *status,
                                             const xyz_receive_t *receive,
                                             ompi_communicator_t *comm)
{
    mca_mtl_xyz_describe(status, receive->posted.entry.key, receive->length, receive->cancelled);
    status->MPI_ERROR = MPI_SUCCESS;
    if (XYZ_UNLIKELY(receive->length > receive->buffer.length)) {
        status->_ucount = receive->buffer.length;
        status->MPI_ERROR = MPI_ERR_TRUNCATE;
        mca_mtl_xyz_keep_for_handler(comm);
    }
    atomic_thread_fence(memory_order_release); /* Open MPI completes a request without one */
}

#endif
