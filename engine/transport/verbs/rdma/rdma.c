/* The `user` and `kernel` movers: RDMA a piece at a time, on our connections or the module's.
 *
 * If the region's handle has no key, its owner is asked to pin each piece and lease a key for it.
 * When either side cannot pin a piece, or its connection breaks, the pieces under way finish and
 * the rest is copied. */
#include "engine/transport/verbs/rdma/rdma.h"
#include "engine/core/copy.h"

#include <errno.h>
#include <stdlib.h>

#define LEAST_STRIPE (128 * XYZ_KIB)
#define STRIPES_PER_TRANSFER 16
#define LONG_PIECES 4 /* under way to one peer, for which the budget has room; or as many bytes */
#define SHORT_PIECES 32
#define UNCOPIED_BYTES_AT_200 (12 * XYZ_KIB) /* Gb/s; copies hold a faster port back sooner */
#define KERNEL_MICROSECONDS \
    100 /* between looks of a sleeping rank, since the module wakes nobody */

typedef struct {
    xyz_waiter_t waiter; /* until the connection is up and has room */
    xyz_posted_rdma_t posted;
    xyz_transfer_t *transfer;
    xyz_endpoint_t *endpoint;
    xyz_path_t *path; /* NULL if the module moves it */
    size_t offset;    /* into the transfer */
    size_t length;
    xyz_pin_t *pin; /* NULL if the transfer has one */
    xyz_id_t lease; /* the owner's id for the key, if it is a leased one */
    uint32_t remote_key;
    xyz_stop_t stop; /* once it has been posted as a write */
} piece_t;

/* Of a transfer: `issued` bytes have been given to pieces, `pieces` of which are under way, and
 * `moved` is where copying must take over: the lowest offset of a failed piece, or else the end. */
static bool wants_pieces(const xyz_transfer_t *transfer)
{
    return transfer->issued < transfer->moved;
}

static void end_piece(xyz_endpoint_t *endpoint, piece_t *piece, bool moved)
{
    xyz_transfer_t *transfer = piece->transfer;
    if (piece->pin != NULL) {
        xyz_memory_unpin(xyz_rdma_of(endpoint->flow.peer->engine), piece->pin);
    }
    if (piece->lease != 0) {
        xyz_lane_post(transfer->peer, XYZ_KIND_KEY_RETURN, &piece->lease, sizeof(piece->lease));
    }
    if (!moved) {
        if (piece->stop.is_set) {
            xyz_lane_post(transfer->peer, XYZ_KIND_STOP, &piece->stop, sizeof(piece->stop));
        }
        if (wants_pieces(transfer)) {
            xyz_queue_remove(&endpoint->transfers, &transfer->waiter.node);
        }
        transfer->moved = xyz_min(transfer->moved, piece->offset);
    }
    endpoint->piece_bytes -= piece->length;
    free(piece);
    endpoint->pieces--;
    endpoint->pieces_done += moved;
    if (--transfer->pieces != 0 || wants_pieces(transfer)) {
        return;
    }
    xyz_counters_t *counters = &endpoint->flow.peer->engine->counters;
    xyz_memory_unpin_transfer(xyz_rdma_of(endpoint->flow.peer->engine), transfer);
    *(transfer->by_kernel ? &counters->kernel_bytes : &counters->rdma_bytes) += transfer->moved;
    if (transfer->moved < transfer->length) {
        xyz_copy_start(transfer, transfer->moved);
    } else {
        xyz_transfer_finish(transfer, XYZ_OK);
    }
}

static struct ibv_send_wr read_for(const piece_t *piece, struct ibv_sge *memory)
{
    const xyz_transfer_t *transfer = piece->transfer;
    const xyz_pin_t *pin = piece->pin != NULL ? piece->pin : transfer->pin;
    *memory =
        (struct ibv_sge){(uintptr_t)transfer->local.base + piece->offset, (uint32_t)piece->length,
                         xyz_pin_on(pin, piece->path->rail->index)->lkey};
    return (struct ibv_send_wr){
        .sg_list = memory,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_READ,
        .wr.rdma = {transfer->remote.base + transfer->offset + piece->offset, piece->remote_key},
        .qp_type.xrc.remote_srqn = piece->path->route.rail.srq};
}

