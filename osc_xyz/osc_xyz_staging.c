/* Requests, and packed copies of origin buffers that are scattered or a GPU's. */
#include "osc_xyz_access.h"

bool mca_osc_xyz_has_gpu;

static OBJ_CLASS_INSTANCE(mca_osc_xyz_staging_t, ompi_request_t, NULL, NULL);

static void convert(const xyz_engine_t *engine, const mca_osc_xyz_data_t *data, char *packed,
                    size_t length, bool packs)
{
    opal_convertor_t *convertor = opal_convertor_create((int32_t)opal_local_arch, 0);
    (packs ? opal_convertor_prepare_for_send : opal_convertor_prepare_for_recv)(
        convertor, &data->type->super, data->count, data->address);
    if (packs) {
        engine->host.pack(convertor, packed, length);
    } else {
        engine->host.unpack(convertor, packed, length);
    }
    OBJ_RELEASE(convertor);
}

static int free_request(ompi_request_t **request)
{
    OMPI_REQUEST_FINI(*request);
    OBJ_RELEASE(*request);
    *request = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

static void finish(xyz_done_t *done)
{
    mca_osc_xyz_staging_t *staging = XYZ_OWNER(done, mca_osc_xyz_staging_t, access.done);
    xyz_rma_target_t *target = staging->target;
    xyz_engine_t *engine = mca_common_xyz_engine();
    xyz_lock(engine);
    bool has_failed = target->has_strayed || target->peer->has_ended;
    xyz_unlock_only(engine);
    if (staging->result != NULL) {
        if (!has_failed) {
            convert(engine, &staging->destination, staging->result, staging->result_length, false);
        }
        OMPI_DATATYPE_RELEASE(staging->destination.type);
    }
    free(staging->data);
    free(staging->result);
    xyz_lock(engine);
    target->accesses--;
    xyz_unlock_only(engine);
    if (staging->has_request) {
        ompi_request_complete(&staging->super, true);
    }
    OBJ_RELEASE(staging);
}

mca_osc_xyz_staging_t *mca_osc_xyz_stage(xyz_engine_t *engine, const mca_osc_xyz_call_t *call,
                                         size_t length, xyz_rma_run_t *run)
{
    mca_osc_xyz_staging_t *staging = OBJ_NEW(mca_osc_xyz_staging_t);
    if (staging == NULL) {
        xyz_fail_no_memory(engine);
    }
    staging->access = (xyz_rma_access_t){.done.run = finish, .pending = 1};
    staging->data = staging->result = NULL;
    staging->has_request = call->request != NULL;
    run->access = &staging->access;
    if (length != 0 && !mca_osc_xyz_is_plain(&call->origin)) {
        run->data = staging->data = xyz_alloc(engine, length);
        convert(engine, &call->origin, staging->data, mca_osc_xyz_length(&call->origin), true);
    }
    if (length != 0 && !mca_osc_xyz_is_plain(&call->result)) {
        run->result = staging->result = xyz_alloc(engine, length);
        staging->result_length = length;
        staging->destination = call->result;
        OMPI_DATATYPE_RETAIN(call->result.type);
    }
    if (staging->has_request) {
        OMPI_REQUEST_INIT(&staging->super, false);
        staging->super.req_type = OMPI_REQUEST_WIN;
        staging->super.req_state = OMPI_REQUEST_ACTIVE;
        staging->super.req_status = ompi_status_empty;
        staging->super.req_free = free_request;
        OBJ_RETAIN(staging);
        *call->request = &staging->super;
    }
    return staging;
}
