/* Writing long payloads into shared memory. Where the reader's cache is far, passing each line to
 * and fro costs more than going through memory. Virtual CPUs move, so now and then the start of a
 * payload is a trial of one way, which both its writer and its reader time. */
#ifndef XYZ_SHM_BULK_H
#define XYZ_SHM_BULK_H

#include "engine/base/copy.h"
#include "engine/base/estimate.h"

#define XYZ_BULK_FROM XYZ_KIB

typedef enum { XYZ_NO_TRIAL, XYZ_CACHED_TRIAL, XYZ_BYPASS_TRIAL } xyz_trial_t;

/* One side's time for a trial. */
typedef struct {
    uint32_t trial;
    uint32_t ticks; /* per KiB */
} xyz_bulk_cost_t;
XYZ_WIRE_SIZE(xyz_bulk_cost_t, 8);

/* One for each reader. All zeros is a new one. */
typedef struct {
    struct {
        xyz_estimate_t write, read;
    } ways[2];     /* through the cache, and past it */
    uint8_t pause; /* writes before the next trial */
    uint8_t trials;
    bool bypasses;
} xyz_bulk_t;

/* `to` starts a cache line. What is written is ordered like any other store. */
xyz_trial_t xyz_bulk_write(xyz_bulk_t *bulk, char *to, const char *from, size_t length);

/* For data that must first be made plain: whether xyz_bulk_write is worth that, this time. */
bool xyz_bulk_claims(xyz_bulk_t *bulk);

/* For the reader of a trial, before it looks at the payload. */
xyz_bulk_cost_t xyz_bulk_time_reading(xyz_trial_t trial, const char *payload, size_t length);

/* Decides anew. */
void xyz_bulk_note(xyz_bulk_t *bulk, xyz_bulk_cost_t cost, bool is_readers);

#endif
