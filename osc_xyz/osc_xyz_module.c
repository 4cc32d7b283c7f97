/* A window's beginning and end, and the memory of a dynamic one. */
#include "osc_xyz.h"

static int attach(ompi_win_t *win, void *base, size_t size)
{
    xyz_rma_window_t *rma = &mca_osc_xyz_module(win)->rma;
    if (!rma->is_dynamic) {
        return MPI_ERR_RMA_FLAVOR;
    }
    if (size != 0 && !mca_common_xyz_is_host_address(base)) {
        return MPI_ERR_RMA_ATTACH;
    }
    xyz_lock(rma->engine);
    mca_osc_xyz_module(win)->empty_attachments += size == 0;
    bool is_attached = size == 0 || xyz_rma_attach(rma, base, size);
    xyz_unlock(rma->engine);
    return is_attached ? MPI_SUCCESS : MPI_ERR_RMA_ATTACH;
}

static int detach(ompi_win_t *win, const void *base)
{
    xyz_rma_window_t *rma = &mca_osc_xyz_module(win)->rma;
    if (!rma->is_dynamic) {
        return MPI_ERR_RMA_FLAVOR;
    }
    xyz_lock(rma->engine);
    size_t *empty = &mca_osc_xyz_module(win)->empty_attachments;
    bool is_detached = xyz_rma_detach(rma, base);
    if (!is_detached && *empty != 0) {
        --*empty;
        is_detached = true;
    }
    xyz_unlock(rma->engine);
    return is_detached ? MPI_SUCCESS : MPI_ERR_ARG;
}

static int query_shared(ompi_win_t *win, int rank, size_t *size, mca_common_xyz_unit_t *unit,
                        void *base)
{
    (void)rank, (void)size, (void)unit, (void)base;
    if (mca_osc_xyz_module(win)->rma.is_dynamic) {
        return MPI_ERR_RMA_FLAVOR;
    }
    return MCA_COMMON_XYZ_ERR_NOT_SHARED;
}

static void destroy(mca_osc_xyz_module_t *module)
{
    xyz_lock(module->rma.engine);
    xyz_rma_window_close(&module->rma);
    xyz_unlock(module->rma.engine);
    mca_osc_xyz_unmap(module);
    free(module);
}

/* MPI_Finalize frees the windows that the program has left, when no peer may be there any more.
 * Those stay until the process ends. */
static int free_window(ompi_win_t *win)
{
    mca_osc_xyz_module_t *module = mca_osc_xyz_module(win);
    xyz_engine_t *engine = mca_common_xyz_engine();
    if (engine == NULL || mca_common_xyz_is_finalizing()) {
        return MPI_SUCCESS;
    }
    xyz_lock(engine);
    mca_osc_xyz_flush_all(module, XYZ_RMA_UNLOCK);
    mca_osc_xyz_barrier(module);
    for (unsigned turns = 0; module->rma.chore.is_queued;) {
        mca_osc_xyz_wait(engine, &turns);
    }
    xyz_unlock(engine);
    destroy(module);
    return MPI_SUCCESS;
}

/* Each is the largest of the ranks' values, so the complements give the smallest. */
typedef struct {
    uint64_t key;
    uint64_t unit;
    uint64_t not_unit;
    uint64_t not_size;
} terms_t;

static int agree(terms_t *terms, ompi_communicator_t *comm)
{
    return comm->c_coll->coll_allreduce(MPI_IN_PLACE, terms, sizeof(*terms) / sizeof(uint64_t),
                                        MPI_UINT64_T, MPI_MAX, comm,
                                        comm->c_coll->coll_allreduce_module);
}

static const char *take_hint(opal_infosubscriber_t *object, const char *key, const char *value)
{
    (void)object, (void)key;
    return value;
}

void mca_osc_xyz_keep_hint(ompi_win_t *win, char *key, char *otherwise)
{
    opal_infosubscribe_subscribe(&win->super, key, otherwise,
                                 (opal_key_interest_callback_t *)(void (*)(void))take_hint);
}

