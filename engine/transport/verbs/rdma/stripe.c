/* Spreading RDMA over the rails that two ranks have in common, by their speed. */
#include "engine/transport/verbs/rdma/rdma.h"

/* A bit for each of the path's two ports. Twins have bits of their own. */
static unsigned ports_of(const xyz_path_t *path)
{
    return (1U << path->rail->index | 1U << (XYZ_RAILS + path->route.gid.rail))
           << (path->route.is_twin ? 2 * XYZ_RAILS : 0);
}

static bool is_software(const xyz_path_t *path)
{
    return path->route.rail.software || path->rail->port.software;
}

static unsigned speed_of(const xyz_path_t *path)
{
    return (unsigned)xyz_max(xyz_min(path->route.rail.speed, path->rail->address->speed), 1);
}

bool xyz_path_can_rdma(const xyz_path_t *path)
{
    return (path->plan.connected != 0 || xyz_path_datagrams(path) == XYZ_TRANSPORT_SRD) &&
           path->route.rail.reads != 0 && path->rail->reads != 0;
}

/* Returns whether the path still has a claim on its ports. */
static bool call(xyz_path_t *path, uint64_t now)
{
    if (now < path->next_try) {
        return path->tries != 0 && path->next_try - now < XYZ_BACK_OFF_MS / 2;
    }
    if (path->tries == XYZ_STRIPE_TRIES) {
        path->tries = 0;
        path->next_try = now + XYZ_BACK_OFF_MS;
        return false;
    }
    path->next_try = now + ((uint64_t)XYZ_FIRST_PAUSE_MS << path->tries++);
    xyz_path_call(path, path->plan.connected, true);
    return true;
}

size_t xyz_stripes(xyz_endpoint_t *endpoint, xyz_path_t *paths[XYZ_STRIPES])
{
    if (endpoint->transport == XYZ_TRANSPORT_UD ||
        !xyz_path_can_rdma(xyz_endpoint_path(endpoint)) || endpoint->piece == 0) {
        return 0;
    }
    xyz_path_t *end = endpoint->paths + endpoint->path_count;
    size_t count = 1;
    paths[0] = &endpoint->paths[endpoint->path];
    unsigned taken = ports_of(paths[0]);
    /* The lane takes the first connection that is ready, so its own must come first. */
    for (int is_calling = 0;
         is_calling < 2 && endpoint->path_count > count && endpoint->state == XYZ_CONNECTED;
         is_calling++) {
        for (xyz_path_t *path = endpoint->paths; path < end; path++) {
            if ((taken & ports_of(path)) != 0 || path->plan.connected == 0 ||
                !xyz_path_can_rdma(path) || path->rail->outage != NULL ||
                xyz_is_much_slower(speed_of(path), speed_of(paths[0])) ||
                is_software(path) != is_software(paths[0])) {
                continue;
            }
            if (xyz_path_connection(path) != NULL) {
                paths[count++] = path;
                taken |= ports_of(path);
            } else if (is_calling && call(path, endpoint->all->now)) {
                taken |= ports_of(path);
            }
        }
    }
    return count;
}

static uint64_t time_for(const xyz_path_t *path, size_t length)
{
    return 1024 * length / speed_of(path);
}

/* The one that would be done first. Loads are kept relative to that, so a newcomer starts level. */
xyz_path_t *xyz_stripe_for(xyz_path_t *const *paths, size_t count, size_t length)
{
    xyz_path_t *best = paths[0];
    uint64_t least = paths[0]->load;
    for (size_t i = 1; i < count; i++) {
        if (paths[i]->load + time_for(paths[i], length) < best->load + time_for(best, length)) {
            best = paths[i];
        }
        least = xyz_min(least, paths[i]->load);
    }
    for (size_t i = 0; i < count; i++) {
        paths[i]->load -= least;
    }
    best->load += time_for(best, length);
    return best;
}
