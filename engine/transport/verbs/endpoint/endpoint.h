/* The verbs transport's private state, shared by its files. All of it is under the engine's lock.
 *
 * A link is one peer's flow, and the lane that it has just now. Its ways are the routes that it
 * might take. A cable is the succession of connections on a way; with XRC, many ways share one. */
#ifndef XYZ_VERBS_ENDPOINT_H
#define XYZ_VERBS_ENDPOINT_H

#include "engine/transport/verbs/connect/service.h"
#include "engine/transport/verbs/rdma/kernel.h"

#define XYZ_LINK_PIECES 4                     /* RDMA operations in flight on a link */
#define XYZ_RDMA_FROM (XYZ_FLOW_FRAGMENT + 1) /* one packet is cheaper than pinning */
#define XYZ_TALKATIVE 64                      /* datagrams, after which a peer is promoted */

typedef struct xyz_verbs xyz_verbs_t;
typedef struct xyz_link xyz_link_t;

typedef struct {
    uint64_t key;
    uint32_t epoch;               /* the first that is not known to be broken */
    xyz_connection_t *connection; /* while it is live */
    xyz_queue_t ways;             /* that have used it */
} xyz_cable_t;

typedef struct {
    xyz_route_t route;
    xyz_link_t *link;
    xyz_lane_plan_t plan;
    uint64_t cable_key;
    xyz_cable_t *cable; /* once this is among its ways */
    xyz_node_t node;
    uint32_t joined; /* XRC: one more than the epoch whose target the peer holds */
    bool is_trusted; /* datagrams may take it without a probe */

    bool is_called;      /* and not yet answered */
    unsigned unanswered; /* milliseconds */
    unsigned outlived;   /* calls in a row that only other ways answered */
    bool is_outlived;    /* the latest call is among them */

    /* As a further rail for RDMA. */
    unsigned tries;
    uint64_t next_try;
    uint64_t load; /* bytes, over its speed */
} xyz_way_t;

/* Times are sums of the pauses between calls, in milliseconds. So a rank that is suspended, or is
 * outside MPI, does not hold that time against its peers. */
typedef struct {
    uint64_t next_call;
    unsigned pause;     /* 0 while there is no need to call */
    unsigned silent;    /* no answer on any way */
    unsigned deaf;      /* the peer has nothing to do, and yet acknowledges nothing */
    unsigned stuck;     /* likewise, and yet no RDMA finishes */
    unsigned fruitless; /* it answers, but nothing gets through */
    unsigned breaks;    /* since there was progress */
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
    bool is_suspect; /* nothing is awaited, but the peer or the lane's way may be dead */
} xyz_watch_t;

struct xyz_link {
    xyz_flow_t flow;
    xyz_verbs_t *verbs;
    unsigned transport;

    /* The lane on a connection. */
    xyz_connection_t *connection;
    uint32_t srq;
    uint32_t last_posted;       /* the connection's count, after our latest packet */
    xyz_connection_t *stopping; /* the last one, until the card is done with it */
    bool is_benched;   /* it may have blocked a shared connection; waits for the peer to poll */
    const char *fault; /* of the last one */
    int refusal;       /* why one side will not make the next, as an errno value; or 0 */
    uint64_t first_refusal; /* in milliseconds */
    uint64_t last_refusal;

    /* The lane on datagrams. */
    struct ibv_ah *path;
    xyz_rail_t *rail;
    uint64_t key;
    uint32_t qp;
    uint8_t mtu;
    unsigned talk;
    struct xyz_segments *segments; /* of the packet that is coming in several datagrams */

    xyz_way_t *ways; /* NULL after a rest, until they are needed */
    unsigned way_count;
    unsigned way; /* the one that the lane has or wants */
    xyz_watch_t watch;
    bool is_for_acks; /* we reach the peer otherwise, but it has chosen verbs */
    bool has_left;    /* our goodbye is through */
    unsigned goodbyes;
    uint64_t next_goodbye;

    xyz_kernel_address_t kernel; /* the peer's; it comes with the ways */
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
    unsigned reclaimed_at; /* `polls`, when slots of the pool were last looked for */
    xyz_map_t cables;
    size_t live;           /* connections */
    xyz_queue_t shared;    /* live XRC connections */
    xyz_queue_t ending;    /* connections that have stopped */
    xyz_queue_t old_paths; /* address handles that sends may still name */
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
    xyz_map_t kernel_faults; /* see kernel_link.c */

    xyz_service_t service;
    xyz_network_t network;
};

static inline xyz_verbs_t *xyz_verbs_of(xyz_transport_t *transport)
{
    return XYZ_OWNER(transport, xyz_verbs_t, transport);
}

static inline xyz_link_t *xyz_link_of(xyz_flow_t *flow)
{
    return XYZ_OWNER(flow, xyz_link_t, flow);
}

static inline xyz_rail_t *xyz_way_rail(const xyz_way_t *way)
{
    return xyz_route_rail(&way->link->verbs->network, &way->route);
}

/* link.c. NULL if the two have no route. */
xyz_link_t *xyz_link_create(xyz_verbs_t *verbs, xyz_peer_t *peer, const xyz_address_t *address,
                            bool is_for_acks);
void xyz_links_close(xyz_verbs_t *verbs);

