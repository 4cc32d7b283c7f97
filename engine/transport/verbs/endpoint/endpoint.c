/* Making an endpoint and its paths, parking it, and waking it. */
#include "engine/transport/verbs/endpoint/endpoint.h"

#include <stdlib.h>

/* All that is kept of an idle endpoint on datagrams, since a huge job has one for most ranks. */
typedef struct {
    xyz_endpoint_state_t state; /* XYZ_PARKED */
    uint8_t path;
    uint8_t rail;
    uint8_t mtu;
    uint32_t qp;
    xyz_destination_t *destination;
    uint64_t key;
    uint32_t next;
    uint32_t expected;
    uint8_t talk;
    uint8_t patience;
    uint8_t mtu_limit;
} xyz_parked_t;

static xyz_path_t make_path(xyz_endpoint_t *endpoint, const xyz_route_t *route, bool is_only)
{
    xyz_network_t *network = endpoint->all->network;
    xyz_rail_t *rail = xyz_route_rail(network, route);
    xyz_path_t path = {
        .route = *route,
        .rail = rail,
        .endpoint = endpoint,
        .plan = xyz_choose_lane(rail->address->transports & route->rail.transports, &network->shape,
                                rail->srq_pool.srq != NULL ? UINT32_MAX : rail->buffers.rc_limit)};
    path.slot_key = xyz_slot_key(route, path.plan.connected);
    path.is_trusted =
        is_only || (endpoint->all->gids[route->here] == XYZ_WORKS &&
                    xyz_gids_are_neighbours(&network->address->gids[route->here], &route->gid));
    return path;
}

static bool load_paths(xyz_endpoint_t *endpoint, xyz_name_t name, const xyz_address_t *address)
{
    xyz_network_t *network = endpoint->all->network;
    xyz_route_t routes[XYZ_ROUTES];
    endpoint->path_count = (unsigned)xyz_choose_routes(network->name, network->address, name,
                                                       &address->network, routes);
    if (endpoint->path_count == 0) {
        return false;
    }
    endpoint->paths =
        xyz_alloc(endpoint->all->part.engine, endpoint->path_count * sizeof(*endpoint->paths));
    endpoint->piece = xyz_min(network->budget.piece, address->network.piece);
    if (address->network.kernel.max_length != 0) {
        endpoint->kernel = xyz_alloc(endpoint->all->part.engine, sizeof(*endpoint->kernel));
        *endpoint->kernel = address->network.kernel;
    }
    endpoint->has_helper = address->has_helper;
    XYZ_EACH_PATH (path, endpoint) {
        *path = make_path(endpoint, &routes[path - endpoint->paths],
                          endpoint->path_count == 1 || routes[1].is_twin);
    }
    endpoint->paths[endpoint->path % endpoint->path_count].is_trusted |=
        endpoint->state == XYZ_DATAGRAMS;
    return true;
}

xyz_path_t *xyz_endpoint_path(xyz_endpoint_t *endpoint)
{
    xyz_address_t address;
    const xyz_peer_t *peer = endpoint->flow.peer;
    if (endpoint->paths == NULL &&
        !(xyz_peer_address(peer, &address) && load_paths(endpoint, peer->name, &address) &&
          endpoint->path < endpoint->path_count)) {
        xyz_peer_fail_packet(peer, "an address that differs from the one that it had");
    }
    return &endpoint->paths[endpoint->path];
}

/* Of the best paths, the first whose port did not let the last peer down. */
static unsigned first_path(const xyz_endpoint_t *endpoint)
{
    const xyz_path_t *best = endpoint->paths;
    XYZ_EACH_PATH (path, endpoint) {
        if (endpoint->all->gids[path->route.here] != XYZ_DOUBTFUL &&
            path->route.rail.software == best->route.rail.software &&
            path->rail->port.software == best->rail->port.software) {
            return (unsigned)(path - best);
        }
    }
    return 0;
}

xyz_endpoint_t *xyz_endpoint_create(xyz_endpoints_t *all, xyz_peer_t *peer,
                                    const xyz_address_t *address, bool is_for_acks)
{
    xyz_endpoint_t *endpoint = xyz_alloc_zeros(all->part.engine, sizeof(*endpoint));
    endpoint->all = all;
    endpoint->is_for_acks = is_for_acks;
    if (!load_paths(endpoint, peer->name, address)) {
        free(endpoint);
        return NULL;
    }
    endpoint->path = first_path(endpoint);
    const xyz_path_t *path = &endpoint->paths[endpoint->path];
    peer->state[XYZ_PART_VERBS] = endpoint;
    xyz_flow_open(&endpoint->flow, &all->flows, peer, 0, 0);
    xyz_endpoint_set_transport(
        endpoint, path->plan.stays_on_datagrams ? xyz_path_datagrams(path) : path->plan.connected,
        path->plan.reason);
    xyz_endpoint_enter(endpoint, XYZ_UNCONNECTED, "it is new");
    return endpoint;
}

static void destroy(xyz_endpoint_t *endpoint)
{
    endpoint->all->last_sender = NULL;
    xyz_flow_close(&endpoint->flow);
    free(endpoint->segments);
    free(endpoint->paths);
    free(endpoint->kernel);
    free(endpoint);
}

