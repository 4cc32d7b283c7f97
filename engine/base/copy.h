/* Copying bytes on the fast path, where memcpy is too slow. */
#ifndef XYZ_BASE_COPY_H
#define XYZ_BASE_COPY_H

#include "engine/base/base.h"

XYZ_INLINE void xyz_copy_ends(char *to, const char *from, size_t length, size_t width)
{
    memcpy(to, from, width);
    memcpy(to + length - width, from + length - width, width);
}

/* From about 2 KiB on, glibc copies with `rep movsb`, which on AMD's CPUs takes up to twice as long
 * when the lines are in another core's cache. */
static inline void xyz_copy_long(char *to, const char *from, size_t length)
{
    for (size_t done = 0; done < length; done += 2 * XYZ_KIB) {
        size_t piece = xyz_min(length - done, 2 * XYZ_KIB);
        __asm__("" : "+r"(piece)); /* or the compiler, knowing the bound, uses that instruction */
        memcpy(to + done, from + done, piece);
    }
}

#define XYZ_PREFETCH_AHEAD (2 * XYZ_KIB)

/* Asks for the start of a message, so that it comes while its head is being matched. */
XYZ_INLINE void xyz_prefetch_start(const char *data, size_t length)
{
    for (size_t at = 0; at < xyz_min(length, XYZ_PREFETCH_AHEAD); at += XYZ_LINE) {
        __builtin_prefetch(data + at);
    }
}

/* For memory that another core has written, or will read. It goes strictly from front to back,
 * which the CPU's prefetching follows better than it does memcpy. With `bypasses`, `to` must start
 * a line, and is written past the caches where the CPU can; the stores are ordered all the same. */
void xyz_copy_shared(char *to, const char *from, size_t length, bool bypasses);

#define XYZ_COPY_SHORT 64

/* For at most XYZ_COPY_SHORT bytes: makes no call, and takes NULL at 0. */
XYZ_INLINE void xyz_copy_short(void *to, const void *from, size_t length)
{
    if (XYZ_LIKELY(length - 8 <= 8)) {
        xyz_copy_ends(to, from, length, 8);
    } else if (length > 16) {
        if (length > 32) {
            xyz_copy_ends(to, from, length, 32);
        } else {
            xyz_copy_ends(to, from, length, 16);
        }
    } else if (length >= 4) {
        xyz_copy_ends(to, from, length, 4);
    } else if (length >= 2) {
        xyz_copy_ends(to, from, length, 2);
    } else if (length == 1) {
        *(char *)to = *(const char *)from;
    }
}

XYZ_INLINE void xyz_copy(void *to, const void *from, size_t length)
{
    if (length <= XYZ_COPY_SHORT) {
        xyz_copy_short(to, from, length);
    } else {
        xyz_copy_long(to, from, length);
    }
}

#endif
