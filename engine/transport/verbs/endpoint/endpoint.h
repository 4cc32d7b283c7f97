/* The verbs transport's private state, shared by its files. All of it is under the engine's lock.
 *
 * An endpoint is one peer's flow, and the lane that it has just now. Its paths are the routes that
 * it might take. A slot is the succession of connections on a path; with XRC, many paths share one.
 */
#ifndef XYZ_VERBS_ENDPOINT_H
#define XYZ_VERBS_ENDPOINT_H

#include "engine/transport/verbs/connect/service.h"
#include "engine/transport/verbs/rdma/kernel.h"

#define XYZ_ENDPOINT_PIECES 4                 /* RDMA operations in flight on an endpoint */
#define XYZ_RDMA_FROM (XYZ_FLOW_FRAGMENT + 1) /* one packet is cheaper than pinning */
#define XYZ_TALKATIVE 64                      /* datagrams, after which a peer is promoted */

typedef struct xyz_verbs xyz_verbs_t;
typedef struct xyz_endpoint xyz_endpoint_t;

typedef struct {
    uint64_t key;
    uint32_t epoch;               /* the first that is not known to be broken */
    xyz_connection_t *connection; /* while it is live */
    xyz_queue_t paths;            /* that have used it */
} xyz_connection_slot_t;

typedef struct {
    xyz_route_t route;
    xyz_endpoint_t *endpoint;
    xyz_lane_plan_t plan;
    uint64_t slot_key;
    xyz_connection_slot_t *slot; /* once this is among its paths */
    xyz_node_t node;
    uint32_t joined; /* XRC: one more than the epoch whose target the peer holds */
    bool is_trusted; /* datagrams may take it without a probe */

    bool is_called;      /* and not yet answered */
    unsigned unanswered; /* milliseconds */
    unsigned outlived;   /* calls in a row that only other paths answered */
    bool is_outlived;    /* the latest call is among them */

    /* As a further rail for RDMA. */
    unsigned tries;
    uint64_t next_try;
    uint64_t load; /* bytes, over its speed */
} xyz_path_t;

/* Times are sums of the pauses between calls, in milliseconds. So a rank that is suspended, or is
 * outside MPI, does not hold that time against its peers. */
typedef struct {
    uint64_t next_call;
    unsigned pause;          /* 0 while there is no need to call */
    unsigned no_reply_ms;    /* no answer on any path */
    unsigned no_ack_ms;      /* the peer has nothing to do, and yet acknowledges nothing */
    unsigned no_rdma_ms;     /* likewise, and yet no RDMA finishes */
    unsigned no_progress_ms; /* it answers, but nothing gets through */
    unsigned breaks;         /* since there was progress */
    uint64_t last_break;
    unsigned quiet_ticks;
    unsigned idle_ticks;
    uint32_t progress;
    uint32_t heard;
    uint32_t peer_idle_ticks;
    uint64_t progress_time;
    bool knows_peer_ticks;
    bool is_peer_idle;
    bool is_answered;
    bool is_suspect; /* nothing is awaited, but the peer or the lane's path may be dead */
} xyz_watch_t;

struct xyz_endpoint {
    xyz_flow_t flow;
    xyz_verbs_t *verbs;
    unsigned transport;

    /* The lane on a connection. */
    xyz_connection_t *connection;
    uint32_t srq;
    uint32_t last_posted;       /* the connection's count, after our latest packet */
    xyz_connection_t *stopping; /* the last one, until the card is done with it */
    bool is_blocked;   /* it may have blocked a shared connection; waits for the peer to poll */
    const char *fault; /* of the last one */
    int refusal;       /* why one side will not make the next, as an errno value; or 0 */
    uint64_t first_refusal; /* in milliseconds */
    uint64_t last_refusal;

    /* The lane on datagrams. */
    struct ibv_ah *ah;
    xyz_rail_t *rail;
    uint64_t key;
    uint32_t qp;
    uint8_t mtu;
    unsigned talk;
    struct xyz_segments *segments; /* of the packet that is coming in several datagrams */

    xyz_path_t *paths; /* NULL after a rest, until they are needed */
    unsigned path_count;
    unsigned path; /* the one that the lane has or wants */
    xyz_watch_t watch;
    bool is_for_acks; /* we reach the peer otherwise, but it has chosen verbs */
    bool has_left;    /* our goodbye is through */
    unsigned goodbyes;
    uint64_t next_goodbye;

    xyz_kernel_address_t kernel; /* the peer's; it comes with the paths */
    size_t piece;                /* the smaller of both sides' */
    unsigned pieces;             /* RDMA operations under way */
    uint32_t pieces_done;
    xyz_queue_t transfers; /* with pieces still to start */
};

