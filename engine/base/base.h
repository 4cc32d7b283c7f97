/* Small helpers that every part of the engine uses. */
#ifndef XYZ_BASE_H
#define XYZ_BASE_H

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define XYZ_LIKELY(x) __builtin_expect(!!(x), 1)
#define XYZ_UNLIKELY(x) __builtin_expect(!!(x), 0)
#define XYZ_INLINE static inline __attribute__((always_inline))
#define XYZ_NOINLINE __attribute__((noinline))
#define XYZ_RARE __attribute__((cold, noinline))
#define XYZ_NORETURN __attribute__((noreturn, cold))
#define XYZ_OWNER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define XYZ_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Stands under each structure that travels between ranks, so that a change to it is noticed. */
#define XYZ_WIRE_SIZE(type, bytes) \
    _Static_assert(sizeof(type) == (bytes), #type " travels: raise XYZ_WIRE_VERSION")

/* A function whose name ends in `_fast` is a twin of the general path: it does the same for the
 * commonest case, in fewer instructions. `configure --disable-fast-paths` turns them all off. */
#ifndef XYZ_FAST_PATHS
#define XYZ_FAST_PATHS 1
#endif

#define XYZ_KIB ((size_t)1024)
#define XYZ_MIB (1024 * XYZ_KIB)
#define XYZ_LINE ((size_t)64) /* of a cache */

static inline size_t xyz_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t xyz_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t xyz_divide_up(size_t number, size_t unit)
{
    return (number + unit - 1) / unit;
}

static inline size_t xyz_round_up(size_t number, size_t unit)
{
    return xyz_divide_up(number, unit) * unit;
}

/* Whether [start, start + length) lies in [base, base + size); cannot overflow. */
static inline bool xyz_within(uint64_t start, uint64_t length, uint64_t base, uint64_t size)
{
    return start >= base && length <= size && start - base <= size - length;
}

#endif
