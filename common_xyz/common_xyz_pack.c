/* Data that is not plain memory goes through Open MPI's convertor, a fragment at a time. */
#include "common_xyz/common_xyz_private.h"

size_t mca_common_xyz_pack(void *layout, void *to, size_t length)
{
    struct iovec part = {to, length};
    uint32_t parts = 1;
    opal_convertor_pack(layout, &part, &parts, &length);
    return length;
}

void mca_common_xyz_unpack(void *layout, const void *from, size_t length)
{
    struct iovec part = {(void *)from, length};
    uint32_t parts = 1;
    opal_convertor_unpack(layout, &part, &parts, &length);
}
