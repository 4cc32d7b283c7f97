/* xyz runs only when it is named, and says so when it is named in vain. */
#include "common_xyz/common_xyz_private.h"
#include "opal/mca/base/mca_base_var.h"
#include "opal/mca/base/mca_base_var_group.h"
#include "opal/mca/btl/base/base.h"
#include "opal/util/argv.h"

bool mca_common_xyz_is_listed(const char *list)
{
    bool found = false;
    if (list != NULL && list[0] != '^') {
        char **names = opal_argv_split(list, ',');
        for (char **name = names; name != NULL && *name != NULL; name++) {
            found |= strcmp(*name, "xyz") == 0;
        }
        opal_argv_free(names);
    }
    return found;
}

const char *mca_common_xyz_selection(const char *framework)
{
    const char **list = NULL;
    int index;
    if (mca_base_var_find_by_name(framework, &index) == OPAL_SUCCESS) {
        mca_base_var_get_value(index, &list, NULL, NULL);
    }
    return list != NULL ? *list : NULL;
}

bool mca_common_xyz_is_named(const char *project, const char *framework)
{
    return mca_base_var_find(project, framework, NULL, NULL) >= 0
               ? mca_common_xyz_is_listed(mca_common_xyz_selection(framework))
               : mca_common_xyz_is_listed_early(project, framework);
}

/* The PMLs that lose are closed, and their variables go with them. */
static bool pml_has_won(const char *name)
{
    return mca_base_var_group_find("ompi", "pml", name) >= 0;
}

bool mca_common_xyz_has_other_btl(void)
{
    mca_btl_base_selected_module_t *other;
    OPAL_LIST_FOREACH (other, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t) {
        const char *name = other->btl_component->btl_version.mca_component_name;
        if (strcmp(name, "xyz") != 0 && strcmp(name, "self") != 0) {
            return true;
        }
    }
    return false;
}

bool mca_common_xyz_carries_all(void)
{
    return mca_common_xyz_engine()->parts[XYZ_PART_TAGGED] != NULL
               ? pml_has_won("cm")
               : pml_has_won("ob1") && !mca_common_xyz_has_other_btl();
}

static void warn_if_unused(void)
{
    const xyz_engine_t *engine = mca_common_xyz_engine();
    bool as_mtl = mca_common_xyz_is_named("ompi", "mtl");
    if (as_mtl ? !pml_has_won("cm") || engine == NULL || engine->parts[XYZ_PART_TAGGED] == NULL
               : !pml_has_won("ob1")) {
        MCA_COMMON_XYZ_TELL(XYZ_WARNING, "another pml", as_mtl ? "mtl" : "btl",
                            as_mtl ? "cm" : "ob1");
    }
}

/* The first progress call comes after the choice of PML. */
static int check_pml(void)
{
    opal_progress_unregister(check_pml);
    if (opal_proc_local_get()->proc_name.vpid == 0) {
        warn_if_unused();
    }
    return 0;
}

void mca_common_xyz_expect_pml(void)
{
    opal_progress_register(check_pml);
}
