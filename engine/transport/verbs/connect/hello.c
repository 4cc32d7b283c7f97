/* Probing, and setting up RC connections, by hellos.
 *
 * A pair of ranks has one connection on a route, whoever asks first: in each epoch, each side makes
 * its queue pair once, on first hearing from the other. A later epoch replaces an earlier one. */
#include "engine/base/system.h"
#include "engine/transport/verbs/connect/control.h"

#include <errno.h>
#include <stdlib.h>

static void hang_up(xyz_dial_t *dial, bool is_replaced)
{
    if (dial->connection != NULL) {
        xyz_connection_return_place(dial->connection, &dial->has_place);
        xyz_connection_destroy(dial->connection); /* never connected, so it has no completions */
    }
    xyz_xrc_let_go(dial, is_replaced);
    *dial = (xyz_dial_t){.key = dial->key, .epoch = dial->epoch, .has_place = dial->has_place};
}

xyz_dial_t *xyz_dial_at(xyz_service_t *service, uint64_t key, uint32_t epoch)
{
    xyz_dial_t *dial = xyz_map_ensure(&service->hellos->dials, key, sizeof(*dial));
    if (dial == NULL) {
        service->is_out_of_memory = true;
    } else if (epoch > dial->epoch) {
        hang_up(dial, true);
        dial->epoch = epoch;
    }
    return dial;
}

int xyz_dial_prepare(xyz_service_t *service, xyz_dial_t *dial, const xyz_route_t *route,
                     unsigned transport, bool is_optional)
{
    if (dial->end.qp != 0) {
        return 0;
    }
    xyz_connection_t *connection = xyz_connection_create(
        service->network, route, transport, dial->epoch, is_optional, &dial->has_place);
    if (connection == NULL) {
        return errno != 0 ? errno : ENOMEM;
    }
    dial->connection = connection;
    dial->end = (xyz_end_t){connection->qp->qp_num, xyz_random() & 0xffffff};
    return 0;
}

void xyz_dial_connect(xyz_service_t *service, xyz_dial_t *dial, const xyz_route_t *route,
                      xyz_end_t other)
{
    xyz_connection_t *connection = dial->connection;
    struct ibv_qp_attr state;
    struct ibv_qp_init_attr unused;
    struct ibv_ah_attr path;
    if (connection == NULL || !xyz_route_path(service->network, route, &path)) {
        return;
    }
    int error =
        xyz_qp_connect(connection->rail, connection->qp, dial->end.psn, &path, &route->rail, other);
    if (error != 0 && ibv_query_qp(connection->qp, &state, IBV_QP_STATE, &unused) == 0 &&
        state.qp_state == IBV_QPS_INIT) {
        return;
    }
    const char *fault = error != 0 ? "the queue pair cannot be connected" : NULL;
    dial->connection = NULL;
    dial->is_ready = true;
    xyz_service_tell(service, route,
                     (xyz_notice_t){.what = XYZ_OPENED, .connection = connection, .fault = fault});
}

static void say_hello(xyz_service_t *service, const xyz_route_t *route, const xyz_dial_t *dial,
                      xyz_hello_t hello)
{
    if (dial != NULL && dial->epoch >= hello.epoch) {
        hello.epoch = dial->epoch;
        hello.end = dial->end;
        hello.flags |= dial->is_ready ? XYZ_HELLO_READY : 0;
    }
    xyz_control_send(service, route, hello);
}

void xyz_hellos_call(xyz_service_t *service, const xyz_call_t *call)
{
    if (call->has_others && xyz_control_is_slow(service, &call->route)) {
        return;
    }
    if (call->transport == XYZ_TRANSPORT_XRC) {
        xyz_xrc_call(service, call);
        return;
    }
    uint64_t cable = xyz_cable_key(&call->route, call->transport);
    say_hello(
        service, &call->route,
        call->transport != 0 ? xyz_map_get(&service->hellos->dials, cable) : NULL,
        (xyz_hello_t){.transport = (uint8_t)call->transport,
                      .epoch = call->epoch,
                      .flags = XYZ_HELLO_ASKS | (call->is_optional ? XYZ_HELLO_OPTIONAL : 0)});
}

