/* A hash table from an envelope to the queue of entries that have it, oldest first. Only the oldest
 * of each envelope is chained in a bucket, so no operation depends on how long the queues are. */
#ifndef XYZ_TAGGED_INDEX_H
#define XYZ_TAGGED_INDEX_H

#include "engine/base/base.h"

#define XYZ_ANY (-1)

/* Two whole words, passed by value: reading a word that was just written in halves stalls the CPU
 * until all its earlier stores, those to shared memory too, are done. */
typedef struct {
    uint64_t origin; /* the context, and the source or XYZ_ANY */
    int64_t tag;     /* or XYZ_ANY, which matches no negative tag: those are the library's own */
} xyz_envelope_t;

XYZ_INLINE xyz_envelope_t xyz_envelope(uint32_t context, int32_t source, int32_t tag)
{
    return (xyz_envelope_t){(uint64_t)context << 32 | (uint32_t)source, tag};
}

XYZ_INLINE int32_t xyz_envelope_source(xyz_envelope_t envelope)
{
    return (int32_t)envelope.origin;
}

typedef struct xyz_entry {
    xyz_envelope_t key;
    struct xyz_entry *newer; /* a ring: the oldest follows the newest */
    struct xyz_entry *older;
    struct xyz_entry *chain;
} xyz_entry_t;

typedef struct {
    xyz_entry_t **buckets;
    size_t size; /* a power of two */
    size_t keys;
} xyz_index_t;

bool xyz_index_open(xyz_index_t *index);
void xyz_index_close(xyz_index_t *index);

/* Without memory for a larger table, the old one goes on working. */
void xyz_index_grow(xyz_index_t *index);

/* Where the oldest entry with this key is linked, or would be. */
XYZ_INLINE xyz_entry_t **xyz_index_place(const xyz_index_t *index, xyz_envelope_t key)
{
    uint64_t hash = key.origin * 0x9e3779b97f4a7c15U + (uint64_t)key.tag * 0xc2b2ae3d27d4eb4fU;
    xyz_entry_t **place = &index->buckets[(hash >> 32) & (index->size - 1)];
    while (*place != NULL && ((*place)->key.tag != key.tag || (*place)->key.origin != key.origin)) {
        place = &(*place)->chain;
    }
    return place;
}

XYZ_INLINE void xyz_index_add(xyz_index_t *index, xyz_entry_t *entry, xyz_envelope_t key)
{
    xyz_entry_t **place = xyz_index_place(index, key);
    xyz_entry_t *oldest = *place;
    entry->key = key;
    if (oldest != NULL) {
        entry->newer = oldest;
        entry->older = oldest->older;
        oldest->older->newer = entry;
        oldest->older = entry;
        return;
    }
    entry->newer = entry->older = entry;
    entry->chain = NULL;
    *place = entry;
    if (XYZ_UNLIKELY(2 * ++index->keys > index->size)) {
        xyz_index_grow(index);
    }
}

XYZ_INLINE void xyz_index_remove(xyz_index_t *index, xyz_entry_t *entry)
{
    xyz_entry_t **place = xyz_index_place(index, entry->key);
    if (entry->newer == entry) {
        *place = entry->chain;
        index->keys--;
        return;
    }
    entry->newer->older = entry->older;
    entry->older->newer = entry->newer;
    if (*place == entry) {
        entry->newer->chain = entry->chain;
        *place = entry->newer;
    }
}

#endif
