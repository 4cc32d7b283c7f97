/* Synchronization: fences, post and start, locks and flushes. */
#include "osc_xyz.h"

/* A program may spin on calls that need no progress, and others may need its progress meanwhile. */
#define QUICK_CALLS_PER_PROGRESS 256

/* Defines an MPI call that runs its body under the engine's lock. */
#define LOCKED(win, call) \
    mca_osc_xyz_module_t *module = mca_osc_xyz_module(win); \
    xyz_lock(module->rma.engine); \
    return leave(module, call)

XYZ_INLINE int leave(mca_osc_xyz_module_t *module, int error)
{
    bool is_due = ++module->quick_calls % QUICK_CALLS_PER_PROGRESS == 0;
    xyz_unlock(module->rma.engine);
    if (XYZ_UNLIKELY(is_due)) {
        opal_progress();
    }
    return error;
}

XYZ_INLINE void start_flush(xyz_rma_target_t *target, xyz_rma_flush_t how)
{
    for (unsigned turns = 0; !xyz_rma_flush(target, how);) {
        mca_osc_xyz_wait_for(target, &turns);
    }
}

XYZ_INLINE int finish_flush(xyz_rma_target_t *target, xyz_rma_flush_t how)
{
    uint64_t asked = how != XYZ_RMA_LOCALLY || target->result_bytes != 0 ? target->asked : 0;
    for (unsigned turns = 0; target->answered < asked || target->accesses != 0;) {
        if (XYZ_UNLIKELY(target->batch_results !=
                         0)) { /* another thread's, which may be among those */
            xyz_rma_flush(target, XYZ_RMA_LOCALLY);
        }
        mca_osc_xyz_wait(target->window->engine, &turns);
    }
    if (XYZ_UNLIKELY(target->has_strayed)) {
        target->has_strayed = false;
        return MPI_ERR_RMA_RANGE;
    }
    return XYZ_LIKELY(!target->peer->has_ended) ? MPI_SUCCESS : MCA_COMMON_XYZ_ERR_DEAD_RANK;
}

static int flush(xyz_rma_target_t *target, xyz_rma_flush_t how)
{
    start_flush(target, how);
    return finish_flush(target, how);
}

/* Other threads may change the list of busy targets during a wait, so this works on a copy. */
int mca_osc_xyz_flush_all(mca_osc_xyz_module_t *module, xyz_rma_flush_t how)
{
    xyz_rma_target_t *few[16];
    xyz_queue_t *busy = &module->rma.busy;
    size_t count = xyz_queue_length(busy);
    xyz_rma_target_t **targets =
        count <= XYZ_COUNT(few) ? few
                                : xyz_alloc(module->rma.engine, count * sizeof(xyz_rma_target_t *));
    int error = MPI_SUCCESS;
    xyz_node_t *node = busy->first;
    for (size_t i = 0; i < count; i++, node = node->next) {
        targets[i] = XYZ_OWNER(node, xyz_rma_target_t, busy);
    }
    for (size_t i = 0; i < count; i++) {
        start_flush(targets[i], how);
    }
    for (size_t i = 0; i < count; i++) {
        int own = finish_flush(targets[i], how);
        error = error != MPI_SUCCESS ? error : own;
    }
    if (targets != few) {
        free(targets);
    }
    for (xyz_queue_t all = xyz_queue_take(busy); all.first != NULL;) {
        xyz_rma_target_t *target = XYZ_OWNER(xyz_queue_pop(&all), xyz_rma_target_t, busy);
        target->is_busy = false;
        if (!xyz_rma_is_idle(target)) {
            xyz_rma_make_busy(target);
        }
    }
    if (module->rma.is_mapped) {
        atomic_thread_fence(memory_order_seq_cst);
    }
    return error;
}

