/* Finding a window's ranks, and waiting for them. */
#include "osc_xyz.h"

/* So many turns poll only xyz, which spares a quick answer the cost of Open MPI's loop. */
#define EARLY_TURNS 256

xyz_rma_target_t *mca_osc_xyz_find_target(mca_osc_xyz_module_t *module, int rank)
{
    xyz_engine_t *engine = module->rma.engine;
    xyz_rma_target_t *target = xyz_map_get(&module->rma.targets, (uint64_t)rank);
    if (target == NULL) {
        xyz_unlock_only(engine);
        xyz_name_t name = mca_common_xyz_name(&ompi_group_peer_lookup(module->group, rank)->super);
        xyz_lock(engine);
        target = xyz_rma_target_add(&module->rma, (uint32_t)rank, xyz_peer_require(engine, name));
    }
    return module->last_target = target;
}

void mca_osc_xyz_wait(xyz_engine_t *engine, unsigned *turns)
{
    xyz_unlock(engine);
    if (*turns < EARLY_TURNS && !engine->host.crowded) {
        ++*turns;
        xyz_engine_progress(engine);
    } else {
        opal_progress();
    }
    xyz_lock(engine);
}

void mca_osc_xyz_wait_for(xyz_rma_target_t *target, unsigned *turns)
{
    xyz_peer_await(target->peer);
    mca_osc_xyz_wait(target->window->engine, turns);
    xyz_peer_answered(target->peer);
}
