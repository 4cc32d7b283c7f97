/* Sends and receives of plain memory skip pml/cm, whose requests and convertors cost more than the
 * rest of a short message. These calls take the place of cm's, and leave it all other data.
 *
 * Worth having in every version. Built into the MTL. */
#include "mtl_xyz/mtl_xyz.h"

#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/pml/base/base.h"

/* MPI_Recv polls this often by itself, which spares a quick reply the cost of Open MPI's wait. */
#define EARLY_POLLS 256

typedef struct {
    ompi_request_t super;
    xyz_receive_t receive;
    unsigned holders; /* of the program and the engine; under the engine's lock */
    xyz_node_t spare;
} mca_mtl_xyz_direct_t;

static OBJ_CLASS_INSTANCE(mca_mtl_xyz_direct_t, ompi_request_t, NULL, NULL);

static mca_pml_base_module_t cm;
static xyz_queue_t spares; /* under the engine's lock */

XYZ_INLINE bool is_plain(const ompi_datatype_t *datatype, size_t count)
{
    uint32_t flags = datatype->super.flags;
    return (flags & OPAL_DATATYPE_FLAG_NO_GAPS) ||
           ((flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) && count == 1);
}

XYZ_INLINE xyz_buffer_t plain_buffer(const void *data, size_t count, const ompi_datatype_t *type)
{
    return (xyz_buffer_t){.base = (char *)((uintptr_t)data + (uintptr_t)type->super.true_lb),
                          .length = count * type->super.size};
}

XYZ_NOINLINE static int send_blocking(const void *data, size_t count, ompi_datatype_t *datatype,
                                      int dest, int tag, mca_pml_base_send_mode_t mode,
                                      ompi_communicator_t *comm)
{
    if (is_plain(datatype, count) &&
        mca_mtl_xyz_send_fast(comm, dest, tag, plain_buffer(data, count, datatype), mode)) {
        return OMPI_SUCCESS;
    }
    return cm.pml_send(data, count, datatype, dest, tag, mode, comm);
}

static int send_blocking_fast(const void *data, size_t count, ompi_datatype_t *datatype, int dest,
                              int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
    if (XYZ_UNLIKELY(!(datatype->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS)) ||
        !xyz_try_lock_alone(mca_mtl_xyz.engine)) {
        return send_blocking(data, count, datatype, dest, tag, mode, comm);
    }
    /* Storing these costs less than the registers that would keep them. */
    const void *volatile kept_data = data;
    ompi_datatype_t *volatile kept_type = datatype;
    volatile size_t kept_count = count;
    volatile int kept_dest = dest, kept_tag = tag;
    volatile mca_pml_base_send_mode_t kept_mode = mode;
    if (XYZ_LIKELY(
            mca_mtl_xyz_send_locked(comm, dest, tag, plain_buffer(data, count, datatype), mode))) {
        xyz_unlock(mca_mtl_xyz.engine);
        return OMPI_SUCCESS;
    }
    xyz_unlock(mca_mtl_xyz.engine);
    return cm.pml_send(kept_data, kept_count, kept_type, kept_dest, kept_tag, kept_mode, comm);
}

static int send_request_fast(const void *data, size_t count, ompi_datatype_t *datatype, int dest,
                             int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                             ompi_request_t **request)
{
    bool may_share = tag >= 0 || !opal_using_threads(); /* coll/adapt writes to its requests */
    if (XYZ_LIKELY(
            may_share && is_plain(datatype, count) &&
            mca_mtl_xyz_send_fast(comm, dest, tag, plain_buffer(data, count, datatype), mode))) {
        *request = &ompi_request_empty; /* as ob1 does for a send that has gone */
        return OMPI_SUCCESS;
    }
    return cm.pml_isend(data, count, datatype, dest, tag, mode, comm, request);
}

XYZ_INLINE void let_go(mca_mtl_xyz_direct_t *direct)
{
    ompi_communicator_t *comm = direct->super.req_mpi_object.comm;
    xyz_lock(mca_mtl_xyz.engine);
    bool is_last = --direct->holders == 0;
    if (is_last) {
        xyz_queue_push_front(&spares, &direct->spare);
    }
    xyz_unlock(mca_mtl_xyz.engine);
    if (is_last && mca_common_xyz_keeps_communicators()) {
        OBJ_RELEASE(comm);
    }
}

