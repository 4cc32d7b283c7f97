/* The `verbose` parameter's lines. */
#ifndef XYZ_CORE_LOG_H
#define XYZ_CORE_LOG_H

#include "engine/core/engine.h"

enum {
    XYZ_LOG_START = 1,   /* ports, budgets and transports, once */
    XYZ_LOG_CHOICES = 2, /* each reason for or against a transport, when it first applies */
    XYZ_LOG_PEERS = 3,   /* each peer's transport, and its end */
    XYZ_LOG_STATES = 5,  /* each change of an endpoint's state */
    XYZ_LOG_CALLS = 7,   /* each probe and connection request, and its answer */
};

#define XYZ_LOG(engine, level, ...) \
    (XYZ_UNLIKELY((engine)->config.verbose >= (level)) ? xyz_log(engine, __VA_ARGS__) : (void)0)
__attribute__((cold, format(printf, 2, 3))) void xyz_log(xyz_engine_t *engine, const char *format,
                                                         ...);

/* For the report and the log; see xyz_choices_add. */
void xyz_note_choice(xyz_engine_t *engine, const char *what, const char *reason, unsigned peers);

#endif
