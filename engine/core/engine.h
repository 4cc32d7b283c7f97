/* One rank's engine: its state, its lock, and its completions. This is the bottom of the core.
 *
 * Unless a header says otherwise, callers hold the engine's lock. Code of the host's that may call
 * back in never runs under it: completions are deferred until xyz_unlock.
 *
 * The lock has two flags. The program's threads take `locked`, with a plain store if there is only
 * one of them, and then wait while `helper_wants` is set. The helper thread sets that, has the
 * kernel fence all threads, and goes in only if `locked` is clear; see helper.c. */
#ifndef XYZ_CORE_ENGINE_H
#define XYZ_CORE_ENGINE_H

#include "engine/base/ids.h"
#include "engine/base/map.h"
#include "engine/base/queue.h"
#include "engine/core/config.h"
#include "engine/core/host.h"
#include "engine/core/part.h"
#include "engine/observe/choices.h"
#include "engine/observe/counters.h"
#include "engine/observe/trace.h"

#include <stdatomic.h>

typedef enum {
    XYZ_OK,
    XYZ_PEER_ENDED, /* the operation may have been done in part */
} xyz_status_t;

/* A completion, to be run outside the lock. */
typedef struct xyz_done {
    xyz_node_t node;
    void (*run)(struct xyz_done *done);
    xyz_status_t status;
} xyz_done_t;

/* Work of the engine's own, for the end of the next poll. It runs under the lock, and returns how
 * many things happened. */
typedef struct xyz_chore {
    xyz_node_t node;
    unsigned (*run)(struct xyz_chore *chore);
    bool is_queued;
} xyz_chore_t;

/* A call to the host that the helper thread has left for the program's. It runs under the lock. */
typedef struct xyz_errand {
    xyz_node_t node;
    void (*run)(struct xyz_errand *errand, xyz_engine_t *engine);
} xyz_errand_t;

struct xyz_engine {
    atomic_bool locked;
    atomic_bool helper_wants;
    atomic_bool helper_is_away; /* in the middle of a poll, between a pause and its resume */
    atomic_bool has_polled;     /* since the helper last looked */
    bool is_helper_armed;       /* it will look by itself, or there is none */
    bool polling;               /* some thread is delivering messages */
    atomic_bool completing;     /* a hint that a completion is running, and may be our caller */
    bool is_serving;            /* the helper has the lock, so the host must not be called */
    atomic_bool awaits_turn;    /* a hint that a send has just had to wait for other ranks' */
    xyz_queue_t completions;
    xyz_queue_t waiting_peers; /* those with work queued behind a full lane */
    xyz_queue_t chores;
    xyz_queue_t errands;
    size_t errand_bytes;
    size_t awaited; /* the sum of the peers' */
    /* As peer->send with less work, for a head of one word and at most XYZ_COPY_SHORT bytes. */
    bool (*send_word)(xyz_peer_t *peer, uint64_t head, const void *data, size_t length);
    xyz_part_t *first_polled;
    xyz_part_t *first_part;
    xyz_part_t *parts[XYZ_PARTS]; /* NULL for one that is not running */
    xyz_trace_t *trace;           /* NULL unless tracing */
    xyz_map_t peers;
    xyz_ids_t ids;
    xyz_counters_t counters;
    xyz_host_t host;
    xyz_handler_t handlers[XYZ_KINDS];
    xyz_address_t address;
    xyz_config_t config;
    _Atomic uint32_t *wake_word; /* see sleep.h; in shared memory if there is any */
    _Atomic uint32_t own_wake_word;
    unsigned sleepers;
    _Atomic uint32_t *helper_word; /* see helper.h; likewise */
    _Atomic uint32_t own_helper_word;
    struct xyz_helper *helper;
    xyz_chore_t end_peers;
    struct xyz_held *held; /* see progress.c */
    xyz_choices_t choices;
};

/* `handlers` are for the part's kinds of message, each at XYZ_OWN_KIND of its kind. */
#define XYZ_OWN_KIND(kind) ((kind) % XYZ_KINDS_PER_PART)
void xyz_engine_add(xyz_engine_t *engine, xyz_part_id_t id, xyz_part_t *part,
                    const xyz_handler_t *handlers, size_t count);

/* The close hook of a part that owns nothing else. */
void xyz_part_free(xyz_part_t *part);

