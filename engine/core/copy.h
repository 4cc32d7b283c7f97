/* The mover of last resort: a pipeline of fragments through the lane. It alone handles data that
 * is not plain memory, packing one fragment at a time. */
#ifndef XYZ_CORE_COPY_H
#define XYZ_CORE_COPY_H

#include "engine/core/transfer.h"

enum {
    XYZ_KIND_COPY_GET = XYZ_FIRST_KIND(XYZ_PART_COPY),
    XYZ_KIND_COPY_GET_DATA,
    XYZ_KIND_COPY_PUT_DATA,
    XYZ_KIND_COPY_PUT_DONE,
};

void xyz_copy_open(xyz_engine_t *engine);

/* Moves all of the transfer but its first `skip` bytes, which are in place already. */
void xyz_copy_start(xyz_transfer_t *transfer, size_t skip);

#endif
