#include "mtl_xyz.h"

#define PRIORITY 60 /* above ob1 and UCX: the user has asked for it by name */

static int register_parameters(void)
{
    bool fits = mca_common_xyz_fits("mtl", MCA_COMMON_XYZ_SIZE_FITS(ompi_communicator_t) &&
                                               MCA_COMMON_XYZ_SIZE_FITS(ompi_group_t) &&
                                               MCA_COMMON_XYZ_SIZE_FITS(ompi_request_t) &&
                                               MCA_COMMON_XYZ_SIZE_FITS(ompi_message_t));
    return fits ? mca_common_xyz_register(&mca_mtl_xyz_component.mtl_version)
                : OMPI_ERR_NOT_AVAILABLE;
}

static int query(mca_base_module_t **module, int *priority)
{
    *priority = PRIORITY;
    *module =
        mca_common_xyz_is_named("ompi", "mtl") ? (mca_base_module_t *)&mca_mtl_xyz.super : NULL;
    return *module != NULL ? OMPI_SUCCESS : OMPI_ERR_NOT_AVAILABLE;
}

static mca_mtl_base_module_t *start(void)
{
    mca_mtl_xyz_open(mca_common_xyz_acquire("mtl"));
    mca_common_xyz_expect_pml();
    return &mca_mtl_xyz.super;
}

MCA_COMMON_XYZ_MTL_INIT(init, start)

mca_mtl_base_component_t mca_mtl_xyz_component = {
    .mtl_version = {MCA_MTL_BASE_VERSION_2_0_0, MCA_COMMON_XYZ_IDENTITY,
                    .mca_query_component = query,
                    .mca_register_component_params = register_parameters},
    .mtl_data = {.param_field = MCA_BASE_METADATA_PARAM_NONE},
    .mtl_init = init,
};
