#include "engine/base/ids.h"

#include <stdlib.h>

static bool grow(xyz_ids_t *ids)
{
    size_t size = xyz_max(64, 2 * (size_t)ids->size);
    xyz_id_entry_t *entries =
        size < UINT32_MAX ? realloc(ids->entries, size * sizeof(*entries)) : NULL;
    if (entries == NULL) {
        return false;
    }
    for (uint32_t i = ids->size; i < size; i++) {
        entries[i] = (xyz_id_entry_t){.next_free = i + 1};
    }
    ids->entries = entries;
    ids->size = (uint32_t)size;
    return true;
}

xyz_id_t xyz_ids_add(xyz_ids_t *ids, xyz_id_type_t type, void *object)
{
    if (ids->first_free == ids->size && !grow(ids)) {
        return 0;
    }
    uint32_t index = ids->first_free;
    xyz_id_entry_t *entry = &ids->entries[index];
    ids->first_free = entry->next_free;
    entry->object = object;
    entry->type = type;
    entry->generation = entry->generation % UINT32_MAX + 1;
    return (uint64_t)entry->generation << 32 | index;
}

void *xyz_ids_find(const xyz_ids_t *ids, xyz_id_type_t type, xyz_id_t id)
{
    if ((uint32_t)id >= ids->size) {
        return NULL;
    }
    const xyz_id_entry_t *entry = &ids->entries[(uint32_t)id];
    return entry->type == type && entry->generation == id >> 32 ? entry->object : NULL;
}

xyz_id_t xyz_ids_next(const xyz_ids_t *ids, xyz_id_type_t type, xyz_id_t id)
{
    for (uint32_t index = id != 0 ? (uint32_t)id + 1 : 0; index < ids->size; index++) {
        if (ids->entries[index].type == type) {
            return (uint64_t)ids->entries[index].generation << 32 | index;
        }
    }
    return 0;
}

void xyz_ids_remove(xyz_ids_t *ids, xyz_id_t id)
{
    xyz_id_entry_t *entry = &ids->entries[(uint32_t)id];
    assert(entry->type != XYZ_ID_FREE && entry->generation == id >> 32);
    entry->type = XYZ_ID_FREE;
    entry->next_free = ids->first_free;
    ids->first_free = (uint32_t)id;
}

void xyz_ids_clear(xyz_ids_t *ids)
{
    free(ids->entries);
    *ids = (xyz_ids_t){0};
}
