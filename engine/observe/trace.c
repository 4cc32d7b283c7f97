#include "engine/observe/trace.h"

#include "engine/base/system.h"
#include "engine/observe/report.h"

#include <errno.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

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
    atomic_bool is_being_written;
    _Atomic uint64_t missed;
    _Atomic uint64_t count;
    record_t records[EVENTS + 1]; /* the spare one may be in the making */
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
    if (trace->is_being_written) {
        trace->missed++;
        return;
    }
    record.is_cards = trace->card_time != 0 &&
                      (record.event != XYZ_TRACE_SEND && record.event != XYZ_TRACE_TRANSFER_BEGIN);
    record.time = record.is_cards ? trace->card_time : xyz_nanoseconds();
    trace->records[trace->count % XYZ_COUNT(trace->records)] = record;
    trace->count++;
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

/* What must be added to the monotonic clock to get the time of day. */
static int64_t wall_clock_offset(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec - (int64_t)xyz_nanoseconds();
}

bool xyz_trace_write(xyz_trace_t *trace, const char *host, char path[PATH_MAX])
{
    trace->is_being_written = true;
    unsigned rank = xyz_name_rank(trace->name);
    uint64_t end = trace->count;
    uint64_t first = end - xyz_min(end, EVENTS);
    bool has_card = false;
    rewind(trace->file);
    fprintf(trace->file,
            "{\"traceEvents\":[\n{\"name\":\"process_name\",\"ph\":\"M\",\"pid\":%u,\"args\":{"
            "\"name\":\"rank %u\"}}",
            rank + 1, rank);
    for (uint64_t at = first; at < end; at++) {
        const record_t *record = &trace->records[at % XYZ_COUNT(trace->records)];
        write_record(trace->file, rank, record);
        has_card |= record->is_cards;
    }
    fprintf(trace->file,
            "],\n\"displayTimeUnit\":\"ns\",\"metadata\":{\"xyz_trace\":1,\"rank\":%u,"
            "\"clock\":\"%s\",\"job\":%u,\"wall_clock_offset_ns\":%" PRId64
            ",\"lost_events\":%" PRIu64 ",\"host\":",
            rank, has_card ? "card" : "host", xyz_name_job(trace->name), wall_clock_offset(),
            first + trace->missed);
    xyz_write_json_text(trace->file, host);
    fputs("}}\n", trace->file);
    trace->is_being_written = false;
    memcpy(path, trace->path, PATH_MAX);
    return fflush(trace->file) == 0 && ferror(trace->file) == 0 &&
           ftruncate(fileno(trace->file), ftello(trace->file)) == 0;
}

bool xyz_trace_close(xyz_trace_t *trace, const char *host, char path[PATH_MAX])
{
    bool is_written = xyz_trace_write(trace, host, path);
    is_written &= fclose(trace->file) == 0;
    free(trace);
    return is_written;
}
