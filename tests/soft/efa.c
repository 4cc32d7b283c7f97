/* What only Amazon's EFA has: libefa's calls, and posting by ibv_wr_*. */
#include "soft.h"

#include <infiniband/efadv.h>

#define CAPS_RDMA_WRITE (1 << 3) /* newer than Debian 12's header */

int efadv_query_device(struct ibv_context *ibvctx, struct efadv_device_attr *attr, uint32_t inlen)
{
    const card_t *card = context_of(ibvctx)->card;
    struct efadv_device_attr all = {.max_sq_wr = card->wr,
                                    .max_rq_wr = card->wr,
                                    .max_sq_sge = 2,
                                    .max_rq_sge = 1,
                                    .inline_buf_size = (uint16_t)card->inlined,
                                    .device_caps =
                                        EFADV_DEVICE_ATTR_CAPS_RNR_RETRY |
                                        (card->srd_reads ? EFADV_DEVICE_ATTR_CAPS_RDMA_READ : 0) |
                                        (card->srd_writes ? CAPS_RDMA_WRITE : 0),
                                    .max_rdma_size = card->srd_reads ? SRD_RDMA_MAX : 0};
    memcpy(memset(attr, 0, inlen), &all, inlen < sizeof(all) ? inlen : sizeof(all));
    return card->efa ? 0 : EOPNOTSUPP;
}

struct ibv_qp *efadv_create_qp_ex(struct ibv_context *ibvctx, struct ibv_qp_init_attr_ex *attr_ex,
                                  struct efadv_qp_init_attr *efa_attr, uint32_t inlen)
{
    (void)inlen;
    const card_t *card = context_of(ibvctx)->card;
    uint64_t offered = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
                       (card->srd_reads ? IBV_QP_EX_WITH_RDMA_READ : 0) |
                       (card->srd_writes ? IBV_QP_EX_WITH_RDMA_WRITE : 0);
    if (attr_ex->qp_type != IBV_QPT_DRIVER || efa_attr->comp_mask != 0 || attr_ex->srq != NULL) {
        return refuse(EINVAL);
    }
    if (!card->efa || efa_attr->driver_qp_type != EFADV_QP_DRIVER_TYPE_SRD ||
        ((attr_ex->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) &&
         (attr_ex->send_ops_flags & ~offered))) {
        return refuse(EOPNOTSUPP);
    }
    return make_pair(ibvctx, attr_ex);
}

struct ibv_qp *efadv_create_driver_qp(struct ibv_pd *ibvpd, struct ibv_qp_init_attr *attr,
                                      uint32_t driver_qp_type)
{
    struct ibv_qp_init_attr_ex all = {.comp_mask = IBV_QP_INIT_ATTR_PD, .pd = ibvpd};
    struct efadv_qp_init_attr own = {.driver_qp_type = driver_qp_type};
    memcpy(&all, attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
    return efadv_create_qp_ex(ibvpd->context, &all, &own, sizeof(own));
}

static void begin(struct ibv_qp_ex *ex, enum ibv_wr_opcode opcode, uint64_t needed, uint32_t key,
                  uint64_t address)
{
    LOCKED;
    qp_t *qp = (qp_t *)ex;
    wqe_t *wqe = draft(qp, &(struct ibv_send_wr){.wr_id = ex->wr_id,
                                                 .opcode = opcode,
                                                 .send_flags = ex->wr_flags & ~IBV_SEND_INLINE,
                                                 .wr.rdma = {address, key}});
    qp->draft_error = qp->send_ops & needed ? qp->draft_error : EINVAL;
    wqe->next = qp->draft;
    qp->draft = wqe;
}

static void wr_send(struct ibv_qp_ex *ex)
{
    begin(ex, IBV_WR_SEND, IBV_QP_EX_WITH_SEND, 0, 0);
}

static void wr_read(struct ibv_qp_ex *ex, uint32_t key, uint64_t address)
{
    begin(ex, IBV_WR_RDMA_READ, IBV_QP_EX_WITH_RDMA_READ, key, address);
}

static void wr_write(struct ibv_qp_ex *ex, uint32_t key, uint64_t address)
{
    begin(ex, IBV_WR_RDMA_WRITE, IBV_QP_EX_WITH_RDMA_WRITE, key, address);
}

static void set_data(qp_t *qp, const struct ibv_sge *list, size_t count, unsigned flags)
{
    LOCKED;
    struct ibv_send_wr wr = qp->draft->wr;
    wr.sg_list = (struct ibv_sge *)list;
    wr.num_sge = (int)count;
    wr.send_flags |= flags;
    wqe_t *wqe = draft(qp, &wr);
    if (wqe == NULL) {
        qp->draft_error = EINVAL;
        return;
    }
    wqe->next = qp->draft->next;
    wqe->to = qp->draft->to;
    give(qp->draft);
    qp->draft = wqe;
}

static void set_sge_list(struct ibv_qp_ex *ex, size_t count, const struct ibv_sge *list)
{
    set_data((qp_t *)ex, list, count, 0);
}

static void set_sge(struct ibv_qp_ex *ex, uint32_t key, uint64_t address, uint32_t length)
{
    set_data((qp_t *)ex, &(struct ibv_sge){address, length, key}, 1, 0);
}

static void set_inline_data(struct ibv_qp_ex *ex, void *data, size_t length)
{
    set_data((qp_t *)ex, &(struct ibv_sge){(uintptr_t)data, (uint32_t)length, 0}, 1,
             IBV_SEND_INLINE);
}

static void set_ud_addr(struct ibv_qp_ex *ex, struct ibv_ah *ah, uint32_t number, uint32_t qkey)
{
    wqe_t *wqe = ((qp_t *)ex)->draft;
    wqe->to.ah = (ah_t *)ah;
    wqe->to.qp = number;
    wqe->to.qkey = qkey;
}

static void wr_start(struct ibv_qp_ex *ex)
{
    ((qp_t *)ex)->draft_error = 0;
}

static int wr_complete(struct ibv_qp_ex *ex)
{
    LOCKED;
    qp_t *qp = (qp_t *)ex;
    while (qp->draft != NULL) {
        wqe_t *wqe = qp->draft;
        qp->draft = wqe->next;
        if (qp->draft_error == 0) {
            qp->draft_error = submit(qp, wqe);
        } else {
            give(wqe);
        }
    }
    kick(qp);
    return qp->draft_error;
}

void offer_builders(qp_t *qp)
{
    qp->ex.wr_start = wr_start;
    qp->ex.wr_complete = wr_complete;
    qp->ex.wr_send = wr_send;
    qp->ex.wr_rdma_read = wr_read;
    qp->ex.wr_rdma_write = wr_write;
    qp->ex.wr_set_sge = set_sge;
    qp->ex.wr_set_sge_list = set_sge_list;
    qp->ex.wr_set_inline_data = set_inline_data;
    qp->ex.wr_set_ud_addr = set_ud_addr;
}
