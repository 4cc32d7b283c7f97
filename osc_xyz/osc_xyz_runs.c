/* The target's side of an access, as the origin works it out: its bounds, and its runs. */
#include "osc_xyz_access.h"

#include "common_xyz/common_xyz_walk.h"

/* A shorter access that is contiguous is one step, which its target takes whole or not at all. */
#define ONE_STEP (4 * XYZ_KIB)

static xyz_rma_query_t ask(xyz_rma_target_t *target, uint64_t address)
{
    xyz_rma_query_t query;
    xyz_rma_query(target, address, &query);
    for (unsigned turns = 0; !query.is_answered;) {
        mca_osc_xyz_wait(target->window->engine, &turns);
    }
    return query;
}

/* The first byte that the call touches and the one after its last, from its displacement on. */
XYZ_INLINE bool find_span(const mca_osc_xyz_call_t *call, ptrdiff_t *low, ptrdiff_t *high)
{
    const opal_datatype_t *type = &call->type->super;
    ptrdiff_t last;
    *low = type->true_lb;
    *high = type->true_ub;
    return !__builtin_mul_overflow((ptrdiff_t)call->count - 1, type->ub - type->lb, &last) &&
           !__builtin_add_overflow(last < 0 ? *low : *high, last, last < 0 ? low : high);
}

typedef struct {
    xyz_rma_target_t *target;
    xyz_handle_t region; /* the last one found */
    unsigned regions;
    bool is_inside;
} search_t;

static void search_run(void *context, uintptr_t address, size_t block, ptrdiff_t stride,
                       size_t count)
{
    search_t *search = context;
    for (size_t i = 0; i < count && search->is_inside; i++, address += (uintptr_t)stride) {
        const xyz_handle_t *region = &search->region;
        for (uint64_t at = address; at < address + block && search->is_inside;
             at = region->base + region->length) {
            if (!xyz_within(at, 1, region->base, region->length)) {
                search->region = ask(search->target, at).region;
                search->regions++;
                search->is_inside = xyz_within(at, 1, region->base, region->length);
            }
        }
    }
}

/* What is attached may change at any time, so nothing that is found here is kept. */
static int locate_dynamic(xyz_rma_target_t *target, const mca_osc_xyz_call_t *call, size_t length,
                          xyz_rma_run_t *run, xyz_handle_t *region)
{
    search_t search = {.target = target, .is_inside = true};
    run->offset = (uint64_t)call->displacement;
    if (length <= ONE_STEP && !call->action.is_pair &&
        mca_osc_xyz_is_contiguous(call->type, call->count)) {
        return MPI_SUCCESS;
    }
    mca_common_xyz_walk(&call->type->super, run->offset, 0, length, &(mca_common_xyz_bookmark_t){0},
                        search_run, &search);
    *region = search.region;
    run->region = search.regions == 1 ? region : NULL;
    run->region_start = region->base;
    return search.is_inside ? MPI_SUCCESS : MPI_ERR_RMA_RANGE;
}

XYZ_INLINE bool fits(const mca_osc_xyz_call_t *call, size_t unit, size_t size, uint64_t *offset)
{
    ptrdiff_t start;
    ptrdiff_t low;
    ptrdiff_t high;
    if (__builtin_mul_overflow(call->displacement, (ptrdiff_t)unit, &start) ||
        !find_span(call, &low, &high) || __builtin_add_overflow(start, low, &low) ||
        __builtin_add_overflow(start, high, &high)) {
        return false;
    }
    *offset = (uint64_t)start;
    return low >= 0 && (size_t)high <= size;
}

