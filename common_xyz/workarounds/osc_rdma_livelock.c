/* For a dynamic window that spans nodes, osc/rdma 4.1.4 takes a lock exclusively and then asks for
 * it shared, for ever. No BTL can prevent that, but it can see it, and say so instead of hanging.
 *
 * Needed by 4.1.0 to 4.1.4. Built into the BTL. */
#include "btl_xyz/btl_xyz.h"

#define EXCLUSIVE ((uint64_t)1 << 63)
#define HOPELESS_TRIES 1000

/* The lock that was last taken. */
static struct {
    const xyz_peer_t *peer;
    xyz_id_t region;
    uint64_t offset;
    unsigned steps; /* of adding one and taking it back */
} held;

void mca_btl_xyz_watch_for_livelock(const xyz_peer_t *peer, const xyz_atomic_request_t *request)
{
    if (request->operation == XYZ_ATOMIC_COMPARE_SWAP && request->compare == 0 &&
        request->operand == EXCLUSIVE) {
        held.peer = peer;
        held.region = request->region;
        held.offset = request->offset;
        held.steps = 0;
    } else if (peer == held.peer && request->region == held.region &&
               request->offset == held.offset) {
        if (request->operation != XYZ_ATOMIC_ADD ||
            request->operand != (held.steps % 2 == 0 ? 1 : UINT64_MAX)) {
            held.peer = NULL;
        } else if (++held.steps == HOPELESS_TRIES) {
            xyz_peer_fail(peer, "dynamic window", NULL);
        }
    }
}
