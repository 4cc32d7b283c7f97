#include "engine/core/progress.h"

#include "engine/core/letters.h"

#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#define FULL_LANE_MICROSECONDS 200 /* a reader that makes room wakes nobody */
#define TURN_MICROSECONDS 500
#define HOST_MESSAGE_OVERHEAD XYZ_KIB /* what ob1 needs to keep an unexpected one */

/* Messages for the host that came while only the lower level ran. Until they are delivered, the
 * host's handlers are set aside, so that later messages queue behind them. */
typedef struct xyz_held {
    xyz_chore_t chore; /* is queued for as long as the handlers are set aside */
    xyz_engine_t *engine;
    xyz_letters_t letters;
    xyz_handler_t handlers[XYZ_HOST_KINDS];
} xyz_held_t;

XYZ_NOINLINE static unsigned run_chores(xyz_engine_t *engine)
{
    unsigned events = 0;
    for (xyz_queue_t chores = xyz_queue_take(&engine->chores); chores.first != NULL;) {
        xyz_chore_t *chore = XYZ_OWNER(xyz_queue_pop(&chores), xyz_chore_t, node);
        chore->is_queued = false;
        events += chore->run(chore);
    }
    return events;
}

/* It would never find the lock free for as long as its fence takes. */
XYZ_RARE static void let_helper_return(xyz_engine_t *engine)
{
    if (engine->helper_is_away) {
        xyz_unlock_only(engine);
        while (engine->helper_is_away) {
            sched_yield();
        }
        xyz_lock(engine);
    }
}

XYZ_INLINE unsigned poll_parts(xyz_engine_t *engine)
{
    unsigned events = 0;
    if (XYZ_LIKELY(!engine->polling)) {
        engine->polling = true;
        for (xyz_part_t *part = engine->first_polled; part != NULL; part = part->next_polled) {
            events += part->poll(part);
        }
        if (XYZ_UNLIKELY(engine->chores.first != NULL)) {
            events += run_chores(engine);
        }
        if (XYZ_UNLIKELY(engine->waiting_peers.first != NULL)) {
            events += xyz_lanes_resume(engine);
        }
        engine->polling = false;
    } else {
        let_helper_return(engine);
    }
    return events;
}

XYZ_INLINE unsigned progress_and_unlock(xyz_engine_t *engine)
{
    atomic_store_explicit(&engine->has_polled, true, memory_order_relaxed);
    unsigned events = poll_parts(engine);
    if (engine->completions.first != NULL) {
        xyz_complete_and_unlock(engine);
        return events + 1;
    }
    xyz_unlock_only(engine);
    return events;
}

XYZ_NOINLINE unsigned xyz_engine_progress(xyz_engine_t *engine)
{
    return xyz_try_lock(engine) ? progress_and_unlock(engine) : 0;
}

XYZ_NOINLINE void xyz_engine_progress_and_unlock(xyz_engine_t *engine)
{
    progress_and_unlock(engine);
}

static void hold(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    xyz_message_t message = {.kind = kind, .head = data, .head_length = (uint32_t)length};
    xyz_letters_add(&peer->engine->held->letters, peer, &message);
    peer->engine->held->letters.bytes += HOST_MESSAGE_OVERHEAD;
}

static unsigned deliver_held(xyz_chore_t *chore)
{
    xyz_held_t *held = XYZ_OWNER(chore, xyz_held_t, chore);
    if (held->engine->is_serving) {
        xyz_schedule(held->engine, chore);
        return 0;
    }
    memcpy(held->engine->handlers, held->handlers, sizeof(held->handlers));
    return xyz_letters_deliver(&held->letters);
}

