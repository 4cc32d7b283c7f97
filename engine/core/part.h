/* A part is a transport or a protocol. It registers itself, and the core knows it only by these
 * hooks, each of which may be NULL. A part has a range of message kinds, and perhaps a pointer of
 * its own in every peer; wire.h numbers the parts. */
#ifndef XYZ_CORE_PART_H
#define XYZ_CORE_PART_H

#include "engine/core/wire.h"

#include <stdio.h>

#define XYZ_FOREVER UINT32_MAX

typedef struct xyz_engine xyz_engine_t;
typedef struct xyz_peer xyz_peer_t;
typedef struct xyz_part xyz_part_t;
struct xyz_region;

/* Takes one message. The data is 8-byte aligned and valid until the handler returns. A handler may
 * drop the lock for a while: no other message is delivered meanwhile. */
typedef void (*xyz_handler_t)(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);

struct xyz_part {
    /* Gives a new peer its lane and mover, or returns false. Parts are asked in the order in which
     * they were added. The address is NULL for the rank itself. */
    bool (*reach)(xyz_part_t *part, xyz_peer_t *peer, const xyz_address_t *address,
                  void *approached);

    /* Does the slow part of reaching a peer, before that and without the lock. */
    void *(*approach)(xyz_part_t *part, const xyz_address_t *address);
    void (*retreat)(void *approached); /* in place of `reach` */

    /* Delivers what has arrived, and returns how many things happened. */
    unsigned (*poll)(xyz_part_t *part);

    /* Slow checks, while the program waits and nothing arrives. */
    void (*idle)(xyz_part_t *part);

    /* Wakes the helper threads of peers that this rank is waiting for. */
    void (*nudge)(xyz_part_t *part);

    /* Before a sleep, the program's or the helper's: has whatever arrives wake the sleeper. */
    void (*arm)(xyz_part_t *part);

    /* The microseconds within which the part must be polled again, or XYZ_FOREVER. */
    unsigned (*patience)(xyz_part_t *part);

    /* Puts keys in a new region's handle, if that is cheap. If it returns true, the second hook is
     * called at the region's end. `user` is as for xyz_region_open. */
    bool (*open_region)(xyz_part_t *part, struct xyz_region *region, xyz_peer_t *user);
    void (*close_region)(xyz_part_t *part, struct xyz_region *region);

    /* Joins the multicast group that the key stands for, without the lock; or says why not. */
    struct xyz_group *(*join)(xyz_part_t *part, uint64_t key, const char **fault);

    /* Whether the peer needs nothing more of us to get all that was sent to it. */
    bool (*flushed)(xyz_part_t *part, xyz_peer_t *peer);

    /* The peer is lost: fails whatever waits for it. */
    void (*end_peer)(xyz_part_t *part, xyz_peer_t *peer);

    /* No communicator has the peer any more: gives back what can be got again. */
    void (*release_peer)(xyz_part_t *part, xyz_peer_t *peer);

    /* For a dump: a clause on a peer, or with NULL, whole lines on the part itself. */
    void (*describe)(xyz_part_t *part, const xyz_peer_t *peer, FILE *out);

    /* For a message about a peer: lines on its latest events. */
    void (*recount)(xyz_part_t *part, const xyz_peer_t *peer, FILE *out);

    /* Whether nothing would be lost by closing now. */
    bool (*drained)(xyz_part_t *part);

    /* Frees the part, and its state in every peer. The last to be added is closed first. */
    void (*close)(xyz_part_t *part);

    /* Set by xyz_engine_add. */
    xyz_engine_t *engine;
    xyz_part_id_t id;
    xyz_part_t *next;
    xyz_part_t *next_polled;
};

#endif
