/* When a work request is carried out. Its bytes leave one port and enter another in bursts, so
 * queue pairs take turns. A read first travels to the other card, and its bytes travel back. */
#include "model.h"
#include "tests/soft/soft.h"

#include <math.h>

#define BURST (16 * XYZ_KIB)

typedef struct {
    xyz_node_t node;
    xyz_node_t answer;
    struct pair *pair;
    wqe_t *wqe;
    double ready;
    enum ibv_wc_status status;
    bool has_arrived;
    bool is_acknowledged;
} work_t;

typedef struct {
    size_t sent; /* of the first that it has to send */
    bool is_busy;
} direction_t;

typedef struct pair {
    qp_t *qp;       /* NULL once its requests are gone */
    uint64_t round; /* bursts of an earlier one are dropped */
    xyz_queue_t works;
    work_t *unsent;
    xyz_queue_t answers; /* reads that the other card has got */
    unsigned reads;
    direction_t out, back;
} pair_t;

typedef struct {
    pair_t *pair;
    work_t *last_of; /* or NULL */
    const card_t *to;
    double duration;
    bool is_answer;
} burst_t;

static struct {
    double out, in;
} port_free[NODES * CARDS + 1];

static bool is_read(const work_t *work)
{
    return work->wqe->wr.opcode == IBV_WR_RDMA_READ;
}

/* NULL for multicast. */
static const card_t *other_card(const work_t *work)
{
    const qp_t *qp = work->pair->qp;
    return path_end(qp->card, is_unconnected(qp) ? &work->wqe->to.ah->path : &qp->attr.ah_attr);
}

static double duration(const card_t *card, size_t bytes)
{
    static const double lane_gbps[] = {2, 4, 8, 10, 14, 25, 50, 100};
    size_t packets = xyz_max((bytes + card->mtu - 1) / card->mtu, 1);
    return (double)(bytes + packets * PACKET_HEADER) * 8 /
           (lane_gbps[__builtin_ctz(card->speed)] * card->width);
}

static void send_out(void *object, uint64_t round);
static void send_back(void *object, uint64_t round);

static void go_on(pair_t *pair, direction_t *direction, double time)
{
    if (!direction->is_busy) {
        direction->is_busy = true;
        at(time, direction == &pair->out ? send_out : send_back, pair, pair->round);
    }
}

static void acknowledged(void *object, uint64_t unused)
{
    (void)unused;
    LOCKED;
    work_t *work = object;
    pair_t *pair = work->pair;
    work->is_acknowledged = true;
    while (pair->qp != NULL && (work = (work_t *)pair->works.first) != NULL &&
           work->is_acknowledged) {
        pair->unsent = pair->unsent == work ? (work_t *)work->node.next : pair->unsent;
        finish(pair->qp, work->wqe, work->status);
        free(xyz_queue_pop(&pair->works));
    }
}

/* The receiver had no buffer. After its pause, all that has not arrived goes again. */
static void go_back(pair_t *pair)
{
    const qp_t *end = FABRIC->qps.objects[pair->qp->attr.dest_qp_num];
    unsigned code = end->attr.min_rnr_timer != 0 ? end->attr.min_rnr_timer : 32;
    double pause = code == 1 ? 1e4 : ldexp(code % 2 == 0 ? 1e4 : 1.5e4, (int)code / 2);
    FABRIC->counts[pair->qp->card->node].not_ready++;
    *pair = (pair_t){.qp = pair->qp,
                     .round = pair->round + 1,
                     .works = pair->works,
                     .unsent = (work_t *)pair->works.first};
    go_on(pair, &pair->out, now() + LATENCY + pause);
}

static void carry_out(work_t *work, double delay)
{
    LOCKED;
    work->status = transmit(work->pair->qp, work->wqe);
    if (work->status == NOT_READY) {
        go_back(work->pair);
    } else if (work->status == IBV_WC_SUCCESS) {
        work->has_arrived = true;
        at(now() + delay, acknowledged, work, 0);
    } else {
        misuse("a work request has failed, which the model cannot time");
    }
}

static void arrived(void *object, uint64_t round)
{
    burst_t burst = *(burst_t *)object;
    pair_t *pair = burst.pair;
    free(object);
    if (round != pair->round || burst.last_of == NULL) {
        return;
    }
    if (burst.is_answer) {
        pair->reads--;
        go_on(pair, &pair->out, now());
        carry_out(burst.last_of, 0);
    } else if (is_read(burst.last_of)) {
        xyz_queue_push(&pair->answers, &burst.last_of->answer);
        go_on(pair, &pair->back, now());
    } else {
        carry_out(burst.last_of, LATENCY);
    }
}

