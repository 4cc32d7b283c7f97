#include "engine/transport/shm/bulk.h"

#define WRITES_PER_TRIAL 32

void xyz_bulk_note(xyz_bulk_t *bulk, bool bypassed, uint64_t cost)
{
    uint64_t old = bulk->costs[bypassed];
    cost = xyz_min(cost, old != 0 ? 2 * old : UINT16_MAX); /* an interrupt must not decide */
    bulk->costs[bypassed] = (uint32_t)(old != 0 ? (3 * old + cost + 3) / 4 : cost);
    /* The reader then has to fetch from memory, so the writer must gain much. */
    bulk->bypasses = bulk->costs[true] != 0 && 2 * bulk->costs[false] > 3 * bulk->costs[true];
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

void xyz_bulk_write(xyz_bulk_t *bulk, char *to, const char *from, size_t length)
{
    if (XYZ_LIKELY(++bulk->writes % WRITES_PER_TRIAL != 0)) {
        write_by(bulk->bypasses, to, from, length);
        return;
    }
    bool bypasses = bulk->writes / WRITES_PER_TRIAL % 2 != 0;
    _mm_mfence();
    uint64_t start = __rdtsc();
    write_by(bypasses, to, from, length);
    _mm_mfence();
    xyz_bulk_note(bulk, bypasses, (__rdtsc() - start) * XYZ_KIB / length);
}

bool xyz_bulk_claims(xyz_bulk_t *bulk)
{
    bool claims = bulk->bypasses || (bulk->writes + 1) % WRITES_PER_TRIAL == 0;
    bulk->writes += !claims;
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
