#include "engine/transport/shm/payloads.h"

#define PASSES 4 /* over unread payloads */

_Static_assert((XYZ_MESSAGE_MAX + XYZ_LINE) / XYZ_PAYLOAD_UNIT < UINT8_MAX, "a length must fit");
_Static_assert(XYZ_PAYLOAD_UNITS_MAX % XYZ_LINE == 0, "echoes are read in whole lines");

/* Takes all the echoes in that cache line, since readers will soon be writing to it again. */
static bool collect_echoes(xyz_payloads_t *writer, const xyz_segment_t *segment, uint32_t first)
{
    for (uint32_t at = first; at <= (first | (XYZ_LINE - 1)); at++) {
        if (atomic_load_explicit(&segment->read[at], memory_order_acquire) ==
            writer->starts[at].tag) {
            writer->starts[at].length = 0;
        }
    }
    return writer->starts[first].length == 0;
}

/* `next` never lies inside a payload that is unread, so only those that start ahead matter. */
xyz_room_t xyz_payloads_take(xyz_payloads_t *writer, const xyz_segment_t *segment, uint16_t reader,
                             size_t length, xyz_payload_t *place)
{
    uint32_t wanted = (uint32_t)xyz_divide_up(length, XYZ_PAYLOAD_UNIT);
    for (uint32_t passes = 0, at = writer->next; passes < PASSES && wanted <= writer->units;) {
        if (writer->next + wanted > writer->units) {
            at = writer->next = 0;
        } else if (at == writer->next + wanted) {
            place->unit = (uint16_t)writer->next;
            place->tag = ++writer->starts[writer->next].tag;
            place->offset = (writer->units - at) * XYZ_PAYLOAD_UNIT;
            writer->starts[writer->next].reader = reader;
            writer->starts[writer->next].length = (uint8_t)wanted;
            writer->next = at;
            return XYZ_ROOM_FOUND;
        } else if (writer->starts[at].length == 0 || collect_echoes(writer, segment, at)) {
            at++;
        } else if (writer->starts[at].reader == reader) {
            return XYZ_ROOM_LATER;
        } else {
            at = writer->next = at + writer->starts[at].length;
            passes++;
        }
    }
    return XYZ_ROOM_NONE;
}
