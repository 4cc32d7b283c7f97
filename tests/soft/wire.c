/* What a work request does at the other end. */
#include "soft.h"

#include <sys/uio.h>

#define PSN_MASK 0xffffff
#define LATEST_NANOSECONDS 3000000

/* A datagram on its way. It knows numbers only, so it reaches whoever has them when it arrives. */
typedef struct datagram {
    struct datagram *next;
    uint64_t due;
    const card_t *to;
    uint32_t qp, qkey, source_qp, length;
    uint16_t pkey, source_lid;
    bool is_solicited;
    char bytes[];
} datagram_t;

static datagram_t *late;

static const mr_t *find_memory(const struct ibv_pd *pd, uint32_t key, uint64_t address,
                               uint64_t length, unsigned access)
{
    const mr_t *mr = FABRIC->mrs.objects[key >> 16];
    uint64_t offset = mr != NULL ? address - (uintptr_t)mr->mr.addr : 0;
    return mr != NULL && mr->mr.lkey == key && mr->mr.pd == pd && (access & ~mr->access) == 0 &&
                   offset <= mr->mr.length && length <= mr->mr.length - offset
               ? mr
               : NULL;
}

/* False if the other process is dead, or its memory is gone. */
static bool copy(const mr_t *there, uint64_t remote, uint64_t local, size_t length, bool writes)
{
    struct iovec near = {(void *)local, length};
    struct iovec far = {(void *)remote, length};
    if (timing != NULL) {
        memmove(writes ? far.iov_base : near.iov_base, writes ? near.iov_base : far.iov_base,
                length);
        return true;
    }
    return length == 0 || (writes ? process_vm_writev : process_vm_readv)(
                              there->pid, &near, 1, &far, 1, 0) == (ssize_t)length;
}

/* Takes the next buffer. `wc` is complete but for that buffer's id and the status. */
static enum ibv_wc_status receive(rq_t *queue, cq_t *cq, cqe_t entry, uint64_t bytes)
{
    if (queue->head == queue->tail) {
        return NOT_READY;
    }
    struct ibv_sge memory = queue->entries[queue->head % queue->size].memory;
    const mr_t *mr =
        find_memory(queue->pd, memory.lkey, memory.addr, memory.length, IBV_ACCESS_LOCAL_WRITE);
    if (mr == NULL || entry.wc.byte_len > memory.length) {
        entry.wc.status = mr == NULL ? IBV_WC_LOC_PROT_ERR : IBV_WC_LOC_LEN_ERR;
    } else if (entry.wc.status == IBV_WC_SUCCESS &&
               !copy(mr, memory.addr, bytes, entry.wc.byte_len, true)) {
        return UNANSWERED;
    } else if (faults.damage != NULL) {
        faults.damage((void *)memory.addr, entry.wc.byte_len);
    }
    entry.wc.wr_id = queue->entries[queue->head++ % queue->size].id;
    entry.wc.opcode = IBV_WC_RECV;
    FABRIC->counts[context_of(queue->pd->context)->card->node].receives--;
    complete(cq, entry);
    return entry.wc.status == IBV_WC_LOC_PROT_ERR  ? IBV_WC_REM_OP_ERR
           : entry.wc.status == IBV_WC_LOC_LEN_ERR ? IBV_WC_REM_INV_REQ_ERR
                                                   : IBV_WC_SUCCESS;
}

static rq_t *queue_of(const qp_t *qp)
{
    return qp->qp.srq != NULL ? ((srq_t *)qp->qp.srq)->queue : qp->receives;
}

static qp_t *listener(const card_t *card, uint32_t which, enum ibv_qp_type type, uint16_t pkey)
{
    qp_t *qp = card != NULL && which < NUMBERS ? FABRIC->qps.objects[which] : NULL;
    return qp != NULL && qp->card == card && qp->qp.qp_type == type &&
                   qp->attr.qp_state >= IBV_QPS_RTR && qp->attr.qp_state != IBV_QPS_ERR &&
                   ((card_pkey(card, qp->attr.pkey_index) ^ pkey) & 0x7fff) == 0 &&
                   ((card_pkey(card, qp->attr.pkey_index) | pkey) & 0x8000)
               ? qp
               : NULL;
}

