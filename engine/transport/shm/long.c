/* Writing and reading the payloads of long messages. */
#include "engine/transport/shm/segment.h"
#include "engine/transport/shm/state.h"

XYZ_RARE static void open_payloads(xyz_shm_t *shm)
{
    xyz_segment_t *segment = shm->segment;
    size_t length = segment->payload_units * XYZ_PAYLOAD_UNIT;
    shm->has_tried_payloads = true;
    if (length != 0 && xyz_segment_populate(xyz_payload_at(segment, 0), length)) {
        shm->payloads.units = segment->payload_units;
        shm->used_bytes += length;
        shm->part.engine->counters.shared_memory_bytes += length;
    }
}

xyz_room_t xyz_shm_write_payload(xyz_peer_t *peer, xyz_message_t *message, xyz_payload_t *place)
{
    xyz_shm_t *shm = xyz_shm_of(peer);
    xyz_bulk_t *bulk = &xyz_shm_state(peer)->bulk;
    if (XYZ_UNLIKELY(!shm->has_tried_payloads)) {
        open_payloads(shm);
    }
    size_t skip =
        -(size_t)message->head_length % XYZ_LINE / 8 * 8; /* the body then starts a line */
    size_t length = message->head_length + message->body.length;
    uint16_t reader = xyz_shm_state(peer)->number;
    xyz_room_t room =
        xyz_shm_state(peer)->has_written
            ? xyz_payloads_take(&shm->payloads, shm->segment, reader, skip + length, place)
            : XYZ_ROOM_NONE;
    if (room != XYZ_ROOM_FOUND) {
        return room;
    }
    char *start = xyz_payload_at(shm->segment, place->offset);
    char *body = start + skip + message->head_length;
    place->trial = XYZ_NO_TRIAL;
    xyz_shm_set_copying(shm, true);
    if (message->body.layout == NULL && message->body.length > XYZ_LINE) {
        size_t odd = -(uintptr_t)body % XYZ_LINE;
        xyz_copy(start + skip, message->head, message->head_length);
        xyz_copy_short(body, message->body.base, odd);
        place->trial =
            xyz_bulk_write(bulk, body + odd, message->body.base + odd, message->body.length - odd);
    } else if (xyz_bulk_claims(bulk)) {
        length = xyz_message_write(peer->engine, message, shm->stage + skip);
        place->trial = xyz_bulk_write(bulk, start, shm->stage, skip + length);
    } else {
        length = xyz_message_write(peer->engine, message, start + skip);
    }
    xyz_shm_set_copying(shm, false);
    place->kind = (uint16_t)message->kind;
    place->is_uncached = bulk->bypasses;
    place->offset += (uint32_t)skip;
    place->length = (uint32_t)length;
    peer->fragment = bulk->bypasses ? XYZ_SHM_FAR_FRAGMENT : XYZ_SHM_FRAGMENT;
    peer->engine->counters.shm_bytes += length - sizeof(*place);
    return room;
}

/* Fetches the lines for another payload like the last, while the writer has time. A long one would
 * only lose by it, since the fetching and the writing overlap. */
void xyz_shm_own_next_payload(xyz_shm_t *shm, const xyz_payload_t *last)
{
    size_t start = last->offset / XYZ_PAYLOAD_UNIT * XYZ_PAYLOAD_UNIT;
    size_t length = last->offset - start + last->length;
    size_t room = xyz_round_up(length, XYZ_PAYLOAD_UNIT);
    if (!last->is_uncached && room <= xyz_min(start, XYZ_SHM_FRAGMENT)) {
        for (size_t at = 0; at < length; at += XYZ_LINE) {
            __builtin_prefetch(xyz_payload_at(shm->segment, start - room + at), 1);
        }
    }
}

/* For a plain message. Room in the inbox cannot be reserved, so the payload may be for nothing. */
bool xyz_shm_send_payload_to_inbox(xyz_peer_t *peer, xyz_message_t *message)
{
    xyz_payload_t place;
    uint64_t bytes_before = peer->engine->counters.shm_bytes;
    xyz_room_t room = xyz_shm_write_payload(peer, message, &place);
    if (room != XYZ_ROOM_FOUND) {
        return room == XYZ_ROOM_NONE && xyz_inbox_write(peer, message);
    }
    bool is_sent =
        xyz_inbox_write(peer, &(xyz_message_t){XYZ_KIND_PAYLOAD, sizeof(place), &place, {0}});
    if (!is_sent) {
        xyz_shm_of(peer)->segment->read[place.unit] = (uint8_t)place.tag;
        peer->engine->counters.shm_bytes = bytes_before;
    }
    return is_sent;
}

void xyz_shm_on_payload(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    xyz_payload_t place;
    xyz_message_head(peer, &place, sizeof(place), data, length);
    xyz_segment_t *segment = xyz_shm_peer(peer)->segment;
    if (segment == NULL || place.length > XYZ_MESSAGE_MAX || place.kind == XYZ_KIND_PAYLOAD ||
        place.unit >= segment->payload_units || place.offset % 8 != 0 ||
        !xyz_within(place.offset, place.length, 0, segment->payload_units * XYZ_PAYLOAD_UNIT)) {
        xyz_peer_fail_packet(peer, "a payload outside its segment");
    }
    const char *payload = xyz_payload_at(segment, place.offset);
    if (XYZ_UNLIKELY(place.trial != XYZ_NO_TRIAL)) {
        xyz_bulk_cost_t cost = xyz_bulk_time_reading(place.trial, payload, place.length);
        xyz_lane_try(peer, &(xyz_message_t){XYZ_KIND_PAYLOAD_COST, sizeof(cost), &cost, {0}});
    }
    xyz_prefetch_start(payload, place.is_uncached ? 0 : place.length);
    /* Into the L2 cache, which can have more lines on their way from memory than the L1 can. */
    for (size_t at = 0; place.is_uncached && at < place.length; at += XYZ_LINE) {
        __builtin_prefetch(payload + at, 0, 2);
    }
    xyz_shm_set_copying(xyz_shm_of(peer), true);
    xyz_lane_deliver(peer, place.kind, payload, place.length);
    xyz_shm_set_copying(xyz_shm_of(peer), false);
    atomic_store_explicit(&segment->read[place.unit], (uint8_t)place.tag, memory_order_release);
}

void xyz_shm_on_payload_cost(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    xyz_bulk_cost_t cost;
    xyz_message_head(peer, &cost, sizeof(cost), data, length);
    xyz_bulk_note(&xyz_shm_peer(peer)->bulk, cost, true);
}