static void complete(xyz_done_t *done)
{
    mca_mtl_xyz_direct_t *direct = XYZ_OWNER(done, mca_mtl_xyz_direct_t, receive.done);
    if (XYZ_LIKELY(mca_mtl_xyz.engine != NULL)) { /* or a freed receive has outlasted the MTL */
        mca_mtl_xyz_describe_receive(&direct->super.req_status, &direct->receive,
                                     direct->super.req_mpi_object.comm);
        ompi_request_complete(&direct->super, true);
        let_go(direct);
    }
}

static int free_request(ompi_request_t **request)
{
    mca_mtl_xyz_direct_t *direct = (mca_mtl_xyz_direct_t *)*request;
    OMPI_REQUEST_FINI(&direct->super);
    *request = MPI_REQUEST_NULL;
    let_go(direct);
    return OMPI_SUCCESS;
}

static int cancel_request(ompi_request_t *request, int flag)
{
    (void)flag;
    xyz_receive_t *receive = &((mca_mtl_xyz_direct_t *)request)->receive;
    xyz_lock(mca_mtl_xyz.engine);
    bool is_cancelled = xyz_tagged_cancel_receive(mca_mtl_xyz.engine, receive);
    xyz_unlock(mca_mtl_xyz.engine);
    if (is_cancelled) {
        complete(&receive->done);
    }
    return OMPI_SUCCESS;
}

XYZ_RARE static void add_spare(void)
{
    mca_mtl_xyz_direct_t *direct = OBJ_NEW(mca_mtl_xyz_direct_t);
    if (direct == NULL) {
        xyz_fail_no_memory(mca_mtl_xyz.engine);
    }
    direct->super.req_type = OMPI_REQUEST_PML;
    direct->super.req_free = free_request;
    direct->super.req_cancel = cancel_request;
    direct->receive.done.run = complete;
    xyz_queue_push_front(&spares, &direct->spare);
}

static int receive_request_fast(void *data, size_t count, ompi_datatype_t *datatype, int source,
                                int tag, ompi_communicator_t *comm, ompi_request_t **request)
{
    if (XYZ_UNLIKELY(!is_plain(datatype, count))) {
        return cm.pml_irecv(data, count, datatype, source, tag, comm, request);
    }
    xyz_engine_t *engine = mca_mtl_xyz.engine;
    OBJ_RETAIN(comm);
    xyz_lock(engine);
    if (XYZ_UNLIKELY(spares.first == NULL)) {
        add_spare();
    }
    mca_mtl_xyz_direct_t *direct = XYZ_OWNER(xyz_queue_pop(&spares), mca_mtl_xyz_direct_t, spare);
    OMPI_REQUEST_INIT(&direct->super, false);
    direct->super.req_state = OMPI_REQUEST_ACTIVE;
    direct->super.req_status.MPI_ERROR = MPI_SUCCESS;
    direct->super.req_mpi_object.comm = comm;
    direct->holders = 2;
    direct->receive.buffer = plain_buffer(data, count, datatype);
    *request = &direct->super;
    xyz_tagged_receive(engine, &direct->receive,
                       xyz_envelope(mca_common_xyz_context(comm), source, tag));
    xyz_unlock(engine);
    return OMPI_SUCCESS;
}

XYZ_INLINE unsigned early_polls(const xyz_engine_t *engine)
{
    return engine->host.crowded ? 0 : EARLY_POLLS;
}

/* Threads need a request, so that they can wait as Open MPI's do: one polls for all. */
XYZ_NOINLINE static int receive_among_threads(void *data, size_t count, ompi_datatype_t *datatype,
                                              int source, int tag, ompi_communicator_t *comm,
                                              ompi_status_public_t *status)
{
    ompi_request_t *request;
    receive_request_fast(data, count, datatype, source, tag, comm, &request);
    for (unsigned polls = early_polls(mca_mtl_xyz.engine); polls != 0 && !REQUEST_COMPLETE(request);
         polls--) {
        xyz_engine_progress(mca_mtl_xyz.engine);
    }
    int error = ompi_request_wait(&request, status);
    if (error != MPI_SUCCESS) {
        free_request(&request);
    }
    return error;
}

XYZ_NOINLINE static void wait_alone(const xyz_receive_t *receive)
{
    for (unsigned polls = early_polls(mca_mtl_xyz.engine); polls != 0 && !receive->is_done;
         polls--) {
        xyz_engine_progress(mca_mtl_xyz.engine);
    }
    while (!receive->is_done) {
        opal_progress();
    }
}

