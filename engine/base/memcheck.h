/* Valgrind's memcheck cannot see what a card or another process writes, so it is told. In a build
 * without its header, or a run without it, these do nothing. */
#ifndef XYZ_BASE_MEMCHECK_H
#define XYZ_BASE_MEMCHECK_H

#include "engine/base/base.h"

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(base, length) ((void)(base), (void)(length), 0)
#endif

/* Returns whether memcheck is there to hear it. */
static inline bool xyz_memcheck_define(const void *base, size_t length)
{
    return VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(base, length) != 0;
}

static inline bool xyz_memcheck_is_on(void)
{
    return xyz_memcheck_define(NULL, 0);
}

#endif
