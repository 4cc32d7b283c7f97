/* The `user` mover: RDMA from registered memory, a piece at a time.
 *
 * If the region's handle has no key, its owner is asked to pin each piece and lend a key for it.
 * When either side cannot pin a piece, the pieces under way finish and the rest is copied. */
#include "engine/core/copy.h"
#include "engine/verbs/state.h"

#include <stdlib.h>

typedef struct {
    xyz_waiter_t waiter; /* until the connection is up and has room */
    xyz_transfer_t *transfer;
    size_t offset; /* into the transfer */
    size_t length;
    xyz_pin_t *pin;
    xyz_id_t loan; /* the owner's id for the key, if it is a borrowed one */
    uint32_t remote_key;
} piece_t;

typedef struct {
    xyz_id_t piece;
    xyz_id_t region;
    uint64_t offset;
    uint64_t length;
    uint64_t is_put;
} key_request_t;

typedef struct {
    xyz_id_t piece;
    xyz_id_t loan; /* 0: refused */
    uint64_t remote_key;
} key_reply_t;

/* Of a transfer: `issued` bytes have been given to pieces, `pieces` of which are under way, and
 * `moved` is where copying must take over: at the end, unless a piece could not be pinned. */
static bool wants_pieces(const xyz_transfer_t *transfer)
{
    return transfer->issued < transfer->moved;
}

static void end_piece(xyz_link_t *link, piece_t *piece, bool moved)
{
    xyz_transfer_t *transfer = piece->transfer;
    if (piece->pin != NULL) {
        xyz_memory_unpin(link->verbs, piece->pin);
    }
    if (piece->loan != 0) {
        xyz_lane_post(transfer->peer, XYZ_KIND_KEY_RETURN, &piece->loan, sizeof(piece->loan));
    }
    if (!moved) {
        if (wants_pieces(transfer)) {
            xyz_queue_remove(&link->transfers, &transfer->waiter.node);
        }
        transfer->moved = xyz_min(transfer->moved, piece->offset);
    }
    free(piece);
    link->pieces--;
    if (--transfer->pieces != 0 || wants_pieces(transfer)) {
        return;
    }
    link->verbs->engine->counters.rdma_bytes += transfer->moved;
    if (transfer->moved < transfer->length) {
        xyz_copy_start(transfer, transfer->moved);
    } else {
        transfer->finished(transfer);
    }
}

static xyz_resume_t post_piece(xyz_waiter_t *waiter, xyz_peer_t *peer)
{
    piece_t *piece = XYZ_OWNER(waiter, piece_t, waiter);
    const xyz_transfer_t *transfer = piece->transfer;
    xyz_link_t *link = xyz_link_of(peer->flow);
    const xyz_device_t *device = &link->verbs->device;
    if (!xyz_link_ops.ready(peer->flow, 0)) {
        return XYZ_BLOCKED;
    }
    uint64_t remote = transfer->remote.base + transfer->offset + piece->offset;
    struct ibv_sge memory = {(uintptr_t)transfer->local.base + piece->offset,
                             (uint32_t)piece->length, piece->pin->local_key};
    struct ibv_send_wr read = {.wr_id = (uintptr_t)piece | XYZ_WORK_PIECE,
                               .sg_list = &memory,
                               .num_sge = 1,
                               .opcode = IBV_WR_RDMA_READ,
                               .send_flags = IBV_SEND_SIGNALED,
                               .wr.rdma = {remote, piece->remote_key}};
    if (!transfer->is_put) {
        xyz_link_post(link, &read);
        return XYZ_SENT;
    }
    /* A write completes when the other card has it; reading a byte back proves it is in memory. */
    struct ibv_send_wr write = read;
    struct ibv_sge scratch = {(uintptr_t)device->scratch, 1, device->pool_mr->lkey};
    write.opcode = IBV_WR_RDMA_WRITE;
    write.send_flags = 0;
    write.next = &read;
    read.sg_list = &scratch;
    read.wr.rdma.remote_addr += piece->length - 1;
    xyz_link_post(link, &write);
    return XYZ_SENT;
}

static void use_key(xyz_link_t *link, piece_t *piece, uint32_t remote_key)
{
    xyz_transfer_t *transfer = piece->transfer;
    piece->remote_key = remote_key;
    piece->pin = xyz_memory_pin(link->verbs, transfer->local.base + piece->offset, piece->length,
                                transfer->is_put ? 0 : XYZ_ACCESS_LOCAL_WRITE);
    if (piece->pin != NULL) {
        xyz_lane_enqueue(transfer->peer, &piece->waiter);
    } else {
        end_piece(link, piece, false);
    }
}

