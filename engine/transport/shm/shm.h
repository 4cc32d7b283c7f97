/* The `shm` transport: lanes and a mover between ranks on one node. */
#ifndef XYZ_SHM_H
#define XYZ_SHM_H

#include "engine/core/engine.h"

/* Fills in the engine's shared-memory address. False if no segment can be made; the host has then
 * been told. */
bool xyz_shm_open(xyz_engine_t *engine);

#endif