/* By dissemination, so that a window needs no communicator of its own. */
void mca_osc_xyz_barrier(mca_osc_xyz_module_t *module)
{
    uint64_t ranks = (uint64_t)ompi_group_size(module->group);
    uint32_t passed = module->barriers++;
    for (uint32_t round = 0; (uint64_t)1 << round < ranks; round++) {
        int next = (int)((module->rma.rank + ((uint64_t)1 << round)) % ranks);
        xyz_rma_send_arrival(mca_osc_xyz_target(module, next), round);
        for (unsigned turns = 0; module->rma.arrivals[round] == passed;) {
            mca_osc_xyz_wait(module->rma.engine, &turns);
        }
    }
}

static bool is_passive(const mca_osc_xyz_module_t *module)
{
    return module->is_all_locked || module->locks != 0;
}

/* A fence that no access has followed opens no epoch. */
static bool may_begin_epoch(mca_osc_xyz_module_t *module)
{
    module->is_fenced = module->has_fenced_access;
    return !module->is_fenced && module->started == NULL && !module->is_all_locked;
}

static int fence(mca_osc_xyz_module_t *module, int hints)
{
    if (is_passive(module) || module->started != NULL || module->posted != NULL) {
        return MPI_ERR_RMA_SYNC;
    }
    int error = mca_osc_xyz_flush_all(module, XYZ_RMA_REMOTELY);
    mca_osc_xyz_barrier(module);
    module->is_fenced = !(hints & MPI_MODE_NOSUCCEED);
    module->has_fenced_access = false;
    return error;
}

/* Calls `visit` for each rank of the group, unless one is not in the window. */
static int visit_group(mca_osc_xyz_module_t *module, ompi_group_t *group,
                       int (*visit)(xyz_rma_target_t *target))
{
    int count = ompi_group_size(group);
    int *ranks = xyz_alloc(module->rma.engine, 2 * (size_t)count * sizeof(int) + 1);
    int error = MPI_SUCCESS;
    for (int i = 0; i < count; i++) {
        ranks[count + i] = i;
    }
    ompi_group_translate_ranks(group, count, ranks + count, module->group, ranks);
    for (int i = 0; i < count; i++) {
        if (ranks[i] == MPI_UNDEFINED) {
            free(ranks);
            return MPI_ERR_GROUP;
        }
    }
    for (int i = 0; i < count; i++) {
        int own = visit(mca_osc_xyz_target(module, ranks[i]));
        error = error != MPI_SUCCESS ? error : own;
    }
    free(ranks);
    return error;
}

static int open_target(xyz_rma_target_t *target)
{
    target->is_open = true;
    return MPI_SUCCESS;
}

static int await_post(xyz_rma_target_t *target)
{
    for (unsigned turns = 0; target->posts == 0;) {
        if (target->peer->has_ended) {
            return MCA_COMMON_XYZ_ERR_DEAD_RANK;
        }
        mca_osc_xyz_wait(target->window->engine, &turns);
    }
    target->posts--;
    return open_target(target);
}

static int start(mca_osc_xyz_module_t *module, ompi_group_t *group, int hints)
{
    if (!may_begin_epoch(module) || module->locks != 0) {
        return MPI_ERR_RMA_SYNC;
    }
    int error = visit_group(module, group, hints & MPI_MODE_NOCHECK ? open_target : await_post);
    if (error == MPI_SUCCESS) {
        OBJ_RETAIN(group);
        module->started = group;
    }
    return error;
}

static int send_complete(xyz_rma_target_t *target)
{
    start_flush(target, XYZ_RMA_COMPLETE);
    xyz_rma_make_busy(target);
    target->is_open = false;
    return MPI_SUCCESS;
}

static int complete(mca_osc_xyz_module_t *module)
{
    ompi_group_t *group = module->started;
    if (group == NULL) {
        return MPI_ERR_RMA_SYNC;
    }
    visit_group(module, group, send_complete);
    module->started = NULL;
    OBJ_RELEASE(group);
    return mca_osc_xyz_flush_all(module,
                                 module->rma.is_dynamic ? XYZ_RMA_REMOTELY : XYZ_RMA_LOCALLY);
}

static int send_post(xyz_rma_target_t *origin)
{
    xyz_rma_send_post(origin);
    return MPI_SUCCESS;
}

