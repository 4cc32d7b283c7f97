/* Completion queues with their channels, receive queues, and XRC domains. */
#include "soft.h"

#include <fcntl.h>
#include <sys/stat.h>

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    LOCKED;
    channel_t *channel = take(sizeof(*channel));
    channel->channel = (struct ibv_comp_channel){context, open_bell(&channel->bell), 0};
    return &channel->channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    LOCKED;
    if (channel->refcnt != 0) {
        return EBUSY;
    }
    close(channel->fd);
    give(channel);
    return 0;
}

/* As with mlx5: a power of two of entries, of 64 bytes each. */
static size_t locked_by(int entries)
{
    return (size_t)64 << (32 - __builtin_clz((unsigned)entries));
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    LOCKED;
    if (cqe < 1 || cqe > (int)context_of(context)->card->cqe || comp_vector != 0) {
        return refuse(EINVAL);
    }
    if (!lock_memory(context, locked_by(cqe))) {
        return refuse(ENOMEM);
    }
    cq_t *cq = take(sizeof(*cq) + (size_t)cqe * sizeof(cqe_t));
    cq->cq = (struct ibv_cq_ex){
        .context = context, .channel = channel, .cq_context = cq_context, .cqe = cqe};
    if (channel != NULL) {
        channel->refcnt++;
    }
    return ibv_cq_ex_to_cq(&cq->cq);
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    LOCKED;
    if (((cq_t *)cq)->users != 0) {
        return EBUSY;
    }
    if (((cq_t *)cq)->unacknowledged != 0) {
        misuse("destroying a completion queue would wait for ever for its events");
    }
    if (cq->channel != NULL) {
        cq->channel->refcnt--;
    }
    context_of(cq->context)->lockable += locked_by(cq->cqe);
    give(cq);
    return 0;
}

void complete(cq_t *cq, cqe_t entry)
{
    const card_t *card = context_of(cq->cq.context)->card;
    if (cq->tail - cq->head == (uint32_t)cq->cq.cqe) {
        misuse("a completion queue has overflowed");
    }
    if (entry.wc.status != IBV_WC_SUCCESS) { /* the other fields mean nothing then */
        entry.wc.opcode = (enum ibv_wc_opcode)0xff;
        entry.wc.byte_len = UINT32_MAX;
    }
    entry.time = card->broken_clock ? 0 : card_clock(card);
    cq->entries[cq->tail % (uint32_t)cq->cq.cqe] = entry;
    cq->tail++;
    if (timing != NULL) {
        timing->completed(cq);
    }
    if (cq->armed == FOR_ANY ||
        (cq->armed == FOR_SOLICITED && (entry.is_solicited || entry.wc.status != IBV_WC_SUCCESS))) {
        cq->armed = DISARMED;
        ring(((channel_t *)cq->cq.channel)->bell, &cq, sizeof(cq_t *));
    }
}

/* As on most cards, the entries of a queue pair go when it is reset or destroyed. */
static bool next_entry(cq_t *cq, cqe_t *entry)
{
    while (cq->head != cq->tail) {
        LOCKED;
        *entry = cq->entries[cq->head % (uint32_t)cq->cq.cqe];
        cq->head++;
        qp_t *qp = FABRIC->qps.objects[entry->wc.qp_num];
        if (entry->serial == 0) {
            return true;
        }
        if (qp != NULL && qp->serial == entry->serial) {
            if (entry->position != 0) {
                qp->freed = is_srd(qp) ? qp->freed + 1 : entry->position;
            }
            return true;
        }
    }
    return false;
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
    int count = 0;
    if (timing != NULL) {
        timing->polls((cq_t *)cq, most);
    }
    for (cqe_t entry; count < most && next_entry((cq_t *)cq, &entry); count++) {
        completions[count] = entry.wc;
    }
    return count;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    LOCKED;
    if (solicited_only && context_of(cq->context)->card->efa) {
        return EOPNOTSUPP;
    }
    if (cq->channel != NULL && ((cq_t *)cq)->armed != FOR_ANY) {
        ((cq_t *)cq)->armed = solicited_only ? FOR_SOLICITED : FOR_ANY;
    }
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    if (read(channel->fd, cq, sizeof(struct ibv_cq *)) != sizeof(struct ibv_cq *)) {
        return -1;
    }
    *cq_context = (*cq)->cq_context;
    ((cq_t *)*cq)->unacknowledged++;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
    ((cq_t *)cq)->unacknowledged -= nevents;
}

static int next_poll(struct ibv_cq_ex *cq)
{
    cqe_t *entry = &((cq_t *)cq)->current;
    if (!next_entry((cq_t *)cq, entry)) {
        return ENOENT;
    }
    cq->status = entry->wc.status;
    cq->wr_id = entry->wc.wr_id;
    return 0;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
    return attr->comp_mask != 0 ? EINVAL : next_poll(cq);
}

static void end_poll(struct ibv_cq_ex *cq)
{
    (void)cq;
}

static uint32_t read_byte_len(struct ibv_cq_ex *cq)
{
    return ((cq_t *)cq)->current.wc.byte_len;
}

static uint64_t read_completion_ts(struct ibv_cq_ex *cq)
{
    return ((cq_t *)cq)->current.time;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
    bool timed = attr->wc_flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
    if (attr->comp_mask != 0 || (timed && context_of(context)->card->clock_khz == 0)) {
        return refuse(EOPNOTSUPP);
    }
    struct ibv_cq_ex *cq = (struct ibv_cq_ex *)ibv_create_cq(
        context, (int)attr->cqe, attr->cq_context, attr->channel, (int)attr->comp_vector);
    if (cq != NULL) {
        cq->start_poll = start_poll;
        cq->next_poll = next_poll;
        cq->end_poll = end_poll;
        cq->read_byte_len = attr->wc_flags & IBV_WC_EX_WITH_BYTE_LEN ? read_byte_len : NULL;
        cq->read_completion_ts = timed ? read_completion_ts : NULL;
    }
    return cq;
}

