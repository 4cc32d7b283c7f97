#include "engine/transport/shm/race.h"

#define FIRST_PAUSE 6 /* few transfers are not worth the pages that copying needs */
#define SHORTEST_PAUSE 24
#define LONGEST_PAUSE 384
#define TRIAL_LENGTH 3 /* the first finds the caches as the other way has left them */
#define TRIAL_SHARE 64 /* trials may lose one part in this many */

/* Attach leaves the lines of both buffers in the other rank's cache, which the program pays for
 * after the transfer has ended. So it must be twice as fast, unless few of them stay there
 * or, as in a window, they are seldom used in between. */
static uint64_t with_aftercost(const xyz_race_t *race, uint64_t attach)
{
    return attach + attach / (race->has_low_aftercost ? 4 : 1);
}

/* A short hitch can make attach the choice, so that is tried against copying again soon. */
static uint64_t pause_of(const xyz_race_t *race)
{
    uint64_t own = race->ways[race->copies].cost;
    uint64_t other =
        race->copies ? with_aftercost(race, race->ways[false].cost) : race->ways[true].cost;
    uint64_t loss = (other - xyz_min(other, own)) * TRIAL_LENGTH;
    uint64_t pause =
        xyz_max(SHORTEST_PAUSE, xyz_min(loss * TRIAL_SHARE / (own + 1), LONGEST_PAUSE));
    return race->copies ? pause : xyz_min(pause, (uint64_t)FIRST_PAUSE << race->trials);
}

bool xyz_race_choose(xyz_race_t *race, bool *counts)
{
    if (race->trial_left == 0 && race->turn >= pause_of(race)) {
        race->trial_left = TRIAL_LENGTH;
        race->trials += FIRST_PAUSE << race->trials < LONGEST_PAUSE;
        race->turn = 0;
    }
    bool is_trial = race->trial_left != 0;
    *counts = is_trial ? race->trial_left-- != TRIAL_LENGTH : race->turn++ != 0;
    return race->copies != is_trial;
}

/* A trial would time what the peer has chosen for its own transfer, so there is none. */
bool xyz_race_choose_in_exchange(xyz_race_t *race)
{
    race->exchanges += race->exchanges <= FIRST_PAUSE;
    return race->exchanges > FIRST_PAUSE;
}

void xyz_race_note(xyz_race_t *race, bool was_copied, uint64_t nanoseconds, size_t length)
{
    xyz_estimate_note(&race->ways[was_copied], nanoseconds * 64 * XYZ_KIB / length);
    uint64_t attach = race->ways[false].last; /* in doubt, copying risks less */
    uint64_t copy = race->ways[true].cost;
    bool copies = copy != 0 && with_aftercost(race, attach) > copy;
    if (copies != race->copies) {
        race->copies = copies;
        race->turn = race->trials = race->trial_left = 0;
    }
}
