/* Addresses travel by PMIx, in Open MPI's exchange at start-up. */
#include "common_xyz/common_xyz_private.h"

#if OPAL_MAJOR_VERSION >= 5
#include "opal/mca/pmix/pmix-internal.h"
#define SCOPE PMIX_GLOBAL
#define ABORT(status, text) PMIx_Abort(status, text, NULL, 0)
#else
#include "opal/mca/pmix/pmix.h"
#define SCOPE OPAL_PMIX_GLOBAL
#define ABORT(status, text) opal_pmix.abort(status, text, NULL)
#endif

#define KEY "xyz.address"

/* With sessions a job may start MPI again, and PMIx may still hold the last round's addresses. */
static char key_of_round[32];

static void publish_as(char *key, xyz_address_t *address)
{
    int status;
    OPAL_MODEX_SEND_STRING(status, SCOPE, key, address, sizeof(*address));
    if (status != 0) {
        mca_common_xyz_fail(NULL, "cannot publish",
                            (const char *const[XYZ_FAIL_ARGUMENTS]){address->host});
    }
}

void mca_common_xyz_publish(xyz_address_t *address)
{
    static unsigned round;
    snprintf(key_of_round, sizeof(key_of_round), round == 0 ? KEY : KEY ".%u", round);
    publish_as(KEY, address);
    if (round++ != 0) {
        publish_as(key_of_round, address);
    }
}

bool mca_common_xyz_lookup(void *context, xyz_name_t name, xyz_address_t *address)
{
    (void)context;
    opal_process_name_t process = {.jobid = xyz_name_job(name), .vpid = xyz_name_rank(name)};
    const char *key = process.jobid == OPAL_PROC_MY_NAME.jobid ? key_of_round : KEY;
    uint8_t *data = NULL;
    size_t length = 0;
    int status;
    OPAL_MODEX_RECV_STRING(status, key, &process, &data, &length);
    if (status != 0 || data == NULL) {
        return false;
    }
    memcpy(address, data, xyz_min(length, sizeof(*address)));
    free(data);
    return true;
}

void mca_common_xyz_abort_job(void)
{
    ABORT(1, "xyz cannot go on");
}
