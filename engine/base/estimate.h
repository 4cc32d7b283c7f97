/* A cost that is sampled now and then, and may change at any time. An interrupt only ever adds to a
 * sample, so a lower one is believed at once, and a higher one when the next agrees. */
#ifndef XYZ_BASE_ESTIMATE_H
#define XYZ_BASE_ESTIMATE_H

#include "engine/base/base.h"

/* All zeros is a new one. */
typedef struct {
    uint32_t cost; /* 0 before the first sample */
    uint32_t last;
} xyz_estimate_t;

static inline void xyz_estimate_note(xyz_estimate_t *estimate, uint64_t sample)
{
    uint32_t cost = (uint32_t)xyz_min(sample + 1, UINT32_MAX);
    estimate->cost = estimate->last != 0 ? (uint32_t)xyz_min(cost, estimate->last) : cost;
    estimate->last = cost;
}

/* Whether the last sample was much higher, so that another should be taken soon. */
static inline bool xyz_estimate_is_in_doubt(const xyz_estimate_t *estimate)
{
    return estimate->last / 2 > estimate->cost;
}

#endif