struct xyz_verbs {
    xyz_transport_t transport;
    xyz_engine_t *engine;
    xyz_flows_t flows;
    xyz_peer_t *last_sender;
    unsigned polls;
    unsigned ticks;
    uint64_t now;          /* of the last tick, in milliseconds */
    bool is_behind;        /* the last poll left completions unread */
    bool owes_acks;        /* for which a connection had no room */
    unsigned reclaimed_at; /* `polls`, when buffers of the pool were last looked for */
    xyz_map_t slots;
    size_t live;                 /* connections */
    xyz_queue_t xrc_connections; /* live XRC connections */
    xyz_queue_t ending;          /* connections that have stopped */
    xyz_queue_t old_ahs;         /* address handles that sends may still name */
    enum { XYZ_UNTRIED, XYZ_WORKS, XYZ_DOUBTFUL } gids[XYZ_GIDS]; /* what the last peer found */
    bool has_slept;
    uint64_t next_suspicion;
    size_t next_suspect;
    uint64_t goodbye_deadline;

    xyz_registrar_t registrar;
    unsigned pin_rail; /* the one that a new pin is wanted for */
    size_t pinned_bytes;
    size_t pinned_count;
    size_t region_bytes; /* pinned for as long as their regions are open */

    xyz_kernel_t kernel;
    xyz_map_t kernel_faults; /* see kernel_endpoint.c */

    xyz_service_t service;
    xyz_network_t network;
};

static inline xyz_verbs_t *xyz_verbs_of(xyz_transport_t *transport)
{
    return XYZ_OWNER(transport, xyz_verbs_t, transport);
}

static inline xyz_endpoint_t *xyz_endpoint_of(xyz_flow_t *flow)
{
    return XYZ_OWNER(flow, xyz_endpoint_t, flow);
}

static inline xyz_rail_t *xyz_path_rail(const xyz_path_t *path)
{
    return xyz_route_rail(&path->endpoint->verbs->network, &path->route);
}

/* endpoint.c. NULL if the two have no route. */
xyz_endpoint_t *xyz_endpoint_create(xyz_verbs_t *verbs, xyz_peer_t *peer,
                                    const xyz_address_t *address, bool is_for_acks);
void xyz_endpoints_close(xyz_verbs_t *verbs);

/* The peer's endpoint, woken if it is at rest; NULL if there is none. */
xyz_endpoint_t *xyz_endpoint_wake(xyz_verbs_t *verbs, xyz_peer_t *peer);
void xyz_endpoint_rest(xyz_endpoint_t *endpoint);

/* The path that the lane has or wants. Makes sure that endpoint->paths is there. */
xyz_path_t *xyz_endpoint_path(xyz_endpoint_t *endpoint);

/* Gives the flow the best lane that is ready, and returns whether it has one. */
bool xyz_endpoint_attach(xyz_endpoint_t *endpoint);
void xyz_endpoint_detach(xyz_endpoint_t *endpoint);
void xyz_endpoint_set_transport(xyz_endpoint_t *endpoint, unsigned transport, const char *reason);
XYZ_NORETURN void xyz_endpoint_fail(xyz_endpoint_t *endpoint, const char *topic,
                                    const char *detail);

/* connected.c and datagram.c: the two kinds of lane */
extern const xyz_flow_ops_t xyz_connected_ops;
bool xyz_connected_send(xyz_peer_t *peer, xyz_message_t *message);
void xyz_connected_completed(xyz_verbs_t *verbs, const struct ibv_wc *completion);

/* Whether the card is done with all of the endpoint's packets. If not, asks to be told when it is.
 */
bool xyz_connected_has_sent(xyz_endpoint_t *endpoint);

/* Gives it one more, that only the peer's card sees. False if there is no room. */
bool xyz_connected_mark(xyz_endpoint_t *endpoint);

extern const xyz_flow_ops_t xyz_datagram_ops;
size_t xyz_datagram_payload(unsigned mtu);
void xyz_datagram_received(xyz_verbs_t *verbs, xyz_rail_t *rail, xyz_receive_buffer_t *buffer,
                           const struct ibv_wc *completion);

/* slot.c */
xyz_connection_t *xyz_path_connection(xyz_path_t *path); /* NULL unless it can be sent on */
void xyz_path_call(xyz_path_t *path, unsigned transport, bool is_optional);
void xyz_slot_break(xyz_verbs_t *verbs, xyz_connection_t *connection, const char *fault);
void xyz_slot_abandon(xyz_verbs_t *verbs, xyz_connection_t *connection,
                      const char *fault); /* though the card has not */
