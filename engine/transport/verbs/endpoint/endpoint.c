/* A link's life: its ways, its change from one lane to another, and its rest. */
#include "engine/transport/verbs/endpoint/endpoint.h"
#include "engine/base/system.h"

#include <stdlib.h>

typedef struct {
    xyz_node_t node;
    struct ibv_ah *path;
} old_path_t;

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
    xyz_link_t *link = xyz_link_of(flow);
    if (!xyz_link_attach(link) && link->watch.next_call == 0 && !flow->closed) {
        xyz_watch_call(link, xyz_milliseconds());
    }
}

static const xyz_link_ops_t detached_ops = {
    .room = no_room, .post = post_nowhere, .ack_when_able = seek_lane};

static bool send_detached(xyz_peer_t *peer, xyz_message_t *message)
{
    seek_lane(&xyz_link_wake(xyz_verbs_of(peer->engine->verbs), peer)->flow);
    return xyz_flow_send(peer, message);
}

static void use_ops(xyz_link_t *link, const xyz_link_ops_t *ops)
{
    xyz_flow_t *flow = &link->flow;
    flow->link = ops;
    flow->is_plain = ops == &xyz_connected_ops && !flow->closed && !flow->is_leaving;
    if (!link->is_for_acks) {
        flow->peer->send = ops == &detached_ops        ? send_detached
                           : ops == &xyz_connected_ops ? xyz_connected_send
                                                       : xyz_flow_send;
    }
}

/* The counters of peers and of bytes each follow the order of the transports' bits. */
static size_t place_of(unsigned transport)
{
    return (size_t)__builtin_ctz(transport / XYZ_TRANSPORT_SRQ);
}

static void count_bytes_as(xyz_link_t *link, unsigned transport)
{
    xyz_counters_t *all = &link->verbs->engine->counters;
    link->transport = transport;
    link->flow.bytes = (uint64_t *[]){&all->srq_bytes, &all->rc_bytes, &all->xrc_bytes,
                                      &all->ud_bytes}[place_of(transport)];
}

void xyz_link_set_transport(xyz_link_t *link, unsigned transport, const char *reason)
{
    static const char *const names[] = {XYZ_TRANSPORT_NAMES};
    xyz_counters_t *all = &link->verbs->engine->counters;
    uint64_t *peers[] = {&all->srq_peers, &all->rc_peers, &all->xrc_peers, &all->ud_peers};
    if (transport == link->transport) {
        return;
    }
    if (link->transport != 0) {
        --*peers[place_of(link->transport)];
    }
    ++*peers[place_of(transport)];
    all->promotions += link->transport == XYZ_TRANSPORT_UD;
    xyz_note_choice(link->verbs->engine, names[1 + place_of(transport)], reason, 1);
    count_bytes_as(link, transport);
}

static bool load_ways(xyz_link_t *link, xyz_name_t name, const xyz_address_t *address)
{
    xyz_verbs_t *verbs = link->verbs;
    xyz_network_t *network = &verbs->network;
    xyz_route_t routes[XYZ_ROUTES];
    link->way_count = (unsigned)xyz_choose_routes(network->name, network->address, name,
                                                  &address->network, routes);
    if (link->way_count == 0) {
        return false;
    }
    link->ways = xyz_alloc_zeros(verbs->engine, link->way_count * sizeof(*link->ways));
    link->piece = xyz_min(network->budget.piece, address->network.piece);
    link->kernel = address->network.kernel;
    link->mtu = IBV_MTU_4096;
    for (size_t i = 0; i < link->way_count; i++) {
        const xyz_route_t *route = &routes[i];
        const xyz_rail_t *rail = xyz_route_rail(network, route);
        xyz_way_t *way = &link->ways[i];
        *way = (xyz_way_t){.route = *route,
                           .link = link,
                           .plan = xyz_choose_lane(
                               rail->address->transports & route->rail.transports, &network->shape,
                               rail->shared.srq != NULL ? UINT32_MAX : rail->buffers.rc_limit)};
        if (way->plan.starts_on_datagrams && way->plan.connected != 0 &&
            !xyz_same_job(name, network->name)) {
            way->plan.starts_on_datagrams = false;
            way->plan.reason = "it is of another job";
        }
        way->cable_key = xyz_cable_key(route, way->plan.connected);
        way->is_trusted =
            link->way_count == 1 ||
            (verbs->gids[route->here] == XYZ_WORKS &&
             xyz_gids_are_neighbours(&network->address->gids[route->here], &route->gid));
        link->mtu = (uint8_t)xyz_min(link->mtu, xyz_min(rail->address->mtu, route->rail.mtu));
    }
    return true;
}

xyz_way_t *xyz_link_way(xyz_link_t *link)
{
    xyz_address_t address;
    const xyz_peer_t *peer = link->flow.peer;
    if (link->ways == NULL &&
        !(xyz_peer_address(peer, &address) && load_ways(link, peer->name, &address) &&
          link->way < link->way_count)) {
        xyz_peer_fail_unreachable(peer);
    }
    return &link->ways[link->way];
}

