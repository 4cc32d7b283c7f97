#include "engine/base/map.h"

#include <stdlib.h>

static void place(xyz_map_t *map, void *object)
{
    *xyz_map_cell(map, *(const uint64_t *)object) = object;
    map->used++;
}

static bool grow(xyz_map_t *map)
{
    xyz_map_t larger = {.size = xyz_max(16, 2 * map->size)};
    larger.cells = calloc(larger.size, sizeof(*larger.cells));
    if (larger.cells == NULL) {
        return false;
    }
    for (size_t i = 0; i < map->size; i++) {
        if (map->cells[i] != NULL) {
            place(&larger, map->cells[i]);
        }
    }
    free(map->cells);
    *map = larger;
    return true;
}

bool xyz_map_add(xyz_map_t *map, void *object)
{
    if (8 * map->used >= 5 * map->size && !grow(map)) {
        return false;
    }
    assert(xyz_map_get(map, *(const uint64_t *)object) == NULL);
    place(map, object);
    return true;
}

void *xyz_map_ensure(xyz_map_t *map, uint64_t key, size_t size)
{
    uint64_t *object = xyz_map_get(map, key);
    if (object == NULL && (object = calloc(1, size)) != NULL) {
        *object = key;
        if (!xyz_map_add(map, object)) {
            free(object);
            return NULL;
        }
    }
    return object;
}

/* The objects behind it are placed anew, so that no search stops at the gap. */
void *xyz_map_remove(xyz_map_t *map, uint64_t key)
{
    void *removed = xyz_map_get(map, key);
    if (removed == NULL) {
        return NULL;
    }
    for (size_t at = (size_t)(xyz_map_cell(map, key) - map->cells); map->cells[at] != NULL;
         at = (at + 1) % map->size) {
        void *object = map->cells[at];
        map->cells[at] = NULL;
        map->used--;
        if (object != removed) {
            place(map, object);
        }
    }
    return removed;
}

void xyz_map_clear(xyz_map_t *map)
{
    for (size_t i = 0; i < map->size; i++) {
        free(map->cells[i]);
    }
    free(map->cells);
    *map = (xyz_map_t){0};
}
