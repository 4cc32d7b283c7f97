/* MPI's puts, gets and accumulates. */
#include "osc_xyz_access.h"
#include "osc_xyz_sum.h"

#define LONGEST_COMPARED 32

typedef mca_common_xyz_count_t amount_t;
typedef mca_osc_xyz_call_t call_t;
typedef mca_osc_xyz_data_t data_t;

XYZ_INLINE char *start_of(const data_t *data)
{
    return data->type != NULL
               ? (char *)((uintptr_t)data->address + (uintptr_t)data->type->super.true_lb)
               : NULL;
}

XYZ_INLINE bool enter_epoch(mca_osc_xyz_module_t *module, xyz_rma_target_t *target)
{
    if (module->is_all_locked && target->lock == XYZ_UNLOCKED && !module->is_all_unchecked) {
        xyz_rma_lock(target, XYZ_GUEST);
    }
    if (module->is_fenced) {
        module->has_fenced_access = true;
        return true;
    }
    return target->is_open || module->is_all_locked;
}

/* As in a send and a receive, the side that takes the data may have room for more. */
XYZ_INLINE bool find_length(const call_t *call, size_t *length)
{
    size_t room = call->count * call->type->super.size;
    size_t given = call->origin.type != NULL ? mca_osc_xyz_length(&call->origin) : room;
    *length = call->result.type != NULL ? room : given;
    return given <= room &&
           (call->result.type == NULL || room <= mca_osc_xyz_length(&call->result));
}

XYZ_NOINLINE static int start_access(ompi_win_t *win, const call_t *call)
{
    mca_osc_xyz_module_t *module = mca_osc_xyz_module(win);
    xyz_engine_t *engine = module->rma.engine;
    xyz_rma_run_t run = {
        .action = call->action, .data = start_of(&call->origin), .result = start_of(&call->result)};
    mca_osc_xyz_staging_t *staging = NULL;
    xyz_handle_t region;
    size_t length;
    if (XYZ_UNLIKELY(!find_length(call, &length))) {
        return MPI_ERR_TRUNCATE;
    }
    xyz_lock(engine);
    xyz_rma_target_t *target = mca_osc_xyz_target(module, call->rank);
    int error = !enter_epoch(module, target) ? MPI_ERR_RMA_SYNC
                : length != 0 ? mca_osc_xyz_locate(module, target, call, length, &run, &region)
                              : MPI_SUCCESS;
    if (XYZ_UNLIKELY(error != MPI_SUCCESS)) {
        xyz_unlock(engine);
        return target->peer->has_ended ? MCA_COMMON_XYZ_ERR_DEAD_RANK : error;
    }
    if (XYZ_UNLIKELY(call->request != NULL || !mca_osc_xyz_is_plain(&call->origin) ||
                     !mca_osc_xyz_is_plain(&call->result))) {
        xyz_unlock(engine);
        staging = mca_osc_xyz_stage(engine, call, length, &run);
        staging->target = target;
        staging->super.req_mpi_object.win = win;
        xyz_lock(engine);
        target->accesses++;
        xyz_rma_make_busy(target);
    }
    if (XYZ_LIKELY(length != 0)) {
        mca_osc_xyz_issue(target, call, length, &run);
    }
    if (XYZ_UNLIKELY(staging != NULL)) {
        for (unsigned turns = 0; call->request != NULL && target->batch_results != 0 &&
                                 !xyz_rma_flush(target, XYZ_RMA_LOCALLY);) {
            mca_osc_xyz_wait_for(target, &turns);
        }
        xyz_rma_access_release(engine, &staging->access);
    }
    xyz_unlock(engine);
    return MPI_SUCCESS;
}

XYZ_INLINE bool is_alike(const data_t *own, size_t count, const ompi_datatype_t *type)
{
    return own->type == type && own->count == count;
}

/* NULL unless the rank's window is mapped here, and needs no further lock. */
XYZ_NOINLINE static xyz_rma_target_t *find_ready(mca_osc_xyz_module_t *module, int rank)
{
    xyz_lock(module->rma.engine);
    xyz_rma_target_t *target = mca_osc_xyz_target(module, rank);
    bool is_ready = target->turns != NULL && enter_epoch(module, target) &&
                    (target->lock == XYZ_UNLOCKED || target->lock == XYZ_LOCK_HELD);
    xyz_unlock_only(module->rma.engine);
    return is_ready ? target : NULL;
}

/* With one thread this needs no engine's lock. The helper changes a mapped target only when its
 * rank dies, and the mapping outlives that. */
XYZ_INLINE bool is_last_locked(const mca_osc_xyz_module_t *module, int rank)
{
    return !opal_using_threads() && module->last_target->rank == (uint64_t)rank &&
           module->last_target->turns != NULL && module->last_target->lock == XYZ_LOCK_HELD;
}

