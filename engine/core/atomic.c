#include "engine/core/atomic.h"

typedef struct {
    xyz_id_t id;
    uint64_t old;
} result_t;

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
    xyz_complete(peer->engine, &atomic->done);
}

void xyz_atomic_start(xyz_peer_t *peer, xyz_atomic_t *atomic, xyz_atomic_request_t request)
{
    atomic->width = request.width;
    request.id = xyz_id_add(peer->engine, XYZ_ID_ATOMIC, atomic);
    xyz_lane_post(peer, XYZ_KIND_ATOMIC, &request, sizeof(request));
}

void xyz_atomic_open(xyz_engine_t *engine)
{
    engine->handlers[XYZ_KIND_ATOMIC] = on_request;
    engine->handlers[XYZ_KIND_ATOMIC_RESULT] = on_result;
}
