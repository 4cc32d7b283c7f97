/* An endpoint is all that the verbs transport keeps of one peer: its flow, the paths to it, and the
 * lane that it has just now. docs/architecture.md has the diagram of its states. */
#ifndef XYZ_VERBS_ENDPOINT_H
#define XYZ_VERBS_ENDPOINT_H

#include "engine/transport/verbs/endpoint/silence.h"
#include "engine/transport/verbs/endpoint/slot.h"

#define XYZ_HISTORY 1024 /* events, of all endpoints together */

/* Only xyz_endpoint_enter changes it. */
typedef enum __attribute__((packed)) {
    XYZ_UNCONNECTED, /* no lane; while there is traffic, the peer is called */
    XYZ_DATAGRAMS,   /* the lane is the rail's UD queue pair */
    XYZ_CONNECTED,   /* the lane is a connection */
    XYZ_DRAINING,    /* the connection has stopped, and the card may still read our packets */
    XYZ_BLOCKED,     /* the peer may have held up an XRC connection; no lane until it polls */
    XYZ_PARKED,      /* idle on datagrams, and shrunk to an xyz_parked_t */
    XYZ_ENDED,       /* the peer is lost, or has left */
} xyz_endpoint_state_t;

typedef struct {
    xyz_name_t peer;
    const char *cause;
    uint32_t time_ms; /* the low bits */
    xyz_endpoint_state_t state;
    uint8_t transport;
    uint8_t rail;
} xyz_event_t;

/* watch.c's own. */
typedef struct {
    xyz_silence_t silence;
    uint64_t next_call;
    unsigned pause_ms; /* before the next call; 0 while there is no need to call */
    bool has_answered; /* since the last call */
    bool is_polling;   /* see xyz_observation_t */
    bool is_suspect;   /* nothing is awaited, but the peer or the lane's path may be dead */
    bool knows_idle_ticks;
    uint32_t peer_idle_ticks; /* in its last answer */

    unsigned breaks; /* of the lane, since there was progress */
    uint64_t last_break;
    unsigned quiet_ticks; /* without progress, while something is awaited */
    unsigned idle_ticks;  /* with nothing to do */
    uint32_t progress;    /* packets acknowledged and pieces moved, at the last tick */
    uint32_t heard;       /* packets received, at the last tick */
    uint64_t progress_time;
    bool has_marked; /* the connection, since the last call; its card may answer that */
} xyz_watch_t;

typedef struct xyz_endpoints xyz_endpoints_t;

typedef struct xyz_endpoint {
    xyz_endpoint_state_t state; /* first, as in xyz_parked_t */
    xyz_endpoint_state_t after_draining;
    bool is_for_acks;   /* we reach the peer by another transport, but it has chosen verbs */
    uint8_t mtu_limit;  /* if longer packets seem to get lost, as an enum ibv_mtu; or 0 */
    unsigned transport; /* that the lane has or wants; datagrams may bridge the wait */
    xyz_flow_t flow;
    xyz_endpoints_t *all;

    /* While connected or draining. */
    xyz_connection_t *connection;
    uint32_t srq;         /* XRC: the number of the peer's queue */
    uint32_t last_posted; /* the connection's count, after our latest packet */

    /* While on datagrams. */
    xyz_destination_t *destination;
    xyz_rail_t *rail;
    uint64_t key;
    uint32_t qp;
    uint8_t mtu;
    uint32_t failures;             /* of the queue pair's, at the last tick */
    unsigned talk;                 /* datagrams sent; see promotion.c */
    struct xyz_segments *segments; /* of the packet that is coming in several datagrams */

    xyz_path_t *paths; /* NULL after parking, until they are needed */
    unsigned path_count;
    unsigned path; /* the one that the lane has or wants */
    xyz_watch_t watch;
    const char *fault; /* why the last lane broke; or NULL */

    uint64_t first_refusal;
    uint64_t last_refusal;
    int refusal; /* why one side will not make the next connection, as an errno value; or 0 */

    /* See nudge.c. */
    unsigned nudges;
    uint32_t nudged_up_to; /* the flow's next sequence, at the last one */
    uint64_t nudged_at;    /* in nanoseconds */

    uint64_t closed_at;
    uint64_t next_goodbye;
    uint64_t next_hello;
    unsigned goodbyes;
    bool is_resting; /* it is released, and has given its connections back */
    bool has_left;   /* our goodbye is through */

    /* The RDMA mover's. The first three come with the paths. */
    bool has_helper;
    xyz_kernel_address_t *kernel; /* the peer's, if it has the module */
    size_t piece;                 /* the most that both sides pin for one operation */
    unsigned pieces;              /* operations under way */
    uint32_t pieces_done;
    size_t piece_bytes;    /* under way */
    xyz_queue_t transfers; /* with pieces still to start */
} xyz_endpoint_t;

