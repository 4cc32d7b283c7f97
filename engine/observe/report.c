#include "engine/observe/report.h"

#include <inttypes.h>

void xyz_write_json_text(FILE *out, const char *text)
{
    fputc('"', out);
    for (const unsigned char *at = (const unsigned char *)text; *at != '\0'; at++) {
        bool plain = *at >= ' ' && *at <= '~' && *at != '"' && *at != '\\';
        fprintf(out, plain ? "%c" : "\\u%04x", *at);
    }
    fputc('"', out);
}

static void write_text(FILE *out, bool json, const char *key, const char *value)
{
    if (json) {
        fprintf(out, ",\"%s\":", key);
        xyz_write_json_text(out, value);
    } else if (value[0] != '\0') {
        fprintf(out, "  %-22s %s\n", key, value);
    }
}

/* srun cuts a line of 1,024 bytes in two, and another rank's can come between the halves. So these
 * counters are left out of JSON, too, while they are zero. */
static bool is_optional(const char *key)
{
    return strncmp(key, "srd_", 4) == 0 || strncmp(key, "multicast_", 10) == 0 ||
           strcmp(key, "ack_waits") == 0;
}

static void write_number(FILE *out, bool json, const char *key, uint64_t value)
{
    if (value != 0 || (json && !is_optional(key))) {
        fprintf(out, json ? ",\"%s\":%" PRIu64 : "  %-22s %" PRIu64 "\n", key, value);
    }
}

void xyz_report_start(FILE *out, bool json, xyz_name_t name)
{
    fprintf(out,
            json ? "{\"xyz_report\":1,\"rank\":%u,\"job\":%u" : "xyz report of rank %u in job %u\n",
            xyz_name_rank(name), xyz_name_job(name));
}

void xyz_report_facts(FILE *out, bool json, const xyz_fact_t *facts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        write_text(out, json, facts[i].key, facts[i].value);
    }
}

void xyz_report_end(FILE *out, bool json, const xyz_counters_t *counters)
{
#define WRITE_COUNTER(name, help) write_number(out, json, #name, counters->name);
    XYZ_COUNTERS(WRITE_COUNTER, WRITE_COUNTER)
#undef WRITE_COUNTER
    fputs(json ? "}\n" : "", out);
}
