/* The software device's objects. All lie in one shared heap, at one address in every process and
 * under one lock. A send is carried out by the process that posted it, which writes straight into
 * the receiver's memory and completion queue. */
#ifndef SOFT_H
#define SOFT_H

#include "control.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NODES 512
#define CARDS 4
#define NUMBERS 65536
#define GIDS 8
#define MULTICAST_QP 0xffffff
#define SRD_RDMA_MAX (1U << 30)
#define INLINE_MAX 512
#define GATHER_MAX 16 /* a send's entries; other requests have one */
#define OWNER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* A card with its one port. Every number can be changed in SOFT_CARDS; see cards.c. */
typedef struct {
    struct ibv_device device;
    void *no_provider[8]; /* where libmlx5 looks for its own operations */
    unsigned node, index;
    unsigned vendor, part, infiniband, roce_v1, roce_v2;
    unsigned qps, spare_qps, wr, cqe, srq, xrc, ud, atomics, reads, inlined, message;
    unsigned clock_bits, clock_khz, broken_xrc, broken_clock;
    unsigned clamps_inline, never_resets, no_rc;
    unsigned mtu, real_mtu, width, net, subnet, pkey, down;
    unsigned routable; /* the index of the first GID with an IP address: 2, 4 or 6 */
    unsigned speed;    /* of a lane, as a bit code */
    unsigned ahs, keys, key_error, srqs; /* for all of the node's processes together */
    unsigned spare_ahs, spare_keys;      /* what other jobs have left of those */
    unsigned firmware; /* the microseconds of a command, in one queue for the node */
    unsigned needs_relaxed, needs_grh, ignores_inline, hides_message;
    unsigned efa, srd_reads, srd_writes;
    unsigned multicast, deaf; /* the second: its switch passes no multicast */
    unsigned mute;            /* see soft_mute_card */
    unsigned new_lid;         /* added by the subnet manager */
    unsigned live_ahs, live_keys, live_srqs;
    struct context *contexts;
} card_t;

typedef struct context {
    struct verbs_context verbs;
    struct context *next; /* of its card */
    void *timed;          /* see soft_timing_t */
    card_t *card;
    uint64_t bell;
    size_t lockable; /* what is left of the limit */
    soft_counts_t counts;
    struct qp *opened; /* handles on XRC targets, which go when the context does */
} context_t;

typedef struct {
    struct ibv_pd pd;
    unsigned users;
    uint8_t *ahs_to; /* on EFA: how many address handles it has for each card */
} pd_t;

typedef struct {
    struct ibv_mr mr;
    unsigned access;
    pid_t pid;
} mr_t;

typedef struct {
    struct ibv_ah ah;
    struct ibv_ah_attr path;
    unsigned sends; /* that have not been carried out */
} ah_t;

typedef struct {
    struct ibv_comp_channel channel;
    uint64_t bell;
} channel_t;

typedef struct {
    struct ibv_wc wc;
    uint64_t serial;   /* of the queue pair, if the entry goes when that does */
    uint32_t position; /* polling it frees the send queue up to here */
    uint64_t time;
    bool is_solicited;
} cqe_t;

typedef struct {
    struct ibv_cq_ex cq;
    _Atomic uint32_t head, tail;
    unsigned users, unacknowledged;
    enum { DISARMED, FOR_SOLICITED, FOR_ANY } armed;
    cqe_t current;
    cqe_t entries[];
} cq_t;

/* A receive queue. */
typedef struct {
    uint32_t head, tail, size;
    struct ibv_pd *pd;
    struct {
        uint64_t id;
        struct ibv_sge memory;
    } entries[];
} rq_t;

typedef struct domain {
    struct domain *next;
    dev_t device;
    ino_t inode;
    card_t *card;
    unsigned users;
} domain_t;

typedef struct {
    struct ibv_xrcd xrcd;
    domain_t *domain;
    unsigned users;
} xrcd_t;

typedef struct {
    struct ibv_srq srq;
    rq_t *queue;
    unsigned users;
    uint32_t number; /* this and the next two, for XRC */
    xrcd_t *xrcd;
    cq_t *cq;
} srq_t;

typedef struct wqe {
    struct wqe *next;
    struct ibv_send_wr wr;
    struct ibv_sge memory;
    struct {
        ah_t *ah;
        uint32_t qp, qkey;
    } to; /* if the queue pair has no connection */
    uint32_t position;
    unsigned not_ready;
    uint64_t unanswered_since;
    char inlined[];
} wqe_t;

typedef struct qp {
    union {
        struct ibv_qp qp;
        struct ibv_qp_ex ex;
    };
    uint64_t send_ops; /* that ibv_wr_* may post */
    wqe_t *draft;      /* what those have made of the requests so far, the latest first */
    int draft_error;
    void *timed;      /* see soft_timing_t */
    struct qp *real;  /* itself, but in a handle on an XRC target */
    xrcd_t *xrcd;     /* of such a handle */
    domain_t *domain; /* of a target */
    unsigned holders;
    bool is_opened;
    struct qp *next_opened;
    card_t *card;
    pid_t pid;
    uint64_t serial;
    struct ibv_qp_attr attr;
    bool signal_all;
    rq_t *receives;
    uint32_t posted, freed;
    wqe_t *first, *last;
    struct qp *next_waiting;
    bool is_waiting;
} qp_t;

