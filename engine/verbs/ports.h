/* Asks libibverbs what ports this node has. */
#ifndef XYZ_VERBS_PORTS_H
#define XYZ_VERBS_PORTS_H

#include "engine/core/engine.h"
#include "engine/verbs/choice.h"

#include <infiniband/verbs.h>

/* Opens the device of the best port. NULL, with a reason, if there is none. */
struct ibv_context *xyz_ports_open_best(const xyz_engine_t *engine, xyz_candidate_t *chosen,
                                        const char **reason);

#endif
