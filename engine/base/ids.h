/* Numbers that stand for local objects in packets, so that no pointer from a peer is followed.
 * An id holds an index and a generation: a stale or invented one finds nothing. Zero is no id. */
#ifndef XYZ_BASE_IDS_H
#define XYZ_BASE_IDS_H

#include "engine/base/base.h"

typedef uint64_t xyz_id_t;

typedef enum {
    XYZ_ID_FREE,
    XYZ_ID_REGION,
    XYZ_ID_TRANSFER,
    XYZ_ID_ATOMIC,
    XYZ_ID_PIECE,
    XYZ_ID_LEASE,
    XYZ_ID_SEND,
    XYZ_ID_QUERY,
} xyz_id_type_t;

typedef struct {
    void *object;
    xyz_id_type_t type;
    uint32_t generation;
    uint32_t next_free;
} xyz_id_entry_t;

typedef struct {
    xyz_id_entry_t *entries;
    uint32_t size;
    uint32_t first_free; /* equal to size when none is */
} xyz_ids_t;

/* Zero when memory runs out. */
xyz_id_t xyz_ids_add(xyz_ids_t *ids, xyz_id_type_t type, void *object);
void *xyz_ids_find(const xyz_ids_t *ids, xyz_id_type_t type, xyz_id_t id);

/* The next id of that type after `id`, which may be 0 or have been removed; 0 at the end. */
xyz_id_t xyz_ids_next(const xyz_ids_t *ids, xyz_id_type_t type, xyz_id_t id);
void xyz_ids_remove(xyz_ids_t *ids, xyz_id_t id);
void xyz_ids_clear(xyz_ids_t *ids);

#endif
