/* Addresses travel by PMIx, in Open MPI's exchange at start-up. */
#include "common_xyz/common_xyz_private.h"

#include <unistd.h>

#if OPAL_MAJOR_VERSION >= 5
#include "opal/mca/pmix/pmix-internal.h"
#define SCOPE PMIX_GLOBAL
#else
#include "opal/mca/pmix/pmix.h"
#define SCOPE OPAL_PMIX_GLOBAL
#endif

#define KEY "xyz.address"

/* With sessions a job may start MPI again, and PMIx may still hold the last round's addresses. */
static char key_of_round[32];

void mca_common_xyz_put(const char *key, const void *data, size_t length)
{
    int status;
    OPAL_MODEX_SEND_STRING(status, SCOPE, (char *)key, (void *)data, length);
    if (status != 0) {
        MCA_COMMON_XYZ_TELL(XYZ_FATAL, "cannot publish", opal_process_info.nodename);
    }
}

static void end_fence(int status, void *outcome)
{
    *(_Atomic int *)outcome = status;
}

static bool fence_until(uint64_t deadline)
{
    enum { UNDER_WAY = 1 };
    _Atomic int *outcome = malloc(sizeof(*outcome)); /* left to a fence that is given up */
    if (outcome == NULL) {
        return false;
    }
    *outcome = UNDER_WAY;
#if OPAL_MAJOR_VERSION >= 5
    static pmix_info_t collect;
    PMIx_Info_load(&collect, PMIX_COLLECT_DATA, &(bool){true}, PMIX_BOOL);
    PMIx_Commit();
    int status = PMIx_Fence_nb(NULL, 0, &collect, 1, end_fence, (void *)outcome);
#else
    opal_pmix.commit();
    int status = opal_pmix.fence_nb(NULL, true, end_fence, (void *)outcome);
#endif
    while (status == 0 && *outcome == UNDER_WAY) {
        if (xyz_milliseconds() > deadline) {
            return false;
        }
        usleep(1000);
    }
    bool has_passed = *outcome == 0;
    free((void *)outcome);
    return has_passed;
}

void mca_common_xyz_fence(void)
{
    fence_until(UINT64_MAX);
}

bool mca_common_xyz_share(const char *key, const void *data, size_t length, unsigned seconds)
{
    mca_common_xyz_put(key, data, length);
    return fence_until(xyz_milliseconds() + (uint64_t)seconds * 1000);
}

void mca_common_xyz_publish(const xyz_address_t *address)
{
    static unsigned round;
    uint8_t packed[XYZ_PACKED_ADDRESS_MAX];
    size_t length = xyz_address_pack(address, packed);
    snprintf(key_of_round, sizeof(key_of_round), round == 0 ? KEY : KEY ".%u", round);
    mca_common_xyz_put(KEY, packed, length);
    if (round++ != 0) {
        mca_common_xyz_put(key_of_round, packed, length);
        mca_common_xyz_await_session_ends(KEY, key_of_round);
    }
}

bool mca_common_xyz_lookup(void *context, xyz_name_t name, xyz_address_t *address)
{
    (void)context;
    const char *key = xyz_name_job(name) == OPAL_PROC_MY_NAME.jobid ? key_of_round : KEY;
    uint8_t packed[XYZ_PACKED_ADDRESS_MAX] = {0};
    if (!mca_common_xyz_get(name, key, packed, sizeof(packed))) {
        return false;
    }
    xyz_address_unpack(packed, address);
    return true;
}

const char *mca_common_xyz_job_folder(void)
{
    return opal_process_info.job_session_dir;
}

unsigned mca_common_xyz_job_ranks(void)
{
#if OPAL_MAJOR_VERSION >= 5
    return opal_process_info.num_procs;
#else
    opal_process_name_t job = {.jobid = OPAL_PROC_MY_NAME.jobid, .vpid = OPAL_VPID_WILDCARD};
    uint32_t ranks = 1;
    uint32_t *place = &ranks;
    int status;
    OPAL_MODEX_RECV_VALUE_OPTIONAL(status, OPAL_PMIX_JOB_SIZE, &job, &place, OPAL_UINT32);
    return status == 0 ? ranks : 1;
#endif
}
