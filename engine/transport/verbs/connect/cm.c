/* Calls through rdma_cm, for iWARP and for cards with no datagrams.
 *
 * When two ranks call each other at once, the lower one's call wins. A probe is a call that the
 * peer rejects, with a note that shows it is there. Queue pairs are our own and not the library's,
 * so that the engine may end them without this thread. */
#include "engine/base/system.h"
#include "engine/transport/verbs/connect/service.h"

#include <errno.h>
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <unistd.h>

#define PATIENCE_MILLISECONDS 3000

/* The private data of every call and answer; a call may have 56 bytes. */
typedef struct {
    uint64_t key; /* the called rank's, both ways */
    xyz_name_t caller;
    uint32_t epoch;
    uint32_t idle_ticks;
    uint16_t error;
    uint8_t here; /* as the called rank sees the route */
    uint8_t there;
    uint8_t transport; /* 0 in a probe */
    uint8_t window;
    uint8_t is_optional;
} note_t;
XYZ_WIRE_SIZE(note_t, 32);

typedef struct connection_request connection_request_t;

typedef struct {
    connection_request_t *request;
    struct rdma_cm_id *id; /* NULL if there is no attempt */
    xyz_call_t call;
    bool is_ours;
    bool is_handed_over;
    xyz_connection_t *connection;
    struct ibv_qp *qp; /* the connection's, or a probe's own */
} attempt_t;

struct connection_request {
    uint64_t slot;
    uint32_t epoch;
    bool has_place;
    attempt_t current;
    attempt_t probe;
};

typedef struct xyz_cm {
    struct rdma_event_channel *channel;
    struct rdma_cm_id *listeners[XYZ_GIDS];
    xyz_map_t requests;
} xyz_cm_t;

static struct sockaddr_storage socket_address(const xyz_gid_t *gid, uint16_t port)
{
    struct sockaddr_storage address = {0};
    if (xyz_gid_is_ipv4(gid)) {
        struct sockaddr_in *v4 = (struct sockaddr_in *)&address;
        *v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = port};
        memcpy(&v4->sin_addr, gid->bytes + 12, 4);
    } else {
        struct sockaddr_in6 *v6 = (struct sockaddr_in6 *)&address;
        *v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = port};
        memcpy(&v6->sin6_addr, gid->bytes, 16);
    }
    return address;
}

static struct rdma_cm_id *create_id(const xyz_service_t *service, void *context)
{
    struct rdma_cm_id *id;
    uint8_t class = (uint8_t)service->network->config->traffic_class;
    if (rdma_create_id(service->cm->channel, &id, context, RDMA_PS_TCP) != 0) {
        return NULL;
    }
    if (class != 0) {
        rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &class, sizeof(class));
    }
    return id;
}

/* Two devices may serve one interface, and rdma_cm takes whichever it likes. */
static bool is_on(const struct rdma_cm_id *id, const xyz_rail_t *rail)
{
    return id->verbs != NULL && id->port_num == rail->port.port &&
           strcmp(ibv_get_device_name(id->verbs->device), rail->port.device) == 0;
}

static void hand_over(xyz_service_t *service, attempt_t *attempt)
{
    attempt->is_handed_over = true;
    xyz_service_tell(service, &attempt->call.route,
                     (xyz_notice_t){.what = XYZ_OPENED, .connection = attempt->connection});
}

/* Even a connection that never came about may have completions, so the engine must end it. */
static void give_up(xyz_service_t *service, attempt_t *attempt, const char *fault)
{
    connection_request_t *request = attempt->request;
    if (attempt->id == NULL) {
        return;
    }
    rdma_destroy_id(attempt->id);
    if (attempt->is_handed_over) {
        xyz_service_tell(service, NULL,
                         (xyz_notice_t){.what = XYZ_BROKEN,
                                        .slot = request->slot,
                                        .epoch = request->epoch++,
                                        .fault = fault});
    } else if (attempt->connection != NULL) {
        xyz_connection_return_place(attempt->connection, &request->has_place);
        attempt->connection->is_aborted = true;
        hand_over(service, attempt);
    } else if (attempt->qp != NULL) {
        ibv_destroy_qp(attempt->qp);
    }
    *attempt = (attempt_t){.request = request};
}

