#include "engine/transport/verbs/device/qp.h"

#include <errno.h>

struct ibv_qp *xyz_qp_create(const xyz_rail_t *rail, enum ibv_qp_type type, unsigned receives,
                             void *context)
{
    struct ibv_qp_init_attr_ex wanted = {.qp_type = type, .qp_context = context};
    if (type == IBV_QPT_XRC_RECV) {
        wanted.comp_mask = IBV_QP_INIT_ATTR_XRCD;
        wanted.xrcd = rail->domain;
    } else {
        wanted.comp_mask = IBV_QP_INIT_ATTR_PD;
        wanted.pd = rail->pd;
        wanted.send_cq = rail->cq;
        wanted.cap = (struct ibv_qp_cap){rail->depth + XYZ_SPARE_SENDS, receives, 1, receives != 0,
                                         rail->inline_max};
    }
    if (type == IBV_QPT_RC) {
        wanted.recv_cq = rail->cq;
        wanted.srq = receives == 0 ? rail->srq_pool.srq : NULL;
    }
    struct ibv_qp *qp = ibv_create_qp_ex(rail->context, &wanted);
    if (qp == NULL) {
        return NULL;
    }
    struct ibv_qp_attr init = {.qp_state = IBV_QPS_INIT,
                               .port_num = (uint8_t)rail->port.port,
                               .pkey_index = rail->port.pkey_index,
                               .qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE};
    int mask = IBV_QP_STATE | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    int error = ibv_modify_qp(qp, &init,
                              rail->port.gid.fabric == XYZ_IWARP ? mask : mask | IBV_QP_PKEY_INDEX);
    if (error != 0) {
        ibv_destroy_qp(qp);
        errno = error;
        return NULL;
    }
    return qp;
}

int xyz_qp_connect(const xyz_rail_t *rail, struct ibv_qp *qp, xyz_end_t own,
                   const struct ibv_ah_attr *address, const xyz_rail_address_t *port,
                   xyz_end_t other)
{
    struct ibv_qp_attr receive = {.qp_state = IBV_QPS_RTR,
                                  .path_mtu = (enum ibv_mtu)xyz_min(own.mtu, other.mtu),
                                  .dest_qp_num = other.qp,
                                  .rq_psn = other.psn,
                                  .max_dest_rd_atomic = rail->address->reads,
                                  .min_rnr_timer = XYZ_RNR_PAUSE,
                                  .ah_attr = *address};
    struct ibv_qp_attr send = {.qp_state = IBV_QPS_RTS,
                               .sq_psn = own.psn,
                               .timeout = XYZ_ACK_TIMEOUT,
                               .retry_cnt = XYZ_RETRIES,
                               .rnr_retry = XYZ_RNR_FOREVER,
                               .max_rd_atomic = (uint8_t)xyz_min(rail->reads, port->reads)};
    int responder =
        qp->qp_type == IBV_QPT_XRC_SEND ? 0 : IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
    int error = ibv_modify_qp(qp, &receive,
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                  IBV_QP_RQ_PSN | responder);
    if (error != 0 || qp->qp_type == IBV_QPT_XRC_RECV) {
        return error;
    }
    return ibv_modify_qp(qp, &send,
                         IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                             IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

struct ibv_qp *xyz_qp_open_target(const xyz_rail_t *rail, uint32_t number)
{
    struct ibv_qp_open_attr wanted = {.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD |
                                                   IBV_QP_OPEN_ATTR_TYPE,
                                      .qp_num = number,
                                      .xrcd = rail->domain,
                                      .qp_type = IBV_QPT_XRC_RECV};
    return ibv_open_qp(rail->context, &wanted);
}