static void post_requests(piece_t *piece, xyz_connection_t *connection)
{
    const xyz_transfer_t *transfer = piece->transfer;
    const xyz_rail_t *rail = connection->rail;
    struct ibv_sge memory;
    struct ibv_sge scratch = {(uintptr_t)rail->scratch.memory, 1, rail->scratch.mr->lkey};
    struct ibv_send_wr read = read_for(piece, &memory);
    struct ibv_send_wr write = read;

    /* A write completes when the other card has it; reading a byte back proves it is in memory. */
    if (transfer->is_put) {
        piece->stop = xyz_stop_for(piece->path, connection);
        write.opcode = IBV_WR_RDMA_WRITE;
        write.next = &read;
        read.sg_list = &scratch;
        read.wr.rdma.remote_addr += piece->length - 1;
        xyz_connection_prepare(connection, &write, XYZ_WORK_SEND);
    }
    xyz_connection_prepare(connection, &read, XYZ_WORK_PIECE);
    xyz_queue_push(&connection->pieces, &piece->posted.node);
    xyz_slots_post(&piece->endpoint->all->slots, connection, transfer->is_put ? &write : &read);
}

/* A piece's end may put more work on the lane, so it is left until the backlog is not being run. */
static xyz_resume_t give_up_later(piece_t *piece)
{
    xyz_rdma_t *rdma = xyz_rdma_of(piece->transfer->peer->engine);
    xyz_queue_push(&rdma->failed, &piece->posted.node);
    xyz_schedule(rdma->part.engine, &rdma->chore);
    return XYZ_SENT;
}

/* EFA completes a write once it is in memory. */
static xyz_resume_t post_by_srd(xyz_waiter_t *waiter, xyz_peer_t *peer)
{
    piece_t *piece = XYZ_OWNER(waiter, piece_t, waiter);
    xyz_endpoint_t *endpoint = piece->endpoint;
    xyz_rdma_t *rdma = xyz_rdma_of(peer->engine);
    if (piece->path != xyz_endpoint_path(endpoint) || endpoint->flow.closed) {
        return give_up_later(piece);
    }
    if (!xyz_endpoint_attach(endpoint) || endpoint->flow.ops->room(&endpoint->flow) == 0) {
        return XYZ_LANE_FULL;
    }
    if (endpoint->state != XYZ_DATAGRAMS) {
        return give_up_later(piece);
    }
    struct ibv_sge memory;
    struct ibv_send_wr request = read_for(piece, &memory);
    request.opcode = piece->transfer->is_put ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
    xyz_ud_qp_post_rdma(&endpoint->rail->datagrams, endpoint->destination->ah, endpoint->qp,
                        &request, &piece->posted);
    peer->engine->counters.work_requests++;
    peer->engine->counters.signalled_requests++;
    rdma->srd_pieces++;
    xyz_schedule(peer->engine, &rdma->chore);
    return XYZ_SENT;
}

/* A piece waits only for the lane's own connection, and only while that is being made. */
static xyz_resume_t post_piece(xyz_waiter_t *waiter, xyz_peer_t *peer)
{
    (void)peer;
    piece_t *piece = XYZ_OWNER(waiter, piece_t, waiter);
    xyz_endpoint_t *endpoint = piece->endpoint;
    xyz_connection_t *connection = xyz_path_connection(piece->path);
    if (connection == NULL && (piece->path != xyz_endpoint_path(endpoint) ||
                               !xyz_endpoint_wants_connection(endpoint) || endpoint->flow.closed)) {
        return give_up_later(piece);
    }
    if (connection == NULL || xyz_endpoint_is_blocked(endpoint) ||
        xyz_connection_room(connection) < 2) {
        return XYZ_LANE_FULL;
    }
    post_requests(piece, connection);
    return XYZ_SENT;
}

static xyz_resume_t post_to_kernel(xyz_waiter_t *waiter, xyz_peer_t *peer)
{
    piece_t *piece = XYZ_OWNER(waiter, piece_t, waiter);
    xyz_endpoint_t *endpoint = piece->endpoint;
    xyz_rdma_t *rdma = xyz_rdma_of(peer->engine);
    if (xyz_endpoint_kernel_piece(endpoint) == 0 || peer->has_ended) {
        return give_up_later(piece);
    }
    if (!xyz_endpoint_kernel_is_ready(endpoint)) {
        return XYZ_LANE_FULL;
    }
    int error = xyz_kernel_post(&rdma->kernel, endpoint->kernel, piece->transfer, piece->offset,
                                piece->length, piece->remote_key, piece);
    if (error == 0 || error == EAGAIN) {
        xyz_schedule(peer->engine, &rdma->chore);
        return error == 0 ? XYZ_SENT : XYZ_LANE_FULL;
    }
    xyz_endpoint_kernel_failed(endpoint, error);
    return give_up_later(piece);
}

