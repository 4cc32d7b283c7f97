/* Order and acknowledgement for lanes that cross a network. A flow cuts messages into numbered
 * packets, keeps each until the peer acknowledges it, and puts messages together again. The lane
 * below only has to post and receive packets, and may be replaced at any time.
 *
 * A card reads a packet straight from its buffer in the pool, but only for its first journey: an
 * acknowledgement then proves that the card is done. Any other journey is made by a copy. */
#ifndef XYZ_VERBS_RELIABLE_FLOW_H
#define XYZ_VERBS_RELIABLE_FLOW_H

#include "engine/core/lane.h"
#include "engine/transport/verbs/device/packet.h"

#define XYZ_FLOW_WINDOW 64    /* packets on their way to one peer */
#define XYZ_FLOW_FARTHEST 512 /* the longest message takes fewer of the smallest datagrams */
#define XYZ_TICK_MILLISECONDS 2

/* A packet that awaits its acknowledgement, or that came before its turn. Its payload follows. */
typedef struct {
    xyz_node_t node;
    uint32_t stamp; /* the count of the flow's posts, when this was last posted */
    uint16_t length;
    bool in_pool;
    bool has_arrived; /* out of turn, says the peer */
    xyz_packet_t packet;
} xyz_kept_t;

typedef struct xyz_flow xyz_flow_t;

typedef struct {
    /* How many packets can be posted now. */
    unsigned (*room)(xyz_flow_t *flow);
    /* A packet that lies in the pool, or a lone header, which must be copied at once. */
    void (*post)(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length);
    /* A packet that lies anywhere and must be copied at once. False if there is nowhere to. */
    bool (*post_copy)(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length);
    /* An acknowledgement is due and there is no room: sends it as soon as there is. May be NULL. */
    void (*ack_when_able)(xyz_flow_t *flow);
    /* Other flows hold too much of the pool: spills those that allow it. May be NULL. */
    void (*reclaim)(xyz_flow_t *flow);
    /* The lane may lose, double and reorder packets. It is given copies only. */
    bool is_lossy;
} xyz_flow_ops_t;

/* What all of a rank's flows share. */
typedef struct {
    xyz_engine_t *engine;
    xyz_kept_t **free_buffers;
    unsigned free_count;
    unsigned buffers;
    xyz_queue_t active; /* flows that need ticks */
    /* Called on each tick of an active flow, which it may close. It calls xyz_flow_activate if the
     * flow is busy, or to be called again. */
    void (*watch)(xyz_flow_t *flow);
    char *staging; /* for a message of several packets that must be packed */
} xyz_flows_t;

struct xyz_flow {
    xyz_flows_t *flows;
    xyz_peer_t *peer;

    /* Set by the lane. */
    const xyz_flow_ops_t *ops;
    uint64_t *bytes;  /* the counter of what is sent */
    uint32_t payload; /* the most in one packet */
    uint32_t limit;   /* the window; at most XYZ_FLOW_WINDOW */
    bool is_plain;    /* the lane is not lossy, and nobody has said goodbye */

    uint32_t next;        /* sequence of the next packet out */
    uint32_t acked;       /* everything before this has arrived */
    uint32_t asked;       /* we have asked for an acknowledgement up to this */
    uint32_t pooled;      /* how many of the kept lie in the pool */
    xyz_queue_t kept;     /* from `acked` up to `next` */
    xyz_kept_t *unposted; /* the first of them that the lane has not been given */

    uint32_t blocked_at; /* `acked`, when a message was last refused */
    uint16_t refusals;   /* since then; 0 once one has been sent */
    bool is_stalled;     /* a tick has passed since then */

    uint32_t expected;  /* sequence of the next packet in */
    uint32_t announced; /* the last value of `expected` that the peer was sent */
    xyz_queue_t early;  /* in order */
    char *assembly;     /* the message whose packets are coming in */
    size_t assembled;
    uint16_t repeats;     /* of packets that had come already; the lane clears it */
    uint16_t quiet_ticks; /* since a packet last came in */
    bool ack_now;
    bool is_leaving;   /* we say goodbye */
    bool said_goodbye; /* on the lane that it has now */
    bool closed;       /* the peer said so */
    bool is_active;
    xyz_node_t active;

    /* For a lossy lane; times are in ticks. */
    uint32_t stamp;
    uint32_t arrived_stamp; /* the latest of a packet that has arrived */
    uint32_t timed;         /* the sequence whose round trip is being measured */
    uint16_t timed_ticks;   /* 0 if there is none */
    uint16_t round_trip;    /* smoothed, times 8 */
    uint16_t patience;      /* before the oldest packet is sent again */
    uint16_t waited;
    uint32_t resends;
    bool card_resends;      /* so a packet is late, not lost, unless the card has given one up */
    uint32_t doubted_until; /* `next`, when it last had */
};

/* `pool` holds `buffers` of XYZ_PACKET_BUFFER. */
void xyz_flows_open(xyz_flows_t *flows, xyz_engine_t *engine, void (*watch)(xyz_flow_t *flow),
                    char *pool, unsigned buffers);
void xyz_flows_close(xyz_flows_t *flows);

