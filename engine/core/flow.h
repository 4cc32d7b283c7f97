/* Order and acknowledgement for lanes that cross a network. A flow cuts messages into numbered
 * packets, keeps each in a slot of a shared pool until the peer acknowledges it, and puts messages
 * together again. The link below only has to post and receive packets. */
#ifndef XYZ_FLOW_H
#define XYZ_FLOW_H

#include "engine/core/lane.h"

#define XYZ_FLOW_WINDOW 64 /* unacknowledged packets to one peer */
#define XYZ_FLOW_FRAGMENT (8 * XYZ_KIB)
#define XYZ_PACKET_SIZE (XYZ_FLOW_FRAGMENT + 128) /* with room for our header and a user's */
#define XYZ_FLOW_MIN_SLOTS 32

enum {
    XYZ_PACKET_DATA = 1 << 0,    /* numbered; without it, a lone acknowledgement */
    XYZ_PACKET_MORE = 1 << 1,    /* the message goes on in the next packet */
    XYZ_PACKET_ACK_NOW = 1 << 2, /* the sender has used half of its window */
    XYZ_PACKET_GOODBYE = 1 << 3, /* the sender has finished and wants nothing more */
    XYZ_PACKET_CONFIRM = 1 << 4, /* to the link: report when all up to here has left */
};

typedef struct {
    xyz_name_t source;
    uint16_t sequence; /* the low bits, here and in ack: a window is far shorter */
    uint16_t ack;      /* the next sequence that the sender expects */
    uint16_t kind;
    uint8_t epoch; /* of the connection; packets from another are dropped */
    uint8_t flags;
} xyz_packet_t;

typedef struct xyz_flow xyz_flow_t;

typedef struct {
    /* Whether that many packets can be posted now. Starts connecting if need be. */
    bool (*ready)(xyz_flow_t *flow, unsigned packets);
    /* Data packets lie in the pool. A lone header does not, and must be copied at once. */
    void (*post)(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length);
    /* Called now and then while packets have long been unacknowledged. */
    void (*stalled)(xyz_flow_t *flow);
} xyz_link_ops_t;

/* What the flows over one device share. */
typedef struct {
    xyz_engine_t *engine;
    const xyz_link_ops_t *link;
    xyz_packet_t **free_slots;
    unsigned free_count;
    unsigned slots;
    xyz_queue_t active; /* flows that owe or await an acknowledgement */
    uint64_t last_tick;
    char *staging; /* for a message of several packets that must be packed */
} xyz_flows_t;

struct xyz_flow {
    xyz_flows_t *shared;
    xyz_peer_t *peer;
    uint32_t next;             /* sequence of the next packet out */
    uint32_t acked;            /* everything before this has arrived */
    uint32_t spilled;          /* packets from `acked` up to here are on the heap */
    uint32_t asked;            /* we have asked for an acknowledgement up to this */
    _Atomic uint32_t expected; /* sequence of the next packet in; any thread may read it */
    uint32_t announced;        /* the last value of `expected` that the peer was sent */
    uint16_t quiet_ticks;      /* since a packet last came in */
    uint16_t stalled_ticks;    /* since `acked` last moved */
    uint8_t epoch;
    bool ack_now;
    bool closed; /* the peer said goodbye */
    bool is_active;
    xyz_node_t active;
    char *assembly; /* the message whose packets are coming in */
    size_t assembled;
    xyz_packet_t *kept[XYZ_FLOW_WINDOW]; /* by sequence */
    uint16_t lengths[XYZ_FLOW_WINDOW];
};

/* `pool` holds `slots` packets of XYZ_PACKET_SIZE. */
void xyz_flows_open(xyz_flows_t *flows, xyz_engine_t *engine, const xyz_link_ops_t *link,
                    char *pool, unsigned slots);
void xyz_flows_close(xyz_flows_t *flows);

/* Acknowledges for idle lanes and notices stalled ones. Call it often while any flow is active. */
void xyz_flows_tick(xyz_flows_t *flows, uint64_t milliseconds);

/* The flow starts as all zeros. */
void xyz_flow_open(xyz_flow_t *flow, xyz_flows_t *flows, xyz_peer_t *peer);
void xyz_flow_close(xyz_flow_t *flow);

/* The lane's send function. */
bool xyz_flow_send(xyz_peer_t *peer, xyz_message_t *message);

/* Takes a packet of at least a header's length. */
void xyz_flow_receive(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length);

/* Takes an acknowledgement, from a packet or from a probe's answer. Old ones are ignored. */
void xyz_flow_acknowledged(xyz_flow_t *flow, uint32_t ack);

/* Moves the flow's packets to the heap, so that ranks which compute cannot keep the pool from the
 * others. The device must be done with reading them. */
void xyz_flow_spill(xyz_flow_t *flow);

static inline bool xyz_flow_should_spill(const xyz_flow_t *flow)
{
    return flow->spilled != flow->next && flow->shared->free_count <= flow->shared->slots * 3 / 4;
}

/* Sends a lone acknowledgement, if the link has room. */
bool xyz_flow_send_ack(xyz_flow_t *flow, unsigned flags);

static inline unsigned xyz_flow_unacked(const xyz_flow_t *flow)
{
    return flow->next - flow->acked;
}

static inline bool xyz_flow_owes_ack(const xyz_flow_t *flow)
{
    return !flow->closed &&
           flow->announced != atomic_load_explicit(&flow->expected, memory_order_relaxed);
}

#endif
