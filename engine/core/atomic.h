/* Atomic operations on a peer's region. They travel as lane messages and the target's CPU applies
 * them, so they are atomic with respect to its own and its neighbours' operations too. */
#ifndef XYZ_CORE_ATOMIC_H
#define XYZ_CORE_ATOMIC_H

#include "engine/core/region.h"

enum { XYZ_KIND_ATOMIC = XYZ_FIRST_KIND(XYZ_PART_ATOMIC), XYZ_KIND_ATOMIC_RESULT };

typedef enum {
    XYZ_ATOMIC_ADD,
    XYZ_ATOMIC_AND,
    XYZ_ATOMIC_OR,
    XYZ_ATOMIC_XOR,
    XYZ_ATOMIC_SWAP,
    XYZ_ATOMIC_COMPARE_SWAP,
    XYZ_ATOMIC_OPERATIONS,
} xyz_atomic_operation_t;

typedef struct {
    xyz_id_t id; /* set by the engine */
    xyz_id_t region;
    uint64_t offset;
    uint64_t operand;
    uint64_t compare;
    uint32_t operation;
    uint32_t width; /* 4 or 8 bytes */
} xyz_atomic_request_t;
XYZ_WIRE_SIZE(xyz_atomic_request_t, 48);

typedef struct {
    xyz_done_t done;
    void *result; /* takes the old value; may be NULL */
    xyz_peer_t *peer;
    uint32_t width;
} xyz_atomic_t;

void xyz_atomic_open(xyz_engine_t *engine);
void xyz_atomic_start(xyz_peer_t *peer, xyz_atomic_t *atomic, xyz_atomic_request_t request);

#endif