xyz_link_t *xyz_link_create(xyz_verbs_t *verbs, xyz_peer_t *peer, const xyz_address_t *address,
                            bool is_for_acks)
{
    xyz_link_t *link = xyz_alloc_zeros(verbs->engine, sizeof(*link));
    link->verbs = verbs;
    link->is_for_acks = is_for_acks;
    if (!load_ways(link, peer->name, address)) {
        free(link);
        return NULL;
    }
    /* Of the best ways, the first whose port did not let the last peer down. */
    for (unsigned i = link->way_count; i-- != 0;) {
        const xyz_way_t *way = &link->ways[i];
        if (verbs->gids[way->route.here] != XYZ_DOUBTFUL &&
            way->route.rail.software == link->ways[0].route.rail.software &&
            xyz_way_rail(way)->port.software == xyz_way_rail(&link->ways[0])->port.software) {
            link->way = i;
        }
    }
    const xyz_lane_plan_t *plan = &link->ways[link->way].plan;
    xyz_flow_open(&link->flow, &verbs->flows, peer, 0, 0);
    xyz_link_set_transport(link, plan->starts_on_datagrams ? XYZ_TRANSPORT_UD : plan->connected,
                           plan->reason);
    use_ops(link, &detached_ops);
    return link;
}

/* A send that names it may still be in the card's queue. */
static void retire_path(xyz_link_t *link)
{
    if (link->path != NULL) {
        old_path_t *old = xyz_alloc(link->verbs->engine, sizeof(*old));
        old->path = link->path;
        xyz_queue_push(&link->verbs->old_paths, &old->node);
        link->path = NULL;
    }
}

static void destroy(xyz_link_t *link)
{
    retire_path(link);
    xyz_flow_close(&link->flow);
    free(link->segments);
    free(link->ways);
    free(link);
}

void xyz_links_close(xyz_verbs_t *verbs)
{
    const xyz_map_t *peers = &verbs->engine->peers;
    for (size_t i = 0; i < peers->size; i++) {
        xyz_link_t *link = peers->cells[i] != NULL ? xyz_link_wake(verbs, peers->cells[i]) : NULL;
        verbs->flows.active.first = NULL;
        if (link != NULL) {
            destroy(link);
        }
    }
    while (verbs->old_paths.first != NULL) {
        old_path_t *old = (old_path_t *)xyz_queue_pop(&verbs->old_paths);
        ibv_destroy_ah(old->path);
        free(old);
    }
}

static void use_datagrams(xyz_link_t *link)
{
    link->rail->is_used = true;
    link->flow.payload = (uint32_t)xyz_datagram_payload(link->mtu);
    use_ops(link, &xyz_datagram_ops);
}

void xyz_link_rest(xyz_link_t *link)
{
    const xyz_flow_t *flow = &link->flow;
    flow->peer->rest = (xyz_rest_t){link->path,
                                    link->key,
                                    link->qp,
                                    flow->next,
                                    flow->expected,
                                    link->way,
                                    link->rail->index,
                                    link->mtu,
                                    (uint8_t)xyz_min(link->talk, UINT8_MAX),
                                    (uint8_t)flow->patience};
    flow->peer->send = send_detached;
    link->path = NULL;
    for (unsigned i = 0; link->ways != NULL && i < link->way_count; i++) {
        if (link->ways[i].cable != NULL) {
            xyz_queue_remove(&link->ways[i].cable->ways, &link->ways[i].node);
        }
    }
    destroy(link);
}

xyz_link_t *xyz_link_wake(xyz_verbs_t *verbs, xyz_peer_t *peer)
{
    const xyz_rest_t *rest = &peer->rest;
    if (peer->flow != NULL || rest->path == NULL) {
        return peer->flow != NULL ? xyz_link_of(peer->flow) : NULL;
    }
    xyz_link_t *link = xyz_alloc(verbs->engine, sizeof(*link));
    *link = (xyz_link_t){.verbs = verbs,
                         .path = rest->path,
                         .rail = &verbs->network.rails[rest->rail],
                         .key = rest->key,
                         .qp = rest->qp,
                         .mtu = rest->mtu,
                         .talk = rest->talk,
                         .way = rest->way,
                         .watch = {.progress = rest->next, .heard = rest->expected}};
    xyz_flow_open(&link->flow, &verbs->flows, peer, rest->next, rest->expected);
    link->flow.patience = rest->patience;
    peer->rest.path = NULL;
    count_bytes_as(link, XYZ_TRANSPORT_UD);
    use_datagrams(link);
    xyz_flow_activate(&link->flow);
    return link;
}

xyz_link_t *xyz_link_meet(xyz_verbs_t *verbs, xyz_peer_t *peer)
{
    xyz_address_t address;
    xyz_link_t *link = xyz_link_wake(verbs, peer);
    if (link == NULL && xyz_peer_address(peer, &address)) {
        link = xyz_link_create(verbs, peer, &address, true);
    }
    if (link == NULL) {
        xyz_peer_fail_unreachable(peer);
    }
    return link;
}