static connection_request_t *request_at(xyz_service_t *service, const xyz_route_t *route,
                                        uint32_t epoch)
{
    connection_request_t *request = xyz_map_ensure(
        &service->cm->requests, xyz_slot_key(route, XYZ_TRANSPORT_RC), sizeof(*request));
    if (request == NULL) {
        service->is_out_of_memory = true;
        return NULL;
    }
    request->current.request = request->probe.request = request;
    if (epoch > request->epoch) {
        give_up(service, &request->current, "the connection was replaced");
        request->epoch = epoch;
    }
    return request;
}

void xyz_cm_call(xyz_service_t *service, const xyz_call_t *call)
{
    connection_request_t *request = request_at(service, &call->route, call->epoch);
    if (request == NULL) {
        return;
    }
    attempt_t *attempt = call->transport != 0 && !request->current.is_handed_over
                             ? &request->current
                             : &request->probe;
    if (attempt->id != NULL && call->time - attempt->call.time < PATIENCE_MILLISECONDS) {
        return;
    }
    give_up(service, attempt, NULL);
    struct sockaddr_storage from =
        socket_address(&service->network->address->gids[call->route.here], 0);
    struct sockaddr_storage to = socket_address(&call->route.gid, call->route.gid.cm_port);
    *attempt = (attempt_t){
        .request = request, .id = create_id(service, attempt), .call = *call, .is_ours = true};
    attempt->call.transport = attempt == &request->current ? call->transport : 0;
    if (attempt->id != NULL &&
        rdma_resolve_addr(attempt->id, (struct sockaddr *)&from, (struct sockaddr *)&to,
                          PATIENCE_MILLISECONDS) != 0) {
        give_up(service, attempt, NULL);
    }
}

void xyz_cm_release(xyz_service_t *service, const xyz_call_t *call)
{
    uint64_t slot = xyz_slot_key(&call->route, XYZ_TRANSPORT_RC);
    connection_request_t *request =
        service->cm != NULL ? xyz_map_get(&service->cm->requests, slot) : NULL;
    if (request == NULL || (call->what == XYZ_CALL_RELEASE && request->epoch >= call->epoch &&
                            request->current.id != NULL)) {
        return;
    }
    give_up(service, &request->current, NULL);
    give_up(service, &request->probe, NULL);
    request->epoch = (uint32_t)xyz_max(request->epoch, call->epoch);
    xyz_place_return(service->network, &call->route, XYZ_TRANSPORT_RC, &request->has_place);
    if (call->what == XYZ_CALL_FORGET) {
        free(xyz_map_remove(&service->cm->requests, slot));
    }
}

static struct rdma_conn_param terms(const xyz_rail_t *rail, const attempt_t *attempt,
                                    const note_t *note)
{
    return (struct rdma_conn_param){
        .private_data = note,
        .private_data_len = sizeof(*note),
        .responder_resources =
            (uint8_t)xyz_min(rail->address->reads, attempt->call.route.rail.reads),
        .initiator_depth = (uint8_t)xyz_min(rail->reads, attempt->call.route.rail.reads),
        .retry_count = XYZ_RETRIES,
        .rnr_retry_count = XYZ_RNR_FOREVER,
        .srq = attempt->qp->srq != NULL,
        .qp_num = attempt->qp->qp_num};
}

/* Returns an errno value. */
static int make_queue_pair(xyz_service_t *service, attempt_t *attempt)
{
    const xyz_call_t *call = &attempt->call;
    if (call->transport == 0) {
        attempt->qp =
            xyz_qp_create(xyz_route_rail(service->network, &call->route), IBV_QPT_RC, 1, NULL);
    } else {
        attempt->connection = xyz_connection_create(service->network, &call->route, call->transport,
                                                    attempt->request->epoch, call->is_optional,
                                                    &attempt->request->has_place);
        attempt->qp = attempt->connection != NULL ? attempt->connection->qp : NULL;
    }
    int error = errno;
    return attempt->qp != NULL ? 0 : error != 0 ? error : ENOMEM;
}

static bool send_connect_request(xyz_service_t *service, attempt_t *attempt)
{
    const xyz_route_t *route = &attempt->call.route;
    const xyz_rail_t *rail = xyz_route_rail(service->network, route);
    int error = make_queue_pair(service, attempt);
    if (error != 0) {
        if (attempt->call.transport != 0) {
            xyz_service_tell(service, route, (xyz_notice_t){.what = XYZ_REFUSED, .error = error});
        }
        return false;
    }
    note_t note = {.key = route->key,
                   .caller = service->network->name,
                   .epoch = attempt->request->epoch,
                   .here = route->there,
                   .there = route->here,
                   .transport = (uint8_t)attempt->call.transport,
                   .window = rail->address->window,
                   .is_optional = attempt->call.is_optional};
    struct rdma_conn_param asked = terms(rail, attempt, &note);
    return rdma_connect(attempt->id, &asked) == 0;
}

