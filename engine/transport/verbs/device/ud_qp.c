#include "engine/transport/verbs/device/ud_qp.h"

#include "engine/base/system.h"

#include <errno.h>

#define PATIENCE_NANOSECONDS 2000000
#define SRD_RNR_RETRIES 3 /* or a rank with no buffers would hold up the ring for all */

static int start(xyz_ud_qp_t *ud)
{
    struct ibv_qp_attr state = {.qp_state = IBV_QPS_INIT,
                                .port_num = ud->port,
                                .pkey_index = ud->pkey_index,
                                .qkey = ud->qkey};
    int error =
        ibv_modify_qp(ud->qp, &state, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    error = error != 0 ? error : xyz_receive_pool_fill(&ud->receive_pool);
    state.qp_state = IBV_QPS_RTR;
    error = error != 0 ? error : ibv_modify_qp(ud->qp, &state, IBV_QP_STATE);
    state.qp_state = IBV_QPS_RTS;
    state.rnr_retry = SRD_RNR_RETRIES;
    int mask = IBV_QP_STATE | IBV_QP_SQ_PSN | (ud->srd.limits_retries ? IBV_QP_RNR_RETRY : 0);
    return error != 0 ? error : ibv_modify_qp(ud->qp, &state, mask);
}

static size_t route_header_size(const xyz_ud_qp_t *ud)
{
    return ud->is_srd ? 0 : sizeof(struct ibv_grh);
}

bool xyz_ud_qp_open(xyz_ud_qp_t *ud, uint32_t inline_wanted)
{
    ud->send_cq = ibv_create_cq(ud->pd->context, (int)(2 * ud->sends), NULL, NULL, 0);
    if (ud->send_cq == NULL) {
        return false;
    }
    struct ibv_qp_init_attr wanted = {.send_cq = ud->send_cq,
                                      .recv_cq = ud->cq,
                                      .qp_type = IBV_QPT_UD,
                                      .cap = {ud->sends, ud->receives, 1, 1, inline_wanted}};
    ud->qp =
        ud->is_srd ? xyz_efa_create_srd(ud->pd, &wanted, &ud->srd) : ibv_create_qp(ud->pd, &wanted);
    if (ud->qp == NULL && inline_wanted != 0 &&
        !ud->is_srd) { /* its address takes room from inline data */
        inline_wanted = 0;
        wanted.cap = (struct ibv_qp_cap){ud->sends, ud->receives, 1, 1, 0};
        ud->qp = ibv_create_qp(ud->pd, &wanted);
    }
    ud->inline_max = (uint32_t)xyz_min(inline_wanted, wanted.cap.max_inline_data);
    if (ud->qp == NULL || !xyz_pool_open(&ud->ring, ud->pd, (size_t)ud->sends * ud->size, 0) ||
        !xyz_receive_pool_open(&ud->receive_pool, XYZ_POOL_OF_UD_QP, ud->pd, ud->receives,
                               route_header_size(ud) + ud->size)) {
        return false;
    }
    ud->receive_pool.qp = ud->qp;
    return (errno = start(ud)) == 0;
}

void xyz_ud_qp_close(xyz_ud_qp_t *ud)
{
    if (ud->qp != NULL) {
        ibv_destroy_qp(ud->qp);
        ud->qp = NULL;
    }
    if (ud->send_cq != NULL) {
        ibv_destroy_cq(ud->send_cq);
        ud->send_cq = NULL;
    }
    xyz_ahs_close(&ud->ahs);
    xyz_pool_close(&ud->ring);
    xyz_receive_pool_close(&ud->receive_pool);
}

static void complete_in_any_order(xyz_ud_qp_t *ud, uint32_t number, enum ibv_wc_status status)
{
    xyz_posted_rdma_t **operation = &ud->operations[number % XYZ_DATAGRAM_SENDS];
    if (*operation != NULL) {
        (*operation)->status = status;
        xyz_queue_push(&ud->finished, &(*operation)->node);
        *operation = NULL;
    } else {
        ud->failures += status != IBV_WC_SUCCESS;
    }
    ud->is_stopped |= status == IBV_WC_WR_FLUSH_ERR;
    ud->is_done[number % XYZ_DATAGRAM_SENDS] = true;
    while (ud->is_done[(ud->completed + 1) % XYZ_DATAGRAM_SENDS]) {
        ud->is_done[++ud->completed % XYZ_DATAGRAM_SENDS] = false;
    }
}

bool xyz_ud_qp_restart(xyz_ud_qp_t *ud)
{
    struct ibv_qp_attr reset = {.qp_state = IBV_QPS_RESET};
    xyz_ud_qp_reap(ud);
    bool is_reset = ibv_modify_qp(ud->qp, &reset, IBV_QP_STATE) == 0;
    while (ud->is_efa && ud->completed != ud->posted) {
        complete_in_any_order(ud, ud->completed + 1, IBV_WC_WR_FLUSH_ERR);
    }
    ud->completed = ud->signalled = ud->posted;
    ud->is_stopped = !is_reset || start(ud) != 0;
    return !ud->is_stopped;
}

bool xyz_ud_qp_reserve_ah(xyz_ud_qp_t *ud)
{
    xyz_ud_qp_reap(ud);
    return xyz_ahs_reserve(&ud->ahs, ud->posted, ud->completed);
}

/* A change of handle asks for a completion, which shows that the one before is idle. */
static uint64_t count_request(xyz_ud_qp_t *ud, xyz_ah_t *ah)
{
    assert(ud->posted - ud->completed < ud->sends);
    ah->posted = ++ud->posted;
    if (ud->posted - ud->signalled >= ud->signal_every || ah != ud->last_ah) {
        ud->signalled = ud->posted;
    }
    ud->last_ah = ah;
    ud->next_buffer = ud->next_buffer + 1 == ud->sends ? 0 : ud->next_buffer + 1;
    return (uint64_t)ud->posted << 32 | ud->receive_pool.generation;
}

bool xyz_ud_qp_send(xyz_ud_qp_t *ud, xyz_ah_t *ah, uint32_t qp, size_t length, bool is_solicited)
{
    struct ibv_sge memory = {(uintptr_t)xyz_ud_qp_buffer(ud), (uint32_t)length, ud->ring.mr->lkey};
    assert(length <= ud->size);
    uint64_t id = count_request(ud, ah);
    bool signalled = ud->signalled == ud->posted;
    struct ibv_send_wr request = {
        .wr_id = id,
        .sg_list = &memory,
        .num_sge = 1,
        .opcode = IBV_WR_SEND,
        .send_flags = (signalled ? IBV_SEND_SIGNALED : 0) |
                      (is_solicited && !ud->is_efa ? IBV_SEND_SOLICITED : 0) |
                      (length <= ud->inline_max ? IBV_SEND_INLINE : 0),
        .wr.ud = {.ah = ah->handle, .remote_qpn = qp, .remote_qkey = ud->qkey}};
    struct ibv_send_wr *refused;
    ud->is_stopped |= ibv_post_send(ud->qp, &request, &refused) != 0;
    return signalled;
}

void xyz_ud_qp_post_rdma(xyz_ud_qp_t *ud, xyz_ah_t *ah, uint32_t qp,
                         const struct ibv_send_wr *request, xyz_posted_rdma_t *operation)
{
    struct ibv_qp_ex *builder = ibv_qp_to_qp_ex(ud->qp);
    ibv_wr_start(builder);
    builder->wr_id = count_request(ud, ah);
    builder->wr_flags = IBV_SEND_SIGNALED;
    ud->operations[ud->posted % XYZ_DATAGRAM_SENDS] = operation;
    (request->opcode == IBV_WR_RDMA_READ ? ibv_wr_rdma_read : ibv_wr_rdma_write)(
        builder, request->wr.rdma.rkey, request->wr.rdma.remote_addr);
    ibv_wr_set_sge_list(builder, 1, request->sg_list);
    ibv_wr_set_ud_addr(builder, ah->handle, qp, ud->qkey);
    ud->is_stopped |= ibv_wr_complete(builder) != 0;
}

void xyz_ud_qp_reap(xyz_ud_qp_t *ud)
{
    for (uint64_t deadline = 0;;) {
        struct ibv_wc completion;
        while (ibv_poll_cq(ud->send_cq, 1, &completion) == 1) {
            if ((completion.wr_id & XYZ_GENERATION_MASK) != ud->receive_pool.generation) {
                continue;
            }
            if (ud->is_efa) {
                complete_in_any_order(ud, (uint32_t)(completion.wr_id >> 32), completion.status);
            } else {
                ud->completed = (uint32_t)(completion.wr_id >> 32);
                ud->is_stopped |= completion.status != IBV_WC_SUCCESS;
            }
            ud->is_jammed = false;
        }
        if (ud->posted - ud->completed < ud->sends || ud->is_stopped || ud->is_jammed) {
            return;
        }
        deadline = deadline != 0 ? deadline : xyz_nanoseconds() + PATIENCE_NANOSECONDS;
        ud->is_jammed = xyz_nanoseconds() > deadline;
    }
}

void *xyz_ud_qp_received(xyz_ud_qp_t *ud, xyz_receive_buffer_t *buffer,
                         const struct ibv_wc *completion, size_t *length)
{
    if (XYZ_UNLIKELY(completion->status != IBV_WC_SUCCESS)) {
        ud->is_stopped = true;
        return NULL;
    }
    *length = completion->byte_len - route_header_size(ud);
    return *length <= ud->size ? buffer->bytes + route_header_size(ud) : NULL;
}
