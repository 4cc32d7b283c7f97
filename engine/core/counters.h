/* What a rank counts. The names are the keys of `report`, and never change. */
#ifndef XYZ_COUNTERS_H
#define XYZ_COUNTERS_H

#include <stdint.h>

#define XYZ_COUNTERS(X) \
    X(self_peers) \
    X(shm_peers) \
    X(srq_peers) \
    X(self_bytes) \
    X(shm_bytes) \
    X(srq_bytes) \
    X(cma_bytes) \
    X(rdma_bytes) \
    X(copy_bytes) \
    X(queue_pairs) \
    X(work_requests) \
    X(signalled_requests) \
    X(lone_acks) \
    X(connect_retries) \
    X(dropped_packets) \
    X(registrations) \
    X(shared_memory_bytes) \
    X(pool_bytes) \
    X(peak_pinned_bytes) \
    X(peak_unexpected_bytes)

typedef struct {
#define XYZ_COUNTER_FIELD(name) uint64_t name;
    XYZ_COUNTERS(XYZ_COUNTER_FIELD)
#undef XYZ_COUNTER_FIELD
} xyz_counters_t;

#endif