/* What all of a rank's endpoints share. */
struct xyz_endpoints {
    xyz_part_t part;
    xyz_network_t *network;
    xyz_flows_t flows;
    xyz_slots_t slots;
    /* Called when there is something to send and no lane. */
    void (*seek_lane)(xyz_endpoint_t *endpoint);
    xyz_endpoint_t *last_sender;
    xyz_event_t *history; /* a ring of XYZ_HISTORY */
    size_t events;
    struct ibv_send_wr word_request; /* filled in as far as all such packets are alike */
    struct ibv_sge word_memory;
    unsigned polls;
    unsigned reclaimed_at;   /* `polls`, when send buffers were last looked for */
    bool owes_acks;          /* for which a connection had no room */
    uint64_t now;            /* of the last tick, in milliseconds */
    uint64_t next_promotion; /* see promotion.c */
    enum { XYZ_UNTRIED, XYZ_WORKS, XYZ_DOUBTFUL } gids[XYZ_GIDS]; /* what the last peer found */
    size_t next_suspect;
    uint64_t wanted_until; /* the helper polls so long, for a peer to see that it does */
    uint64_t goodbye_deadline;
};

static inline xyz_endpoints_t *xyz_endpoints_of(const xyz_engine_t *engine)
{
    return XYZ_OWNER(engine->parts[XYZ_PART_VERBS], xyz_endpoints_t, part);
}

static inline xyz_endpoint_t *xyz_endpoint_of(xyz_flow_t *flow)
{
    return XYZ_OWNER(flow, xyz_endpoint_t, flow);
}

/* NULL if the peer has none, or it is parked. */
static inline xyz_endpoint_t *xyz_endpoint_if_awake(const xyz_peer_t *peer)
{
    const xyz_endpoint_state_t *state = peer->state[XYZ_PART_VERBS];
    return state != NULL && *state != XYZ_PARKED ? peer->state[XYZ_PART_VERBS] : NULL;
}

static inline bool xyz_endpoint_has_lane(const xyz_endpoint_t *endpoint)
{
    return endpoint->state == XYZ_CONNECTED || endpoint->state == XYZ_DATAGRAMS;
}

/* Also while it drains on its way there. */
static inline bool xyz_endpoint_is_blocked(const xyz_endpoint_t *endpoint)
{
    return (endpoint->state == XYZ_DRAINING ? endpoint->after_draining : endpoint->state) ==
           XYZ_BLOCKED;
}

static inline xyz_connection_t *xyz_path_connection(xyz_path_t *path)
{
    return xyz_slots_connection(&path->endpoint->all->slots, path);
}

/* Whether anything of ours waits for the peer. */
static inline bool xyz_endpoint_awaits(const xyz_endpoint_t *endpoint)
{
    return xyz_flow_unacked(&endpoint->flow) != 0 || endpoint->pieces != 0 ||
           (xyz_lane_has_work(endpoint->flow.peer) && !endpoint->is_for_acks);
}

/* Asks the peer for that kind of connection, or with 0, only probes it. */
static inline void xyz_path_call(const xyz_path_t *path, unsigned transport, bool is_optional)
{
    xyz_slots_call(&path->endpoint->all->slots, path,
                   (xyz_call_t){.transport = transport,
                                .is_optional = is_optional,
                                .mtu = path->endpoint->mtu_limit,
                                .has_others = path->endpoint->path_count > 1,
                                .wakes = xyz_endpoint_awaits(path->endpoint)});
}

