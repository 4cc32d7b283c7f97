/* The helper thread runs the lower level of progress while the program is outside MPI. It sleeps
 * until a peer that waits for this rank calls it, and keeps a timer only while this rank has work
 * of its own under way. */
#ifndef XYZ_CORE_HELPER_H
#define XYZ_CORE_HELPER_H

#include "engine/core/engine.h"

/* Call both unlocked. Each does nothing the second time, nor with progress=off. */
void xyz_helper_start(xyz_engine_t *engine);
void xyz_helper_stop(xyz_engine_t *engine);

#endif
