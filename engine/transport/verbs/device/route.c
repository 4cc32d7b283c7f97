#include "engine/transport/verbs/device/route.h"

#include "engine/transport/verbs/device/plan.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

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
    static const char *const fabrics[] = {"InfiniBand", "RoCE v1", "RoCE v2", "iWARP"};
    char address[INET6_ADDRSTRLEN];
    bool v4 = xyz_gid_is_ipv4(gid);
    inet_ntop(v4 ? AF_INET : AF_INET6, gid->bytes + (v4 ? 12 : 0), address, sizeof(address));
    snprintf(text, XYZ_PORT_TEXT, "%.63s:%u, GID %u (%s/%d, %s)", device, port, gid->index, address,
             gid->prefix - (v4 ? 96 : 0), fabrics[gid->fabric % XYZ_COUNT(fabrics)]);
}

bool xyz_rail_address_is_valid(const xyz_rail_address_t *rail)
{
    return rail->mtu >= 1 && rail->mtu <= 5 && rail->window >= XYZ_RC_LEAST_WINDOW &&
           rail->window <= XYZ_RC_MOST_WINDOW && rail->device[sizeof(rail->device) - 1] == '\0';
}

static bool may_meet(const xyz_rail_address_t *our_rail, const xyz_gid_t *ours,
                     const xyz_rail_address_t *their_rail, const xyz_gid_t *theirs)
{
    bool can_call = (our_rail->control_qp != 0 && their_rail->control_qp != 0) ||
                    (ours->cm_port != 0 && theirs->cm_port != 0);
    return can_call && xyz_rail_address_is_valid(their_rail) && ours->fabric == theirs->fabric &&
           xyz_gid_is_ipv4(ours) == xyz_gid_is_ipv4(theirs) &&
           (ours->fabric == XYZ_INFINIBAND ||
            xyz_gid_is_link_local(ours) == xyz_gid_is_link_local(theirs)) &&
           our_rail->pkey == their_rail->pkey &&
           (our_rail->transports & their_rail->transports) != 0;
}

/* Less is better. From the top: cards, routable addresses, RoCE v2, one subnet, each rank's own
 * order of ports, IPv4. */
static uint32_t cost(bool is_software, const xyz_gid_t *ours, const xyz_gid_t *theirs)
{
    bool ethernet = ours->fabric != XYZ_INFINIBAND;
    return (uint32_t)is_software << 7 | (uint32_t)(ethernet && xyz_gid_is_link_local(ours)) << 6 |
           (uint32_t)(ours->fabric == XYZ_ROCE_V1) << 5 |
           (uint32_t)!xyz_gids_are_neighbours(ours, theirs) << 4 |
           (uint32_t)(ours->rail + theirs->rail) << 1 | (ethernet && !xyz_gid_is_ipv4(ours));
}

static int ascending(const void *a, const void *b)
{
    return (int)*(const uint32_t *)a - (int)*(const uint32_t *)b;
}

size_t xyz_choose_routes(xyz_name_t own_name, const xyz_network_address_t *own, xyz_name_t name,
                         const xyz_network_address_t *theirs, xyz_route_t routes[XYZ_ROUTES])
{
    uint32_t
        ranked[XYZ_GIDS * XYZ_GIDS]; /* the cost, then the lower rank's GID, then the other's */
    unsigned own_shift = own_name < name ? 4 : 0;
    size_t count = 0;
    for (uint32_t here = 0; here < own->gid_count; here++) {
        for (uint32_t there = 0; there < xyz_min(theirs->gid_count, XYZ_GIDS); there++) {
            const xyz_gid_t *from = &own->gids[here];
            const xyz_gid_t *to = &theirs->gids[there];
            if (to->rail < XYZ_RAILS &&
                may_meet(&own->rails[from->rail], from, &theirs->rails[to->rail], to)) {
                bool is_software =
                    own->rails[from->rail].software || theirs->rails[to->rail].software;
                ranked[count++] =
                    cost(is_software, from, to) << 8 | here << own_shift | there << (4 - own_shift);
            }
        }
    }
    qsort(ranked, count, sizeof(ranked[0]), ascending);
    count = xyz_min(count, XYZ_ROUTES);
    for (size_t i = 0; i < count; i++) {
        uint8_t there = ranked[i] >> (4 - own_shift) & 15;
        routes[i] = (xyz_route_t){.name = name,
                                  .key = theirs->key,
                                  .rail = theirs->rails[theirs->gids[there].rail],
                                  .gid = theirs->gids[there],
                                  .here = ranked[i] >> own_shift & 15,
                                  .there = there};
    }
    return count;
}
