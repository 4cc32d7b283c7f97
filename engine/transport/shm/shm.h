/* The `shm` transport: lanes and a mover between ranks on one node. */
#ifndef XYZ_SHM_H
#define XYZ_SHM_H

#include "engine/core/engine.h"

/* Fills in the engine's shared-memory address. Ends the job if no segment can be made. */
xyz_transport_t *xyz_shm_open(xyz_engine_t *engine);

#endif