static void reached_port(void *object, uint64_t round)
{
    burst_t *burst = object;
    double unshared = 0;
    double *free_from = burst->to != NULL ? &port_free[station(burst->to)].in : &unshared;
    *free_from = fmax(*free_from, now()) + burst->duration;
    at(*free_from, arrived, burst, round);
}

/* Returns whether that was the last of the work. */
static bool send_burst(work_t *work, direction_t *direction)
{
    pair_t *pair = work->pair;
    bool is_answer = direction == &pair->back;
    const card_t *from = is_answer ? other_card(work) : pair->qp->card;
    size_t left = is_read(work) && !is_answer ? 0 : work->wqe->memory.length - direction->sent;
    size_t bytes = xyz_min(left, BURST);
    double *free_from = &port_free[station(from)].out;
    double start = fmax(*free_from, now());
    burst_t *burst = malloc(sizeof(*burst));
    *burst =
        (burst_t){pair, bytes == left ? work : NULL, is_answer ? pair->qp->card : other_card(work),
                  duration(from, bytes), is_answer};
    *free_from = start + burst->duration;
    direction->sent = bytes == left ? 0 : direction->sent + bytes;
    double pace = fmax(PACKET_GAP, is_answer ? (double)bytes / PAIR_READ_RATE : 0);
    go_on(pair, direction, fmax(*free_from, now() + pace));
    at(start + LATENCY, reached_port, burst, pair->round);
    return bytes == left;
}

static void send_out(void *object, uint64_t round)
{
    pair_t *pair = object;
    if (round != pair->round) {
        return;
    }
    pair->out.is_busy = false;
    while (pair->unsent != NULL && pair->unsent->has_arrived) {
        pair->unsent = (work_t *)pair->unsent->node.next;
    }
    work_t *work = pair->unsent;
    if (work == NULL || (is_read(work) && pair->reads == pair->qp->attr.max_rd_atomic)) {
        return;
    }
    if (work->ready > now()) {
        go_on(pair, &pair->out, work->ready);
    } else if (send_burst(work, &pair->out)) {
        pair->reads += is_read(work);
        pair->unsent = (work_t *)work->node.next;
    }
}

static void send_back(void *object, uint64_t round)
{
    pair_t *pair = object;
    if (round != pair->round) {
        return;
    }
    pair->back.is_busy = false;
    if (pair->answers.first != NULL &&
        send_burst(XYZ_OWNER(pair->answers.first, work_t, answer), &pair->back)) {
        xyz_queue_pop(&pair->answers);
    }
}

static void posted(qp_t *qp, wqe_t *wqe)
{
    pair_t *pair = qp->timed = qp->timed != NULL ? qp->timed : calloc(1, sizeof(*pair));
    work_t *work = malloc(sizeof(*work));
    spend(POST);
    *work = (work_t){.pair = pair, .wqe = wqe, .ready = now() + DOORBELL};
    pair->qp = qp;
    xyz_queue_push(&pair->works, &work->node);
    pair->unsent = pair->unsent != NULL ? pair->unsent : work;
    go_on(pair, &pair->out, work->ready);
}

/* Events may still name the pair, so it is never freed. */
static void forgotten(qp_t *qp)
{
    pair_t *pair = qp->timed;
    if (pair != NULL) {
        pair->qp = qp->timed = NULL;
        pair->round++;
    }
}

static void opened(context_t *context)
{
    context->timed = current;
}

static void completed(cq_t *cq)
{
    actor_t *rank = context_of(cq->cq.context)->timed;
    wake(rank, 0);
    if (cq->armed != DISARMED) {
        wake(rank->partner, WAKE);
    }
}

static void polls(cq_t *cq, int most)
{
    if (!current->is_coasting) {
        spend(POLL);
        catch_up();
    }
    spend((double)(COMPLETION * xyz_min(cq->tail - cq->head, (size_t)most)));
}

static void pins(size_t length)
{
    spend((double)length / PIN_RATE);
}

void wire_open(void)
{
    static const soft_timing_t hooks = {opened, posted, forgotten, completed, polls, pins};
    timing = &hooks;
}
