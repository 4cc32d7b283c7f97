#include "engine/protocol/tagged/index.h"

#include <stdlib.h>

#define FIRST_SIZE 64

static bool create(xyz_index_t *index, size_t size)
{
    *index = (xyz_index_t){.buckets = calloc(size, sizeof(xyz_entry_t *)), .size = size};
    return index->buckets != NULL;
}

bool xyz_index_open(xyz_index_t *index)
{
    return create(index, FIRST_SIZE);
}

void xyz_index_close(xyz_index_t *index)
{
    free(index->buckets);
}

void xyz_index_grow(xyz_index_t *index)
{
    xyz_index_t larger;
    if (!create(&larger, 2 * index->size)) {
        return;
    }
    for (size_t i = 0; i < index->size; i++) {
        while (index->buckets[i] != NULL) {
            xyz_entry_t *oldest = index->buckets[i];
            index->buckets[i] = oldest->chain;
            oldest->chain = NULL;
            *xyz_index_place(&larger, oldest->key) = oldest;
        }
    }
    larger.keys = index->keys;
    xyz_index_close(index);
    *index = larger;
}
