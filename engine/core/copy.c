#include "engine/core/copy.h"

#include <stdlib.h>

/* Bounds how long one stream keeps the lane, and the lock, to itself. */
#define FRAGMENTS_PER_TURN 16

typedef struct {
    xyz_id_t transfer;
    xyz_id_t region;
    uint64_t offset;
    uint64_t end;
} range_t;
XYZ_WIRE_SIZE(range_t, 32);

/* The owner's side of a get. */
typedef struct {
    xyz_waiter_t waiter;
    range_t range;
} source_t;

/* Sends `rest` in fragments under the message's head, advancing the range as it goes. */
static xyz_resume_t stream(xyz_peer_t *peer, xyz_message_t message, xyz_buffer_t rest,
                           range_t *range)
{
    if (!xyz_may_pack(peer->engine, &rest)) {
        return XYZ_NEEDS_HOST;
    }
    for (unsigned sent = 0; rest.length != 0; sent++) {
        message.body =
            xyz_buffer_part(&rest, 0, xyz_min(rest.length, xyz_fragment_for(peer, rest.length)));
        if (sent == FRAGMENTS_PER_TURN || !peer->send(peer, &message)) {
            return sent != 0 ? XYZ_YIELDED : XYZ_LANE_FULL;
        }
        if (message.body.length == 0) {
            xyz_peer_fail_packet(peer, "a request that ends inside an element of a datatype");
        }
        rest = xyz_buffer_part(&rest, message.body.length, rest.length - message.body.length);
        range->offset += message.body.length;
    }
    return XYZ_SENT;
}

static xyz_resume_t resume_source(xyz_waiter_t *waiter, xyz_peer_t *peer)
{
    source_t *source = XYZ_OWNER(waiter, source_t, waiter);
    range_t *range = &source->range;
    if (peer->has_ended || peer->has_left) { /* its region may be gone */
        free(source);
        return XYZ_SENT;
    }
    const xyz_region_t *region = xyz_region_check(
        peer, range->region, range->offset, range->end - range->offset, XYZ_ACCESS_REMOTE_READ);
    xyz_message_t message = {.kind = XYZ_KIND_COPY_GET_DATA,
                             .head = &range->transfer,
                             .head_length = sizeof(range->transfer)};
    xyz_resume_t result =
        stream(peer, message,
               xyz_buffer_part(&region->buffer, range->offset, range->end - range->offset), range);
    if (result == XYZ_SENT) {
        free(source);
    }
    return result;
}

static void finish(xyz_transfer_t *transfer, xyz_status_t status)
{
    xyz_ids_remove(&transfer->peer->engine->ids, transfer->id);
    xyz_peer_answered(transfer->peer);
    xyz_transfer_finish(transfer, status);
}

static xyz_resume_t resume_put(xyz_waiter_t *waiter, xyz_peer_t *peer)
{
    xyz_transfer_t *transfer = XYZ_OWNER(waiter, xyz_transfer_t, waiter);
    if (peer->has_ended) {
        finish(transfer, XYZ_PEER_ENDED);
        return XYZ_SENT;
    }
    xyz_buffer_t rest =
        xyz_buffer_part(&transfer->local, transfer->moved, transfer->length - transfer->moved);
    range_t range = {transfer->id, transfer->remote.id, transfer->offset + transfer->moved,
                     transfer->offset + transfer->length};
    xyz_message_t message = {
        .kind = XYZ_KIND_COPY_PUT_DATA, .head = &range, .head_length = sizeof(range)};
    xyz_resume_t result = stream(peer, message, rest, &range);
    transfer->moved = range.offset - transfer->offset;
    return result;
}

