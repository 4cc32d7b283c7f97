/* The tagged layer's messages and private state, shared by its files. */
#ifndef XYZ_TAGGED_STATE_H
#define XYZ_TAGGED_STATE_H

#include "engine/protocol/tagged/tagged.h"

enum {
    XYZ_KIND_EAGER = XYZ_FIRST_KIND(XYZ_PART_TAGGED),
    XYZ_KIND_EAGER_SHORT = XYZ_KIND_WORD,
    XYZ_KIND_EAGER_SYNC,
    XYZ_KIND_EAGER_MORE,
    XYZ_KIND_RTS,
    XYZ_KIND_RTS_WITHHELD,
    XYZ_KIND_RTS_EAGER,
    XYZ_KIND_CANCEL,
    XYZ_KIND_FIN,
    XYZ_KIND_CANCELLED,
    XYZ_KIND_CREDIT,
    XYZ_KIND_STORE_GREW,
};

/* What a sender may have sent eagerly and not been credited for. Each message costs its length and
 * what it takes to keep it. */
#define XYZ_EAGER_WINDOW XYZ_MIB
#define XYZ_EAGER_OVERHEAD 256

_Static_assert(sizeof(xyz_arrival_t) <= XYZ_EAGER_OVERHEAD, "the overhead must cover an arrival");

/* The head of EAGER, before the first fragment. Only EAGER_SYNC carries `send`. */
typedef struct {
    uint64_t origin;
    uint64_t tag_and_length;
    xyz_id_t send;
} xyz_eager_head_t;
XYZ_WIRE_SIZE(xyz_eager_head_t, 24);

XYZ_INLINE xyz_eager_head_t xyz_head(xyz_envelope_t envelope, size_t length, xyz_id_t send)
{
    return (xyz_eager_head_t){envelope.origin, length << 32 | (uint32_t)envelope.tag, send};
}

XYZ_INLINE xyz_envelope_t xyz_head_envelope(const xyz_eager_head_t *head)
{
    return (xyz_envelope_t){head->origin, (int32_t)head->tag_and_length};
}

XYZ_INLINE size_t xyz_head_length(const xyz_eager_head_t *head)
{
    return head->tag_and_length >> 32;
}

/* The head of EAGER_SHORT, which is a whole message, is one word: a tag of 20 bits, and an origin
 * with a context of 12. With it, a packet of 8 bytes of data fits into mlx5's completion. */
#define XYZ_SHORT_TAG_SHIFT 44

XYZ_INLINE uint64_t xyz_short_head(xyz_envelope_t envelope)
{
    return (uint64_t)envelope.tag << XYZ_SHORT_TAG_SHIFT | envelope.origin;
}

XYZ_INLINE xyz_envelope_t xyz_short_envelope(uint64_t head)
{
    return (xyz_envelope_t){head & (((uint64_t)1 << XYZ_SHORT_TAG_SHIFT) - 1),
                            (int64_t)head >> XYZ_SHORT_TAG_SHIFT};
}

XYZ_INLINE bool xyz_fits_short_head(xyz_envelope_t envelope)
{
    return (envelope.origin >> XYZ_SHORT_TAG_SHIFT | (uint64_t)(envelope.tag + (1 << 19)) >> 20) ==
           0;
}

typedef struct {
    xyz_eager_head_t head; /* its length is unused */
    xyz_handle_t handle;
} xyz_rts_t;
XYZ_WIRE_SIZE(xyz_rts_t, 72);

typedef struct {
    uint32_t bytes;
    uint32_t is_full; /* until told otherwise, send by rendezvous only */
} xyz_credit_t;
XYZ_WIRE_SIZE(xyz_credit_t, 8);

/* Every peer that has been spoken to has one, so it is packed tightly. */
typedef struct xyz_tagged_peer {
    /* As a sender. */
    xyz_list_t sends; /* in MPI's order; only the first may be partly sent */
    xyz_waiter_t waiter;
    uint32_t credit;
    uint16_t at_once; /* shorter messages are eager and one fragment; 0 while tracing */
    bool is_full;
    bool is_enqueued;

    /* As a receiver. */
    uint32_t owed;
    bool told_full;
    bool is_stored;    /* the eager message whose fragments are coming has no receive yet */
    uint16_t received; /* of that message */
    void *coming;      /* its xyz_receive_t, or its xyz_arrival_t if it is stored; or NULL */
} xyz_tagged_peer_t;

_Static_assert(sizeof(xyz_tagged_peer_t) <= 56, "a byte more costs 16 in malloc");
_Static_assert(XYZ_EAGER_MAX - 1 <= UINT16_MAX, "a part of an eager message must fit `received`");

