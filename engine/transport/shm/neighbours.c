/* Waking a neighbour that this rank waits for, and noticing that one has left or died. */
#include "engine/base/system.h"
#include "engine/transport/shm/segment.h"
#include "engine/transport/shm/state.h"

#define LOOK_MILLISECONDS 250

/* Where ranks share CPUs, a silent one is more likely waiting for its turn than computing. */
#define CROWDED_QUIET_NANOSECONDS 2000000

/* One that falls silent amid so many messages has more likely been interrupted. Waking its helper
 * would interrupt it again, and then it would wake ours. */
#define BUSY_TRAFFIC 128
#define BUSY_QUIET_NANOSECONDS 100000

/* A turn is long in coming from a reader that is slow. Its helper would only fill its memory, with
 * the messages of whichever writers have a CPU just then. */
#define TURN_QUIET_NANOSECONDS 100000000

#define EACH_REACHED(state, shm) \
    for (xyz_node_t *node = (shm)->reached.first; node != NULL; node = node->next) \
        for (xyz_shm_peer_t * (state) = XYZ_OWNER(node, xyz_shm_peer_t, reached); (state) != NULL; \
             (state) = NULL)

static uint64_t quiet_after(const xyz_engine_t *engine, unsigned traffic)
{
    if (engine->host.crowded) {
        return CROWDED_QUIET_NANOSECONDS;
    }
    return traffic > BUSY_TRAFFIC ? BUSY_QUIET_NANOSECONDS : 0;
}

/* One waking makes the peer's helper read all that it was sent, so the next waits for more traffic.
 */
void xyz_shm_nudge(xyz_part_t *part)
{
    uint64_t now = xyz_nanoseconds();
    EACH_REACHED (state, XYZ_OWNER(part, xyz_shm_t, part)) {
        unsigned traffic = state->sent + state->heard + state->other_traffic;
        bool takes_turns = state->peer->backlog.first != NULL && state->segment->turn != 0;
        traffic += takes_turns ? (unsigned)xyz_view_inbox(state->segment).shared->released : 0;
        if (traffic != state->traffic_seen) {
            state->nudge_from = now + quiet_after(part->engine, traffic - state->traffic_seen);
            state->traffic_seen = traffic;
            state->is_nudged = false;
        }
        bool is_due = takes_turns ? now >= state->nudge_from + TURN_QUIET_NANOSECONDS
                                  : part->engine->is_serving || now >= state->nudge_from;
        if (is_due && !state->is_nudged &&
            (state->peer->awaited != 0 || xyz_lane_has_work(state->peer)) &&
            (part->engine->is_serving || !state->segment->is_copying)) {
            state->is_nudged = true;
            xyz_helper_wake(&state->segment->helper_word, XYZ_HELPER_CALLED);
        }
    }
}

/* The launcher has half of the timeout to end the job first, with its own and better message. */
static void look_for_death(xyz_shm_peer_t *state, uint64_t now)
{
    xyz_peer_t *peer = state->peer;
    if (!xyz_segment_is_orphaned(state->segment)) {
        return;
    }
    state->dead_since = state->dead_since != 0 ? state->dead_since : now;
    if (peer->is_released && peer->awaited == 0 && !xyz_lane_has_work(peer)) {
        xyz_peer_end(peer);
    } else if (now - state->dead_since >= (uint64_t)peer->engine->config.path_timeout * 500) {
        xyz_peer_lose(peer, "dead neighbour", NULL, NULL, NULL);
    }
}

void xyz_shm_idle(xyz_part_t *part)
{
    xyz_shm_t *shm = XYZ_OWNER(part, xyz_shm_t, part);
    uint64_t now = xyz_milliseconds();
    if (now >= shm->next_look) {
        shm->next_look = now + LOOK_MILLISECONDS;
        EACH_REACHED (state, shm) {
            look_for_death(state, now);
        }
        xyz_fairness_recall_idle(shm);
        xyz_schedule(part->engine, &shm->sweep);
    }
}

/* What it has left in its ring may answer operations that have failed by now. */
void xyz_shm_end_peer(xyz_part_t *part, xyz_peer_t *peer)
{
    if (xyz_shm_state(peer) != NULL) {
        xyz_shm_take_back_ring(xyz_shm_state(peer));
        xyz_schedule(part->engine, &XYZ_OWNER(part, xyz_shm_t, part)->sweep);
    }
}

/* A peer that has left is kept until all that it wrote has been read, and no copy names it. */
static xyz_shm_peer_t *first_gone(xyz_shm_t *shm)
{
    EACH_REACHED (state, shm) {
        if (state->segment->has_left && state->inbox_end == 0) {
            state->inbox_end = shm->segment->tail.end + 1;
        }
        if (state->peer->is_settled ||
            (state->inbox_end != 0 && shm->inbox.position + 1 >= state->inbox_end)) {
            return state;
        }
    }
    return NULL;
}

unsigned xyz_shm_sweep(xyz_chore_t *chore)
{
    xyz_shm_t *shm = XYZ_OWNER(chore, xyz_shm_t, sweep);
    for (xyz_shm_peer_t *state; (state = first_gone(shm)) != NULL;) {
        xyz_shm_drain(state);
        if (shm->cma.running.first != NULL || shm->cma.requests.first != NULL) {
            break;
        }
        xyz_shm_take_back_ring(state);
        xyz_queue_remove(&shm->reached, &state->reached);
        xyz_peer_note_leaving(state->peer);
        xyz_shm_peer_free(state);
    }
    return 0;
}
