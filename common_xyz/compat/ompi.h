/* What the components need of Open MPI's upper layer. Differences between versions end here. */
#ifndef COMMON_XYZ_COMPAT_OMPI_H
#define COMMON_XYZ_COMPAT_OMPI_H

#include "ompi_config.h"

#include "common_xyz/compat/opal.h"
#include "ompi/communicator/communicator.h"
#include "ompi/mca/mtl/mtl.h"
#include "ompi/message/message.h"
#include "ompi/runtime/mpiruntime.h"

/* Of a dense group, whose entry may be only a name. */
static inline opal_process_name_t mca_common_xyz_group_name(const ompi_group_t *group, int rank)
{
    ompi_proc_t *proc = group->grp_proc_pointers[rank];
    return ompi_proc_is_sentinel(proc) ? ompi_proc_sentinel_to_name((uintptr_t)proc)
                                       : proc->super.proc_name;
}

/* Whether the program's own calls are over. */
static inline bool mca_common_xyz_is_finalizing(void)
{
    return ompi_mpi_state >= OMPI_MPI_STATE_FINALIZE_PAST_COMM_SELF_DESTRUCT;
}

#if OMPI_MAJOR_VERSION >= 6
typedef size_t mca_common_xyz_count_t;
typedef ptrdiff_t mca_common_xyz_unit_t;
#define MCA_COMMON_XYZ_OSC_VERSION OMPI_OSC_BASE_VERSION_4_0_0
#define MCA_COMMON_XYZ_COLL_COMPONENT mca_coll_base_component_3_0_0_t
#define MCA_COMMON_XYZ_COLL_VERSION MCA_COLL_BASE_VERSION_3_0_0
#define MCA_COMMON_XYZ_COLL_INSTALLS_ITSELF true
#define MCA_COMMON_XYZ_ERR_NOT_SHARED OMPI_ERR_NOT_SUPPORTED /* which gives a size of 0 */
#else
typedef int mca_common_xyz_count_t;
typedef int mca_common_xyz_unit_t;
#define MCA_COMMON_XYZ_OSC_VERSION OMPI_OSC_BASE_VERSION_3_0_0
#if OMPI_MAJOR_VERSION == 5
#define MCA_COMMON_XYZ_COLL_COMPONENT mca_coll_base_component_2_4_0_t
#define MCA_COMMON_XYZ_COLL_VERSION MCA_COLL_BASE_VERSION_2_4_0
#else
#define MCA_COMMON_XYZ_COLL_COMPONENT mca_coll_base_component_2_0_0_t
#define MCA_COMMON_XYZ_COLL_VERSION MCA_COLL_BASE_VERSION_2_0_0
#endif
#define MCA_COMMON_XYZ_COLL_INSTALLS_ITSELF false
#define MCA_COMMON_XYZ_ERR_NOT_SHARED MPI_ERR_RMA_FLAVOR
#endif

#if OMPI_MAJOR_VERSION >= 5

#include "ompi/mca/bml/base/base.h"
#include "ompi/runtime/params.h"

/* Open MPI 4.1 lacks it, and must load this component without an error so that it can decline. */
#pragma weak ompi_ftmpi_enabled
#pragma weak ompi_group_all_failed_procs
#pragma weak ompi_group_afp_mutex

#define MCA_COMMON_XYZ_MTL_FLAGS MCA_MTL_BASE_FLAG_SUPPORTS_EXT_CID

/* Defines the component's init function around `start`, which takes no arguments. One-sided needs
 * BTLs, and with cm alone nobody else starts them. cm cannot do fault tolerance. */
#define MCA_COMMON_XYZ_MTL_INIT(name, start) \
    static mca_mtl_base_module_t *name(bool progress_threads, bool mpi_threads, \
                                       bool *accelerators) \
    { \
        *accelerators = false; \
        if (mca_common_xyz_tolerates_faults() || \
            mca_bml_base_init(progress_threads, mpi_threads) != OMPI_SUCCESS) { \
            return NULL; \
        } \
        return start(); \
    }

