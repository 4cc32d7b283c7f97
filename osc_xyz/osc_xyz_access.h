/* One put, get or accumulate, in the general form that all of MPI's calls have. */
#ifndef OSC_XYZ_ACCESS_H
#define OSC_XYZ_ACCESS_H

#include "osc_xyz.h"

typedef struct {
    void *address;
    size_t count;
    ompi_datatype_t *type; /* NULL if the call has no such buffer */
} mca_osc_xyz_data_t;

typedef struct {
    xyz_rma_action_t action;
    mca_osc_xyz_data_t origin;
    mca_osc_xyz_data_t result;
    int rank;
    ptrdiff_t displacement;
    size_t count;
    ompi_datatype_t *type;
    ompi_request_t **request; /* or NULL */
} mca_osc_xyz_call_t;

/* What an access needs if it has a request, or a buffer that is not plain memory. */
typedef struct {
    ompi_request_t super;
    xyz_rma_access_t access;
    xyz_rma_target_t *target;
    bool has_request;
    char *data; /* packed copies, or NULL */
    char *result;
    size_t result_length;
    mca_osc_xyz_data_t destination; /* of that */
} mca_osc_xyz_staging_t;

XYZ_INLINE size_t mca_osc_xyz_length(const mca_osc_xyz_data_t *data)
{
    return data->count * data->type->super.size;
}

XYZ_INLINE bool mca_osc_xyz_is_contiguous(const ompi_datatype_t *type, size_t count)
{
    return opal_datatype_is_contiguous_memory_layout(&type->super, (int32_t)xyz_min(count, 2));
}

#pragma GCC visibility push(hidden)

/* osc_xyz_staging.c. Call it unlocked. It points the run's buffers to the copies that it makes. */
mca_osc_xyz_staging_t *mca_osc_xyz_stage(xyz_engine_t *engine, const mca_osc_xyz_call_t *call,
                                         size_t length, xyz_rma_run_t *run);

/* osc_xyz_runs.c. Each is called locked. The first checks the bounds, and finds the run's offset
 * and perhaps its region, which it keeps in `region`. */
int mca_osc_xyz_locate(mca_osc_xyz_module_t *module, xyz_rma_target_t *target,
                       const mca_osc_xyz_call_t *call, size_t length, xyz_rma_run_t *run,
                       xyz_handle_t *region);
void mca_osc_xyz_issue(xyz_rma_target_t *target, const mca_osc_xyz_call_t *call, size_t length,
                       xyz_rma_run_t *run);

#pragma GCC visibility pop

XYZ_INLINE bool mca_osc_xyz_is_plain(const mca_osc_xyz_data_t *data)
{
    return data->type == NULL ||
           (mca_osc_xyz_is_contiguous(data->type, data->count) &&
            (!mca_osc_xyz_has_gpu ||
             mca_common_xyz_is_host_address((char *)data->address + data->type->super.true_lb)));
}

#endif
