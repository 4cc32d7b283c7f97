#include "mtl_xyz.h"

// NOLINTNEXTLINE(misc-redundant-expression): being equal is the point
_Static_assert(MPI_ANY_SOURCE == XYZ_ANY && MPI_ANY_TAG == XYZ_ANY, "wildcards are passed through");

static void complete(xyz_done_t *done)
{
    mca_mtl_xyz_request_t *request = XYZ_OWNER(done, mca_mtl_xyz_request_t, receive.done);
    mca_mtl_xyz_describe_receive(&request->super.ompi_req->req_status, &request->receive,
                                 request->comm);
    request->super.completion_callback(&request->super);
    if (opal_using_threads()) {
        mca_mtl_xyz_free_orphans();
    }
}

XYZ_INLINE xyz_receive_t *prepare(mca_mtl_request_t *base, ompi_communicator_t *comm,
                                  opal_convertor_t *convertor)
{
    mca_mtl_xyz_request_t *request = (mca_mtl_xyz_request_t *)base;
    request->is_send = false;
    request->comm = comm;
    request->receive.done.run = complete;
    request->receive.buffer = mca_common_xyz_buffer(convertor, convertor->local_size);
    return &request->receive;
}

static int receive(mca_mtl_base_module_t *mtl, ompi_communicator_t *comm, int source, int tag,
                   opal_convertor_t *convertor, mca_mtl_request_t *base)
{
    (void)mtl;
    xyz_engine_t *engine = mca_mtl_xyz.engine;
    xyz_envelope_t wanted = xyz_envelope(mca_common_xyz_context(comm), source, tag);
    xyz_receive_t *request = prepare(base, comm, convertor);
    xyz_lock(engine);
    xyz_tagged_receive(engine, request, wanted);
    xyz_unlock(engine);
    return OMPI_SUCCESS;
}

/* Without `take`, the arrival may be gone on return: only whether there was one may be used. */
static xyz_arrival_t *look(ompi_communicator_t *comm, int source, int tag, bool take,
                           ompi_status_public_t *status)
{
    xyz_engine_t *engine = mca_mtl_xyz.engine;
    xyz_envelope_t wanted = xyz_envelope(mca_common_xyz_context(comm), source, tag);
    xyz_lock(engine);
    xyz_arrival_t *arrival = xyz_tagged_probe(engine, wanted, take);
    if (arrival != NULL && status != MPI_STATUS_IGNORE) {
        mca_mtl_xyz_describe(status, xyz_arrival_envelope(arrival), arrival->length, false);
    }
    xyz_unlock(engine);
    if (arrival == NULL) {
        opal_progress(); /* cm does not, and a loop of probes must get somewhere */
    }
    return arrival;
}

static int probe(mca_mtl_base_module_t *mtl, ompi_communicator_t *comm, int source, int tag,
                 int *found, ompi_status_public_t *status)
{
    (void)mtl;
    *found = look(comm, source, tag, false, status) != NULL;
    return OMPI_SUCCESS;
}

static int probe_and_match(mca_mtl_base_module_t *mtl, ompi_communicator_t *comm, int source,
                           int tag, int *found, ompi_message_t **message,
                           ompi_status_public_t *status)
{
    (void)mtl;
    xyz_arrival_t *arrival = look(comm, source, tag, true, status);
    *found = arrival != NULL;
    *message = arrival != NULL ? ompi_message_alloc() : MPI_MESSAGE_NULL;
    if (*message == NULL) {
        xyz_fail_no_memory(mca_mtl_xyz.engine);
    }
    if (arrival != NULL) {
        OBJ_RETAIN(comm);
        (*message)->comm = comm;
        (*message)->req_ptr = arrival;
        (*message)->peer = xyz_envelope_source(xyz_arrival_envelope(arrival));
        (*message)->count = arrival->length;
    }
    return OMPI_SUCCESS;
}

void mca_mtl_xyz_receive_message(xyz_receive_t *receive, ompi_message_t **message)
{
    xyz_arrival_t *arrival = (*message)->req_ptr;
    OBJ_RELEASE((*message)->comm); /* a request that needs it holds it by now */
    ompi_message_return(*message);
    *message = MPI_MESSAGE_NULL;
    xyz_lock(mca_mtl_xyz.engine);
    xyz_tagged_receive_arrival(receive, arrival);
    xyz_unlock(mca_mtl_xyz.engine);
}

static int receive_matched(mca_mtl_base_module_t *mtl, opal_convertor_t *convertor,
                           ompi_message_t **message, mca_mtl_request_t *base)
{
    (void)mtl;
    mca_mtl_xyz_receive_message(prepare(base, (*message)->comm, convertor), message);
    return OMPI_SUCCESS;
}

void mca_mtl_xyz_open_receives(mca_mtl_base_module_t *mtl)
{
    mtl->mtl_irecv = receive;
    mtl->mtl_iprobe = probe;
    mtl->mtl_improbe = probe_and_match;
    mtl->mtl_imrecv = receive_matched;
}
