#include "engine/core/atomic.h"

typedef struct {
    xyz_id_t id;
    uint64_t old;
} result_t;
XYZ_WIRE_SIZE(result_t, 16);

static uint64_t new_value(const xyz_atomic_request_t *request, uint64_t old)
{
    uint64_t mask = request->width == 4 ? UINT32_MAX : UINT64_MAX;
    switch (request->operation) {
    case XYZ_ATOMIC_ADD:
        return old + request->operand;
    case XYZ_ATOMIC_AND:
        return old & request->operand;
    case XYZ_ATOMIC_OR:
        return old | request->operand;
    case XYZ_ATOMIC_XOR:
        return old ^ request->operand;
    case XYZ_ATOMIC_SWAP:
        return request->operand;
    default:
        return old == (request->compare & mask) ? request->operand : old;
    }
}

static uint64_t apply(const xyz_atomic_request_t *request, void *target)
{
    if (request->width == 4) {
        _Atomic uint32_t *word = target;
        uint32_t old = atomic_load(word);
        while (!atomic_compare_exchange_weak(word, &old, (uint32_t)new_value(request, old))) {
        }
        return old;
    }
    _Atomic uint64_t *word = target;
    uint64_t old = atomic_load(word);
    while (!atomic_compare_exchange_weak(word, &old, new_value(request, old))) {
    }
    return old;
}

static void on_request(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    xyz_atomic_request_t request;
    xyz_message_head(peer, &request, sizeof(request), data, length);
    const xyz_region_t *region =
        xyz_region_check(peer, request.region, request.offset, request.width,
                         XYZ_ACCESS_REMOTE_READ | XYZ_ACCESS_REMOTE_WRITE);
    char *target = region->buffer.base + request.offset;
    if ((request.width != 4 && request.width != 8) || request.operation >= XYZ_ATOMIC_OPERATIONS) {
        xyz_peer_fail_packet(peer, "an unknown atomic operation");
    }
    if ((uintptr_t)target % request.width != 0) {
        xyz_peer_fail_packet(peer, "an atomic operation on a misaligned address");
    }
    result_t result = {request.id, apply(&request, target)};
    xyz_lane_post(peer, XYZ_KIND_ATOMIC_RESULT, &result, sizeof(result));
}

static void on_result(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    result_t result;
    xyz_message_head(peer, &result, sizeof(result), data, length);
    xyz_atomic_t *atomic = xyz_peer_object(peer, XYZ_ID_ATOMIC, result.id);
    uint32_t narrow = (uint32_t)result.old;
    if (atomic->result != NULL) {
        memcpy(atomic->result, atomic->width == 4 ? (void *)&narrow : (void *)&result.old,
               atomic->width);
    }
    xyz_ids_remove(&peer->engine->ids, result.id);
    xyz_peer_answered(atomic->peer);
    xyz_complete(peer->engine, &atomic->done, XYZ_OK);
}

void xyz_atomic_start(xyz_peer_t *peer, xyz_atomic_t *atomic, xyz_atomic_request_t request)
{
    if (peer->has_ended) {
        xyz_complete(peer->engine, &atomic->done, XYZ_PEER_ENDED);
        return;
    }
    atomic->peer = peer;
    xyz_peer_await(peer);
    atomic->width = request.width;
    request.id = xyz_id_add(peer->engine, XYZ_ID_ATOMIC, atomic);
    xyz_lane_post(peer, XYZ_KIND_ATOMIC, &request, sizeof(request));
}

static void end_peer(xyz_part_t *part, xyz_peer_t *peer)
{
    xyz_ids_t *ids = &part->engine->ids;
    for (xyz_id_t id = 0; (id = xyz_ids_next(ids, XYZ_ID_ATOMIC, id)) != 0;) {
        xyz_atomic_t *atomic = xyz_ids_find(ids, XYZ_ID_ATOMIC, id);
        if (atomic->peer == peer) {
            xyz_ids_remove(ids, id);
            xyz_peer_answered(peer);
            xyz_complete(part->engine, &atomic->done, XYZ_PEER_ENDED);
        }
    }
}

void xyz_atomic_open(xyz_engine_t *engine)
{
    static const xyz_handler_t handlers[] = {
        [XYZ_OWN_KIND(XYZ_KIND_ATOMIC)] = on_request,
        [XYZ_OWN_KIND(XYZ_KIND_ATOMIC_RESULT)] = on_result,
    };
    xyz_part_t *part = xyz_alloc(engine, sizeof(*part));
    *part = (xyz_part_t){.end_peer = end_peer, .close = xyz_part_free};
    xyz_engine_add(engine, XYZ_PART_ATOMIC, part, handlers, XYZ_COUNT(handlers));
}
