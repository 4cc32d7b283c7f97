/* A get from or a put to a peer's region. The peer's own mover is tried first (cross-memory attach
 * or RDMA); whatever that cannot do is copied through the lane, which always works. */
#ifndef XYZ_CORE_TRANSFER_H
#define XYZ_CORE_TRANSFER_H

#include "engine/core/region.h"

typedef struct xyz_transfer {
    /* Set by the caller. */
    xyz_peer_t *peer;
    xyz_buffer_t local; /* shorter than `length` only in a get from a packed region */
    xyz_handle_t remote;
    uint64_t offset; /* into the region */
    size_t length;
    /* Called under the lock, once the bytes are in place or the peer has ended; perhaps before
     * xyz_transfer_start returns. */
    void (*finished)(struct xyz_transfer *transfer, xyz_status_t status);
    bool is_put;
    bool is_one_sided; /* so the peer has no part in it that the program knows of */

    /* The current mover's. */
    bool by_kernel;
    bool is_copied;
    bool is_counted;
    unsigned pieces;
    uint64_t started; /* in nanoseconds, if the peer's mover wants to be told the time; else 0 */
    xyz_pin_t *pin;   /* of all of `local`; or NULL */
    xyz_waiter_t waiter;
    xyz_id_t id;
    size_t moved;
    size_t issued;
} xyz_transfer_t;

typedef struct xyz_mover {
    /* Takes on a transfer between plain memory, or returns false. It ends with xyz_transfer_finish,
     * or with xyz_copy_start once nothing of its own can touch either buffer any more. */
    bool (*start)(xyz_transfer_t *transfer);
    void (*timed)(xyz_transfer_t *transfer); /* at the end of one whose `started` it has set */
    /* Whether it would move a message that is short enough to be eager faster. May be NULL. */
    bool (*prefers)(xyz_peer_t *peer, const xyz_buffer_t *buffer);
    size_t longest_fragment; /* for long copies, if more than the peer's `fragment` */
    bool is_on_node;
} xyz_mover_t;

static inline bool xyz_peer_is_on_node(const xyz_peer_t *peer)
{
    return peer->mover != NULL && peer->mover->is_on_node;
}

void xyz_transfer_start(xyz_transfer_t *transfer);
void xyz_transfer_finish(xyz_transfer_t *transfer, xyz_status_t status);

/* Longer fragments cost less, but fill the pipeline later. That does not matter while other
 * transfers keep the peer busy. */
static inline size_t xyz_fragment_for(const xyz_peer_t *peer, size_t length)
{
    size_t wanted = peer->awaited > 1 ? length : length / 4 / XYZ_KIB * XYZ_KIB;
    return xyz_max(peer->fragment,
                   peer->mover != NULL ? xyz_min(wanted, peer->mover->longest_fragment) : 0);
}

/* Packing takes so long that even a short message gains from a pipeline, on a node. */
#define XYZ_PACKED_FRAGMENT (4 * XYZ_KIB)

static inline size_t xyz_eager_fragment(const xyz_peer_t *peer, const xyz_buffer_t *buffer)
{
    return buffer->traits == XYZ_SCATTERED && xyz_peer_is_on_node(peer) &&
                   buffer->length <= 4 * XYZ_PACKED_FRAGMENT
               ? XYZ_PACKED_FRAGMENT
               : peer->fragment;
}

static inline unsigned xyz_transfer_access(const xyz_transfer_t *transfer)
{
    return transfer->is_put ? XYZ_ACCESS_REMOTE_WRITE : XYZ_ACCESS_REMOTE_READ;
}

#endif
