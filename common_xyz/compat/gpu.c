/* GPU memory, which only Open MPI's convertor may touch. */
#include "common_xyz/common_xyz_private.h"

opal_convertor_t *mca_common_xyz_stage(void *address, size_t length, bool is_sent)
{
    opal_convertor_t *convertor = opal_convertor_create((int32_t)opal_local_arch, 0);
    (is_sent ? opal_convertor_prepare_for_send
             : opal_convertor_prepare_for_recv)(convertor, &opal_datatype_uint1, length, address);
    return convertor;
}

#if OPAL_MAJOR_VERSION >= 5

#include "opal/mca/accelerator/base/base.h"

bool mca_common_xyz_has_gpu(void)
{
    return strcmp(opal_accelerator_base_selected_component.base_version.mca_component_name,
                  "null") != 0;
}

bool mca_common_xyz_is_host_address(const void *address)
{
    int device;
    uint64_t flags;
    return opal_accelerator.check_addr(address, &device, &flags) <= 0;
}

void mca_common_xyz_gpu_start(bool as_mtl)
{
    (void)as_mtl;
}

#else

#include "opal/mca/installdirs/installdirs.h"
#include "opal/runtime/opal_params.h"

#include <dlfcn.h>
#include <limits.h>

bool mca_common_xyz_has_gpu(void)
{
    return opal_cuda_support;
}

bool mca_common_xyz_is_host_address(const void *address)
{
    if (!opal_cuda_support) {
        return true;
    }
    opal_convertor_t *convertor = mca_common_xyz_stage((void *)address, 1, true);
    bool is_host = mca_common_xyz_is_host_data(convertor);
    OBJ_RELEASE(convertor);
    return is_host;
}

/* Convertors know GPU memory only once a transport has started CUDA. With no driver, that clears
 * opal_cuda_support. The library is there only in a CUDA build, and perhaps inside another. */
static void start_cuda(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/libmca_common_cuda.so", opal_install_dirs.libdir);
    void *library = dlopen(path, RTLD_NOW);
    int (*start)(void) =
        dlsym(library != NULL ? library : RTLD_DEFAULT, "mca_common_cuda_stage_one_init");
    if (start != NULL) {
        start();
    }
}

void mca_common_xyz_gpu_start(bool as_mtl)
{
    if (opal_cuda_support) {
        start_cuda();
    }
    if (opal_cuda_support && as_mtl) { /* cm's contiguous sends never ask */
        MCA_COMMON_XYZ_TELL(XYZ_FATAL, "cuda", opal_process_info.nodename);
    }
}

#endif
