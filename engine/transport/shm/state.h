/* The shm transport's private state, shared by its files. */
#ifndef XYZ_SHM_STATE_H
#define XYZ_SHM_STATE_H

#include "engine/core/transfer.h"
#include "engine/transport/shm/bulk.h"
#include "engine/transport/shm/fd_server.h"
#include "engine/transport/shm/payloads.h"
#include "engine/transport/shm/race.h"
#include "engine/transport/shm/ring.h"

enum {
    XYZ_KIND_RING_WRAP = XYZ_FIRST_KIND(XYZ_PART_SHM),
    XYZ_KIND_RING_OPEN,
    XYZ_KIND_RING_RECALL,
    XYZ_KIND_RING_CLOSE,
    XYZ_KIND_RING_CLOSED,
    XYZ_KIND_PAYLOAD,
    XYZ_KIND_PAYLOAD_COST,
    XYZ_KIND_CMA_HELP
};

#define XYZ_SHM_FRAGMENT (8 * XYZ_KIB)
#define XYZ_SHM_FAR_FRAGMENT (16 * XYZ_KIB) /* each write past the cache ends in a slow fence */

typedef struct xyz_shm_peer {
    xyz_writer_t out;       /* our ring in its segment, once we have taken one */
    xyz_reader_t in;        /* its ring in our segment, once it has taken one */
    xyz_line_t *reply_slot; /* once both have rings */
    uint64_t last_header;   /* of the peer's last message */
    unsigned sent;          /* messages, since there was a ring for them */
    unsigned heard;
    bool has_reply_slot;
    bool is_higher; /* our name is the higher of the pair */
    bool streaming; /* the last poll found a message */
    bool can_read;  /* by cross-memory attach */
    bool can_write;
    bool probed;
    bool has_helper;
    uint16_t number;                /* among the peers that were reached */
    xyz_race_t races[2][XYZ_RACES]; /* for messages, and for one-sided calls */
    uint64_t last_transfer_end;
    bool was_copied;
    bool has_written; /* to us, so it has mapped our segment */
    bool sleeps;
    xyz_node_t reached;
    uint64_t inbox_end;  /* once it has left: one more than where its messages in our inbox end */
    uint64_t dead_since; /* in milliseconds, or 0 */
    uint8_t *is_payload; /* per line of our ring: its first word is no header. NULL in the inbox */
    xyz_bulk_t bulk;
    xyz_peer_t *peer;
    unsigned inbox_messages;
    enum {
        XYZ_NO_RING,
        XYZ_RING_TAKEN, /* we use it once it is announced */
        XYZ_RING_IN_USE,
        XYZ_RING_CLOSING, /* it is ours until the peer has read it to the end */
    } ring;
    uint32_t taken; /* its index */

    /* For fairness: as a writer to its inbox, and as a reader. */
    unsigned turn_messages;
    uint64_t turn_end;
    unsigned next_period; /* one more than the last in which it used our inbox */
    unsigned heard_by_period;
    unsigned heard_by_look;
    bool is_recalled;

    /* For waking its helper. */
    unsigned other_traffic; /* by the inbox, and chunks */
    unsigned traffic_seen;
    bool is_nudged;
    uint64_t nudge_from; /* in nanoseconds */

    xyz_segment_t *segment;
    xyz_shm_address_t address;
} xyz_shm_peer_t;

/* This rank's side of a job in its segment. */
typedef struct {
    xyz_node_t node;
    xyz_transfer_t *transfer; /* NULL while the job is free */
    size_t chunk;
    uint32_t chunks;
    uint32_t generation;
    bool failed;
} xyz_cma_work_t;

typedef struct {
    xyz_queue_t running;  /* xyz_cma_work_t, oldest first */
    xyz_queue_t requests; /* from peers that we may help */
    xyz_queue_t waiting;  /* transfers for which no job is free */
    xyz_cma_work_t work[XYZ_CMA_JOBS];
} xyz_cma_t;

/* What the inbox's reader has seen lately. */
typedef struct {
    unsigned number;
    uint64_t start; /* in milliseconds */
    unsigned messages;
    unsigned writers;
    bool was_behind;
    unsigned flood; /* messages since the inbox was last emptied */
    unsigned calm;  /* periods in a row before this one that needed no turns */
} xyz_period_t;

