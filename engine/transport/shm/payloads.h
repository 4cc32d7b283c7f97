/* A rank's pool of payloads, in its own segment, which it shares among all its peers. A long
 * message is written there, and only its place goes by the lane.
 *
 * Writing is several times faster once the lines have left the last reader's L2 cache, so a lap is
 * twice as long as that. Rings of such a length would be too many on a wide node.
 *
 * The pool is filled from its end downward. A CPU that reads a payload prefetches past its end, and
 * would otherwise take the very lines that are written next. */
#ifndef XYZ_SHM_PAYLOADS_H
#define XYZ_SHM_PAYLOADS_H

#include "engine/transport/shm/layout.h"

/* The writer's side. All zeros, with `units` set, is an empty one. */
typedef struct {
    uint32_t units;
    uint32_t next;
    struct {
        uint8_t tag;    /* of the last payload that started here; its reader echoes it */
        uint8_t length; /* of that payload, until it is seen to be read */
        uint16_t reader;
    } starts[XYZ_PAYLOAD_UNITS_MAX];
} xyz_payloads_t;

typedef struct {
    uint16_t unit; /* its turn in the lap, and so where its tag is echoed */
    uint16_t tag;
    uint16_t kind;
    uint8_t trial;       /* see bulk.h */
    uint8_t is_uncached; /* it was written past the caches */
    uint32_t offset;     /* of its head in the pool */
    uint32_t length;
} xyz_payload_t;
XYZ_WIRE_SIZE(xyz_payload_t, 16);

typedef enum {
    XYZ_ROOM_FOUND,
    XYZ_ROOM_LATER, /* this very reader is a lap behind */
    XYZ_ROOM_NONE,
} xyz_room_t;

/* Takes room for that many bytes. Other readers' unread payloads are passed over, so a slow reader
 * holds up nobody else. Sets the place's unit, tag and offset. */
xyz_room_t xyz_payloads_take(xyz_payloads_t *writer, const xyz_segment_t *segment, uint16_t reader,
                             size_t length, xyz_payload_t *place);

#endif