#define XYZ_EACH_PART(part, engine) \
    for (xyz_part_t * (part) = (engine)->first_part; (part) != NULL; (part) = (part)->next)

void xyz_lock_contended(xyz_engine_t *engine);
void xyz_wait_for_helper(xyz_engine_t *engine);

/* Fails only if another of the program's threads has the lock. */
XYZ_INLINE bool xyz_try_lock(xyz_engine_t *engine)
{
    if (XYZ_LIKELY(!*engine->host.threads)) {
        atomic_store_explicit(&engine->locked, true, memory_order_relaxed);
        atomic_signal_fence(memory_order_seq_cst);
    } else if (atomic_exchange(&engine->locked, true)) {
        return false;
    }
    if (XYZ_UNLIKELY(atomic_load(&engine->helper_wants))) {
        xyz_wait_for_helper(engine);
    }
    return true;
}

/* For a fast path that can afford no call: fails also among threads, or if the helper wants it. */
XYZ_INLINE bool xyz_try_lock_alone(xyz_engine_t *engine)
{
    if (XYZ_UNLIKELY(*engine->host.threads)) {
        return false;
    }
    atomic_store_explicit(&engine->locked, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    if (XYZ_UNLIKELY(atomic_load(&engine->helper_wants))) {
        atomic_store_explicit(&engine->locked, false, memory_order_release);
        return false;
    }
    return true;
}

XYZ_INLINE void xyz_lock(xyz_engine_t *engine)
{
    if (XYZ_UNLIKELY(!xyz_try_lock(engine))) {
        xyz_lock_contended(engine);
    }
}

/* The helper's side. */
bool xyz_helper_try_lock(xyz_engine_t *engine);
void xyz_helper_unlock(xyz_engine_t *engine);

/* Around something slow, on any thread. The first returns what the second needs. */
bool xyz_lock_pause(xyz_engine_t *engine);
void xyz_lock_resume(xyz_engine_t *engine, bool is_helper);

/* On the program's thread, before any call to the host that an errand must precede. */
void xyz_run_errands(xyz_engine_t *engine);

/* Leaves any completions for a later call. */
XYZ_INLINE void xyz_unlock_only(xyz_engine_t *engine)
{
    atomic_store_explicit(&engine->locked, false, memory_order_release);
}

/* Runs completions one by one, so that one which waits in progress can get at the others. None
 * runs under a handler, where progress would find the lanes taken. */
void xyz_complete_and_unlock(xyz_engine_t *engine);

/* Inside a completion, further ones are left for later, or they would nest without bound. */
XYZ_INLINE void xyz_unlock(xyz_engine_t *engine)
{
    if (XYZ_UNLIKELY(engine->completions.first != NULL) &&
        !atomic_load_explicit(&engine->completing, memory_order_relaxed)) {
        xyz_complete_and_unlock(engine);
    } else {
        xyz_unlock_only(engine);
    }
}

XYZ_INLINE void xyz_complete(xyz_engine_t *engine, xyz_done_t *done, xyz_status_t status)
{
    done->status = status;
    xyz_queue_push(&engine->completions, &done->node);
}

static inline void xyz_schedule(xyz_engine_t *engine, xyz_chore_t *chore)
{
    if (!chore->is_queued) {
        chore->is_queued = true;
        xyz_queue_push(&engine->chores, &chore->node);
    }
}

/* Each takes the topic of a message, and its strings. The first ends the job. */
#define XYZ_FAIL(engine, topic, ...) \
    xyz_fail(engine, &(xyz_problem_t){XYZ_FATAL, topic, {__VA_ARGS__}, NULL, NULL})
#define XYZ_TELL(engine, severity, topic, ...) \
    (engine)->host.tell((engine)->host.context, \
                        &(xyz_problem_t){severity, topic, {__VA_ARGS__}, NULL, NULL})
XYZ_NORETURN void xyz_fail(const xyz_engine_t *engine, const xyz_problem_t *problem);
XYZ_NORETURN void xyz_fail_no_memory(const xyz_engine_t *engine);

/* These end the job when memory runs out. */
void *xyz_alloc(const xyz_engine_t *engine, size_t size);
void *xyz_alloc_zeros(const xyz_engine_t *engine, size_t size);
xyz_id_t xyz_id_add(xyz_engine_t *engine, xyz_id_type_t type, void *object);

#endif