typedef struct {
    xyz_part_t part;
    xyz_reader_t inbox;
    unsigned talker_count;
    xyz_shm_peer_t *talkers[XYZ_RINGS_MAX]; /* the peers with a ring here */
    xyz_cma_t cma;
    xyz_period_t period;
    xyz_segment_t *segment;
    xyz_fd_server_t fd_server;
    xyz_queue_t reached;     /* the peers whose segment is attached */
    uint64_t next_look;      /* for dead peers */
    xyz_chore_t sweep;       /* lets go of peers that have left */
    size_t used_bytes;       /* of rings and payloads */
    xyz_payloads_t payloads; /* has no units until it is first needed */
    bool has_tried_payloads;
    char stage[XYZ_LINE + XYZ_MESSAGE_MAX]; /* where a message is packed before a bulk write */
} xyz_shm_t;

static inline xyz_shm_t *xyz_shm_of(const xyz_peer_t *peer)
{
    return XYZ_OWNER(peer->engine->parts[XYZ_PART_SHM], xyz_shm_t, part);
}

/* Tells the peers that wait for us not to wake our helper. */
static inline void xyz_shm_set_copying(xyz_shm_t *shm, bool is_copying)
{
    atomic_store_explicit(&shm->segment->is_copying, is_copying, memory_order_relaxed);
}

/* NULL unless one of the two has attached the other's segment. */
XYZ_INLINE xyz_shm_peer_t *xyz_shm_state(const xyz_peer_t *peer)
{
    return peer->state[XYZ_PART_SHM];
}

/* peer.c */
xyz_shm_peer_t *xyz_shm_peer(xyz_peer_t *peer);
void xyz_shm_peer_free(xyz_shm_peer_t *state);

/* send.c */
bool xyz_shm_send_to_ring(xyz_peer_t *peer, xyz_message_t *message);
bool xyz_shm_send_to_ring_fast(xyz_peer_t *peer, xyz_message_t *message);

/* long.c. The first writes a message as a payload, if there is room. The caller then sends its
 * place. */
xyz_room_t xyz_shm_write_payload(xyz_peer_t *peer, xyz_message_t *message, xyz_payload_t *place);
void xyz_shm_own_next_payload(xyz_shm_t *shm, const xyz_payload_t *last);
bool xyz_shm_send_payload_to_inbox(xyz_peer_t *peer, xyz_message_t *message);
void xyz_shm_on_payload_cost(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_shm_on_payload(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);

/* inbox.c */
bool xyz_inbox_write(xyz_peer_t *peer, xyz_message_t *message);

/* receive.c. The second delivers all that is in the peer's ring. */
unsigned xyz_shm_poll(xyz_part_t *part);
void xyz_shm_drain(xyz_shm_peer_t *state);

/* rings.c: who has a ring */
bool xyz_shm_send_to_inbox(xyz_peer_t *peer, xyz_message_t *message);
void xyz_shm_on_ring_open(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_shm_on_ring_recall(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_shm_on_ring_close(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_shm_on_ring_closed(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_shm_give_back_ring(xyz_shm_peer_t *state); /* ours, in its segment */
void xyz_shm_take_back_ring(xyz_shm_peer_t *state); /* that of a peer that is gone */

/* fairness.c */
void xyz_fairness_note_batch(xyz_shm_t *shm, unsigned messages, bool has_more); /* of the inbox */
void xyz_fairness_recall_idle(xyz_shm_t *shm); /* the rings that were silent since the last call */
void xyz_fairness_note_long_message(xyz_shm_peer_t *state);
bool xyz_fairness_has_turn(xyz_shm_peer_t *state); /* to write to its inbox */

/* neighbours.c: waking them, and noticing their end */
void xyz_shm_nudge(xyz_part_t *part);
void xyz_shm_idle(xyz_part_t *part);
void xyz_shm_end_peer(xyz_part_t *part, xyz_peer_t *peer);
unsigned xyz_shm_sweep(xyz_chore_t *chore);

/* cma.c */
extern const xyz_mover_t xyz_cma_mover;
void xyz_cma_open(xyz_shm_t *shm);
unsigned xyz_cma_poll(xyz_shm_t *shm);
void xyz_cma_on_help(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_cma_close(xyz_shm_t *shm);

#endif
