/* Copying between packed bytes and equal blocks at one stride. */
#ifndef XYZ_BASE_STRIDED_H
#define XYZ_BASE_STRIDED_H

#include "engine/base/copy.h"

XYZ_INLINE void xyz_move_blocks(char *packed, char *user, size_t block, ptrdiff_t stride,
                                size_t count, bool packs)
{
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        char *here = packed + i * block;
        char *there = user + (ptrdiff_t)i * stride;
        xyz_copy(packs ? here : there, packs ? there : here, block);
    }
}

/* A constant length lets the compiler make one move of each block. */
XYZ_INLINE void xyz_move_strided(char *packed, char *user, size_t block, ptrdiff_t stride,
                                 size_t count, bool packs)
{
    if (XYZ_FAST_PATHS && block == 8) {
        xyz_move_blocks(packed, user, 8, stride, count, packs);
    } else if (XYZ_FAST_PATHS && block == 4) {
        xyz_move_blocks(packed, user, 4, stride, count, packs);
    } else if (XYZ_FAST_PATHS && block == 16) {
        xyz_move_blocks(packed, user, 16, stride, count, packs);
    } else {
        xyz_move_blocks(packed, user, block, stride, count, packs);
    }
}

#endif