/* The fast paths are for plain memory of one type on both sides, in a window that is mapped here
 * and needs no further lock. Returns the target, and the place in its window; or NULL. */
XYZ_INLINE xyz_rma_target_t *locate_fast(mca_osc_xyz_module_t *module, int rank,
                                         ptrdiff_t displacement, size_t length,
                                         const ompi_datatype_t *type, char **place)
{
    size_t offset;
    if (!XYZ_FAST_PATHS || !module->rma.is_mapped || mca_osc_xyz_has_gpu ||
        !(type->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS) || type->super.true_lb != 0) {
        return NULL;
    }
    xyz_rma_target_t *target =
        is_last_locked(module, rank) ? module->last_target : find_ready(module, rank);
    if (target == NULL ||
        __builtin_mul_overflow((size_t)displacement, (size_t)target->unit, &offset) ||
        !xyz_within(offset, length, 0, target->region.length)) {
        return NULL;
    }
    *place = target->base + offset;
    return target;
}

XYZ_INLINE bool copy_fast(ompi_win_t *win, const data_t *own, int rank, ptrdiff_t displacement,
                          size_t count, const ompi_datatype_t *type, bool is_put)
{
    size_t length = mca_osc_xyz_length(own);
    char *place;
    if (!is_alike(own, count, type) ||
        locate_fast(mca_osc_xyz_module(win), rank, displacement, length, type, &place) == NULL) {
        return false;
    }
    if (length == 8) {
        memmove(is_put ? place : own->address, is_put ? own->address : place, 8);
    } else {
        memmove(is_put ? place : own->address, is_put ? own->address : place, length);
    }
    return true;
}

XYZ_INLINE bool reduce_fast(ompi_win_t *win, const data_t *own, const data_t *result, int rank,
                            ptrdiff_t displacement, amount_t count, ompi_datatype_t *type,
                            const ompi_op_t *op)
{
    size_t length = (size_t)count * type->super.size;
    int number = ompi_datatype_is_predefined(type) ? ompi_op_ddt_map[type->id] : -1;
    const ompi_op_base_op_fns_t *functions = &op->o_func.intrinsic;
    int elements = (int)count;
    char *place;
    if (number < 0 || (size_t)count > INT_MAX || !(op->o_flags & OMPI_OP_FLAGS_INTRINSIC) ||
        op->op_type > OMPI_OP_MINLOC || op == MPI_NO_OP || functions->fns[number] == NULL ||
        !is_alike(own, (size_t)count, type) ||
        (result->type != NULL && !is_alike(result, (size_t)count, type))) {
        return false;
    }
    xyz_rma_target_t *target =
        locate_fast(mca_osc_xyz_module(win), rank, displacement, length, type, &place);
    if (target == NULL) {
        return false;
    }
    xyz_turns_begin_update(target->turns);
    if (result->type != NULL) {
        xyz_copy(result->address, place, length);
    }
    if (op != MPI_SUM || !mca_osc_xyz_sum(own->address, place, (size_t)count, number)) {
        functions->fns[number](own->address, place, &elements, &type, functions->modules[number]);
    }
    xyz_turns_end_update(target->turns);
    return true;
}

XYZ_INLINE int put_with(const void *address, amount_t own_count, ompi_datatype_t *own_type,
                        int rank, ptrdiff_t displacement, amount_t count, ompi_datatype_t *type,
                        ompi_win_t *win, ompi_request_t **request)
{
    data_t origin = {(void *)address, (size_t)own_count, own_type};
    if (request == NULL && copy_fast(win, &origin, rank, displacement, (size_t)count, type, true)) {
        return MPI_SUCCESS;
    }
    return start_access(win, &(call_t){{.code = XYZ_RMA_PUT, .element = 1},
                                       origin,
                                       {0},
                                       rank,
                                       displacement,
                                       (size_t)count,
                                       type,
                                       request});
}

XYZ_INLINE int get_with(void *address, amount_t own_count, ompi_datatype_t *own_type, int rank,
                        ptrdiff_t displacement, amount_t count, ompi_datatype_t *type,
                        ompi_win_t *win, ompi_request_t **request)
{
    data_t result = {address, (size_t)own_count, own_type};
    if (request == NULL &&
        copy_fast(win, &result, rank, displacement, (size_t)count, type, false)) {
        return MPI_SUCCESS;
    }
    return start_access(win, &(call_t){{.code = XYZ_RMA_GET, .element = 1},
                                       {0},
                                       result,
                                       rank,
                                       displacement,
                                       (size_t)count,
                                       type,
                                       request});
}

