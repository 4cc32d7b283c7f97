/* Progress has two levels. The lower one acknowledges, resends, runs timers, matches, and serves
 * transfers; it never calls the host back. The upper one hands messages and completions to it. */
#ifndef XYZ_CORE_PROGRESS_H
#define XYZ_CORE_PROGRESS_H

#include "engine/core/engine.h"

/* Both levels. Call it unlocked. Returns how many things happened. */
unsigned xyz_engine_progress(xyz_engine_t *engine);

/* The same, for a caller that has the lock. */
void xyz_engine_progress_and_unlock(xyz_engine_t *engine);

/* The lower level alone, under xyz_helper_try_lock. The host's messages are held, in order, for the
 * next xyz_engine_progress; past unexpected_limit of them, it cannot. */
bool xyz_engine_can_serve(const xyz_engine_t *engine);
unsigned xyz_engine_serve(xyz_engine_t *engine);

/* Each calls the parts' hook of that name. */
void xyz_engine_nudge(xyz_engine_t *engine);
void xyz_engine_arm(xyz_engine_t *engine);
unsigned xyz_engine_patience(xyz_engine_t *engine);

/* Call it now and then, unlocked, while progress finds nothing to do. It yields the CPU. */
void xyz_engine_idle(xyz_engine_t *engine);

/* Progress until one peer has all that was sent to it, or until all have and the engine may be
 * destroyed. Call them unlocked. */
void xyz_engine_flush(xyz_engine_t *engine, xyz_name_t name);
void xyz_engine_drain(xyz_engine_t *engine);

/* Whether xyz_engine_drain would return now. */
bool xyz_engine_is_drained(xyz_engine_t *engine);

void xyz_progress_close(xyz_engine_t *engine);

#endif