static inline bool xyz_path_has_hellos(const xyz_path_t *path)
{
    return path->route.rail.control_qp != 0 && path->rail->address->control_qp != 0;
}

/* `ud`, `srd` or 0. */
static inline unsigned xyz_path_datagrams(const xyz_path_t *path)
{
    return path->rail->address->transports & path->route.rail.transports & XYZ_TRANSPORTS_DATAGRAM;
}

static inline unsigned xyz_path_mtu(const xyz_path_t *path)
{
    size_t ports = xyz_min(path->rail->address->mtu, path->route.rail.mtu);
    uint8_t limit = path->endpoint->mtu_limit;
    return (unsigned)(limit != 0 ? xyz_min(ports, limit) : ports);
}

static inline bool xyz_endpoint_wants_connection(const xyz_endpoint_t *endpoint)
{
    return !(endpoint->transport & XYZ_TRANSPORTS_DATAGRAM);
}

/* Its first connection is not waited for, where there are datagrams. */
static inline bool xyz_endpoint_may_take_datagrams(const xyz_endpoint_t *endpoint)
{
    return !xyz_endpoint_wants_connection(endpoint) ||
           (endpoint->fault == NULL && !endpoint->is_resting && endpoint->paths != NULL &&
            xyz_path_datagrams(&endpoint->paths[endpoint->path]) != 0);
}

#define XYZ_EACH_PATH(path, endpoint) \
    for (xyz_path_t * (path) = (endpoint)->paths; \
         (path) != NULL && (path) < (endpoint)->paths + (endpoint)->path_count; (path)++)

/* history.c. Records and logs an event, with the state that it leaves the endpoint in. */
void xyz_endpoint_note(xyz_endpoint_t *endpoint, const char *cause);
void xyz_endpoint_recount(xyz_part_t *part, const xyz_peer_t *peer, FILE *out);
void xyz_endpoint_describe(xyz_part_t *part, const xyz_peer_t *peer, FILE *out);

/* state.c. The caller has set the fields that belong to the new state. */
void xyz_endpoint_enter(xyz_endpoint_t *endpoint, xyz_endpoint_state_t state, const char *cause);
void xyz_endpoint_enter_ended(xyz_endpoint_t *endpoint);
void xyz_endpoint_set_transport(xyz_endpoint_t *endpoint, unsigned transport, const char *reason);

/* endpoint.c. NULL if the two ranks have no route. */
xyz_endpoint_t *xyz_endpoint_create(xyz_endpoints_t *all, xyz_peer_t *peer,
                                    const xyz_address_t *address, bool is_for_acks);
void xyz_endpoints_close(xyz_endpoints_t *all);

/* The peer's endpoint, woken if it is parked. The first gives NULL if there is none; the second
 * is for a peer that has sent us a packet, and makes one or loses the peer. */
xyz_endpoint_t *xyz_endpoint_wake(xyz_peer_t *peer);
xyz_endpoint_t *xyz_endpoint_meet(xyz_peer_t *peer);
void xyz_endpoint_remove(xyz_endpoint_t *endpoint); /* one that has ended */
void xyz_endpoint_park(xyz_endpoint_t *endpoint);

/* The path that the lane has or wants. Makes sure that endpoint->paths is there. */
xyz_path_t *xyz_endpoint_path(xyz_endpoint_t *endpoint);

/* xyz_peer_lose, with the ports of that path. */
void xyz_endpoint_lose(xyz_endpoint_t *endpoint, const char *topic, const char *detail);
void xyz_path_describe(const xyz_path_t *path, char here[XYZ_PORT_TEXT], char there[XYZ_PORT_TEXT]);

/* attach.c. Gives the endpoint the best lane that is ready, and returns whether it has one. */
bool xyz_endpoint_attach(xyz_endpoint_t *endpoint);

/* Takes its lane away. The peer is called at once if there is traffic. */
void xyz_endpoint_detach(xyz_endpoint_t *endpoint, const char *cause);

