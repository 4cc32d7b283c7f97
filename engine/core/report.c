#include "engine/core/report.h"

#include <inttypes.h>

static void write_text(FILE *out, bool json, const char *key, const char *value)
{
    if (!json) {
        fprintf(out, "  %-22s %s\n", key, value);
        return;
    }
    fprintf(out, ",\"%s\":\"", key);
    for (const unsigned char *at = (const unsigned char *)value; *at != '\0'; at++) {
        bool plain = *at >= ' ' && *at <= '~' && *at != '"' && *at != '\\';
        fprintf(out, plain ? "%c" : "\\u%04x", *at);
    }
    fputc('"', out);
}

static void write_number(FILE *out, bool json, const char *key, uint64_t value)
{
    if (json) {
        fprintf(out, ",\"%s\":%" PRIu64, key, value);
    } else if (value != 0) {
        fprintf(out, "  %-22s %" PRIu64 "\n", key, value);
    }
}

void xyz_report_write(const xyz_engine_t *engine, const xyz_fact_t *facts, size_t count, FILE *out)
{
    static const char *const transports[] = {"", "shm", "srq", "shm,srq"};
    bool json = engine->config.report == XYZ_REPORT_JSON;

    fprintf(out,
            json ? "{\"xyz_report\":1,\"rank\":%u,\"job\":%u" : "xyz report of rank %u in job %u\n",
            xyz_name_rank(engine->host.name), xyz_name_job(engine->host.name));
    write_text(out, json, "host", engine->address.host);
    write_text(out, json, "transports", transports[engine->address.transports]);
    write_text(out, json, "port", engine->address.port_text);
    for (size_t i = 0; i < count; i++) {
        write_text(out, json, facts[i].key, facts[i].value);
    }
#define WRITE_COUNTER(name) write_number(out, json, #name, engine->counters.name);
    XYZ_COUNTERS(WRITE_COUNTER)
#undef WRITE_COUNTER
    fputs(json ? "}\n" : "", out);
}
