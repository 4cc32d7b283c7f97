/* ob1 writes a communicator's index into the match header that follows an extended context ID, even
 * in an answer that has no such header: past the message's end, into a lane or the heap. So it gets
 * a copy of an answer, with room behind it.
 *
 * Needed by 5.0 and 6.0. Built into the BTL. */
#include "common_xyz/workarounds/workarounds.h"

#include "opal/mca/btl/btl.h"

#define CID_TAG (MCA_BTL_TAG_PML + 10) /* from ob1's header, which is not installed */
#define ROOM 64                        /* both headers take 48 bytes */

static xyz_handler_t deliver;

static void deliver_with_room(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    uint64_t copy[ROOM / sizeof(uint64_t)];
    deliver(peer, kind, length < ROOM ? memcpy(copy, data, length) : data, length);
}

void mca_common_xyz_pad_cid_answers(xyz_engine_t *engine)
{
    deliver = engine->handlers[CID_TAG];
    engine->handlers[CID_TAG] = deliver_with_room;
}
