/* pml/cm does not expect MPI_Request_free of a receive while another thread completes it: it leaks
 * the request, or completes the next receive that is given the same one. So under threads, a
 * receive that is freed early waits here, and cm frees it once it is complete.
 *
 * Needed by every version. Built into the MTL. */
#include "mtl_xyz/mtl_xyz.h"

#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/pml/pml.h"

#define LOOKS 2 /* for each receive that is freed or completes, which keeps up at a fixed cost */

static mca_pml_base_module_t cm;
static _Atomic ompi_request_free_fn_t free_in_cm;
static opal_list_t orphans; /* under the engine's lock */

static ompi_request_t *next_complete(void)
{
    xyz_lock(mca_mtl_xyz.engine);
    ompi_request_t *request = (ompi_request_t *)opal_list_remove_first(&orphans);
    if (request != NULL && !REQUEST_COMPLETE(request)) {
        opal_list_append(&orphans, &request->super.super);
        request = NULL;
    }
    xyz_unlock(mca_mtl_xyz.engine);
    return request;
}

void mca_mtl_xyz_free_orphans(void)
{
    for (unsigned looks = 0; looks < LOOKS && mca_mtl_xyz.engine != NULL; looks++) {
        ompi_request_t *request = next_complete();
        if (request != NULL) {
            free_in_cm(&request);
        }
    }
}

static int free_request(ompi_request_t **request)
{
    if (REQUEST_COMPLETE(*request) || mca_mtl_xyz.engine == NULL) {
        return free_in_cm(request);
    }
    xyz_lock(mca_mtl_xyz.engine);
    opal_list_append(&orphans, &(*request)->super.super);
    xyz_unlock(mca_mtl_xyz.engine);
    *request = MPI_REQUEST_NULL;
    mca_mtl_xyz_free_orphans();
    return OMPI_SUCCESS;
}

static int adopt(int status, ompi_request_t **request)
{
    if (status == OMPI_SUCCESS && opal_using_threads() && (*request)->req_free != free_request) {
        free_in_cm = (*request)->req_free;
        (*request)->req_free = free_request;
    }
    return status;
}

static int start(void *data, size_t count, ompi_datatype_t *datatype, int source, int tag,
                 ompi_communicator_t *comm, ompi_request_t **request)
{
    return adopt(cm.pml_irecv(data, count, datatype, source, tag, comm, request), request);
}

static int create(void *data, size_t count, ompi_datatype_t *datatype, int source, int tag,
                  ompi_communicator_t *comm, ompi_request_t **request)
{
    return adopt(cm.pml_irecv_init(data, count, datatype, source, tag, comm, request), request);
}

static int start_matched(void *data, size_t count, ompi_datatype_t *datatype,
                         ompi_message_t **message, ompi_request_t **request)
{
    return adopt(cm.pml_imrecv(data, count, datatype, message, request), request);
}

void mca_mtl_xyz_take_receive_requests(void)
{
    OBJ_CONSTRUCT(&orphans, opal_list_t);
    cm = mca_pml;
    mca_pml.pml_irecv = start;
    mca_pml.pml_irecv_init = create;
    mca_pml.pml_imrecv = start_matched;
}
