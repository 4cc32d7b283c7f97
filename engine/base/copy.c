#include "engine/base/copy.h"

#ifdef __x86_64__

#include <immintrin.h>

#define WITH_AVX __attribute__((target("avx")))

WITH_AVX XYZ_INLINE void copy_line(char *to, const char *from, bool bypasses)
{
    __m256i low = _mm256_loadu_si256((const __m256i *)from);
    __m256i high = _mm256_loadu_si256((const __m256i *)from + 1);
    if (bypasses) {
        _mm256_stream_si256((__m256i *)to, low);
        _mm256_stream_si256((__m256i *)to + 1, high);
    } else {
        _mm256_storeu_si256((__m256i *)to, low);
        _mm256_storeu_si256((__m256i *)to + 1, high);
    }
}

/* The first and the last line overlap the others, whose stores are aligned. */
WITH_AVX static void copy_in_order(char *to, const char *from, size_t length)
{
    copy_line(to, from, false);
#pragma GCC unroll 2
    for (size_t at = XYZ_LINE - (uintptr_t)to % sizeof(__m256i); at < length - XYZ_LINE;
         at += XYZ_LINE) {
        copy_line(to + at, from + at, false);
    }
    copy_line(to + length - XYZ_LINE, from + length - XYZ_LINE, false);
}

WITH_AVX static void copy_past_caches(char *to, const char *from, size_t length)
{
    size_t at = 0;
    for (; at + XYZ_LINE <= length; at += XYZ_LINE) {
        copy_line(to + at, from + at, true);
    }
    xyz_copy_short(to + at, from + at, length - at);
    _mm_sfence();
}

#endif

void xyz_copy_shared(char *to, const char *from, size_t length, bool bypasses)
{
#ifdef __x86_64__
    if (length >= XYZ_LINE && __builtin_cpu_supports("avx")) {
        (bypasses ? copy_past_caches : copy_in_order)(to, from, length);
        return;
    }
#endif
    (void)bypasses;
    xyz_copy_long(to, from, length);
}
