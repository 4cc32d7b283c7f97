/* The engine's parameters as MCA variables: btl_xyz_NAME and mtl_xyz_NAME are names for one value.
 * All are strings, so that the engine's parser judges them and not Open MPI's laxer one. */
#include "common_xyz/common_xyz_private.h"
#include "opal/mca/base/mca_base_var.h"

#include <stdlib.h>

static char *values[XYZ_PARAMETERS];

int mca_common_xyz_register(const mca_base_component_t *component)
{
    if (component != NULL) {
        mca_common_xyz_register_counters(component);
    }
    for (size_t i = 0; i < XYZ_PARAMETERS; i++) {
        const xyz_parameter_t *parameter = &xyz_parameters[i];
        char help[512];
        snprintf(help, sizeof(help), "%s. Allowed: %s", parameter->help, parameter->allowed);
        int index = mca_base_var_find("opal", "common", "xyz", parameter->name);
        if (index < 0) {
            values[i] = (char *)parameter->initial;
            index = mca_base_var_register("opal", "common", "xyz", parameter->name, help,
                                          MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0,
                                          (mca_base_var_info_lvl_t)(parameter->level - 1),
                                          MCA_BASE_VAR_SCOPE_READONLY, &values[i]);
        }
        if (index < 0) {
            return index;
        }
        mca_base_var_register_synonym(index, "opal", "btl", "xyz", parameter->name, 0);
        mca_base_var_register_synonym(index, "ompi", "mtl", "xyz", parameter->name, 0);
    }
    return OPAL_SUCCESS;
}

const xyz_parameter_t *mca_common_xyz_try_config(xyz_config_t *config, const char **value)
{
    const xyz_parameter_t *bad = NULL;
    xyz_config_defaults(config);
    for (size_t i = XYZ_PARAMETERS; i-- != 0;) {
        const char *text = values[i] != NULL ? values[i] : "";
        if (!xyz_config_set(config, &xyz_parameters[i], text)) {
            bad = &xyz_parameters[i];
            *value = text;
            xyz_config_set(config, bad, bad->initial);
        }
    }
    return bad;
}

void mca_common_xyz_read_config(const char *component, xyz_config_t *config)
{
    const char *value;
    const xyz_parameter_t *bad = mca_common_xyz_try_config(config, &value);
    if (bad != NULL) {
        MCA_COMMON_XYZ_TELL(XYZ_FATAL, "bad parameter", component, bad->name, value, bad->allowed);
    }
}
