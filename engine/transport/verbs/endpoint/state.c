/* The one place where an endpoint changes its state, and with that, its way of sending. */
#include "engine/transport/verbs/endpoint/endpoint.h"

#define TO(state) (1U << XYZ_##state)

__attribute__((unused)) static const unsigned successors[] = {
    [XYZ_UNCONNECTED] = TO(DATAGRAMS) | TO(CONNECTED) | TO(ENDED),
    [XYZ_DATAGRAMS] = TO(CONNECTED) | TO(UNCONNECTED) | TO(PARKED) | TO(ENDED),
    [XYZ_CONNECTED] = TO(DRAINING) | TO(ENDED), /* the second leaves a shared connection */
    [XYZ_DRAINING] = TO(UNCONNECTED) | TO(BLOCKED) | TO(ENDED),
    [XYZ_BLOCKED] = TO(UNCONNECTED) | TO(ENDED),
    [XYZ_PARKED] = TO(DATAGRAMS),
    [XYZ_ENDED] = 0,
};

static unsigned no_room(xyz_flow_t *flow)
{
    (void)flow;
    return 0;
}

/* The rest of a message whose connection has just broken; it is kept, and will be resent. */
static void post_nowhere(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length)
{
    (void)flow, (void)packet, (void)length;
}

static void seek_lane(xyz_flow_t *flow)
{
    xyz_endpoint_of(flow)->all->seek_lane(xyz_endpoint_of(flow));
}

static const xyz_flow_ops_t no_lane_ops = {
    .room = no_room, .post = post_nowhere, .ack_when_able = seek_lane};

static bool send_on_lane(xyz_peer_t *peer, xyz_message_t *message)
{
    return xyz_flow_send(&((xyz_endpoint_t *)peer->state[XYZ_PART_VERBS])->flow, message);
}

static bool send_with_no_lane(xyz_peer_t *peer, xyz_message_t *message)
{
    xyz_endpoint_t *endpoint = xyz_endpoint_wake(peer);
    endpoint->all->seek_lane(endpoint);
    return xyz_flow_send(&endpoint->flow, message);
}

/* The counters of peers and of bytes each follow the order of the transports' bits. */
static size_t place_of(unsigned transport)
{
    return (size_t)__builtin_ctz(transport / XYZ_TRANSPORT_SRQ);
}

static uint64_t *bytes_of(const xyz_endpoint_t *endpoint, unsigned transport)
{
    xyz_counters_t *all = &endpoint->all->part.engine->counters;
    uint64_t *bytes[] = {&all->srq_bytes, &all->rc_bytes, &all->xrc_bytes, &all->ud_bytes,
                         &all->srd_bytes};
    return bytes[place_of(transport)];
}

static void choose_ops(xyz_endpoint_t *endpoint)
{
    xyz_flow_t *flow = &endpoint->flow;
    bool (*send)(xyz_peer_t *, xyz_message_t *) = send_with_no_lane;
    flow->ops = &no_lane_ops;
    flow->is_plain = flow->card_resends = false;
    flow->bytes = bytes_of(endpoint, endpoint->transport);
    if (endpoint->state == XYZ_CONNECTED) {
        flow->ops = &xyz_connected_ops;
        flow->is_plain = !flow->closed && !flow->is_leaving;
        flow->payload = XYZ_PACKET_SIZE - sizeof(xyz_packet_t);
        send = XYZ_FAST_PATHS ? xyz_connected_send_fast : send_on_lane;
    } else if (endpoint->state == XYZ_DATAGRAMS) {
        flow->ops = &xyz_datagram_ops;
        flow->payload = (uint32_t)(xyz_datagram_size(endpoint->mtu) - sizeof(xyz_datagram_t));
        flow->card_resends = endpoint->rail->datagrams.is_srd;
        flow->bytes =
            bytes_of(endpoint, endpoint->rail->address->transports & XYZ_TRANSPORTS_DATAGRAM);
        endpoint->rail->is_used = true;
        send = send_on_lane;
    }
    if (!endpoint->is_for_acks && !flow->peer->has_ended && !flow->peer->has_left) {
        flow->peer->send = send;
        flow->peer->takes_words = XYZ_FAST_PATHS && endpoint->state == XYZ_CONNECTED &&
                                  endpoint->connection->rail->inline_max >= XYZ_WORD_PACKET_MAX;
    }
}

void xyz_endpoint_enter(xyz_endpoint_t *endpoint, xyz_endpoint_state_t state, const char *cause)
{
    assert(endpoint->flow.ops == NULL || (successors[endpoint->state] >> state & 1));
    if (state != XYZ_DATAGRAMS && state != XYZ_PARKED) {
        endpoint->destination = NULL;
    }
    if (state != XYZ_CONNECTED && state != XYZ_DRAINING) {
        endpoint->connection = NULL;
    }
    endpoint->state = state;
    assert((endpoint->connection != NULL) == (state == XYZ_CONNECTED || state == XYZ_DRAINING));
    assert((endpoint->destination != NULL) == (state == XYZ_DATAGRAMS || state == XYZ_PARKED));
    choose_ops(endpoint);
    xyz_endpoint_note(endpoint, cause);
}

void xyz_endpoint_enter_ended(xyz_endpoint_t *endpoint)
{
    xyz_endpoint_enter(endpoint, XYZ_ENDED,
                       endpoint->flow.peer->has_ended ? "the peer is lost" : "the peer has left");
    xyz_flow_acknowledged(&endpoint->flow, endpoint->flow.next);
}

void xyz_endpoint_set_transport(xyz_endpoint_t *endpoint, unsigned transport, const char *reason)
{
    static const char *const names[] = {XYZ_TRANSPORT_NAMES};
    xyz_engine_t *engine = endpoint->all->part.engine;
    xyz_counters_t *all = &engine->counters;
    uint64_t *peers[] = {&all->srq_peers, &all->rc_peers, &all->xrc_peers, &all->ud_peers,
                         &all->srd_peers};
    const char *name = names[1 + place_of(transport)];
    char rank[XYZ_RANK_TEXT];
    if (transport == endpoint->transport) {
        return;
    }
    if (endpoint->transport != 0) {
        --*peers[place_of(endpoint->transport)];
    }
    ++*peers[place_of(transport)];
    all->promotions +=
        !xyz_endpoint_wants_connection(endpoint) && !(transport & XYZ_TRANSPORTS_DATAGRAM);
    endpoint->transport = transport;
    xyz_note_choice(engine, name, reason, 1);
    XYZ_LOG(engine, XYZ_LOG_PEERS, "rank %s is reached by %s: %s",
            xyz_peer_text(endpoint->flow.peer, rank), name, reason);
}
