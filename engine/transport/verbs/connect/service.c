#include "engine/transport/verbs/connect/service.h"

#include "engine/base/system.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define STALE_MILLISECONDS 1000 /* by then the engine has called again, if it still cares */

enum { EVENTS, HELLOS, COMPLETIONS, PER_RAIL };

/* One at a time, so that hellos are read in between. */
static bool make_a_call(xyz_service_t *service)
{
    pthread_mutex_lock(&service->mutex);
    xyz_call_t *call = (xyz_call_t *)xyz_queue_pop(&service->calls);
    pthread_mutex_unlock(&service->mutex);
    if (call == NULL) {
        return false;
    }
    if (call->what == XYZ_CALL_RESOLVE) {
        struct ibv_ah *ah = xyz_route_ah(service->network, &call->route);
        xyz_service_tell(
            service, &call->route,
            (xyz_notice_t){
                .what = XYZ_RESOLVED, .ah = ah, .error = errno, .destination = call->destination});
    } else if (call->what != XYZ_CALL_PEER) {
        xyz_hellos_release(service, call);
        xyz_cm_release(service, call);
    } else if (xyz_milliseconds() - call->time < STALE_MILLISECONDS) {
        bool has_hellos = call->route.rail.control_qp != 0 &&
                          xyz_route_rail(service->network, &call->route)->address->control_qp != 0;
        (has_hellos ? xyz_hellos_call : xyz_cm_call)(service, call);
    }
    free(call);
    return true;
}

/* A queue pair cannot be destroyed until its event is acknowledged, so its connection is there. */
static bool read_device_events(xyz_service_t *service, const xyz_rail_t *rail)
{
    struct ibv_async_event event;
    bool works = true;
    while (ibv_get_async_event(rail->context, &event) == 0) {
        enum ibv_event_type type = event.event_type;
        xyz_notice_t notice = {.here = (uint8_t)rail->index, .fault = ibv_event_type_str(type)};
        if (type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR ||
            type == IBV_EVENT_SRQ_ERR) {
            notice.what = XYZ_DEVICE_FAILED;
            xyz_service_tell(service, NULL, notice);
            works = false;
        } else if (type == IBV_EVENT_PORT_ERR || type == IBV_EVENT_PORT_ACTIVE ||
                   type == IBV_EVENT_LID_CHANGE || type == IBV_EVENT_PKEY_CHANGE) {
            notice.what = XYZ_OUTAGE;
            notice.fault = xyz_rail_outage(rail);
            xyz_hellos_note_outage(service, rail, notice.fault != NULL);
            xyz_service_tell(service, NULL, notice);
        } else if ((type == IBV_EVENT_QP_FATAL || type == IBV_EVENT_QP_REQ_ERR ||
                    type == IBV_EVENT_QP_ACCESS_ERR) &&
                   event.element.qp->qp_context != NULL) {
            const xyz_connection_t *connection = event.element.qp->qp_context;
            notice.what = XYZ_BROKEN;
            notice.slot = connection->slot;
            notice.epoch = connection->epoch;
            xyz_service_tell(service, NULL, notice);
        }
        ibv_ack_async_event(&event);
    }
    return works;
}

static void pass_on_completions(xyz_service_t *service, const xyz_rail_t *rail)
{
    struct ibv_cq *cq;
    void *unused;
    while (ibv_get_cq_event(rail->channel, &cq, &unused) == 0) {
        ibv_ack_cq_events(cq, 1);
    }
    service->is_disarmed = true;
    xyz_service_wake(service);
}

static void serve_rail(xyz_service_t *service, xyz_rail_t *rail, struct pollfd sources[PER_RAIL])
{
    if (sources[HELLOS].fd >= 0) {
        xyz_hellos_serve(service, rail);
    }
    if (sources[COMPLETIONS].revents != 0) {
        pass_on_completions(service, rail);
    }
    if (sources[EVENTS].revents != 0 && !read_device_events(service, rail)) {
        sources[EVENTS].fd = sources[HELLOS].fd = sources[COMPLETIONS].fd = -1;
    }
}

static void *serve(void *argument)
{
    xyz_service_t *service = argument;
    xyz_network_t *network = service->network;
    struct pollfd sources[2 + XYZ_RAILS * PER_RAIL] = {{service->wake_fd, POLLIN, 0},
                                                       {service->cm_fd, POLLIN, 0}};
    nfds_t count = 2;
    for (const xyz_rail_t *rail = network->rails; rail < network->rails + network->rail_count;
         rail++) {
        sources[count++] = (struct pollfd){rail->context->async_fd, POLLIN, 0};
        sources[count++] = (struct pollfd){
            rail->address->control_qp != 0 ? rail->control_channel->fd : -1, POLLIN, 0};
        sources[count++] =
            (struct pollfd){rail->channel != NULL ? rail->channel->fd : -1, POLLIN, 0};
    }
    while (!service->stopping) {
        for (size_t i = 0; i < network->rail_count; i++) {
            serve_rail(service, &network->rails[i], &sources[2 + i * PER_RAIL]);
        }
        if (sources[1].revents != 0) {
            xyz_cm_serve(service);
        }
        eventfd_t wakings;
        if (poll(sources, count, make_a_call(service) ? 0 : -1) > 0 && sources[0].revents != 0) {
            eventfd_read(service->wake_fd, &wakings);
        }
    }
    return NULL;
}

static bool can_be_called(const xyz_network_address_t *address)
{
    for (const xyz_gid_t *gid = address->gids; gid < address->gids + address->gid_count; gid++) {
        if (gid->cm_port != 0 || address->rails[gid->rail].control_qp != 0) {
            return true;
        }
    }
    errno = ENOPROTOOPT;
    return false;
}

bool xyz_service_start(xyz_service_t *service, xyz_network_t *network, const xyz_engine_t *engine)
{
    *service = (xyz_service_t){.network = network,
                               .wake_word = engine->wake_word,
                               .helper_word = engine->helper_word,
                               .is_disarmed = true,
                               .has_notices = true,
                               .wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)};
    pthread_mutex_init(&service->mutex, NULL);
    service->cm_fd = xyz_cm_open(service);
    if (service->wake_fd >= 0 && can_be_called(network->address) && xyz_hellos_open(service) &&
        (errno = xyz_thread_start(&service->thread, "xyz-service", serve, service)) == 0) {
        return true;
    }
    int error = errno;
    xyz_service_close(service);
    errno = error;
    return false;
}

void xyz_service_stop(xyz_service_t *service)
{
    service->stopping = true;
    eventfd_write(service->wake_fd, 1);
    pthread_join(service->thread, NULL);
}

void xyz_service_close(xyz_service_t *service)
{
    xyz_cm_close(service);
    xyz_hellos_close(service);
    while (service->calls.first != NULL) {
        free(xyz_queue_pop(&service->calls));
    }
    while (service->notices.first != NULL) {
        xyz_notice_t *notice = (xyz_notice_t *)xyz_queue_pop(&service->notices);
        if (notice->connection != NULL) {
            xyz_connection_destroy(notice->connection);
        }
        if (notice->ah != NULL) {
            ibv_destroy_ah(notice->ah);
        }
        free(notice);
    }
    if (service->wake_fd >= 0) {
        close(service->wake_fd);
    }
    pthread_mutex_destroy(&service->mutex);
}
