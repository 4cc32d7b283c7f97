/* Setting up XRC by hellos. A caller has one queue pair for all ranks of a domain. The first rank
 * that it calls makes the target; each later one opens it too, so that it outlives its maker. */
#include "engine/base/system.h"
#include "engine/transport/verbs/connect/control.h"

#include <errno.h>

/* A maker that is only slow leaves a target too many, so another is asked late. */
static uint64_t patience_with_maker(const xyz_service_t *service)
{
    return (uint64_t)service->network->config->path_timeout * 1000 / 3;
}

void xyz_xrc_call(xyz_service_t *service, const xyz_call_t *call)
{
    const xyz_route_t *route = &call->route;
    xyz_connection_request_t *request =
        xyz_request_at(service, xyz_slot_key(route, XYZ_TRANSPORT_XRC), call->epoch);
    if (request == NULL) {
        return;
    }
    xyz_request_limit_mtu(request, call->mtu);
    int error = xyz_request_prepare(service, request, route, XYZ_TRANSPORT_XRC, call->is_optional);
    if (error != 0) {
        xyz_service_tell(service, route, (xyz_notice_t){.what = XYZ_REFUSED, .error = error});
        return;
    }
    if (!request->is_ready &&
        (request->maker_since == 0 ||
         xyz_milliseconds() - request->maker_since > patience_with_maker(service))) {
        request->maker = route->name;
        request->maker_since = xyz_milliseconds();
    }
    xyz_hello_t hello = {.flags = XYZ_HELLO_ASKS}; /* the others are only probed meanwhile */
    if (request->is_ready || request->maker == route->name) {
        hello = (xyz_hello_t){.transport = XYZ_TRANSPORT_XRC,
                              .flags = XYZ_HELLO_ASKS,
                              .epoch = request->epoch,
                              .target = request->target,
                              .end = request->end,
                              .slot = request->key};
    }
    hello.flags |= xyz_hello_flags_for(call);
    xyz_control_send(service, route, hello);
}

/* The target never sends, so its own sequence number is of no account. */
static struct ibv_qp *make_target(xyz_service_t *service, const xyz_hello_t *hello, int *error)
{
    xyz_rail_t *rail = xyz_route_rail(service->network, &hello->route);
    struct ibv_ah_attr address;
    if ((hello->flags & XYZ_HELLO_OPTIONAL) && rail->targets >= rail->max_targets) {
        *error = EDQUOT; /* or many callers would leave this rank no queue pair of its own */
        return NULL;
    }
    struct ibv_qp *target = xyz_qp_create(rail, IBV_QPT_XRC_RECV, 0, NULL);
    if (target == NULL) {
        *error = errno != 0 ? errno : ENOMEM;
    } else if (!xyz_route_ah_attr(service->network, &hello->route, &address) ||
               xyz_qp_connect(rail, target, (xyz_end_t){.mtu = rail->address->mtu}, &address,
                              &hello->route.rail, hello->end) != 0) {
        ibv_destroy_qp(target);
        target = NULL;
    }
    rail->targets += target != NULL;
    return target;
}

/* The answer names the target that we hold, or none. */
static void join(xyz_service_t *service, const xyz_hello_t *hello)
{
    xyz_rail_t *rail = xyz_route_rail(service->network, &hello->route);
    xyz_connection_request_t *request = xyz_request_at(
        service, xyz_hash(hello->slot, &hello->route.name, sizeof(xyz_name_t)), hello->epoch);
    int error = 0;
    if (request == NULL || request->epoch != hello->epoch) {
        return;
    }
    rail->is_used = true;
    request->caller = hello->route.name;
    if (request->held != NULL && hello->target != 0 && hello->target != request->held->qp_num) {
        xyz_request_let_go(request,
                           false); /* the caller gave up waiting, and took another rank's */
    }
    if (request->held == NULL) {
        request->made_on = hello->target == 0 ? rail : NULL;
        request->held = hello->target != 0 ? xyz_qp_open_target(rail, hello->target)
                                           : make_target(service, hello, &error);
    }
    xyz_control_send(
        service, &hello->route,
        (xyz_hello_t){.transport = XYZ_TRANSPORT_XRC,
                      .flags = XYZ_HELLO_ANSWERS,
                      .error = (uint16_t)error,
                      .epoch = hello->epoch,
                      .target = hello->target,
                      .end = {request->held != NULL ? request->held->qp_num : 0, 0, hello->end.mtu},
                      .slot = hello->slot});
}

static void joined(xyz_service_t *service, const xyz_hello_t *hello)
{
    xyz_connection_request_t *request = xyz_map_get(&service->hellos->requests, hello->slot);
    xyz_notice_t notice = {.slot = hello->slot, .epoch = hello->epoch};
    if (request == NULL || request->epoch != hello->epoch) {
        return;
    }
    if (!request->is_ready && hello->end.qp != 0) {
        xyz_request_connect(service, request, &hello->route, hello->end);
        request->target = request->is_ready ? hello->end.qp : 0;
    }
    if (hello->error != 0) {
        notice.what = XYZ_REFUSED;
        notice.error = hello->error;
    } else if (request->is_ready && hello->end.qp == request->target) {
        notice.what = XYZ_UP;
    } else if (hello->end.qp == 0 && hello->target != 0) {
        notice.what = XYZ_BROKEN;
        notice.fault = "all ranks that held the XRC target have gone";
    } else {
        return;
    }
    xyz_service_tell(service, &hello->route, notice);
}

void xyz_xrc_hear(xyz_service_t *service, const xyz_hello_t *hello)
{
    if (hello->flags & XYZ_HELLO_ASKS) {
        join(service, hello);
    } else {
        joined(service, hello);
    }
}
