/* The end of a send request of pml/cm, which has two faults there.
 *
 * It wakes the waiter before it is done with the request. If the waiter is another thread and frees
 * or restarts the request at once, it may be freed twice or sent from the wrong place. So freeing
 * and restarting wait here for the completion to return.
 *
 * In 4.1.4 and 5.0.0 it never releases the datatype. So that is done here, and cm is left with one
 * that needs no release.
 *
 * Needed by every version. Built into the MTL. */
#include "mtl_xyz/mtl_xyz.h"

#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/pml/base/pml_base_request.h"
#include "ompi/mca/pml/pml.h"

#include <pthread.h>

/* Recursive: a completion may call back into code that frees requests. */
static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static _Atomic ompi_request_free_fn_t free_in_cm;
static _Atomic ompi_request_start_fn_t start_in_cm;
static mca_pml_base_module_isend_init_fn_t create_in_cm;

/* cm promises that its requests start like these. */
static mca_pml_base_request_t *common_part(ompi_request_t *request)
{
    return (mca_pml_base_request_t *)request;
}

static void release_datatype(mca_pml_base_request_t *request)
{
    ompi_datatype_t *datatype = request->req_datatype;
    request->req_datatype = MPI_BYTE;
    OMPI_DATATYPE_RELEASE(datatype);
}

void mca_mtl_xyz_complete_send(mca_mtl_request_t *request)
{
    mca_pml_base_request_t *common = common_part(request->ompi_req);
    if (!common->req_ompi.req_persistent || common->req_free_called) {
        release_datatype(common);
    }
    request->completion_callback(request);
}

void mca_mtl_xyz_complete_guarded(mca_mtl_request_t *request)
{
    bool threads = opal_using_threads();
    if (threads) {
        pthread_mutex_lock(&mutex);
    }
    atomic_thread_fence(memory_order_release); /* cm publishes the status without one */
    mca_mtl_xyz_complete_send(request);
    if (threads) {
        pthread_mutex_unlock(&mutex);
    }
}

static int free_request(ompi_request_t **request)
{
    pthread_mutex_lock(&mutex);
    if (common_part(*request)->req_pml_complete) {
        release_datatype(common_part(*request));
    }
    (*request)->req_free = free_in_cm; /* the object's next use may not need the guard */
    int status = free_in_cm(request);
    pthread_mutex_unlock(&mutex);
    return status;
}

static int start_requests(size_t count, ompi_request_t **requests)
{
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
    return start_in_cm(count, requests);
}

void mca_mtl_xyz_guard(ompi_request_t *request)
{
    if (request->req_free != free_request) {
        free_in_cm = request->req_free;
        request->req_free = free_request;
    }
    if (request->req_persistent && request->req_start != start_requests) {
        start_in_cm = request->req_start;
        request->req_start = start_requests;
    }
}

static int create_persistent(const void *buffer, size_t count, ompi_datatype_t *datatype, int dest,
                             int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                             ompi_request_t **request)
{
    int status = create_in_cm(buffer, count, datatype, dest, tag, mode, comm, request);
    if (status == OMPI_SUCCESS && !ompi_datatype_is_predefined(datatype)) {
        mca_mtl_xyz_guard(*request);
    }
    return status;
}

void mca_mtl_xyz_take_persistent_sends(void)
{
    create_in_cm = mca_pml.pml_isend_init;
    mca_pml.pml_isend_init = create_persistent;
}
