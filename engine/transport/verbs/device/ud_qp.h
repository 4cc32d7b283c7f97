/* A datagram queue pair with its buffers. A rail has one for hellos and one for the `ud` or `srd`
 * lanes; each is used by one thread. */
#ifndef XYZ_VERBS_DEVICE_UD_QP_H
#define XYZ_VERBS_DEVICE_UD_QP_H

#include "engine/transport/verbs/device/ahs.h"
#include "engine/transport/verbs/device/efa.h"
#include "engine/transport/verbs/device/plan.h"
#include "engine/transport/verbs/device/pool.h"

typedef struct {
    /* Set by the caller. */
    struct ibv_pd *pd;
    struct ibv_cq *cq; /* for receives */
    uint8_t port;
    uint16_t pkey_index;
    uint32_t qkey;
    unsigned size; /* of a datagram */
    unsigned sends;
    unsigned receives;
    unsigned signal_every;
    bool is_efa; /* sends complete in any order, one's failure stops no other, and none wakes */
    bool is_srd;
    xyz_efa_t srd;
    xyz_ahs_t ahs;

    struct ibv_qp *qp;
    struct ibv_cq
        *send_cq; /* its own, so that a sender can make room without delivering anything */
    uint32_t inline_max;
    xyz_receive_pool_t receive_pool;
    xyz_pool_t ring; /* of send buffers */
    unsigned next_buffer;
    uint32_t posted;
    uint32_t signalled;
    uint32_t completed;
    bool is_jammed;  /* the last wait was in vain */
    bool is_stopped; /* by an error, until xyz_ud_qp_restart */
    const xyz_ah_t *last_ah;

    /* On EFA. Both arrays go by `posted`. */
    bool is_done[XYZ_DATAGRAM_SENDS];
    xyz_posted_rdma_t *operations[XYZ_DATAGRAM_SENDS];
    xyz_queue_t finished; /* of those, for their owner to take */
    uint32_t failures;    /* of sends, which may or may not have arrived */
} xyz_ud_qp_t;

/* False, with errno set, on failure. Closing is safe either way, and on all zeros. */
bool xyz_ud_qp_open(xyz_ud_qp_t *ud, uint32_t inline_wanted);
void xyz_ud_qp_close(xyz_ud_qp_t *ud);

/* Drops whatever was under way, and keeps the queue pair's number. Not every card can. */
bool xyz_ud_qp_restart(xyz_ud_qp_t *ud);

/* Reads the completions of sends. If the ring is full, waits a moment for one. */
void xyz_ud_qp_reap(xyz_ud_qp_t *ud);

static inline unsigned xyz_ud_qp_room(xyz_ud_qp_t *ud)
{
    if (2 * (ud->posted - ud->completed) >= ud->sends) {
        xyz_ud_qp_reap(ud);
    }
    return ud->is_stopped ? 0 : ud->sends - (ud->posted - ud->completed);
}

/* Where to build the next datagram, if there is room. */
static inline char *xyz_ud_qp_buffer(const xyz_ud_qp_t *ud)
{
    return ud->ring.memory + (size_t)ud->next_buffer * ud->size;
}

/* Makes room for one more address handle, unless the card still needs all that there are. */
bool xyz_ud_qp_reserve_ah(xyz_ud_qp_t *ud);

/* Returns whether it asked for a completion. */
bool xyz_ud_qp_send(xyz_ud_qp_t *ud, xyz_ah_t *ah, uint32_t qp, size_t length, bool is_solicited);

/* On SRD; it takes room as a send does. Of the request, this reads the opcode, the one entry, and
 * the remote address and key. */
void xyz_ud_qp_post_rdma(xyz_ud_qp_t *ud, xyz_ah_t *ah, uint32_t qp,
                         const struct ibv_send_wr *request, xyz_posted_rdma_t *operation);

/* The datagram in a buffer and its length, or NULL. Then give the buffer back. */
void *xyz_ud_qp_received(xyz_ud_qp_t *ud, xyz_receive_buffer_t *buffer,
                         const struct ibv_wc *completion, size_t *length);

static inline void xyz_ud_qp_repost(xyz_ud_qp_t *ud, xyz_receive_buffer_t *buffer)
{
    ud->is_stopped = ud->is_stopped || xyz_receive_pool_repost(buffer) != 0;
}

#endif
