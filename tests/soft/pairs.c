/* Queue pairs: making them, their states, and the attributes that each change of state takes. */
#include "soft.h"

#define COUNT_MADE(context, what) \
    (context_of(context)->counts.what++, FABRIC->counts[context_of(context)->card->node].what++)

static bool fits(const card_t *card, const struct ibv_qp_init_attr_ex *attr)
{
    const struct ibv_qp_cap *cap = &attr->cap;
    bool receives = attr->qp_type != IBV_QPT_XRC_SEND;
    return (attr->comp_mask &
            ~(uint32_t)(IBV_QP_INIT_ATTR_XRCD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)) ==
               IBV_QP_INIT_ATTR_PD &&
           attr->send_cq != NULL && (!receives || attr->recv_cq != NULL) &&
           (attr->srq == NULL || (receives && ((srq_t *)attr->srq)->xrcd == NULL)) &&
           cap->max_send_wr <= card->wr && cap->max_send_sge <= GATHER_MAX &&
           cap->max_inline_data <= card->inlined &&
           (attr->srq != NULL || (cap->max_recv_wr <= card->wr && cap->max_recv_sge <= 1));
}

/* As with mlx5. */
static size_t locked_by(enum ibv_qp_type type)
{
    return type == IBV_QPT_XRC_RECV                       ? 0
           : type == IBV_QPT_UD || type == IBV_QPT_DRIVER ? 16 << 10
                                                          : 64 << 10;
}

static void use_queues(struct ibv_qp *qp, unsigned change)
{
    ((pd_t *)qp->pd)->users += change;
    ((cq_t *)qp->send_cq)->users += change;
    if (qp->recv_cq != NULL) {
        ((cq_t *)qp->recv_cq)->users += change;
    }
    if (qp->srq != NULL) {
        ((srq_t *)qp->srq)->users += change;
    }
}

/* A target belongs to its domain. Its maker, like those who open it, gets a handle. */
static struct ibv_qp *hold(struct ibv_context *context, qp_t *target, struct ibv_xrcd *xrcd)
{
    qp_t *handle = take(sizeof(*handle));
    handle->qp = (struct ibv_qp){
        .context = context, .qp_num = target->qp.qp_num, .qp_type = IBV_QPT_XRC_RECV};
    handle->real = target;
    handle->xrcd = (xrcd_t *)xrcd;
    handle->xrcd->users++;
    target->holders++;
    context_of(context)->counts.live_pairs++;
    return &handle->qp;
}

struct ibv_qp *make_pair(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
    card_t *card = context_of(context)->card;
    command(card, 1);
    LOCKED;
    enum ibv_qp_type type = attr->qp_type;
    bool is_target = type == IBV_QPT_XRC_RECV;
    bool has_builders = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    if ((has_builders && !card->efa) ||
        !(type == IBV_QPT_DRIVER || (type == IBV_QPT_RC && !card->no_rc) ||
          (type == IBV_QPT_UD && card->ud) ||
          ((is_target || type == IBV_QPT_XRC_SEND) && card->xrc))) {
        return refuse(EOPNOTSUPP);
    }
    if (card->clamps_inline && attr->cap.max_inline_data > card->inlined) {
        attr->cap.max_inline_data = card->inlined;
    }
    if (is_target ? !(attr->comp_mask & IBV_QP_INIT_ATTR_XRCD) : !fits(card, attr)) {
        return refuse(EINVAL);
    }
    if (FABRIC->counts[card->node].live_pairs >=
            (card->qps < card->spare_qps ? card->qps : card->spare_qps) ||
        !lock_memory(context, locked_by(type))) {
        return refuse(ENOMEM);
    }
    qp_t *qp = take(sizeof(*qp));
    *qp = (qp_t){.qp = {.context = context, .qp_num = number(&FABRIC->qps, qp), .qp_type = type},
                 .real = qp,
                 .card = card,
                 .pid = getpid(),
                 .serial = ++FABRIC->serial,
                 .attr.cap = attr->cap,
                 .signal_all = attr->sq_sig_all};
    FABRIC->counts[card->node].live_pairs++;
    if (is_target) {
        qp->domain = ((xrcd_t *)attr->xrcd)->domain;
        return hold(context, qp, attr->xrcd);
    }
    context_of(context)->counts.live_pairs++;
    qp->qp.qp_context = attr->qp_context;
    qp->qp.pd = attr->pd;
    qp->qp.send_cq = attr->send_cq;
    if (type != IBV_QPT_XRC_SEND) {
        qp->qp.recv_cq = attr->recv_cq;
        qp->qp.srq = attr->srq;
        qp->receives = attr->srq == NULL ? rq_create(attr->pd, attr->cap.max_recv_wr) : NULL;
    }
    use_queues(&qp->qp, 1);
    if (is_unconnected(qp)) {
        COUNT_MADE(context, ud);
    }
    if (has_builders) {
        qp->send_ops = attr->send_ops_flags;
        offer_builders(qp);
    }
    qp->attr.rnr_retry = 7;
    return &qp->qp;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
    return attr->qp_type == IBV_QPT_DRIVER ? refuse(EINVAL) : make_pair(context, attr);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    struct ibv_qp_init_attr_ex attr = {0};
    memcpy(&attr, qp_init_attr, sizeof(*qp_init_attr));
    attr.comp_mask = IBV_QP_INIT_ATTR_PD;
    attr.pd = pd;
    struct ibv_qp *qp = create_qp_ex(pd->context, &attr);
    qp_init_attr->cap = attr.cap;
    return qp;
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr)
{
    LOCKED;
    uint32_t needed = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
    qp_t *target = attr->qp_num < NUMBERS ? FABRIC->qps.objects[attr->qp_num] : NULL;
    if ((attr->comp_mask & needed) != needed || attr->qp_type != IBV_QPT_XRC_RECV ||
        target == NULL || target->domain != ((xrcd_t *)attr->xrcd)->domain) {
        return refuse(EINVAL);
    }
    qp_t *handle = (qp_t *)hold(context, target, attr->xrcd);
    handle->is_opened = true;
    handle->next_opened = context_of(context)->opened;
    context_of(context)->opened = handle;
    return &handle->qp;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
    return ((qp_t *)qp)->send_ops != 0 ? &((qp_t *)qp)->ex : NULL;
}