static void deliver(const datagram_t *datagram)
{
    qp_t *qp = listener(datagram->to, datagram->qp, IBV_QPT_UD, datagram->pkey);
    if (qp != NULL && qp->attr.qkey == datagram->qkey) {
        struct ibv_wc wc = {.byte_len = datagram->length,
                            .qp_num = datagram->qp,
                            .src_qp = datagram->source_qp,
                            .slid = datagram->source_lid};
        enum ibv_wc_status status =
            receive(queue_of(qp), (cq_t *)qp->qp.recv_cq,
                    (cqe_t){.wc = wc, .serial = qp->serial, .is_solicited = datagram->is_solicited},
                    (uintptr_t)datagram->bytes);
        if (status == IBV_WC_REM_OP_ERR || status == IBV_WC_REM_INV_REQ_ERR) {
            flush(qp);
        }
    }
}

bool deliver_late_datagrams(void)
{
    for (datagram_t **link = &late; *link != NULL && !faults.withhold;) {
        datagram_t *datagram = *link;
        if (datagram->due <= nanoseconds()) {
            *link = datagram->next;
            deliver(datagram);
            give(datagram);
        } else {
            link = &datagram->next;
        }
    }
    return late != NULL;
}

/* Whether packets that carry so much get through the switches between the cards. */
static bool passes(const card_t *from, const card_t *to, size_t bytes)
{
    return to != NULL && bytes <= to->mtu && bytes <= to->real_mtu && bytes <= from->real_mtu;
}

static void carry(const qp_t *qp, const wqe_t *wqe, const card_t *to, uint32_t number)
{
    uint32_t length = wqe->memory.length;
    for (int copies =
             !passes(qp->card, to, length) || chance(faults.drop) ? 0 : 1 + chance(faults.twice);
         copies != 0; copies--) {
        datagram_t *datagram = take(sizeof(*datagram) + sizeof(struct ibv_grh) + length);
        *datagram =
            (datagram_t){.to = to,
                         .is_solicited = wqe->wr.send_flags & IBV_SEND_SOLICITED,
                         .qp = number,
                         .qkey = wqe->to.qkey,
                         .source_qp = qp->qp.qp_num,
                         .source_lid = qp->card->infiniband ? (uint16_t)station(qp->card) : 0,
                         .length = (uint32_t)sizeof(struct ibv_grh) + length,
                         .pkey = card_pkey(qp->card, qp->attr.pkey_index)};
        memcpy(datagram->bytes + sizeof(struct ibv_grh), (void *)wqe->memory.addr, length);
        if (faults.withhold || chance(faults.reorder)) {
            datagram->due = nanoseconds() + (faults.seed >> 20) % LATEST_NANOSECONDS;
            datagram->next = late;
            late = datagram;
            wake_card();
        } else {
            deliver(datagram);
            give(datagram);
        }
    }
}

static bool has_joined(const card_t *card, const union ibv_gid *group)
{
    for (const member_t *at = FABRIC->members; at != NULL; at = at->next) {
        if (at->card == card && at->qp == NULL && memcmp(&at->group, group, sizeof(*group)) == 0) {
            return true;
        }
    }
    return false;
}

static void multicast(const qp_t *qp, const wqe_t *wqe)
{
    const union ibv_gid *group = &wqe->to.ah->path.grh.dgid;
    FABRIC->counts[qp->card->node].multicast_packets++;
    for (const member_t *at = FABRIC->members; at != NULL && !qp->card->down; at = at->next) {
        if (at->qp != NULL && memcmp(&at->group, group, sizeof(*group)) == 0 &&
            at->card->net == qp->card->net && !at->card->deaf && !at->card->down &&
            has_joined(at->card, group)) {
            carry(qp, wqe, at->card, at->qp->qp.qp_num);
        }
    }
}

