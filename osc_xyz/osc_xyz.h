/* osc/xyz: MPI's windows, epochs and datatypes, over the engine's one-sided protocol. */
#ifndef OSC_XYZ_H
#define OSC_XYZ_H

#include "common_xyz/compat/ompi.h"

#include "common_xyz/common_xyz.h"
#include "ompi/mca/osc/osc.h"
#include "ompi/op/op.h"
#include "ompi/win/win.h"

typedef struct {
    void *start;
    size_t length;
} mca_osc_xyz_mapping_t;

/* All of it is under the engine's lock. */
typedef struct {
    ompi_osc_base_module_t super;
    xyz_rma_window_t rma;
    ompi_group_t *group;
    xyz_rma_target_t *last_target;
    uint32_t common_unit; /* or 0, if the ranks' differ */
    size_t least_size;    /* of all ranks */

    bool is_fenced; /* a fence has opened an epoch, if an access follows */
    bool has_fenced_access;
    bool is_all_locked;
    bool is_all_unchecked;
    size_t locks;
    xyz_rma_target_t *last_locked; /* if it may not have its lock yet */
    pthread_t last_locker;
    size_t empty_attachments;
    ompi_group_t *started; /* or NULL */
    ompi_group_t *posted;
    uint32_t barriers;
    unsigned quick_calls; /* that have needed no progress */

    mca_osc_xyz_mapping_t *mappings; /* of an allocated window: its own first */
    size_t mapping_count;
    xyz_rma_turns_t own_turns;
} mca_osc_xyz_module_t;

OMPI_DECLSPEC extern ompi_osc_base_component_t mca_osc_xyz_component;

#pragma GCC visibility push(hidden)

extern bool mca_osc_xyz_has_gpu;

static inline mca_osc_xyz_module_t *mca_osc_xyz_module(const ompi_win_t *win)
{
    return (mca_osc_xyz_module_t *)win->w_osc_module;
}

/* osc_xyz_module.c */
int mca_osc_xyz_open(ompi_win_t *win, void **base, size_t size, mca_common_xyz_unit_t unit,
                     ompi_communicator_t *comm, opal_info_t *info, int flavor, int *model);
void mca_osc_xyz_keep_hint(ompi_win_t *win, char *key, char *otherwise);

/* workarounds/sm_hint.c */
void mca_osc_xyz_keep_shared_hint(ompi_win_t *win);

/* osc_xyz_peers.c. Each lets go of the lock. */
xyz_rma_target_t *mca_osc_xyz_find_target(mca_osc_xyz_module_t *module, int rank);

/* One turn of a wait; `turns` starts at 0. */
void mca_osc_xyz_wait(xyz_engine_t *engine, unsigned *turns);

/* The same, for room on the target's lane or for its answer. */
void mca_osc_xyz_wait_for(xyz_rma_target_t *target, unsigned *turns);

XYZ_INLINE xyz_rma_target_t *mca_osc_xyz_target(mca_osc_xyz_module_t *module, int rank)
{
    xyz_rma_target_t *last = module->last_target;
    return XYZ_LIKELY(last->rank == (uint64_t)rank) ? last : mca_osc_xyz_find_target(module, rank);
}

/* osc_xyz_mapping.c. Collective, and unlocked. The first leaves *base NULL if memory has run out.
 */
int mca_osc_xyz_allocate(mca_osc_xyz_module_t *module, size_t size, ompi_communicator_t *comm,
                         void **base);
void mca_osc_xyz_unmap(mca_osc_xyz_module_t *module);

/* osc_xyz_epochs.c. The first two are called locked. */
int mca_osc_xyz_flush_all(mca_osc_xyz_module_t *module, xyz_rma_flush_t how);
void mca_osc_xyz_barrier(mca_osc_xyz_module_t *module);
void mca_osc_xyz_open_epochs(ompi_osc_base_module_t *module);

/* osc_xyz_access.c */
void mca_osc_xyz_open_accesses(ompi_osc_base_module_t *module);

/* osc_xyz_reduce.c. False if the operation does not suit the datatype. */
bool mca_osc_xyz_describe_update(xyz_rma_action_t *action, const ompi_op_t *op,
                                 ompi_datatype_t *type);
bool mca_osc_xyz_reduce(xyz_rma_action_t action, const void *from, void *into, size_t count);

#pragma GCC visibility pop

#endif
