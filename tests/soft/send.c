/* Send queues. A request is carried out as it is posted; if it must wait, a thread stands in for
 * the card and tries again. */
#include "soft.h"

#include <semaphore.h>
#include <signal.h>
#include <stdio.h>

#define SRD_LATE_PERCENT 10

soft_faults_t faults;
static qp_t *waiting;
static sem_t work;

__attribute__((constructor)) static void read_faults(void)
{
    const char *text = getenv("SOFT_FAULTS");
    const char *names[] = {"drop=", "twice=", "reorder=", "sever="};
    double *chances[] = {&faults.drop, &faults.twice, &faults.reorder, &faults.sever};
    for (size_t i = 0; text != NULL && i < 4; i++) {
        const char *at = strstr(text, names[i]);
        *chances[i] = at != NULL ? strtod(at + strlen(names[i]), NULL) : 0;
    }
    const char *seed = text != NULL ? strstr(text, "seed=") : NULL;
    faults.seed = seed != NULL ? strtoull(seed + strlen("seed="), NULL, 10) : 0;
}

bool chance(double percent)
{
    faults.seed = faults.seed * 6364136223846793005U + 1442695040888963407U;
    return (double)(faults.seed >> 11) < percent / 100 * (double)((uint64_t)1 << 53);
}

static void drop(qp_t *qp, wqe_t *wqe)
{
    wqe_t *before = NULL;
    for (wqe_t *at = qp->first; at != wqe; at = at->next) {
        before = at;
    }
    *(before != NULL ? &before->next : &qp->first) = wqe->next;
    qp->last = qp->last == wqe ? before : qp->last;
    if (wqe->to.ah != NULL) {
        wqe->to.ah->sends--;
    }
    give(wqe);
}

