/* The header of every packet between nodes, and the sizes of the buffers that hold them. */
#ifndef XYZ_VERBS_DEVICE_PACKET_H
#define XYZ_VERBS_DEVICE_PACKET_H

#include "engine/core/wire.h"

#define XYZ_FLOW_FRAGMENT (8 * XYZ_KIB)
#define XYZ_PACKET_SIZE (XYZ_FLOW_FRAGMENT + 128) /* with room for our header and a user's */
#define XYZ_PACKET_BUFFER (XYZ_PACKET_SIZE + 64)
#define XYZ_SEQUENCE_MASK 0xffffffU

enum {
    XYZ_PACKET_DATA = 1 << 0,    /* numbered; without it, a lone acknowledgement */
    XYZ_PACKET_MORE = 1 << 1,    /* the message goes on in the next packet */
    XYZ_PACKET_ACK_NOW = 1 << 2, /* the sender has used half of its window, or is waiting */
    XYZ_PACKET_GOODBYE = 1 << 3, /* the sender has finished and wants nothing more */
    XYZ_PACKET_SEGMENT = 1 << 4, /* part of a packet that is too long for a datagram */
    XYZ_PACKET_WAKES = 1 << 5,   /* it is solicited, which wakes the receiver's helper thread */
};

/* The kinds of lone acknowledgement. */
enum {
    XYZ_ACK_PLAIN,
    XYZ_ACK_IDLE,    /* sent only because the flow has been quiet */
    XYZ_ACK_REQUEST, /* the sender is blocked; `sequence` is its stamp */
    XYZ_ACK_ANSWER,  /* `sequence` is the request's */
};

typedef struct {
    xyz_name_t source;
    uint64_t sequence : 24; /* the low bits, here and in ack */
    uint64_t flags : 6;
    uint64_t kind : 10;
    uint64_t ack : 24; /* the next sequence that the sender expects */
} xyz_packet_t;
XYZ_WIRE_SIZE(xyz_packet_t, 16);

typedef struct {
    uint64_t key;   /* the receiver's, so that its queue pair's last owner's packets are dropped */
    uint64_t early; /* see xyz_flow_early_bits */
    xyz_packet_t packet;
} xyz_datagram_t;
XYZ_WIRE_SIZE(xyz_datagram_t, 32);

static inline size_t xyz_datagram_size(unsigned mtu)
{
    return mtu == XYZ_MTU_JUMBO ? offsetof(xyz_datagram_t, packet) + XYZ_PACKET_SIZE
                                : (size_t)128 << mtu;
}

#endif