void xyz_copy_start(xyz_transfer_t *transfer, size_t skip)
{
    xyz_peer_t *peer = transfer->peer;
    assert(skip < transfer->length);
    if (peer->has_ended) {
        xyz_transfer_finish(transfer, XYZ_PEER_ENDED);
        return;
    }
    transfer->id = xyz_id_add(peer->engine, XYZ_ID_TRANSFER, transfer);
    transfer->moved = skip;
    xyz_peer_await(peer);
    peer->engine->counters.copy_bytes += transfer->length - skip;
    if (transfer->is_put) {
        static const xyz_waiter_type_t type = {.resume = resume_put};
        transfer->waiter = (xyz_waiter_t){.type = &type};
        xyz_lane_enqueue(peer, &transfer->waiter);
    } else {
        range_t range = {transfer->id, transfer->remote.id, transfer->offset + skip,
                         transfer->offset + transfer->length};
        xyz_lane_post(peer, XYZ_KIND_COPY_GET, &range, sizeof(range));
    }
}

static void on_get(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    range_t range;
    xyz_message_head(peer, &range, sizeof(range), data, length);
    xyz_region_check(peer, range.region, range.offset, range.end - range.offset,
                     XYZ_ACCESS_REMOTE_READ);
    static const xyz_waiter_type_t type = {.resume = resume_source, .allocated = true};
    source_t *source = xyz_alloc(peer->engine, sizeof(*source));
    *source = (source_t){.waiter.type = &type, .range = range};
    xyz_lane_enqueue(peer, &source->waiter);
}

/* The next bytes of a get, or, with none, the word that a put is in place. */
static void on_answer(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    xyz_id_t id;
    length = xyz_message_head(peer, &id, sizeof(id), data, length);
    xyz_transfer_t *transfer = xyz_peer_object(peer, XYZ_ID_TRANSFER, id);
    size_t left = transfer->length - transfer->moved;
    if (transfer->peer != peer || transfer->is_put != (kind == XYZ_KIND_COPY_PUT_DONE) ||
        length > left || (transfer->is_put && left != 0)) {
        xyz_peer_fail_packet(peer, "an answer that does not fit its transfer");
    }
    xyz_buffer_store(peer, &transfer->local, transfer->moved, (const char *)data + sizeof(id),
                     length);
    transfer->moved += length;
    if (transfer->moved == transfer->length) {
        finish(transfer, XYZ_OK);
    }
}

static void on_put_data(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    range_t range;
    length = xyz_message_head(peer, &range, sizeof(range), data, length);
    const xyz_region_t *region =
        xyz_region_check(peer, range.region, range.offset, length, XYZ_ACCESS_REMOTE_WRITE);
    xyz_buffer_store(peer, &region->buffer, range.offset, (const char *)data + sizeof(range),
                     length);
    if (range.offset + length == range.end) {
        xyz_lane_post(peer, XYZ_KIND_COPY_PUT_DONE, &range.transfer, sizeof(range.transfer));
    }
}

/* A put that is still in the backlog ends itself there. */
static void end_peer(xyz_part_t *part, xyz_peer_t *peer)
{
    const xyz_ids_t *ids = &part->engine->ids;
    for (xyz_id_t id = 0; (id = xyz_ids_next(ids, XYZ_ID_TRANSFER, id)) != 0;) {
        xyz_transfer_t *transfer = xyz_ids_find(ids, XYZ_ID_TRANSFER, id);
        if (transfer->peer == peer && (!transfer->is_put || transfer->moved == transfer->length)) {
            finish(transfer, XYZ_PEER_ENDED);
        }
    }
}

void xyz_copy_open(xyz_engine_t *engine)
{
    static const xyz_handler_t handlers[] = {
        [XYZ_OWN_KIND(XYZ_KIND_COPY_GET)] = on_get,
        [XYZ_OWN_KIND(XYZ_KIND_COPY_GET_DATA)] = on_answer,
        [XYZ_OWN_KIND(XYZ_KIND_COPY_PUT_DATA)] = on_put_data,
        [XYZ_OWN_KIND(XYZ_KIND_COPY_PUT_DONE)] = on_answer,
    };
    xyz_part_t *part = xyz_alloc(engine, sizeof(*part));
    *part = (xyz_part_t){.end_peer = end_peer, .close = xyz_part_free};
    xyz_engine_add(engine, XYZ_PART_COPY, part, handlers, XYZ_COUNT(handlers));
}