static void use_key(xyz_endpoint_t *endpoint, piece_t *piece, uint32_t remote_key)
{
    xyz_transfer_t *transfer = piece->transfer;
    piece->remote_key = remote_key;
    xyz_rdma_t *rdma = xyz_rdma_of(endpoint->flow.peer->engine);
    bool is_pinned =
        piece->path == NULL /* the module's */ ||
        xyz_memory_pin_transfer(rdma, transfer, piece->path->rail->index, piece->offset == 0);
    if (!is_pinned) {
        piece->pin = xyz_memory_pin_piece(rdma, piece->path->rail->index,
                                          transfer->local.base + piece->offset, piece->length,
                                          transfer->is_put ? 0 : XYZ_ACCESS_LOCAL_WRITE);
    }
    if (is_pinned || piece->pin != NULL) {
        xyz_lane_enqueue(transfer->peer, &piece->waiter);
    } else {
        end_piece(endpoint, piece, false);
    }
}

/* Gives the piece its length and its path. False if nothing can move it now. */
static bool plan_piece(piece_t *piece)
{
    const xyz_transfer_t *transfer = piece->transfer;
    xyz_path_t *paths[XYZ_STRIPES];
    size_t count = transfer->by_kernel ? 0 : xyz_stripes(piece->endpoint, paths);
    size_t most = transfer->by_kernel ? xyz_endpoint_kernel_piece(piece->endpoint)
                  : count != 0        ? piece->endpoint->piece
                                      : 0;
    if (count > 1) {
        most = xyz_min(most, xyz_max(transfer->length / STRIPES_PER_TRANSFER, LEAST_STRIPE));
    }
    for (size_t i = 0; i < count; i++) {
        most = xyz_min(most, (size_t)1 << xyz_min(paths[i]->rail->address->longest,
                                                  paths[i]->route.rail.longest));
    }
    piece->length = xyz_min(transfer->length - transfer->issued, most != 0 ? most : SIZE_MAX);
    piece->path = count != 0 ? xyz_stripe_for(paths, count, piece->length) : NULL;
    return most != 0;
}

static void piece_finished(xyz_posted_rdma_t *posted, bool has_moved);

static void start_piece(xyz_endpoint_t *endpoint, xyz_transfer_t *transfer)
{
    static const xyz_waiter_type_t by_connection = {.resume = post_piece, .allocated = true};
    static const xyz_waiter_type_t by_srd = {.resume = post_by_srd, .allocated = true};
    static const xyz_waiter_type_t by_kernel = {.resume = post_to_kernel, .allocated = true};
    xyz_engine_t *engine = endpoint->flow.peer->engine;
    piece_t *piece = xyz_alloc(engine, sizeof(*piece));
    *piece = (piece_t){.waiter.type = transfer->by_kernel ? &by_kernel : &by_connection,
                       .posted.finished = piece_finished,
                       .transfer = transfer,
                       .endpoint = endpoint,
                       .offset = transfer->issued};
    bool can_move = plan_piece(piece);
    if (piece->path != NULL && piece->path->plan.connected == 0) {
        piece->waiter.type = &by_srd;
    }
    transfer->issued += piece->length;
    endpoint->piece_bytes += piece->length;
    transfer->pieces++;
    endpoint->pieces++;
    if (!wants_pieces(transfer)) {
        xyz_queue_pop(&endpoint->transfers);
    }
    unsigned their_rail = piece->path != NULL ? piece->path->route.gid.rail : XYZ_KERNEL_RAIL;
    if (!can_move || transfer->peer->has_ended) {
        end_piece(endpoint, piece, false);
    } else if (transfer->remote.flags & (XYZ_HANDLE_KEYED << their_rail)) {
        use_key(endpoint, piece, transfer->remote.remote_keys[their_rail % XYZ_RAILS]);
    } else {
        xyz_key_request_t request = {xyz_id_add(engine, XYZ_ID_PIECE, piece),
                                     transfer->remote.id,
                                     transfer->offset + piece->offset,
                                     piece->length,
                                     transfer->is_put,
                                     their_rail};
        xyz_peer_await(transfer->peer);
        xyz_lane_post(transfer->peer, XYZ_KIND_KEY_REQUEST, &request, sizeof(request));
    }
}

