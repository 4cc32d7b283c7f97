/* The `trace` parameter: a rank's latest events, written as a file for Perfetto. */
#ifndef XYZ_OBSERVE_TRACE_H
#define XYZ_OBSERVE_TRACE_H

#include "engine/base/name.h"

#include <limits.h>

typedef enum {
    XYZ_TRACE_SEND,
    XYZ_TRACE_RECEIVE,
    XYZ_TRACE_TRANSFER_BEGIN,
    XYZ_TRACE_TRANSFER_END,
    XYZ_TRACE_WORK_DONE, /* the card has finished a work request */
} xyz_trace_event_t;

typedef struct xyz_trace xyz_trace_t;

/* Makes a new file in the folder, and says which. These three fail with errno set. Any thread may
 * write the file as it is so far; events that come meanwhile are lost. Closing writes it anew. */
xyz_trace_t *xyz_trace_open(const char *folder, xyz_name_t name, char path[PATH_MAX]);
bool xyz_trace_write(xyz_trace_t *trace, const char *host, char path[PATH_MAX]);
bool xyz_trace_close(xyz_trace_t *trace, const char *host, char path[PATH_MAX]);

/* `object` pairs a transfer's two events. */
void xyz_trace_add(xyz_trace_t *trace, xyz_name_t peer, xyz_trace_event_t event, size_t bytes,
                   const void *object);

/* Until the next call, events are due to one completion, which the card made at that time of the
 * host's clock; or with 0, at a time that is not known. */
void xyz_trace_completion(xyz_trace_t *trace, uint64_t nanoseconds, bool is_send);

#endif
