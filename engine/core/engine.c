#include "engine/core/engine.h"

#include <linux/membarrier.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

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
    part->id = id;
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

/* The helper is most likely on this very CPU. It leaves as soon as it sees `locked`. */
XYZ_RARE void xyz_wait_for_helper(xyz_engine_t *engine)
{
    while (atomic_load(&engine->helper_wants)) {
        sched_yield();
    }
}

bool xyz_helper_try_lock(xyz_engine_t *engine)
{
    if (atomic_load(&engine->locked)) {
        return false;
    }
    atomic_store(&engine->helper_wants, true);
    syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
    if (atomic_load(&engine->locked)) {
        atomic_store(&engine->helper_wants, false);
        return false;
    }
    engine->is_serving = true;
    return true;
}

void xyz_helper_unlock(xyz_engine_t *engine)
{
    engine->is_serving = false;
    atomic_store(&engine->helper_wants, false);
}

bool xyz_lock_pause(xyz_engine_t *engine)
{
    bool is_helper = engine->is_serving;
    if (is_helper) {
        engine->helper_is_away = true;
        xyz_helper_unlock(engine);
    } else {
        xyz_unlock_only(engine);
    }
    return is_helper;
}

void xyz_lock_resume(xyz_engine_t *engine, bool is_helper)
{
    if (!is_helper) {
        xyz_lock(engine);
        return;
    }
    while (!xyz_helper_try_lock(engine)) {
        sched_yield();
    }
    engine->helper_is_away = false;
}

void xyz_run_errands(xyz_engine_t *engine)
{
    assert(!engine->is_serving);
    while (engine->errands.first != NULL) {
        xyz_errand_t *errand = (xyz_errand_t *)xyz_queue_pop(&engine->errands);
        errand->run(errand, engine);
    }
    engine->errand_bytes = 0;
}

XYZ_NOINLINE void xyz_complete_and_unlock(xyz_engine_t *engine)
{
    assert(!engine->is_serving);
    while (engine->completions.first != NULL && !engine->polling) {
        if (XYZ_UNLIKELY(engine->errands.first != NULL)) {
            xyz_run_errands(engine);
        }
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
