#include "engine/transport/verbs/device/connection.h"

#include "engine/base/system.h"

#include <errno.h>
#include <stdlib.h>

uint64_t xyz_slot_key(const xyz_route_t *route, unsigned transport)
{
    bool is_xrc = transport == XYZ_TRANSPORT_XRC;
    uint8_t places[] = {route->here, is_xrc ? 0 : route->there, route->is_twin};
    return xyz_hash(is_xrc
                        ? xyz_hash(route->rail.domain, route->gid.bytes, sizeof(route->gid.bytes))
                        : route->name,
                    places, sizeof(places));
}

/* A lane needs one connection at a time, whichever of a rail's addresses it is on. So the slots
 * from one rail to one peer share a place in the budget, and moving between them is never refused.
 */
typedef struct xyz_place {
    uint64_t key;
    unsigned slots;
} xyz_place_t;

static uint64_t place_key(const xyz_rail_t *rail, const xyz_route_t *route, unsigned transport)
{
    unsigned which[] = {rail->index, route->is_twin};
    return xyz_hash(transport == XYZ_TRANSPORT_XRC ? route->rail.domain : route->name, which,
                    sizeof(which));
}

static bool needs_own_queue(const xyz_rail_t *rail, unsigned transport)
{
    return transport != XYZ_TRANSPORT_XRC && rail->srq_pool.srq == NULL;
}

static bool open_queue_pair(xyz_connection_t *connection, unsigned receives)
{
    xyz_rail_t *rail = connection->rail;
    if ((receives != 0 && !xyz_receive_pool_open(connection->receive_pool, XYZ_POOL_OF_CONNECTION,
                                                 rail->pd, receives, XYZ_PACKET_SIZE)) ||
        (rail->inline_max < sizeof(xyz_packet_t) &&
         !xyz_pool_open(&connection->headers, rail->pd, XYZ_SEND_DEPTH * sizeof(xyz_packet_t),
                        0))) {
        return false;
    }
    connection->qp = xyz_qp_create(rail, connection->is_xrc ? IBV_QPT_XRC_SEND : IBV_QPT_RC,
                                   receives, connection);
    if (connection->qp == NULL || !connection->has_own_queue) {
        return connection->qp != NULL;
    }
    connection->receive_pool->qp = connection->qp;
    return (errno = xyz_receive_pool_fill(connection->receive_pool)) == 0;
}

xyz_connection_t *xyz_connection_create(xyz_network_t *network, const xyz_route_t *route,
                                        unsigned transport, uint32_t epoch, bool is_optional,
                                        bool *has_place)
{
    xyz_rail_t *rail = xyz_route_rail(network, route);
    bool has_own_queue = needs_own_queue(rail, transport);
    unsigned receives =
        xyz_rc_receives((unsigned)xyz_min(rail->address->window, route->rail.window));
    uint64_t key = place_key(rail, route, transport);
    xyz_place_t *place = xyz_map_get(&network->places, key);
    bool is_new = place == NULL || place->slots == 0;
    if (is_new && ((is_optional && network->connections >= network->shape.max_qps) ||
                   (has_own_queue && rail->own_queues >= rail->buffers.rc_limit))) {
        errno = is_optional ? EDQUOT : ENOMEM;
        return NULL;
    }
    place = xyz_map_ensure(&network->places, key, sizeof(*place));
    size_t size = sizeof(xyz_connection_t) + (has_own_queue ? sizeof(xyz_receive_pool_t) : 0);
    xyz_connection_t *connection = place != NULL ? calloc(1, size) : NULL;
    if (connection == NULL) {
        return NULL;
    }
    *connection = (xyz_connection_t){.rail = rail,
                                     .slot = xyz_slot_key(route, transport),
                                     .epoch = epoch,
                                     .is_xrc = transport == XYZ_TRANSPORT_XRC,
                                     .has_own_queue = has_own_queue,
                                     .has_taken_place = !*has_place,
                                     .place = key};
    if (!open_queue_pair(connection, has_own_queue ? receives : 0)) {
        int error = errno;
        xyz_connection_destroy(connection);
        errno = error;
        return NULL;
    }
    place->slots += !*has_place;
    network->connections += is_new;
    rail->own_queues += is_new && has_own_queue;
    rail->is_used = *has_place = true;
    return connection;
}

static void leave_place(xyz_rail_t *rail, uint64_t key, bool has_own_queue, bool *has_place)
{
    xyz_network_t *network = rail->network;
    xyz_place_t *place = xyz_map_get(&network->places, key);
    *has_place = false;
    if (--place->slots == 0) {
        network->connections--;
        rail->own_queues -= has_own_queue;
        free(xyz_map_remove(&network->places, key));
    }
}

void xyz_connection_return_place(const xyz_connection_t *connection, bool *has_place)
{
    if (connection->has_taken_place) {
        leave_place(connection->rail, connection->place, connection->has_own_queue, has_place);
    }
}

void xyz_place_return(xyz_network_t *network, const xyz_route_t *route, unsigned transport,
                      bool *has_place)
{
    xyz_rail_t *rail = xyz_route_rail(network, route);
    if (*has_place) {
        leave_place(rail, place_key(rail, route, transport), needs_own_queue(rail, transport),
                    has_place);
    }
}

/* The marker is flushed after all that was posted before it. */
void xyz_connection_stop(xyz_connection_t *connection)
{
    struct ibv_qp_attr error = {.qp_state = IBV_QPS_ERR};
    struct ibv_send_wr marker = {.wr_id = (uintptr_t)connection | XYZ_WORK_DRAIN,
                                 .opcode = IBV_WR_RDMA_WRITE,
                                 .send_flags = IBV_SEND_SIGNALED};
    struct ibv_send_wr *refused;
    connection->state = XYZ_STOPPED;
    connection->rail->completions -= (uint8_t)(connection->signals - connection->signals_seen);
    if (ibv_modify_qp(connection->qp, &error, IBV_QP_STATE) == 0) {
        ibv_post_send(connection->qp, &marker, &refused);
    }
}

void xyz_connection_close(xyz_connection_t *connection)
{
    if (connection->qp != NULL) {
        ibv_destroy_qp(connection->qp);
        connection->qp = NULL;
    }
}

void xyz_connection_destroy(xyz_connection_t *connection)
{
    xyz_connection_close(connection);
    if (connection->has_own_queue) {
        xyz_receive_pool_close(connection->receive_pool);
    }
    xyz_pool_close(&connection->headers);
    free(connection);
}
