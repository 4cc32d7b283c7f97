/* The transports between nodes: `srq`, `rc`, `xrc` and `ud`, and RDMA. See docs/protocol.md. */
#ifndef XYZ_VERBS_H
#define XYZ_VERBS_H

#include "engine/core/peer.h"
#include "engine/transport/verbs/device/choice.h"
#include "engine/transport/verbs/device/plan.h"

/* Fills in the engine's network address. Without a usable port it adds no part, and leaves the
 * reason in the address's port_text. False if the engine cannot start; the host has then been told.
 */
bool xyz_verbs_open(xyz_engine_t *engine);

/* Names the lane that a peer has, and its two ports. Changes nothing unless it is a verbs lane. */
void xyz_verbs_describe_path(xyz_peer_t *peer, char transport[XYZ_TRANSPORTS_TEXT],
                             char here[XYZ_PORT_TEXT], char there[XYZ_PORT_TEXT]);

#endif