/* What the store keeps of a message whose payload is still with its sender. */
typedef struct {
    xyz_handle_t handle;
    xyz_item_t withheld;   /* while it is XYZ_ARRIVAL_WITHHELD */
    struct xyz_pull *pull; /* once it is XYZ_ARRIVAL_PULLED */
} xyz_stored_rts_t;

typedef struct xyz_tagged {
    xyz_part_t part;
    xyz_matcher_t matcher;
    xyz_index_t by_send; /* stored messages that their senders can cancel */
    size_t stored_bytes;
    size_t allowance;   /* unexpected_limit, and what the store has grown by since it was full */
    bool has_told_full; /* some sender */

    /* See withheld.c. */
    xyz_list_t withheld;
    size_t withheld_count;
    size_t most_withheld; /* in this stall */
    size_t bytes_at_stall;
    uint64_t last_idle_ms;
    unsigned stalled_ms;
    unsigned patience_ms;
    bool has_grown;
    bool has_warned;
} xyz_tagged_t;

XYZ_INLINE xyz_tagged_t *xyz_tagged_of(const xyz_engine_t *engine)
{
    return XYZ_OWNER(engine->parts[XYZ_PART_TAGGED], xyz_tagged_t, part);
}

/* NULL until a tagged message has passed between the two. */
XYZ_INLINE xyz_tagged_peer_t *xyz_tagged_state(const xyz_peer_t *peer)
{
    return peer->state[XYZ_PART_TAGGED];
}

/* peer.c */
xyz_tagged_peer_t *xyz_tagged_peer_create(xyz_peer_t *peer);

XYZ_INLINE xyz_tagged_peer_t *xyz_tagged_peer(xyz_peer_t *peer)
{
    xyz_tagged_peer_t *state = xyz_tagged_state(peer);
    return XYZ_LIKELY(state != NULL) ? state : xyz_tagged_peer_create(peer);
}

XYZ_INLINE size_t xyz_eager_head_length(bool synchronous)
{
    return synchronous ? sizeof(xyz_eager_head_t) : offsetof(xyz_eager_head_t, send);
}

/* send.c */
void xyz_tagged_on_answer(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_tagged_on_credit(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_tagged_end_sends(xyz_peer_t *peer);

XYZ_INLINE xyz_stored_rts_t *xyz_arrival_rts(xyz_arrival_t *arrival)
{
    return (xyz_stored_rts_t *)arrival->data;
}

/* receive.c */
void xyz_tagged_on_eager(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_tagged_on_eager_fast(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_tagged_on_short(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_tagged_on_short_fast(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_tagged_on_eager_more(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_tagged_on_rts(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_tagged_on_cancel(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_tagged_end_receive(xyz_peer_t *peer);

/* Gives a receive an RTS's payload, and answers its sender. */
void xyz_tagged_fetch(xyz_receive_t *receive, xyz_arrival_t *rts);

/* Gives a receive a whole payload, and completes it. */
void xyz_tagged_deliver(xyz_receive_t *receive, const xyz_arrival_t *arrival, const void *data,
                        xyz_status_t status);

/* store.c: unexpected messages, and the credit that bounds them */
xyz_arrival_t *xyz_store_add(xyz_peer_t *peer, const xyz_eager_head_t *head);
xyz_arrival_t *xyz_store_add_rts(xyz_peer_t *peer, const xyz_rts_t *rts, bool is_withheld);

/* Puts it out of reach of receives and of its sender's cancel. */
void xyz_store_take(xyz_arrival_t *arrival);

/* For a message that has been taken. The second ends a send that awaits it, as cancelled. */
void xyz_store_free(xyz_arrival_t *arrival);
void xyz_store_drop(xyz_arrival_t *arrival);

/* The stored message of that send, or NULL if it has been taken. */
xyz_arrival_t *xyz_store_find_send(const xyz_peer_t *peer, xyz_id_t send);

/* Puts a withheld message out of reach of its sender's cancel, and counts its payload as stored. */
void xyz_store_admit(xyz_arrival_t *arrival);

void xyz_store_send_credit(xyz_peer_t *peer);
void xyz_store_tell_if_full(xyz_peer_t *peer);

/* Lets the senders that were told of a full store send eagerly again. */
void xyz_store_reopen(xyz_tagged_t *tagged);

/* withheld.c */
void xyz_tagged_on_store_grew(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_pull_start(xyz_arrival_t *arrival);
void xyz_tagged_idle(xyz_part_t *part);

/* Ends a pulled message that has been taken, once its payload is here. `receive` gets
 * it, unless that is NULL. */
void xyz_pull_hand_over(xyz_arrival_t *arrival, xyz_receive_t *receive);

#endif
