#include "common_xyz/common_xyz_walk.h"

#define LONG_BODY 16 /* entries; a shorter one is searched quickly */

typedef enum { VISITS, GATHERS, SCATTERS } action_t;

typedef struct {
    const dt_elem_desc_t *entries;
    size_t left; /* bytes still to visit */
    mca_common_xyz_bookmark_t *bookmark;
    mca_common_xyz_visit_t visit;
    char *context; /* or the next packed byte */
} walk_t;

typedef void (*body_walker_t)(walk_t *walk, uint32_t body, uint32_t end, uintptr_t base,
                              size_t skip);

XYZ_INLINE void take(walk_t *walk, action_t action, uintptr_t address, size_t block,
                     ptrdiff_t stride, size_t count)
{
    walk->left -= block * count;
    if (action == VISITS) {
        walk->visit(walk->context, address, block, stride, count);
    } else {
        xyz_move_strided(walk->context, (char *)address, block, stride, count, action == GATHERS);
        walk->context += block * count;
    }
}

/* A run of blocks of which only some bytes are wanted. */
XYZ_INLINE void take_part(walk_t *walk, action_t action, uintptr_t address, size_t block,
                          ptrdiff_t stride, size_t count, size_t skip)
{
    for (size_t index = skip / block, inside = skip % block; index < count && walk->left != 0;
         inside = 0) {
        size_t whole = inside == 0 ? xyz_min(count - index, walk->left / block) : 0;
        take(walk, action, address + index * (uintptr_t)stride + inside,
             whole != 0 ? block : xyz_min(block - inside, walk->left), stride, xyz_max(whole, 1));
        index += xyz_max(whole, 1);
    }
}

XYZ_INLINE size_t block_of(const ddt_elem_desc_t *run)
{
    return run->blocklen * opal_datatype_basicDatatypes[run->common.type]->size;
}

/* Walks `loops` copies of a body of `size` bytes. One that is a single block makes one run. */
XYZ_INLINE void walk_loop(walk_t *walk, action_t action, body_walker_t walk_body, uint32_t body,
                          uint32_t end, uintptr_t base, ptrdiff_t extent, size_t loops, size_t size,
                          size_t skip)
{
    const ddt_elem_desc_t *only = &walk->entries[body].elem;
    if (end == body + 1 && only->count == 1) {
        take_part(walk, action, base + (uintptr_t)only->disp, size, extent, loops, skip);
        return;
    }
    for (size_t index = skip / size, inside = skip % size; index < loops && walk->left != 0;
         index++, inside = 0) {
        walk_body(walk, body, end, base + index * (uintptr_t)extent, inside);
    }
}

XYZ_INLINE void walk_entries(walk_t *walk, action_t action, body_walker_t walk_body, uint32_t body,
                             uint32_t end, uintptr_t base, size_t skip)
{
    mca_common_xyz_bookmark_t at = {body, body, 0};
    if (skip != 0 && walk->bookmark->body == body && walk->bookmark->offset <= skip) {
        at = *walk->bookmark;
    }
    for (uint32_t step; at.entry < end; at.entry += step) {
        const dt_elem_desc_t *entry = &walk->entries[at.entry];
        const ddt_elem_desc_t *run = &entry->elem;
        bool is_loop = run->common.type == OPAL_DATATYPE_LOOP;
        step = is_loop ? entry->loop.items + 1 : 1;
        size_t block = is_loop ? entry[step - 1].end_loop.size : block_of(run);
        size_t size = block * (is_loop ? entry->loop.loops : run->count);
        size_t inside = skip - xyz_min(skip, at.offset);
        if (XYZ_LIKELY(!is_loop && inside == 0 && size <= walk->left && size != 0)) {
            take(walk, action, base + (uintptr_t)run->disp, block, run->extent, run->count);
        } else if (inside < size && is_loop) {
            walk_loop(walk, action, walk_body, at.entry + 1, at.entry + step - 1, base,
                      entry->loop.extent, entry->loop.loops, block, inside);
        } else if (inside < size) {
            take_part(walk, action, base + (uintptr_t)run->disp, block, run->extent, run->count,
                      inside);
        }
        if (walk->left == 0) {
            break;
        }
        at.offset += size;
    }
    if (walk->left == 0 && end - body >= LONG_BODY) {
        *walk->bookmark = at;
    }
}

static void visit_body(walk_t *walk, uint32_t body, uint32_t end, uintptr_t base, size_t skip)
{
    walk_entries(walk, VISITS, visit_body, body, end, base, skip);
}

static void gather_body(walk_t *walk, uint32_t body, uint32_t end, uintptr_t base, size_t skip)
{
    walk_entries(walk, GATHERS, gather_body, body, end, base, skip);
}

static void scatter_body(walk_t *walk, uint32_t body, uint32_t end, uintptr_t base, size_t skip)
{
    walk_entries(walk, SCATTERS, scatter_body, body, end, base, skip);
}

XYZ_INLINE void walk_type(walk_t walk, action_t action, body_walker_t walk_body,
                          const opal_datatype_t *type, uintptr_t base, size_t offset)
{
    const dt_type_desc_t *description = type->opt_desc.used != 0 ? &type->opt_desc : &type->desc;
    walk.entries = description->desc;
    if (walk.left != 0) {
        walk_loop(&walk, action, walk_body, 0, (uint32_t)description->used, base,
                  type->ub - type->lb, SIZE_MAX, type->size, offset);
    }
}

void mca_common_xyz_walk(const opal_datatype_t *type, uintptr_t base, size_t offset, size_t length,
                         mca_common_xyz_bookmark_t *bookmark, mca_common_xyz_visit_t visit,
                         void *context)
{
    walk_type((walk_t){NULL, length, bookmark, visit, context}, VISITS, visit_body, type, base,
              offset);
}

void mca_common_xyz_gather(const opal_datatype_t *type, const void *base, size_t offset,
                           size_t length, mca_common_xyz_bookmark_t *bookmark, void *packed)
{
    walk_type((walk_t){NULL, length, bookmark, NULL, packed}, GATHERS, gather_body, type,
              (uintptr_t)base, offset);
}

void mca_common_xyz_scatter(const opal_datatype_t *type, void *base, size_t offset, size_t length,
                            mca_common_xyz_bookmark_t *bookmark, const void *packed)
{
    walk_type((walk_t){NULL, length, bookmark, NULL, (char *)packed}, SCATTERS, scatter_body, type,
              (uintptr_t)base, offset);
}
