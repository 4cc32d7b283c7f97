/* The `ud` and `srd` lanes: one queue pair on each rail, for any number of peers. */
#include "engine/base/system.h"
#include "engine/transport/verbs/endpoint/endpoint.h"

#include <stdlib.h>

/* A packet that was cut for a connection keeps its number and its length when the lane falls back
 * to datagrams. It then goes in segments, each with its header and this. */
typedef struct {
    uint16_t offset;
    uint16_t length; /* of the whole payload */
    uint16_t index;
    uint16_t count;
} segment_t;
XYZ_WIRE_SIZE(segment_t, 8);

#define SEGMENTS_MAX 64

typedef struct xyz_segments {
    uint64_t missing; /* a bit for each */
    segment_t first;
    xyz_packet_t packet;
    char payload[];
} xyz_segments_t;

_Static_assert((256 - sizeof(xyz_datagram_t) - sizeof(segment_t)) * SEGMENTS_MAX >= XYZ_PACKET_SIZE,
               "the longest packet must fit the smallest MTU's segments");

/* Its address handle may have made room for another. */
static unsigned room(xyz_flow_t *flow)
{
    xyz_endpoint_t *endpoint = xyz_endpoint_of(flow);
    if (XYZ_UNLIKELY(endpoint->destination->ah == NULL) &&
        xyz_endpoint_path(endpoint)->is_trusted) {
        xyz_path_resolve(xyz_endpoint_path(endpoint));
    }
    return endpoint->destination->ah != NULL ? xyz_ud_qp_room(&endpoint->rail->datagrams) : 0;
}

/* A completion does not say whose send has failed, so every flow then minds its own packets. */
void xyz_datagram_tick(xyz_endpoint_t *endpoint)
{
    if (endpoint->failures != endpoint->rail->datagrams.failures) {
        endpoint->failures = endpoint->rail->datagrams.failures;
        endpoint->flow.doubted_until = endpoint->flow.next;
    }
}

/* Returns where the packet goes. */
static char *begin_datagram(xyz_endpoint_t *endpoint)
{
    char *buffer = xyz_ud_qp_buffer(&endpoint->rail->datagrams);
    uint64_t head[] = {endpoint->key, xyz_flow_early_bits(&endpoint->flow)};
    memcpy(buffer, head, sizeof(head));
    return buffer + sizeof(head);
}

static void send_datagram(xyz_endpoint_t *endpoint, size_t length, bool wakes)
{
    xyz_counters_t *counters = &endpoint->all->part.engine->counters;
    counters->work_requests++;
    counters->signalled_requests +=
        xyz_ud_qp_send(&endpoint->rail->datagrams, endpoint->destination->ah, endpoint->qp,
                       offsetof(xyz_datagram_t, packet) + length, wakes);
}

static void post(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length)
{
    xyz_copy(begin_datagram(xyz_endpoint_of(flow)), packet, length);
    send_datagram(xyz_endpoint_of(flow), length, packet->flags & XYZ_PACKET_WAKES);
}

/* Either side may lack buffers for the last ones, so each journey starts at another segment. */
XYZ_RARE static void post_segments(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length)
{
    size_t size = flow->payload - sizeof(segment_t);
    size_t count = xyz_divide_up(length, size);
    size_t first = xyz_random() % count;
    xyz_packet_t header = *packet;
    header.flags |= XYZ_PACKET_SEGMENT;
    for (size_t sent = 0; sent < count && room(flow) != 0; sent++) {
        size_t index = (first + sent) % count;
        size_t part = xyz_min(size, length - index * size);
        segment_t segment = {(uint16_t)(index * size), (uint16_t)length, (uint16_t)index,
                             (uint16_t)count};
        char *to = mempcpy(begin_datagram(xyz_endpoint_of(flow)), &header, sizeof(header));
        to = mempcpy(to, &segment, sizeof(segment));
        memcpy(to, (const char *)(packet + 1) + segment.offset, part);
        send_datagram(xyz_endpoint_of(flow), sizeof(header) + sizeof(segment) + part, false);
    }
}

static bool post_copy(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length)
{
    xyz_endpoint_of(flow)->talk +=
        !(packet->flags & XYZ_PACKET_ACK_NOW); /* so resends do not count */
    if (XYZ_LIKELY(length - sizeof(*packet) <= flow->payload)) {
        post(flow, packet, length);
    } else {
        post_segments(flow, packet, length - sizeof(*packet));
    }
    return true;
}

const xyz_flow_ops_t xyz_datagram_ops = {
    .room = room, .post = post, .post_copy = post_copy, .is_lossy = true};

/* One packet is put together at a time; one that is displaced counts as lost. */
XYZ_RARE static void take_segment(xyz_endpoint_t *endpoint, const xyz_packet_t *packet,
                                  size_t length)
{
    xyz_segments_t *whole = endpoint->segments;
    segment_t segment;
    size_t part = xyz_message_head(endpoint->flow.peer, &segment, sizeof(segment), packet + 1,
                                   length - sizeof(*packet));
    if (segment.index >= segment.count || segment.count > SEGMENTS_MAX ||
        segment.length > XYZ_PACKET_SIZE - sizeof(*packet) ||
        !xyz_within(segment.offset, part, 0, segment.length)) {
        xyz_peer_fail_packet(endpoint->flow.peer, "a segment that does not fit its packet");
    }
    if (whole == NULL || whole->packet.sequence != packet->sequence ||
        whole->first.length != segment.length || whole->first.count != segment.count) {
        free(whole);
        whole = endpoint->segments =
            xyz_alloc(endpoint->all->part.engine, sizeof(*whole) + segment.length);
        whole->missing = UINT64_MAX >> (SEGMENTS_MAX - segment.count);
        whole->first = segment;
    }
    whole->packet = *packet;
    memcpy(whole->payload + segment.offset, (const char *)(packet + 1) + sizeof(segment), part);
    whole->missing &= ~((uint64_t)1 << segment.index);
    if (whole->missing == 0) {
        endpoint->segments = NULL;
        whole->packet.flags &= ~XYZ_PACKET_SEGMENT;
        xyz_flow_receive(&endpoint->flow, &whole->packet, sizeof(*packet) + segment.length);
        free(whole);
    }
}

void xyz_datagram_receive(xyz_endpoint_t *endpoint, const xyz_datagram_t *datagram, size_t length)
{
    length -= offsetof(xyz_datagram_t, packet);
    if (endpoint->state == XYZ_DATAGRAMS) {
        xyz_flow_take_early_bits(&endpoint->flow, &datagram->packet, datagram->early);
    }
    if (XYZ_UNLIKELY(datagram->packet.flags & XYZ_PACKET_SEGMENT)) {
        take_segment(endpoint, &datagram->packet, length);
    } else {
        xyz_flow_receive(&endpoint->flow, &datagram->packet, length);
    }
}
