/* Takes the place of this folder's other files in a build without rdma-core. */
#include "engine/verbs/verbs.h"

#include <stdio.h>

xyz_transport_t *xyz_verbs_open(xyz_engine_t *engine)
{
    snprintf(engine->address.port_text, sizeof(engine->address.port_text),
             "this xyz was built without rdma-core, for shared memory only");
    return NULL;
}
