#include "engine/core/map.h"

#include <stdlib.h>

static bool grow(xyz_map_t *map)
{
    xyz_map_t larger = {.size = xyz_max(16, 2 * map->size), .used = map->used};
    larger.cells = calloc(larger.size, sizeof(*larger.cells));
    if (larger.cells == NULL) {
        return false;
    }
    for (size_t i = 0; i < map->size; i++) {
        if (map->cells[i].value != NULL) {
            *xyz_map_cell(&larger, map->cells[i].key) = map->cells[i];
        }
    }
    free(map->cells);
    *map = larger;
    return true;
}

bool xyz_map_add(xyz_map_t *map, uint64_t key, void *value)
{
    if (2 * map->used >= map->size && !grow(map)) {
        return false;
    }
    *xyz_map_cell(map, key) = (xyz_map_cell_t){key, value};
    map->used++;
    return true;
}

void xyz_map_clear(xyz_map_t *map)
{
    free(map->cells);
    *map = (xyz_map_t){0};
}
