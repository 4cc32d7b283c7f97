#include "btl_xyz.h"

static int register_parameters(void)
{
    bool fits = mca_common_xyz_fits("btl", MCA_COMMON_XYZ_SIZE_FITS(mca_btl_base_descriptor_t));
    return fits ? mca_common_xyz_register(&mca_btl_xyz_component.btl_version)
                : OPAL_ERR_NOT_AVAILABLE;
}

/* Open MPI 5.0 opens BTLs under any PML, but may never start them. */
static int open_component(void)
{
    if (mca_common_xyz_is_named("opal", "btl") || mca_common_xyz_is_named("ompi", "mtl")) {
        mca_common_xyz_expect_pml();
    }
    return OPAL_SUCCESS;
}

/* Under the MTL it runs too, for a job that asks for osc/rdma. */
static mca_btl_base_module_t **init(int *count, bool progress_threads, bool mpi_threads)
{
    (void)progress_threads, (void)mpi_threads;
    bool as_btl = mca_common_xyz_is_named("opal", "btl");
    *count = 0;
    if (!as_btl && !mca_common_xyz_is_named("ompi", "mtl")) {
        return NULL;
    }
    mca_btl_base_module_t **modules = malloc(sizeof(mca_btl_base_module_t *));
    if (modules != NULL) {
        mca_btl_xyz_watch_faults();
        mca_btl_xyz_open(mca_common_xyz_acquire(as_btl ? "btl" : "mtl"));
        modules[(*count)++] = &mca_btl_xyz.super;
    }
    return modules;
}

mca_btl_base_component_t mca_btl_xyz_component = {
    .btl_version = {MCA_COMMON_XYZ_BTL_VERSION, MCA_COMMON_XYZ_IDENTITY,
                    .mca_open_component = open_component,
                    .mca_register_component_params = register_parameters},
    .btl_data = {.param_field = MCA_BASE_METADATA_PARAM_NONE},
    .btl_init = init,
};
