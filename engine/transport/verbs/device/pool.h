/* Pinned buffers, and the receive queues that they are posted to. */
#ifndef XYZ_VERBS_DEVICE_POOL_H
#define XYZ_VERBS_DEVICE_POOL_H

#include "engine/base/base.h"

#include <infiniband/verbs.h>

/* The low bits of a work request's id. */
enum {
    XYZ_WORK_RECEIVE, /* the rest is the slot, and its inbox's generation */
    XYZ_WORK_SEND,    /* from here on, the connection; this one is not signalled */
    XYZ_WORK_SIGNALLED,
    XYZ_WORK_COPY,
    XYZ_WORK_PIECE,
    XYZ_WORK_DRAIN,
    XYZ_WORK_MASK = 7,
    XYZ_GENERATION_STEP = 8,
    XYZ_GENERATION_MASK = 7 * XYZ_GENERATION_STEP,
};

#define XYZ_REPOST_BATCH 16

typedef struct {
    char *memory;
    size_t size;
    struct ibv_mr *mr;
} xyz_pool_t;

/* False, with errno set, on failure. Closing is safe either way, and on all zeros. */
bool xyz_pool_open(xyz_pool_t *pool, struct ibv_pd *pd, size_t size, unsigned access);
void xyz_pool_close(xyz_pool_t *pool);

typedef struct xyz_inbox xyz_inbox_t;

/* Sized so that a datagram, behind its global route header, starts a cache line. */
typedef struct {
    xyz_inbox_t *inbox;
    uint64_t unused[2];
    char bytes[];
} xyz_slot_t;

struct xyz_inbox {
    struct ibv_srq *srq; /* the owner sets one of these two */
    struct ibv_qp *qp;
    enum { XYZ_INBOX_SHARED, XYZ_INBOX_DATAGRAMS, XYZ_INBOX_CONNECTION } kind;
    xyz_pool_t pool;
    unsigned slots;
    unsigned capacity;
    unsigned batch;      /* how many are posted again at a time */
    unsigned generation; /* tells completions from before the queue was last reset */
    unsigned spent_count;
    struct ibv_recv_wr spent[XYZ_REPOST_BATCH]; /* each leads to the one before */
    struct ibv_sge memory[XYZ_REPOST_BATCH];
};

/* As for a pool. */
bool xyz_inbox_open(xyz_inbox_t *inbox, int kind, struct ibv_pd *pd, unsigned slots,
                    size_t capacity);

/* These return an errno value. The first posts every slot, to a queue that is new or was reset. */
int xyz_inbox_fill(xyz_inbox_t *inbox);
int xyz_inbox_post_spent(xyz_inbox_t *inbox);

static inline int xyz_inbox_repost(xyz_slot_t *slot)
{
    xyz_inbox_t *inbox = slot->inbox;
    size_t i = inbox->spent_count++;
    inbox->spent[i].wr_id = (uintptr_t)slot | inbox->generation;
    inbox->memory[i].addr = (uintptr_t)slot->bytes;
    return inbox->spent_count == inbox->batch ? xyz_inbox_post_spent(inbox) : 0;
}

/* NULL for a completion of an earlier generation. */
static inline xyz_slot_t *xyz_slot_of(uint64_t work)
{
    xyz_slot_t *slot = (xyz_slot_t *)(uintptr_t)(work & ~(uint64_t)XYZ_GENERATION_MASK);
    return (work & XYZ_GENERATION_MASK) == slot->inbox->generation ? slot : NULL;
}

#endif