static void reset(qp_t *qp)
{
    forget_sends(qp);
    if (qp->receives != NULL) {
        rq_empty(qp->receives);
    }
    qp->serial = ++FABRIC->serial;
    qp->posted = qp->freed = 0;
}

static int destroy(struct ibv_qp *qp)
{
    qp_t *real = ((qp_t *)qp)->real;
    context_of(qp->context)->counts.live_pairs--;
    context_of(qp->context)->lockable += locked_by(qp->qp_type);
    if (real->domain != NULL) {
        ((qp_t *)qp)->xrcd->users--;
        give(qp);
        if (--real->holders != 0) {
            return 0;
        }
    } else {
        use_queues(qp, -1U);
    }
    reset(real);
    unnumber(&FABRIC->qps, real->qp.qp_num);
    FABRIC->counts[real->card->node].live_pairs--;
    give(real->receives);
    give(real);
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    LOCKED;
    if (((qp_t *)qp)->is_opened) {
        misuse("mlx5 crashes on destroying an XRC target that it has only opened");
    }
    for (const member_t *at = FABRIC->members; at != NULL; at = at->next) {
        if (at->qp == (qp_t *)qp) {
            return EBUSY;
        }
    }
    return destroy(qp);
}

void release_opened(context_t *context)
{
    while (context->opened != NULL) {
        qp_t *handle = context->opened;
        xrcd_t *xrcd = handle->xrcd;
        context->opened = handle->next_opened;
        destroy(&handle->qp);
        xrcd->domain->users -= xrcd->users == 0;
    }
}

/* The InfiniBand specification's table, as the kernel enforces it, without alternate paths. */
static bool takes(enum ibv_qp_type type, enum ibv_qp_state from, enum ibv_qp_state to, int mask)
{
    bool ud = type == IBV_QPT_UD || type == IBV_QPT_DRIVER;
    int access = ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
    int timer = ud || type == IBV_QPT_XRC_SEND ? 0 : IBV_QP_MIN_RNR_TIMER;
    int needed = 0;
    int optional = 0;
    if (to == IBV_QPS_INIT && from <= IBV_QPS_INIT) {
        optional = IBV_QP_PKEY_INDEX | IBV_QP_PORT | access;
        needed = from == IBV_QPS_RESET ? optional : 0;
    } else if (to == IBV_QPS_RTR && from == IBV_QPS_INIT) {
        needed = ud ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        needed |= timer != 0 ? timer | IBV_QP_MAX_DEST_RD_ATOMIC : 0;
        optional = IBV_QP_PKEY_INDEX | access;
    } else if (to == IBV_QPS_RTS && from == IBV_QPS_RTR) {
        needed = IBV_QP_SQ_PSN | (ud ? 0 : IBV_QP_TIMEOUT);
        if (!ud && type != IBV_QPT_XRC_RECV) {
            needed |= IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
        }
        optional =
            IBV_QP_CUR_STATE | access | timer | (type == IBV_QPT_DRIVER ? IBV_QP_RNR_RETRY : 0);
    } else if (to == IBV_QPS_RTS && (from == IBV_QPS_RTS || from == IBV_QPS_SQE)) {
        optional = IBV_QP_CUR_STATE | access | timer;
    } else if (to != IBV_QPS_RESET && !(to == IBV_QPS_ERR && from != IBV_QPS_RESET)) {
        return false;
    }
    return (mask & needed) == needed && (mask & ~(needed | optional | IBV_QP_STATE)) == 0;
}