/* A communicator made from a group, as in a session, has no index that its ranks agree on. It has a
 * number from the launcher instead, which the top bit keeps apart from the indexes. Before 5.0.7,
 * an intercommunicator shares that number with the communicator of its two leaders, and is told
 * from it by a nonzero second part. */
static inline uint32_t mca_common_xyz_context(const ompi_communicator_t *comm)
{
    if (OMPI_COMM_IS_GLOBAL_INDEX(comm)) {
        return comm->c_index;
    }
    return 0x80000000U | (uint32_t)comm->c_contextid.cid_base << 1 |
           (comm->c_contextid.cid_sub.u64 != 0);
}

/* Whether other ranks may send on a communicator that is only now being added. Open MPI mostly
 * makes them wait. One from a group has no parent to wait on, and 6.0 spares intercommunicators. */
static inline bool mca_common_xyz_may_be_in_use(const ompi_communicator_t *comm)
{
    return OMPI_COMM_IS_INTRINSIC(comm) || !OMPI_COMM_IS_GLOBAL_INDEX(comm) ||
           (OMPI_MAJOR_VERSION >= 6 && OMPI_COMM_IS_INTER(comm));
}

static inline bool mca_common_xyz_keeps_communicators(void)
{
    return true;
}

/* An error of a call that has no communicator, window or file. */
static inline int mca_common_xyz_raise(int error, const char *call)
{
    return ompi_errhandler_invoke(NULL, NULL, -1, error, call);
}

#else

#define MCA_COMMON_XYZ_MTL_FLAGS 0

static inline bool mca_common_xyz_may_be_in_use(const ompi_communicator_t *comm)
{
    return OMPI_COMM_IS_INTRINSIC(comm);
}

/* MPI_Finalize frees them whoever holds them, and a freed receive may complete after that. */
static inline bool mca_common_xyz_keeps_communicators(void)
{
    return !mca_common_xyz_is_finalizing();
}

static inline int mca_common_xyz_raise(int error, const char *call)
{
    return ompi_errhandler_invoke(MPI_COMM_WORLD->error_handler, MPI_COMM_WORLD,
                                  OMPI_ERRHANDLER_TYPE_COMM, error, call);
}

#define MCA_COMMON_XYZ_MTL_INIT(name, start) \
    static mca_mtl_base_module_t *name(bool progress_threads, bool mpi_threads) \
    { \
        (void)progress_threads, (void)mpi_threads; \
        return start(); \
    }

static inline uint32_t mca_common_xyz_context(const ompi_communicator_t *comm)
{
    return comm->c_contextid;
}

#endif

#if defined(OPAL_ENABLE_FT_MPI) && OPAL_ENABLE_FT_MPI

#define MCA_COMMON_XYZ_ERR_DEAD_RANK MPI_ERR_PROC_FAILED

static inline bool mca_common_xyz_tolerates_faults(void)
{
    return &ompi_ftmpi_enabled != NULL && ompi_ftmpi_enabled;
}

static inline bool mca_common_xyz_is_alive(const opal_proc_t *proc)
{
    return ((const ompi_proc_t *)proc)->proc_active;
}

/* The ranks that are known to have died, in the order of their deaths; false after the last. */
static inline bool mca_common_xyz_dead_rank(int index, opal_process_name_t *name)
{
    opal_mutex_lock(&ompi_group_afp_mutex);
    const ompi_group_t *dead = ompi_group_all_failed_procs;
    bool is_there = dead != NULL && index < dead->grp_proc_count;
    if (is_there) {
        *name = mca_common_xyz_group_name(dead, index);
    }
    opal_mutex_unlock(&ompi_group_afp_mutex);
    return is_there;
}

#else

#define MCA_COMMON_XYZ_ERR_DEAD_RANK MPI_ERR_OTHER

static inline bool mca_common_xyz_tolerates_faults(void)
{
    return false;
}

static inline bool mca_common_xyz_is_alive(const opal_proc_t *proc)
{
    return proc != NULL;
}

static inline bool mca_common_xyz_dead_rank(int index, opal_process_name_t *name)
{
    (void)index, (void)name;
    return false;
}

#endif

#endif
