/* Takes the place of this folder's other files in a build without rdma-core. */
#include "engine/transport/verbs/verbs.h"

#include <stdio.h>

bool xyz_verbs_open(xyz_engine_t *engine)
{
    snprintf(engine->address.port_text, sizeof(engine->address.port_text),
             "this xyz was built without rdma-core, for shared memory only");
    return true;
}

bool xyz_ports_find(const xyz_engine_t *engine, xyz_candidates_t *all)
{
    *all = (xyz_candidates_t){.config = &engine->config, .max_rails = 1};
    return true;
}

void xyz_verbs_describe_path(xyz_peer_t *peer, char transport[XYZ_TRANSPORTS_TEXT],
                             char here[XYZ_PORT_TEXT], char there[XYZ_PORT_TEXT])
{
    (void)peer, (void)transport, (void)here, (void)there;
}