/* Sends what has waited for a lane. */
static void resume(xyz_link_t *link)
{
    link->refusal = 0;
    xyz_flow_pump(&link->flow);
    if (link->flow.ack_now && !link->flow.closed) {
        xyz_flow_send_ack(&link->flow, 0);
    }
}

/* Datagrams that are still on their way are sent again, so the order holds. */
static void use_connection(xyz_link_t *link, xyz_way_t *way, xyz_connection_t *connection)
{
    xyz_flow_t *flow = &link->flow;
    bool is_promoted = link->transport == XYZ_TRANSPORT_UD;
    if (is_promoted) {
        xyz_flow_rewind(flow);
    }
    xyz_link_set_transport(link, way->plan.connected,
                           !is_promoted ? "its lane has moved to another kind of port"
                           : link->talk >= XYZ_TALKATIVE ? "promoted for talking much"
                                                         : "promoted by the peer");
    link->way = (unsigned)(way - link->ways);
    link->connection = connection;
    link->srq = way->route.rail.srq;
    link->last_posted = connection->completed;
    flow->payload = XYZ_PACKET_SIZE - sizeof(xyz_packet_t);
    flow->limit = link->transport == XYZ_TRANSPORT_RC
                      ? (uint32_t)xyz_min(connection->rail->address->window, way->route.rail.window)
                      : XYZ_FLOW_WINDOW;
    if (xyz_flow_unacked(flow) == 0) {
        link->watch.fruitless = 0;
    }
    use_ops(link, &xyz_connected_ops);
    resume(link);
}

static bool open_path(xyz_link_t *link)
{
    xyz_way_t *way = xyz_link_way(link);
    xyz_rail_t *rail = xyz_way_rail(way);
    if (!(rail->address->transports & way->route.rail.transports & XYZ_TRANSPORT_UD)) {
        xyz_flow_rewind(&link->flow);
        xyz_link_set_transport(link, way->plan.connected,
                               "its lane has moved to another kind of port");
        return false;
    }
    link->path = way->is_trusted && !rail->has_failed
                     ? xyz_route_handle(&link->verbs->network, &way->route)
                     : NULL;
    way->is_trusted = link->path != NULL;
    if (link->path != NULL) {
        link->rail = rail;
        link->key = way->route.key;
        link->qp = way->route.rail.datagram_qp;
        use_datagrams(link);
        resume(link);
    }
    return link->path != NULL;
}

bool xyz_link_attach(xyz_link_t *link)
{
    if (link->connection != NULL || link->stopping != NULL || link->is_benched) {
        return link->connection != NULL;
    }
    for (unsigned i = 0; link->ways != NULL && i < link->way_count; i++) {
        xyz_way_t *way = &link->ways[(link->way + i) % link->way_count];
        xyz_connection_t *connection = xyz_way_connection(way);
        if (connection != NULL) {
            use_connection(link, way, connection);
            return link->connection != NULL;
        }
    }
    if (link->flow.link == &xyz_datagram_ops && link->rail->has_failed) {
        xyz_link_detach(link);
    }
    return link->transport == XYZ_TRANSPORT_UD && (link->path != NULL || open_path(link));
}

void xyz_link_detach(xyz_link_t *link)
{
    if (link->connection != NULL) {
        link->stopping = link->connection;
        link->connection = NULL;
    }
    retire_path(link);
    use_ops(link, &detached_ops);
    link->watch.next_call = 0;
    link->watch.pause = 0;
    xyz_flow_activate(&link->flow);
}

void xyz_verbs_path(xyz_peer_t *peer, char transport[XYZ_TRANSPORTS_TEXT], char here[XYZ_PORT_TEXT],
                    char there[XYZ_PORT_TEXT])
{
    xyz_link_t *link =
        peer->engine->verbs != NULL ? xyz_link_wake(xyz_verbs_of(peer->engine->verbs), peer) : NULL;
    if (link == NULL) {
        return;
    }
    const xyz_way_t *way = xyz_link_way(link);
    const xyz_rail_t *rail = xyz_way_rail(way);
    xyz_transports_text(link->transport, transport);
    xyz_describe_port(rail->port.device, rail->port.port,
                      &rail->network->address->gids[way->route.here], here);
    xyz_describe_port(way->route.rail.device, way->route.rail.port, &way->route.gid, there);
}

void xyz_link_fail(xyz_link_t *link, const char *topic, const char *detail)
{
    char transport[XYZ_TRANSPORTS_TEXT];
    char here[XYZ_PORT_TEXT];
    char there[XYZ_PORT_TEXT];
    xyz_verbs_path(link->flow.peer, transport, here, there);
    xyz_peer_fail_between(link->flow.peer, topic, detail, here, there);
}
