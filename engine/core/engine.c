#include "engine/core/engine.h"

#include "engine/base/system.h"
#include "engine/core/atomic.h"
#include "engine/core/copy.h"
#include "engine/core/self.h"
#include "engine/observe/trace.h"
#include "engine/protocol/tagged/tagged.h"
#include "engine/transport/shm/shm.h"
#include "engine/transport/verbs/verbs.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#define SPINS_BEFORE_YIELD 1000

void xyz_fail(const xyz_engine_t *engine, const char *topic,
              const char *const arguments[XYZ_FAIL_ARGUMENTS])
{
    engine->host.fail(engine->host.context, topic, arguments);
    abort();
}

void xyz_fail_no_memory(const xyz_engine_t *engine)
{
    XYZ_FAIL(engine, "out of memory", engine->host.node_name);
}

void *xyz_alloc(const xyz_engine_t *engine, size_t size)
{
    void *memory = malloc(size);
    if (memory == NULL) {
        xyz_fail_no_memory(engine);
    }
    return memory;
}

void *xyz_alloc_zeros(const xyz_engine_t *engine, size_t size)
{
    return memset(xyz_alloc(engine, size), 0, size);
}

xyz_id_t xyz_id_add(xyz_engine_t *engine, xyz_id_type_t type, void *object)
{
    xyz_id_t id = xyz_ids_add(&engine->ids, type, object);
    if (id == 0) {
        xyz_fail_no_memory(engine);
    }
    return id;
}

void xyz_note_choice(xyz_engine_t *engine, const char *what, const char *reason, unsigned peers)
{
    for (size_t i = 0; i < XYZ_COUNT(engine->choices); i++) {
        xyz_choice_t *choice = &engine->choices[i];
        if (choice->what == NULL ||
            (strcmp(choice->what, what) == 0 && strcmp(choice->reason, reason) == 0)) {
            *choice = (xyz_choice_t){what, reason, choice->peers + peers};
            return;
        }
    }
}

void xyz_lock_contended(xyz_engine_t *engine)
{
    for (unsigned spins = 1;; spins++) {
        if (!atomic_load_explicit(&engine->locked, memory_order_relaxed) && xyz_try_lock(engine)) {
            return;
        }
        if (spins % SPINS_BEFORE_YIELD == 0) {
            sched_yield(); /* the holder may be waiting for this CPU */
        }
    }
}

XYZ_NOINLINE void xyz_complete_and_unlock(xyz_engine_t *engine)
{
    while (engine->completions.first != NULL && !engine->polling) {
        xyz_done_t *done = XYZ_OWNER(xyz_queue_pop(&engine->completions), xyz_done_t, node);
        bool more = engine->completions.first != NULL;
        atomic_store_explicit(&engine->completing, true, memory_order_relaxed);
        atomic_store_explicit(&engine->locked, false, memory_order_release);
        done->run(done);
        atomic_store_explicit(&engine->completing, false, memory_order_relaxed);
        if (!more) {
            return;
        }
        xyz_lock(engine);
    }
    atomic_store_explicit(&engine->locked, false, memory_order_release);
}

static void refuse_message(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    (void)data;
    (void)length;
    xyz_peer_fail_packet(peer, "a kind of message that this rank does not use");
}

static void open_transports(xyz_engine_t *engine)
{
    const xyz_config_t *config = &engine->config;
    xyz_address_t *address = &engine->address;
    unsigned allowed = config->transports != 0 ? config->transports : ~0U;

    if (allowed & XYZ_TRANSPORT_SHM) {
        engine->shm = xyz_shm_open(engine);
    }
    if (allowed & XYZ_TRANSPORTS_VERBS) {
        engine->verbs = xyz_verbs_open(engine);
    } else {
        snprintf(address->port_text, sizeof(address->port_text),
                 "RDMA is not in the transports parameter");
    }
    if (engine->verbs == NULL && (config->transports & XYZ_TRANSPORTS_VERBS)) {
        char named[XYZ_TRANSPORTS_TEXT];
        xyz_transports_text(config->transports & XYZ_TRANSPORTS_VERBS, named);
        XYZ_FAIL(engine, "no port", "transports", named, address->host, address->port_text);
    }
    if (engine->verbs == NULL && (config->rendezvous == XYZ_RENDEZVOUS_USER ||
                                  config->rendezvous == XYZ_RENDEZVOUS_KERNEL)) {
        XYZ_FAIL(engine, "no port", "rendezvous",
                 config->rendezvous == XYZ_RENDEZVOUS_USER ? "user" : "kernel", address->host,
                 address->port_text);
    }
}

