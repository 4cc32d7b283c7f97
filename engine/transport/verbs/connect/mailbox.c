/* The two queues between the engine and the service thread: calls one way, notices the other. */
#include "engine/core/sleep.h"
#include "engine/core/wake.h"
#include "engine/transport/verbs/connect/service.h"

#include <stdlib.h>
#include <sys/eventfd.h>

static void push(xyz_service_t *service, xyz_queue_t *queue, const void *item, size_t size)
{
    xyz_node_t *copy = malloc(size);
    if (copy == NULL) {
        service->is_out_of_memory = true;
        return;
    }
    pthread_mutex_lock(&service->mutex);
    xyz_queue_push(queue, memcpy(copy, item, size));
    pthread_mutex_unlock(&service->mutex);
}

void xyz_service_call(xyz_service_t *service, const xyz_call_t *call)
{
    push(service, &service->calls, call, sizeof(*call));
    eventfd_write(service->wake_fd, 1);
}

void xyz_service_tell(xyz_service_t *service, const xyz_route_t *route, xyz_notice_t notice)
{
    if (route != NULL) {
        notice.name = route->name;
        notice.here = route->here;
        notice.there = route->there;
        notice.is_twin = route->is_twin;
    }
    push(service, &service->notices, &notice, sizeof(notice));
    if (notice.what == XYZ_ANSWERED) { /* whoever has called will look again */
        service->has_notices = true;
        xyz_wake(service->wake_word);
    } else {
        xyz_service_wake(service);
    }
}

void xyz_service_wake(xyz_service_t *service)
{
    service->has_notices = true;
    if (*service->wake_word != 0) {
        xyz_wake(service->wake_word);
    } else {
        xyz_helper_wake(service->helper_word, XYZ_HELPER_CALLED);
    }
}

xyz_queue_t xyz_service_take_notices(xyz_service_t *service)
{
    service->has_notices = false;
    pthread_mutex_lock(&service->mutex);
    xyz_queue_t notices = xyz_queue_take(&service->notices);
    pthread_mutex_unlock(&service->mutex);
    return notices;
}
