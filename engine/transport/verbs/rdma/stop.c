/* A write whose connection has broken may still be in a switch, and could land on newer data. So
 * before its bytes are sent again, the owner is told to stop its end of that connection. */
#include "engine/transport/verbs/rdma/rdma.h"

xyz_stop_t xyz_stop_for(const xyz_path_t *path, const xyz_connection_t *connection)
{
    return (xyz_stop_t){connection->epoch,   connection->is_xrc ? connection->remote_qp : 0,
                        path->route.there,   path->route.here,
                        path->route.is_twin, true};
}

void xyz_rdma_on_stop(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    xyz_stop_t stop;
    xyz_message_head(peer, &stop, sizeof(stop), data, length);
    xyz_endpoint_t *endpoint = xyz_endpoint_meet(peer);
    if (endpoint == NULL) {
        return;
    }
    xyz_endpoint_path(endpoint);
    XYZ_EACH_PATH (path, endpoint) {
        if (path->route.here != stop.here || path->route.there != stop.there ||
            path->route.is_twin != stop.is_twin) {
            continue;
        }
        /* The handle is left for the closing of the device, as in request.c. */
        struct ibv_qp *target =
            stop.xrc_target != 0 ? xyz_qp_open_target(path->rail, stop.xrc_target) : NULL;
        xyz_connection_t *connection =
            stop.xrc_target == 0 ? xyz_slots_find(&endpoint->all->slots, path->slot_key, stop.epoch)
                                 : NULL;
        if (target != NULL) {
            ibv_modify_qp(target, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
        }
        if (connection != NULL) {
            xyz_slots_break(&endpoint->all->slots, connection,
                            "a write of the peer's has failed on it");
        }
    }
}