static void start_pieces(xyz_link_t *link)
{
    xyz_engine_t *engine = link->verbs->engine;
    while (link->pieces < XYZ_LINK_PIECES && link->transfers.first != NULL) {
        xyz_transfer_t *transfer = XYZ_OWNER(link->transfers.first, xyz_transfer_t, waiter.node);
        piece_t *piece = xyz_alloc(engine, sizeof(*piece));
        *piece = (piece_t){.waiter = {.resume = post_piece, .allocated = true},
                           .transfer = transfer,
                           .offset = transfer->issued,
                           .length = xyz_min(transfer->length - transfer->issued, link->piece)};
        transfer->issued += piece->length;
        transfer->pieces++;
        link->pieces++;
        if (!wants_pieces(transfer)) {
            xyz_queue_pop(&link->transfers);
        }
        if (transfer->remote.flags & XYZ_HANDLE_KEYED) {
            use_key(link, piece, transfer->remote.remote_key);
        } else {
            key_request_t request = {xyz_id_add(engine, XYZ_ID_PIECE, piece), transfer->remote.id,
                                     transfer->offset + piece->offset, piece->length,
                                     transfer->is_put};
            xyz_lane_post(transfer->peer, XYZ_KIND_KEY_REQUEST, &request, sizeof(request));
        }
    }
}

static bool start(xyz_transfer_t *transfer)
{
    xyz_link_t *link = xyz_link_of(transfer->peer->flow);
    if (transfer->length < XYZ_RDMA_FROM) {
        return false;
    }
    transfer->issued = 0;
    transfer->pieces = 0;
    transfer->moved = transfer->length;
    xyz_queue_push(&link->transfers, &transfer->waiter.node);
    start_pieces(link);
    return true;
}

const xyz_mover_t xyz_rdma_mover = {.start = start};

void xyz_rdma_completed(void *piece, const struct ibv_wc *completion)
{
    xyz_peer_t *peer = ((piece_t *)piece)->transfer->peer;
    xyz_link_t *link = xyz_link_of(peer->flow);
    if (completion->status != IBV_WC_SUCCESS) {
        xyz_peer_fail(peer, "connection broken",
                      link->broken != NULL ? link->broken : ibv_wc_status_str(completion->status));
    }
    link->verbs->completions--;
    end_piece(link, piece, true);
    start_pieces(link);
}

static void on_key_request(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    key_request_t request;
    xyz_message_head(peer, &request, sizeof(request), data, length);
    unsigned access = request.is_put ? XYZ_ACCESS_REMOTE_WRITE : XYZ_ACCESS_REMOTE_READ;
    const xyz_region_t *region =
        xyz_region_check(peer, request.region, request.offset, request.length, access);
    key_reply_t reply = {.piece = request.piece};

    /* A put reads a byte back, so one into memory that may not be read is left to copying. */
    if (region->buffer.layout == NULL && request.length != 0 &&
        (region->access & XYZ_ACCESS_REMOTE_READ)) {
        xyz_pin_t *pin =
            xyz_memory_pin(xyz_verbs_of(peer->engine->verbs), region->buffer.base + request.offset,
                           request.length, access | XYZ_ACCESS_REMOTE_READ);
        if (pin != NULL) {
            reply.loan = xyz_id_add(peer->engine, XYZ_ID_LOAN, pin);
            reply.remote_key = pin->remote_key;
        }
    }
    xyz_lane_post(peer, XYZ_KIND_KEY_REPLY, &reply, sizeof(reply));
}

static void on_key_reply(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    key_reply_t reply;
    xyz_message_head(peer, &reply, sizeof(reply), data, length);
    piece_t *piece = xyz_peer_object(peer, XYZ_ID_PIECE, reply.piece);
    if (piece->transfer->peer != peer) {
        xyz_peer_fail_packet(peer, "an answer that does not fit its transfer");
    }
    xyz_link_t *link = xyz_link_of(peer->flow);
    xyz_ids_remove(&peer->engine->ids, reply.piece);
    piece->loan = reply.loan;
    if (reply.loan != 0) {
        use_key(link, piece, (uint32_t)reply.remote_key);
    } else {
        end_piece(link, piece, false);
    }
    start_pieces(link);
}

static void on_key_return(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    xyz_id_t loan;
    xyz_message_head(peer, &loan, sizeof(loan), data, length);
    xyz_memory_unpin(xyz_verbs_of(peer->engine->verbs), xyz_peer_object(peer, XYZ_ID_LOAN, loan));
    xyz_ids_remove(&peer->engine->ids, loan);
}

void xyz_rdma_open(xyz_verbs_t *verbs)
{
    verbs->engine->handlers[XYZ_KIND_KEY_REQUEST] = on_key_request;
    verbs->engine->handlers[XYZ_KIND_KEY_REPLY] = on_key_reply;
    verbs->engine->handlers[XYZ_KIND_KEY_RETURN] = on_key_return;
}
