/* What an engine says of itself. */
#ifndef XYZ_CORE_DESCRIBE_H
#define XYZ_CORE_DESCRIBE_H

#include "engine/core/engine.h"
#include "engine/observe/summary.h"

/* The `report` parameter's output, with some facts that only the host knows. */
void xyz_engine_report(const xyz_engine_t *engine, bool json, const xyz_fact_t *facts, size_t count,
                       FILE *out);

/* What it adds to the job's summary. */
xyz_share_t xyz_engine_share(const xyz_engine_t *engine, bool has_cache);

/* What a hung job leaves as evidence: each peer's queues, retries and last progress. */
void xyz_engine_describe(const xyz_engine_t *engine, FILE *out);

#endif
