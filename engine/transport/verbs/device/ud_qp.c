#include "engine/transport/verbs/device/ud_qp.h"

#include "engine/base/system.h"

#include <errno.h>

#define PATIENCE_NANOSECONDS 2000000

static int start(xyz_socket_t *socket)
{
    struct ibv_qp_attr state = {.qp_state = IBV_QPS_INIT,
                                .port_num = socket->port,
                                .pkey_index = socket->pkey_index,
                                .qkey = socket->qkey};
    int error = ibv_modify_qp(socket->qp, &state,
                              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    error = error != 0 ? error : xyz_inbox_fill(&socket->inbox);
    state.qp_state = IBV_QPS_RTR;
    error = error != 0 ? error : ibv_modify_qp(socket->qp, &state, IBV_QP_STATE);
    state.qp_state = IBV_QPS_RTS;
    return error != 0 ? error : ibv_modify_qp(socket->qp, &state, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

bool xyz_socket_open(xyz_socket_t *socket, uint32_t inline_wanted)
{
    socket->send_cq = ibv_create_cq(socket->pd->context, (int)(2 * socket->sends), NULL, NULL, 0);
    if (socket->send_cq == NULL) {
        return false;
    }
    struct ibv_qp_init_attr wanted = {
        .send_cq = socket->send_cq,
        .recv_cq = socket->cq,
        .qp_type = IBV_QPT_UD,
        .cap = {socket->sends, socket->receives, 1, 1, inline_wanted}};
    socket->qp = ibv_create_qp(socket->pd, &wanted);
    if (socket->qp == NULL && inline_wanted != 0) { /* its address takes room from inline data */
        inline_wanted = 0;
        wanted.cap = (struct ibv_qp_cap){socket->sends, socket->receives, 1, 1, 0};
        socket->qp = ibv_create_qp(socket->pd, &wanted);
    }
    socket->inline_max = (uint32_t)xyz_min(inline_wanted, wanted.cap.max_inline_data);
    if (socket->qp == NULL ||
        !xyz_pool_open(&socket->ring, socket->pd, (size_t)socket->sends * socket->size, 0) ||
        !xyz_inbox_open(&socket->inbox, XYZ_INBOX_DATAGRAMS, socket->pd, socket->receives,
                        sizeof(struct ibv_grh) + socket->size)) {
        return false;
    }
    socket->inbox.qp = socket->qp;
    return (errno = start(socket)) == 0;
}

void xyz_socket_close(xyz_socket_t *socket)
{
    if (socket->qp != NULL) {
        ibv_destroy_qp(socket->qp);
        socket->qp = NULL;
    }
    if (socket->send_cq != NULL) {
        ibv_destroy_cq(socket->send_cq);
        socket->send_cq = NULL;
    }
    xyz_pool_close(&socket->ring);
    xyz_pool_close(&socket->inbox.pool);
}

bool xyz_socket_restart(xyz_socket_t *socket)
{
    struct ibv_qp_attr reset = {.qp_state = IBV_QPS_RESET};
    xyz_socket_reap(socket);
    socket->completed = socket->signalled = socket->posted;
    socket->is_stopped = ibv_modify_qp(socket->qp, &reset, IBV_QP_STATE) != 0 || start(socket) != 0;
    return !socket->is_stopped;
}

bool xyz_socket_send(xyz_socket_t *socket, struct ibv_ah *path, uint32_t qp, size_t length)
{
    struct ibv_sge memory = {(uintptr_t)xyz_socket_buffer(socket), (uint32_t)length,
                             socket->ring.mr->lkey};
    bool signalled = ++socket->posted - socket->signalled >= socket->signal_every;
    struct ibv_send_wr request = {
        .wr_id = (uint64_t)socket->posted << 32 | socket->inbox.generation,
        .sg_list = &memory,
        .num_sge = 1,
        .opcode = IBV_WR_SEND,
        .send_flags = (signalled ? IBV_SEND_SIGNALED : 0) |
                      (length <= socket->inline_max ? IBV_SEND_INLINE : 0),
        .wr.ud = {.ah = path, .remote_qpn = qp, .remote_qkey = socket->qkey}};
    struct ibv_send_wr *refused;
    socket->signalled = signalled ? socket->posted : socket->signalled;
    socket->next_buffer = socket->next_buffer + 1 == socket->sends ? 0 : socket->next_buffer + 1;
    socket->is_stopped |= ibv_post_send(socket->qp, &request, &refused) != 0;
    return signalled;
}

void xyz_socket_reap(xyz_socket_t *socket)
{
    for (uint64_t deadline = 0;;) {
        struct ibv_wc completion;
        while (ibv_poll_cq(socket->send_cq, 1, &completion) == 1) {
            if ((completion.wr_id & XYZ_GENERATION_MASK) == socket->inbox.generation) {
                socket->completed = (uint32_t)(completion.wr_id >> 32);
                socket->is_stopped |= completion.status != IBV_WC_SUCCESS;
                socket->is_jammed = false;
            }
        }
        if (socket->posted - socket->completed < socket->sends || socket->is_stopped ||
            socket->is_jammed) {
            return;
        }
        deadline = deadline != 0 ? deadline : xyz_nanoseconds() + PATIENCE_NANOSECONDS;
        socket->is_jammed = xyz_nanoseconds() > deadline;
    }
}

void *xyz_socket_received(xyz_socket_t *socket, xyz_slot_t *slot, const struct ibv_wc *completion,
                          size_t *length)
{
    if (XYZ_UNLIKELY(completion->status != IBV_WC_SUCCESS)) {
        socket->is_stopped = true;
        return NULL;
    }
    *length = completion->byte_len - sizeof(struct ibv_grh);
    return *length <= socket->size ? slot->bytes + sizeof(struct ibv_grh) : NULL;
}