static int post(mca_osc_xyz_module_t *module, ompi_group_t *group, int hints)
{
    if (module->posted != NULL) {
        return MPI_ERR_RMA_SYNC;
    }
    int error = hints & MPI_MODE_NOCHECK ? MPI_SUCCESS : visit_group(module, group, send_post);
    if (error == MPI_SUCCESS) {
        OBJ_RETAIN(group);
        module->posted = group;
    }
    return error;
}

/* With a flag, it only tests. */
static int await_completes(mca_osc_xyz_module_t *module, int *flag)
{
    ompi_group_t *group = module->posted;
    if (group == NULL) {
        return MPI_ERR_RMA_SYNC;
    }
    uint32_t origins = (uint32_t)ompi_group_size(group);
    for (unsigned turns = flag != NULL ? UINT_MAX : 0; module->rma.completes < origins;) {
        mca_osc_xyz_wait(module->rma.engine, &turns);
        if (flag != NULL && module->rma.completes < origins) {
            *flag = false;
            return MPI_SUCCESS;
        }
    }
    if (flag != NULL) {
        *flag = true;
    }
    module->rma.completes -= origins;
    module->posted = NULL;
    OBJ_RELEASE(group);
    return MPI_SUCCESS;
}

static void acquire(xyz_rma_target_t *target)
{
    for (unsigned turns = 0; !xyz_rma_acquire(target) && !target->peer->has_ended;) {
        mca_osc_xyz_wait_for(target, &turns);
    }
}

/* The program may use its own window's memory as soon as it has the lock. Other locks wait for
 * their first access, or for the thread's next lock: programs avoid deadlock by the order of their
 * locks. */
static void lock_target(mca_osc_xyz_module_t *module, xyz_rma_target_t *target, xyz_rma_mode_t mode)
{
    if (module->last_locked != NULL && pthread_equal(module->last_locker, pthread_self())) {
        acquire(module->last_locked);
    }
    xyz_rma_lock(target, mode);
    module->last_locked = target->turns == NULL ? target : NULL;
    module->last_locker = pthread_self();
    if (target->turns != NULL) {
        acquire(target);
    }
}

static int lock(mca_osc_xyz_module_t *module, int type, int rank, int hints)
{
    xyz_rma_target_t *target = mca_osc_xyz_target(module, rank);
    if (!may_begin_epoch(module) || target->is_open) {
        return MPI_ERR_RMA_SYNC;
    }
    target->is_open = true;
    module->locks++;
    if (!(hints & MPI_MODE_NOCHECK)) {
        lock_target(module, target, type == MPI_LOCK_EXCLUSIVE ? XYZ_EXCLUSIVE : XYZ_SHARED);
    }
    return MPI_SUCCESS;
}

static int unlock(mca_osc_xyz_module_t *module, int rank)
{
    xyz_rma_target_t *target = mca_osc_xyz_target(module, rank);
    if (module->locks == 0 || !target->is_open) {
        return MPI_ERR_RMA_SYNC;
    }
    int error = flush(target, XYZ_RMA_UNLOCK);
    target->is_open = false;
    module->last_locked = module->last_locked != target ? module->last_locked : NULL;
    module->locks--;
    return error;
}

/* Other ranks are locked when they are first accessed. */
static int lock_all(mca_osc_xyz_module_t *module, int hints)
{
    if (!may_begin_epoch(module) || module->locks != 0) {
        return MPI_ERR_RMA_SYNC;
    }
    module->is_all_locked = true;
    module->is_all_unchecked = hints & MPI_MODE_NOCHECK;
    if (!module->is_all_unchecked) {
        lock_target(module, mca_osc_xyz_target(module, (int)module->rma.rank), XYZ_SHARED);
    }
    return MPI_SUCCESS;
}

static int unlock_all(mca_osc_xyz_module_t *module)
{
    if (!module->is_all_locked) {
        return MPI_ERR_RMA_SYNC;
    }
    module->is_all_locked = false;
    return mca_osc_xyz_flush_all(module, XYZ_RMA_UNLOCK);
}

