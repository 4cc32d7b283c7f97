#include "engine/transport/verbs/device/plan.h"

#include "engine/transport/verbs/device/packet.h"

#define BUFFERS 512         /* to send from; and to receive into, if the job is small */
#define BUFFERS_PER_PEER 32 /* to receive into */
#define RAIL_BYTES_MAX (16 * XYZ_MIB - BUFFERS * XYZ_PACKET_BUFFER - CONTROL_BYTES)
/* A node's firmware makes some 700 connections a second, and registrations wait behind them. */
#define NODE_CONNECTIONS_AT_ONCE 512
#define PIECE_MAX (4 * XYZ_MIB)
#define CONTROL_BYTES (64 * XYZ_KIB) /* the control queue pair's buffers, and rounding to pages */
#define DATAGRAM_BUFFER (4 * XYZ_KIB + 64)
#define CONNECTION_BYTES (64 * XYZ_KIB) /* what mlx5 and bnxt_re lock for a send queue */
#define COMPLETION_BYTES 64
#define COMPLETIONS_MAX 8192
#define LEAST_USER_BYTES (1280 * XYZ_KIB)
#define RC_BYTES_MAX (32 * XYZ_MIB)

xyz_shape_t xyz_job_shape(unsigned job_ranks, unsigned node_ranks, bool has_shm, unsigned max_qps)
{
    node_ranks = (unsigned)xyz_max(node_ranks, 1);
    job_ranks = (unsigned)xyz_max(job_ranks, node_ranks);
    return (xyz_shape_t){.ranks = job_ranks - (has_shm ? node_ranks : 1),
                         .nodes = (unsigned)xyz_divide_up(job_ranks, node_ranks) - has_shm,
                         .max_qps = max_qps,
                         .node_ranks = node_ranks};
}

static bool xrc_helps(const xyz_shape_t *shape)
{
    return shape->ranks > shape->max_qps && shape->ranks >= 2 * shape->nodes && shape->max_qps != 0;
}

unsigned xyz_choose_offer(unsigned able, unsigned named, const xyz_shape_t *shape)
{
    if (named != 0) {
        return able & named;
    }
    return xrc_helps(shape) ? able : able & ~XYZ_TRANSPORT_XRC;
}

xyz_lane_plan_t xyz_choose_lane(unsigned common, const xyz_shape_t *shape, unsigned rc_limit)
{
    xyz_lane_plan_t plan = {.reason = "both sides have no other"};
    bool fits = false;
    if ((common & XYZ_TRANSPORT_XRC) &&
        (xrc_helps(shape) || !(common & (XYZ_TRANSPORT_SRQ | XYZ_TRANSPORT_RC)))) {
        plan.connected = XYZ_TRANSPORT_XRC;
        plan.reason = xrc_helps(shape)
                          ? "the job has more ranks than max_qps, and several on a node"
                          : plan.reason;
        fits = shape->nodes <= shape->max_qps;
    } else if (common & XYZ_TRANSPORT_SRQ) {
        plan.connected = XYZ_TRANSPORT_SRQ;
        plan.reason = shape->ranks <= shape->max_qps ? "the job's ranks fit max_qps"
                                                     : "datagrams are not on offer";
        fits = shape->ranks <= shape->max_qps;
    } else if (common & XYZ_TRANSPORT_RC) {
        plan.connected = XYZ_TRANSPORT_RC;
        plan.reason = "one side offers no shared receive queue";
        fits = shape->ranks <= xyz_min(shape->max_qps, rc_limit);
    }
    size_t each = plan.connected == XYZ_TRANSPORT_XRC ? shape->nodes : shape->ranks;
    bool is_quick = each * shape->node_ranks <= NODE_CONNECTIONS_AT_ONCE;
    plan.stays_on_datagrams = (common & XYZ_TRANSPORTS_DATAGRAM) && !(fits && is_quick);
    if (plan.stays_on_datagrams && plan.connected != 0) {
        plan.reason = fits ? "connecting the whole job would keep the cards busy for long"
                           : "connecting the whole job would pass max_qps or the limit on buffers";
    }
    return plan;
}

size_t xyz_budget_floor(void)
{
    return 2336 * XYZ_KIB;
}

