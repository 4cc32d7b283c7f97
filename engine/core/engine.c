#include "engine/core/engine.h"

#include <sched.h>
#include <stdlib.h>

#define SPINS_BEFORE_YIELD 1000

void xyz_fail(const xyz_engine_t *engine, const xyz_problem_t *problem)
{
    assert(problem->severity == XYZ_FATAL);
    engine->host.tell(engine->host.context, problem);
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

void xyz_engine_add(xyz_engine_t *engine, xyz_part_id_t id, xyz_part_t *part,
                    const xyz_handler_t *handlers, size_t count)
{
    assert(engine->parts[id] == NULL && count <= XYZ_KINDS_PER_PART);
    xyz_part_t **last = &engine->first_part;
    xyz_part_t **last_polled = &engine->first_polled;
    for (; *last != NULL; last = &(*last)->next) {
        last_polled = (*last)->poll != NULL ? &(*last)->next_polled : last_polled;
    }
    part->engine = engine;
    part->next = part->next_polled = NULL;
    engine->parts[id] = *last = part;
    *last_polled = part->poll != NULL ? part : NULL;
    for (size_t i = 0; i < count; i++) {
        if (handlers[i] != NULL) {
            engine->handlers[XYZ_FIRST_KIND(id) + i] = handlers[i];
        }
    }
}

void xyz_part_free(xyz_part_t *part)
{
    free(part);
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
    assert(!engine->is_serving);
    while (engine->completions.first != NULL && !engine->polling) {
        xyz_done_t *done = XYZ_OWNER(xyz_queue_pop(&engine->completions), xyz_done_t, node);
        bool more = engine->completions.first != NULL;
        atomic_store_explicit(&engine->completing, true, memory_order_relaxed);
        xyz_unlock_only(engine);
        done->run(done);
        atomic_store_explicit(&engine->completing, false, memory_order_relaxed);
        if (!more) {
            return;
        }
        xyz_lock(engine);
    }
    xyz_unlock_only(engine);
}
