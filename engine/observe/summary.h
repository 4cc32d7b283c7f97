/* The `report_file` parameter's output: the reports of a job's ranks, folded into one. */
#ifndef XYZ_OBSERVE_SUMMARY_H
#define XYZ_OBSERVE_SUMMARY_H

#include "engine/observe/report.h"

#define XYZ_AMPLE_LOCKED_MEMORY (256 * XYZ_MIB)
#define XYZ_COUNTER_COUNT (sizeof(xyz_counters_t) / sizeof(uint64_t))

typedef enum {
    XYZ_HINT_NO_PORT,
    XYZ_HINT_LOCK_LIMIT,
    XYZ_HINT_NO_CACHE,
    XYZ_HINT_BREAKS,
    XYZ_HINT_MODULE,
    XYZ_HINT_FLOOD,
    XYZ_HINTS,
} xyz_hint_t;

/* What one rank adds. */
typedef struct {
    uint32_t wire_version;
    uint32_t hints; /* a bit for each */
    char host[72];
    xyz_counters_t counters;
} xyz_share_t;

/* A figure of all ranks, and the first rank that has the most of it. */
typedef struct {
    uint64_t total;
    uint64_t most;
    unsigned rank;
    char host[72];
} xyz_tally_t;

/* Starts with zeros but for `job` and `ranks`. */
typedef struct {
    unsigned job;
    unsigned ranks;
    unsigned reported;
    xyz_tally_t counters[XYZ_COUNTER_COUNT];
    xyz_tally_t hints[XYZ_HINTS];
} xyz_summary_t;

void xyz_summary_add(xyz_summary_t *summary, unsigned rank, const xyz_share_t *share);
void xyz_summary_write(const xyz_summary_t *summary, bool json, FILE *out);

#endif