/* connected.c: the lane on a connection */
#define XYZ_WORD_PACKET_MAX (sizeof(xyz_packet_t) + sizeof(uint64_t) + XYZ_COPY_SHORT)
extern const xyz_flow_ops_t xyz_connected_ops;
bool xyz_connected_send_fast(xyz_peer_t *peer, xyz_message_t *message);
bool xyz_connected_send_word_fast(xyz_peer_t *peer, uint64_t head, const void *data, size_t length);
void xyz_connected_completed(xyz_endpoints_t *all, const struct ibv_wc *completion);

/* Whether the card is done with all of the endpoint's packets. If not, asks to be told when it is.
 */
bool xyz_connected_has_sent(xyz_endpoint_t *endpoint);

/* Posts a zero-length RDMA write, which the peer's card acknowledges without its CPU. False if
 * there is no room. */
bool xyz_connected_mark(xyz_endpoint_t *endpoint);

/* datagram.c: the lane on a UD or SRD queue pair */
extern const xyz_flow_ops_t xyz_datagram_ops;
void xyz_datagram_tick(xyz_endpoint_t *endpoint);
void xyz_datagram_receive(xyz_endpoint_t *endpoint, const xyz_datagram_t *datagram, size_t length);

/* resolve.c: address handles. The first makes one for the path or has it made, if there is none.
 * The second takes what was made; `path` is NULL if its peer is gone. */
xyz_destination_t *xyz_path_resolve(xyz_path_t *path);
void xyz_path_resolved(xyz_endpoints_t *all, xyz_path_t *path, const xyz_notice_t *notice);

/* outage.c. The first leaves the paths with those rails of ours or of the peer's, for that one. */
void xyz_path_replace(xyz_path_t *spare, unsigned ours, unsigned theirs, const char *cause);
void xyz_endpoints_note_outage(xyz_endpoints_t *all, xyz_rail_t *rail, const char *outage);

/* promotion.c */
bool xyz_path_may_fall_back(const xyz_path_t *path);
void xyz_path_refused(xyz_path_t *path, int error);
bool xyz_endpoint_is_refused(const xyz_endpoint_t *endpoint); /* just now */
bool xyz_endpoint_promote(xyz_endpoint_t *endpoint); /* whether it is asking for a connection */

/* watch.c */
void xyz_watch_tick(xyz_flow_t *flow);
void xyz_watch_seek_lane(xyz_endpoint_t *endpoint);
void xyz_watch_answered(xyz_path_t *path, uint32_t idle_ticks);
void xyz_watch_lane_broke(xyz_endpoint_t *endpoint, const char *cause);
void xyz_path_abandon(xyz_path_t *path, const char *cause); /* its connection, and its lane */
void xyz_watch_suspect_next(xyz_endpoints_t *all);

/* events.c: what connections and the service thread report */
bool xyz_endpoint_on_connection(xyz_path_t *path, const xyz_connection_t *connection,
                                xyz_connection_event_t event, const char *cause);
void xyz_endpoints_take_notices(xyz_endpoints_t *all);
void xyz_endpoints_fail_rail(xyz_endpoints_t *all, xyz_rail_t *rail, const char *cause);

/* nudge.c: waking the helper thread of a peer that computes */
void xyz_endpoints_nudge(xyz_part_t *part);
void xyz_endpoint_nudge(xyz_endpoint_t *endpoint);

/* release.c: giving back what a peer has held */
void xyz_endpoint_end_peer(xyz_part_t *part, xyz_peer_t *peer);
void xyz_endpoint_release_peer(xyz_part_t *part, xyz_peer_t *peer);
void xyz_endpoint_tick_closed(xyz_endpoint_t *endpoint); /* which may remove it */
void xyz_endpoint_rest(xyz_endpoint_t *endpoint);

/* shutdown.c */
bool xyz_endpoint_is_flushed(xyz_part_t *part, xyz_peer_t *peer);
bool xyz_endpoints_are_drained(xyz_part_t *part);

#endif
