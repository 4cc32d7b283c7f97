/* Open MPI's lower layer, as the rest of xyz sees it. Differences between versions end here. */
#ifndef COMMON_XYZ_COMPAT_H
#define COMMON_XYZ_COMPAT_H

#include "opal_config.h"

#include "opal/datatype/opal_convertor.h"
#include "opal/mca/base/base.h"
#include "opal/mca/btl/btl.h"
#include "opal/runtime/opal_progress.h"
#include "opal/util/proc.h"

/* Whether the CPU may copy the convertor's bytes as they are. */
static inline bool mca_common_xyz_is_host_data(const opal_convertor_t *convertor)
{
    uint32_t device = CONVERTOR_CUDA | CONVERTOR_CUDA_UNIFIED;
    return (convertor->flags & (CONVERTOR_HOMOGENEOUS | device)) == CONVERTOR_HOMOGENEOUS;
}

/* Calls the function that is registered for a BTL tag. */
static inline void mca_common_xyz_btl_deliver(mca_btl_base_module_t *btl, mca_btl_base_tag_t tag,
                                              mca_btl_base_segment_t *segment)
{
    const mca_btl_active_message_callback_t *target = &mca_btl_base_active_message_trigger[tag];
    mca_btl_base_descriptor_t descriptor;
    descriptor.des_segments = segment;
    descriptor.des_segment_count = 1;
    descriptor.des_flags = 0;
    target->cbfunc(btl, tag, &descriptor, target->cbdata);
}

#endif
