/* Takes the place of cm.c in a build without librdmacm. No port is published, so no call comes. */
#include "engine/transport/verbs/connect/service.h"

int xyz_cm_open(xyz_service_t *service)
{
    (void)service;
    return -1;
}

void xyz_cm_close(xyz_service_t *service)
{
    (void)service;
}

void xyz_cm_call(xyz_service_t *service, const xyz_call_t *call)
{
    (void)service, (void)call;
}

void xyz_cm_release(xyz_service_t *service, const xyz_call_t *call)
{
    (void)service, (void)call;
}

void xyz_cm_serve(xyz_service_t *service)
{
    (void)service;
}

struct xyz_group *xyz_multicast_join(const xyz_network_t *network, uint64_t key, const char **fault)
{
    (void)network, (void)key;
    *fault = "xyz was built without librdmacm";
    return NULL;
}