rq_t *rq_create(struct ibv_pd *pd, uint32_t size)
{
    rq_t *queue = take(sizeof(*queue) + size * sizeof(queue->entries[0]));
    queue->size = size;
    queue->pd = pd;
    return queue;
}

static unsigned *posted_receives(const rq_t *queue)
{
    return &FABRIC->counts[context_of(queue->pd->context)->card->node].receives;
}

void rq_empty(rq_t *queue)
{
    *posted_receives(queue) -= queue->tail - queue->head;
    queue->head = queue->tail;
}

int rq_post(rq_t *queue, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
    for (; wr != NULL; wr = wr->next) {
        if (wr->num_sge != 1 || queue->tail - queue->head == queue->size) {
            *refused = wr;
            return wr->num_sge != 1 ? EINVAL : ENOMEM;
        }
        queue->entries[queue->tail % queue->size].id = wr->wr_id;
        queue->entries[queue->tail++ % queue->size].memory = *wr->sg_list;
        ++*posted_receives(queue);
    }
    return 0;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    LOCKED;
    const struct ibv_srq_attr *attr = &srq_init_attr->attr;
    card_t *card = context_of(pd->context)->card;
    unsigned most = card->srq;
    if (attr->max_wr == 0 || attr->max_wr > most || attr->max_sge > 1) {
        return refuse(most == 0 ? EOPNOTSUPP : EINVAL);
    }
    if (card->live_srqs == card->srqs) {
        return refuse(ENOMEM);
    }
    card->live_srqs++;
    srq_t *srq = take(sizeof(*srq));
    srq->srq = (struct ibv_srq){.context = pd->context, .pd = pd};
    srq->queue = rq_create(pd, attr->max_wr);
    ((pd_t *)pd)->users++;
    return &srq->srq;
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
    (void)context;
    uint32_t needed = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                      IBV_SRQ_INIT_ATTR_CQ;
    if (attr->comp_mask != needed || attr->srq_type != IBV_SRQT_XRC) {
        return refuse(EINVAL);
    }
    srq_t *srq = (srq_t *)ibv_create_srq(attr->pd, &(struct ibv_srq_init_attr){.attr = attr->attr});
    if (srq != NULL) {
        LOCKED;
        srq->number = number(&FABRIC->srqs, srq);
        srq->xrcd = (xrcd_t *)attr->xrcd;
        srq->xrcd->users++;
        srq->cq = (cq_t *)attr->cq;
        srq->cq->users++;
    }
    return (struct ibv_srq *)srq;
}

static int get_srq_num(struct ibv_srq *srq, uint32_t *which)
{
    *which = ((srq_t *)srq)->number;
    return *which != 0 ? 0 : EOPNOTSUPP;
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
    LOCKED;
    srq_t *self = (srq_t *)srq;
    if (self->users != 0) {
        return EBUSY;
    }
    if (self->xrcd != NULL) {
        unnumber(&FABRIC->srqs, self->number);
        self->xrcd->users--;
        self->cq->users--;
    }
    rq_empty(self->queue);
    context_of(srq->context)->card->live_srqs--;
    ((pd_t *)srq->pd)->users--;
    give(self->queue);
    give(self);
    return 0;
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
    LOCKED;
    return rq_post(((srq_t *)srq)->queue, wr, refused);
}

/* A domain belongs to one card and is named by a file's inode. */
static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
    LOCKED;
    card_t *card = context_of(context)->card;
    struct stat file = {.st_ino = ++FABRIC->serial};
    if (!card->xrc || attr->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS) ||
        (attr->fd != -1 && fstat(attr->fd, &file) != 0)) {
        return refuse(card->xrc ? EINVAL : EOPNOTSUPP);
    }
    domain_t *domain = FABRIC->domains;
    while (domain != NULL && !(domain->users != 0 && domain->card == card &&
                               domain->device == file.st_dev && domain->inode == file.st_ino)) {
        domain = domain->next;
    }
    if (domain == NULL ? !(attr->oflags & O_CREAT) : (attr->oflags & O_EXCL) != 0) {
        return refuse(domain == NULL ? EAGAIN : EINVAL);
    }
    if (domain == NULL) {
        domain = take(sizeof(*domain));
        *domain = (domain_t){FABRIC->domains, file.st_dev, file.st_ino, card, 0};
        FABRIC->domains = domain;
    }
    xrcd_t *xrcd = take(sizeof(*xrcd));
    *xrcd = (xrcd_t){{context}, domain, 0};
    domain->users++;
    return &xrcd->xrcd;
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
    LOCKED;
    if (((xrcd_t *)xrcd)->users != 0) {
        return EBUSY;
    }
    ((xrcd_t *)xrcd)->domain->users--;
    give(xrcd);
    return 0;
}

void offer_queues(struct verbs_context *verbs)
{
    verbs->context.ops.poll_cq = poll_cq;
    verbs->context.ops.req_notify_cq = req_notify_cq;
    verbs->context.ops.post_srq_recv = post_srq_recv;
    verbs->create_cq_ex = create_cq_ex;
    verbs->create_srq_ex = create_srq_ex;
    verbs->get_srq_num = get_srq_num;
    verbs->open_xrcd = open_xrcd;
    verbs->close_xrcd = close_xrcd;
}
