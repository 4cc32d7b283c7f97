/* For a long message, ob1 asks its BTL to get the message's length, however short the receive
 * buffer is. It reports MPI_ERR_TRUNCATE afterwards, so the BTL only has to get less.
 *
 * Needed by every version. Built into the BTL. */
#include "common_xyz/workarounds/workarounds.h"

#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/pml/base/pml_base_request.h"

#define FRAGMENT_MAX 1024 /* several times what comes before the handle in any version */

/* The end of ob1's RDMA fragment, whose header is not installed. It is found from the handle, which
 * ob1 passes in place, and trusted only if it holds the call's other arguments too. */
typedef struct {
    size_t length;
    size_t bytes_remaining;
    const mca_pml_base_request_t *request;
    uint32_t retries;
    void (*callback)(void);
    uint64_t offset;
    const void *local_address;
    const void *local_handle;
    uint64_t remote_address;
    char remote_handle[];
} fragment_end_t;

bool mca_common_xyz_clamp_ob1_get(const void *fragment, const void *local_address,
                                  uint64_t remote_address, const void *remote_handle, size_t *size)
{
    uintptr_t start = (uintptr_t)remote_handle - offsetof(fragment_end_t, remote_handle);
    if (!xyz_within(start, sizeof(fragment_end_t), (uintptr_t)fragment, FRAGMENT_MAX)) {
        return false;
    }
    const fragment_end_t *end = (const fragment_end_t *)start;
    if (end->length != *size || end->offset != 0 || end->local_address != local_address ||
        end->remote_address != remote_address || end->request->req_type != MCA_PML_REQUEST_RECV) {
        return false;
    }
    /* Not from the convertor, which ob1 leaves as it was for a receive of nothing. */
    *size = xyz_min(*size, end->request->req_count * end->request->req_datatype->super.size);
    return true;
}
