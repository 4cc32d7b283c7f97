/* An endpoint's life: its paths, its change from one lane to another, and its rest. */
#include "engine/transport/verbs/endpoint/endpoint.h"
#include "engine/base/system.h"

#include <stdlib.h>

typedef struct {
    xyz_node_t node;
    struct ibv_ah *ah;
} old_ah_t;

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
    xyz_endpoint_t *endpoint = xyz_endpoint_of(flow);
    if (!xyz_endpoint_attach(endpoint) && endpoint->watch.next_call == 0 && !flow->closed) {
        xyz_watch_call(endpoint, xyz_milliseconds());
    }
}

static const xyz_flow_ops_t detached_ops = {
    .room = no_room, .post = post_nowhere, .ack_when_able = seek_lane};

static bool send_detached(xyz_peer_t *peer, xyz_message_t *message)
{
    seek_lane(&xyz_endpoint_wake(xyz_verbs_of(peer->engine->verbs), peer)->flow);
    return xyz_flow_send(peer, message);
}

static void use_ops(xyz_endpoint_t *endpoint, const xyz_flow_ops_t *ops)
{
    xyz_flow_t *flow = &endpoint->flow;
    flow->ops = ops;
    flow->is_plain = ops == &xyz_connected_ops && !flow->closed && !flow->is_leaving;
    if (!endpoint->is_for_acks) {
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

static void count_bytes_as(xyz_endpoint_t *endpoint, unsigned transport)
{
    xyz_counters_t *all = &endpoint->verbs->engine->counters;
    endpoint->transport = transport;
    endpoint->flow.bytes = (uint64_t *[]){&all->srq_bytes, &all->rc_bytes, &all->xrc_bytes,
                                          &all->ud_bytes}[place_of(transport)];
}

void xyz_endpoint_set_transport(xyz_endpoint_t *endpoint, unsigned transport, const char *reason)
{
    static const char *const names[] = {XYZ_TRANSPORT_NAMES};
    xyz_counters_t *all = &endpoint->verbs->engine->counters;
    uint64_t *peers[] = {&all->srq_peers, &all->rc_peers, &all->xrc_peers, &all->ud_peers};
    if (transport == endpoint->transport) {
        return;
    }
    if (endpoint->transport != 0) {
        --*peers[place_of(endpoint->transport)];
    }
    ++*peers[place_of(transport)];
    all->promotions += endpoint->transport == XYZ_TRANSPORT_UD;
    xyz_note_choice(endpoint->verbs->engine, names[1 + place_of(transport)], reason, 1);
    count_bytes_as(endpoint, transport);
}

static bool load_paths(xyz_endpoint_t *endpoint, xyz_name_t name, const xyz_address_t *address)
{
    xyz_verbs_t *verbs = endpoint->verbs;
    xyz_network_t *network = &verbs->network;
    xyz_route_t routes[XYZ_ROUTES];
    endpoint->path_count = (unsigned)xyz_choose_routes(network->name, network->address, name,
                                                       &address->network, routes);
    if (endpoint->path_count == 0) {
        return false;
    }
    endpoint->paths =
        xyz_alloc_zeros(verbs->engine, endpoint->path_count * sizeof(*endpoint->paths));
    endpoint->piece = xyz_min(network->budget.piece, address->network.piece);
    endpoint->kernel = address->network.kernel;
    endpoint->mtu = IBV_MTU_4096;
    for (size_t i = 0; i < endpoint->path_count; i++) {
        const xyz_route_t *route = &routes[i];
        const xyz_rail_t *rail = xyz_route_rail(network, route);
        xyz_path_t *path = &endpoint->paths[i];
        *path =
            (xyz_path_t){.route = *route,
                         .endpoint = endpoint,
                         .plan = xyz_choose_lane(
                             rail->address->transports & route->rail.transports, &network->shape,
                             rail->srq_pool.srq != NULL ? UINT32_MAX : rail->buffers.rc_limit)};
        if (path->plan.starts_on_datagrams && path->plan.connected != 0 &&
            !xyz_same_job(name, network->name)) {
            path->plan.starts_on_datagrams = false;
            path->plan.reason = "it is of another job";
        }
        path->slot_key = xyz_slot_key(route, path->plan.connected);
        path->is_trusted =
            endpoint->path_count == 1 ||
            (verbs->gids[route->here] == XYZ_WORKS &&
             xyz_gids_are_neighbours(&network->address->gids[route->here], &route->gid));
        endpoint->mtu =
            (uint8_t)xyz_min(endpoint->mtu, xyz_min(rail->address->mtu, route->rail.mtu));
    }
    return true;
}

xyz_path_t *xyz_endpoint_path(xyz_endpoint_t *endpoint)
{
    xyz_address_t address;
    const xyz_peer_t *peer = endpoint->flow.peer;
    if (endpoint->paths == NULL &&
        !(xyz_peer_address(peer, &address) && load_paths(endpoint, peer->name, &address) &&
          endpoint->path < endpoint->path_count)) {
        xyz_peer_fail_unreachable(peer);
    }
    return &endpoint->paths[endpoint->path];
}

xyz_endpoint_t *xyz_endpoint_create(xyz_verbs_t *verbs, xyz_peer_t *peer,
                                    const xyz_address_t *address, bool is_for_acks)
{
    xyz_endpoint_t *endpoint = xyz_alloc_zeros(verbs->engine, sizeof(*endpoint));
    endpoint->verbs = verbs;
    endpoint->is_for_acks = is_for_acks;
    if (!load_paths(endpoint, peer->name, address)) {
        free(endpoint);
        return NULL;
    }
    /* Of the best paths, the first whose port did not let the last peer down. */
    for (unsigned i = endpoint->path_count; i-- != 0;) {
        const xyz_path_t *path = &endpoint->paths[i];
        if (verbs->gids[path->route.here] != XYZ_DOUBTFUL &&
            path->route.rail.software == endpoint->paths[0].route.rail.software &&
            xyz_path_rail(path)->port.software ==
                xyz_path_rail(&endpoint->paths[0])->port.software) {
            endpoint->path = i;
        }
    }
    const xyz_lane_plan_t *plan = &endpoint->paths[endpoint->path].plan;
    xyz_flow_open(&endpoint->flow, &verbs->flows, peer, 0, 0);
    xyz_endpoint_set_transport(
        endpoint, plan->starts_on_datagrams ? XYZ_TRANSPORT_UD : plan->connected, plan->reason);
    use_ops(endpoint, &detached_ops);
    return endpoint;
}

/* A send that names it may still be in the card's queue. */
static void retire_ah(xyz_endpoint_t *endpoint)
{
    if (endpoint->ah != NULL) {
        old_ah_t *old = xyz_alloc(endpoint->verbs->engine, sizeof(*old));
        old->ah = endpoint->ah;
        xyz_queue_push(&endpoint->verbs->old_ahs, &old->node);
        endpoint->ah = NULL;
    }
}

static void destroy(xyz_endpoint_t *endpoint)
{
    retire_ah(endpoint);
    xyz_flow_close(&endpoint->flow);
    free(endpoint->segments);
    free(endpoint->paths);
    free(endpoint);
}

void xyz_endpoints_close(xyz_verbs_t *verbs)
{
    const xyz_map_t *peers = &verbs->engine->peers;
    for (size_t i = 0; i < peers->size; i++) {
        xyz_endpoint_t *endpoint =
            peers->cells[i] != NULL ? xyz_endpoint_wake(verbs, peers->cells[i]) : NULL;
        verbs->flows.active.first = NULL;
        if (endpoint != NULL) {
            destroy(endpoint);
        }
    }
    while (verbs->old_ahs.first != NULL) {
        old_ah_t *old = (old_ah_t *)xyz_queue_pop(&verbs->old_ahs);
        ibv_destroy_ah(old->ah);
        free(old);
    }
}

static void use_datagrams(xyz_endpoint_t *endpoint)
{
    endpoint->rail->is_used = true;
    endpoint->flow.payload = (uint32_t)xyz_datagram_payload(endpoint->mtu);
    use_ops(endpoint, &xyz_datagram_ops);
}

void xyz_endpoint_rest(xyz_endpoint_t *endpoint)
{
    const xyz_flow_t *flow = &endpoint->flow;
    flow->peer->rest = (xyz_rest_t){endpoint->ah,
                                    endpoint->key,
                                    endpoint->qp,
                                    flow->next,
                                    flow->expected,
                                    endpoint->path,
                                    endpoint->rail->index,
                                    endpoint->mtu,
                                    (uint8_t)xyz_min(endpoint->talk, UINT8_MAX),
                                    (uint8_t)flow->patience};
    flow->peer->send = send_detached;
    endpoint->ah = NULL;
    for (unsigned i = 0; endpoint->paths != NULL && i < endpoint->path_count; i++) {
        if (endpoint->paths[i].slot != NULL) {
            xyz_queue_remove(&endpoint->paths[i].slot->paths, &endpoint->paths[i].node);
        }
    }
    destroy(endpoint);
}

xyz_endpoint_t *xyz_endpoint_wake(xyz_verbs_t *verbs, xyz_peer_t *peer)
{
    const xyz_rest_t *rest = &peer->rest;
    if (peer->flow != NULL || rest->ah == NULL) {
        return peer->flow != NULL ? xyz_endpoint_of(peer->flow) : NULL;
    }
    xyz_endpoint_t *endpoint = xyz_alloc(verbs->engine, sizeof(*endpoint));
    *endpoint = (xyz_endpoint_t){.verbs = verbs,
                                 .ah = rest->ah,
                                 .rail = &verbs->network.rails[rest->rail],
                                 .key = rest->key,
                                 .qp = rest->qp,
                                 .mtu = rest->mtu,
                                 .talk = rest->talk,
                                 .path = rest->path,
                                 .watch = {.progress = rest->next, .heard = rest->expected}};
    xyz_flow_open(&endpoint->flow, &verbs->flows, peer, rest->next, rest->expected);
    endpoint->flow.patience = rest->patience;
    peer->rest.ah = NULL;
    count_bytes_as(endpoint, XYZ_TRANSPORT_UD);
    use_datagrams(endpoint);
    xyz_flow_activate(&endpoint->flow);
    return endpoint;
}

xyz_endpoint_t *xyz_endpoint_meet(xyz_verbs_t *verbs, xyz_peer_t *peer)
{
    xyz_address_t address;
    xyz_endpoint_t *endpoint = xyz_endpoint_wake(verbs, peer);
    if (endpoint == NULL && xyz_peer_address(peer, &address)) {
        endpoint = xyz_endpoint_create(verbs, peer, &address, true);
    }
    if (endpoint == NULL) {
        xyz_peer_fail_unreachable(peer);
    }
    return endpoint;
}

/* Sends what has waited for a lane. */
static void resume(xyz_endpoint_t *endpoint)
{
    endpoint->refusal = 0;
    xyz_flow_pump(&endpoint->flow);
    if (endpoint->flow.ack_now && !endpoint->flow.closed) {
        xyz_flow_send_ack(&endpoint->flow, 0);
    }
}

/* Datagrams that are still on their way are sent again, so the order holds. */
static void use_connection(xyz_endpoint_t *endpoint, xyz_path_t *path, xyz_connection_t *connection)
{
    xyz_flow_t *flow = &endpoint->flow;
    bool is_promoted = endpoint->transport == XYZ_TRANSPORT_UD;
    if (is_promoted) {
        xyz_flow_rewind(flow);
    }
    xyz_endpoint_set_transport(endpoint, path->plan.connected,
                               !is_promoted ? "its lane has moved to another kind of port"
                               : endpoint->talk >= XYZ_TALKATIVE ? "promoted for talking much"
                                                                 : "promoted by the peer");
    endpoint->path = (unsigned)(path - endpoint->paths);
    endpoint->connection = connection;
    endpoint->srq = path->route.rail.srq;
    endpoint->last_posted = connection->completed;
    flow->payload = XYZ_PACKET_SIZE - sizeof(xyz_packet_t);
    flow->limit =
        endpoint->transport == XYZ_TRANSPORT_RC
            ? (uint32_t)xyz_min(connection->rail->address->window, path->route.rail.window)
            : XYZ_FLOW_WINDOW;
    if (xyz_flow_unacked(flow) == 0) {
        endpoint->watch.no_progress_ms = 0;
    }
    use_ops(endpoint, &xyz_connected_ops);
    resume(endpoint);
}

static bool open_ah(xyz_endpoint_t *endpoint)
{
    xyz_path_t *path = xyz_endpoint_path(endpoint);
    xyz_rail_t *rail = xyz_path_rail(path);
    if (!(rail->address->transports & path->route.rail.transports & XYZ_TRANSPORT_UD)) {
        xyz_flow_rewind(&endpoint->flow);
        xyz_endpoint_set_transport(endpoint, path->plan.connected,
                                   "its lane has moved to another kind of port");
        return false;
    }
    endpoint->ah = path->is_trusted && !rail->has_failed
                       ? xyz_route_ah(&endpoint->verbs->network, &path->route)
                       : NULL;
    path->is_trusted = endpoint->ah != NULL;
    if (endpoint->ah != NULL) {
        endpoint->rail = rail;
        endpoint->key = path->route.key;
        endpoint->qp = path->route.rail.datagram_qp;
        use_datagrams(endpoint);
        resume(endpoint);
    }
    return endpoint->ah != NULL;
}

bool xyz_endpoint_attach(xyz_endpoint_t *endpoint)
{
    if (endpoint->connection != NULL || endpoint->stopping != NULL || endpoint->is_blocked) {
        return endpoint->connection != NULL;
    }
    for (unsigned i = 0; endpoint->paths != NULL && i < endpoint->path_count; i++) {
        xyz_path_t *path = &endpoint->paths[(endpoint->path + i) % endpoint->path_count];
        xyz_connection_t *connection = xyz_path_connection(path);
        if (connection != NULL) {
            use_connection(endpoint, path, connection);
            return endpoint->connection != NULL;
        }
    }
    if (endpoint->flow.ops == &xyz_datagram_ops && endpoint->rail->has_failed) {
        xyz_endpoint_detach(endpoint);
    }
    return endpoint->transport == XYZ_TRANSPORT_UD && (endpoint->ah != NULL || open_ah(endpoint));
}

void xyz_endpoint_detach(xyz_endpoint_t *endpoint)
{
    if (endpoint->connection != NULL) {
        endpoint->stopping = endpoint->connection;
        endpoint->connection = NULL;
    }
    retire_ah(endpoint);
    use_ops(endpoint, &detached_ops);
    endpoint->watch.next_call = 0;
    endpoint->watch.pause = 0;
    xyz_flow_activate(&endpoint->flow);
}

void xyz_verbs_describe_path(xyz_peer_t *peer, char transport[XYZ_TRANSPORTS_TEXT],
                             char here[XYZ_PORT_TEXT], char there[XYZ_PORT_TEXT])
{
    xyz_endpoint_t *endpoint = peer->engine->verbs != NULL
                                   ? xyz_endpoint_wake(xyz_verbs_of(peer->engine->verbs), peer)
                                   : NULL;
    if (endpoint == NULL) {
        return;
    }
    const xyz_path_t *path = xyz_endpoint_path(endpoint);
    const xyz_rail_t *rail = xyz_path_rail(path);
    xyz_transports_text(endpoint->transport, transport);
    xyz_describe_port(rail->port.device, rail->port.port,
                      &rail->network->address->gids[path->route.here], here);
    xyz_describe_port(path->route.rail.device, path->route.rail.port, &path->route.gid, there);
}

void xyz_endpoint_fail(xyz_endpoint_t *endpoint, const char *topic, const char *detail)
{
    char transport[XYZ_TRANSPORTS_TEXT];
    char here[XYZ_PORT_TEXT];
    char there[XYZ_PORT_TEXT];
    xyz_verbs_describe_path(endpoint->flow.peer, transport, here, there);
    xyz_peer_fail_between(endpoint->flow.peer, topic, detail, here, there);
}
