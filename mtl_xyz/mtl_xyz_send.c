#include "mtl_xyz.h"

typedef struct {
    xyz_send_t send;
    atomic_bool finished;
} blocking_t;

/* For contiguous data, cm fills in only the convertor's address and size. */
XYZ_INLINE xyz_buffer_t buffer_of(opal_convertor_t *convertor)
{
    if (XYZ_LIKELY(!(convertor->flags & CONVERTOR_SEND))) {
        return xyz_plain(convertor->pBaseBuf, convertor->local_size);
    }
    return mca_common_xyz_buffer(convertor, convertor->local_size);
}

/* `done` will be run, perhaps before this returns. */
static void start(xyz_send_t *send, void (*done)(xyz_done_t *), ompi_communicator_t *comm, int dest,
                  int tag, opal_convertor_t *convertor, mca_pml_base_send_mode_t mode)
{
    xyz_engine_t *engine = mca_mtl_xyz.engine;
    xyz_name_t name = mca_common_xyz_name(&ompi_comm_peer_lookup(comm, dest)->super);
    send->done.run = done;
    send->envelope = xyz_envelope(mca_common_xyz_context(comm), comm->c_my_rank, tag);
    send->buffer = buffer_of(convertor);
    send->synchronous = mode == MCA_PML_BASE_SEND_SYNCHRONOUS;

    xyz_lock(engine);
    xyz_peer_t *peer = xyz_peer_require(engine, name);
    *mca_mtl_xyz_destination(comm, dest) =
        (mca_mtl_xyz_destination_t){comm, dest, send->envelope.origin, peer};
    xyz_tagged_send(peer, send);
    xyz_unlock(engine);
}

static void wake(xyz_done_t *done)
{
    atomic_store_explicit(&XYZ_OWNER(done, blocking_t, send.done)->finished, true,
                          memory_order_release);
}

static int send_and_wait(mca_mtl_base_module_t *mtl, ompi_communicator_t *comm, int dest, int tag,
                         opal_convertor_t *convertor, mca_pml_base_send_mode_t mode)
{
    (void)mtl;
    if (!mca_mtl_xyz_send_fast(comm, dest, tag, buffer_of(convertor), mode)) {
        blocking_t blocking;
        atomic_init(&blocking.finished, false);
        blocking.send.may_linger = false;
        start(&blocking.send, wake, comm, dest, tag, convertor, mode);
        while (!atomic_load_explicit(&blocking.finished, memory_order_acquire)) {
            opal_progress();
        }
    }
    return OMPI_SUCCESS;
}

static void complete(xyz_done_t *done)
{
    mca_mtl_xyz_request_t *request = XYZ_OWNER(done, mca_mtl_xyz_request_t, send.done);
    request->super.ompi_req->req_status._cancelled = request->send.cancelled;
    mca_mtl_xyz_complete_guarded(&request->super);
}

static int send_request(mca_mtl_base_module_t *mtl, ompi_communicator_t *comm, int dest, int tag,
                        opal_convertor_t *convertor, mca_pml_base_send_mode_t mode, bool blocking,
                        mca_mtl_request_t *base)
{
    (void)mtl;
    mca_mtl_xyz_request_t *request = (mca_mtl_xyz_request_t *)base;
    base->ompi_req->req_status.MPI_ERROR = OMPI_SUCCESS;
    if (XYZ_LIKELY(mca_mtl_xyz_send_fast(comm, dest, tag, buffer_of(convertor), mode))) {
        mca_mtl_xyz_complete_send(base);
        return OMPI_SUCCESS;
    }
    request->is_send = true;
    request->send.may_linger = !blocking && mode != MCA_PML_BASE_SEND_BUFFERED;
    if (mode == MCA_PML_BASE_SEND_BUFFERED) { /* cm would do it later, racing with other threads */
        ompi_request_complete(base->ompi_req, true);
    }
    if (opal_using_threads()) {
        mca_mtl_xyz_guard(base->ompi_req);
    }
    start(&request->send, complete, comm, dest, tag, convertor, mode);
    return OMPI_SUCCESS;
}

void mca_mtl_xyz_open_sends(mca_mtl_base_module_t *mtl)
{
    mtl->mtl_send = send_and_wait;
    mtl->mtl_isend = send_request;
}