typedef struct {
    void *objects[NUMBERS];
    uint32_t lowest_free;
} numbers_t;

/* A card that has joined a multicast group, or a queue pair that is attached to one. */
typedef struct member {
    struct member *next;
    union ibv_gid group;
    const card_t *card;
    qp_t *qp; /* or NULL */
} member_t;

typedef struct {
    pthread_mutex_t lock;
    uint64_t label, serial;
    char *top;
    void *free[48];
    card_t *cards[NODES][CARDS];
    soft_counts_t counts[NODES];
    numbers_t qps, mrs, srqs;
    domain_t *domains;
    member_t *members;
    uint64_t firmware_free[NODES]; /* from when on */
} fabric_t;

/* With this, tests/model says when requests are carried out. All its engines are in one process. */
typedef struct {
    void (*opened)(context_t *context);
    void (*posted)(qp_t *qp, wqe_t *wqe);
    void (*forgotten)(qp_t *qp); /* its requests are gone */
    void (*completed)(cq_t *cq);
    void (*polls)(cq_t *cq, int most); /* without the lock, as is the next */
    void (*pins)(size_t length);
} soft_timing_t;
extern const soft_timing_t *timing;

/* fabric.c */
#define FABRIC ((fabric_t *)0x550000000000) /* where the sanitizers, too, leave room */
int lock(void);
void unlock(const int *unused);
#define LOCKED __attribute__((cleanup(unlock), unused)) const int locked = lock()
void *take(size_t size);
void give(void *object);
uint32_t number(numbers_t *numbers, void *object);
void unnumber(numbers_t *numbers, uint32_t which);
int open_bell(uint64_t *bell);
void ring(uint64_t bell, const void *data, size_t length);
uint64_t nanoseconds(void);
extern _Thread_local bool is_locked;
void command(const card_t *card, double cost); /* waits for the firmware; without the lock */
__attribute__((noreturn)) void misuse(const char *what);

/* cards.c */
bool card_gid(const card_t *card, unsigned index, struct ibv_gid_entry *entry);
bool path_is_valid(const card_t *card, const struct ibv_ah_attr *path);
card_t *path_end(const card_t *card, const struct ibv_ah_attr *path);
uint16_t card_pkey(const card_t *card, unsigned index);
uint64_t card_clock(const card_t *card);
unsigned station(const card_t *card);
unsigned path_station(const card_t *card, const struct ibv_ah_attr *path);

/* queues.c, pairs.c and send.c each fill in their calls. */
void offer_queues(struct verbs_context *verbs);
void offer_pairs(struct verbs_context *verbs);
void offer_sends(struct verbs_context *verbs);

/* pairs.c */
struct ibv_qp *make_pair(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);
void release_opened(context_t *context);

/* queues.c */
void complete(cq_t *cq, cqe_t entry);
rq_t *rq_create(struct ibv_pd *pd, uint32_t size);
void rq_empty(rq_t *queue);
int rq_post(rq_t *queue, struct ibv_recv_wr *wr, struct ibv_recv_wr **refused);

/* send.c */
int submit(qp_t *qp, wqe_t *wqe); /* takes it, also if it is refused */
void kick(qp_t *qp);
wqe_t *draft(const qp_t *qp, const struct ibv_send_wr *wr);
void finish(qp_t *qp, wqe_t *wqe, enum ibv_wc_status status);
void flush(qp_t *qp);
void forget_sends(qp_t *qp);
bool chance(double percent);
void wake_card(void);
extern soft_faults_t faults;

/* efa.c */
void offer_builders(qp_t *qp);

/* wire.c */
#define NOT_READY ((enum ibv_wc_status)100)
#define UNANSWERED ((enum ibv_wc_status)101)
enum ibv_wc_status transmit(qp_t *qp, wqe_t *wqe);
bool deliver_late_datagrams(void);

static inline context_t *context_of(struct ibv_context *context)
{
    return OWNER(context, context_t, verbs.context);
}

static inline bool is_srd(const qp_t *qp)
{
    return qp->qp.qp_type == IBV_QPT_DRIVER;
}

static inline bool is_unconnected(const qp_t *qp)
{
    return qp->qp.qp_type == IBV_QPT_UD || is_srd(qp);
}

static inline bool lock_memory(struct ibv_context *context, size_t bytes)
{
    bool fits = bytes <= context_of(context)->lockable;
    context_of(context)->lockable -= fits ? bytes : 0;
    return fits;
}

static inline void *refuse(int error)
{
    errno = error;
    return NULL;
}

#endif
