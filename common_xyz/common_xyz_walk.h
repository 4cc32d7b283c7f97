/* Walks Open MPI's description of a datatype, without its convertor, and visits the bytes as runs
 * of equal blocks at one stride. It only reads the description, so any thread may do it. */
#ifndef COMMON_XYZ_WALK_H
#define COMMON_XYZ_WALK_H

#include "common_xyz/common_xyz.h"
#include "opal/datatype/opal_datatype_internal.h"

typedef void (*mca_common_xyz_visit_t)(void *context, uintptr_t address, size_t block,
                                       ptrdiff_t stride, size_t count);

/* Where the last walk ended, so that the next need not search a long list from its start. All zeros
 * is a valid one. */
typedef struct {
    uint32_t body;  /* the first entry of a loop's body, or of the whole description */
    uint32_t entry; /* one in that body */
    size_t offset;  /* of its bytes among the body's */
} mca_common_xyz_bookmark_t;

/* Visits `length` packed bytes from `offset` on, of as many of the type as that takes. */
void mca_common_xyz_walk(const opal_datatype_t *type, uintptr_t base, size_t offset, size_t length,
                         mca_common_xyz_bookmark_t *bookmark, mca_common_xyz_visit_t visit,
                         void *context);

/* The same, copying those bytes to or from `packed`. */
void mca_common_xyz_gather(const opal_datatype_t *type, const void *base, size_t offset,
                           size_t length, mca_common_xyz_bookmark_t *bookmark, void *packed);
void mca_common_xyz_scatter(const opal_datatype_t *type, void *base, size_t offset, size_t length,
                            mca_common_xyz_bookmark_t *bookmark, const void *packed);

#endif