void finish(qp_t *qp, wqe_t *wqe, enum ibv_wc_status status)
{
    static const enum ibv_wc_opcode opcodes[] = {[IBV_WR_SEND] = IBV_WC_SEND,
                                                 [IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
                                                 [IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
                                                 [IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
                                                 [IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD};
    if (status != IBV_WC_SUCCESS || qp->signal_all || (wqe->wr.send_flags & IBV_SEND_SIGNALED)) {
        struct ibv_wc wc = {.wr_id = wqe->wr.wr_id,
                            .status = status,
                            .opcode = opcodes[wqe->wr.opcode],
                            .byte_len = wqe->memory.length,
                            .qp_num = qp->qp.qp_num};
        complete((cq_t *)qp->qp.send_cq, (cqe_t){wc, qp->serial, wqe->position, 0, false});
    }
    drop(qp, wqe);
}

/* Puts the queue pair in error. */
void flush(qp_t *qp)
{
    rq_t *queue = qp->receives;
    qp->attr.qp_state = IBV_QPS_ERR;
    if (timing != NULL) {
        timing->forgotten(qp);
    }
    while (qp->first != NULL) {
        finish(qp, qp->first, IBV_WC_WR_FLUSH_ERR);
    }
    for (uint32_t at = queue != NULL ? queue->head : 0; queue != NULL && at != queue->tail; at++) {
        struct ibv_wc wc = {.wr_id = queue->entries[at % queue->size].id,
                            .status = IBV_WC_WR_FLUSH_ERR,
                            .qp_num = qp->qp.qp_num};
        complete((cq_t *)qp->qp.recv_cq, (cqe_t){.wc = wc, .serial = qp->serial});
    }
    if (queue != NULL) {
        rq_empty(queue);
    }
}

void forget_sends(qp_t *qp)
{
    if (timing != NULL) {
        timing->forgotten(qp);
    }
    while (qp->first != NULL) {
        drop(qp, qp->first);
    }
    if (qp->is_waiting) {
        qp_t **link = &waiting;
        while (*link != qp) {
            link = &(*link)->next_waiting;
        }
        *link = qp->next_waiting;
        qp->is_waiting = false;
    }
}

/* Turns a wait that has gone on for too long into the card's error. */
static enum ibv_wc_status judge(qp_t *qp, wqe_t *wqe, enum ibv_wc_status status)
{
    uint64_t patience = ((uint64_t)4096 << qp->attr.timeout) * (qp->attr.retry_cnt + 1U);
    if (status == NOT_READY && wqe->not_ready++ == 0) {
        context_of(qp->qp.context)->counts.not_ready++;
        FABRIC->counts[qp->card->node].not_ready++;
    }
    if (status == NOT_READY && qp->attr.rnr_retry != 7 && wqe->not_ready > qp->attr.rnr_retry) {
        return IBV_WC_RNR_RETRY_EXC_ERR;
    }
    if (status != UNANSWERED) {
        wqe->unanswered_since = 0;
    } else if (wqe->unanswered_since == 0) {
        wqe->unanswered_since = nanoseconds();
    } else if (qp->attr.timeout != 0 && nanoseconds() - wqe->unanswered_since > patience) {
        return IBV_WC_RETRY_EXC_ERR;
    }
    return status;
}

/* Each request has a fate of its own, and some stay behind for a later turn. */
static void run_in_no_order(qp_t *qp)
{
    for (wqe_t *wqe = qp->first, *next; wqe != NULL; wqe = next) {
        next = wqe->next;
        enum ibv_wc_status status =
            chance(SRD_LATE_PERCENT) ? UNANSWERED : judge(qp, wqe, transmit(qp, wqe));
        if (status != NOT_READY && status != UNANSWERED) {
            finish(qp, wqe, status);
        }
    }
}

static void run(qp_t *qp)
{
    if (is_srd(qp)) {
        run_in_no_order(qp);
        return;
    }
    while (qp->first != NULL) {
        enum ibv_wc_status status = judge(qp, qp->first, transmit(qp, qp->first));
        if (status == NOT_READY || status == UNANSWERED || qp->first == NULL) {
            return;
        }
        finish(qp, qp->first, status);
        if (status != IBV_WC_SUCCESS) {
            flush(qp);
        }
    }
}

bool soft_retry(void)
{
    LOCKED;
    for (qp_t **link = &waiting; *link != NULL;) {
        qp_t *qp = *link;
        run(qp);
        qp->is_waiting = qp->first != NULL;
        if (qp->is_waiting) {
            link = &qp->next_waiting;
        } else {
            *link = qp->next_waiting;
        }
    }
    return deliver_late_datagrams() || waiting != NULL;
}

static void *be_the_card(void *unused)
{
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    for (;;) {
        sem_wait(&work);
        do {
            usleep(SOFT_RETRY_NANOSECONDS / 1000);
            while (sem_trywait(&work) == 0) {
            }
        } while (soft_retry());
    }
    return unused;
}

void wake_card(void)
{
    static pid_t started_in;
    pthread_t thread;
    if (started_in != getpid()) {
        started_in = getpid();
        sem_init(&work, 0, 0);
        if (pthread_create(&thread, NULL, be_the_card, NULL) != 0) {
            misuse("cannot start a thread");
        }
        pthread_detach(thread);
    }
    sem_post(&work);
}

void soft_set_faults(soft_faults_t wanted)
{
    LOCKED;
    faults = wanted;
}

static bool is_allowed(const qp_t *qp, const struct ibv_send_wr *wr)
{
    if (wr->opcode == IBV_WR_SEND || is_srd(qp)) { /* whose builders have checked */
        return true;
    }
    return qp->qp.qp_type != IBV_QPT_UD &&
           (wr->opcode == IBV_WR_RDMA_WRITE || wr->opcode == IBV_WR_RDMA_READ ||
            (qp->card->atomics && (wr->opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
                                   wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)));
}

static int check(const qp_t *qp, const wqe_t *wqe)
{
    const struct ibv_send_wr *wr = &wqe->wr;
    bool is_signalled = qp->signal_all || (wr->send_flags & IBV_SEND_SIGNALED);
    if (qp->qp.qp_type == IBV_QPT_XRC_RECV || qp->attr.qp_state < IBV_QPS_RTS ||
        !is_allowed(qp, wr) ||
        (is_unconnected(qp) && (wqe->to.ah == NULL || wqe->to.ah->ah.pd != qp->qp.pd)) ||
        (qp->card->efa &&
         (!is_signalled || (wr->send_flags & ~(unsigned)(IBV_SEND_SIGNALED | IBV_SEND_INLINE))))) {
        return EINVAL;
    }
    return qp->posted - qp->freed == qp->attr.cap.max_send_wr ? ENOMEM : 0;
}

/* Several entries are gathered at once, like inline data. NULL if the request is malformed. */
wqe_t *draft(const qp_t *qp, const struct ibv_send_wr *wr)
{
    bool is_inline = (wr->send_flags & IBV_SEND_INLINE) && !qp->card->ignores_inline;
    bool gathers = is_inline || wr->num_sge > 1;
    uint32_t length = 0;
    for (int i = 0; i < wr->num_sge; i++) {
        length += wr->sg_list[i].length;
    }
    if (wr->num_sge > GATHER_MAX || (is_inline && length > qp->attr.cap.max_inline_data) ||
        (gathers && wr->opcode != IBV_WR_SEND && wr->opcode != IBV_WR_RDMA_WRITE)) {
        return NULL;
    }
    wqe_t *wqe = take(sizeof(*wqe) + (gathers ? length : 0));
    wqe->wr = *wr;
    wqe->wr.send_flags =
        (wr->send_flags & ~(unsigned)IBV_SEND_INLINE) | (gathers ? IBV_SEND_INLINE : 0);
    wqe->memory = gathers            ? (struct ibv_sge){(uintptr_t)wqe->inlined, length, 0}
                  : wr->num_sge == 1 ? *wr->sg_list
                                     : (struct ibv_sge){0};
    char *to = wqe->inlined;
    for (int i = 0; gathers && i < wr->num_sge; i++) {
        if (wr->sg_list[i].length != 0) {
            to = mempcpy(to, (void *)wr->sg_list[i].addr, wr->sg_list[i].length);
        }
    }
    return wqe;
}

int submit(qp_t *qp, wqe_t *wqe)
{
    int error = check(qp, wqe);
    if (error != 0) {
        give(wqe);
        return error;
    }
    context_of(qp->qp.context)->counts.requests++;
    context_of(qp->qp.context)->counts.signalled += (wqe->wr.send_flags & IBV_SEND_SIGNALED) != 0;
    wqe->next = NULL;
    wqe->position = ++qp->posted;
    if (wqe->to.ah != NULL) {
        wqe->to.ah->sends++;
    }
    *(qp->first != NULL ? &qp->last->next : &qp->first) = wqe;
    qp->last = wqe;
    if (timing != NULL) {
        timing->posted(qp, wqe);
    }
    return 0;
}

void kick(qp_t *qp)
{
    if (qp->attr.qp_state == IBV_QPS_ERR) {
        flush(qp);
    }
    if (timing != NULL) {
        return;
    }
    /* Among faults, the card is also late in reading memory now and then. */
    if ((!qp->is_waiting || is_srd(qp)) && !(faults.sever != 0 && chance(10))) {
        run(qp);
    }
    if (qp->first != NULL && !qp->is_waiting) {
        qp->is_waiting = true;
        qp->next_waiting = waiting;
        waiting = qp;
        wake_card();
    }
}

static int post_one(qp_t *qp, const struct ibv_send_wr *wr)
{
    wqe_t *wqe = !is_srd(qp) || wr->opcode == IBV_WR_SEND ? draft(qp, wr) : NULL;
    if (wqe != NULL && is_unconnected(qp)) {
        wqe->to.ah = (ah_t *)wr->wr.ud.ah;
        wqe->to.qp = wr->wr.ud.remote_qpn;
        wqe->to.qkey = wr->wr.ud.remote_qkey;
    }
    return wqe != NULL ? submit(qp, wqe) : EINVAL;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **refused)
{
    LOCKED;
    int error = 0;
    while (wr != NULL && (error = post_one((qp_t *)qp, wr)) == 0) {
        wr = wr->next;
    }
    *refused = wr;
    kick((qp_t *)qp);
    return error;
}

void offer_sends(struct verbs_context *verbs)
{
    verbs->context.ops.post_send = post_send;
}