static void start_holding(xyz_engine_t *engine)
{
    if (engine->held == NULL) {
        engine->held = xyz_alloc(engine, sizeof(*engine->held));
        *engine->held = (xyz_held_t){.chore.run = deliver_held, .engine = engine};
    }
    if (!engine->held->chore.is_queued) {
        memcpy(engine->held->handlers, engine->handlers, sizeof(engine->held->handlers));
        for (size_t kind = 0; kind < XYZ_HOST_KINDS; kind++) {
            engine->handlers[kind] = hold;
        }
        xyz_schedule(engine, &engine->held->chore);
    }
}

/* While `polling` is set, a handler of the host's is running, unlocked. */
bool xyz_engine_can_serve(const xyz_engine_t *engine)
{
    size_t held = engine->held != NULL ? engine->held->letters.bytes : 0;
    return !engine->polling && held + engine->errand_bytes <= engine->config.unexpected_limit;
}

unsigned xyz_engine_serve(xyz_engine_t *engine)
{
    assert(xyz_engine_can_serve(engine));
    start_holding(engine);
    return poll_parts(engine);
}

void xyz_engine_nudge(xyz_engine_t *engine)
{
    if (engine->awaited == 0 && engine->waiting_peers.first == NULL) {
        return;
    }
    XYZ_EACH_PART (part, engine) {
        if (part->nudge != NULL) {
            part->nudge(part);
        }
    }
}

void xyz_engine_arm(xyz_engine_t *engine)
{
    XYZ_EACH_PART (part, engine) {
        if (part->arm != NULL) {
            part->arm(part);
        }
    }
}

unsigned xyz_engine_patience(xyz_engine_t *engine)
{
    size_t least = engine->waiting_peers.first != NULL ? FULL_LANE_MICROSECONDS : XYZ_FOREVER;
    XYZ_EACH_PART (part, engine) {
        least = part->patience != NULL ? xyz_min(least, part->patience(part)) : least;
    }
    return (unsigned)least;
}

void xyz_progress_close(xyz_engine_t *engine)
{
    if (engine->held != NULL) {
        xyz_letters_discard(&engine->held->letters);
        free(engine->held);
    }
}

void xyz_engine_idle(xyz_engine_t *engine)
{
    if (xyz_try_lock(engine)) {
        xyz_run_errands(engine);
        xyz_engine_nudge(engine);
        XYZ_EACH_PART (part, engine) {
            if (part->idle != NULL) {
                part->idle(part);
            }
        }
        xyz_unlock(engine);
    }
    bool awaits_turn = atomic_exchange(&engine->awaits_turn, false);
    if (engine->host.keeps_cpu) {
        return;
    }
    if (awaits_turn && engine->host.crowded) {
        usleep(TURN_MICROSECONDS); /* each yield would put our next time on a CPU further off */
    } else {
        sched_yield();
    }
}

/* Every part is asked, since asking also hurries it. */
static bool is_flushed(xyz_engine_t *engine, xyz_name_t name)
{
    bool all = true;
    xyz_lock(engine);
    xyz_peer_t *peer = xyz_map_get(&engine->peers, name);
    if (peer != NULL && !peer->has_ended) {
        peer->is_released = true;
        XYZ_EACH_PART (part, engine) {
            all &= part->flushed == NULL || part->flushed(part, peer);
        }
    }
    xyz_unlock(engine);
    return all;
}

bool xyz_engine_is_drained(xyz_engine_t *engine)
{
    bool all = true;
    xyz_lock(engine);
    XYZ_EACH_PART (part, engine) {
        all &= part->drained == NULL || part->drained(part);
    }
    xyz_unlock(engine);
    return all;
}

static void progress_or_idle(xyz_engine_t *engine)
{
    if (xyz_engine_progress(engine) == 0) {
        xyz_engine_idle(engine);
    }
}

void xyz_engine_flush(xyz_engine_t *engine, xyz_name_t name)
{
    while (!is_flushed(engine, name)) {
        progress_or_idle(engine);
    }
}

void xyz_engine_drain(xyz_engine_t *engine)
{
    while (!xyz_engine_is_drained(engine)) {
        progress_or_idle(engine);
    }
}