/* Acknowledges for idle lanes, and resends. Call it every XYZ_TICK_MILLISECONDS, if possible. */
void xyz_flows_tick(xyz_flows_t *flows);

/* A buffer for a lane's copy, or NULL. Only its first may come from the last quarter of the pool.
 */
static inline xyz_kept_t *xyz_flows_borrow(xyz_flows_t *flows, bool is_first)
{
    return flows->free_count > (is_first ? 0 : flows->buffers / 4)
               ? flows->free_buffers[--flows->free_count]
               : NULL;
}

static inline void xyz_flows_give_back(xyz_flows_t *flows, xyz_kept_t *buffer)
{
    assert(flows->free_count < flows->buffers);
    flows->free_buffers[flows->free_count++] = buffer;
}

/* The flow starts as all zeros, and goes on from those sequences. */
void xyz_flow_open(xyz_flow_t *flow, xyz_flows_t *flows, xyz_peer_t *peer, uint32_t next,
                   uint32_t expected);
void xyz_flow_close(xyz_flow_t *flow);

/* The lane's send function. */
bool xyz_flow_send(xyz_flow_t *flow, xyz_message_t *message);

/* Send a lone acknowledgement, if the lane has room: a plain one, or one of that kind. */
bool xyz_flow_send_ack(xyz_flow_t *flow, unsigned flags);
bool xyz_flow_send_ack_as(xyz_flow_t *flow, unsigned flags, unsigned kind, uint32_t sequence);

/* Hurries acknowledgements in both directions, and returns whether the peer has all that it was
 * sent. */
bool xyz_flow_flush(xyz_flow_t *flow);

/* Posts what is kept and has not been, as far as there is room. */
void xyz_flow_pump(xyz_flow_t *flow);

/* Moves the flow's packets to the heap, so that ranks which compute cannot keep the pool from the
 * others. The device must be done with reading them. */
void xyz_flow_spill(xyz_flow_t *flow);

/* Whatever was on its way may be lost, and will be posted again. Spills, too. */
void xyz_flow_rewind(xyz_flow_t *flow);

/* Takes a packet's cumulative acknowledgement. An old one is ignored. */
void xyz_flow_acknowledged(xyz_flow_t *flow, uint32_t ack);

/* flow_receive.c. Takes a packet's acknowledgement, and counts in `ack_waits` one that ends a
 * sender's wait for the peer's timer. */
void xyz_flow_take_ack(xyz_flow_t *flow, const xyz_packet_t *packet);

/* The peer has said goodbye, which acknowledges all that it was sent. */
void xyz_flow_hear_goodbye(xyz_flow_t *flow);

/* Takes a packet of at least a header's length. */
void xyz_flow_receive(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length);
void xyz_flow_receive_fast(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length);

/* Bit n says that packet `expected` + n has come. */
uint64_t xyz_flow_early_bits(const xyz_flow_t *flow);

/* flow_loss.c. Takes the peer's early bits, with the header that they came with. */
void xyz_flow_take_early_bits(xyz_flow_t *flow, const xyz_packet_t *packet, uint64_t bits);
void xyz_flow_tick_losses(xyz_flow_t *flow);

/* Asks for an acknowledgement, whose answer also shows which of the posted packets are lost. */
bool xyz_flow_request_ack(xyz_flow_t *flow, unsigned flags);

/* On any lane: the peer has nothing to do, so the oldest packet or its acknowledgement is lost. */
void xyz_flow_resend_oldest(xyz_flow_t *flow);

/* Stamps a kept packet and posts a copy of it, with a fresh acknowledgement. */
bool xyz_flow_post_copy(xyz_flow_t *flow, xyz_kept_t *kept);

static inline xyz_kept_t *xyz_kept_of(xyz_node_t *node)
{
    return (xyz_kept_t *)node;
}

/* How far one sequence on the wire is ahead of another. Over half of the range means behind. */
static inline uint32_t xyz_ahead(uint32_t sequence, uint32_t of)
{
    return (sequence - of) & XYZ_SEQUENCE_MASK;
}

static inline void xyz_flow_activate(xyz_flow_t *flow)
{
    if (XYZ_UNLIKELY(!flow->is_active)) {
        flow->is_active = true;
        xyz_helper_arm(flow->flows->engine);
        xyz_queue_push(&flow->flows->active, &flow->active);
    }
}

static inline bool xyz_flow_should_spill(const xyz_flow_t *flow)
{
    return flow->pooled != 0 && flow->flows->free_count <= flow->flows->buffers * 3 / 4;
}

static inline unsigned xyz_flow_unacked(const xyz_flow_t *flow)
{
    return flow->next - flow->acked;
}

static inline bool xyz_flow_may_have_lost(const xyz_flow_t *flow)
{
    return !flow->card_resends || flow->doubted_until - flow->acked - 1 < xyz_flow_unacked(flow);
}

static inline bool xyz_flow_is_blocked(const xyz_flow_t *flow)
{
    return flow->refusals != 0 && flow->blocked_at == flow->acked;
}

static inline bool xyz_flow_owes_ack(const xyz_flow_t *flow)
{
    return !flow->closed && (flow->announced != flow->expected || flow->ack_now);
}

#endif