/* None changes what xyz does, but MPI_Win_get_info must return them. */
static void keep_hints(ompi_win_t *win)
{
    static char *const hints[][2] = {{"no_locks", "false"},
                                     {"accumulate_ordering", "rar,raw,war,waw"},
                                     {"accumulate_ops", "same_op_no_op"},
                                     {"same_size", "false"},
                                     {"same_disp_unit", "false"}};
    for (size_t i = 0; i < XYZ_COUNT(hints); i++) {
        mca_osc_xyz_keep_hint(win, hints[i][0], hints[i][1]);
    }
}

static void open_own_side(mca_osc_xyz_module_t *module, void *base, size_t size)
{
    xyz_rma_window_t *rma = &module->rma;
    xyz_lock(rma->engine);
    xyz_rma_window_open(rma);
    if (!rma->is_dynamic) {
        xyz_rma_attach(rma, base, size);
    }
    xyz_rma_target_t *self = mca_osc_xyz_find_target(module, (int)rma->rank);
    self->turns = rma->turns;
    self->base = base;
    self->is_known = true;
    self->unit = rma->unit;
    self->region.length = size;
    xyz_unlock(rma->engine);
}

int mca_osc_xyz_open(ompi_win_t *win, void **base, size_t size, mca_common_xyz_unit_t unit,
                     ompi_communicator_t *comm, opal_info_t *info, int flavor, int *model)
{
    (void)info;
    xyz_engine_t *engine = mca_common_xyz_engine();
    terms_t terms = {ompi_comm_rank(comm) == 0 ? xyz_random() : 0, (uint64_t)unit, ~(uint64_t)unit,
                     ~size};
    int error = agree(&terms, comm);
    if (error != OMPI_SUCCESS || terms.unit > UINT32_MAX) {
        return error != OMPI_SUCCESS ? error : MPI_ERR_DISP;
    }
    mca_osc_xyz_module_t *module = aligned_alloc(alignof(mca_osc_xyz_module_t), sizeof(*module));
    if (module == NULL) {
        xyz_fail_no_memory(engine);
    }
    *module =
        (mca_osc_xyz_module_t){.super = {.osc_win_shared_query = query_shared,
                                         .osc_win_attach = attach,
                                         .osc_win_detach = detach,
                                         .osc_free = free_window},
                               .rma = {.key = terms.key,
                                       .engine = engine,
                                       .rank = (uint32_t)ompi_comm_rank(comm),
                                       .unit = (uint32_t)unit,
                                       .is_dynamic = flavor == MPI_WIN_FLAVOR_DYNAMIC,
                                       .reduce = mca_osc_xyz_reduce,
                                       .turns = &module->own_turns},
                               .group = win->w_group,
                               .common_unit = terms.unit == ~terms.not_unit ? (uint32_t)unit : 0,
                               .least_size = ~terms.not_size};
    mca_osc_xyz_has_gpu = mca_common_xyz_has_gpu();
    mca_osc_xyz_open_epochs(&module->super);
    mca_osc_xyz_open_accesses(&module->super);
    if (flavor == MPI_WIN_FLAVOR_ALLOCATE) {
        error = mca_osc_xyz_allocate(module, size, comm, base);
    }
    open_own_side(module, module->rma.is_dynamic ? NULL : *base, error == OMPI_SUCCESS ? size : 0);

    /* This also keeps every rank from using the window before all have opened it. */
    terms = (terms_t){.key = error != OMPI_SUCCESS};
    if ((error = agree(&terms, comm)) != OMPI_SUCCESS || terms.key != 0) {
        destroy(module);
        return error != OMPI_SUCCESS ? error : MPI_ERR_NO_MEM;
    }
    keep_hints(win);
    *model = MPI_WIN_UNIFIED;
    win->w_osc_module = &module->super;
    return OMPI_SUCCESS;
}
