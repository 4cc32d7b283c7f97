/* Address handles for hellos. On Ethernet, looking for a neighbour that is not there holds the
 * service thread up for a second, and with it every rail. So a rest follows, in which hellos that
 * would mean another such look are neither sent nor heeded, if the peer has other routes. */
#include "engine/base/system.h"
#include "engine/transport/verbs/connect/control.h"

#include <errno.h>

#define SLOW_MILLISECONDS 200
#define REST_FACTOR 4
#define FRESH_MILLISECONDS 1000 /* an address handle is made anew after that */
#define ROOM_MILLISECONDS 2

static xyz_ud_qp_t *control_of(xyz_service_t *service, const xyz_route_t *route)
{
    return &xyz_route_rail(service->network, route)->control;
}

static xyz_destination_t *destination_of(xyz_service_t *service, const xyz_route_t *route)
{
    xyz_destination_t *destination = xyz_ahs_destination(&control_of(service, route)->ahs, route);
    if (destination == NULL) {
        service->is_out_of_memory = true;
    }
    return destination;
}

static xyz_rest_t *rest_of(const xyz_service_t *service, const xyz_route_t *route)
{
    return &service->hellos->rests[xyz_route_rail(service->network, route)->index];
}

/* When known neighbours go missing in a row, the fault is likely the rail's, and more would. */
static void miss(xyz_service_t *service, const xyz_route_t *route, xyz_destination_t *destination,
                 uint64_t until)
{
    xyz_rest_t *rest = rest_of(service, route);
    service->hellos->slow[route->here].to = route->gid;
    service->hellos->slow[route->here].until = until;
    if (destination->is_known || destination->is_one_way) {
        rest->until = until;
        rest->is_total = destination->is_known && ++rest->lost >= 2;
    }
    destination->is_known = false;
}

/* False unless trying again may help. */
static bool look(xyz_service_t *service, const xyz_route_t *route, xyz_destination_t *destination,
                 bool answers)
{
    xyz_ud_qp_t *ud = control_of(service, route);
    uint64_t before = xyz_milliseconds();
    while (!xyz_ud_qp_reserve_ah(ud)) {
        if (xyz_milliseconds() - before > ROOM_MILLISECONDS) {
            return false;
        }
    }
    struct ibv_ah *handle = xyz_route_ah(service->network, route);
    bool may_work = xyz_ahs_fill(&ud->ahs, destination, handle, errno, ud->completed);
    uint64_t spent = xyz_milliseconds() - before;
    if (handle != NULL) {
        rest_of(service, route)->lost = 0;
        destination->is_known = true;
        destination->is_one_way = false;
    } else if (spent >= SLOW_MILLISECONDS) {
        destination->is_one_way |= answers;
        miss(service, route, destination, before + (1 + REST_FACTOR) * spent);
    }
    return may_work;
}

xyz_ah_t *xyz_neighbour_ah(xyz_service_t *service, const xyz_route_t *route, bool answers)
{
    xyz_destination_t *destination = destination_of(service, route);
    if (destination == NULL) {
        return NULL;
    }
    if (destination->ah != NULL &&
        xyz_milliseconds() - destination->ah->made_at > FRESH_MILLISECONDS) {
        xyz_destination_refresh(destination);
    }
    while (destination->ah == NULL && look(service, route, destination, answers)) {
    }
    return destination->ah;
}

static bool is_last_missed(const xyz_hellos_t *hellos, const xyz_route_t *route)
{
    const xyz_gid_t *last = &hellos->slow[route->here].to;
    return memcmp(last->bytes, route->gid.bytes, sizeof(last->bytes)) == 0;
}

bool xyz_neighbour_is_slow(const xyz_service_t *service, const xyz_route_t *route)
{
    const xyz_hellos_t *hellos = service->hellos;
    const xyz_rest_t *rest = rest_of(service, route);
    uint64_t now = xyz_milliseconds();
    return (now < rest->until && rest->is_total) ||
           (now < hellos->slow[route->here].until &&
            (!hellos->slow[route->here].has_heard || is_last_missed(hellos, route)));
}

/* A hello suggests that a missing neighbour is back, unless an answer to it has failed before. Such
 * a peer probes faster than the answers fail, so answering each would never end. */
bool xyz_neighbour_heard(xyz_service_t *service, const xyz_hello_t *hello)
{
    const xyz_route_t *route = &hello->route;
    const xyz_rest_t *rest = rest_of(service, route);
    xyz_destination_t *destination = destination_of(service, route);
    if (destination == NULL) {
        return false;
    }
    service->hellos->slow[route->here].has_heard = true;
    if (!destination->is_one_way) {
        destination->is_known = true;
        if (is_last_missed(service->hellos, route)) {
            service->hellos->slow[route->here].until = 0;
        }
    }
    return !(hello->flags & XYZ_HELLO_HAS_OTHERS) || !(rest->is_total || destination->is_one_way) ||
           xyz_milliseconds() >= rest->until;
}