void xyz_slot_drained(xyz_verbs_t *verbs, xyz_connection_t *connection);
void xyz_slots_take_notices(xyz_verbs_t *verbs);
void xyz_slots_tick(xyz_verbs_t *verbs);
void xyz_slots_close(xyz_verbs_t *verbs);

XYZ_INLINE void xyz_connected_post(xyz_verbs_t *verbs, xyz_connection_t *connection,
                                   struct ibv_send_wr *request)
{
    xyz_counters_t *counters = &verbs->engine->counters;
    struct ibv_send_wr *each = request;
    do {
        counters->work_requests++;
        if (each->send_flags & IBV_SEND_SIGNALED) {
            counters->signalled_requests++;
        }
    } while ((each = each->next) != NULL);
    if (XYZ_UNLIKELY(ibv_post_send(connection->qp, request, &each) != 0)) {
        xyz_slot_break(verbs, connection, "the device refuses a work request");
    }
}

/* watch.c */
void xyz_watch_tick(xyz_flow_t *flow);
void xyz_watch_call(xyz_endpoint_t *endpoint, uint64_t now);
void xyz_watch_answered(xyz_path_t *path, uint32_t idle_ticks);
void xyz_watch_broken(xyz_endpoint_t *endpoint,
                      const char *fault); /* its lane, which is taken from it */
void xyz_watch_suspect_next(xyz_verbs_t *verbs);

/* promotion.c */
bool xyz_path_may_fall_back(const xyz_path_t *path);
void xyz_path_refused(xyz_path_t *path, int error);
bool xyz_endpoint_is_refused(const xyz_endpoint_t *endpoint); /* just now */
bool xyz_endpoint_promote(xyz_endpoint_t *endpoint); /* whether it is asking for a connection */

/* poll.c */
unsigned xyz_verbs_poll(xyz_transport_t *transport);
unsigned xyz_verbs_poll_traced(xyz_transport_t *transport);
unsigned xyz_verbs_arm(xyz_transport_t *transport);
void xyz_verbs_fail_rail(xyz_verbs_t *verbs, xyz_rail_t *rail, const char *fault);

/* The endpoint of the peer that a packet says it is from. */
xyz_endpoint_t *xyz_endpoint_meet(xyz_verbs_t *verbs, xyz_peer_t *peer);
XYZ_INLINE xyz_endpoint_t *xyz_endpoint_from(xyz_verbs_t *verbs, const xyz_packet_t *packet)
{
    xyz_peer_t *peer = verbs->last_sender;
    if (XYZ_UNLIKELY(peer == NULL || peer->name != packet->source)) {
        peer = verbs->last_sender = xyz_peer_get(verbs->engine, packet->source);
    }
    return XYZ_LIKELY(peer->flow != NULL) ? xyz_endpoint_of(peer->flow)
                                          : xyz_endpoint_meet(verbs, peer);
}

/* farewell.c */
bool xyz_verbs_flushed(xyz_transport_t *transport, xyz_peer_t *peer);
bool xyz_verbs_drained(xyz_transport_t *transport);

/* memory.c */
void xyz_memory_open(xyz_verbs_t *verbs);

/* NULL on failure. Otherwise xyz_pin_on gives its registration with that rail. */
xyz_pin_t *xyz_memory_pin(xyz_verbs_t *verbs, unsigned rail, void *base, size_t length,
                          unsigned access);
void xyz_memory_unpin(xyz_verbs_t *verbs, xyz_pin_t *pin);

static inline const struct ibv_mr *xyz_pin_on(const xyz_pin_t *pin, unsigned rail)
{
    return pin->rails[rail];
}

/* kernel_endpoint.c. The most that the module moves at once; 0 if it cannot, or has just failed. */
size_t xyz_endpoint_kernel_piece(xyz_endpoint_t *endpoint);
void xyz_endpoint_kernel_failed(xyz_endpoint_t *endpoint, int error);
bool xyz_endpoint_kernel_lease(xyz_endpoint_t *endpoint, void *base, size_t length, unsigned access,
                               uint64_t *handle, uint32_t *key);

/* stripe.c. The paths that RDMA may take now, one for each pair of ports; calls for more. */
size_t xyz_stripes(xyz_endpoint_t *endpoint, xyz_path_t *paths[XYZ_RAILS]);
xyz_path_t *xyz_stripe_for(xyz_path_t *const *paths, size_t count, size_t length);

/* rdma.c */
extern const xyz_mover_t xyz_rdma_mover;
void xyz_rdma_open(xyz_verbs_t *verbs);

unsigned xyz_rdma_poll_kernel(xyz_verbs_t *verbs);

/* Ends the first of a connection's pieces. */
void xyz_rdma_completed(xyz_connection_t *connection, bool moved);

#endif
