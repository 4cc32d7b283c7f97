#include "engine/observe/trace.h"

#include "engine/base/system.h"
#include "engine/observe/report.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#define EVENTS 262144 /* 10 MiB */

typedef struct {
    uint64_t time;
    xyz_name_t peer;
    uint64_t bytes;
    const void *object;
    xyz_trace_event_t event;
    bool is_cards;
} record_t;

struct xyz_trace {
    FILE *file;
    xyz_name_t name;
    char path[PATH_MAX];
    uint64_t card_time;
    uint64_t count;
    record_t records[EVENTS];
};

/* An engine that starts again, as with sessions, writes a file of its own. */
xyz_trace_t *xyz_trace_open(const char *folder, xyz_name_t name, char path[PATH_MAX])
{
    FILE *file;
    unsigned round = 0;
    mkdir(folder, 0777);
    do {
        snprintf(path, PATH_MAX, round == 0 ? "%s/xyz-%u-%u.json" : "%s/xyz-%u-%u-%u.json", folder,
                 xyz_name_job(name), xyz_name_rank(name), round);
        file = fopen(path, "wxe");
    } while (file == NULL && errno == EEXIST && ++round != 0);
    xyz_trace_t *trace = file != NULL ? calloc(1, sizeof(*trace)) : NULL;
    if (trace != NULL) {
        trace->file = file;
        trace->name = name;
        memcpy(trace->path, path, PATH_MAX);
    } else if (file != NULL) {
        fclose(file);
    }
    return trace;
}

static void add(xyz_trace_t *trace, record_t record)
{
    record.is_cards = trace->card_time != 0 &&
                      (record.event != XYZ_TRACE_SEND && record.event != XYZ_TRACE_TRANSFER_BEGIN);
    record.time = record.is_cards ? trace->card_time : xyz_nanoseconds();
    trace->records[trace->count++ % EVENTS] = record;
}

void xyz_trace_add(xyz_trace_t *trace, xyz_name_t peer, xyz_trace_event_t event, size_t bytes,
                   const void *object)
{
    add(trace, (record_t){.peer = peer, .bytes = bytes, .object = object, .event = event});
}

void xyz_trace_completion(xyz_trace_t *trace, uint64_t nanoseconds, bool is_send)
{
    trace->card_time = nanoseconds;
    if (is_send) {
        add(trace, (record_t){.event = XYZ_TRACE_WORK_DONE});
    }
}

static void write_record(FILE *out, unsigned rank, const record_t *record)
{
    static const char *const names[] = {"send", "receive", "transfer", "transfer", "work request"};
    static const char phases[] = "iibei";
    fprintf(out,
            ",\n{\"name\":\"%s\",\"cat\":\"xyz\",\"ph\":\"%c\",\"ts\":%" PRIu64
            ".%03u,\"pid\":%u,\"tid\":%u,",
            names[record->event], phases[record->event], record->time / 1000,
            (unsigned)(record->time % 1000), rank + 1, rank + 1);
    if (phases[record->event] != 'i') {
        fprintf(out, "\"id\":\"%p\",", record->object);
    }
    fprintf(out, "\"args\":{\"clock\":\"%s\"", record->is_cards ? "card" : "host");
    if (record->event != XYZ_TRACE_WORK_DONE) {
        fprintf(out, ",\"peer\":%u,\"bytes\":%" PRIu64, xyz_name_rank(record->peer), record->bytes);
    }
    fputs("}}", out);
}

bool xyz_trace_close(xyz_trace_t *trace, const char *host, char path[PATH_MAX])
{
    unsigned rank = xyz_name_rank(trace->name);
    uint64_t first = trace->count - xyz_min(trace->count, EVENTS);
    bool has_card = false;
    fprintf(trace->file,
            "{\"traceEvents\":[\n{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":%u,\"args\":{"
            "\"name\":\"rank %u\"}}",
            rank + 1, rank);
    for (uint64_t at = first; at < trace->count; at++) {
        write_record(trace->file, rank, &trace->records[at % EVENTS]);
        has_card |= trace->records[at % EVENTS].is_cards;
    }
    fprintf(trace->file,
            "],\n\"displayTimeUnit\":\"ns\",\"metadata\":{\"xyz_trace\":1,\"rank\":%u,\"clock\":\"%"
            "s\",\"lost_events\":%" PRIu64 ",\"host\":",
            rank, has_card ? "card" : "host", first);
    xyz_write_json_text(trace->file, host);
    fputs("}}\n", trace->file);
    bool is_written = ferror(trace->file) == 0;
    is_written &= fclose(trace->file) == 0;
    memcpy(path, trace->path, PATH_MAX);
    free(trace);
    return is_written;
}
