/* Addresses travel by PMIx, in Open MPI's exchange at start-up. */
#include "common_xyz/common_xyz_private.h"
#include "opal/mca/pmix/pmix.h"

#define KEY "xyz.address"

void mca_common_xyz_publish(const xyz_address_t *address)
{
    int status;
    OPAL_MODEX_SEND_STRING(status, OPAL_PMIX_GLOBAL, KEY, address, sizeof(*address));
    if (status != OPAL_SUCCESS) {
        mca_common_xyz_fail(
            NULL, "cannot publish",
            (const char *const[XYZ_FAIL_ARGUMENTS]){address->host, opal_strerror(status)});
    }
}

bool mca_common_xyz_lookup(void *context, xyz_name_t name, xyz_address_t *address)
{
    (void)context;
    opal_process_name_t process = {.jobid = xyz_name_job(name), .vpid = xyz_name_rank(name)};
    uint8_t *data = NULL;
    size_t length = 0;
    int status;
    OPAL_MODEX_RECV_STRING(status, KEY, &process, &data, &length);
    if (status != OPAL_SUCCESS || data == NULL) {
        return false;
    }
    memcpy(address, data, xyz_min(length, sizeof(*address)));
    free(data);
    return true;
}

void mca_common_xyz_abort_job(void)
{
    opal_pmix.abort(1, "xyz cannot go on", NULL);
}
