/* Sharing a reader among more writers than it has rings. It recalls the rings of the silent, so
 * that those who talk now can take them. And while too many send more than it can read, it recalls
 * them all: a ring would let its writer pass the others, who take equal turns in the inbox. */
#include "engine/base/system.h"
#include "engine/transport/shm/state.h"

#define PERIOD 4096     /* messages by the inbox */
#define FLOOD 512       /* of those in a row, with more behind each */
#define CALM_PERIODS 16 /* one alone may pass while most writers wait for a CPU */

/* A period that lasts so long, and then leaves the inbox empty, has seen all who write. Turns would
 * otherwise outlast their flood, and starve one who writes while the reader computes. */
#define LONG_PERIOD_MILLISECONDS 50

/* The turns of all writers together. They are to last while one waits for a CPU, and yet to fit the
 * inbox if their messages are short. */
#define ALL_TURNS (XYZ_RING_LINES * 3 / 8)

static void recall(xyz_shm_peer_t *talker)
{
    if (!talker->is_recalled && talker->segment != NULL) {
        talker->is_recalled = true;
        xyz_lane_post(talker->peer, XYZ_KIND_RING_RECALL, &(uint64_t){0}, sizeof(uint64_t));
    }
}

static bool was_silent(const xyz_shm_peer_t *talker, unsigned *seen)
{
    bool is_silent = talker->heard == *seen;
    *seen = talker->heard;
    return is_silent;
}

static void end_period(xyz_shm_t *shm, bool is_long)
{
    xyz_segment_t *segment = shm->segment;
    xyz_period_t *period = &shm->period;
    unsigned writers = period->writers;
    for (unsigned i = 0; i < shm->talker_count; i++) {
        xyz_shm_peer_t *talker = shm->talkers[i];
        if (!was_silent(talker, &talker->heard_by_period)) {
            writers++;
        } else if (shm->talker_count == segment->ring_count) {
            recall(talker);
        }
    }
    bool is_saturated = writers > segment->ring_count &&
                        (segment->turn != 0 ? period->was_behind : period->flood >= FLOOD);
    unsigned calm = is_saturated ? 0 : period->calm + 1;
    if (is_saturated || is_long || calm >= CALM_PERIODS) {
        segment->turn = is_saturated ? ALL_TURNS / writers + 1 : 0;
    }
    for (unsigned i = 0; segment->turn != 0 && i < shm->talker_count; i++) {
        recall(shm->talkers[i]);
    }
    *period =
        (xyz_period_t){.number = period->number + 1, .start = xyz_milliseconds(), .calm = calm};
}

void xyz_fairness_note_batch(xyz_shm_t *shm, unsigned messages, bool has_more)
{
    xyz_period_t *period = &shm->period;
    period->was_behind |= has_more;
    period->flood = has_more ? period->flood + messages : 0;
    period->messages += messages;
    bool is_long = shm->segment->turn != 0 && !has_more &&
                   xyz_milliseconds() - period->start >= LONG_PERIOD_MILLISECONDS;
    if (is_long || period->messages >= PERIOD ||
        (period->flood >= FLOOD && shm->segment->turn == 0 &&
         shm->talker_count == shm->segment->ring_count)) {
        end_period(shm, is_long);
    }
    if (shm->segment->turn != 0) {
        xyz_reader_release(&shm->inbox);
    }
}

/* One ring may stay, so an idle poll looks at as many places as it would in a job of two. */
void xyz_fairness_recall_idle(xyz_shm_t *shm)
{
    unsigned kept = 0;
    for (unsigned i = 0; i < shm->talker_count; i++) {
        xyz_shm_peer_t *talker = shm->talkers[i];
        if (was_silent(talker, &talker->heard_by_look) && kept != 0) {
            recall(talker);
        }
        kept += !talker->is_recalled;
    }
}

bool xyz_fairness_has_turn(xyz_shm_peer_t *state)
{
    xyz_segment_t *segment = state->segment;
    uint32_t turn = segment->turn;
    if (turn != 0 && state->turn_messages >= turn) {
        if (xyz_view_inbox(segment).shared->released < state->turn_end) {
            return false;
        }
        state->turn_messages = 0;
    }
    return true;
}

/* A writer uses its pool only once it has heard from us. A recall does no harm without a ring. */
void xyz_fairness_note_long_message(xyz_shm_peer_t *state)
{
    if (xyz_shm_of(state->peer)->segment->turn != 0) {
        recall(state);
    }
}
