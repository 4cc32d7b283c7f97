/* The `srq` transport: reliable connections into one shared receive queue, and RDMA over them. */
#ifndef XYZ_VERBS_H
#define XYZ_VERBS_H

#include "engine/core/region.h"

/* Fills in the engine's port address. Without a usable port, returns NULL and leaves the reason in
 * the address's port_text. */
xyz_transport_t *xyz_verbs_open(xyz_engine_t *engine);

/* Puts a key in the region's handle, if the whole region can be pinned with room to spare. */
void xyz_verbs_pin_region(xyz_transport_t *transport, xyz_region_t *region);
void xyz_verbs_unpin_region(xyz_transport_t *transport, xyz_region_t *region);

#endif