/* A quarter goes to the pools, and the card's own queues take up to three eighths. A piece is small
 * enough for two ranks to exchange buffers while regions hold their half of the rest. */
xyz_budget_t xyz_choose_budget(size_t lockable, unsigned rails, xyz_shape_t *shape)
{
    size_t share = lockable / rails;
    size_t pools = share / 4 - CONTROL_BYTES;
    size_t count = xyz_min(pools / 2 / XYZ_PACKET_BUFFER, BUFFERS);
    size_t most = xyz_min(share / 8 * 3, share / 4 * 3 - LEAST_USER_BYTES);
    size_t completions = most >= XYZ_MIB ? COMPLETIONS_MAX : COMPLETIONS_MAX / 2;
    size_t fixed =
        completions * COMPLETION_BYTES + CONNECTION_BYTES; /* with the datagrams' queues */
    size_t connections = xyz_min(shape->ranks, shape->max_qps);
    if (fixed + connections * CONNECTION_BYTES > most) {
        connections = shape->max_qps = (unsigned)((most - fixed) / CONNECTION_BYTES);
    }
    size_t user_bytes = share / 4 * 3 - xyz_max(share / 8, fixed + connections * CONNECTION_BYTES);
    size_t piece = PIECE_MAX;
    while (piece > user_bytes / 20) {
        piece /= 2;
    }
    return (xyz_budget_t){.send_buffers = (unsigned)count,
                          .rail_bytes = pools - count * XYZ_PACKET_BUFFER,
                          .user_bytes = user_bytes,
                          .piece = piece,
                          .flush_room = completions == COMPLETIONS_MAX ? 4096 : 1024};
}

xyz_buffers_t xyz_choose_buffers(size_t bytes, unsigned offer, const xyz_shape_t *shape,
                                 unsigned max_queue, unsigned max_shared_queue)
{
    xyz_buffers_t buffers = {.window = XYZ_RC_LEAST_WINDOW};
    bool has_own_queues = (offer & (XYZ_TRANSPORT_RC | XYZ_TRANSPORT_SRQ)) == XYZ_TRANSPORT_RC;
    size_t kinds =
        (size_t)has_own_queues + !!(offer & XYZ_TRANSPORT_SRQ) + !!(offer & XYZ_TRANSPORT_XRC);
    size_t shared = RAIL_BYTES_MAX;
    if (offer & XYZ_TRANSPORTS_DATAGRAM) {
        size_t size = offer & XYZ_TRANSPORT_SRD ? XYZ_PACKET_BUFFER : DATAGRAM_BUFFER;
        bool is_main = kinds == 0 || shape->ranks > shape->max_qps;
        size_t wanted = is_main ? 1152 : xyz_min(160 + 4 * (size_t)shape->ranks, 1152);
        size_t count = xyz_min(bytes / (kinds != 0 ? 4 : 1) / size, wanted);
        buffers.datagram_sends =
            (unsigned)xyz_min(xyz_min(count / 4, XYZ_DATAGRAM_SENDS), max_queue);
        buffers.datagram_receives = (unsigned)xyz_min(count - buffers.datagram_sends, max_queue);
        bytes -= count * size;
        shared -= count * size;
    }
    bytes /= xyz_max(kinds, 1);
    buffers.srq_buffers =
        (unsigned)xyz_min(xyz_min(xyz_min(bytes, shared / xyz_max(kinds, 1)) / XYZ_PACKET_BUFFER,
                                  xyz_max(BUFFERS, BUFFERS_PER_PEER * (size_t)shape->ranks)),
                          max_shared_queue);
    if (bytes >= 8 * XYZ_MIB && max_queue >= xyz_rc_receives(XYZ_RC_MOST_WINDOW)) {
        buffers.window = XYZ_RC_MOST_WINDOW;
    }
    if (has_own_queues) { /* without datagrams, a job takes all the connections that it can get */
        bytes = xyz_min(bytes, offer & XYZ_TRANSPORT_UD ? RC_BYTES_MAX : 16 * RC_BYTES_MAX);
        buffers.rc_limit =
            (unsigned)(bytes / (xyz_rc_receives(buffers.window) * XYZ_PACKET_BUFFER + 4 * XYZ_KIB));
    }
    return buffers;
}
