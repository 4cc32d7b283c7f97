/* The `srq` transport: reliable connections into one shared receive queue, and RDMA over them. */
#ifndef XYZ_VERBS_H
#define XYZ_VERBS_H

#include "engine/core/engine.h"

/* Fills in the engine's port address. Without a usable port, returns NULL and leaves the reason in
 * the address's port_text. */
xyz_transport_t *xyz_verbs_open(xyz_engine_t *engine);

#endif
