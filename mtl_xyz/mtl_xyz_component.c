#include "mtl_xyz/mtl_xyz.h"

#define PRIORITY 60 /* above ob1 and UCX: the user has asked for it by name */

static int register_parameters(void)
{
    return mca_common_xyz_register(&mca_mtl_xyz_component.mtl_version);
}

static int query(mca_base_module_t **module, int *priority)
{
    *priority = PRIORITY;
    *module =
        mca_common_xyz_is_named("ompi", "mtl") ? (mca_base_module_t *)&mca_mtl_xyz.super : NULL;
    return *module != NULL ? OMPI_SUCCESS : OMPI_ERR_NOT_AVAILABLE;
}

static mca_mtl_base_module_t *init(bool progress_threads, bool mpi_threads)
{
    (void)progress_threads, (void)mpi_threads;
    mca_mtl_xyz_open(mca_common_xyz_acquire("mtl"));
    mca_common_xyz_expect_pml();
    return &mca_mtl_xyz.super;
}

mca_mtl_base_component_t mca_mtl_xyz_component = {
    .mtl_version = {MCA_MTL_BASE_VERSION_2_0_0, .mca_component_name = "xyz",
                    MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                                          OMPI_RELEASE_VERSION),
                    .mca_query_component = query,
                    .mca_register_component_params = register_parameters},
    .mtl_data = {.param_field = MCA_BASE_METADATA_PARAM_NONE},
    .mtl_init = init,
};
