/* Sending and receiving hellos. Nothing is kept of a peer that is only probed or answered. */
#include "engine/transport/verbs/connect/control.h"

_Static_assert(sizeof(xyz_hello_t) <= XYZ_CONTROL_SIZE, "a hello must fit");

void xyz_control_send(xyz_service_t *service, const xyz_route_t *route, xyz_hello_t hello)
{
    xyz_network_t *network = service->network;
    xyz_rail_t *rail = xyz_route_rail(network, route);
    xyz_ud_qp_t *ud = &rail->control;
    xyz_ah_t *ah = xyz_ud_qp_room(ud) != 0
                       ? xyz_neighbour_ah(service, route, hello.flags & XYZ_HELLO_ANSWERS)
                       : NULL;
    if (ah != NULL) {
        hello.key = route->key;
        hello.route = (xyz_route_t){network->name,  network->address->key,
                                    *rail->address, network->address->gids[route->here],
                                    route->there,   route->here,
                                    route->is_twin};
        hello.idle_ticks = service->idle_ticks;
        hello.rails_out = service->hellos->rails_out;
        memcpy(xyz_ud_qp_buffer(ud), &hello, sizeof(hello));
        xyz_ud_qp_send(ud, ah, route->rail.control_qp, sizeof(hello), false);
    }
}

/* Arms the queue before the last look at it, so that no completion goes unannounced. */
static bool next_completion(xyz_service_t *service, xyz_rail_t *rail, struct ibv_wc *completion)
{
    struct ibv_cq *cq;
    void *unused;
    if (ibv_poll_cq(rail->control.cq, 1, completion) == 1) {
        return true;
    }
    if (rail->control.is_stopped && !service->hellos->has_failed[rail->index] &&
        !xyz_ud_qp_restart(&rail->control)) {
        service->hellos->has_failed[rail->index] = true;
        xyz_service_tell(service, NULL,
                         (xyz_notice_t){.what = XYZ_DEVICE_FAILED,
                                        .here = (uint8_t)rail->index,
                                        .fault = "its control queue pair cannot be restarted"});
    }
    while (ibv_get_cq_event(rail->control_channel, &cq, &unused) == 0) {
        ibv_ack_cq_events(cq, 1);
    }
    ibv_req_notify_cq(rail->control.cq, 0);
    return ibv_poll_cq(rail->control.cq, 1, completion) == 1;
}

static bool is_for_us(const xyz_rail_t *rail, const xyz_hello_t *hello)
{
    const xyz_network_address_t *own = rail->network->address;
    return hello->key == own->key && hello->route.here < own->gid_count &&
           own->gids[hello->route.here].rail == rail->index &&
           xyz_rail_address_is_valid(&hello->route.rail) &&
           (hello->transport == 0 ||
            (hello->transport & rail->address->transports & ~XYZ_TRANSPORTS_DATAGRAM) != 0);
}

bool xyz_control_receive(xyz_service_t *service, xyz_rail_t *rail, xyz_hello_t *hello)
{
    struct ibv_wc completion;
    while (next_completion(service, rail, &completion)) {
        xyz_receive_buffer_t *buffer = xyz_receive_buffer_of(completion.wr_id);
        size_t length = 0;
        const void *data = buffer != NULL
                               ? xyz_ud_qp_received(&rail->control, buffer, &completion, &length)
                               : NULL;
        if (data != NULL) {
            memcpy(hello, data, sizeof(*hello));
        }
        if (buffer != NULL) {
            xyz_ud_qp_repost(&rail->control, buffer);
        }
        if (data == NULL || length != sizeof(*hello) || !is_for_us(rail, hello)) {
            service->dropped += data != NULL;
        } else if (xyz_neighbour_heard(service, hello)) {
            return true;
        }
    }
    return false;
}