static enum ibv_wc_status send_datagram(const qp_t *qp, const wqe_t *wqe)
{
    if (wqe->memory.length > qp->card->mtu) {
        return IBV_WC_LOC_LEN_ERR;
    }
    FABRIC->counts[qp->card->node].datagram_bytes += wqe->memory.length;
    if (faults.lose != 0) {
        faults.lose--;
    } else if (wqe->to.qp == MULTICAST_QP) {
        multicast(qp, wqe);
    } else {
        carry(qp, wqe, path_end(qp->card, &wqe->to.ah->path), wqe->to.qp);
    }
    return IBV_WC_SUCCESS;
}

static enum ibv_wc_status access_by_srd(const qp_t *qp, const qp_t *end, const wqe_t *wqe)
{
    bool writes = wqe->wr.opcode == IBV_WR_RDMA_WRITE;
    uint64_t address = wqe->wr.wr.rdma.remote_addr;
    const mr_t *mr = find_memory(end->qp.pd, wqe->wr.wr.rdma.rkey, address, wqe->memory.length,
                                 writes ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ);
    if (((pd_t *)end->qp.pd)->ahs_to[station(qp->card)] == 0) {
        return IBV_WC_REM_OP_ERR;
    }
    return mr == NULL                                                        ? IBV_WC_REM_ACCESS_ERR
           : copy(mr, address, wqe->memory.addr, wqe->memory.length, writes) ? IBV_WC_SUCCESS
                                                                             : UNANSWERED;
}

/* Among faults, a send or a read may time out, whether it has arrived or not. */
static enum ibv_wc_status send_by_srd(const qp_t *qp, const wqe_t *wqe)
{
    const card_t *card = path_end(qp->card, &wqe->to.ah->path);
    const qp_t *end = listener(card, wqe->to.qp, IBV_QPT_DRIVER, 0xffff);
    bool fails = wqe->wr.opcode != IBV_WR_RDMA_WRITE && chance(faults.sever);
    if (card == NULL || (fails && chance(50))) {
        return IBV_WC_RESP_TIMEOUT_ERR;
    }
    if (end == NULL || end->attr.qkey != wqe->to.qkey) {
        return IBV_WC_REM_INV_RD_REQ_ERR;
    }
    struct ibv_wc wc = {
        .byte_len = wqe->memory.length, .qp_num = wqe->to.qp, .src_qp = qp->qp.qp_num};
    enum ibv_wc_status status =
        wqe->wr.opcode != IBV_WR_SEND
            ? access_by_srd(qp, end, wqe)
            : receive(end->receives, (cq_t *)end->qp.recv_cq,
                      (cqe_t){.wc = wc, .serial = end->serial}, wqe->memory.addr);
    return fails || status == UNANSWERED ? IBV_WC_RESP_TIMEOUT_ERR : status;
}

static enum ibv_wc_status apply_atomic(const mr_t *mr, const wqe_t *wqe)
{
    uint64_t address = wqe->wr.wr.atomic.remote_addr;
    uint64_t operand = wqe->wr.wr.atomic.compare_add;
    uint64_t old;
    if (address % 8 != 0 || wqe->memory.length != 8) {
        return IBV_WC_REM_INV_REQ_ERR;
    }
    if (!copy(mr, address, (uintptr_t)&old, 8, false)) {
        return UNANSWERED;
    }
    uint64_t result = wqe->wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? old + operand
                      : old == operand                              ? wqe->wr.wr.atomic.swap
                                                                    : old;
    memcpy((void *)wqe->memory.addr, &old, 8);
    return copy(mr, address, (uintptr_t)&result, 8, true) ? IBV_WC_SUCCESS : UNANSWERED;
}

