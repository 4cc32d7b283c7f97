/* Open MPI's lower layer, as the rest of xyz sees it. Differences between versions end here. */
#ifndef COMMON_XYZ_COMPAT_OPAL_H
#define COMMON_XYZ_COMPAT_OPAL_H

#include "opal_config.h"

#include "opal/datatype/opal_convertor.h"
#include "opal/mca/base/base.h"
#include "opal/mca/btl/btl.h"
#include "opal/runtime/opal_progress.h"
#include "opal/util/proc.h"

#if OPAL_MAJOR_VERSION >= 5

#include "opal/mca/accelerator/accelerator.h"

#define MCA_COMMON_XYZ_BTL_VERSION MCA_BTL_BASE_VERSION_3_3_0
#define MCA_COMMON_XYZ_DEVICE_FLAGS (CONVERTOR_ACCELERATOR | CONVERTOR_ACCELERATOR_UNIFIED)
#define MCA_COMMON_XYZ_REMOTE_COMPLETION MCA_BTL_FLAGS_RDMA_REMOTE_COMPLETION

/* Calls the function that is registered for a BTL tag. */
static inline void mca_common_xyz_btl_deliver(mca_btl_base_module_t *btl, void *endpoint,
                                              mca_btl_base_tag_t tag,
                                              mca_btl_base_segment_t *segment)
{
    const mca_btl_active_message_callback_t *target = &mca_btl_base_active_message_trigger[tag];
    mca_btl_base_receive_descriptor_t descriptor = {.endpoint = endpoint,
                                                    .des_segments = segment,
                                                    .des_segment_count = 1,
                                                    .tag = tag,
                                                    .cbdata = target->cbdata};
    target->cbfunc(btl, &descriptor);
}

#else

#define MCA_COMMON_XYZ_BTL_VERSION MCA_BTL_BASE_VERSION_3_1_0
#define MCA_COMMON_XYZ_DEVICE_FLAGS (CONVERTOR_CUDA | CONVERTOR_CUDA_UNIFIED)
#define MCA_COMMON_XYZ_REMOTE_COMPLETION 0

static inline void mca_common_xyz_btl_deliver(mca_btl_base_module_t *btl, void *endpoint,
                                              mca_btl_base_tag_t tag,
                                              mca_btl_base_segment_t *segment)
{
    (void)endpoint;
    const mca_btl_active_message_callback_t *target = &mca_btl_base_active_message_trigger[tag];
    mca_btl_base_descriptor_t descriptor;
    descriptor.des_segments = segment;
    descriptor.des_segment_count = 1;
    descriptor.des_flags = 0;
    target->cbfunc(btl, tag, &descriptor, target->cbdata);
}

#endif

/* Whether the CPU may copy the convertor's bytes as they are. */
static inline bool mca_common_xyz_is_host_data(const opal_convertor_t *convertor)
{
    return (convertor->flags & (CONVERTOR_HOMOGENEOUS | MCA_COMMON_XYZ_DEVICE_FLAGS)) ==
           CONVERTOR_HOMOGENEOUS;
}

#endif
