/* The `trace` parameter: a rank's latest events, written at the end as a file for Perfetto. */
#ifndef XYZ_OBSERVE_TRACE_H
#define XYZ_OBSERVE_TRACE_H

#include "engine/core/peer.h"

typedef enum {
    XYZ_TRACE_SEND,
    XYZ_TRACE_RECEIVE,
    XYZ_TRACE_TRANSFER_BEGIN,
    XYZ_TRACE_TRANSFER_END,
    XYZ_TRACE_WORK_DONE, /* the card has finished a work request */
} xyz_trace_event_t;

/* Ends the job if the file cannot be made. */
void xyz_trace_open(xyz_engine_t *engine);
void xyz_trace_close(xyz_engine_t *engine);

/* `object` pairs a transfer's two events. */
void xyz_trace_add(const xyz_peer_t *peer, xyz_trace_event_t event, size_t bytes,
                   const void *object);

/* Until the next call, events are due to one completion, which the card made at that time of the
 * host's clock; or with 0, at a time that is not known. */
void xyz_trace_completion(const xyz_engine_t *engine, uint64_t nanoseconds, bool is_send);

/* -DXYZ_NO_TRACE leaves the hooks out, which shows what they cost. */
XYZ_INLINE void xyz_trace(const xyz_peer_t *peer, xyz_trace_event_t event, size_t bytes,
                          const void *object)
{
#ifndef XYZ_NO_TRACE
    if (XYZ_UNLIKELY(peer->engine->trace != NULL)) {
        xyz_trace_add(peer, event, bytes, object);
    }
#else
    (void)peer, (void)event, (void)bytes, (void)object;
#endif
}

#endif