void xyz_endpoint_remove(xyz_endpoint_t *endpoint)
{
    assert(endpoint->state == XYZ_ENDED && !endpoint->flow.is_active);
    XYZ_EACH_PATH (path, endpoint) {
        xyz_slots_remove(&endpoint->all->slots, path);
    }
    endpoint->flow.peer->state[XYZ_PART_VERBS] = NULL;
    destroy(endpoint);
}

void xyz_endpoints_close(xyz_endpoints_t *all)
{
    XYZ_EACH_IN_MAP (xyz_peer_t, peer, &all->part.engine->peers) {
        xyz_endpoint_t *endpoint = xyz_endpoint_if_awake(peer);
        if (endpoint != NULL) {
            destroy(endpoint);
        } else {
            free(peer->state[XYZ_PART_VERBS]);
        }
    }
}

void xyz_endpoint_park(xyz_endpoint_t *endpoint)
{
    const xyz_flow_t *flow = &endpoint->flow;
    xyz_parked_t *parked = xyz_alloc(endpoint->all->part.engine, sizeof(*parked));
    assert(!flow->is_active && xyz_flow_unacked(flow) == 0 && endpoint->pieces == 0);
    xyz_endpoint_enter(endpoint, XYZ_PARKED, "it is idle");
    *parked = (xyz_parked_t){.state = XYZ_PARKED,
                             .path = (uint8_t)endpoint->path,
                             .rail = (uint8_t)endpoint->rail->index,
                             .mtu = endpoint->mtu,
                             .qp = endpoint->qp,
                             .destination = endpoint->destination,
                             .mtu_limit = endpoint->mtu_limit,
                             .key = endpoint->key,
                             .next = flow->next,
                             .expected = flow->expected,
                             .talk = (uint8_t)xyz_min(endpoint->talk, UINT8_MAX),
                             .patience = (uint8_t)flow->patience};
    flow->peer->state[XYZ_PART_VERBS] = parked;
    XYZ_EACH_PATH (path, endpoint) {
        xyz_slots_forget_path(path);
    }
    destroy(endpoint);
}

xyz_endpoint_t *xyz_endpoint_wake(xyz_peer_t *peer)
{
    xyz_parked_t *parked = peer->state[XYZ_PART_VERBS];
    if (parked == NULL || xyz_endpoint_if_awake(peer) != NULL) {
        return xyz_endpoint_if_awake(peer);
    }
    xyz_endpoints_t *all = xyz_endpoints_of(peer->engine);
    xyz_rail_t *rail = &all->network->rails[parked->rail];
    xyz_endpoint_t *endpoint = xyz_alloc(peer->engine, sizeof(*endpoint));
    *endpoint = (xyz_endpoint_t){.state = XYZ_PARKED,
                                 .mtu = parked->mtu,
                                 .mtu_limit = parked->mtu_limit,
                                 .transport = rail->address->transports & XYZ_TRANSPORTS_DATAGRAM,
                                 .failures = rail->datagrams.failures,
                                 .flow.patience = parked->patience,
                                 .all = all,
                                 .destination = parked->destination,
                                 .rail = rail,
                                 .key = parked->key,
                                 .qp = parked->qp,
                                 .talk = parked->talk,
                                 .path = parked->path,
                                 .watch = {.progress = parked->next, .heard = parked->expected}};
    xyz_flow_open(&endpoint->flow, &all->flows, peer, parked->next, parked->expected);
    free(parked);
    peer->state[XYZ_PART_VERBS] = endpoint;
    xyz_endpoint_enter(endpoint, XYZ_DATAGRAMS, "it is needed again");
    xyz_flow_activate(&endpoint->flow);
    return endpoint;
}

xyz_endpoint_t *xyz_endpoint_meet(xyz_peer_t *peer)
{
    xyz_address_t address;
    xyz_endpoint_t *endpoint = xyz_endpoint_wake(peer);
    if (endpoint != NULL || peer->has_ended || peer->has_left) {
        return endpoint;
    }
    if (xyz_peer_address(peer, &address)) {
        endpoint = xyz_endpoint_create(xyz_endpoints_of(peer->engine), peer, &address, true);
    }
    if (endpoint == NULL) {
        xyz_peer_lose_unreachable(peer);
    }
    return endpoint;
}

void xyz_path_describe(const xyz_path_t *path, char here[XYZ_PORT_TEXT], char there[XYZ_PORT_TEXT])
{
    const xyz_rail_t *rail = path->rail;
    xyz_describe_port(rail->port.device, rail->port.port,
                      &rail->network->address->gids[path->route.here], here);
    if (rail->outage != NULL) {
        snprintf(here + strlen(here), XYZ_PORT_TEXT - strlen(here), "; %s", rail->outage);
    }
    xyz_describe_port(path->route.rail.device, path->route.rail.port, &path->route.gid, there);
}

void xyz_endpoint_lose(xyz_endpoint_t *endpoint, const char *topic, const char *detail)
{
    char here[XYZ_PORT_TEXT];
    char there[XYZ_PORT_TEXT];
    xyz_path_describe(xyz_endpoint_path(endpoint), here, there);
    xyz_peer_lose(endpoint->flow.peer, topic, detail, here, there);
}
