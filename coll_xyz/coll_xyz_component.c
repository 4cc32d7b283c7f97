/* Which communicators coll/xyz offers itself for. It sets nothing up until their first broadcast.
 */
#include "coll_xyz.h"

#define PRIORITY 40 /* above coll/tuned and coll/han */

static void construct(mca_coll_xyz_module_t *module)
{
    *module = (mca_coll_xyz_module_t){.super = module->super};
}

static void destruct(mca_coll_xyz_module_t *module)
{
    mca_coll_xyz_stop(module);
    if (module->previous_module != NULL) {
        OBJ_RELEASE(module->previous_module);
    }
}

static OBJ_CLASS_INSTANCE(mca_coll_xyz_module_t, mca_coll_base_module_t, construct, destruct);

static int register_parameters(void)
{
    bool fits = mca_common_xyz_fits("coll", MCA_COMMON_XYZ_SIZE_FITS(mca_coll_base_module_t) &&
                                                MCA_COMMON_XYZ_SIZE_FITS(ompi_communicator_t) &&
                                                MCA_COMMON_XYZ_SIZE_FITS(ompi_datatype_t));
    return fits ? OMPI_SUCCESS : OMPI_ERR_NOT_AVAILABLE;
}

static int init(bool progress_threads, bool mpi_threads)
{
    (void)progress_threads, (void)mpi_threads;
    return OMPI_SUCCESS;
}

/* Modules are enabled from the lowest priority up, so the communicator has the next best. */
static int enable(mca_coll_base_module_t *base, ompi_communicator_t *comm)
{
    mca_coll_xyz_module_t *module = (mca_coll_xyz_module_t *)base;
    if (comm->c_coll->coll_bcast == NULL) {
        return OMPI_ERR_NOT_FOUND;
    }
    module->previous = comm->c_coll->coll_bcast;
    module->previous_module = comm->c_coll->coll_bcast_module;
    OBJ_RETAIN(module->previous_module);
    if (MCA_COMMON_XYZ_COLL_INSTALLS_ITSELF) {
        comm->c_coll->coll_bcast = mca_coll_xyz_bcast;
        comm->c_coll->coll_bcast_module = base;
    }
    return OMPI_SUCCESS;
}

static int uninstall(mca_coll_base_module_t *base, ompi_communicator_t *comm)
{
    const mca_coll_xyz_module_t *module = (mca_coll_xyz_module_t *)base;
    if (comm->c_coll->coll_bcast_module == base) {
        comm->c_coll->coll_bcast = module->previous;
        comm->c_coll->coll_bcast_module = module->previous_module;
    }
    return OMPI_SUCCESS;
}

static mca_coll_base_module_t *query(ompi_communicator_t *comm, int *priority)
{
    const xyz_engine_t *engine = mca_common_xyz_engine();
    if (engine == NULL || !engine->config.multicast || OMPI_COMM_IS_INTER(comm) ||
        ompi_comm_size(comm) < 2 || mca_common_xyz_tolerates_faults()) {
        return NULL;
    }
    mca_coll_xyz_module_t *module = OBJ_NEW(mca_coll_xyz_module_t);
    if (module == NULL) {
        xyz_fail_no_memory(engine);
    }
    module->super.coll_module_enable = enable;
    module->super.coll_module_disable = MCA_COMMON_XYZ_COLL_INSTALLS_ITSELF ? uninstall : NULL;
    module->super.coll_bcast = mca_coll_xyz_bcast;
    *priority = PRIORITY;
    return &module->super;
}

MCA_COMMON_XYZ_COLL_COMPONENT mca_coll_xyz_component = {
    .collm_version = {MCA_COMMON_XYZ_COLL_VERSION, MCA_COMMON_XYZ_IDENTITY,
                      .mca_register_component_params = register_parameters},
    .collm_data = {.param_field = MCA_BASE_METADATA_PARAM_NONE},
    .collm_init_query = init,
    .collm_comm_query = query,
};