/* `length` is short of the request's if the connection breaks half-way. */
static enum ibv_wc_status access_memory(const qp_t *qp, const qp_t *end, const struct ibv_pd *pd,
                                        const wqe_t *wqe, size_t length)
{
    const struct ibv_send_wr *wr = &wqe->wr;
    bool writes = wr->opcode == IBV_WR_RDMA_WRITE;
    bool atomic = !writes && wr->opcode != IBV_WR_RDMA_READ;
    unsigned access = atomic   ? IBV_ACCESS_REMOTE_ATOMIC
                      : writes ? IBV_ACCESS_REMOTE_WRITE
                               : IBV_ACCESS_REMOTE_READ;
    const mr_t *mr = find_memory(pd, atomic ? wr->wr.atomic.rkey : wr->wr.rdma.rkey,
                                 wr->wr.rdma.remote_addr, wqe->memory.length, access);
    if (!(end->attr.qp_access_flags & access) ||
        (!writes &&
         (qp->attr.max_rd_atomic == 0 || qp->attr.max_rd_atomic > end->attr.max_dest_rd_atomic))) {
        return IBV_WC_REM_INV_REQ_ERR;
    }
    if (mr == NULL) { /* no key is needed for no bytes */
        return wqe->memory.length == 0 && !atomic ? IBV_WC_SUCCESS : IBV_WC_REM_ACCESS_ERR;
    }
    if (atomic) {
        return apply_atomic(mr, wqe);
    }
    return copy(mr, wr->wr.rdma.remote_addr, wqe->memory.addr, length, writes) ? IBV_WC_SUCCESS
                                                                               : UNANSWERED;
}

/* The other end, if it is connected to this one and expects this packet. */
static qp_t *other_end(const qp_t *qp, size_t length)
{
    const card_t *card = path_end(qp->card, &qp->attr.ah_attr);
    size_t mtu = (size_t)128 << qp->attr.path_mtu;
    qp_t *end = listener(card, qp->attr.dest_qp_num,
                         qp->qp.qp_type == IBV_QPT_RC ? IBV_QPT_RC : IBV_QPT_XRC_RECV,
                         card_pkey(qp->card, qp->attr.pkey_index));
    return end != NULL && end->attr.dest_qp_num == qp->qp.qp_num &&
                   ((end->attr.rq_psn ^ qp->attr.sq_psn) & PSN_MASK) == 0 &&
                   path_end(card, &end->attr.ah_attr) == qp->card &&
                   end->attr.path_mtu == qp->attr.path_mtu &&
                   passes(qp->card, card, length < mtu ? length : mtu)
               ? end
               : NULL;
}

/* A break loses the request, a part of it, or its acknowledgement; or the receiver's card takes a
 * send and then fails to hand it over. */
typedef enum { INTACT, LOST, CUT, UNACKNOWLEDGED, SWALLOWED } fate_t;

static enum ibv_wc_status arrive(qp_t *qp, qp_t *end, const wqe_t *wqe, fate_t fate)
{
    srq_t *srq = NULL;
    if (end->domain != NULL) {
        uint32_t which = wqe->wr.qp_type.xrc.remote_srqn;
        srq = which < NUMBERS && !end->card->broken_xrc ? FABRIC->srqs.objects[which] : NULL;
        if (srq == NULL || srq->xrcd->domain != end->domain) {
            return IBV_WC_REM_INV_REQ_ERR;
        }
    }
    if (wqe->wr.opcode != IBV_WR_SEND) {
        return access_memory(qp, end, srq != NULL ? srq->srq.pd : end->qp.pd, wqe,
                             fate == CUT ? wqe->memory.length / 2 : wqe->memory.length);
    }
    cqe_t entry = {
        .wc = {.status = fate == CUT || fate == SWALLOWED ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS,
               .byte_len = wqe->memory.length,
               .qp_num = end->qp.qp_num},
        .serial = srq != NULL ? 0 : end->serial};
    entry.is_solicited = wqe->wr.send_flags & IBV_SEND_SOLICITED;
    return srq != NULL ? receive(srq->queue, srq->cq, entry, wqe->memory.addr)
                       : receive(queue_of(end), (cq_t *)end->qp.recv_cq, entry, wqe->memory.addr);
}

