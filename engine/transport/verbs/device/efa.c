#include "engine/transport/verbs/device/efa.h"

#include <errno.h>

#if __has_include(<infiniband/efadv.h>)

#include <dlfcn.h>
#include <infiniband/efadv.h>

#define CAPS_RNR_RETRY (1 << 1) /* older headers lack these two */
#define CAPS_RDMA_WRITE (1 << 3)

/* As if we had been linked with the library. */
#define LOAD(name) \
    (dlopen("libefa.so.1", RTLD_NOW | RTLD_GLOBAL), (__typeof__(name) *)dlsym(RTLD_DEFAULT, #name))

bool xyz_efa_query(struct ibv_context *context, xyz_efa_t *efa)
{
    __typeof__(efadv_query_device) *query = LOAD(efadv_query_device);
    struct efadv_device_attr limits;
    if ((errno = query != NULL ? query(context, &limits, sizeof(limits)) : ELIBACC) != 0) {
        return false;
    }
    bool has_reads = limits.device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ;
    *efa = (xyz_efa_t){.inline_max = limits.inline_buf_size,
                       .longest_rdma = has_reads ? limits.max_rdma_size : 0,
                       .has_writes = has_reads && (limits.device_caps & CAPS_RDMA_WRITE),
                       .limits_retries = limits.device_caps & CAPS_RNR_RETRY};
    return true;
}

struct ibv_qp *xyz_efa_create_srd(struct ibv_pd *pd, const struct ibv_qp_init_attr *wanted,
                                  const xyz_efa_t *efa)
{
    __typeof__(efadv_create_qp_ex) *create = LOAD(efadv_create_qp_ex);
    struct efadv_qp_init_attr own = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
    struct ibv_qp_init_attr_ex all = {
        .send_cq = wanted->send_cq,
        .recv_cq = wanted->recv_cq,
        .cap = wanted->cap,
        .qp_type = IBV_QPT_DRIVER,
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .pd = pd,
        .send_ops_flags = IBV_QP_EX_WITH_SEND |
                          (efa->longest_rdma != 0 ? IBV_QP_EX_WITH_RDMA_READ : 0) |
                          (efa->has_writes ? IBV_QP_EX_WITH_RDMA_WRITE : 0)};
    errno = ELIBACC;
    return create != NULL ? create(pd->context, &all, &own, sizeof(own)) : NULL;
}

#else

bool xyz_efa_query(struct ibv_context *context, xyz_efa_t *efa)
{
    (void)context, (void)efa;
    errno = ELIBACC;
    return false;
}

struct ibv_qp *xyz_efa_create_srd(struct ibv_pd *pd, const struct ibv_qp_init_attr *wanted,
                                  const xyz_efa_t *efa)
{
    (void)pd, (void)wanted, (void)efa;
    errno = ELIBACC;
    return NULL;
}

#endif
