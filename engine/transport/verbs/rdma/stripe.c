/* Spreading RDMA over the rails that two ranks have in common, by their speed. */
#include "engine/transport/verbs/endpoint/endpoint.h"

#define TRIES 7 /* with doubling pauses, 2.5 s in all */
#define FIRST_PAUSE 20
#define REST_MILLISECONDS 10000

/* A bit for each of the way's two ports. */
static unsigned ports_of(const xyz_way_t *way)
{
    return 1U << xyz_way_rail(way)->index | 1U << (XYZ_RAILS + way->route.gid.rail);
}

static bool is_software(const xyz_way_t *way)
{
    return way->route.rail.software || xyz_way_rail(way)->port.software;
}

static bool can_rdma(const xyz_way_t *way)
{
    return way->plan.connected != 0 && way->route.rail.reads != 0 && xyz_way_rail(way)->reads != 0;
}

/* Returns whether the way still has a claim on its ports. */
static bool call(xyz_way_t *way, uint64_t now)
{
    if (now < way->next_try) {
        return way->tries != 0 && way->next_try - now < REST_MILLISECONDS / 2;
    }
    if (way->tries == TRIES) {
        way->tries = 0;
        way->next_try = now + REST_MILLISECONDS;
        return false;
    }
    way->next_try = now + ((uint64_t)FIRST_PAUSE << way->tries++);
    xyz_way_call(way, way->plan.connected, true);
    return true;
}

size_t xyz_stripes(xyz_link_t *link, xyz_way_t *ways[XYZ_RAILS])
{
    if (link->transport == XYZ_TRANSPORT_UD || !can_rdma(xyz_link_way(link)) || link->piece == 0) {
        return 0;
    }
    xyz_way_t *end = link->ways + link->way_count;
    size_t count = 1;
    ways[0] = &link->ways[link->way];
    unsigned taken = ports_of(ways[0]);
    for (int is_calling = 0; is_calling < 2 && link->verbs->network.rail_count > count;
         is_calling++) {
        for (xyz_way_t *way = link->ways; way < end; way++) {
            if ((taken & ports_of(way)) != 0 || !can_rdma(way) ||
                is_software(way) != is_software(ways[0])) {
                continue;
            }
            if (xyz_way_connection(way) != NULL) {
                ways[count++] = way;
                taken |= ports_of(way);
            } else if (is_calling && call(way, link->verbs->now)) {
                taken |= ports_of(way);
            }
        }
    }
    return count;
}

static uint64_t time_for(const xyz_way_t *way, size_t length)
{
    return 1024 * length /
           xyz_max(xyz_min(way->route.rail.speed, xyz_way_rail(way)->address->speed), 1);
}

/* The one that would be done first. Loads are kept relative to that, so a newcomer starts level. */
xyz_way_t *xyz_stripe_for(xyz_way_t *const *ways, size_t count, size_t length)
{
    xyz_way_t *best = ways[0];
    uint64_t least = ways[0]->load;
    for (size_t i = 1; i < count; i++) {
        if (ways[i]->load + time_for(ways[i], length) < best->load + time_for(best, length)) {
            best = ways[i];
        }
        least = xyz_min(least, ways[i]->load);
    }
    for (size_t i = 0; i < count; i++) {
        ways[i]->load -= least;
    }
    best->load += time_for(best, length);
    return best;
}
