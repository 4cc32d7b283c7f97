/* Connection requests that go by hellos: what a rank keeps of each, from one epoch to the next. */
#include "engine/base/system.h"
#include "engine/transport/verbs/connect/control.h"

#include <errno.h>

/* The mlx5 provider crashes on destroying a handle that it has only opened, since rdma-core 40. So
 * those are left for the closing of the device to release. */
void xyz_request_let_go(xyz_connection_request_t *request, bool is_broken)
{
    if (request->held != NULL && request->made_on != NULL) {
        if (is_broken) { /* a packet that was cut off holds a rank's receive buffer */
            ibv_modify_qp(request->held, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR},
                          IBV_QP_STATE);
        }
        ibv_destroy_qp(request->held);
        request->made_on->targets--;
    }
    request->held = NULL;
}

/* Destroying a queue pair cleans the engine's completion queue, and mlx5 may have been told to
 * take no lock for that (MLX5_SINGLE_THREADED; rdma-core, providers/mlx5/verbs.c). So the engine
 * does it. */
void xyz_request_withdraw(xyz_service_t *service, xyz_connection_request_t *request,
                          bool is_replaced)
{
    if (request->connection != NULL) {
        xyz_connection_return_place(request->connection, &request->has_place);
        request->connection->is_aborted = true;
        xyz_service_tell(service, NULL,
                         (xyz_notice_t){.what = XYZ_OPENED, .connection = request->connection});
    }
    xyz_request_let_go(request, is_replaced);
    *request = (xyz_connection_request_t){.key = request->key,
                                          .epoch = request->epoch,
                                          .mtu = request->mtu,
                                          .caller = request->caller,
                                          .has_place = request->has_place};
}

xyz_connection_request_t *xyz_request_at(xyz_service_t *service, uint64_t key, uint32_t epoch)
{
    xyz_connection_request_t *request =
        xyz_map_ensure(&service->hellos->requests, key, sizeof(*request));
    if (request == NULL) {
        service->is_out_of_memory = true;
    } else if (epoch > request->epoch) {
        xyz_request_withdraw(service, request, true);
        request->epoch = epoch;
    }
    return request;
}

int xyz_request_prepare(xyz_service_t *service, xyz_connection_request_t *request,
                        const xyz_route_t *route, unsigned transport, bool is_optional)
{
    if (request->end.qp != 0) {
        return 0;
    }
    xyz_connection_t *connection = xyz_connection_create(
        service->network, route, transport, request->epoch, is_optional, &request->has_place);
    if (connection == NULL) {
        return errno != 0 ? errno : ENOMEM;
    }
    request->connection = connection;
    xyz_request_limit_mtu(request,
                          (uint32_t)xyz_min(connection->rail->address->mtu, route->rail.mtu));
    request->end = (xyz_end_t){connection->qp->qp_num, xyz_random() & 0xffffff, request->mtu};
    return 0;
}

void xyz_request_connect(xyz_service_t *service, xyz_connection_request_t *request,
                         const xyz_route_t *route, xyz_end_t other)
{
    xyz_connection_t *connection = request->connection;
    struct ibv_qp_attr state;
    struct ibv_qp_init_attr unused;
    struct ibv_ah_attr address;
    if (connection == NULL || !xyz_route_ah_attr(service->network, route, &address)) {
        return;
    }
    int error = xyz_qp_connect(connection->rail, connection->qp, request->end, &address,
                               &route->rail, other);
    if (error != 0 && ibv_query_qp(connection->qp, &state, IBV_QP_STATE, &unused) == 0 &&
        state.qp_state == IBV_QPS_INIT) {
        return;
    }
    const char *fault = error != 0 ? "the queue pair cannot be connected" : NULL;
    connection->remote_qp = other.qp;
    request->connection = NULL;
    request->is_ready = true;
    xyz_service_tell(service, route,
                     (xyz_notice_t){.what = XYZ_OPENED, .connection = connection, .fault = fault});
}
