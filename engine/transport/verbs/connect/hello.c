/* Probing, and setting up RC connections, by hellos.
 *
 * A pair of ranks has one connection on a route, whoever asks first: in each epoch, each side makes
 * its queue pair once, on first hearing from the other. A later epoch replaces an earlier one. */
#include "engine/base/system.h"
#include "engine/transport/verbs/connect/control.h"

#include <errno.h>
#include <stdlib.h>

static void say_hello(xyz_service_t *service, const xyz_route_t *route,
                      const xyz_connection_request_t *request, xyz_hello_t hello)
{
    if (request != NULL && request->epoch >= hello.epoch) {
        hello.epoch = request->epoch;
        hello.end = request->end.qp != 0 ? request->end : hello.end;
        hello.flags |= request->is_ready ? XYZ_HELLO_READY : 0;
    }
    xyz_control_send(service, route, hello);
}

void xyz_hellos_call(xyz_service_t *service, const xyz_call_t *call)
{
    if (call->has_others && xyz_neighbour_is_slow(service, &call->route)) {
        return;
    }
    if (call->is_goodbye) {
        xyz_control_send(service, &call->route,
                         (xyz_hello_t){.flags = XYZ_HELLO_ASKS | XYZ_HELLO_GOODBYE});
        return;
    }
    if (call->transport == XYZ_TRANSPORT_XRC) {
        xyz_xrc_call(service, call);
        return;
    }
    uint64_t slot = xyz_slot_key(&call->route, call->transport);
    xyz_connection_request_t *request =
        call->transport != 0 ? xyz_map_get(&service->hellos->requests, slot) : NULL;
    if (request != NULL) {
        xyz_request_limit_mtu(request, call->mtu);
    }
    say_hello(service, &call->route, request,
              (xyz_hello_t){.transport = (uint8_t)call->transport,
                            .epoch = call->epoch,
                            .end.mtu = call->mtu,
                            .flags = XYZ_HELLO_ASKS | xyz_hello_flags_for(call)});
}

/* A removal may move another request into its cell. */
static void forget_xrc_targets(xyz_service_t *service, xyz_name_t caller)
{
    xyz_map_t *requests = &service->hellos->requests;
    for (size_t cell = 0; cell < requests->size;) {
        xyz_connection_request_t *request = requests->cells[cell];
        if (request != NULL && request->caller == caller) {
            xyz_request_withdraw(service, request, false);
            free(xyz_map_remove(requests, request->key));
        } else {
            cell++;
        }
    }
}

/* An XRC caller's request stays, for the ranks that remain on that node know its epoch. */
void xyz_hellos_release(xyz_service_t *service, const xyz_call_t *call)
{
    xyz_map_t *requests = &service->hellos->requests;
    bool forgets = call->what == XYZ_CALL_FORGET;
    xyz_connection_request_t *request =
        call->transport != 0 ? xyz_map_get(requests, xyz_slot_key(&call->route, call->transport))
                             : NULL;
    if (request != NULL &&
        (request->epoch < call->epoch || (forgets && call->transport != XYZ_TRANSPORT_XRC))) {
        xyz_request_withdraw(service, request, false);
        request->epoch = call->epoch;
        xyz_place_return(service->network, &call->route, call->transport, &request->has_place);
    }
    if (request != NULL && forgets && call->transport != XYZ_TRANSPORT_XRC) {
        free(xyz_map_remove(requests, request->key));
    }
    if (forgets) {
        forget_xrc_targets(service, call->route.name);
    }
}

