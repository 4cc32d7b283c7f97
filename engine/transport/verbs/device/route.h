/* Which of two ranks' addresses might reach each other, as pure functions of what they publish. */
#ifndef XYZ_VERBS_DEVICE_ROUTE_H
#define XYZ_VERBS_DEVICE_ROUTE_H

#include "engine/core/wire.h"

#define XYZ_ROUTES (16 + XYZ_RAILS) /* with their twins */
#define XYZ_PORT_TEXT 160

/* From one of this rank's GIDs to one of a peer's. */
typedef struct {
    xyz_name_t name;
    uint64_t key; /* the peer's, as are the next two */
    xyz_rail_address_t rail;
    xyz_gid_t gid;
    uint8_t here; /* places in the two ranks' lists of GIDs */
    uint8_t there;
    uint8_t is_twin; /* the same way again, for a second connection */
} xyz_route_t;
XYZ_WIRE_SIZE(xyz_route_t, 104);

/* The likeliest first. Both ranks arrive at the same list. */
size_t xyz_choose_routes(xyz_name_t own_name, const xyz_network_address_t *own, xyz_name_t name,
                         const xyz_network_address_t *theirs, xyz_route_t routes[XYZ_ROUTES]);

/* Whether a peer's description of its port is within the limits that the engine relies on. */
bool xyz_rail_address_is_valid(const xyz_rail_address_t *rail);

/* As a management port is, beside a node's real card. */
static inline bool xyz_is_much_slower(unsigned speed, unsigned than)
{
    return 4 * speed <= than && than != 0;
}

static inline unsigned xyz_route_speed(const xyz_network_address_t *own, const xyz_route_t *route)
{
    return (unsigned)xyz_min(own->rails[own->gids[route->here].rail].speed, route->rail.speed);
}

static inline bool xyz_gid_is_ethernet(const xyz_gid_t *gid)
{
    return gid->fabric >= XYZ_ROCE_V1;
}

bool xyz_gid_is_ipv4(const xyz_gid_t *gid);
bool xyz_gid_is_link_local(const xyz_gid_t *gid);
bool xyz_gid_in_subnet(const uint8_t gid[16], const uint8_t subnet[16], unsigned prefix);
bool xyz_gids_are_neighbours(const xyz_gid_t *a, const xyz_gid_t *b);

void xyz_describe_port(const char *device, unsigned port, const xyz_gid_t *gid,
                       char text[XYZ_PORT_TEXT]);

#endif
