/* Writing long payloads into shared memory. Where the reader's cache is far, taking each line out
 * of it costs more than going through memory. We measure which is cheaper, since virtual CPUs move.
 */
#ifndef XYZ_SHM_BULK_H
#define XYZ_SHM_BULK_H

#include "engine/base/copy.h"
#include "engine/base/estimate.h"

#define XYZ_BULK_FROM XYZ_KIB

/* One for each reader. All zeros is a new one. */
typedef struct {
    xyz_estimate_t ways[2]; /* ticks per KiB: through the cache, and past it */
    uint8_t pause;          /* writes before the next trial */
    uint8_t trials;
    bool bypasses;
} xyz_bulk_t;

/* `to` starts a cache line. What is written is ordered like any other store. */
void xyz_bulk_write(xyz_bulk_t *bulk, char *to, const char *from, size_t length);

/* For data that must first be made plain: whether xyz_bulk_write is worth that, this time. */
bool xyz_bulk_claims(xyz_bulk_t *bulk);

/* Takes one write's cost, and decides anew. */
void xyz_bulk_note(xyz_bulk_t *bulk, bool bypassed, uint64_t cost);

#endif
