/* What lies in a rank's shared segment. Its peers write into its rings, and read its payloads.
 *
 * Every peer may write to the inbox. One that talks a lot takes a ring for itself, so a rank polls
 * a bounded number of places however many peers it has. */
#ifndef XYZ_SHM_LAYOUT_H
#define XYZ_SHM_LAYOUT_H

#include "engine/core/wire.h"

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>

#define XYZ_APART 128 /* CPUs fetch lines in pairs */
#define XYZ_RING_LINES 4096
#define XYZ_REPLY_SLOT_LINES 2
#define XYZ_RINGS_MAX 16
#define XYZ_CMA_JOBS 8
#define XYZ_PAYLOAD_UNIT XYZ_KIB
#define XYZ_PAYLOAD_UNITS_MAX 3584 /* with the rings, under 8 MiB */

/* A message starts a line, with its header; a longer one runs on over the next lines. */
typedef struct {
    _Atomic uint64_t header;
    char data[XYZ_LINE - sizeof(uint64_t)];
} xyz_line_t;

/* Positions count lines since the ring's start, and never wrap. */
typedef struct {
    alignas(XYZ_APART) _Atomic uint64_t released; /* the reader is done with all before this */
    alignas(XYZ_APART) xyz_line_t reply_slot[XYZ_REPLY_SLOT_LINES]; /* see ring.h */
    alignas(4096) xyz_line_t lines[];                               /* a power of two of them */
} xyz_ring_t;

/* The inbox's writers take turns. The mutex is robust, and the rest lets the next writer clear up
 * after one that has died; see inbox.c. */
typedef struct {
    pthread_mutex_t turn;
    _Atomic uint64_t end;         /* of what has been written */
    _Atomic uint64_t start;       /* of the last message */
    _Atomic uint64_t header;      /* its header */
    _Atomic uint64_t planned_end; /* of the one that is being written */
} xyz_inbox_tail_t;

/* A copy that two ranks share; see cma.c. */
typedef struct {
    alignas(XYZ_APART) _Atomic uint64_t claims;
    _Atomic uint32_t helped; /* chunks that the region's owner has finished with */
    _Atomic uint32_t help_failed;
} xyz_cma_job_t;

typedef struct {
    uint64_t secret;
    uint32_t ring_count;
    uint32_t payload_units;                      /* behind the rings; see payloads.h */
    _Atomic uint64_t ring_owners[XYZ_RINGS_MAX]; /* their names' complements; 0 for a free one */
    atomic_bool closed;                          /* the owner is finalizing */
    atomic_bool has_left;                        /* and writes nothing more */
    atomic_bool has_died;
    _Atomic uint32_t turn; /* messages that a writer may have in the inbox, or 0; see fairness.c */
    pthread_mutex_t
        life; /* robust, and held by a thread of the owner's: the kernel marks its death */
    alignas(XYZ_APART) _Atomic uint32_t wake_word; /* see core/sleep.h */
    _Atomic uint32_t helper_word;                  /* see core/wake.h */
    alignas(XYZ_APART) atomic_bool is_copying; /* so the owner is in MPI, though it does not poll */
    alignas(XYZ_APART) xyz_inbox_tail_t tail;
    xyz_cma_job_t jobs[XYZ_CMA_JOBS];
    alignas(XYZ_APART) _Atomic uint8_t read[XYZ_PAYLOAD_UNITS_MAX]; /* the tags of payloads */
    alignas(xyz_ring_t) char rings[]; /* the inbox, and then the others */
} xyz_segment_t;

static inline size_t xyz_ring_size(size_t lines)
{
    return sizeof(xyz_ring_t) + lines * XYZ_LINE;
}

static inline size_t xyz_ring_offset(size_t index)
{
    return sizeof(xyz_segment_t) + (1 + index) * xyz_ring_size(XYZ_RING_LINES);
}

static inline size_t xyz_segment_size(size_t ring_count, size_t payload_units)
{
    return xyz_ring_offset(ring_count) + payload_units * XYZ_PAYLOAD_UNIT;
}

static inline char *xyz_payload_at(xyz_segment_t *segment, size_t offset)
{
    return (char *)segment + xyz_ring_offset(segment->ring_count) + offset;
}

#endif
