#include "engine/transport/self/self.h"

#include "engine/core/letters.h"
#include "engine/core/transfer.h"

#include <stdlib.h>

#define QUEUE_BYTES (256 * XYZ_KIB)

typedef struct {
    xyz_part_t part;
    xyz_chore_t chore;
    xyz_letters_t letters;
} self_t;

static bool send_to_self(xyz_peer_t *peer, xyz_message_t *message)
{
    xyz_engine_t *engine = peer->engine;
    self_t *self = XYZ_OWNER(engine->parts[XYZ_PART_SELF], self_t, part);
    if (self->letters.bytes >= QUEUE_BYTES) {
        return false;
    }
    engine->counters.self_bytes += xyz_letters_add(&self->letters, peer, message);
    xyz_schedule(engine, &self->chore);
    return true;
}

static unsigned deliver(xyz_chore_t *chore)
{
    return xyz_letters_deliver(&XYZ_OWNER(chore, self_t, chore)->letters);
}

static bool move_in_place(xyz_transfer_t *transfer)
{
    xyz_peer_t *peer = transfer->peer;
    const xyz_region_t *region = xyz_region_check(peer, transfer->remote.id, transfer->offset,
                                                  transfer->length, xyz_transfer_access(transfer));
    char *remote = region->buffer.base + transfer->offset;
    if (transfer->is_put) {
        memmove(remote, transfer->local.base, transfer->length);
    } else {
        memmove(transfer->local.base, remote, transfer->length);
    }
    peer->engine->counters.self_bytes += transfer->length;
    xyz_transfer_finish(transfer, XYZ_OK);
    return true;
}

static bool reach(xyz_part_t *part, xyz_peer_t *peer, const xyz_address_t *address,
                  void *approached)
{
    (void)approached;
    static const xyz_mover_t mover = {.start = move_in_place};
    if (address != NULL) {
        return false;
    }
    peer->send = send_to_self;
    peer->fragment = 16 * XYZ_KIB;
    peer->mover = &mover;
    part->engine->counters.self_peers++;
    return true;
}

/* A thread that is polling may hold messages that it has not delivered yet. */
static bool flushed(xyz_part_t *part, xyz_peer_t *peer)
{
    return !xyz_peer_is_self(peer) ||
           (!xyz_lane_has_work(peer) && XYZ_OWNER(part, self_t, part)->letters.bytes == 0 &&
            !part->engine->polling);
}

static void close_part(xyz_part_t *part)
{
    self_t *self = XYZ_OWNER(part, self_t, part);
    xyz_letters_discard(&self->letters);
    free(self);
}

void xyz_self_open(xyz_engine_t *engine)
{
    self_t *self = xyz_alloc(engine, sizeof(*self));
    *self = (self_t){.part = {.reach = reach, .flushed = flushed, .close = close_part},
                     .chore.run = deliver};
    xyz_engine_add(engine, XYZ_PART_SELF, &self->part, NULL, 0);
}