/* No dial is made for a peer that is refused, or that refuses: most of a huge job may be. */
static xyz_dial_t *dial_for(xyz_service_t *service, const xyz_hello_t *hello, int *error)
{
    uint64_t cable = xyz_cable_key(&hello->route, hello->transport);
    bool is_optional = hello->flags & XYZ_HELLO_OPTIONAL;
    if (xyz_map_get(&service->hellos->dials, cable) != NULL) {
        xyz_dial_t *dial = xyz_dial_at(service, cable, hello->epoch);
        if (hello->error != 0 && hello->epoch == dial->epoch && !dial->is_ready) {
            xyz_dial_at(service, cable, hello->epoch + 1);
        } else if (hello->error == 0) {
            *error = xyz_dial_prepare(service, dial, &hello->route, hello->transport, is_optional);
        }
        return dial;
    }
    xyz_dial_t first = {.key = cable, .epoch = hello->epoch};
    if (hello->error != 0 || (*error = xyz_dial_prepare(service, &first, &hello->route,
                                                        hello->transport, is_optional)) != 0) {
        return NULL;
    }
    xyz_dial_t *dial = xyz_dial_at(service, cable, hello->epoch);
    if (dial != NULL) {
        *dial = first;
    }
    return dial;
}

static void hear_connection(xyz_service_t *service, const xyz_hello_t *hello)
{
    const xyz_route_t *route = &hello->route;
    int error = 0;
    xyz_dial_t *dial = dial_for(service, hello, &error);
    if ((hello->flags & XYZ_HELLO_ANSWERS) && (error != 0 || hello->error != 0)) {
        xyz_service_tell(
            service, route,
            (xyz_notice_t){.what = XYZ_REFUSED, .error = error != 0 ? error : hello->error});
    }
    bool is_current =
        dial != NULL && dial->epoch == hello->epoch && error == 0 && hello->error == 0;
    if (is_current && hello->end.qp != 0) {
        xyz_dial_connect(service, dial, route, hello->end);
    }
    bool is_peer_ready = is_current && (hello->flags & XYZ_HELLO_READY);
    if (is_peer_ready && dial->is_ready && !dial->is_told_up) {
        dial->is_told_up = true;
        xyz_service_tell(service, route,
                         (xyz_notice_t){.what = XYZ_UP, .cable = dial->key, .epoch = dial->epoch});
    }
    /* We ask in turn only with news, or two ranks that cannot connect would never stop. */
    bool asks = error == 0 && dial != NULL && !is_peer_ready &&
                (hello->end.qp == 0 || dial->is_ready || !is_current);
    if (hello->flags & XYZ_HELLO_ASKS) {
        say_hello(service, route, dial,
                  (xyz_hello_t){.transport = hello->transport,
                                .error = (uint16_t)error,
                                .epoch = hello->epoch,
                                .flags = XYZ_HELLO_ANSWERS | (hello->flags & XYZ_HELLO_OPTIONAL) |
                                         (asks ? XYZ_HELLO_ASKS : 0)});
    }
}

void xyz_hellos_serve(xyz_service_t *service, xyz_rail_t *rail)
{
    for (xyz_hello_t hello; xyz_control_receive(service, rail, &hello);) {
        if (hello.flags & XYZ_HELLO_ANSWERS) {
            xyz_service_tell(service, &hello.route,
                             (xyz_notice_t){.what = XYZ_ANSWERED, .idle_ticks = hello.idle_ticks});
        }
        if (hello.transport == XYZ_TRANSPORT_XRC) {
            xyz_xrc_hear(service, &hello);
        } else if (hello.transport != 0) {
            hear_connection(service, &hello);
        } else if (hello.flags & XYZ_HELLO_ASKS) {
            xyz_control_send(service, &hello.route, (xyz_hello_t){.flags = XYZ_HELLO_ANSWERS});
        }
    }
}

bool xyz_hellos_open(xyz_service_t *service)
{
    service->hellos = calloc(1, sizeof(*service->hellos));
    return service->hellos != NULL;
}

void xyz_hellos_close(xyz_service_t *service)
{
    xyz_hellos_t *hellos = service->hellos;
    if (hellos == NULL) {
        return;
    }
    xyz_control_close(service);
    for (size_t i = 0; i < hellos->dials.size; i++) {
        if (hellos->dials.cells[i] != NULL) {
            hang_up(hellos->dials.cells[i], false);
        }
    }
    xyz_map_clear(&hellos->dials);
    free(hellos);
}
