/* A restarted MPI_Bsend_init sends its old copy of the data: under ob1 above the eager limit, and
 * under cm, which may also read past the user's buffer. So the request here takes the PML's place,
 * and starts a plain buffered send.
 *
 * Needed by 4.1, by 5.0 up to 5.0.10, and under cm by 6.0. Built into both components. */
#include "common_xyz/workarounds/workarounds.h"

#include "ompi/communicator/communicator.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/pml/pml.h"

/* Inside Open MPI's tree, a BTL is linked before libmpi and may be loaded without it. */
#ifdef XYZ_BELOW_LIBMPI
#pragma weak mca_pml
#pragma weak ompi_request_f_to_c_table
#pragma weak ompi_request_null
#pragma weak ompi_request_t_class
#endif

typedef struct {
    ompi_request_t super;
    const void *buffer;
    size_t count;
    ompi_datatype_t *datatype;
    int dest;
    int tag;
} mca_common_xyz_buffered_t;

static OBJ_CLASS_INSTANCE(mca_common_xyz_buffered_t, ompi_request_t, NULL, NULL);

static mca_pml_base_module_isend_init_fn_t create_other;

static int start(size_t count, ompi_request_t **requests)
{
    for (size_t i = 0; i < count; i++) {
        const mca_common_xyz_buffered_t *send = (mca_common_xyz_buffered_t *)requests[i];
        int status =
            mca_pml.pml_send(send->buffer, send->count, send->datatype, send->dest, send->tag,
                             MCA_PML_BASE_SEND_BUFFERED, send->super.req_mpi_object.comm);
        if (status != OMPI_SUCCESS) {
            return status;
        }
        requests[i]->req_state = OMPI_REQUEST_ACTIVE; /* and, being buffered, still complete */
    }
    return OMPI_SUCCESS;
}

static int destroy(ompi_request_t **request)
{
    mca_common_xyz_buffered_t *send = (mca_common_xyz_buffered_t *)*request;
    OBJ_RELEASE(send->super.req_mpi_object.comm);
    OMPI_DATATYPE_RELEASE(send->datatype);
    OMPI_REQUEST_FINI(&send->super);
    OBJ_RELEASE(send);
    *request = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

static int create(const void *buffer, size_t count, ompi_datatype_t *datatype, int dest, int tag,
                  mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                  ompi_request_t **request)
{
    if (mode != MCA_PML_BASE_SEND_BUFFERED) {
        return create_other(buffer, count, datatype, dest, tag, mode, comm, request);
    }
    mca_common_xyz_buffered_t *send = OBJ_NEW(mca_common_xyz_buffered_t);
    if (send == NULL) {
        return OMPI_ERR_OUT_OF_RESOURCE;
    }
    OMPI_REQUEST_INIT(&send->super, true);
    send->super.req_type = OMPI_REQUEST_PML;
    send->super.req_status =
        (ompi_status_public_t){.MPI_SOURCE = MPI_ANY_SOURCE, .MPI_TAG = MPI_ANY_TAG};
    send->super.req_start = start;
    send->super.req_free = destroy;
    send->super.req_mpi_object.comm = comm;
    send->buffer = buffer;
    send->count = count;
    send->datatype = datatype;
    send->dest = dest;
    send->tag = tag;
    OBJ_RETAIN(comm);
    OMPI_DATATYPE_RETAIN(datatype);
    *request = &send->super;
    return OMPI_SUCCESS;
}

void mca_common_xyz_take_bsend_init(void)
{
    const mca_pml_base_module_t *volatile pml =
        &mca_pml; /* NULL for a weak symbol that is absent */
    if (pml != NULL && MCA_COMMON_XYZ_SIZE_FITS(ompi_request_t)) {
        create_other = mca_pml.pml_isend_init;
        mca_pml.pml_isend_init = create;
    }
}
