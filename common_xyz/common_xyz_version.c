/* Open MPI's loader checks only the version of the plug-in scheme, though components reach deep
 * into its structures. So each one looks for itself, before it touches anything. */
#include "common_xyz/common_xyz_private.h"
#include "opal/class/opal_free_list.h"
#include "opal/mca/rcache/rcache.h"
#include "opal/runtime/opal.h"

#include <ctype.h>
#include <unistd.h>

/* A site may have replaced the version with other text; the sizes must then do. */
static bool is_same_series(void)
{
    char series[32];
    int length = snprintf(series, sizeof(series), "%d.%d.", OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION);
    return !isdigit((unsigned char)opal_version_string[0]) ||
           strncmp(opal_version_string, series, (size_t)length) == 0;
}

/* The calls that read a parameter are the same in every version, but an idle library has none. */
static bool is_named(const char *component)
{
    char variable[32];
    snprintf(variable, sizeof(variable), "OMPI_MCA_%s", component);
    return mca_common_xyz_is_listed(
        mca_base_component_path != NULL ? mca_common_xyz_selection(component) : getenv(variable));
}

bool mca_common_xyz_fits(const char *component, bool own_sizes_fit)
{
    /* Without a path, this is an idle copy of the library that was loaded for our sake. */
    if (mca_base_component_path != NULL && is_same_series() && own_sizes_fit &&
        MCA_COMMON_XYZ_SIZE_FITS(opal_convertor_t) && MCA_COMMON_XYZ_SIZE_FITS(opal_datatype_t) &&
        MCA_COMMON_XYZ_SIZE_FITS(opal_proc_t) && MCA_COMMON_XYZ_SIZE_FITS(opal_mutex_t) &&
        MCA_COMMON_XYZ_SIZE_FITS(opal_free_list_t) &&
        MCA_COMMON_XYZ_SIZE_FITS(mca_rcache_base_registration_t)) {
        return true;
    }
    if (!is_named(component)) {
        return false;
    }
    /* Not by mca_common_xyz_tell: that takes the library which we cannot trust. */
    const char *rank = getenv("PMIX_RANK");
    if (rank == NULL || strcmp(rank, "0") == 0) {
        fprintf(stderr,
                "xyz: %s/xyz is not used: it was built for Open MPI %d.%d.%d, and the Open MPI\n"
                "  that is running (%s) is another version or was configured differently.\n"
                "  Build xyz " XYZ_VERSION " for it with ./configure --with-ompi=PREFIX.\n",
                component, OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION, OPAL_RELEASE_VERSION,
                opal_version_string);
    } else {
        sleep(3); /* declining may end the job, and rank 0 must have spoken by then */
    }
    return false;
}
