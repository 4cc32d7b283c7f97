#include "engine/verbs/service.h"

#include "engine/core/system.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define FIRST_PAUSE 20
#define LONGEST_PAUSE 1000

xyz_connection_t *xyz_service_connection(xyz_service_t *service, xyz_name_t name,
                                         const xyz_port_address_t *address)
{
    pthread_mutex_lock(&service->mutex);
    xyz_connection_t *connection = xyz_map_get(&service->connections, name);
    if (connection == NULL && (connection = calloc(1, sizeof(*connection))) != NULL) {
        connection->name = name;
        connection->address = *address;
        if (!xyz_map_add(&service->connections, name, connection)) {
            free(connection);
            connection = NULL;
        }
    }
    pthread_mutex_unlock(&service->mutex);
    return connection;
}

void xyz_service_call(xyz_service_t *service, xyz_connection_t *connection)
{
    pthread_mutex_lock(&service->mutex);
    if (!connection->is_requested) {
        connection->is_requested = true;
        xyz_queue_push(&service->requests, &connection->request);
        eventfd_write(service->wake_fd, 1);
    }
    pthread_mutex_unlock(&service->mutex);
}

static bool is_lost(const xyz_connection_t *connection)
{
    return connection->state == XYZ_SILENT || connection->state == XYZ_REFUSED;
}

static bool ensure_queue_pair(xyz_service_t *service, xyz_connection_t *connection)
{
    if (connection->qp == NULL && !is_lost(connection)) {
        connection->psn = xyz_random() & 0xffffff;
        connection->qp = xyz_device_create_qp(service->device);
        if (connection->qp == NULL) {
            connection->error = errno;
            connection->state = XYZ_REFUSED;
        } else {
            service->queue_pairs++;
        }
    }
    return !is_lost(connection);
}

static void say_hello(xyz_service_t *service, xyz_connection_t *connection, bool wants_answer)
{
    _Atomic uint32_t *expected = connection->expected;
    xyz_hello_t hello = {.key = connection->address.key,
                         .source = service->name,
                         .address = service->address,
                         .qp = connection->qp->qp_num,
                         .psn = connection->psn,
                         .ack = expected != NULL ? *expected : 0,
                         .flags = (connection->ready ? XYZ_HELLO_READY : 0) |
                                  (wants_answer ? XYZ_HELLO_ANSWER : 0)};
    if (connection->path == NULL) { /* on RoCE this fails while there is no route or neighbour */
        struct ibv_ah_attr path = xyz_device_path(service->device, &connection->address);
        connection->path = ibv_create_ah(service->device->pd, &path);
    }
    if (connection->path != NULL) {
        xyz_control_send(&service->control, connection->path, connection->address.control_qp,
                         &hello);
    }
}

static void begin_calling(xyz_service_t *service, xyz_connection_t *connection, unsigned delay)
{
    if (connection->is_calling && !connection->answered) {
        return;
    }
    connection->answered = false;
    connection->waited = 0;
    connection->pause = 0;
    connection->next_call = xyz_milliseconds() + delay;
    if (!connection->is_calling) {
        connection->is_calling = true;
        xyz_queue_push(&service->calling, &connection->calling);
    }
}

static void hear_hello(xyz_service_t *service, const xyz_hello_t *hello)
{
    if (hello->key != service->address.key) {
        service->dropped++;
        return;
    }
    xyz_connection_t *connection = xyz_service_connection(service, hello->source, &hello->address);
    if (connection == NULL || !ensure_queue_pair(service, connection)) {
        return;
    }
    /* This too fails while there is no neighbour; the peer's next hello tries again. */
    connection->ready = connection->ready ||
                        xyz_device_connect_qp(service->device, connection->qp, connection->psn,
                                              &connection->address, hello->qp, hello->psn) == 0;
    if (!connection->ready) {
        return;
    }
    bool peer_ready = hello->flags & XYZ_HELLO_READY;
    if (peer_ready) {
        connection->probed_ack = XYZ_PROBED | hello->ack;
        connection->answered = true;
        connection->state = XYZ_CONNECTED;
    } else if (connection->state == XYZ_CONNECTING) {
        begin_calling(service, connection, FIRST_PAUSE);
    }
    if (hello->flags & XYZ_HELLO_ANSWER) {
        say_hello(service, connection, !peer_ready);
    }
}

