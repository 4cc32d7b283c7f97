/* Data that is not plain memory is packed a fragment at a time: a GPU's by Open MPI's convertor,
 * and all other by walking its datatype, which is faster and needs nothing of Open MPI's to run. */
#include "common_xyz/common_xyz_private.h"
#include "common_xyz/common_xyz_walk.h"

/* The convertor's stack is not kept up, and its last place holds this instead. Open MPI overwrites
 * that when it repositions a deep type, which the seal shows. */
typedef struct {
    mca_common_xyz_bookmark_t bookmark;
    uintptr_t seal;
} kept_t;
_Static_assert(sizeof(kept_t) <= sizeof(dt_stack_t), "it fits a place in the stack");

static uintptr_t seal_of(const opal_convertor_t *convertor)
{
    return ((uintptr_t)convertor->pDesc + convertor->bConverted) * 0x9e3779b97f4a7c15U;
}

static size_t move(opal_convertor_t *convertor, void *packed, size_t length, bool packs)
{
    size_t offset = convertor->bConverted;
    dt_stack_t *place = &convertor->static_stack[DT_STATIC_STACK_SIZE - 1];
    kept_t kept = {0};
    if (offset != 0) {
        memcpy(&kept, place, sizeof(kept));
        kept = kept.seal == seal_of(convertor) ? kept : (kept_t){0};
    }
    length = xyz_min(length, convertor->local_size - offset);
    if (packs) {
        mca_common_xyz_gather(convertor->pDesc, convertor->pBaseBuf, offset, length, &kept.bookmark,
                              packed);
    } else {
        mca_common_xyz_scatter(convertor->pDesc, convertor->pBaseBuf, offset, length,
                               &kept.bookmark, packed);
    }
    convertor->bConverted += length;
    kept.seal = seal_of(convertor);
    memcpy(place, &kept, sizeof(kept));
    return length;
}

size_t mca_common_xyz_pack(void *layout, void *to, size_t length)
{
    struct iovec part = {to, length};
    uint32_t parts = 1;
    if (mca_common_xyz_is_host_data(layout)) {
        return move(layout, to, length, true);
    }
    opal_convertor_pack(layout, &part, &parts, &length);
    return length;
}

void mca_common_xyz_unpack(void *layout, const void *from, size_t length)
{
    struct iovec part = {(void *)from, length};
    uint32_t parts = 1;
    if (mca_common_xyz_is_host_data(layout)) {
        move(layout, part.iov_base, length, false);
    } else {
        opal_convertor_unpack(layout, &part, &parts, &length);
    }
}
