/* The format of rings, and their two ends. The cost of a message is the cache lines that change
 * hands, so a header shares its line with the payload and says by itself that it is there: it
 * holds its own position, which a header of an earlier lap does not. Old payload could pose as a
 * header, so it is wiped first: by the writer in a private ring, by the reader in the inbox.
 *
 * The reply slot is two more lines that a pair passes back and forth: whoever last received in it
 * may send in it. A reply then finds them already in its CPU's cache. The reply slot's header holds
 * the ring position at which its message belongs, which keeps the order. When both send at once,
 * the reply slot would only be more lines to wait for. So a header tells how many messages its
 * writer had heard, and the reply slot waits for a peer that had heard them all. The count is
 * modulo 8, so a one-way stream soon leaves the reply slot with its reader, who then need not poll
 * it. */
#ifndef XYZ_SHM_RING_H
#define XYZ_SHM_RING_H

#include "engine/transport/shm/layout.h"

#define XYZ_LINE_DATA sizeof(((xyz_line_t *)NULL)->data)
#define XYZ_REPLY_SLOT_DATA (XYZ_REPLY_SLOT_LINES * XYZ_LINE - sizeof(uint64_t))
#define XYZ_RELEASE_LINES 512 /* the reader gives back room in steps this large */

_Static_assert(2 * (XYZ_MESSAGE_MAX / XYZ_LINE + 2) + XYZ_RELEASE_LINES < XYZ_RING_LINES,
               "the longest message must fit in a drained ring, wherever it wraps");

#define XYZ_LENGTH_BITS 17
#define XYZ_HEARD_MASK 7U
_Static_assert(XYZ_MESSAGE_MAX < 1 << XYZ_LENGTH_BITS, "a header must hold any length");

/* A header is: flag (1 bit), position (31), kind (12), heard (3), length (17). In a ring the flag
 * is set; in the reply slot it tells which of the pair wrote. */
XYZ_INLINE uint32_t xyz_stamp(uint64_t position, bool flag)
{
    return ((uint32_t)position & 0x7fffffffU) | (uint32_t)flag << 31;
}

XYZ_INLINE uint64_t xyz_header(uint32_t stamp, unsigned kind, unsigned heard, size_t length)
{
    return (uint64_t)stamp << 32 | kind << 20 | (heard & XYZ_HEARD_MASK) << XYZ_LENGTH_BITS |
           length;
}

XYZ_INLINE void xyz_line_publish(xyz_line_t *line, uint32_t stamp, unsigned kind, unsigned heard,
                                 size_t length)
{
    atomic_store_explicit(&line->header, xyz_header(stamp, kind, heard, length),
                          memory_order_release); /* payload first */
}

XYZ_INLINE uint64_t xyz_line_header(xyz_line_t *line)
{
    return atomic_load_explicit(&line->header, memory_order_acquire);
}

XYZ_INLINE uint32_t xyz_header_stamp(uint64_t header)
{
    return (uint32_t)(header >> 32);
}

XYZ_INLINE unsigned xyz_header_kind(uint64_t header)
{
    return (uint32_t)header >> 20;
}

XYZ_INLINE size_t xyz_header_length(uint64_t header)
{
    return header & ((1 << XYZ_LENGTH_BITS) - 1);
}

/* How many of the messages that we have `sent` crossed this one. */
XYZ_INLINE unsigned xyz_header_crossed(uint64_t header, unsigned sent)
{
    return (sent - (unsigned)(header >> XYZ_LENGTH_BITS)) & XYZ_HEARD_MASK;
}

XYZ_INLINE char *xyz_line_data(xyz_line_t *line)
{
    return (char *)line + offsetof(xyz_line_t, data);
}

XYZ_INLINE size_t xyz_lines_for(size_t length)
{
    return xyz_divide_up(sizeof(uint64_t) + length, XYZ_LINE);
}

/* A ring as its ends know it. */
typedef struct {
    xyz_ring_t *shared;
    size_t lines;
} xyz_view_t;

static inline xyz_view_t xyz_view_inbox(xyz_segment_t *segment)
{
    return (xyz_view_t){(xyz_ring_t *)segment->rings, XYZ_RING_LINES};
}

static inline xyz_view_t xyz_view_ring(xyz_segment_t *segment, size_t index)
{
    return (xyz_view_t){(xyz_ring_t *)((char *)segment + xyz_ring_offset(index)), XYZ_RING_LINES};
}

XYZ_INLINE size_t xyz_ring_index(xyz_view_t ring, uint64_t position)
{
    return position & (ring.lines - 1);
}

XYZ_INLINE xyz_line_t *xyz_ring_line(xyz_view_t ring, uint64_t position)
{
    return &ring.shared->lines[xyz_ring_index(ring, position)];
}

XYZ_INLINE size_t xyz_lines_to_end(xyz_view_t ring, uint64_t position)
{
    return ring.lines - xyz_ring_index(ring, position);
}

/* The lines to leave empty so that a message of `lines` does not straddle the ring's end. */
XYZ_INLINE size_t xyz_lines_to_skip(xyz_view_t ring, uint64_t position, size_t lines)
{
    size_t left = xyz_lines_to_end(ring, position);
    return XYZ_UNLIKELY(lines > left) ? left : 0;
}

/* In the inbox, this stands between a header and its message. */
typedef struct {
    xyz_name_t source;
    uint64_t lines; /* as reserved; packing may have used fewer */
} xyz_inbox_label_t;
XYZ_WIRE_SIZE(xyz_inbox_label_t, 16);

typedef struct {
    xyz_view_t ring;
    uint64_t position;
    uint64_t owned; /* lines up to here have been prefetched */
    uint64_t limit; /* as last read from the ring */
} xyz_writer_t;

/* Whether the reader has released everything that lies a lap before `end`. */
XYZ_INLINE bool xyz_writer_has_room(xyz_writer_t *writer, uint64_t end)
{
    if (XYZ_UNLIKELY(end > writer->limit)) {
        writer->limit = atomic_load_explicit(&writer->ring.shared->released, memory_order_acquire) +
                        writer->ring.lines;
    }
    return end <= writer->limit;
}

typedef struct {
    xyz_view_t ring;
    uint64_t position;
    uint64_t released;
} xyz_reader_t;

XYZ_INLINE void xyz_reader_release(xyz_reader_t *reader)
{
    reader->released = reader->position;
    atomic_store_explicit(&reader->ring.shared->released, reader->position, memory_order_release);
}

XYZ_INLINE void xyz_reader_advance(xyz_reader_t *reader, size_t lines)
{
    reader->position += lines;
    if (XYZ_UNLIKELY(reader->position - reader->released >= XYZ_RELEASE_LINES)) {
        xyz_reader_release(reader);
    }
}

#endif
