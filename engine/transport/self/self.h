/* The lane and the mover from a rank to itself, whichever transports are on. */
#ifndef XYZ_SELF_H
#define XYZ_SELF_H

#include "engine/core/engine.h"

void xyz_self_open(xyz_engine_t *engine);

#endif