/* No request is made for a peer that is refused, or that refuses: most of a huge job may be. */
static xyz_connection_request_t *request_for(xyz_service_t *service, const xyz_hello_t *hello,
                                             int *error)
{
    uint64_t slot = xyz_slot_key(&hello->route, hello->transport);
    bool is_optional = hello->flags & XYZ_HELLO_OPTIONAL;
    if (xyz_map_get(&service->hellos->requests, slot) != NULL) {
        xyz_connection_request_t *request = xyz_request_at(service, slot, hello->epoch);
        xyz_request_limit_mtu(request, hello->end.mtu);
        if (hello->error != 0 && hello->epoch == request->epoch && !request->is_ready) {
            xyz_request_at(service, slot, hello->epoch + 1);
        } else if (hello->error == 0) {
            *error =
                xyz_request_prepare(service, request, &hello->route, hello->transport, is_optional);
        }
        return request;
    }
    xyz_connection_request_t first = {.key = slot, .epoch = hello->epoch, .mtu = hello->end.mtu};
    if (hello->error != 0 || (*error = xyz_request_prepare(service, &first, &hello->route,
                                                           hello->transport, is_optional)) != 0) {
        return NULL;
    }
    xyz_connection_request_t *request = xyz_request_at(service, slot, hello->epoch);
    if (request != NULL) {
        *request = first;
    }
    return request;
}

static void hear_connection(xyz_service_t *service, const xyz_hello_t *hello)
{
    const xyz_route_t *route = &hello->route;
    int error = 0;
    xyz_connection_request_t *request = request_for(service, hello, &error);
    if ((hello->flags & XYZ_HELLO_ANSWERS) && (error != 0 || hello->error != 0)) {
        xyz_service_tell(
            service, route,
            (xyz_notice_t){.what = XYZ_REFUSED, .error = error != 0 ? error : hello->error});
    }
    bool is_current =
        request != NULL && request->epoch == hello->epoch && error == 0 && hello->error == 0;
    if (is_current && hello->end.qp != 0) {
        xyz_request_connect(service, request, route, hello->end);
    }
    bool is_peer_ready = is_current && (hello->flags & XYZ_HELLO_READY);
    if (is_peer_ready && request->is_ready && !request->is_told_up) {
        request->is_told_up = true;
        xyz_service_tell(
            service, route,
            (xyz_notice_t){.what = XYZ_UP, .slot = request->key, .epoch = request->epoch});
    }
    /* We ask in turn only with news, or two ranks that cannot connect would never stop. */
    bool asks = error == 0 && request != NULL && !is_peer_ready &&
                (hello->end.qp == 0 || request->is_ready || !is_current);
    if (hello->flags & XYZ_HELLO_ASKS) {
        say_hello(service, route, request,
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
        if (hello.flags & XYZ_HELLO_WAKES) {
            service->is_wanted = true;
            xyz_service_wake(service);
        }
        if (hello.rails_out != 0 && hello.route.gid.rail < XYZ_RAILS &&
            !(hello.rails_out >> hello.route.gid.rail & 1)) {
            xyz_service_tell(service, &hello.route,
                             (xyz_notice_t){.what = XYZ_PEER_OUTAGE, .rails = hello.rails_out});
        }
        if (hello.flags & XYZ_HELLO_GOODBYE) {
            xyz_service_tell(service, &hello.route,
                             (xyz_notice_t){.what = hello.flags & XYZ_HELLO_ASKS
                                                        ? XYZ_GOODBYE
                                                        : XYZ_GOODBYE_TAKEN});
        } else if (hello.flags & XYZ_HELLO_ANSWERS) {
            xyz_service_tell(service, &hello.route,
                             (xyz_notice_t){.what = XYZ_ANSWERED, .idle_ticks = hello.idle_ticks});
        }
        if (hello.transport == XYZ_TRANSPORT_XRC) {
            xyz_xrc_hear(service, &hello);
        } else if (hello.transport != 0) {
            hear_connection(service, &hello);
        } else if (hello.flags & XYZ_HELLO_ASKS) {
            xyz_control_send(
                service, &hello.route,
                (xyz_hello_t){.flags = XYZ_HELLO_ANSWERS | (hello.flags & XYZ_HELLO_GOODBYE)});
        }
    }
}

void xyz_hellos_note_outage(xyz_service_t *service, const xyz_rail_t *rail, bool is_out)
{
    service->hellos->rails_out &= ~(1U << rail->index);
    service->hellos->rails_out |= (uint32_t)is_out << rail->index;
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
    for (size_t i = 0; i < hellos->requests.size; i++) {
        if (hellos->requests.cells[i] != NULL) {
            xyz_request_withdraw(service, hellos->requests.cells[i], false);
        }
    }
    xyz_map_clear(&hellos->requests);
    free(hellos);
}