/* With no result type, it only accumulates. */
XYZ_INLINE int fetch_with(const void *address, amount_t own_count, ompi_datatype_t *own_type,
                          void *result, amount_t result_count, ompi_datatype_t *result_type,
                          int rank, ptrdiff_t displacement, amount_t count, ompi_datatype_t *type,
                          ompi_op_t *op, ompi_win_t *win, ompi_request_t **request)
{
    if (request == NULL && reduce_fast(win, &(data_t){(void *)address, (size_t)own_count, own_type},
                                       &(data_t){result, (size_t)result_count, result_type}, rank,
                                       displacement, count, type, op)) {
        return MPI_SUCCESS;
    }
    call_t call = {{.code = result_type != NULL ? XYZ_RMA_FETCH : XYZ_RMA_UPDATE},
                   {(void *)address, (size_t)own_count, op != MPI_NO_OP ? own_type : NULL},
                   {result, (size_t)result_count, result_type},
                   rank,
                   displacement,
                   (size_t)count,
                   type,
                   request};
    return count == 0 || type->super.size == 0 ||
                   mca_osc_xyz_describe_update(&call.action, op, type)
               ? start_access(win, &call)
               : MPI_ERR_OP;
}

XYZ_INLINE int accumulate_with(const void *address, amount_t own_count, ompi_datatype_t *own_type,
                               int rank, ptrdiff_t displacement, amount_t count,
                               ompi_datatype_t *type, ompi_op_t *op, ompi_win_t *win,
                               ompi_request_t **request)
{
    return fetch_with(address, own_count, own_type, NULL, 0, NULL, rank, displacement, count, type,
                      op, win, request);
}

static int put(const void *address, amount_t own_count, ompi_datatype_t *own_type, int rank,
               ptrdiff_t displacement, amount_t count, ompi_datatype_t *type, ompi_win_t *win)
{
    return put_with(address, own_count, own_type, rank, displacement, count, type, win, NULL);
}

static int get(void *address, amount_t own_count, ompi_datatype_t *own_type, int rank,
               ptrdiff_t displacement, amount_t count, ompi_datatype_t *type, ompi_win_t *win)
{
    return get_with(address, own_count, own_type, rank, displacement, count, type, win, NULL);
}

static int accumulate(const void *address, amount_t own_count, ompi_datatype_t *own_type, int rank,
                      ptrdiff_t displacement, amount_t count, ompi_datatype_t *type, ompi_op_t *op,
                      ompi_win_t *win)
{
    return accumulate_with(address, own_count, own_type, rank, displacement, count, type, op, win,
                           NULL);
}

static int fetch(const void *address, amount_t own_count, ompi_datatype_t *own_type, void *result,
                 amount_t result_count, ompi_datatype_t *result_type, int rank,
                 ptrdiff_t displacement, amount_t count, ompi_datatype_t *type, ompi_op_t *op,
                 ompi_win_t *win)
{
    return fetch_with(address, own_count, own_type, result, result_count, result_type, rank,
                      displacement, count, type, op, win, NULL);
}

static int fetch_one(const void *address, void *result, ompi_datatype_t *type, int rank,
                     ptrdiff_t displacement, ompi_op_t *op, ompi_win_t *win)
{
    return fetch_with(address, 1, type, result, 1, type, rank, displacement, 1, type, op, win,
                      NULL);
}

static void read_operand(const xyz_engine_t *engine, char *to, const void *from, size_t length)
{
    if (!mca_osc_xyz_has_gpu) {
        memcpy(to, from, length);
        return;
    }
    opal_convertor_t *convertor = mca_common_xyz_stage((void *)from, length, true);
    engine->host.pack(convertor, to, length);
    OBJ_RELEASE(convertor);
}

/* Its operands are copied as it is issued, so they may be on the stack. */
static int compare_and_swap(const void *address, const void *compared, void *result,
                            ompi_datatype_t *type, int rank, ptrdiff_t displacement,
                            ompi_win_t *win)
{
    char operands[2 * LONGEST_COMPARED];
    size_t size = type->super.size;
    if (size > LONGEST_COMPARED || !mca_osc_xyz_is_contiguous(type, 1) ||
        type->super.true_lb != 0) {
        return MPI_ERR_TYPE;
    }
    read_operand(mca_osc_xyz_module(win)->rma.engine, operands, address, size);
    read_operand(mca_osc_xyz_module(win)->rma.engine, operands + size, compared, size);
    xyz_rma_action_t action = {
        .code = XYZ_RMA_COMPARE, .operation = XYZ_RMA_REPLACE, .element = (uint16_t)size};
    return start_access(
        win,
        &(call_t){
            action, {operands, 1, type}, {result, 1, type}, rank, displacement, 1, type, NULL});
}

void mca_osc_xyz_open_accesses(ompi_osc_base_module_t *module)
{
    module->osc_put = put;
    module->osc_get = get;
    module->osc_accumulate = accumulate;
    module->osc_get_accumulate = fetch;
    module->osc_fetch_and_op = fetch_one;
    module->osc_compare_and_swap = compare_and_swap;
    module->osc_rput = put_with;
    module->osc_rget = get_with;
    module->osc_raccumulate = accumulate_with;
    module->osc_rget_accumulate = fetch_with;
}
