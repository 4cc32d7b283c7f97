/* Asks libibverbs what ports this node has. */
#ifndef XYZ_VERBS_DEVICE_PORTS_H
#define XYZ_VERBS_DEVICE_PORTS_H

#include "engine/core/engine.h"
#include "engine/transport/verbs/device/choice.h"

#include <infiniband/verbs.h>

/* As xyz_ports_find, but opens no more devices than it must, and holds them until the second. */
bool xyz_ports_find_and_hold(const xyz_engine_t *engine, xyz_candidates_t *all);
void xyz_ports_let_go(xyz_candidates_t *all);

/* A context for the caller alone; NULL, with errno set, on failure. */
struct ibv_context *xyz_ports_take(const xyz_candidates_t *all, const xyz_candidate_t *port);

/* Where a GID is now: one moves when its interface goes down and up. -1 while it is gone. */
int xyz_ports_gid_index(struct ibv_context *context, unsigned port, const xyz_gid_t *gid);

#endif
