#include "engine/core/transfer.h"

#include "engine/base/memcheck.h"
#include "engine/core/copy.h"

void xyz_transfer_start(xyz_transfer_t *transfer)
{
    const xyz_peer_t *peer = transfer->peer;
    bool plain = transfer->local.layout == NULL &&
                 !(transfer->remote.flags & (XYZ_HANDLE_PACKED | XYZ_HANDLE_COPY));

    transfer->started = 0;
    if (transfer->length == 0 || peer->has_ended) {
        transfer->finished(transfer, xyz_peer_status(peer));
        return;
    }
    /* Checked here too, since a direct mover does not ask the region's owner. */
    if (!xyz_within(transfer->offset, transfer->length, 0, transfer->remote.length)) {
        xyz_peer_fail(peer, "out of bounds", transfer->is_put ? "put" : "get");
    }
    xyz_trace(peer, XYZ_TRACE_TRANSFER_BEGIN, transfer->length, transfer);
    if (!plain || peer->mover == NULL || !peer->mover->start(transfer)) {
        xyz_copy_start(transfer, 0);
    }
}

void xyz_transfer_finish(xyz_transfer_t *transfer, xyz_status_t status)
{
    if (!transfer->is_put && transfer->local.layout == NULL && !xyz_peer_is_self(transfer->peer)) {
        xyz_memcheck_define(transfer->local.base,
                            xyz_min(transfer->length, transfer->local.length));
    }
    if (transfer->started != 0 && transfer->peer->mover != NULL) {
        transfer->peer->mover->timed(transfer);
    }
    xyz_trace(transfer->peer, XYZ_TRACE_TRANSFER_END, transfer->length, transfer);
    transfer->finished(transfer, status);
}