/* Returns whether to go on calling. */
static bool call(xyz_service_t *service, xyz_connection_t *connection, uint64_t now)
{
    if (connection->answered || !ensure_queue_pair(service, connection)) {
        return false;
    }
    if (now < connection->next_call || !xyz_control_has_room(&service->control)) {
        return true;
    }
    connection->waited += connection->pause;
    if (connection->waited >= service->timeout) {
        connection->state = XYZ_SILENT;
        return false;
    }
    service->retries += connection->pause != 0;
    connection->pause =
        (unsigned)xyz_min(xyz_max(2 * (size_t)connection->pause, FIRST_PAUSE), LONGEST_PAUSE);
    connection->next_call = now + connection->pause;
    say_hello(service, connection, true);
    return true;
}

/* Returns the milliseconds until the next call is due, or -1. */
static int make_calls(xyz_service_t *service)
{
    uint64_t now = xyz_milliseconds();
    uint64_t next = UINT64_MAX;
    xyz_queue_t calling = xyz_queue_take(&service->calling);
    while (calling.first != NULL) {
        xyz_connection_t *connection =
            XYZ_OWNER(xyz_queue_pop(&calling), xyz_connection_t, calling);
        connection->is_calling = call(service, connection, now);
        if (connection->is_calling) {
            xyz_queue_push(&service->calling, &connection->calling);
            next = xyz_min(next, connection->next_call);
        }
    }
    now = xyz_milliseconds();
    return next == UINT64_MAX || !xyz_control_has_room(&service->control)
               ? -1
               : (int)(xyz_max(next, now) - now);
}

static void take_requests(xyz_service_t *service)
{
    eventfd_t count;
    eventfd_read(service->wake_fd, &count);
    pthread_mutex_lock(&service->mutex);
    while (service->requests.first != NULL) {
        xyz_connection_t *connection =
            XYZ_OWNER(xyz_queue_pop(&service->requests), xyz_connection_t, request);
        connection->is_requested = false;
        begin_calling(service, connection, 0);
    }
    pthread_mutex_unlock(&service->mutex);
}

/* A connection's own errors also show as completions, which is where the engine learns of them. */
static void read_device_events(xyz_service_t *service)
{
    struct ibv_async_event event;
    while (ibv_get_async_event(service->device->context, &event) == 0) {
        if (event.event_type == IBV_EVENT_DEVICE_FATAL || event.event_type == IBV_EVENT_CQ_ERR ||
            event.event_type == IBV_EVENT_SRQ_ERR) {
            service->fatal_event = ibv_event_type_str(event.event_type);
        }
        ibv_ack_async_event(&event);
    }
}

static void *serve(void *argument)
{
    xyz_service_t *service = argument;
    struct pollfd sources[] = {{.fd = service->wake_fd, .events = POLLIN},
                               {.fd = service->control.channel->fd, .events = POLLIN},
                               {.fd = service->device->context->async_fd, .events = POLLIN}};
    for (;;) {
        xyz_hello_t hello;
        take_requests(service);
        if (service->stopping || service->fatal_event != NULL) {
            return NULL;
        }
        while (xyz_control_receive(&service->control, &hello)) {
            hear_hello(service, &hello);
        }
        poll(sources, XYZ_COUNT(sources), make_calls(service));
        if (sources[2].revents != 0) {
            read_device_events(service);
        }
    }
}

static void release(xyz_service_t *service)
{
    xyz_control_close(&service->control);
    for (size_t i = 0; i < service->connections.size; i++) {
        xyz_connection_t *connection = service->connections.cells[i].value;
        if (connection != NULL && connection->qp != NULL) {
            ibv_destroy_qp(connection->qp);
        }
        if (connection != NULL && connection->path != NULL) {
            ibv_destroy_ah(connection->path);
        }
        free(connection);
    }
    xyz_map_clear(&service->connections);
    if (service->wake_fd >= 0) {
        close(service->wake_fd);
    }
    pthread_mutex_destroy(&service->mutex);
}

bool xyz_service_start(xyz_service_t *service, const xyz_device_t *device,
                       const xyz_engine_t *engine)
{
    *service = (xyz_service_t){.device = device,
                               .name = engine->host.name,
                               .address = device->address,
                               .timeout = engine->config.path_timeout * 1000,
                               .wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)};
    pthread_mutex_init(&service->mutex, NULL);
    if (service->wake_fd >= 0 && fcntl(device->context->async_fd, F_SETFL, O_NONBLOCK) == 0 &&
        xyz_control_open(&service->control, device)) {
        service->address.key = xyz_random();
        service->address.control_qp = service->control.qp->qp_num;
        errno = xyz_thread_start(&service->thread, "xyz-service", serve, service);
        if (errno == 0) {
            return true;
        }
    }
    int error = errno;
    release(service);
    errno = error;
    return false;
}

void xyz_service_stop(xyz_service_t *service)
{
    service->stopping = true;
    eventfd_write(service->wake_fd, 1);
    pthread_join(service->thread, NULL);
    release(service);
}