/* A target is asked for its window only if what all ranks have in common does not settle it. */
int mca_osc_xyz_locate(mca_osc_xyz_module_t *module, xyz_rma_target_t *target,
                       const mca_osc_xyz_call_t *call, size_t length, xyz_rma_run_t *run,
                       xyz_handle_t *region)
{
    if (module->rma.is_dynamic) {
        return locate_dynamic(target, call, length, run, region);
    }
    if (!target->is_known) {
        if (module->common_unit != 0 &&
            fits(call, module->common_unit, module->least_size, &run->offset) &&
            (call->action.code > XYZ_RMA_GET || length < xyz_rma_transfer_from(target))) {
            return MPI_SUCCESS;
        }
        xyz_rma_query_t query = ask(target, 0);
        target->unit = query.unit;
        target->region = query.region;
        target->is_known = true;
    }
    run->region = &target->region;
    return fits(call, target->unit, target->region.length, &run->offset) ? MPI_SUCCESS
                                                                         : MPI_ERR_RMA_RANGE;
}

typedef struct {
    xyz_rma_target_t *target;
    xyz_rma_run_t *run;
} issuer_t;

static void issue_run(void *context, uintptr_t offset, size_t block, ptrdiff_t stride, size_t count)
{
    const issuer_t *issuer = context;
    xyz_rma_run_t *run = issuer->run;
    run->offset = offset;
    run->block = block;
    run->stride = stride;
    run->count = count;
    for (unsigned turns = 0; !xyz_rma_issue(issuer->target, run);) {
        mca_osc_xyz_wait_for(issuer->target, &turns);
    }
}

static void note_address(void *context, uintptr_t address, size_t block, ptrdiff_t stride,
                         size_t count)
{
    (void)block, (void)stride, (void)count;
    *(uintptr_t *)context = address;
}

/* A padded pair is not a block of its datatype, so the address of each is looked up. */
static void issue_pairs(issuer_t *issuer, const opal_datatype_t *type, size_t from, size_t to)
{
    mca_common_xyz_bookmark_t bookmark = {0};
    uintptr_t base = issuer->run->offset;
    size_t size = issuer->run->action.element;
    uintptr_t first = 0;
    uintptr_t stride = 0;
    size_t count = 0;
    for (size_t at = from; at < to; at += size, count++) {
        uintptr_t address = 0;
        mca_common_xyz_walk(type, base, at, 1, &bookmark, note_address, &address);
        if (count > 1 && address != first + count * stride) {
            issue_run(issuer, first, size, (ptrdiff_t)stride, count);
            count = 0;
        }
        first = count == 0 ? address : first;
        stride = count == 1 ? address - first : stride;
    }
    issue_run(issuer, first, size, (ptrdiff_t)stride, count);
}

XYZ_INLINE void issue_part(issuer_t *issuer, const mca_osc_xyz_call_t *call, size_t from, size_t to)
{
    const opal_datatype_t *type = &call->type->super;
    uint64_t base = issuer->run->offset;
    if (XYZ_UNLIKELY(issuer->run->action.is_pair)) {
        issue_pairs(issuer, type, from, to);
    } else if (XYZ_LIKELY(mca_osc_xyz_is_contiguous(call->type, call->count))) {
        issue_run(issuer, base + (uint64_t)type->true_lb + from, to - from, 0, 1);
    } else {
        mca_common_xyz_walk(type, base, from, to - from, &(mca_common_xyz_bookmark_t){0}, issue_run,
                            issuer);
    }
    issuer->run->offset = base;
}

void mca_osc_xyz_issue(xyz_rma_target_t *target, const mca_osc_xyz_call_t *call, size_t length,
                       xyz_rma_run_t *run)
{
    issuer_t issuer = {target, run};
    size_t given = call->origin.type != NULL ? mca_osc_xyz_length(&call->origin) : length;
    if (XYZ_LIKELY(given != 0)) {
        issue_part(&issuer, call, 0, given);
    }
    if (XYZ_UNLIKELY(given < length)) { /* a fetch returns the rest of the target's buffer too */
        run->action.operation = XYZ_RMA_NO_OP;
        issue_part(&issuer, call, given, length);
    }
}
