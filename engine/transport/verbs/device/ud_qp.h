/* A datagram queue pair with its buffers. A rail has one for hellos and one for the `ud` lanes;
 * each is used by one thread. */
#ifndef XYZ_VERBS_DEVICE_UD_QP_H
#define XYZ_VERBS_DEVICE_UD_QP_H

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

    struct ibv_qp *qp;
    struct ibv_cq
        *send_cq; /* its own, so that a sender can make room without delivering anything */
    uint32_t inline_max;
    xyz_inbox_t inbox;
    xyz_pool_t ring; /* of send buffers */
    unsigned next_buffer;
    uint32_t posted;
    uint32_t signalled;
    uint32_t completed;
    bool is_jammed;  /* the last wait was in vain */
    bool is_stopped; /* by an error, until xyz_socket_restart */
} xyz_socket_t;

/* False, with errno set, on failure. Closing is safe either way, and on all zeros. */
bool xyz_socket_open(xyz_socket_t *socket, uint32_t inline_wanted);
void xyz_socket_close(xyz_socket_t *socket);

/* Drops whatever was under way, and keeps the queue pair's number. Not every card can. */
bool xyz_socket_restart(xyz_socket_t *socket);

/* Reads the completions of sends. If the ring is full, waits a moment for one. */
void xyz_socket_reap(xyz_socket_t *socket);

static inline unsigned xyz_socket_room(xyz_socket_t *socket)
{
    if (2 * (socket->posted - socket->completed) >= socket->sends) {
        xyz_socket_reap(socket);
    }
    return socket->is_stopped ? 0 : socket->sends - (socket->posted - socket->completed);
}

/* Where to build the next datagram, if there is room. */
static inline char *xyz_socket_buffer(const xyz_socket_t *socket)
{
    return socket->ring.memory + (size_t)socket->next_buffer * socket->size;
}

/* Returns whether it asked for a completion. */
bool xyz_socket_send(xyz_socket_t *socket, struct ibv_ah *path, uint32_t qp, size_t length);

/* The datagram in a slot and its length, or NULL. Then give the slot back. */
void *xyz_socket_received(xyz_socket_t *socket, xyz_slot_t *slot, const struct ibv_wc *completion,
                          size_t *length);

static inline void xyz_socket_repost(xyz_socket_t *socket, xyz_slot_t *slot)
{
    socket->is_stopped = socket->is_stopped || xyz_inbox_repost(slot) != 0;
}

#endif
