/* Keys that a region's owner leases for one piece of a transfer. */
#include "engine/transport/verbs/rdma/rdma.h"

#include <stdlib.h>

typedef struct {
    xyz_peer_t *peer;
    xyz_pin_t *pin; /* NULL if the key is the module's */
    uint64_t kernel_handle;
} lease_t;

static void grant(xyz_peer_t *peer, const xyz_key_request_t *request, char *base, unsigned access,
                  xyz_key_reply_t *reply)
{
    xyz_rdma_t *rdma = xyz_rdma_of(peer->engine);
    lease_t lease = {.peer = peer};
    uint32_t key;
    if (request->rail < rdma->network->rail_count &&
        (lease.pin = xyz_memory_pin_piece(rdma, request->rail, base, request->length, access)) !=
            NULL) {
        key = xyz_pin_on(lease.pin, request->rail)->rkey;
    } else if (request->rail != XYZ_KERNEL_RAIL || xyz_endpoint_meet(peer) == NULL ||
               !xyz_endpoint_kernel_lease(xyz_endpoint_wake(peer), base, request->length, access,
                                          &lease.kernel_handle, &key)) {
        return;
    }
    reply->lease =
        xyz_id_add(peer->engine, XYZ_ID_LEASE,
                   memcpy(xyz_alloc(peer->engine, sizeof(lease)), &lease, sizeof(lease)));
    reply->remote_key = key;
}

typedef struct {
    xyz_waiter_t waiter;
    xyz_key_request_t request;
    xyz_key_reply_t reply;
    bool is_decided;
} answer_t;

static xyz_key_reply_t decide(xyz_peer_t *peer, xyz_key_request_t request)
{
    unsigned access = request.is_put ? XYZ_ACCESS_REMOTE_WRITE : XYZ_ACCESS_REMOTE_READ;
    const xyz_region_t *region =
        xyz_region_check(peer, request.region, request.offset, request.length, access);
    xyz_key_reply_t reply = {.piece = request.piece};

    /* A put reads a byte back, so one into memory that may not be read is left to copying. */
    if (region->buffer.layout == NULL && request.length != 0 &&
        (region->access & XYZ_ACCESS_REMOTE_READ)) {
        grant(peer, &request, region->buffer.base + request.offset, access | XYZ_ACCESS_REMOTE_READ,
              &reply);
    }
    return reply;
}

/* A key of the module's waits until that has connected, or has failed to. */
static xyz_resume_t resume_answer(xyz_waiter_t *waiter, xyz_peer_t *peer)
{
    answer_t *answer = XYZ_OWNER(waiter, answer_t, waiter);
    xyz_message_t message = {XYZ_KIND_KEY_REPLY, sizeof(answer->reply), &answer->reply, {0}};
    if (!answer->is_decided && !peer->has_ended && !peer->has_left) {
        xyz_endpoint_t *endpoint =
            answer->request.rail == XYZ_KERNEL_RAIL ? xyz_endpoint_meet(peer) : NULL;
        if (endpoint != NULL && xyz_endpoint_kernel_piece(endpoint) != 0 &&
            !xyz_endpoint_kernel_is_ready(endpoint)) {
            return XYZ_LANE_FULL;
        }
        answer->reply = decide(peer, answer->request);
        answer->is_decided = true;
    }
    if (!peer->send(peer, &message)) {
        return XYZ_LANE_FULL;
    }
    free(answer);
    return XYZ_SENT;
}

void xyz_lease_on_request(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    xyz_key_request_t request;
    xyz_message_head(peer, &request, sizeof(request), data, length);
    static const xyz_waiter_type_t type = {.resume = resume_answer, .allocated = true};
    answer_t *answer = xyz_alloc(peer->engine, sizeof(*answer));
    *answer = (answer_t){.waiter.type = &type, .request = request};
    xyz_lane_enqueue(peer, &answer->waiter);
}

static void take_back(xyz_rdma_t *rdma, lease_t *lease, xyz_id_t id)
{
    if (lease->pin != NULL) {
        xyz_memory_unpin(rdma, lease->pin);
    } else {
        xyz_kernel_take_back(&rdma->kernel, lease->kernel_handle);
    }
    xyz_ids_remove(&rdma->part.engine->ids, id);
    free(lease);
}

void xyz_lease_on_return(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    xyz_id_t id;
    xyz_message_head(peer, &id, sizeof(id), data, length);
    take_back(xyz_rdma_of(peer->engine), xyz_peer_object(peer, XYZ_ID_LEASE, id), id);
}

void xyz_leases_take_back(xyz_rdma_t *rdma, const xyz_peer_t *peer)
{
    const xyz_ids_t *ids = &rdma->part.engine->ids;
    for (xyz_id_t id = 0; (id = xyz_ids_next(ids, XYZ_ID_LEASE, id)) != 0;) {
        lease_t *lease = xyz_ids_find(ids, XYZ_ID_LEASE, id);
        if (peer == NULL || lease->peer == peer) {
            take_back(rdma, lease, id);
        }
    }
}
