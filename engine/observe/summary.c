#include "engine/observe/summary.h"

#include "engine/base/version.h"

#include <inttypes.h>

#define NAME(name, help) #name,
#define INDEX(name) (offsetof(xyz_counters_t, name) / sizeof(uint64_t))
#define LANE(name) \
    { \
#name, INDEX(name##_peers), INDEX(name##_bytes) \
    }

static const char *const counter_names[] = {XYZ_COUNTERS(NAME, NAME)};

static const struct {
    const char *name;
    size_t peers;
    size_t bytes;
} lanes[] = {LANE(shm), LANE(srq), LANE(rc), LANE(xrc), LANE(ud), LANE(srd)};

static const struct {
    const char *name;
    const char *text;
} hints[XYZ_HINTS] = {
    [XYZ_HINT_NO_PORT] = {"no_port",
                          "No usable RDMA port, in a job that spans nodes. Run xyz-info there."},
    [XYZ_HINT_LOCK_LIMIT] = {"lock_limit", "Less than 256 MiB may be locked, so large buffers are "
                                           "pinned again and again. Raise ulimit -l."},
    [XYZ_HINT_NO_CACHE] = {"no_cache",
                           "The registration cache is off, so each large message is pinned anew. "
                           "Check mpi_leave_pinned, and preloaded allocators."},
    [XYZ_HINT_BREAKS] =
        {"broken_connections",
         "Connections broke. Check the ports' error counters, and the fabric's flow control."},
    [XYZ_HINT_MODULE] = {"kernel_faults",
                         "The kernel module's connections failed. The kernel's log may say why."},
    [XYZ_HINT_FLOOD] =
        {"unexpected_limit",
         "Unexpected messages outgrew unexpected_limit. Post receives earlier, or raise it."},
};

static void count(xyz_tally_t *tally, uint64_t value, unsigned rank, const xyz_share_t *share)
{
    tally->total += value;
    if (value > tally->most) {
        tally->most = value;
        tally->rank = rank;
        memcpy(tally->host, share->host, sizeof(tally->host) - 1);
    }
}

void xyz_summary_add(xyz_summary_t *summary, unsigned rank, const xyz_share_t *share)
{
    uint64_t values[XYZ_COUNTER_COUNT];
    memcpy(values, &share->counters, sizeof(values));
    summary->reported++;
    for (size_t i = 0; i < XYZ_COUNTER_COUNT; i++) {
        count(&summary->counters[i], values[i], rank, share);
    }
    for (size_t i = 0; i < XYZ_HINTS; i++) {
        count(&summary->hints[i], share->hints >> i & 1, rank, share);
    }
}

static void write_text(const xyz_summary_t *summary, FILE *out)
{
    fprintf(out, "xyz " XYZ_VERSION " summary of job %u, from %u of its %u ranks\n", summary->job,
            summary->reported, summary->ranks);
    fprintf(out, "%-24s %16s %16s\n", "Paths", "peers", "bytes");
    for (size_t i = 0; i < XYZ_COUNT(lanes); i++) {
        uint64_t peers = summary->counters[lanes[i].peers].total;
        uint64_t bytes = summary->counters[lanes[i].bytes].total;
        if (peers != 0 || bytes != 0) {
            fprintf(out, "  %-22s %16" PRIu64 " %16" PRIu64 "\n", lanes[i].name, peers, bytes);
        }
    }
    fprintf(out, "%-24s %16s %16s\n", "Counters", "total", "most");
    for (size_t i = 0; i < XYZ_COUNTER_COUNT; i++) {
        const xyz_tally_t *tally = &summary->counters[i];
        if (tally->total != 0) {
            fprintf(out, "  %-22s %16" PRIu64 " %16" PRIu64 " at rank %u on %s\n", counter_names[i],
                    tally->total, tally->most, tally->rank, tally->host);
        }
    }
    for (size_t i = 0; i < XYZ_HINTS; i++) {
        const xyz_tally_t *tally = &summary->hints[i];
        if (tally->total != 0) {
            fprintf(out, "Hint for %" PRIu64 " of the ranks, first rank %u on %s:\n  %s\n",
                    tally->total, tally->rank, tally->host, hints[i].text);
        }
    }
}

static void end_with_rank(const xyz_tally_t *tally, FILE *out)
{
    fprintf(out, ",\"rank\":%u,\"host\":", tally->rank);
    xyz_write_json_text(out, tally->host);
    fputc('}', out);
}

static void write_json(const xyz_summary_t *summary, FILE *out)
{
    fprintf(out,
            "{\"xyz_summary\":1,\"version\":\"" XYZ_VERSION
            "\",\"job\":%u,\"ranks\":%u,\"reported\":%u,\"counters\":{",
            summary->job, summary->ranks, summary->reported);
    for (size_t i = 0; i < XYZ_COUNTER_COUNT; i++) {
        const xyz_tally_t *tally = &summary->counters[i];
        fprintf(out, "%s\"%s\":{\"total\":%" PRIu64 ",\"most\":%" PRIu64, i != 0 ? "," : "",
                counter_names[i], tally->total, tally->most);
        end_with_rank(tally, out);
    }
    fputs("},\"hints\":{", out);
    const char *gap = "";
    for (size_t i = 0; i < XYZ_HINTS; i++) {
        if (summary->hints[i].total != 0) {
            fprintf(out, "%s\"%s\":{\"text\":\"%s\",\"ranks\":%" PRIu64, gap, hints[i].name,
                    hints[i].text, summary->hints[i].total);
            end_with_rank(&summary->hints[i], out);
            gap = ",";
        }
    }
    fputs("}}\n", out);
}

void xyz_summary_write(const xyz_summary_t *summary, bool json, FILE *out)
{
    (json ? write_json : write_text)(summary, out);
}
