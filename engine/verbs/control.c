#include "engine/verbs/control.h"

#include <errno.h>
#include <fcntl.h>

#define QKEY 0x78797a00
#define BUFFER ((size_t)128)
#define SENDS 64 /* the first buffers; the rest receive */
#define BUFFERS (XYZ_CONTROL_AREA / BUFFER)

_Static_assert(sizeof(struct ibv_grh) + sizeof(xyz_hello_t) <= BUFFER, "a hello must fit");

static char *buffer(const xyz_control_t *control, uint64_t index)
{
    return control->device->control_area + index * BUFFER;
}

static int post_receive(xyz_control_t *control, uint64_t index)
{
    struct ibv_sge memory = {(uintptr_t)buffer(control, index), BUFFER,
                             control->device->pool_mr->lkey};
    struct ibv_recv_wr request = {.wr_id = index, .sg_list = &memory, .num_sge = 1};
    struct ibv_recv_wr *refused;
    return ibv_post_recv(control->qp, &request, &refused);
}

static int start(xyz_control_t *control)
{
    struct ibv_qp_attr state = {
        .qp_state = IBV_QPS_INIT, .port_num = (uint8_t)control->device->port.port, .qkey = QKEY};
    int error = ibv_modify_qp(control->qp, &state,
                              IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    for (uint64_t index = SENDS; error == 0 && index < BUFFERS; index++) {
        error = post_receive(control, index);
    }
    state.qp_state = IBV_QPS_RTR;
    error = error != 0 ? error : ibv_modify_qp(control->qp, &state, IBV_QP_STATE);
    state.qp_state = IBV_QPS_RTS;
    return error != 0 ? error : ibv_modify_qp(control->qp, &state, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

bool xyz_control_open(xyz_control_t *control, const xyz_device_t *device)
{
    *control =
        (xyz_control_t){.device = device, .channel = ibv_create_comp_channel(device->context)};
    if (control->channel == NULL || fcntl(control->channel->fd, F_SETFL, O_NONBLOCK) != 0) {
        return false;
    }
    control->cq = ibv_create_cq(device->context, BUFFERS, NULL, control->channel, 0);
    if (control->cq == NULL) {
        return false;
    }
    struct ibv_qp_init_attr wanted = {.send_cq = control->cq,
                                      .recv_cq = control->cq,
                                      .qp_type = IBV_QPT_UD,
                                      .sq_sig_all = 1,
                                      .cap = {.max_send_wr = SENDS,
                                              .max_recv_wr = BUFFERS - SENDS,
                                              .max_send_sge = 1,
                                              .max_recv_sge = 1}};
    control->qp = ibv_create_qp(device->pd, &wanted);
    return control->qp != NULL && (errno = start(control)) == 0;
}

void xyz_control_close(xyz_control_t *control)
{
    if (control->qp != NULL) {
        ibv_destroy_qp(control->qp);
    }
    if (control->cq != NULL) {
        ibv_destroy_cq(control->cq);
    }
    if (control->channel != NULL) {
        ibv_destroy_comp_channel(control->channel);
    }
}

void xyz_control_send(xyz_control_t *control, struct ibv_ah *path, uint32_t qp,
                      const xyz_hello_t *hello)
{
    if (!xyz_control_has_room(control)) {
        return;
    }
    uint64_t index = (uint64_t)__builtin_ctzll(~control->busy_sends);
    struct ibv_sge memory = {(uintptr_t)memcpy(buffer(control, index), hello, sizeof(*hello)),
                             sizeof(*hello), control->device->pool_mr->lkey};
    struct ibv_send_wr request = {.wr_id = index,
                                  .sg_list = &memory,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_SEND,
                                  .wr.ud = {.ah = path, .remote_qpn = qp, .remote_qkey = QKEY}};
    struct ibv_send_wr *refused;
    if (ibv_post_send(control->qp, &request, &refused) == 0) {
        control->busy_sends |= (uint64_t)1 << index;
    }
}

/* Arms the queue before the last look at it, so that no completion goes unannounced. */
static bool next_completion(xyz_control_t *control, struct ibv_wc *completion)
{
    struct ibv_cq *cq;
    void *unused;
    if (ibv_poll_cq(control->cq, 1, completion) == 1) {
        return true;
    }
    while (ibv_get_cq_event(control->channel, &cq, &unused) == 0) {
        ibv_ack_cq_events(cq, 1);
    }
    ibv_req_notify_cq(control->cq, 0);
    return ibv_poll_cq(control->cq, 1, completion) == 1;
}

bool xyz_control_receive(xyz_control_t *control, xyz_hello_t *hello)
{
    struct ibv_wc completion;
    while (next_completion(control, &completion)) {
        uint64_t index = completion.wr_id;
        if (index < SENDS) {
            control->busy_sends &= ~((uint64_t)1 << index);
            if (completion.status != IBV_WC_SUCCESS) { /* a failed send stops the send queue */
                struct ibv_qp_attr state = {.qp_state = IBV_QPS_RTS};
                ibv_modify_qp(control->qp, &state, IBV_QP_STATE);
            }
        } else if (completion.status != IBV_WC_WR_FLUSH_ERR) {
            bool whole = completion.status == IBV_WC_SUCCESS &&
                         completion.byte_len == sizeof(struct ibv_grh) + sizeof(*hello);
            memcpy(hello, buffer(control, index) + sizeof(struct ibv_grh), sizeof(*hello));
            post_receive(control, index);
            if (whole) {
                return true;
            }
        }
    }
    return false;
}
