/* Turning a route into the address that verbs wants. */
#include "engine/transport/verbs/device/network.h"

#include <errno.h>

#define HOP_LIMIT 64

bool xyz_rail_ah_attr(const xyz_rail_t *rail, const xyz_gid_t *from, const xyz_rail_address_t *port,
                      const xyz_gid_t *to, struct ibv_ah_attr *address)
{
    const xyz_config_t *config = rail->network->config;
    *address = (struct ibv_ah_attr){.dlid = port->lid,
                                    .sl = (uint8_t)config->service_level,
                                    .port_num = (uint8_t)rail->port.port};
    if (!((rail->address->flags | port->flags) & XYZ_RAIL_NEEDS_GRH) &&
        xyz_gids_are_neighbours(from, to)) {
        return true;
    }
    int index = xyz_ports_gid_index(rail->context, rail->port.port, from);
    address->is_global = 1;
    address->grh = (struct ibv_global_route){.sgid_index = (uint8_t)index,
                                             .hop_limit = HOP_LIMIT,
                                             .traffic_class = (uint8_t)config->traffic_class};
    memcpy(address->grh.dgid.raw, to->bytes, sizeof(to->bytes));
    return index >= 0;
}

bool xyz_route_ah_attr(xyz_network_t *network, const xyz_route_t *route,
                       struct ibv_ah_attr *address)
{
    return xyz_rail_ah_attr(xyz_route_rail(network, route), &network->address->gids[route->here],
                            &route->rail, &route->gid, address);
}

struct ibv_ah *xyz_route_ah(xyz_network_t *network, const xyz_route_t *route)
{
    struct ibv_ah_attr address;
    if (!xyz_route_ah_attr(network, route, &address)) {
        errno = EADDRNOTAVAIL;
        return NULL;
    }
    return ibv_create_ah(xyz_route_rail(network, route)->pd, &address);
}
