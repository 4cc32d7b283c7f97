/* The broadcast protocol's messages and private state, shared by its files. */
#ifndef XYZ_BROADCAST_STATE_H
#define XYZ_BROADCAST_STATE_H

#include "engine/protocol/broadcast/broadcast.h"

enum {
    XYZ_KIND_BCAST_ASK = XYZ_FIRST_KIND(XYZ_PART_BROADCAST), /* to be told of the next */
    XYZ_KIND_BCAST_SENT,                                     /* all before that sequence */
    XYZ_KIND_BCAST_MISSING,
    XYZ_KIND_BCAST_PACKET,
    XYZ_KIND_BCAST_CLOSED,
};

#define XYZ_PROBE_BIT ((uint64_t)1 << 63) /* in a sequence; the rest is the sender's name */

/* The head of every message and packet. */
typedef struct {
    uint64_t key;
    uint64_t sequence;
} xyz_bcast_head_t;
XYZ_WIRE_SIZE(xyz_bcast_head_t, 16);

typedef struct {
    size_t length; /* with the head; 0 while it is empty */
    xyz_bcast_head_t head;
    char data[4 * XYZ_KIB - sizeof(xyz_bcast_head_t)];
} xyz_bcast_slot_t;

struct xyz_channel {
    uint64_t key;
    xyz_engine_t *engine;
    xyz_group_t *group; /* NULL once it is closed */
    size_t payload;
    bool has_heard;
    uint64_t next; /* the sequence of the next broadcast's first packet */

    /* As a root. */
    bool has_sent;
    unsigned others_open;
    xyz_queue_t askers;

    /* As a receiver. */
    xyz_map_t roots; /* the names of those that it has received from */
    enum { XYZ_NOT_WAITING, XYZ_WAITING, XYZ_HAS_ASKED, XYZ_IS_SENT, XYZ_HAS_REQUESTED } wait;
    uint64_t wait_since; /* in nanoseconds */
    uint64_t wait_end;   /* the sequence after the broadcast's last */

    xyz_bcast_slot_t slots[XYZ_GROUP_PACKETS]; /* by sequence */
};

typedef struct {
    xyz_part_t part;
    xyz_map_t channels;
    unsigned open;
} xyz_broadcasts_t;

static inline xyz_broadcasts_t *xyz_broadcasts_of(const xyz_engine_t *engine)
{
    return XYZ_OWNER(engine->parts[XYZ_PART_BROADCAST], xyz_broadcasts_t, part);
}

/* packets.c. Takes any message but CLOSED, for a channel that is there. */
void xyz_channel_take(xyz_channel_t *channel, xyz_peer_t *peer, unsigned kind, const void *data,
                      size_t length);

#endif
