#include "engine/transport/shm/bulk.h"

#define WRITES_PER_TRIAL 24
#define TRIAL_BYTES (4 * XYZ_KIB)
#define TRIALS_PER_BYPASS 8 /* what that costs does not depend on where the reader is */

void xyz_bulk_note(xyz_bulk_t *bulk, bool bypassed, uint64_t cost)
{
    xyz_estimate_note(&bulk->ways[bypassed], cost);
    uint64_t through = bulk->ways[false].cost;
    uint64_t past = bulk->ways[true].cost;
    /* The reader then has to fetch from memory, so the writer must gain much. */
    bulk->bypasses = past != 0 && through > 2 * past;
}

#ifdef __x86_64__

#include <x86intrin.h>

static void write_by(bool bypasses, char *to, const char *from, size_t length)
{
    size_t past = bypasses ? length / 64 * 64 : 0;
    for (size_t at = 0; at < past; at += 64) {
#pragma GCC unroll 4
        for (size_t i = at; i < at + 64; i += 16) {
            _mm_stream_si128((__m128i *)(to + i), _mm_loadu_si128((const __m128i *)(from + i)));
        }
    }
    xyz_copy_long(to + past, from + past, length - past);
    if (bypasses) {
        _mm_sfence();
    }
}

XYZ_NOINLINE static void write_as_trial(xyz_bulk_t *bulk, char *to, const char *from, size_t length)
{
    bool was_in_doubt = xyz_estimate_is_in_doubt(&bulk->ways[false]);
    bool bypasses = !was_in_doubt && ++bulk->trials % TRIALS_PER_BYPASS == 2;
    size_t tried = xyz_min(length, TRIAL_BYTES);
    _mm_mfence();
    uint64_t start = __rdtsc();
    write_by(bypasses, to, from, tried);
    _mm_mfence();
    xyz_bulk_note(bulk, bypasses, (__rdtsc() - start) * XYZ_KIB / tried);
    bulk->pause =
        xyz_estimate_is_in_doubt(&bulk->ways[false]) && !was_in_doubt ? 0 : WRITES_PER_TRIAL;
    write_by(bulk->bypasses, to + tried, from + tried, length - tried);
}

void xyz_bulk_write(xyz_bulk_t *bulk, char *to, const char *from, size_t length)
{
    if (XYZ_UNLIKELY(bulk->pause == 0)) {
        write_as_trial(bulk, to, from, length);
    } else {
        bulk->pause--;
        write_by(bulk->bypasses, to, from, length);
    }
}

bool xyz_bulk_claims(xyz_bulk_t *bulk)
{
    bool claims = bulk->bypasses || bulk->pause == 0;
    bulk->pause -= !claims;
    return claims;
}

#else

bool xyz_bulk_claims(xyz_bulk_t *bulk)
{
    (void)bulk;
    return false;
}

void xyz_bulk_write(xyz_bulk_t *bulk, char *to, const char *from, size_t length)
{
    (void)bulk;
    xyz_copy_long(to, from, length);
}

#endif
