/* Which transport serves a peer, and how locked memory is spent, as pure functions. */
#ifndef XYZ_VERBS_DEVICE_PLAN_H
#define XYZ_VERBS_DEVICE_PLAN_H

#include "engine/core/wire.h"

#define XYZ_RC_LEAST_WINDOW 8 /* the longest message takes that many packets */
#define XYZ_RC_MOST_WINDOW 16
#define XYZ_DATAGRAM_SENDS 128
#define XYZ_CONTROL_SENDS 32
#define XYZ_CONTROL_RECEIVES 128
#define XYZ_CONTROL_SIZE 192

/* The job, as one rank sees it. */
typedef struct {
    unsigned ranks; /* that it would reach by verbs */
    unsigned nodes; /* that those are on */
    unsigned max_qps;
    unsigned node_ranks; /* which share its cards */
} xyz_shape_t;

xyz_shape_t xyz_job_shape(unsigned job_ranks, unsigned node_ranks, bool has_shm, unsigned max_qps);

/* Of the transports that a port has, those to open. `named` is 0 for auto. */
unsigned xyz_choose_offer(unsigned able, unsigned named, const xyz_shape_t *shape);

typedef struct {
    unsigned connected;      /* the kind of connection to make, now or on promotion; or 0 */
    bool stays_on_datagrams; /* until it talks much; if not, only until it is connected */
    const char *reason;
} xyz_lane_plan_t;

/* `common` is what both sides offer. We have buffers for `rc_limit` connections of our own. */
xyz_lane_plan_t xyz_choose_lane(unsigned common, const xyz_shape_t *shape, unsigned rc_limit);

/* How a rank spends the memory that it may lock. Each rail counts against it once more. */
typedef struct {
    unsigned send_buffers;
    size_t rail_bytes; /* for each rail's receive buffers */
    size_t user_bytes; /* the most of users' buffers that may be pinned at once */
    size_t piece;      /* the most that one RDMA operation moves */
    unsigned
        flush_room; /* completions for the lone acknowledgements that broken connections flush */
} xyz_budget_t;

/* The least locked memory that will do for one rail. */
size_t xyz_budget_floor(void);

/* Lowers the shape's max_qps if the card's queues for so many could not be locked. */
xyz_budget_t xyz_choose_budget(size_t lockable, unsigned rails, xyz_shape_t *shape);

/* How a rail divides its bytes. */
typedef struct {
    unsigned srq_buffers; /* in each shared receive queue */
    unsigned datagram_sends;
    unsigned datagram_receives;
    unsigned window;   /* of an `rc` lane */
    unsigned rc_limit; /* how many connections can have receive queues of their own */
} xyz_buffers_t;

xyz_buffers_t xyz_choose_buffers(size_t bytes, unsigned offer, const xyz_shape_t *shape,
                                 unsigned max_queue, unsigned max_shared_queue);

/* The window each way, an acknowledgement for each packet of ours, two requests for one, a goodbye
 * and the one in hand. So a sender never finds the queue empty, which iWARP cannot bear.
 */
static inline unsigned xyz_rc_receives(unsigned window)
{
    return 2 * window + 4;
}

#endif
