/* A growing hash set of objects that each begin with their 64-bit key. All zeros is an empty one.
 */
#ifndef XYZ_BASE_MAP_H
#define XYZ_BASE_MAP_H

#include "engine/base/base.h"

typedef struct {
    void **cells; /* NULL in a free one */
    size_t size;  /* zero or a power of two */
    size_t used;
} xyz_map_t;

static inline void **xyz_map_cell(const xyz_map_t *map, uint64_t key)
{
    size_t at = (key * 0x9e3779b97f4a7c15U) >> 32;
    for (;; at++) {
        void **cell = &map->cells[at & (map->size - 1)];
        if (*cell == NULL || *(const uint64_t *)*cell == key) {
            return cell;
        }
    }
}

static inline void *xyz_map_get(const xyz_map_t *map, uint64_t key)
{
    return map->size != 0 ? *xyz_map_cell(map, key) : NULL;
}

/* The first object at or after that cell, which it moves past; NULL at the end. */
static inline void *xyz_map_next(const xyz_map_t *map, size_t *cell)
{
    while (*cell < map->size && map->cells[*cell] == NULL) {
        ++*cell;
    }
    return *cell < map->size ? map->cells[(*cell)++] : NULL;
}

/* The loop's body must not add or remove objects, nor use `break`. */
// NOLINTBEGIN(bugprone-macro-parentheses): one argument is a type
#define XYZ_EACH_IN_MAP(type, object, map) \
    for (size_t object##_cell = 0; object##_cell < (map)->size;) \
        for (type * object; (object = xyz_map_next(map, &object##_cell)) != NULL;)
// NOLINTEND(bugprone-macro-parentheses)

/* Adds an object whose key is not yet there. False when memory runs out. */
bool xyz_map_add(xyz_map_t *map, void *object);

/* The object with that key; if there is none, a new one of zeros. NULL when memory runs out. */
void *xyz_map_ensure(xyz_map_t *map, uint64_t key, size_t size);

/* Returns the object, or NULL if there was none. */
void *xyz_map_remove(xyz_map_t *map, uint64_t key);

/* Frees the objects too. */
void xyz_map_clear(xyz_map_t *map);

#endif
