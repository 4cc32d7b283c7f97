/* A growing hash map from a 64-bit key to a pointer. All zeros is an empty one. */
#ifndef XYZ_MAP_H
#define XYZ_MAP_H

#include "engine/core/base.h"

typedef struct {
    uint64_t key;
    void *value; /* NULL in a free cell */
} xyz_map_cell_t;

typedef struct {
    xyz_map_cell_t *cells;
    size_t size; /* zero or a power of two */
    size_t used;
} xyz_map_t;

static inline xyz_map_cell_t *xyz_map_cell(const xyz_map_t *map, uint64_t key)
{
    size_t at = (key * 0x9e3779b97f4a7c15U) >> 32;
    for (;; at++) {
        xyz_map_cell_t *cell = &map->cells[at & (map->size - 1)];
        if (cell->key == key || cell->value == NULL) {
            return cell;
        }
    }
}

static inline void *xyz_map_get(const xyz_map_t *map, uint64_t key)
{
    return map->size != 0 ? xyz_map_cell(map, key)->value : NULL;
}

/* Adds a key that is not yet there. False when memory runs out. */
bool xyz_map_add(xyz_map_t *map, uint64_t key, void *value);
void xyz_map_clear(xyz_map_t *map);

#endif
