#include "engine/transport/shm/race.h"

#define FIRST_TRIAL 6 /* few transfers are not worth the pages that copying needs */
#define TRIAL_EVERY 128
#define TRIAL_LENGTH 3 /* the first finds the caches as the other way has left them */

bool xyz_race_choose(xyz_race_t *race, bool *counts)
{
    uint64_t own = race->costs[race->copies];
    uint64_t other = race->costs[!race->copies];
    uint64_t pause =
        other == 0 ? FIRST_TRIAL
                   : TRIAL_EVERY * xyz_min(1 + 8 * (other - xyz_min(other, own)) / (own + 1), 4);
    bool is_trial = ++race->turn > pause;
    *counts = race->turn != 1 && race->turn != pause + 1;
    if (race->turn >= pause + TRIAL_LENGTH) {
        race->turn = 0;
    }
    return race->copies != is_trial;
}

/* Attach leaves the lines of both buffers in the other rank's cache, which the program pays for
 * after the transfer has ended. So it must win by a third. */
void xyz_race_note(xyz_race_t *race, bool was_copied, uint64_t nanoseconds, size_t length)
{
    uint64_t old = race->costs[was_copied];
    uint64_t cost =
        xyz_min(nanoseconds * 64 * XYZ_KIB / length + 1, old != 0 ? 2 * old : UINT32_MAX / 2);
    bool copied = race->copies;
    race->costs[was_copied] = (uint32_t)(old == 0 || cost < old / 2 ? cost
                                         : was_copied != copied     ? (old + cost) / 2
                                                                    : (7 * old + cost) / 8);
    race->copies = race->costs[true] != 0 &&
                   3 * (uint64_t)race->costs[false] > 2 * (uint64_t)race->costs[true];
    race->turn = race->copies != copied ? 0 : race->turn;
}
