/* Pinned buffers, and the receive queues that they are posted to. */
#ifndef XYZ_VERBS_DEVICE_POOL_H
#define XYZ_VERBS_DEVICE_POOL_H

#include "engine/base/queue.h"

#include <infiniband/verbs.h>

/* The low bits of a work request's id. */
enum {
    XYZ_WORK_RECEIVE, /* the rest is the buffer, and its receive pool's generation */
    XYZ_WORK_SEND,    /* from here on, the connection; this one is not signalled */
    XYZ_WORK_SIGNALLED,
    XYZ_WORK_COPY,
    XYZ_WORK_PIECE,
    XYZ_WORK_DRAIN,
    XYZ_WORK_MASK = 7,
    XYZ_GENERATION_STEP = 8,
    XYZ_GENERATION_MASK = 7 * XYZ_GENERATION_STEP,
};

/* An RDMA operation that has been posted. `finished` is called when the card is done with it. */
typedef struct xyz_posted_rdma {
    xyz_node_t node;
    void (*finished)(struct xyz_posted_rdma *rdma, bool has_moved);
    enum ibv_wc_status status; /* on SRD */
} xyz_posted_rdma_t;

#define XYZ_REPOST_BATCH 16

/* Strict ordering halves a card's rate on AMD's CPUs, and some mlx5 firmware refuses it. Relaxed,
 * only writes may pass each other, and neither a completion nor a put's read passes them; see
 * ibv_reg_mr(3). A driver that lacks the flag ignores it. */
static inline struct ibv_mr *xyz_register(struct ibv_pd *pd, void *base, size_t length,
                                          unsigned access)
{
    return ibv_reg_mr(pd, base, length, access | IBV_ACCESS_RELAXED_ORDERING);
}

typedef struct {
    char *memory;
    size_t size;
    struct ibv_mr *mr;
} xyz_pool_t;

/* False, with errno set, on failure. Closing is safe either way, and on all zeros. */
bool xyz_pool_open(xyz_pool_t *pool, struct ibv_pd *pd, size_t size, unsigned access);
void xyz_pool_close(xyz_pool_t *pool);

typedef struct xyz_receive_pool xyz_receive_pool_t;

/* Sized so that a datagram, behind its global route header, starts a cache line. */
typedef struct {
    xyz_receive_pool_t *receive_pool;
    uint64_t unused[2];
    char bytes[];
} xyz_receive_buffer_t;

typedef struct {
    struct ibv_recv_wr request; /* leads to the one before */
    struct ibv_sge memory;
} xyz_spent_t;

struct xyz_receive_pool {
    struct ibv_srq *srq; /* the owner sets one of these two */
    struct ibv_qp *qp;
    enum { XYZ_POOL_OF_SRQ, XYZ_POOL_OF_UD_QP, XYZ_POOL_OF_CONNECTION } kind;
    xyz_pool_t pool;
    unsigned buffers;
    unsigned capacity;
    unsigned batch;      /* how many are posted again at a time */
    unsigned generation; /* tells completions from before the queue was last reset */
    unsigned spent_count;
    xyz_spent_t *spent; /* room for a batch */
};

/* As for a pool. */
bool xyz_receive_pool_open(xyz_receive_pool_t *receive_pool, int kind, struct ibv_pd *pd,
                           unsigned buffers, size_t capacity);
void xyz_receive_pool_close(xyz_receive_pool_t *receive_pool);

/* These return an errno value. The first posts every buffer, to a queue that is new or was reset.
 */
int xyz_receive_pool_fill(xyz_receive_pool_t *receive_pool);
int xyz_receive_pool_post_spent(xyz_receive_pool_t *receive_pool);

static inline int xyz_receive_pool_repost(xyz_receive_buffer_t *buffer)
{
    xyz_receive_pool_t *receive_pool = buffer->receive_pool;
    xyz_spent_t *spent = &receive_pool->spent[receive_pool->spent_count++];
    spent->request.wr_id = (uintptr_t)buffer | receive_pool->generation;
    spent->memory.addr = (uintptr_t)buffer->bytes;
    return receive_pool->spent_count == receive_pool->batch
               ? xyz_receive_pool_post_spent(receive_pool)
               : 0;
}

/* NULL for a completion of an earlier generation. */
static inline xyz_receive_buffer_t *xyz_receive_buffer_of(uint64_t work)
{
    xyz_receive_buffer_t *buffer =
        (xyz_receive_buffer_t *)(uintptr_t)(work & ~(uint64_t)XYZ_GENERATION_MASK);
    return (work & XYZ_GENERATION_MASK) == buffer->receive_pool->generation ? buffer : NULL;
}

#endif
