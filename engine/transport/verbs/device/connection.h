/* A reliable queue pair as a sender. `rc`, `srq` and `xrc` differ only in how they receive.
 *
 * The service thread makes and connects one, and then hands it to the engine for good. */
#ifndef XYZ_VERBS_DEVICE_CONNECTION_H
#define XYZ_VERBS_DEVICE_CONNECTION_H

#include "engine/transport/verbs/device/qp.h"

typedef enum {
    XYZ_NEW,     /* the engine has not heard of it yet */
    XYZ_LIVE,    /* it is its slot's current connection */
    XYZ_STOPPED, /* after any fault; the card may still read what was posted */
    XYZ_DRAINED, /* the card is done with all that was posted */
    XYZ_CLOSED,  /* its queue pair is gone, so it holds no receive buffer either */
} xyz_connection_state_t;

typedef struct xyz_connection {
    /* Constant. */
    xyz_rail_t *rail;
    uint64_t slot;  /* see xyz_slot_key */
    uint32_t epoch; /* numbers the connections of one slot */
    bool is_xrc;    /* it serves all ranks of a node */
    bool has_own_queue;
    bool has_taken_place; /* in the budget: its slot had none before */
    uint64_t place;
    struct ibv_qp *qp;
    uint32_t remote_qp; /* if it was made by hellos */

    uint32_t posted;               /* work requests, ever */
    uint32_t completed;            /* how many are known to have left the send queue */
    uint32_t signalled;            /* `posted`, as of the last one that asked for a completion */
    uint8_t signals;               /* requests that have asked for a completion, modulo 256 */
    uint8_t signals_seen;          /* completions that have come, modulo 256 */
    uint8_t marks[XYZ_SEND_DEPTH]; /* the low bits of `posted` at each outstanding signal */
    xyz_queue_t copies;            /* send buffers that it has borrowed, in the order of posting */
    xyz_queue_t pieces;            /* xyz_posted_rdma_t, in the order of posting */

    xyz_connection_state_t state;
    bool is_aborted;   /* it never came about, and is handed over only to be ended */
    bool is_up;        /* the other end can receive */
    const char *fault; /* one that was seen while it was new */
    uint64_t stopped_at_ms;
    uint32_t seen_completed; /* XRC: `completed` at the last look */
    unsigned stuck_looks;    /* XRC: looks in a row at which nothing had completed */
    xyz_node_t node;

    xyz_pool_t headers; /* for lone acknowledgements, if the card cannot send them inline */
    xyz_receive_pool_t receive_pool[]; /* one, if it has its own receive queue */
} xyz_connection_t;

/* Names a connection slot: the succession of connections on one route, or for XRC, on all routes to
 * one domain. */
uint64_t xyz_slot_key(const xyz_route_t *route, unsigned transport);

/* With its receives posted. NULL, with errno set, on failure or past the budget. A slot takes its
 * place in the budget once, and `has_place` says so: what replaces a connection is never refused.
 */
xyz_connection_t *xyz_connection_create(xyz_network_t *network, const xyz_route_t *route,
                                        unsigned transport, uint32_t epoch, bool is_optional,
                                        bool *has_place);

/* For one that never came about: gives back the place, if this was the one that took it. */
void xyz_connection_return_place(const xyz_connection_t *connection, bool *has_place);

/* Gives back a slot's place, if it has one. */
void xyz_place_return(xyz_network_t *network, const xyz_route_t *route, unsigned transport,
                      bool *has_place);

/* Each of these three is the next step towards the end; the last takes any that are left. */
void xyz_connection_stop(xyz_connection_t *connection);
void xyz_connection_close(xyz_connection_t *connection);
void xyz_connection_destroy(xyz_connection_t *connection);

static inline unsigned xyz_connection_room(const xyz_connection_t *connection)
{
    const xyz_rail_t *rail = connection->rail;
    return rail->completions < rail->max_completions
               ? rail->depth - (connection->posted - connection->completed)
               : 0;
}

/* Counts a request, and gives it its id and whether it is signalled. `work` is an XYZ_WORK_*. */
static inline void xyz_connection_prepare(xyz_connection_t *connection, struct ibv_send_wr *request,
                                          unsigned work)
{
    if (++connection->posted - connection->signalled >= connection->rail->signal_every &&
        work == XYZ_WORK_SEND) {
        work = XYZ_WORK_SIGNALLED;
    }
    assert(connection->posted - connection->completed <= connection->rail->depth);
    request->wr_id = (uintptr_t)connection | work;
    if (work != XYZ_WORK_SEND) {
        request->send_flags |= IBV_SEND_SIGNALED;
        connection->signalled = connection->posted;
        connection->marks[connection->signals++ % XYZ_SEND_DEPTH] = (uint8_t)connection->posted;
        connection->rail->completions++;
    }
}

/* Takes the good completion of a signalled request. */
static inline void xyz_connection_advance(xyz_connection_t *connection)
{
    assert(connection->signals != connection->signals_seen);
    uint8_t mark = connection->marks[connection->signals_seen++ % XYZ_SEND_DEPTH];
    connection->completed += (uint8_t)(mark - connection->completed);
    connection->rail->completions--;
}

#endif
