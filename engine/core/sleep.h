/* Sleeping while nothing arrives. A rank's wake word is one that it sets before its last look at
 * its lanes; whoever then gives it work clears the word and wakes it. */
#ifndef XYZ_CORE_SLEEP_H
#define XYZ_CORE_SLEEP_H

#include "engine/core/engine.h"

/* Makes progress, or else sleeps for at most that long. Call it unlocked. Returns the events. */
unsigned xyz_engine_sleep(xyz_engine_t *engine, unsigned microseconds);

/* Call it after publishing the work; from any thread or process. */
void xyz_wake(_Atomic uint32_t *wake_word);

#endif
