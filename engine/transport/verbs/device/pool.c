#include "engine/transport/verbs/device/pool.h"

#include <stdlib.h>
#include <sys/mman.h>

bool xyz_pool_open(xyz_pool_t *pool, struct ibv_pd *pd, size_t size, unsigned access)
{
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        return false;
    }
    madvise(memory, size, MADV_DONTFORK); /* spares a forked child the copy */
    *pool = (xyz_pool_t){memory, size, pd != NULL ? xyz_register(pd, memory, size, access) : NULL};
    return pd == NULL || pool->mr != NULL;
}

void xyz_pool_close(xyz_pool_t *pool)
{
    if (pool->mr != NULL) {
        ibv_dereg_mr(pool->mr);
    }
    if (pool->memory != NULL) {
        munmap(pool->memory, pool->size);
    }
    *pool = (xyz_pool_t){0};
}

static size_t stride(size_t capacity)
{
    return (sizeof(xyz_receive_buffer_t) + capacity + 63) / 64 * 64;
}

bool xyz_receive_pool_open(xyz_receive_pool_t *receive_pool, int kind, struct ibv_pd *pd,
                           unsigned buffers, size_t capacity)
{
    /* A connection's own buffers are its peer's credits, so none may lie about. */
    size_t batch =
        kind == XYZ_POOL_OF_CONNECTION ? 1 : xyz_min(XYZ_REPOST_BATCH, (buffers + 3) / 4);
    *receive_pool = (xyz_receive_pool_t){.kind = kind,
                                         .buffers = buffers,
                                         .capacity = (unsigned)capacity,
                                         .batch = (unsigned)batch,
                                         .spent = calloc(batch, sizeof(xyz_spent_t))};
    return receive_pool->spent != NULL &&
           xyz_pool_open(&receive_pool->pool, pd, buffers * stride(capacity),
                         IBV_ACCESS_LOCAL_WRITE);
}

void xyz_receive_pool_close(xyz_receive_pool_t *receive_pool)
{
    xyz_pool_close(&receive_pool->pool);
    free(receive_pool->spent);
    receive_pool->spent = NULL;
}

int xyz_receive_pool_post_spent(xyz_receive_pool_t *receive_pool)
{
    if (receive_pool->spent_count == 0) {
        return 0;
    }
    struct ibv_recv_wr *first = &receive_pool->spent[receive_pool->spent_count - 1].request;
    struct ibv_recv_wr *refused;
    receive_pool->spent_count = 0;
    return receive_pool->srq != NULL ? ibv_post_srq_recv(receive_pool->srq, first, &refused)
                                     : ibv_post_recv(receive_pool->qp, first, &refused);
}

int xyz_receive_pool_fill(xyz_receive_pool_t *receive_pool)
{
    int error = 0;
    receive_pool->generation =
        (receive_pool->generation + XYZ_GENERATION_STEP) & XYZ_GENERATION_MASK;
    receive_pool->spent_count = 0;
    for (size_t i = 0; i < receive_pool->batch; i++) {
        xyz_spent_t *spent = &receive_pool->spent[i];
        *spent = (xyz_spent_t){{0, i != 0 ? &spent[-1].request : NULL, &spent->memory, 1},
                               {0, receive_pool->capacity, receive_pool->pool.mr->lkey}};
    }
    for (size_t i = 0; i < receive_pool->buffers && error == 0; i++) {
        xyz_receive_buffer_t *buffer = (xyz_receive_buffer_t *)(receive_pool->pool.memory +
                                                                i * stride(receive_pool->capacity));
        buffer->receive_pool = receive_pool;
        error = xyz_receive_pool_repost(buffer);
    }
    return error != 0 ? error : xyz_receive_pool_post_spent(receive_pool);
}
