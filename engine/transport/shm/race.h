/* Which is faster with one peer, for transfers of one size: cross-memory attach, or copying through
 * shared memory with the two ranks in a pipeline. That depends on the CPU, on how far apart the two
 * are just now, and on what the program does with its buffers. So both are timed, end to end. */
#ifndef XYZ_SHM_RACE_H
#define XYZ_SHM_RACE_H

#include "engine/base/estimate.h"

#define XYZ_RACES 4 /* sizes, a factor of 4 apart */

/* All zeros is a new one. */
typedef struct {
    xyz_estimate_t ways[2]; /* nanoseconds per 64 KiB: by attach, and by copying */
    uint16_t turn;          /* since the last trial ended */
    uint8_t trial_left;
    uint8_t trials; /* that have confirmed the choice */
    uint8_t exchanges;
    bool copies;
    bool has_low_aftercost; /* of attach, to the program; set by the owner */
} xyz_race_t;

/* Whether the next transfer is to be copied. `counts` says whether its time is to be noted. */
bool xyz_race_choose(xyz_race_t *race, bool *counts);
bool xyz_race_choose_in_exchange(xyz_race_t *race);
void xyz_race_note(xyz_race_t *race, bool was_copied, uint64_t nanoseconds, size_t length);

#endif
