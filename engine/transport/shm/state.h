/* The shm transport's private state, shared by its files. */
#ifndef XYZ_SHM_STATE_H
#define XYZ_SHM_STATE_H

#include "engine/core/transfer.h"
#include "engine/transport/shm/bulk.h"
#include "engine/transport/shm/fd_server.h"
#include "engine/transport/shm/ring.h"

enum { XYZ_KIND_RING_WRAP = XYZ_FIRST_KIND(XYZ_PART_SHM), XYZ_KIND_RING_OPEN, XYZ_KIND_CMA_HELP };

#define XYZ_SHM_FRAGMENT (8 * XYZ_KIB)
#define XYZ_SHM_FAR_FRAGMENT (16 * XYZ_KIB) /* each write past the cache ends in a slow fence */

typedef struct xyz_shm_peer {
    xyz_writer_t out;       /* the peer's inbox, and later a ring of our own in its segment */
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
    bool sleeps;
    xyz_node_t reached;
    uint64_t dead_since; /* in milliseconds, or 0 */
    uint8_t *is_payload; /* per line of our ring: its first word is no header. NULL in the inbox */
    xyz_bulk_t bulk;
    xyz_peer_t *peer;
    unsigned inbox_messages;
    bool has_taken; /* a ring, which we use once it is announced */
    uint32_t taken; /* its index */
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

typedef struct {
    xyz_part_t part;
    xyz_reader_t inbox;
    unsigned talker_count;
    xyz_shm_peer_t *talkers[XYZ_RINGS_MAX]; /* the peers with a ring here */
    xyz_cma_t cma;
    xyz_segment_t *segment;
    xyz_fd_server_t fd_server;
    xyz_queue_t reached;         /* the peers whose segment is attached */
    uint64_t next_look;          /* for dead peers */
    char stage[XYZ_MESSAGE_MAX]; /* where a message is packed before a bulk write */
} xyz_shm_t;

static inline xyz_shm_t *xyz_shm_of(const xyz_peer_t *peer)
{
    return XYZ_OWNER(peer->engine->parts[XYZ_PART_SHM], xyz_shm_t, part);
}

/* NULL unless one of the two has attached the other's segment. */
XYZ_INLINE xyz_shm_peer_t *xyz_shm_state(const xyz_peer_t *peer)
{
    return peer->state[XYZ_PART_SHM];
}

/* peer.c */
xyz_shm_peer_t *xyz_shm_peer(xyz_peer_t *peer);
void xyz_shm_pair_up(xyz_shm_peer_t *state);

/* send.c */
bool xyz_shm_send_to_inbox(xyz_peer_t *peer, xyz_message_t *message);

/* receive.c */
unsigned xyz_shm_poll(xyz_part_t *part);
void xyz_shm_on_ring_open(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);

/* cma.c */
extern const xyz_mover_t xyz_cma_mover;
void xyz_cma_open(xyz_shm_t *shm);
unsigned xyz_cma_poll(xyz_shm_t *shm);
void xyz_cma_on_help(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_cma_close(xyz_shm_t *shm);

#endif
