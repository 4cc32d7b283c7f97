/* The `report` and `report_file` parameters. The ranks' shares of the summary travel by PMIx, so
 * they need no common file system, and arrive also from ranks that xyz cannot reach. */
#include "common_xyz/common_xyz_private.h"

#include <errno.h>
#include <fnmatch.h>

#define SUMMARY_BUFFER (16 * XYZ_KIB) /* holds all of it, so that it is added in one write */

static bool is_json(const char *path)
{
    return fnmatch("*.json", path, FNM_CASEFOLD) == 0;
}

static void complain(const xyz_engine_t *engine, xyz_severity_t severity)
{
    MCA_COMMON_XYZ_TELL(severity, "no report file", engine->address.host,
                        engine->config.report_file, strerror(errno));
}

/* The file is only ever added to: spawned jobs, and other jobs, may have the same path. */
static FILE *open_file(const xyz_engine_t *engine, char buffer[SUMMARY_BUFFER])
{
    FILE *out = fopen(engine->config.report_file, "ae");
    if (out != NULL) {
        setvbuf(out, buffer, _IOFBF, SUMMARY_BUFFER);
    }
    return out;
}

void mca_common_xyz_check_report_file(const xyz_engine_t *engine)
{
    char buffer[SUMMARY_BUFFER];
    if (engine->config.report_file[0] != '\0' && xyz_name_rank(engine->host.name) == 0) {
        FILE *out = open_file(engine, buffer);
        if (out == NULL || fclose(out) != 0) {
            complain(engine, XYZ_FATAL);
        }
    }
}

static void write_report(const xyz_engine_t *engine, bool json, const char *end, FILE *out)
{
    xyz_fact_t facts[] = {{"component", engine->parts[XYZ_PART_TAGGED] != NULL ? "mtl" : "btl"},
                          {"registration_cache", mca_common_xyz_rcache_is_on() ? "on" : "off"},
                          {"ended_by", end}};
    xyz_engine_report(engine, json, facts, XYZ_COUNT(facts) - (end == NULL), out);
}

void mca_common_xyz_print_report(const xyz_engine_t *engine, const char *end)
{
    char text[SUMMARY_BUFFER] = "";
    FILE *out =
        engine->config.report != XYZ_REPORT_NONE ? fmemopen(text, sizeof(text) - 1, "w") : NULL;
    if (out != NULL) {
        write_report(engine, engine->config.report == XYZ_REPORT_JSON, end, out);
        fclose(out);
        fputs(text, stderr);
    }
}

void mca_common_xyz_file_report(const xyz_engine_t *engine, const char *end)
{
    char buffer[SUMMARY_BUFFER];
    FILE *out = engine->config.report_file[0] != '\0' ? open_file(engine, buffer) : NULL;
    if (out != NULL) {
        write_report(engine, is_json(engine->config.report_file), end, out);
        fclose(out);
    }
}

static void write_summary(const xyz_engine_t *engine, const xyz_share_t *own, const char *key,
                          bool have_all_come)
{
    char buffer[SUMMARY_BUFFER];
    xyz_summary_t summary = {.job = xyz_name_job(engine->host.name),
                             .ranks = engine->host.job_ranks};
    xyz_summary_add(&summary, 0, own);
    for (unsigned rank = 1; have_all_come && rank < summary.ranks; rank++) {
        xyz_share_t share = {0};
        if (mca_common_xyz_get(xyz_name(summary.job, rank), key, &share, sizeof(share)) &&
            share.wire_version == XYZ_WIRE_VERSION) {
            xyz_summary_add(&summary, rank, &share);
        }
    }
    FILE *out = open_file(engine, buffer);
    if (out != NULL) {
        xyz_summary_write(&summary, is_json(engine->config.report_file), out);
    }
    if (out == NULL || fclose(out) != 0) {
        complain(engine, XYZ_WARNING);
    }
}

void mca_common_xyz_file_summary(const xyz_engine_t *engine)
{
    static unsigned round; /* with sessions, a job may end several times */
    char key[32];
    if (engine->config.report_file[0] == '\0') {
        return;
    }
    xyz_share_t share = xyz_engine_share(engine, mca_common_xyz_rcache_is_on());
    snprintf(key, sizeof(key), "xyz.share.%u", round++);
    bool have_all_come =
        engine->host.job_ranks > 1 &&
        mca_common_xyz_share(key, &share, sizeof(share), engine->config.path_timeout);
    if (xyz_name_rank(engine->host.name) == 0) {
        write_summary(engine, &share, key, have_all_come);
    }
}
