/* Whether the kernel module serves a link just now. */
#include "engine/base/system.h"
#include "engine/transport/verbs/endpoint/endpoint.h"

#include <errno.h>

#define KERNEL_REST_MILLISECONDS 10000

/* Connecting may wait for seconds, so a node that has failed is left alone for all of its ranks. */
typedef struct {
    uint64_t node;
    uint64_t until;
} kernel_fault_t;

static uint64_t kernel_node(const xyz_link_t *link)
{
    return xyz_hash(0, link->kernel.key, sizeof(link->kernel.key));
}

size_t xyz_link_kernel_piece(xyz_link_t *link)
{
    const xyz_verbs_t *verbs = link->verbs;
    if (verbs->kernel.fd < 0) {
        return 0;
    }
    xyz_link_way(link);
    const kernel_fault_t *fault = xyz_map_get(&verbs->kernel_faults, kernel_node(link));
    size_t piece = fault == NULL || verbs->now >= fault->until ? link->piece : 0;
    while (piece > xyz_min(link->kernel.max_length, verbs->network.address->kernel.max_length)) {
        piece /= 2;
    }
    return piece;
}

/* These errors are about one buffer, and not about the connection. */
void xyz_link_kernel_failed(xyz_link_t *link, int error)
{
    xyz_verbs_t *verbs = link->verbs;
    if (error == ENOMEM || error == EFAULT || error == EMSGSIZE || error == EDQUOT ||
        error == EAGAIN) {
        return;
    }
    kernel_fault_t *fault =
        xyz_map_ensure(&verbs->kernel_faults, kernel_node(link), sizeof(*fault));
    if (fault == NULL) {
        xyz_fail_no_memory(verbs->engine);
    }
    fault->until = xyz_milliseconds() + KERNEL_REST_MILLISECONDS;
    verbs->engine->counters.kernel_faults++;
}

bool xyz_link_kernel_lend(xyz_link_t *link, void *base, size_t length, unsigned access,
                          uint64_t *handle, uint32_t *key)
{
    if (xyz_link_kernel_piece(link) == 0) {
        return false;
    }
    int error =
        xyz_kernel_lend(&link->verbs->kernel, &link->kernel, base, length, access, handle, key);
    if (error != 0) {
        xyz_link_kernel_failed(link, error);
    }
    return error == 0;
}
