/* A lane carries short messages to one peer: in order, exactly once, with back-pressure.
 * This is the part that all lanes share: what a message is, and the queue behind a full lane. */
#ifndef XYZ_CORE_LANE_H
#define XYZ_CORE_LANE_H

#include "engine/base/copy.h"
#include "engine/core/peer.h"

enum {
    XYZ_SCATTERED = 1 << 0, /* the bytes do not lie in one run */
    XYZ_ON_DEVICE =
        1 << 1, /* a GPU's, say: only the host may touch them, on the program's thread */
};

/* A user's data. With no traits it is plain memory at `base`. Otherwise the host packs it from
 * `layout`, which can only be done once, from front to back. */
typedef struct {
    char *base;
    size_t length;
    void *layout; /* NULL unless there are traits */
    size_t traits;
} xyz_buffer_t;

XYZ_INLINE xyz_buffer_t xyz_plain(const void *base, size_t length)
{
    return (xyz_buffer_t){.base = (char *)base, .length = length};
}

/* The receiver sees head and body as one run of at most XYZ_MESSAGE_MAX bytes. */
typedef struct xyz_message {
    uint32_t kind;
    uint32_t head_length;
    const void *head;
    xyz_buffer_t body; /* with a layout, sending may lower its length to end on an element */
} xyz_message_t;

typedef enum {
    XYZ_SENT,       /* finished; the waiter has left the backlog and may be gone */
    XYZ_LANE_FULL,  /* try again before anything that was queued later */
    XYZ_YIELDED,    /* made progress; others may go first */
    XYZ_NEEDS_HOST, /* cannot go on in the helper thread; others may go first */
} xyz_resume_t;

/* Work that waits for room on a lane. */
typedef struct {
    xyz_node_t node;
    const struct xyz_waiter_type *type;
} xyz_waiter_t;

typedef struct xyz_waiter_type {
    xyz_resume_t (*resume)(xyz_waiter_t *waiter, xyz_peer_t *peer); /* sends with peer->send */
    bool allocated; /* to be freed if the engine ends first */
} xyz_waiter_type_t;

XYZ_INLINE xyz_buffer_t xyz_buffer_part(const xyz_buffer_t *buffer, size_t offset, size_t length)
{
    return (xyz_buffer_t){buffer->base != NULL ? buffer->base + offset : NULL, length,
                          buffer->layout, buffer->traits};
}

/* Whether this thread may pack or unpack the buffer. */
XYZ_INLINE bool xyz_may_pack(const xyz_engine_t *engine, const xyz_buffer_t *buffer)
{
    return XYZ_LIKELY(!(buffer->traits & XYZ_ON_DEVICE)) || !engine->is_serving;
}

void xyz_buffer_unpack(xyz_engine_t *engine, const xyz_buffer_t *buffer, const void *data,
                       size_t length);

void xyz_copy_long_from(const xyz_peer_t *peer, void *to, const void *data, size_t length);

/* For bytes that lie in the peer's lane. */
XYZ_INLINE void xyz_copy_from(const xyz_peer_t *peer, void *to, const void *data, size_t length)
{
    if (length <= XYZ_COPY_SHORT) {
        xyz_copy_short(to, data, length);
    } else {
        xyz_copy_long_from(peer, to, data, length);
    }
}

/* Stores bytes that belong at `offset`, dropping whatever lies past the buffer's end. */
XYZ_INLINE void xyz_buffer_store(const xyz_peer_t *peer, const xyz_buffer_t *buffer, size_t offset,
                                 const void *data, size_t length)
{
    if (XYZ_UNLIKELY(offset >= buffer->length)) {
        return;
    }
    length = xyz_min(length, buffer->length - offset);
    if (XYZ_LIKELY(buffer->layout == NULL)) {
        xyz_copy_from(peer, buffer->base + offset, data, length);
    } else if (length != 0) {
        xyz_buffer_unpack(peer->engine, buffer, data, length);
    }
}

/* For lanes: lays out the whole message at `to`, and returns its length. */
XYZ_INLINE size_t xyz_message_write(const xyz_engine_t *engine, xyz_message_t *message, char *to)
{
    xyz_buffer_t *body = &message->body;
    assert(message->head_length + body->length <= XYZ_MESSAGE_MAX);
    assert((body->layout != NULL) == (body->traits != 0) && xyz_may_pack(engine, body));
    if (XYZ_LIKELY(body->layout == NULL)) {
        xyz_copy(to + message->head_length, body->base, body->length);
    } else if (body->length != 0) {
        body->length = engine->host.pack(body->layout, to + message->head_length, body->length);
    }
    xyz_copy(to, message->head, message->head_length);
    return message->head_length + body->length;
}

/* For lanes: hands a message that has arrived to its handler. */
XYZ_INLINE void xyz_lane_deliver(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    if (XYZ_UNLIKELY(kind >= XYZ_KINDS)) {
        xyz_peer_fail_packet(peer, "an unknown kind of message");
    }
    peer->engine->handlers[kind](peer, kind, data, length);
}

/* For handlers: copies out a message's head, and returns the length of its body. */
XYZ_INLINE size_t xyz_message_head(const xyz_peer_t *peer, void *head, size_t head_length,
                                   const void *data, size_t length)
{
    if (XYZ_UNLIKELY(length < head_length)) {
        xyz_peer_fail_packet(peer, "a message that is too short");
    }
    memcpy(head, data, head_length);
    return length - head_length;
}

/* Whether anything still waits to be put on the lane. */
static inline bool xyz_lane_has_work(const xyz_peer_t *peer)
{
    return peer->backlog.first != NULL || peer->awaits_credit;
}

/* Sends now, unless the lane is full or earlier work is waiting. */
XYZ_INLINE bool xyz_lane_try(xyz_peer_t *peer, xyz_message_t *message)
{
    return peer->backlog.first == NULL && peer->send(peer, message);
}

/* Resumes the waiter at once if its turn has come, and later from progress until it is sent. */
void xyz_lane_enqueue(xyz_peer_t *peer, xyz_waiter_t *waiter);

/* Sends a message with no body, now or from a copy later. */
void xyz_lane_post(xyz_peer_t *peer, unsigned kind, const void *head, size_t length);

unsigned xyz_lanes_resume(xyz_engine_t *engine);
void xyz_lanes_discard(xyz_engine_t *engine);

#endif