xyz_engine_t *xyz_engine_create(const xyz_host_t *host, const xyz_config_t *config)
{
    xyz_engine_t initial = {.host = *host, .config = *config};
    xyz_engine_t *engine = memcpy(xyz_alloc(&initial, sizeof(initial)), &initial, sizeof(initial));

    engine->address.wire_version = XYZ_WIRE_VERSION;
    engine->address.node = xyz_node_id(host->node_name);
    snprintf(engine->address.host, sizeof(engine->address.host), "%s", host->node_name);
    for (size_t kind = 0; kind < XYZ_KINDS; kind++) {
        engine->handlers[kind] = refuse_message;
    }
    engine->address.sleeps = config->sleeps;
    engine->wake_word = &engine->own_wake_word;
    xyz_trace_open(engine);
    xyz_copy_open(engine);
    xyz_atomic_open(engine);
    open_transports(engine);
    return engine;
}

XYZ_NOINLINE unsigned xyz_engine_progress(xyz_engine_t *engine)
{
    unsigned events = 0;
    if (!xyz_try_lock(engine)) {
        return 0;
    }
    if (XYZ_LIKELY(!engine->polling)) {
        engine->polling = true;
        if (engine->shm != NULL) {
            events += engine->shm->poll(engine->shm);
        }
        if (engine->verbs != NULL) {
            events += engine->verbs->poll(engine->verbs);
        }
        if (XYZ_UNLIKELY(engine->to_self.first != NULL)) {
            events += xyz_self_poll(engine);
        }
        if (XYZ_UNLIKELY(engine->waiting_peers.first != NULL)) {
            events += xyz_lanes_resume(engine);
        }
        engine->polling = false;
    }
    if (engine->completions.first != NULL) {
        xyz_complete_and_unlock(engine);
        return events + 1;
    }
    atomic_store_explicit(&engine->locked, false, memory_order_release);
    return events;
}

void xyz_engine_idle(xyz_engine_t *engine)
{
    if (xyz_try_lock(engine)) {
        if (engine->shm != NULL) {
            engine->shm->idle(engine->shm);
        }
        if (engine->tagged != NULL) {
            xyz_tagged_idle(engine);
        }
        xyz_unlock(engine);
    }
    if (!engine->host.keeps_cpu) {
        sched_yield();
    }
}

static void wait_until(xyz_engine_t *engine, bool (*is_done)(xyz_engine_t *, xyz_name_t),
                       xyz_name_t name)
{
    for (;;) {
        xyz_lock(engine);
        bool done = is_done(engine, name);
        xyz_unlock(engine);
        if (done) {
            return;
        }
        if (xyz_engine_progress(engine) == 0) {
            xyz_engine_idle(engine);
        }
    }
}

static bool is_flushed(xyz_engine_t *engine, xyz_name_t name)
{
    xyz_peer_t *peer = xyz_map_get(&engine->peers, name);
    if (peer == NULL) {
        return true;
    }
    if (xyz_peer_is_self(peer)) { /* a thread that is polling may hold undelivered messages */
        return !xyz_lane_has_work(peer) && engine->to_self.first == NULL && !engine->polling;
    }
    peer->is_released = true;
    bool shm = engine->shm == NULL || engine->shm->flushed(engine->shm, peer);
    bool verbs = engine->verbs == NULL || engine->verbs->flushed(engine->verbs, peer);
    return shm && verbs;
}

static bool is_drained(xyz_engine_t *engine, xyz_name_t unused)
{
    (void)unused;
    bool shm = engine->shm == NULL || engine->shm->drained(engine->shm);
    bool verbs = engine->verbs == NULL || engine->verbs->drained(engine->verbs);
    return shm && verbs;
}

void xyz_engine_flush(xyz_engine_t *engine, xyz_name_t name)
{
    wait_until(engine, is_flushed, name);
}

void xyz_engine_drain(xyz_engine_t *engine)
{
    wait_until(engine, is_drained, 0);
}

void xyz_engine_destroy(xyz_engine_t *engine)
{
    xyz_trace_close(engine);
    xyz_lanes_discard(engine);
    if (engine->tagged != NULL) {
        xyz_tagged_close(engine);
    }
    if (engine->verbs != NULL) {
        engine->verbs->close(engine->verbs);
    }
    if (engine->shm != NULL) {
        engine->shm->close(engine->shm);
    }
    xyz_self_close(engine);
    xyz_map_clear(&engine->peers);
    xyz_ids_clear(&engine->ids);
    free(engine);
}
