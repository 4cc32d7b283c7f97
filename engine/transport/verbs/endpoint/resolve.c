/* Getting a datagram lane its address handle. On Ethernet that may wait for a neighbour, so the
 * service thread does it. */
#include "engine/transport/verbs/endpoint/endpoint.h"

#include <errno.h>

static bool fill(xyz_endpoints_t *all, xyz_rail_t *rail, xyz_destination_t *destination,
                 struct ibv_ah *handle, int error)
{
    xyz_ud_qp_t *ud = &rail->datagrams;
    uint64_t *most = &all->part.engine->counters.address_handles;
    bool may_work = xyz_ahs_fill(&ud->ahs, destination, handle, error, ud->completed);
    size_t count = 0;
    for (unsigned i = 0; i < all->network->rail_count; i++) {
        count += all->network->rails[i].datagrams.ahs.count;
    }
    *most = xyz_max(*most, count);
    return may_work;
}

xyz_destination_t *xyz_path_resolve(xyz_path_t *path)
{
    xyz_endpoints_t *all = path->endpoint->all;
    xyz_ud_qp_t *ud = &path->rail->datagrams;
    xyz_destination_t *destination = xyz_ahs_destination(&ud->ahs, &path->route);
    if (destination == NULL) {
        xyz_fail_no_memory(all->part.engine);
    }
    if (destination->ah == NULL && !destination->is_resolving && xyz_ud_qp_reserve_ah(ud)) {
        destination->is_resolving = true;
        if (xyz_gid_is_ethernet(&path->route.gid)) {
            xyz_slots_call(&all->slots, path,
                           (xyz_call_t){.what = XYZ_CALL_RESOLVE, .destination = destination});
        } else {
            struct ibv_ah *handle = xyz_route_ah(all->network, &path->route);
            path->is_trusted &= fill(all, path->rail, destination, handle, errno);
        }
    }
    path->is_resolving = destination->ah == NULL && path->is_trusted;
    return destination;
}

void xyz_path_resolved(xyz_endpoints_t *all, xyz_path_t *path, const xyz_notice_t *notice)
{
    xyz_rail_t *rail = &all->network->rails[all->network->address->gids[notice->here].rail];
    bool may_work = fill(all, rail, notice->destination, notice->ah, notice->error);
    if (path != NULL) {
        path->is_resolving = false;
        path->is_trusted &= may_work;
    }
}
