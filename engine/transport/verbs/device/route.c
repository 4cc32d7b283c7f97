#include "engine/transport/verbs/device/route.h"

#include "engine/transport/verbs/device/plan.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

/* From 400 Gb/s, one queue pair cannot read as fast as its port; by UCX's figures, 38 GB/s. */
#define TWIN_FROM_SPEED 800

bool xyz_gid_in_subnet(const uint8_t gid[16], const uint8_t subnet[16], unsigned prefix)
{
    for (unsigned bit = 0; bit < xyz_min(prefix, 128); bit++) {
        if ((subnet[bit / 8] ^ gid[bit / 8]) & (0x80 >> bit % 8)) {
            return false;
        }
    }
    return true;
}

bool xyz_gid_is_ipv4(const xyz_gid_t *gid)
{
    return xyz_gid_in_subnet(gid->bytes, (const uint8_t[16]){[10] = 0xff, 0xff}, 96);
}

bool xyz_gid_is_link_local(const xyz_gid_t *gid)
{
    return xyz_gid_in_subnet(gid->bytes, (const uint8_t[16]){[10] = 0xff, 0xff, 169, 254}, 112) ||
           xyz_gid_in_subnet(gid->bytes, (const uint8_t[16]){0xfe, 0x80}, 10);
}

bool xyz_gids_are_neighbours(const xyz_gid_t *a, const xyz_gid_t *b)
{
    return xyz_gid_in_subnet(a->bytes, b->bytes, (unsigned)xyz_max(a->prefix, b->prefix));
}

void xyz_describe_port(const char *device, unsigned port, const xyz_gid_t *gid,
                       char text[XYZ_PORT_TEXT])
{
    static const char *const fabrics[] = {"InfiniBand", "EFA", "RoCE v1", "RoCE v2", "iWARP"};
    char address[INET6_ADDRSTRLEN];
    bool v4 = xyz_gid_is_ipv4(gid);
    inet_ntop(v4 ? AF_INET : AF_INET6, gid->bytes + (v4 ? 12 : 0), address, sizeof(address));
    snprintf(text, XYZ_PORT_TEXT, "%.63s:%u, GID %u (%s/%d, %s)", device, port, gid->index, address,
             gid->prefix - (v4 ? 96 : 0), fabrics[gid->fabric % XYZ_COUNT(fabrics)]);
}

bool xyz_rail_address_is_valid(const xyz_rail_address_t *rail)
{
    return rail->mtu >= 1 && rail->mtu <= XYZ_MTU_JUMBO && rail->longest < 32 &&
           rail->window >= XYZ_RC_LEAST_WINDOW && rail->window <= XYZ_RC_MOST_WINDOW &&
           rail->device[sizeof(rail->device) - 1] == '\0';
}

static bool may_meet(const xyz_rail_address_t *our_rail, const xyz_gid_t *ours,
                     const xyz_rail_address_t *their_rail, const xyz_gid_t *theirs)
{
    bool can_call = (our_rail->control_qp != 0 && their_rail->control_qp != 0) ||
                    (ours->cm_port != 0 && theirs->cm_port != 0);
    return can_call && xyz_rail_address_is_valid(their_rail) && ours->fabric == theirs->fabric &&
           xyz_gid_is_ipv4(ours) == xyz_gid_is_ipv4(theirs) &&
           (!xyz_gid_is_ethernet(ours) ||
            xyz_gid_is_link_local(ours) == xyz_gid_is_link_local(theirs)) &&
           our_rail->pkey == their_rail->pkey &&
           (our_rail->transports & their_rail->transports) != 0;
}

typedef struct {
    const xyz_gid_t *gid;
    const xyz_rail_address_t *rail;
} end_t;

static unsigned speed_between(end_t ours, end_t theirs)
{
    return (unsigned)xyz_min(ours.rail->speed, theirs.rail->speed);
}

/* Separate fabrics may all have the default prefix. So ranks that have been spread over such ports
 * take them to be on one fabric only if they have one name. */
static bool share_subnet(end_t ours, end_t theirs)
{
    bool is_unsure = !xyz_gid_is_ethernet(ours.gid) && xyz_gid_is_link_local(ours.gid) &&
                     ((ours.rail->flags | theirs.rail->flags) & XYZ_RAIL_IS_SPREAD);
    return xyz_gids_are_neighbours(ours.gid, theirs.gid) &&
           (!is_unsure || (ours.rail->port == theirs.rail->port &&
                           strcmp(ours.rail->device, theirs.rail->device) == 0));
}

