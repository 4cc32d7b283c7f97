/* The `report` parameter's output: one rank's paths and counters, as text or one line of JSON. */
#ifndef XYZ_OBSERVE_REPORT_H
#define XYZ_OBSERVE_REPORT_H

#include "engine/core/engine.h"

#include <stdio.h>

/* A fact that only the host knows. */
typedef struct {
    const char *key;
    const char *value;
} xyz_fact_t;

void xyz_report_write(const xyz_engine_t *engine, const xyz_fact_t *facts, size_t count, FILE *out);

/* What a hung job leaves as evidence: each peer's queues, retries and last progress. */
void xyz_report_state(const xyz_engine_t *engine, FILE *out);

/* With its quotes. */
void xyz_write_json_text(FILE *out, const char *text);

#endif
