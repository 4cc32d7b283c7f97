/* Asks libibverbs what ports this node has. */
#ifndef XYZ_VERBS_DEVICE_PORTS_H
#define XYZ_VERBS_DEVICE_PORTS_H

#include "engine/core/engine.h"
#include "engine/transport/verbs/device/choice.h"

#include <infiniband/verbs.h>

/* NULL, with errno set, on failure. */
struct ibv_context *xyz_ports_open(const char *device);

/* Where a GID is now: one moves when its interface goes down and up. -1 while it is gone. */
int xyz_ports_gid_index(struct ibv_context *context, unsigned port, const xyz_gid_t *gid);

#endif