static unsigned doubts(end_t ours, end_t theirs)
{
    return (unsigned)(ours.rail->software || theirs.rail->software) << 1 |
           (xyz_gid_is_ethernet(ours.gid) && xyz_gid_is_link_local(ours.gid));
}

/* Less is better. From the top: cards, routable addresses, not much slower than the fastest such,
 * RoCE v2, one subnet, each rank's own order of ports, IPv4. */
static uint32_t cost(end_t ours, end_t theirs, unsigned fastest)
{
    return doubts(ours, theirs) << 7 |
           (uint32_t)xyz_is_much_slower(speed_between(ours, theirs), fastest) << 6 |
           (uint32_t)(ours.gid->fabric == XYZ_ROCE_V1) << 5 |
           (uint32_t)!share_subnet(ours, theirs) << 4 |
           (uint32_t)(ours.gid->rail + theirs.gid->rail) << 1 |
           (xyz_gid_is_ethernet(ours.gid) && !xyz_gid_is_ipv4(ours.gid));
}

static end_t end_at(const xyz_network_address_t *address, uint32_t gid)
{
    return (end_t){&address->gids[gid], &address->rails[address->gids[gid].rail]};
}

/* One for each route that RDMA is likely to take, which are the first that share no port. */
static size_t add_twins(const xyz_network_address_t *own, xyz_route_t *routes, size_t count)
{
    unsigned taken = 0;
    size_t all = count;
    for (const xyz_route_t *route = routes; route < routes + count; route++) {
        end_t ours = end_at(own, route->here);
        unsigned ports = 1U << ours.gid->rail | 1U << (XYZ_RAILS + route->gid.rail);
        if ((taken & ports) == 0 && xyz_route_speed(own, route) >= TWIN_FROM_SPEED &&
            ours.rail->control_qp != 0 && route->rail.control_qp != 0 &&
            (ours.rail->transports & route->rail.transports &
             (XYZ_TRANSPORT_SRQ | XYZ_TRANSPORT_XRC))) {
            taken |= ports;
            routes[all] = *route;
            routes[all++].is_twin = true;
        }
    }
    return all;
}

static int ascending(const void *a, const void *b)
{
    return (int)*(const uint32_t *)a - (int)*(const uint32_t *)b;
}

size_t xyz_choose_routes(xyz_name_t own_name, const xyz_network_address_t *own, xyz_name_t name,
                         const xyz_network_address_t *theirs, xyz_route_t routes[XYZ_ROUTES])
{
    /* The cost, then the lower rank's GID, then the other's. */
    uint32_t ranked[XYZ_GIDS * XYZ_GIDS];
    unsigned fastest[4] = {0}; /* by doubts */
    unsigned own_shift = own_name < name ? 4 : 0;
    size_t count = 0;
    for (uint32_t here = 0; here < own->gid_count; here++) {
        for (uint32_t there = 0; there < xyz_min(theirs->gid_count, XYZ_GIDS); there++) {
            if (theirs->gids[there].rail >= XYZ_RAILS) {
                continue;
            }
            end_t from = end_at(own, here);
            end_t to = end_at(theirs, there);
            if (may_meet(from.rail, from.gid, to.rail, to.gid)) {
                unsigned *speed = &fastest[doubts(from, to)];
                *speed = (unsigned)xyz_max(*speed, speed_between(from, to));
                ranked[count++] = here << own_shift | there << (4 - own_shift);
            }
        }
    }
    for (size_t i = 0; i < count; i++) {
        end_t from = end_at(own, ranked[i] >> own_shift & 15);
        end_t to = end_at(theirs, ranked[i] >> (4 - own_shift) & 15);
        ranked[i] |= cost(from, to, fastest[doubts(from, to)]) << 8;
    }
    qsort(ranked, count, sizeof(ranked[0]), ascending);
    count = xyz_min(count, XYZ_ROUTES - XYZ_RAILS);
    for (size_t i = 0; i < count; i++) {
        uint8_t there = ranked[i] >> (4 - own_shift) & 15;
        routes[i] = (xyz_route_t){.name = name,
                                  .key = theirs->key,
                                  .rail = theirs->rails[theirs->gids[there].rail],
                                  .gid = theirs->gids[there],
                                  .here = ranked[i] >> own_shift & 15,
                                  .there = there};
    }
    return add_twins(own, routes, count);
}
