/* The client of the kernel module xyz_rv, whose connections a node's ranks share. */
#ifndef XYZ_VERBS_RDMA_KERNEL_H
#define XYZ_VERBS_RDMA_KERNEL_H

#include "engine/core/transfer.h"

typedef struct {
    int fd; /* negative without the module */
    const struct xyz_rv_ring *ring;
    uint32_t posted;
    uint32_t seen;
    xyz_counters_t *counters;
} xyz_kernel_t;

/* Completes the engine's address. Without the module, false only if it is named.
 * Idle regions may keep `budget` bytes pinned. */
bool xyz_kernel_open(xyz_kernel_t *kernel, xyz_engine_t *engine, size_t budget);

/* Waits for transfers, and ends all access. */
void xyz_kernel_close(xyz_kernel_t *kernel);

/* Has the module connect to a node, and returns an errno value. It uses a descriptor of its own, so
 * any thread may call it, and the rank's other requests do not wait. */
int xyz_kernel_connect(const xyz_engine_t *engine, const xyz_kernel_address_t *peer);

/* These two return an errno value. EAGAIN passes; the first use of a peer waits for its connection.
 */
int xyz_kernel_lease(xyz_kernel_t *kernel, const xyz_kernel_address_t *peer, void *base,
                     size_t length, unsigned access, uint64_t *handle, uint32_t *key);
int xyz_kernel_post(xyz_kernel_t *kernel, const xyz_kernel_address_t *peer,
                    const xyz_transfer_t *transfer, size_t offset, size_t length, uint32_t key,
                    void *cookie);
void xyz_kernel_take_back(xyz_kernel_t *kernel, uint64_t handle);

/* The cookie of the next transfer that has ended, with its errno value; or NULL. */
void *xyz_kernel_next(xyz_kernel_t *kernel, int *error);

#endif