/* On iWARP the driver does this. */
static bool make_ready(const attempt_t *attempt)
{
    const xyz_rail_t *rail = attempt->connection->rail;
    for (enum ibv_qp_state state = IBV_QPS_RTR;
         rail->port.gid.fabric != XYZ_IWARP && state <= IBV_QPS_RTS; state++) {
        struct ibv_qp_attr attr = {.qp_state = state};
        int mask;
        if (rdma_init_qp_attr(attempt->id, &attr, &mask) != 0) {
            return false;
        }
        attr.min_rnr_timer = XYZ_RNR_PAUSE;
        attr.timeout = XYZ_ACK_TIMEOUT;
        if (ibv_modify_qp(attempt->qp, &attr, mask) != 0) {
            return false;
        }
    }
    return true;
}

static void tell_up(xyz_service_t *service, const attempt_t *attempt)
{
    xyz_service_tell(service, &attempt->call.route,
                     (xyz_notice_t){.what = XYZ_UP,
                                    .slot = attempt->request->slot,
                                    .epoch = attempt->request->epoch});
}

/* On iWARP the caller must send first: the other end is up when an empty greeting arrives. */
static bool accepted(xyz_service_t *service, attempt_t *attempt)
{
    struct ibv_send_wr greeting = {.wr_id = (uintptr_t)attempt->connection | XYZ_WORK_SEND,
                                   .opcode = IBV_WR_SEND};
    struct ibv_send_wr *refused;
    if (attempt->connection == NULL || !make_ready(attempt) ||
        (attempt->call.route.gid.fabric == XYZ_IWARP
             ? ibv_post_send(attempt->qp, &greeting, &refused)
             : rdma_establish(attempt->id)) != 0) {
        return false;
    }
    hand_over(service, attempt);
    tell_up(service, attempt);
    return true;
}

/* Fills in why not, if the caller should know. */
static bool accept_call(xyz_service_t *service, struct rdma_cm_id *id, note_t *note, uint8_t reads)
{
    xyz_call_t call = {.route = {.name = note->caller,
                                 .rail = {.reads = reads, .window = note->window},
                                 .here = note->here,
                                 .there = note->there},
                       .transport = XYZ_TRANSPORT_RC,
                       .is_optional = note->is_optional};
    connection_request_t *request = request_at(service, &call.route, note->epoch);
    if (request == NULL) {
        return false;
    }
    attempt_t *attempt = &request->current;
    bool gives_way =
        attempt->id == NULL || (!attempt->is_handed_over && service->network->name > note->caller);
    if (note->epoch < request->epoch || !gives_way) {
        note->epoch = request->epoch;
        return false;
    }
    give_up(service, attempt, NULL);
    attempt->call = call;
    note->error = (uint16_t)make_queue_pair(service, attempt);
    if (attempt->qp == NULL) {
        return false;
    }
    attempt->id = id;
    id->context = attempt;
    struct rdma_conn_param granted = terms(attempt->connection->rail, attempt, note);
    if (make_ready(attempt) && rdma_accept(id, &granted) == 0) {
        hand_over(service, attempt);
    } else {
        give_up(service, attempt, NULL);
    }
    return true;
}

static void called(xyz_service_t *service, struct rdma_cm_id *id, note_t note, uint8_t reads)
{
    xyz_network_t *network = service->network;
    bool is_ours = note.key == network->address->key && note.here < network->address->gid_count &&
                   note.window >= XYZ_RC_LEAST_WINDOW &&
                   is_on(id, &network->rails[network->address->gids[note.here].rail]);
    note.idle_ticks = service->idle_ticks;
    if (is_ours) {
        service->is_wanted = true;
        xyz_service_wake(service);
    }
    if (!is_ours || note.transport == 0 || !accept_call(service, id, &note, reads)) {
        rdma_reject(id, &note, is_ours ? sizeof(note) : 0);
        rdma_destroy_id(id);
        service->dropped += !is_ours;
    }
}

