#include "engine/core/log.h"

#include <stdarg.h>
#include <stdlib.h>

typedef struct {
    xyz_done_t done;
    const xyz_host_t *host;
    char text[400];
} line_t;

static void pass_on(xyz_done_t *done)
{
    line_t *line = XYZ_OWNER(done, line_t, done);
    line->host->log(line->host->context, line->text);
    free(line);
}

void xyz_log(xyz_engine_t *engine, const char *format, ...)
{
    line_t *line = xyz_alloc(engine, sizeof(*line));
    va_list values;
    va_start(values, format);
    vsnprintf(line->text, sizeof(line->text), format, values);
    va_end(values);
    line->host = &engine->host;
    line->done.run = pass_on;
    if (engine->is_serving) {
        xyz_complete(engine, &line->done, XYZ_OK);
    } else {
        pass_on(&line->done);
    }
}

void xyz_note_choice(xyz_engine_t *engine, const char *what, const char *reason, unsigned peers)
{
    if (xyz_choices_add(&engine->choices, what, reason, peers)) {
        XYZ_LOG(engine, XYZ_LOG_CHOICES, "%s%s: %s", peers != 0 ? "" : "no ", what, reason);
    }
}
