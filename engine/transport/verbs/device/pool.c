#include "engine/transport/verbs/device/pool.h"

#include <sys/mman.h>

bool xyz_pool_open(xyz_pool_t *pool, struct ibv_pd *pd, size_t size, unsigned access)
{
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        return false;
    }
    madvise(memory, size, MADV_DONTFORK); /* spares a forked child the copy */
    *pool = (xyz_pool_t){memory, size, pd != NULL ? ibv_reg_mr(pd, memory, size, access) : NULL};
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
    return (sizeof(xyz_slot_t) + capacity + 63) / 64 * 64;
}

bool xyz_inbox_open(xyz_inbox_t *inbox, int kind, struct ibv_pd *pd, unsigned slots,
                    size_t capacity)
{
    /* A connection's own buffers are its peer's credits, so none may lie about. */
    size_t batch = kind == XYZ_INBOX_CONNECTION ? 1 : xyz_min(XYZ_REPOST_BATCH, (slots + 3) / 4);
    *inbox = (xyz_inbox_t){
        .kind = kind, .slots = slots, .capacity = (unsigned)capacity, .batch = (unsigned)batch};
    return xyz_pool_open(&inbox->pool, pd, slots * stride(capacity), IBV_ACCESS_LOCAL_WRITE);
}

int xyz_inbox_post_spent(xyz_inbox_t *inbox)
{
    if (inbox->spent_count == 0) {
        return 0;
    }
    struct ibv_recv_wr *first = &inbox->spent[inbox->spent_count - 1];
    struct ibv_recv_wr *refused;
    inbox->spent_count = 0;
    return inbox->srq != NULL ? ibv_post_srq_recv(inbox->srq, first, &refused)
                              : ibv_post_recv(inbox->qp, first, &refused);
}

int xyz_inbox_fill(xyz_inbox_t *inbox)
{
    int error = 0;
    inbox->generation = (inbox->generation + XYZ_GENERATION_STEP) & XYZ_GENERATION_MASK;
    inbox->spent_count = 0;
    for (size_t i = 0; i < inbox->batch; i++) {
        inbox->memory[i] = (struct ibv_sge){0, inbox->capacity, inbox->pool.mr->lkey};
        inbox->spent[i] =
            (struct ibv_recv_wr){0, i != 0 ? &inbox->spent[i - 1] : NULL, &inbox->memory[i], 1};
    }
    for (size_t i = 0; i < inbox->slots && error == 0; i++) {
        xyz_slot_t *slot = (xyz_slot_t *)(inbox->pool.memory + i * stride(inbox->capacity));
        slot->inbox = inbox;
        error = xyz_inbox_repost(slot);
    }
    return error != 0 ? error : xyz_inbox_post_spent(inbox);
}