static void start_pieces(xyz_endpoint_t *endpoint)
{
    while (endpoint->transfers.first != NULL &&
           (endpoint->pieces < LONG_PIECES ||
            (endpoint->pieces < SHORT_PIECES &&
             endpoint->piece_bytes <= (LONG_PIECES - 1) * endpoint->piece))) {
        start_piece(endpoint, XYZ_OWNER(endpoint->transfers.first, xyz_transfer_t, waiter.node));
    }
}

static bool card_can_move(xyz_endpoint_t *endpoint, bool is_put)
{
    if (endpoint->transport != XYZ_TRANSPORT_SRD) {
        return xyz_endpoint_wants_connection(endpoint);
    }
    const xyz_path_t *path = xyz_endpoint_path(endpoint);
    return !is_put ||
           !((path->rail->address->flags | path->route.rail.flags) & XYZ_RAIL_LACKS_WRITES);
}

static bool start(xyz_transfer_t *transfer)
{
    xyz_peer_t *peer = transfer->peer;
    if (transfer->length < XYZ_RDMA_FROM) {
        return false;
    }
    xyz_endpoint_t *endpoint = xyz_endpoint_wake(peer);
    xyz_flow_activate(&endpoint->flow);
    bool by_card = card_can_move(endpoint, transfer->is_put);

    /* With a key of the card's, as windows have, nothing is needed of a target that is computing.
     */
    bool has_own_key =
        by_card && (transfer->remote.flags & (XYZ_HANDLE_KERNEL - XYZ_HANDLE_KEYED)) != 0;
    transfer->by_kernel = !has_own_key && xyz_endpoint_kernel_piece(endpoint) != 0;
    if (!transfer->by_kernel && !by_card) {
        return false;
    }
    transfer->pin = NULL;
    transfer->issued = 0;
    transfer->pieces = 0;
    transfer->moved = transfer->length;
    xyz_queue_push(&endpoint->transfers, &transfer->waiter.node);
    start_pieces(endpoint);
    return true;
}

/* Only a helper thread lets the send finish while its receiver computes, as an eager one would. */
static bool prefers(xyz_peer_t *peer, const xyz_buffer_t *buffer)
{
    const xyz_endpoint_t *endpoint = xyz_endpoint_if_awake(peer);
    if (buffer->length < XYZ_RDMA_FROM || endpoint == NULL || endpoint->state != XYZ_CONNECTED ||
        !endpoint->has_helper) {
        return false;
    }
    const xyz_path_t *path = &endpoint->paths[endpoint->path];
    size_t gigabits = xyz_route_speed(endpoint->all->network->address, &path->route) / 2;
    return gigabits * buffer->length > UNCOPIED_BYTES_AT_200 * 200 && xyz_path_can_rdma(path) &&
           xyz_memory_is_reused(xyz_rdma_of(peer->engine), buffer->base);
}

const xyz_mover_t xyz_rdma_mover = {.start = start, .prefers = prefers};

static void piece_finished(xyz_posted_rdma_t *posted, bool has_moved)
{
    piece_t *piece = XYZ_OWNER(posted, piece_t, posted);
    xyz_endpoint_t *endpoint = piece->endpoint;
    end_piece(endpoint, piece, has_moved);
    start_pieces(endpoint);
}

/* A write that nobody has refused might yet land on newer data, and SRD has no connection to stop.
 */
static unsigned finish_srd_pieces(xyz_rdma_t *rdma, xyz_ud_qp_t *ud)
{
    unsigned count = 0;
    xyz_ud_qp_reap(ud);
    for (; ud->finished.first != NULL; count++) {
        piece_t *piece = XYZ_OWNER(xyz_queue_pop(&ud->finished), piece_t, posted.node);
        enum ibv_wc_status status = piece->posted.status;
        if (piece->transfer->is_put && status == IBV_WC_RESP_TIMEOUT_ERR) {
            xyz_endpoint_lose(piece->endpoint, "connection broken", ibv_wc_status_str(status));
        }
        rdma->srd_pieces--;
        piece_finished(&piece->posted, status == IBV_WC_SUCCESS);
    }
    return count;
}