/* Programs take a flush as proof that they have the lock, though it has nothing to complete. */
XYZ_INLINE int flush_one(mca_osc_xyz_module_t *module, int rank, xyz_rma_flush_t how)
{
    if (rank < 0 || rank >= ompi_group_size(module->group)) {
        return rank == MPI_PROC_NULL ? MPI_SUCCESS : MPI_ERR_RANK;
    }
    xyz_rma_target_t *target = mca_osc_xyz_target(module, rank);
    if (!module->is_all_locked && (module->locks == 0 || !target->is_open)) {
        return MPI_ERR_RMA_SYNC;
    }
    if (XYZ_FAST_PATHS && target->turns != NULL && target->accesses == 0 && !target->has_strayed &&
        target->lock != XYZ_LOCK_WANTED) {
        atomic_thread_fence(memory_order_seq_cst);
        return MPI_SUCCESS;
    }
    if (how == XYZ_RMA_REMOTELY && target->lock == XYZ_LOCK_WANTED && target->batch_length == 0) {
        acquire(target);
    }
    start_flush(target, how);
    return finish_flush(target, how);
}

static int flush_every(mca_osc_xyz_module_t *module, xyz_rma_flush_t how)
{
    return is_passive(module) ? mca_osc_xyz_flush_all(module, how) : MPI_ERR_RMA_SYNC;
}

// clang-format off
static int osc_fence(int hints, ompi_win_t *win) { LOCKED(win, fence(module, hints)); }
static int osc_start(ompi_group_t *group, int hints, ompi_win_t *win) { LOCKED(win, start(module, group, hints)); }
static int osc_complete(ompi_win_t *win) { LOCKED(win, complete(module)); }
static int osc_post(ompi_group_t *group, int hints, ompi_win_t *win) { LOCKED(win, post(module, group, hints)); }
static int osc_wait(ompi_win_t *win) { LOCKED(win, await_completes(module, NULL)); }
static int osc_test(ompi_win_t *win, int *flag) { LOCKED(win, await_completes(module, flag)); }
static int osc_lock(int type, int rank, int hints, ompi_win_t *win) { LOCKED(win, lock(module, type, rank, hints)); }
static int osc_unlock(int rank, ompi_win_t *win) { LOCKED(win, unlock(module, rank)); }
static int osc_lock_all(int hints, ompi_win_t *win) { LOCKED(win, lock_all(module, hints)); }
static int osc_unlock_all(ompi_win_t *win) { LOCKED(win, unlock_all(module)); }
static int osc_flush(int rank, ompi_win_t *win) { LOCKED(win, flush_one(module, rank, XYZ_RMA_REMOTELY)); }
static int osc_flush_local(int rank, ompi_win_t *win) { LOCKED(win, flush_one(module, rank, XYZ_RMA_LOCALLY)); }
static int osc_flush_all(ompi_win_t *win) { LOCKED(win, flush_every(module, XYZ_RMA_REMOTELY)); }
static int osc_flush_local_all(ompi_win_t *win) { LOCKED(win, flush_every(module, XYZ_RMA_LOCALLY)); }
// clang-format on

static int osc_sync(ompi_win_t *win)
{
    (void)win;
    opal_progress();
    atomic_thread_fence(memory_order_seq_cst);
    return MPI_SUCCESS;
}

void mca_osc_xyz_open_epochs(ompi_osc_base_module_t *module)
{
    module->osc_fence = osc_fence;
    module->osc_start = osc_start;
    module->osc_complete = osc_complete;
    module->osc_post = osc_post;
    module->osc_wait = osc_wait;
    module->osc_test = osc_test;
    module->osc_lock = osc_lock;
    module->osc_unlock = osc_unlock;
    module->osc_lock_all = osc_lock_all;
    module->osc_unlock_all = osc_unlock_all;
    module->osc_sync = osc_sync;
    module->osc_flush = osc_flush;
    module->osc_flush_all = osc_flush_all;
    module->osc_flush_local = osc_flush_local;
    module->osc_flush_local_all = osc_flush_local_all;
}
