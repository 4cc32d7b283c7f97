/* Data that is not plain memory goes through Open MPI's convertor, a fragment at a time. Equal
 * blocks at a fixed stride are copied here instead, which for short ones is several times faster.
 */
#include "common_xyz/common_xyz_private.h"
#include "opal/datatype/opal_datatype_internal.h"

typedef struct {
    char *first;
    size_t block; /* bytes */
    ptrdiff_t stride;
} strided_t;

static bool is_strided(const opal_convertor_t *convertor, strided_t *shape)
{
    if (!XYZ_FAST_PATHS || !mca_common_xyz_is_host_data(convertor) ||
        convertor->use_desc->used != 1) {
        return false;
    }
    const opal_datatype_t *type = convertor->pDesc;
    const ddt_elem_desc_t *element = &convertor->use_desc->desc[0].elem;
    *shape = (strided_t){(char *)convertor->pBaseBuf + element->disp, type->size / element->count,
                         element->count == 1 ? type->ub - type->lb : element->extent};
    return element->count == 1 || convertor->count == 1;
}

XYZ_INLINE void move_blocks(char *packed, char *user, size_t block, ptrdiff_t stride, size_t count,
                            bool pack)
{
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) {
        char *here = packed + i * block;
        char *there = user + (ptrdiff_t)i * stride;
        xyz_copy(pack ? here : there, pack ? there : here, block);
    }
}

/* The convertor's position is all the state there is; its stack is not kept up. */
XYZ_INLINE size_t move_fast(opal_convertor_t *convertor, strided_t shape, char *packed,
                            size_t length, bool pack)
{
    length = xyz_min(length, convertor->local_size - convertor->bConverted);
    for (size_t left = length; left != 0;) {
        size_t inside = convertor->bConverted % shape.block;
        size_t count = left / shape.block;
        size_t bytes = count * shape.block;
        char *user =
            shape.first + (ptrdiff_t)(convertor->bConverted / shape.block) * shape.stride + inside;
        if (inside != 0 || count == 0) {
            bytes = xyz_min(left, shape.block - inside);
            move_blocks(packed, user, bytes, 0, 1, pack);
        } else if (shape.block == 4) {
            move_blocks(packed, user, 4, shape.stride, count, pack);
        } else if (shape.block == 8) {
            move_blocks(packed, user, 8, shape.stride, count, pack);
        } else {
            move_blocks(packed, user, shape.block, shape.stride, count, pack);
        }
        packed += bytes;
        left -= bytes;
        convertor->bConverted += bytes;
    }
    return length;
}

size_t mca_common_xyz_pack(void *layout, void *to, size_t length)
{
    struct iovec part = {to, length};
    uint32_t parts = 1;
    strided_t shape;
    if (is_strided(layout, &shape)) {
        return move_fast(layout, shape, to, length, true);
    }
    opal_convertor_pack(layout, &part, &parts, &length);
    return length;
}

void mca_common_xyz_unpack(void *layout, const void *from, size_t length)
{
    struct iovec part = {(void *)from, length};
    uint32_t parts = 1;
    strided_t shape;
    if (is_strided(layout, &shape)) {
        move_fast(layout, shape, part.iov_base, length, false);
    } else {
        opal_convertor_unpack(layout, &part, &parts, &length);
    }
}