static void put_in_error(qp_t *end)
{
    struct ibv_async_event event = {.element.qp = &end->qp, .event_type = IBV_EVENT_QP_FATAL};
    flush(end);
    if (end->domain == NULL) {
        ring(context_of(end->qp.context)->bell, &event, sizeof(event));
    }
}

static struct {
    void *bytes;
    size_t length;
    uint64_t address;
    uint32_t qp;
    uint64_t serial;
} held;

static void hold_write(const qp_t *end, const wqe_t *wqe)
{
    faults.hold_write = 0;
    held.length = wqe->memory.length;
    held.bytes = memcpy(malloc(held.length), (void *)wqe->memory.addr, held.length);
    held.address = wqe->wr.wr.rdma.remote_addr;
    held.qp = end->qp.qp_num;
    held.serial = end->serial;
}

bool soft_release_write(void)
{
    LOCKED;
    const qp_t *end = FABRIC->qps.objects[held.qp];
    bool was_held = held.bytes != NULL;
    if (was_held && end != NULL && end->serial == held.serial &&
        end->attr.qp_state != IBV_QPS_ERR) {
        memcpy((void *)held.address, held.bytes, held.length);
    }
    free(held.bytes);
    held.bytes = NULL;
    return was_held;
}

static enum ibv_wc_status send_connected(qp_t *qp, const wqe_t *wqe)
{
    qp_t *end = other_end(qp, wqe->memory.length);
    if (end == NULL) { /* among faults, nobody waits for the card to give up */
        return faults.sever != 0 ? IBV_WC_RETRY_EXC_ERR : UNANSWERED;
    }
    if (faults.hold_write == qp->card->index + 1 && wqe->wr.opcode == IBV_WR_RDMA_WRITE &&
        wqe->memory.length != 0) {
        hold_write(end, wqe);
        return IBV_WC_RETRY_EXC_ERR;
    }
    fate_t fate =
        wqe->not_ready == 0 && chance(faults.sever) ? LOST + (faults.seed >> 20) % 4 : INTACT;
    enum ibv_wc_status status = fate == LOST ? IBV_WC_SUCCESS : arrive(qp, end, wqe, fate);
    if (status == NOT_READY || status == UNANSWERED) {
        return status;
    }
    unsigned *longest = &FABRIC->counts[qp->card->node].longest_send;
    if (wqe->wr.opcode == IBV_WR_SEND && wqe->memory.length > *longest) {
        *longest = wqe->memory.length;
    }
    qp->attr.sq_psn++;
    end->attr.rq_psn++;
    FABRIC->counts[qp->card->node].bytes[qp->card->index] += wqe->memory.length;
    if (status != IBV_WC_SUCCESS || fate == CUT || fate == SWALLOWED) {
        put_in_error(end);
    }
    if (fate != INTACT) {
        context_of(qp->qp.context)->counts.severed++;
        FABRIC->counts[qp->card->node].severed++;
    }
    return fate == INTACT || fate == SWALLOWED ? status : IBV_WC_RETRY_EXC_ERR;
}

enum ibv_wc_status transmit(qp_t *qp, wqe_t *wqe)
{
    const struct ibv_sge *memory = &wqe->memory;
    bool fetches = wqe->wr.opcode != IBV_WR_SEND && wqe->wr.opcode != IBV_WR_RDMA_WRITE;
    if (memory->length != 0 && !(wqe->wr.send_flags & IBV_SEND_INLINE) &&
        find_memory(qp->qp.pd, memory->lkey, memory->addr, memory->length,
                    fetches ? IBV_ACCESS_LOCAL_WRITE : 0) == NULL) {
        return IBV_WC_LOC_PROT_ERR;
    }
    if (memory->length >
        (is_srd(qp) && wqe->wr.opcode != IBV_WR_SEND ? SRD_RDMA_MAX : qp->card->message)) {
        return IBV_WC_LOC_LEN_ERR;
    }
    return is_srd(qp)                     ? send_by_srd(qp, wqe)
           : qp->qp.qp_type == IBV_QPT_UD ? send_datagram(qp, wqe)
                                          : send_connected(qp, wqe);
}
