#include "engine/transport/shm/bulk.h"

#define WRITES_PER_TRIAL 64
#define TRIAL_BYTES (4 * XYZ_KIB)
#define TRIALS_PER_BYPASS 8 /* what that costs does not depend on where the reader is */

#ifdef __x86_64__
#include <x86intrin.h>

#define CAN_BYPASS true

static uint64_t ticks_when_done(void)
{
    _mm_mfence();
    _mm_lfence();
    return __rdtsc();
}
#else
#define CAN_BYPASS false

static uint64_t ticks_when_done(void)
{
    return 0;
}
#endif

static xyz_bulk_cost_t cost_since(uint64_t start, xyz_trial_t trial, size_t length)
{
    uint64_t ticks = (ticks_when_done() - start) * XYZ_KIB / xyz_max(length, 1);
    return (xyz_bulk_cost_t){trial, (uint32_t)xyz_min(ticks, UINT32_MAX)};
}

static uint64_t cost_of(const xyz_bulk_t *bulk, bool bypasses)
{
    return (uint64_t)bulk->ways[bypasses].write.cost + bulk->ways[bypasses].read.cost;
}

void xyz_bulk_note(xyz_bulk_t *bulk, xyz_bulk_cost_t cost, bool is_readers)
{
    bool bypassed = cost.trial == XYZ_BYPASS_TRIAL;
    xyz_estimate_note(is_readers ? &bulk->ways[bypassed].read : &bulk->ways[bypassed].write,
                      cost.ticks);
    bulk->bypasses = bulk->ways[true].read.cost != 0 && cost_of(bulk, true) < cost_of(bulk, false);
}

XYZ_NOINLINE static xyz_trial_t write_as_trial(xyz_bulk_t *bulk, char *to, const char *from,
                                               size_t length)
{
    const xyz_estimate_t *cached = &bulk->ways[false].write;
    bool was_in_doubt = xyz_estimate_is_in_doubt(cached);
    bool bypasses = !was_in_doubt && ++bulk->trials % TRIALS_PER_BYPASS == 2;
    xyz_trial_t trial = bypasses ? XYZ_BYPASS_TRIAL : XYZ_CACHED_TRIAL;
    size_t tried = xyz_min(length, TRIAL_BYTES);
    uint64_t start = ticks_when_done();
    xyz_copy_shared(to, from, tried, bypasses);
    xyz_bulk_note(bulk, cost_since(start, trial, tried), false);
    bulk->pause = xyz_estimate_is_in_doubt(cached) && !was_in_doubt ? 0 : WRITES_PER_TRIAL;
    xyz_copy_shared(to + tried, from + tried, length - tried, bulk->bypasses);
    return trial;
}

xyz_trial_t xyz_bulk_write(xyz_bulk_t *bulk, char *to, const char *from, size_t length)
{
    if (XYZ_UNLIKELY(CAN_BYPASS && bulk->pause == 0)) {
        return write_as_trial(bulk, to, from, length);
    }
    bulk->pause--;
    xyz_copy_shared(to, from, length, bulk->bypasses);
    return XYZ_NO_TRIAL;
}

bool xyz_bulk_claims(xyz_bulk_t *bulk)
{
    bool claims = CAN_BYPASS && (bulk->bypasses || bulk->pause == 0);
    bulk->pause -= !claims;
    return claims;
}

xyz_bulk_cost_t xyz_bulk_time_reading(xyz_trial_t trial, const char *payload, size_t length)
{
    size_t tried = xyz_min(length, TRIAL_BYTES);
    uint64_t start = ticks_when_done();
    for (size_t at = 0; at < tried; at += XYZ_LINE) {
        (void)((const volatile char *)payload)[at];
    }
    return cost_since(start, trial, tried);
}
