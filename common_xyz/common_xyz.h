/* The one engine of an MPI process, which the BTL and the MTL share. */
#ifndef COMMON_XYZ_H
#define COMMON_XYZ_H

#include "common_xyz/compat/opal.h"
#include "engine/xyz.h"

#define MCA_COMMON_XYZ_SIZE_FITS(type) (OBJ_CLASS(type)->cls_sizeof == sizeof(type))

/* What ompi_info shows of a component. */
#define MCA_COMMON_XYZ_IDENTITY \
    .mca_component_name = "xyz", MCA_BASE_MAKE_VERSION(component, XYZ_MAJOR, XYZ_MINOR, XYZ_PATCH)

/* Whether the running Open MPI is laid out as the one that xyz was built for. If not, and the
 * job names that component, says so. */
bool mca_common_xyz_fits(const char *component, bool own_sizes_fit);

/* The parameters, and the counters under that component's name unless it is NULL. */
int mca_common_xyz_register(const mca_base_component_t *component);

/* Whether the user's `btl` or `mtl` parameter lists xyz. Installing it changes nothing otherwise.
 */
bool mca_common_xyz_is_named(const char *project, const char *framework);

/* Starts the engine or shares the running one. A bad parameter ends the job. */
xyz_engine_t *mca_common_xyz_acquire(const char *component);
void mca_common_xyz_release(void);

/* NULL if the engine is not running. */
xyz_engine_t *mca_common_xyz_engine(void);

/* Whether a rank that xyz cannot reach would have no other way. */
bool mca_common_xyz_carries_all(void);

/* Whether a BTL that might take a peer off our hands, such as tcp, is running too. */
bool mca_common_xyz_has_other_btl(void);

/* Once the PML is chosen, warns if it is not one that uses the component that was named. */
void mca_common_xyz_expect_pml(void);

/* Once addresses have been exchanged, warns or ends the job if some nodes have no usable port,
 * and warns of entries in if_include and if_exclude that match nothing. */
void mca_common_xyz_check_ports(bool has_alternative);

/* From now on a lost peer is passed to that function, and ends the job only if it returns false. */
void mca_common_xyz_survive_with(bool (*survive)(xyz_peer_t *peer));

/* Waits until the peer has what was sent to it. The peer itself stays, for it may come back. */
void mca_common_xyz_flush(const opal_proc_t *proc);

/* xyz-info runs engines of its own, with these. The first ends the job on a bad parameter; the
 * second returns one and its value, and leaves it at its default. */
void mca_common_xyz_read_config(const char *component, xyz_config_t *config);
const xyz_parameter_t *mca_common_xyz_try_config(xyz_config_t *config, const char **value);
unsigned mca_common_xyz_device_distance(void *context, const char *device_path);
const char *mca_common_xyz_job_folder(void);

/* Names that are set and look like xyz's but are not, each with the nearest that is; or NULL. The
 * caller frees the text. */
char *mca_common_xyz_unknown_names(void);

/* What a rank puts, others can get after MPI_Init, or after a fence of the whole job. */
void mca_common_xyz_put(const char *key, const void *data, size_t length);
bool mca_common_xyz_get(xyz_name_t name, const char *key, void *data, size_t most);
void mca_common_xyz_fence(void);

static inline xyz_name_t mca_common_xyz_name(const opal_proc_t *proc)
{
    return xyz_name(proc->proc_name.jobid, proc->proc_name.vpid);
}

/* The original cannot be called afterwards. Nothing happens where code may not be changed. */
void mca_common_xyz_replace_function(uintptr_t original, uintptr_t replacement);

/* Whether a buffer can be in a GPU at all. */
bool mca_common_xyz_has_gpu(void);

/* For memory that comes with no convertor. The caller releases the second's result. */
bool mca_common_xyz_is_host_address(const void *address);
opal_convertor_t *mca_common_xyz_stage(void *address, size_t length, bool is_sent);

/* The next `length` bytes of a prepared convertor. Only the convertor knows whether the memory is
 * plain: it may be scattered, or a device's. */
XYZ_INLINE xyz_buffer_t mca_common_xyz_buffer(opal_convertor_t *convertor, size_t length)
{
    xyz_buffer_t buffer = {.length = length};
    if (length == 0) {
        return buffer;
    }
    if (XYZ_UNLIKELY(opal_convertor_need_buffers(convertor) ||
                     !mca_common_xyz_is_host_data(convertor))) {
        buffer.layout = convertor;
        buffer.traits = (opal_convertor_need_buffers(convertor) ? XYZ_SCATTERED : 0) |
                        (mca_common_xyz_is_host_data(convertor) ? 0 : XYZ_ON_DEVICE);
    } else {
        opal_convertor_get_current_pointer(convertor, (void **)&buffer.base);
    }
    return buffer;
}

#endif
