/* One rank's engine: its transports, its lock and its progress.
 *
 * Unless a header says otherwise, callers hold the engine's lock. Code of the host's that may call
 * back in never runs under it: completions are deferred until xyz_unlock. */
#ifndef XYZ_CORE_ENGINE_H
#define XYZ_CORE_ENGINE_H

#include "engine/base/ids.h"
#include "engine/base/map.h"
#include "engine/base/queue.h"
#include "engine/core/config.h"
#include "engine/core/host.h"
#include "engine/observe/counters.h"

#include <stdatomic.h>
#include <stdio.h>

typedef struct xyz_engine xyz_engine_t;
typedef struct xyz_peer xyz_peer_t;
struct xyz_region;

/* Takes one message. The data is 8-byte aligned and valid until the handler returns. A handler may
 * drop the lock for a while: no other message is delivered meanwhile. */
typedef void (*xyz_handler_t)(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);

/* A completion, to be run outside the lock. */
typedef struct xyz_done {
    xyz_node_t node;
    void (*run)(struct xyz_done *done);
} xyz_done_t;

/* A way to reach peers. Each transport's state begins with this. */
typedef struct xyz_transport {
    /* Gives the peer its lane and mover, or returns false. */
    bool (*reach)(struct xyz_transport *self, xyz_peer_t *peer, const xyz_address_t *address);
    unsigned (*poll)(struct xyz_transport *self);
    /* Whether the peer needs nothing more of us to get all that was sent to it this way. */
    bool (*flushed)(struct xyz_transport *self, xyz_peer_t *peer);
    /* Whether nothing would be lost by closing now. */
    bool (*drained)(struct xyz_transport *self);
    void (*close)(struct xyz_transport *self);
    /* Before a sleep: has whatever arrives wake the engine. Returns the most
     * microseconds that the sleep may last. */
    unsigned (*arm)(struct xyz_transport *self);
    /* For shared memory: slow checks that its poll has no time for. */
    void (*idle)(struct xyz_transport *self);
    /* One line on a peer's lane, if it is this transport's. */
    void (*describe)(struct xyz_transport *self, const xyz_peer_t *peer, FILE *out);
    /* For networks: put keys in a region's handle if that is cheap, and take them back. */
    void (*pin_region)(struct xyz_transport *self, struct xyz_region *region,
                       const xyz_peer_t *user);
    void (*unpin_region)(struct xyz_transport *self, struct xyz_region *region);
} xyz_transport_t;

/* How many peers were given a transport for one reason; with none, why it is not on offer. */
typedef struct {
    const char *what;
    const char *reason;
    uint64_t peers;
} xyz_choice_t;

struct xyz_engine {
    atomic_bool locked;
    bool polling;           /* some thread is delivering messages */
    atomic_bool completing; /* a hint that a completion is running, and may be our caller */
    xyz_queue_t completions;
    xyz_queue_t waiting_peers; /* those with work queued behind a full lane */
    xyz_queue_t to_self;
    size_t to_self_bytes;
    xyz_transport_t *shm;
    xyz_transport_t *verbs;
    struct xyz_tagged *tagged;
    struct xyz_trace *trace; /* NULL unless tracing */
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
    xyz_choice_t choices[24];
};

/* These three take the lock themselves, where they need it. */
xyz_engine_t *xyz_engine_create(const xyz_host_t *host, const xyz_config_t *config);
void xyz_engine_destroy(xyz_engine_t *engine);
unsigned xyz_engine_progress(xyz_engine_t *engine);

/* Call it now and then, unlocked, while progress finds nothing to do. It offers the CPU to others.
 */
void xyz_engine_idle(xyz_engine_t *engine);

/* Progress until one peer has all that was sent to it, or until all have and the engine may be
 * destroyed. Call them unlocked. */
void xyz_engine_flush(xyz_engine_t *engine, xyz_name_t name);
void xyz_engine_drain(xyz_engine_t *engine);

void xyz_lock_contended(xyz_engine_t *engine);

XYZ_INLINE bool xyz_try_lock(xyz_engine_t *engine)
{
    return !*engine->host.threads ||
           !atomic_exchange_explicit(&engine->locked, true, memory_order_acquire);
}

XYZ_INLINE void xyz_lock(xyz_engine_t *engine)
{
    if (XYZ_UNLIKELY(!xyz_try_lock(engine))) {
        xyz_lock_contended(engine);
    }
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
        atomic_store_explicit(&engine->locked, false, memory_order_release);
    }
}

XYZ_INLINE void xyz_complete(xyz_engine_t *engine, xyz_done_t *done)
{
    xyz_queue_push(&engine->completions, &done->node);
}

/* Ends the job with a topic of the help file; the other arguments are its strings. */
#define XYZ_FAIL(engine, topic, ...) \
    xyz_fail(engine, topic, (const char *const[XYZ_FAIL_ARGUMENTS]){__VA_ARGS__})
XYZ_NORETURN void xyz_fail(const xyz_engine_t *engine, const char *topic,
                           const char *const arguments[XYZ_FAIL_ARGUMENTS]);
XYZ_NORETURN void xyz_fail_no_memory(const xyz_engine_t *engine);

#define XYZ_WARN(engine, topic, ...) \
    (engine)->host.warn((engine)->host.context, topic, \
                        (const char *const[XYZ_FAIL_ARGUMENTS]){__VA_ARGS__})

/* For the report. Both texts are constants. */
void xyz_note_choice(xyz_engine_t *engine, const char *what, const char *reason, unsigned peers);

/* These end the job when memory runs out. */
void *xyz_alloc(const xyz_engine_t *engine, size_t size);
void *xyz_alloc_zeros(const xyz_engine_t *engine, size_t size);
xyz_id_t xyz_id_add(xyz_engine_t *engine, xyz_id_type_t type, void *object);

#endif