/* Returns whether the attempt goes on. */
static bool advance(xyz_service_t *service, attempt_t *attempt, enum rdma_cm_event_type event,
                    const note_t *note)
{
    const xyz_route_t *route = &attempt->call.route;
    const xyz_rail_t *rail = xyz_route_rail(service->network, route);
    bool is_answer = attempt->is_ours && note->key == route->key;
    if (is_answer) {
        xyz_service_tell(service, route,
                         (xyz_notice_t){.what = XYZ_ANSWERED, .idle_ticks = note->idle_ticks});
    }
    switch (event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        return is_on(attempt->id, rail) &&
               rdma_resolve_route(attempt->id, PATIENCE_MILLISECONDS) == 0;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return send_connect_request(service, attempt);
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED:
        if (!attempt->is_ours && rail->port.gid.fabric != XYZ_IWARP) {
            tell_up(service, attempt);
        }
        return attempt->is_handed_over || (is_answer && accepted(service, attempt));
    case RDMA_CM_EVENT_REJECTED:
        if (is_answer && note->error != 0) {
            xyz_service_tell(service, route,
                             (xyz_notice_t){.what = XYZ_REFUSED, .error = note->error});
        }
        if (is_answer && attempt->call.transport != 0) {
            request_at(service, route, note->epoch);
        }
        return false;
    default:
        return event == RDMA_CM_EVENT_ADDR_CHANGE;
    }
}

void xyz_cm_serve(xyz_service_t *service)
{
    struct rdma_cm_event *event;
    while (rdma_get_cm_event(service->cm->channel, &event) == 0) {
        struct rdma_cm_event copy = *event;
        note_t note = {0};
        if (event->param.conn.private_data_len >= sizeof(note)) {
            memcpy(&note, event->param.conn.private_data, sizeof(note));
        }
        attempt_t *attempt = event->id->context;
        rdma_ack_cm_event(event);
        if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST) {
            called(service, copy.id, note,
                   (uint8_t)xyz_min(copy.param.conn.responder_resources,
                                    copy.param.conn.initiator_depth));
        } else if (attempt != NULL && !advance(service, attempt, copy.event, &note)) {
            give_up(service, attempt, "the peer or the network has ended the connection");
        }
    }
}

/* Every Ethernet port listens, since any peer may be the one that lacks datagrams. */
static void listen_on(xyz_service_t *service, size_t index)
{
    xyz_gid_t *gid = &service->network->address->gids[index];
    struct sockaddr_storage address = socket_address(gid, 0);
    if (gid->fabric < XYZ_ROCE_V2 || xyz_gid_is_link_local(gid)) {
        return;
    }
    struct rdma_cm_id *id = service->cm->listeners[index] = create_id(service, NULL);
    if (id != NULL && rdma_bind_addr(id, (struct sockaddr *)&address) == 0 &&
        is_on(id, &service->network->rails[gid->rail]) && rdma_listen(id, SOMAXCONN) == 0) {
        gid->cm_port = rdma_get_src_port(id);
    }
}

int xyz_cm_open(xyz_service_t *service)
{
    const xyz_network_address_t *address = service->network->address;
    bool has_ip = false;
    for (size_t i = 0; i < address->gid_count; i++) {
        has_ip |= address->gids[i].fabric >= XYZ_ROCE_V2;
    }
    if (!has_ip || access("/dev/infiniband/rdma_cm", W_OK) != 0 ||
        (service->cm = calloc(1, sizeof(xyz_cm_t))) == NULL) {
        return -1;
    }
    service->cm->channel = rdma_create_event_channel();
    if (service->cm->channel == NULL || fcntl(service->cm->channel->fd, F_SETFL, O_NONBLOCK) != 0) {
        return -1;
    }
    for (size_t i = 0; i < address->gid_count; i++) {
        listen_on(service, i);
    }
    return service->cm->channel->fd;
}

void xyz_cm_close(xyz_service_t *service)
{
    xyz_cm_t *cm = service->cm;
    if (cm == NULL) {
        return;
    }
    for (size_t i = 0; i < cm->requests.size; i++) {
        connection_request_t *request = cm->requests.cells[i];
        if (request != NULL) {
            give_up(service, &request->current, NULL);
            give_up(service, &request->probe, NULL);
        }
    }
    for (size_t i = 0; i < XYZ_GIDS; i++) {
        if (cm->listeners[i] != NULL) {
            rdma_destroy_id(cm->listeners[i]);
        }
    }
    if (cm->channel != NULL) {
        rdma_destroy_event_channel(cm->channel);
    }
    xyz_map_clear(&cm->requests);
    free(cm);
}
