/* Reading what another rank has published. Goodbyes and the job's summary need that as the
 * components close, when Open MPI 5.0 has finalized PMIx and forgotten the jobs' names. So we keep
 * those, and are one more of the users that PMIx counts. */
#include "common_xyz/common_xyz_private.h"

#if OPAL_MAJOR_VERSION >= 5
#include "opal/mca/pmix/pmix-internal.h"

typedef struct {
    uint64_t number;
    pmix_proc_t rank;
} job_t;

static xyz_map_t jobs;

/* NULL if memory has run out. */
static job_t *job_of(uint32_t number)
{
    pmix_proc_t named;
    job_t *job = xyz_map_ensure(&jobs, number, sizeof(*job));
    if (job != NULL && opal_pmix_convert_jobid(named.nspace, number) == OPAL_SUCCESS) {
        job->rank = named;
    }
    return job;
}

void mca_common_xyz_hold_pmix(void)
{
    PMIx_Init(NULL, NULL, 0);
    job_of(OPAL_PROC_MY_NAME.jobid);
}

void mca_common_xyz_release_pmix(void)
{
    xyz_map_clear(&jobs);
    PMIx_Finalize(NULL, 0);
}

static bool get(xyz_name_t name, const char *key, void *data, size_t most)
{
    job_t *job = job_of(xyz_name_job(name));
    pmix_value_t *value = NULL;
    if (job == NULL || job->rank.nspace[0] == '\0') {
        return false;
    }
    job->rank.rank = xyz_name_rank(name);
    if (PMIx_Get(&job->rank, key, NULL, 0, &value) != PMIX_SUCCESS || value == NULL) {
        return false;
    }
    memcpy(data, value->data.bo.bytes, xyz_min(value->data.bo.size, most));
    PMIX_VALUE_RELEASE(value);
    return true;
}

#else
#include "opal/mca/pmix/pmix.h"

void mca_common_xyz_hold_pmix(void)
{
}

void mca_common_xyz_release_pmix(void)
{
}

static bool get(xyz_name_t name, const char *key, void *data, size_t most)
{
    opal_process_name_t process = {.jobid = xyz_name_job(name), .vpid = xyz_name_rank(name)};
    uint8_t *copy = NULL;
    size_t length = 0;
    int status;
    OPAL_MODEX_RECV_STRING(status, key, &process, &copy, &length);
    if (status != 0 || copy == NULL) {
        return false;
    }
    memcpy(data, copy, xyz_min(length, most));
    free(copy);
    return true;
}

#endif

/* One at a time. PMIx answers a second request about a rank with the first one's memory, which that
 * one's caller may have freed, and the second then fails or never returns (pmix_client_get.c). */
bool mca_common_xyz_get(xyz_name_t name, const char *key, void *data, size_t most)
{
    static pthread_mutex_t asking = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&asking);
    bool is_found = get(name, key, data, most);
    pthread_mutex_unlock(&asking);
    return is_found;
}
