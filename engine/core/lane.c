#include "engine/core/lane.h"

#include "engine/core/transfer.h"

#include <stdlib.h>

typedef struct {
    xyz_waiter_t waiter;
    xyz_message_t message;
    char head[];
} posted_t;

typedef struct {
    xyz_errand_t errand;
    void *layout;
    size_t length;
    char data[];
} unpacking_t;

static void unpack_late(xyz_errand_t *errand, xyz_engine_t *engine)
{
    unpacking_t *unpacking = XYZ_OWNER(errand, unpacking_t, errand);
    engine->host.unpack(unpacking->layout, unpacking->data, unpacking->length);
    free(unpacking);
}

void xyz_buffer_unpack(xyz_engine_t *engine, const xyz_buffer_t *buffer, const void *data,
                       size_t length)
{
    if (!xyz_may_pack(engine, buffer)) {
        unpacking_t *unpacking = xyz_alloc(engine, sizeof(*unpacking) + length);
        *unpacking = (unpacking_t){{.run = unpack_late}, buffer->layout, length};
        memcpy(unpacking->data, data, length);
        xyz_queue_push(&engine->errands, &unpacking->errand.node);
        engine->errand_bytes += sizeof(*unpacking) + length;
        return;
    }
    if (buffer->traits & XYZ_ON_DEVICE) {
        xyz_run_errands(engine);
    }
    engine->host.unpack(buffer->layout, data, length);
}

void xyz_copy_long_from(const xyz_peer_t *peer, void *to, const void *data, size_t length)
{
    if (xyz_peer_is_on_node(peer)) {
        xyz_copy_shared(to, data, length, false);
    } else {
        xyz_copy_long(to, data, length);
    }
}

/* Runs waiters until one cannot finish. */
static unsigned resume_backlog(xyz_peer_t *peer)
{
    unsigned events = 0;
    xyz_resume_t result = XYZ_SENT;
    while (result == XYZ_SENT && peer->backlog.first != NULL) {
        xyz_waiter_t *waiter = XYZ_OWNER(xyz_queue_pop(&peer->backlog), xyz_waiter_t, node);
        result = waiter->type->resume(waiter, peer);
        if (result == XYZ_LANE_FULL) {
            xyz_queue_push_front(&peer->backlog, &waiter->node);
        } else if (result != XYZ_SENT) {
            xyz_queue_push(&peer->backlog, &waiter->node);
        }
        events += result == XYZ_SENT || result == XYZ_YIELDED;
    }
    if (peer->backlog.first != NULL && !peer->is_waiting) {
        peer->is_waiting = true;
        xyz_queue_push(&peer->engine->waiting_peers, &peer->waiting);
        xyz_helper_arm(peer->engine);
    }
    return events;
}

void xyz_lane_enqueue(xyz_peer_t *peer, xyz_waiter_t *waiter)
{
    xyz_queue_push(&peer->backlog, &waiter->node);
    resume_backlog(peer);
}

unsigned xyz_lanes_resume(xyz_engine_t *engine)
{
    unsigned events = 0;
    xyz_queue_t peers = xyz_queue_take(&engine->waiting_peers);
    while (peers.first != NULL) {
        xyz_peer_t *peer = XYZ_OWNER(xyz_queue_pop(&peers), xyz_peer_t, waiting);
        peer->is_waiting = false;
        events += resume_backlog(peer);
    }
    return events;
}

static xyz_resume_t resume_posted(xyz_waiter_t *waiter, xyz_peer_t *peer)
{
    posted_t *posted = XYZ_OWNER(waiter, posted_t, waiter);
    if (!peer->send(peer, &posted->message)) {
        return XYZ_LANE_FULL;
    }
    free(posted);
    return XYZ_SENT;
}

void xyz_lane_post(xyz_peer_t *peer, unsigned kind, const void *head, size_t length)
{
    xyz_message_t message = {.kind = kind, .head = head, .head_length = (uint32_t)length};
    if (xyz_lane_try(peer, &message)) {
        return;
    }
    static const xyz_waiter_type_t type = {.resume = resume_posted, .allocated = true};
    posted_t *posted = xyz_alloc(peer->engine, sizeof(*posted) + length);
    posted->waiter = (xyz_waiter_t){.type = &type};
    posted->message = message;
    posted->message.head = memcpy(posted->head, head, length);
    xyz_lane_enqueue(peer, &posted->waiter);
}

void xyz_lanes_discard(xyz_engine_t *engine)
{
    while (engine->waiting_peers.first != NULL) {
        xyz_peer_t *peer = XYZ_OWNER(xyz_queue_pop(&engine->waiting_peers), xyz_peer_t, waiting);
        while (peer->backlog.first != NULL) {
            xyz_waiter_t *waiter = XYZ_OWNER(xyz_queue_pop(&peer->backlog), xyz_waiter_t, node);
            if (waiter->type->allocated) {
                free(waiter);
            }
        }
    }
}