XYZ_INLINE void prepare_blocking(xyz_receive_t *receive, void *data, size_t count,
                                 const ompi_datatype_t *datatype)
{
    receive->done.run = NULL;
    atomic_init(&receive->is_done, false);
    receive->length = 0;
    receive->buffer = plain_buffer(data, count, datatype);
}

XYZ_INLINE int finish_blocking(const xyz_receive_t *receive, ompi_status_public_t *status)
{
    if (!receive->is_done) {
        wait_alone(receive);
    }
    if (status != MPI_STATUS_IGNORE) { /* whose error field MPI_Recv must leave alone */
        mca_mtl_xyz_describe(status, receive->posted.entry.key,
                             xyz_min(receive->length, receive->buffer.length), false);
    }
    return receive->length > receive->buffer.length ? MPI_ERR_TRUNCATE : MPI_SUCCESS;
}

static int receive_blocking_fast(void *data, size_t count, ompi_datatype_t *datatype, int source,
                                 int tag, ompi_communicator_t *comm, ompi_status_public_t *status)
{
    if (XYZ_UNLIKELY(!is_plain(datatype, count))) {
        return cm.pml_recv(data, count, datatype, source, tag, comm, status);
    }
    if (opal_using_threads()) {
        return receive_among_threads(data, count, datatype, source, tag, comm, status);
    }
    xyz_engine_t *engine = mca_mtl_xyz.engine;
    xyz_receive_t receive;
    prepare_blocking(&receive, data, count, datatype);
    xyz_lock(engine);
    xyz_tagged_receive(engine, &receive, xyz_envelope(mca_common_xyz_context(comm), source, tag));
    if (atomic_load_explicit(&receive.is_done, memory_order_relaxed)) {
        xyz_unlock_only(engine);
    } else {
        xyz_engine_progress_and_unlock(engine);
    }
    return finish_blocking(&receive, status);
}

/* cm's probes find the message in the end; until one has come, polling the engine is quicker. */
XYZ_INLINE void poll_before_probe(void)
{
    xyz_engine_t *engine = mca_mtl_xyz.engine;
    for (unsigned polls = opal_using_threads() ? 0 : early_polls(engine);
         polls != 0 && xyz_tagged_store_is_empty(engine); polls--) {
        xyz_engine_progress(engine);
    }
}

static int probe_fast(int source, int tag, ompi_communicator_t *comm, ompi_status_public_t *status)
{
    poll_before_probe();
    return cm.pml_probe(source, tag, comm, status);
}

static int probe_and_match_fast(int source, int tag, ompi_communicator_t *comm,
                                ompi_message_t **message, ompi_status_public_t *status)
{
    poll_before_probe();
    return cm.pml_mprobe(source, tag, comm, message, status);
}

/* A message that is too long is left to cm, whose request keeps the communicator for its handler.
 */
static int receive_matched_fast(void *data, size_t count, ompi_datatype_t *datatype,
                                ompi_message_t **message, ompi_status_public_t *status)
{
    if (XYZ_UNLIKELY(!is_plain(datatype, count) || opal_using_threads() ||
                     (*message)->count > count * datatype->super.size)) {
        return cm.pml_mrecv(data, count, datatype, message, status);
    }
    xyz_receive_t receive;
    prepare_blocking(&receive, data, count, datatype);
    mca_mtl_xyz_receive_message(&receive, message);
    return finish_blocking(&receive, status);
}

/* Whatever wraps cm, such as pml/monitoring, must see every call; and only a convertor knows a
 * GPU's memory. */
void mca_mtl_xyz_take_plain_calls(void)
{
    if (!XYZ_FAST_PATHS || mca_common_xyz_has_gpu() ||
        strcmp(mca_pml_base_selected_component.pmlm_version.mca_component_name, "cm") != 0) {
        return;
    }
    cm = mca_pml;
    mca_pml.pml_send = send_blocking_fast;
    mca_pml.pml_isend = send_request_fast;
    mca_pml.pml_recv = receive_blocking_fast;
    mca_pml.pml_irecv = receive_request_fast;
    mca_pml.pml_probe = probe_fast;
    mca_pml.pml_mprobe = probe_and_match_fast;
    mca_pml.pml_mrecv = receive_matched_fast;
}

void mca_mtl_xyz_free_spares(void)
{
    while (spares.first != NULL) {
        mca_mtl_xyz_direct_t *direct =
            XYZ_OWNER(xyz_queue_pop(&spares), mca_mtl_xyz_direct_t, spare);
        OBJ_RELEASE(direct);
    }
}
