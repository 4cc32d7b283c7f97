/* The one-sided protocol as a part of the engine. */
#include "engine/protocol/rma/state.h"

#include <stdlib.h>

#define LOCK_MICROSECONDS 50 /* a neighbour that unlocks a mapped window wakes nobody */

static unsigned patience(xyz_part_t *part)
{
    return xyz_rma_of(part->engine)->waiting != 0 ? LOCK_MICROSECONDS : XYZ_FOREVER;
}

static void end_peer(xyz_part_t *part, xyz_peer_t *peer)
{
    XYZ_EACH_IN_MAP (xyz_rma_window_t, window, &xyz_rma_of(part->engine)->windows) {
        XYZ_EACH_IN_MAP (xyz_rma_target_t, target, &window->targets) {
            if (target->peer == peer) {
                xyz_rma_fail_target(target);
            }
        }
    }
    xyz_rma_fail_queries(peer);
}

static void describe(xyz_part_t *part, const xyz_peer_t *peer, FILE *out)
{
    size_t waiting = xyz_rma_of(part->engine)->waiting;
    if (peer == NULL && waiting != 0) {
        fprintf(out, "  %zu origins await the lock of a window here\n", waiting);
    }
}

/* Windows that are still open belong to the host. */
static void close_part(xyz_part_t *part)
{
    xyz_rma_t *rma = xyz_rma_of(part->engine);
    while (rma->spare_results.first != NULL) {
        free(xyz_queue_pop(&rma->spare_results));
    }
    free(rma->windows.cells);
    free(rma);
}

void xyz_rma_open(xyz_engine_t *engine)
{
    static const xyz_handler_t handlers[] = {
        [XYZ_OWN_KIND(XYZ_KIND_BATCH)] = xyz_rma_on_batch,
        [XYZ_OWN_KIND(XYZ_KIND_ANSWER)] = xyz_rma_on_answer,
        [XYZ_OWN_KIND(XYZ_KIND_QUERY)] = xyz_rma_on_query,
        [XYZ_OWN_KIND(XYZ_KIND_REGION)] = xyz_rma_on_region,
        [XYZ_OWN_KIND(XYZ_KIND_POST)] = xyz_rma_on_signal,
        [XYZ_OWN_KIND(XYZ_KIND_ARRIVAL)] = xyz_rma_on_signal,
    };
    xyz_rma_t *rma = xyz_alloc(engine, sizeof(*rma));
    memset(rma, 0, offsetof(xyz_rma_t, answer));
    rma->part = (xyz_part_t){
        .patience = patience, .end_peer = end_peer, .describe = describe, .close = close_part};
    xyz_engine_add(engine, XYZ_PART_RMA, &rma->part, handlers, XYZ_COUNT(handlers));
}