/* It keeps itself scheduled while the module or an SRD queue pair has pieces of ours. */
static unsigned finish_pieces(xyz_chore_t *chore)
{
    xyz_rdma_t *rdma = XYZ_OWNER(chore, xyz_rdma_t, chore);
    xyz_kernel_t *kernel = &rdma->kernel;
    unsigned count = 0;
    int error;
    for (; rdma->failed.first != NULL; count++) {
        piece_finished((xyz_posted_rdma_t *)xyz_queue_pop(&rdma->failed), false);
    }
    for (piece_t *piece;
         kernel->posted != kernel->seen && (piece = xyz_kernel_next(kernel, &error)) != NULL;
         count++) {
        if (error != 0) {
            xyz_endpoint_kernel_failed(piece->endpoint, error);
        }
        piece_finished(&piece->posted, error == 0);
    }
    for (unsigned i = 0; rdma->srd_pieces != 0 && i < rdma->network->rail_count; i++) {
        xyz_ud_qp_t *ud = &rdma->network->rails[i].datagrams;
        count += ud->is_srd ? finish_srd_pieces(rdma, ud) : 0;
    }
    if (kernel->posted != kernel->seen || rdma->srd_pieces != 0) {
        xyz_schedule(rdma->part.engine, chore);
    }
    return count;
}

static void on_key_reply(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    xyz_key_reply_t reply;
    xyz_message_head(peer, &reply, sizeof(reply), data, length);
    piece_t *piece = xyz_peer_object(peer, XYZ_ID_PIECE, reply.piece);
    if (piece->transfer->peer != peer) {
        xyz_peer_fail_packet(peer, "an answer that does not fit its transfer");
    }
    xyz_endpoint_t *endpoint = piece->endpoint;
    xyz_ids_remove(&peer->engine->ids, reply.piece);
    xyz_peer_answered(peer);
    piece->lease = reply.lease;
    if (reply.lease != 0) {
        use_key(endpoint, piece, (uint32_t)reply.remote_key);
    } else {
        end_piece(endpoint, piece, false);
    }
    start_pieces(endpoint);
}

/* Pieces that wait for a key end here. The others end with their connection, or in the backlog. */
static void end_peer(xyz_part_t *part, xyz_peer_t *peer)
{
    xyz_ids_t *ids = &part->engine->ids;
    xyz_leases_take_back(xyz_rdma_of(part->engine), peer);
    for (xyz_id_t id = 0; (id = xyz_ids_next(ids, XYZ_ID_PIECE, id)) != 0;) {
        piece_t *piece = xyz_ids_find(ids, XYZ_ID_PIECE, id);
        if (piece->transfer->peer == peer) {
            xyz_ids_remove(ids, id);
            xyz_peer_answered(peer);
            piece_finished(&piece->posted, false);
        }
    }
}

static unsigned patience(xyz_part_t *part)
{
    return xyz_rdma_of(part->engine)->chore.is_queued ? KERNEL_MICROSECONDS : XYZ_FOREVER;
}

bool xyz_rdma_open(xyz_rdma_t *rdma, xyz_engine_t *engine, xyz_network_t *network)
{
    static const xyz_handler_t handlers[] = {
        [XYZ_OWN_KIND(XYZ_KIND_KEY_REQUEST)] = xyz_lease_on_request,
        [XYZ_OWN_KIND(XYZ_KIND_KEY_REPLY)] = on_key_reply,
        [XYZ_OWN_KIND(XYZ_KIND_KEY_RETURN)] = xyz_lease_on_return,
        [XYZ_OWN_KIND(XYZ_KIND_STOP)] = xyz_rdma_on_stop,
    };
    *rdma = (xyz_rdma_t){.part = {.patience = patience, .end_peer = end_peer},
                         .network = network,
                         .chore.run = finish_pieces};
    xyz_memory_open(rdma);
    xyz_engine_add(engine, XYZ_PART_RDMA, &rdma->part, handlers, XYZ_COUNT(handlers));
    return xyz_kernel_open(&rdma->kernel, engine, network->budget.user_bytes / 2);
}

void xyz_rdma_close(xyz_rdma_t *rdma)
{
    xyz_leases_take_back(rdma, NULL);
    xyz_kernel_nodes_close(rdma);
    xyz_kernel_close(&rdma->kernel);
}
