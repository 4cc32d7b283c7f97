/* Data that is not plain memory is packed a fragment at a time: a GPU's by Open MPI's convertor,
 * and all other by walking its datatype, which is faster and needs nothing of Open MPI's to run. */
#include "common_xyz/common_xyz_private.h"
#include "common_xyz/common_xyz_walk.h"

/* The convertor's stack is not kept up. Its checksum's fields, which are unused, hold the bookmark.
 */
static size_t move(opal_convertor_t *convertor, void *packed, size_t length, bool packs)
{
    size_t offset = convertor->bConverted;
    mca_common_xyz_bookmark_t bookmark = {0};
    if (offset != 0) {
        bookmark = (mca_common_xyz_bookmark_t){convertor->checksum, convertor->csum_ui1,
                                               convertor->csum_ui2};
    }
    length = xyz_min(length, convertor->local_size - offset);
    if (packs) {
        mca_common_xyz_gather(convertor->pDesc, convertor->pBaseBuf, offset, length, &bookmark,
                              packed);
    } else {
        mca_common_xyz_scatter(convertor->pDesc, convertor->pBaseBuf, offset, length, &bookmark,
                               packed);
    }
    convertor->bConverted += length;
    convertor->checksum = bookmark.body;
    convertor->csum_ui1 = bookmark.entry;
    convertor->csum_ui2 = bookmark.offset;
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
