/* The lane and the mover from a rank to itself, whichever transports are on. */
#ifndef XYZ_CORE_SELF_H
#define XYZ_CORE_SELF_H

#include "engine/core/lane.h"

void xyz_self_reach(xyz_peer_t *peer);
unsigned xyz_self_poll(xyz_engine_t *engine);
void xyz_self_close(xyz_engine_t *engine);

#endif