static bool is_in_range(const card_t *card, const struct ibv_qp_attr *attr, int mask)
{
    return (!(mask & IBV_QP_PORT) || attr->port_num == 1) &&
           (!(mask & IBV_QP_PKEY_INDEX) || card_pkey(card, attr->pkey_index) != 0) &&
           (!(mask & IBV_QP_AV) || path_is_valid(card, &attr->ah_attr)) &&
           (!(mask & IBV_QP_PATH_MTU) ||
            (attr->path_mtu != 0 && 128U << attr->path_mtu <= card->mtu)) &&
           (!(mask & IBV_QP_MAX_DEST_RD_ATOMIC) || attr->max_dest_rd_atomic <= card->reads) &&
           (!(mask & IBV_QP_MAX_QP_RD_ATOMIC) || attr->max_rd_atomic <= card->reads) &&
           (!(mask & IBV_QP_RETRY_CNT) || (attr->retry_cnt <= 7 && attr->rnr_retry <= 7));
}

static void count_connection(struct ibv_qp *qp)
{
    const qp_t *real = ((qp_t *)qp)->real;
    const card_t *end = path_end(real->card, &real->attr.ah_attr);
    if (end != NULL && end->node != real->card->node) {
        if (qp->qp_type == IBV_QPT_RC) {
            COUNT_MADE(qp->context, rc);
        } else if (qp->qp_type == IBV_QPT_XRC_SEND) {
            COUNT_MADE(qp->context, xrc_sends);
        } else {
            COUNT_MADE(qp->context, xrc_targets);
        }
    }
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    command(context_of(qp->context)->card, 1);
    LOCKED;
    qp_t *real = ((qp_t *)qp)->real;
    if (qp->qp_type == IBV_QPT_XRC_SEND) { /* the kernel drops what the other half would take */
        attr_mask &= ~(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    } else if (qp->qp_type == IBV_QPT_XRC_RECV) {
        attr_mask &= ~(IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY);
    }
    enum ibv_qp_state to = attr_mask & IBV_QP_STATE ? attr->qp_state : real->attr.qp_state;
    to = to == IBV_QPS_RESET && real->card->never_resets ? IBV_QPS_ERR : to;
    if (!takes(qp->qp_type, real->attr.qp_state, to, attr_mask) ||
        !is_in_range(real->card, attr, attr_mask)) {
        return EINVAL;
    }
#define KEEP(flag, field) \
    (real->attr.field = attr_mask & IBV_QP_##flag ? attr->field : real->attr.field)
    KEEP(ACCESS_FLAGS, qp_access_flags);
    KEEP(PKEY_INDEX, pkey_index);
    KEEP(QKEY, qkey);
    KEEP(AV, ah_attr);
    KEEP(PATH_MTU, path_mtu);
    KEEP(TIMEOUT, timeout);
    KEEP(RETRY_CNT, retry_cnt);
    KEEP(RNR_RETRY, rnr_retry);
    KEEP(MIN_RNR_TIMER, min_rnr_timer);
    KEEP(RQ_PSN, rq_psn);
    KEEP(SQ_PSN, sq_psn);
    KEEP(MAX_QP_RD_ATOMIC, max_rd_atomic);
    KEEP(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
    KEEP(DEST_QPN, dest_qp_num);
    real->attr.qp_state = qp->state = to;
    if (to == IBV_QPS_RESET) {
        reset(real);
    } else if (to == IBV_QPS_ERR) {
        flush(real);
    } else if (attr_mask & IBV_QP_AV) {
        count_connection(qp);
    }
    return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
                 struct ibv_qp_init_attr *init_attr)
{
    (void)attr_mask;
    LOCKED;
    *attr = ((qp_t *)qp)->real->attr;
    *init_attr = (struct ibv_qp_init_attr){.cap = attr->cap, .qp_type = qp->qp_type};
    return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused)
{
    LOCKED;
    qp_t *real = (qp_t *)qp;
    if (real->receives == NULL || real->attr.qp_state == IBV_QPS_RESET) {
        *refused = wr;
        return EINVAL;
    }
    int error = rq_post(real->receives, wr, refused);
    if (real->attr.qp_state == IBV_QPS_ERR) {
        flush(real);
    }
    return error;
}

void offer_pairs(struct verbs_context *verbs)
{
    verbs->context.ops.post_recv = post_recv;
    verbs->create_qp_ex = create_qp_ex;
    verbs->open_qp = open_qp;
}
