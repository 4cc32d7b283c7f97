/* What takes libefa: the SRD queue pairs of Amazon's EFA. The library is loaded only for such a
 * card, so xyz builds and runs without it. */
#ifndef XYZ_VERBS_DEVICE_EFA_H
#define XYZ_VERBS_DEVICE_EFA_H

#include "engine/base/base.h"

#include <infiniband/verbs.h>

typedef struct {
    uint32_t inline_max;
    uint32_t longest_rdma; /* 0 without RDMA */
    bool has_writes;
    bool limits_retries; /* it can give up on a receiver that has no buffer */
} xyz_efa_t;

/* No other driver of Linux leaves its transport unspecified. */
static inline bool xyz_is_efa(const struct ibv_device *device)
{
    return device->transport_type == IBV_TRANSPORT_UNSPECIFIED;
}

/* False, with errno set, on failure: to ELIBACC without the library. */
bool xyz_efa_query(struct ibv_context *context, xyz_efa_t *efa);
struct ibv_qp *xyz_efa_create_srd(struct ibv_pd *pd, const struct ibv_qp_init_attr *wanted,
                                  const xyz_efa_t *efa);

#endif
