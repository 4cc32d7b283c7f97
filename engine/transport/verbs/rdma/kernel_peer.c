/* Whether the kernel module serves an endpoint just now. */
#include "engine/base/system.h"
#include "engine/transport/verbs/rdma/rdma.h"

#include <errno.h>

/* Connecting may wait for seconds, so a node that has failed is left alone for all of its ranks. */
typedef struct {
    uint64_t node;
    uint64_t until;
} kernel_fault_t;

static uint64_t kernel_node(const xyz_endpoint_t *endpoint)
{
    return xyz_hash(0, endpoint->kernel.key, sizeof(endpoint->kernel.key));
}

size_t xyz_endpoint_kernel_piece(xyz_endpoint_t *endpoint)
{
    const xyz_rdma_t *rdma = xyz_rdma_of(endpoint->flow.peer->engine);
    if (rdma->kernel.fd < 0) {
        return 0;
    }
    xyz_endpoint_path(endpoint);
    const kernel_fault_t *fault = xyz_map_get(&rdma->kernel_faults, kernel_node(endpoint));
    size_t piece = fault == NULL || endpoint->all->now >= fault->until ? endpoint->piece : 0;
    while (piece >
           xyz_min(endpoint->kernel.max_length, rdma->network->address->kernel.max_length)) {
        piece /= 2;
    }
    return piece;
}

/* These errors are about one buffer, and not about the connection. */
void xyz_endpoint_kernel_failed(xyz_endpoint_t *endpoint, int error)
{
    xyz_rdma_t *rdma = xyz_rdma_of(endpoint->flow.peer->engine);
    if (error == ENOMEM || error == EFAULT || error == EMSGSIZE || error == EDQUOT ||
        error == EAGAIN) {
        return;
    }
    kernel_fault_t *fault =
        xyz_map_ensure(&rdma->kernel_faults, kernel_node(endpoint), sizeof(*fault));
    if (fault == NULL) {
        xyz_fail_no_memory(rdma->part.engine);
    }
    fault->until = xyz_milliseconds() + XYZ_BACK_OFF_MS;
    rdma->part.engine->counters.kernel_faults++;
}

bool xyz_endpoint_kernel_lease(xyz_endpoint_t *endpoint, void *base, size_t length, unsigned access,
                               uint64_t *handle, uint32_t *key)
{
    if (xyz_endpoint_kernel_piece(endpoint) == 0) {
        return false;
    }
    int error = xyz_kernel_lease(&xyz_rdma_of(endpoint->flow.peer->engine)->kernel,
                                 &endpoint->kernel, base, length, access, handle, key);
    if (error != 0) {
        xyz_endpoint_kernel_failed(endpoint, error);
    }
    return error == 0;
}
