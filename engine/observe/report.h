/* The `report` parameter's output: one rank's paths and counters, as text or one line of JSON. */
#ifndef XYZ_OBSERVE_REPORT_H
#define XYZ_OBSERVE_REPORT_H

#include "engine/base/name.h"
#include "engine/observe/counters.h"

#include <stdio.h>

typedef struct {
    const char *key;
    const char *value;
} xyz_fact_t;

/* A report is its start, any facts, and its end. */
void xyz_report_start(FILE *out, bool json, xyz_name_t name);
void xyz_report_facts(FILE *out, bool json, const xyz_fact_t *facts, size_t count);
void xyz_report_end(FILE *out, bool json, const xyz_counters_t *counters);

/* With its quotes. */
void xyz_write_json_text(FILE *out, const char *text);

#endif
