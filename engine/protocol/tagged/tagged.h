/* Tagged messages: MPI's sends and receives over lanes and movers. See docs/protocol.md.
 *
 * The caller owns each request, sets the fields marked for it, and keeps the request alive until
 * its `done` has run. */
#ifndef XYZ_TAGGED_H
#define XYZ_TAGGED_H

#include "engine/core/transfer.h"
#include "engine/protocol/tagged/match.h"

#include <stdalign.h>

typedef struct {
    /* Set by the caller. */
    xyz_done_t done;
    xyz_envelope_t envelope;
    xyz_buffer_t buffer;
    bool synchronous;
    bool may_linger; /* nobody is blocked in it, so an eager one may wait for the receiver's card */

    /* The result. */
    bool cancelled;

    bool is_rendezvous;
    bool is_judged;    /* the next has been decided */
    bool is_lingering; /* it goes as an RTS, but counts as eager */
    bool cancel_wanted;
    enum { XYZ_SEND_QUEUED, XYZ_SEND_FLOWING, XYZ_SEND_AWAITING, XYZ_SEND_DONE } state;
    xyz_item_t queued;
    xyz_peer_t *peer;
    size_t sent;
    xyz_id_t id; /* if the receiver is to answer */
    xyz_region_t region;
} xyz_send_t;

typedef struct {
    /* Set by the caller. With no threads, it may leave done.run NULL, and watch is_done instead. */
    xyz_done_t done;
    xyz_buffer_t buffer;

    /* The result. The message was cut short if it is longer than the buffer. */
    xyz_posted_t posted; /* its key becomes the message's envelope */
    size_t length;
    bool cancelled;

    bool is_posted;
    atomic_bool is_done;
    xyz_id_t send; /* to answer to, or 0 */
    xyz_transfer_t transfer;
} xyz_receive_t;

/* A message that came before its receive. */
typedef struct {
    xyz_unexpected_t match;
    xyz_entry_t by_send; /* while its sender can cancel it */
    xyz_peer_t *peer;
    size_t length;
    xyz_id_t send; /* to answer to, or 0 */
    enum {
        XYZ_ARRIVAL_EAGER,    /* `data` is the payload */
        XYZ_ARRIVAL_RTS,      /* `data` is an xyz_stored_rts_t, as for the next two */
        XYZ_ARRIVAL_WITHHELD, /* it would have been eager, but the store was full */
        XYZ_ARRIVAL_PULLED,   /* it was withheld, and the store has fetched it or is doing so */
    } form;
    bool is_dropped; /* it goes as soon as the rest of it has come */
    alignas(uint64_t) char data[];
} xyz_arrival_t;

void xyz_tagged_open(xyz_engine_t *engine);

/* See inline.h for the two calls that most messages take. */
void xyz_tagged_send(xyz_peer_t *peer, xyz_send_t *send);

/* The message that a receive would get, or NULL. With `take`, no other receive will get it,
 * and it must be passed to xyz_tagged_receive_arrival. */
xyz_arrival_t *xyz_tagged_probe(xyz_engine_t *engine, xyz_envelope_t wanted, bool take);
void xyz_tagged_receive_arrival(xyz_receive_t *receive, xyz_arrival_t *arrival);

/* Drops the stored messages of a context, but for the library's own. A send that awaits its
 * receive there completes as cancelled. */
void xyz_tagged_drop_context(xyz_engine_t *engine, uint32_t context);

/* True if the request is cancelled now: the caller must then run its `done`, unlocked. Otherwise it
 * completes as usual, though a send to another rank may yet do so with `cancelled` set. Before a
 * send to the rank itself is cancelled, xyz_engine_flush must have delivered it. */
bool xyz_tagged_cancel_send(xyz_send_t *send);
bool xyz_tagged_cancel_receive(xyz_engine_t *engine, xyz_receive_t *receive);

static inline xyz_envelope_t xyz_arrival_envelope(const xyz_arrival_t *arrival)
{
    return arrival->match.entries[0].key;
}

#endif