/* The peer's link, woken if it is at rest; NULL if there is none. */
xyz_link_t *xyz_link_wake(xyz_verbs_t *verbs, xyz_peer_t *peer);
void xyz_link_rest(xyz_link_t *link);

/* The way that the lane has or wants. Makes sure that link->ways is there. */
xyz_way_t *xyz_link_way(xyz_link_t *link);

/* Gives the flow the best lane that is ready, and returns whether it has one. */
bool xyz_link_attach(xyz_link_t *link);
void xyz_link_detach(xyz_link_t *link);
void xyz_link_set_transport(xyz_link_t *link, unsigned transport, const char *reason);
XYZ_NORETURN void xyz_link_fail(xyz_link_t *link, const char *topic, const char *detail);

/* connected.c and datagram.c: the two kinds of lane */
extern const xyz_link_ops_t xyz_connected_ops;
bool xyz_connected_send(xyz_peer_t *peer, xyz_message_t *message);
void xyz_connected_completed(xyz_verbs_t *verbs, const struct ibv_wc *completion);

/* Whether the card is done with all of the link's packets. If not, asks to be told when it is. */
bool xyz_connected_has_sent(xyz_link_t *link);

/* Gives it one more, that only the peer's card sees. False if there is no room. */
bool xyz_connected_mark(xyz_link_t *link);

extern const xyz_link_ops_t xyz_datagram_ops;
size_t xyz_datagram_payload(unsigned mtu);
void xyz_datagram_received(xyz_verbs_t *verbs, xyz_rail_t *rail, xyz_slot_t *slot,
                           const struct ibv_wc *completion);

/* cable.c */
xyz_connection_t *xyz_way_connection(xyz_way_t *way); /* NULL unless it can be sent on */
void xyz_way_call(xyz_way_t *way, unsigned transport, bool is_optional);
void xyz_cable_break(xyz_verbs_t *verbs, xyz_connection_t *connection, const char *fault);
void xyz_cable_abandon(xyz_verbs_t *verbs, xyz_connection_t *connection,
                       const char *fault); /* though the card has not */
void xyz_cable_drained(xyz_verbs_t *verbs, xyz_connection_t *connection);
void xyz_cables_take_notices(xyz_verbs_t *verbs);
void xyz_cables_tick(xyz_verbs_t *verbs);
void xyz_cables_close(xyz_verbs_t *verbs);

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
        xyz_cable_break(verbs, connection, "the device refuses a work request");
    }
}

/* watch.c */
void xyz_watch_tick(xyz_flow_t *flow);
void xyz_watch_call(xyz_link_t *link, uint64_t now);
void xyz_watch_answered(xyz_way_t *way, uint32_t idle_ticks);
void xyz_watch_broken(xyz_link_t *link, const char *fault); /* its lane, which is taken from it */
void xyz_watch_suspect_next(xyz_verbs_t *verbs);

/* promotion.c */
bool xyz_way_may_fall_back(const xyz_way_t *way);
void xyz_way_refused(xyz_way_t *way, int error);
bool xyz_link_is_refused(const xyz_link_t *link); /* just now */
bool xyz_link_promote(xyz_link_t *link);          /* whether it is asking for a connection */

/* poll.c */
unsigned xyz_verbs_poll(xyz_transport_t *transport);
unsigned xyz_verbs_poll_traced(xyz_transport_t *transport);
unsigned xyz_verbs_arm(xyz_transport_t *transport);
void xyz_verbs_fail_rail(xyz_verbs_t *verbs, xyz_rail_t *rail, const char *fault);

/* The link of the peer that a packet says it is from. */
xyz_link_t *xyz_link_meet(xyz_verbs_t *verbs, xyz_peer_t *peer);
XYZ_INLINE xyz_link_t *xyz_link_from(xyz_verbs_t *verbs, const xyz_packet_t *packet)
{
    xyz_peer_t *peer = verbs->last_sender;
    if (XYZ_UNLIKELY(peer == NULL || peer->name != packet->source)) {
        peer = verbs->last_sender = xyz_peer_get(verbs->engine, packet->source);
    }
    return XYZ_LIKELY(peer->flow != NULL) ? xyz_link_of(peer->flow) : xyz_link_meet(verbs, peer);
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

/* kernel_link.c. The most that the module moves at once; 0 if it cannot, or has just failed. */
size_t xyz_link_kernel_piece(xyz_link_t *link);
void xyz_link_kernel_failed(xyz_link_t *link, int error);
bool xyz_link_kernel_lend(xyz_link_t *link, void *base, size_t length, unsigned access,
                          uint64_t *handle, uint32_t *key);

/* stripe.c. The ways that RDMA may take now, one for each pair of ports; calls for more. */
size_t xyz_stripes(xyz_link_t *link, xyz_way_t *ways[XYZ_RAILS]);
xyz_way_t *xyz_stripe_for(xyz_way_t *const *ways, size_t count, size_t length);

/* rdma.c */
extern const xyz_mover_t xyz_rdma_mover;
void xyz_rdma_open(xyz_verbs_t *verbs);

unsigned xyz_rdma_poll_kernel(xyz_verbs_t *verbs);

/* Ends the first of a connection's pieces. */
void xyz_rdma_completed(xyz_connection_t *connection, bool moved);

#endif
