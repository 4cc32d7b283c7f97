/* The sending side of tagged messages. */
#include "engine/protocol/tagged/state.h"

static void release(xyz_send_t *send)
{
    xyz_engine_t *engine = send->peer->engine;
    if (send->is_rendezvous) {
        xyz_region_close(engine, &send->region);
    }
    if (send->id != 0) {
        xyz_ids_remove(&engine->ids, send->id);
        xyz_peer_answered(send->peer);
    }
    assert(send->state != XYZ_SEND_DONE);
    send->state = XYZ_SEND_DONE;
    xyz_trace(send->peer, XYZ_TRACE_SEND, send->buffer.length, NULL);
}

static void finish(xyz_send_t *send, xyz_status_t status)
{
    release(send);
    xyz_complete(send->peer->engine, &send->done, status);
}

static xyz_eager_head_t make_head(xyz_send_t *send)
{
    if (send->id == 0 && (send->synchronous || send->is_rendezvous)) {
        send->id = xyz_id_add(send->peer->engine, XYZ_ID_SEND, send);
        xyz_peer_await(send->peer);
    }
    return xyz_head(send->envelope, send->buffer.length, send->id);
}

static bool send_rts(xyz_send_t *send)
{
    xyz_peer_t *peer = send->peer;
    if (!send->is_rendezvous) {
        send->is_rendezvous = true;
        xyz_region_open(peer->engine, &send->region, &send->buffer, XYZ_ACCESS_REMOTE_READ, peer);
    }
    xyz_rts_t rts = {make_head(send), send->region.handle};
    bool is_withheld =
        !send->synchronous && send->buffer.length <= peer->engine->config.eager_limit;
    xyz_message_t message = {.kind = send->is_lingering ? XYZ_KIND_RTS_EAGER
                                     : is_withheld      ? XYZ_KIND_RTS_WITHHELD
                                                        : XYZ_KIND_RTS,
                             .head = &rts,
                             .head_length = sizeof(rts)};
    if (!peer->send(peer, &message)) {
        return false;
    }
    xyz_tagged_state(peer)->credit -=
        send->is_lingering ? send->buffer.length + XYZ_EAGER_OVERHEAD : 0;
    return true;
}

static bool should_linger(const xyz_send_t *send)
{
    const xyz_mover_t *mover = send->peer->mover;
    return send->may_linger && !send->synchronous && send->buffer.layout == NULL && mover != NULL &&
           mover->prefers != NULL && mover->prefers(send->peer, &send->buffer);
}

/* In fragments, so that the receiver copies one out while we copy the next in. */
static bool send_eagerly(xyz_send_t *send)
{
    xyz_peer_t *peer = send->peer;
    xyz_eager_head_t head = make_head(send);
    do {
        size_t length =
            xyz_min(send->buffer.length - send->sent, xyz_eager_fragment(peer, &send->buffer));
        xyz_message_t message = {.kind = XYZ_KIND_EAGER_MORE,
                                 .body = xyz_buffer_part(&send->buffer, send->sent, length)};
        if (send->state == XYZ_SEND_QUEUED) {
            message.kind = send->synchronous ? XYZ_KIND_EAGER_SYNC : XYZ_KIND_EAGER;
            message.head = &head;
            message.head_length = (uint32_t)xyz_eager_head_length(send->synchronous);
        }
        if (!peer->send(peer, &message)) {
            return false;
        }
        if (send->state == XYZ_SEND_QUEUED) {
            send->state = XYZ_SEND_FLOWING;
            xyz_tagged_state(peer)->credit -= send->buffer.length + XYZ_EAGER_OVERHEAD;
        }
        send->sent += message.body.length;
    } while (send->sent < send->buffer.length);
    return true;
}

static void ask_to_cancel(const xyz_send_t *send)
{
    xyz_lane_post(send->peer, XYZ_KIND_CANCEL, &send->id, sizeof(send->id));
}

/* Sends that lack credit leave the lane's backlog, so as not to hold up other traffic. */
static xyz_resume_t resume_sends(xyz_waiter_t *waiter, xyz_peer_t *peer)
{
    xyz_tagged_peer_t *state = XYZ_OWNER(waiter, xyz_tagged_peer_t, waiter);
    for (bool first = true; state->sends.first != NULL; first = false) {
        xyz_send_t *send = XYZ_OWNER(state->sends.first, xyz_send_t, queued);
        if (XYZ_UNLIKELY(peer->has_ended)) {
            xyz_list_remove(&state->sends, &send->queued);
            finish(send, XYZ_PEER_ENDED);
            continue;
        }
        bool unstarted = send->state == XYZ_SEND_QUEUED;
        bool is_rendezvous = unstarted && (send->is_rendezvous || state->is_full ||
                                           send->buffer.length > peer->engine->config.eager_limit);
        if (unstarted && !is_rendezvous &&
            send->buffer.length + XYZ_EAGER_OVERHEAD > state->credit) {
            break;
        }
        if (unstarted && !is_rendezvous && !send->is_judged) {
            send->is_judged = true;
            is_rendezvous = send->is_lingering = should_linger(send);
        }
        if (!is_rendezvous && !xyz_may_pack(peer->engine, &send->buffer)) {
            return XYZ_NEEDS_HOST;
        }
        if (!(is_rendezvous ? send_rts(send) : send_eagerly(send))) {
            return first ? XYZ_LANE_FULL : XYZ_YIELDED;
        }
        xyz_list_remove(&state->sends, &send->queued);
        send->state = XYZ_SEND_AWAITING;
        if (send->id == 0 || peer->has_ended) {
            finish(send, xyz_peer_status(peer));
        } else if (send->cancel_wanted) {
            ask_to_cancel(send);
        }
    }
    state->is_enqueued = false;
    if (state->sends.first != NULL) {
        peer->awaits_credit = true;
        xyz_peer_await(peer);
    }
    return XYZ_SENT;
}

static void push_sends(xyz_peer_t *peer)
{
    xyz_tagged_peer_t *state = xyz_tagged_state(peer);
    if (peer->awaits_credit) {
        peer->awaits_credit = false;
        xyz_peer_answered(peer);
    }
    if (!state->is_enqueued && state->sends.first != NULL) {
        static const xyz_waiter_type_t type = {.resume = resume_sends};
        state->is_enqueued = true;
        state->waiter.type = &type;
        xyz_lane_enqueue(peer, &state->waiter);
    }
}

void xyz_tagged_send(xyz_peer_t *peer, xyz_send_t *send)
{
    xyz_tagged_peer_t *state = xyz_tagged_peer(peer);
    send->cancelled = send->is_rendezvous = send->cancel_wanted = false;
    send->is_judged = send->is_lingering = false;
    send->state = XYZ_SEND_QUEUED;
    send->peer = peer;
    send->sent = 0;
    send->id = 0;
    xyz_list_append(&state->sends, &send->queued);
    push_sends(peer);
}

/* Takes a message back out of the rank's own store, unless a receive has it. */
static bool take_back(const xyz_send_t *send)
{
    xyz_arrival_t *arrival = xyz_store_find_send(send->peer, send->id);
    if (arrival != NULL) {
        xyz_store_take(arrival);
        xyz_store_free(arrival);
    }
    return arrival != NULL;
}

bool xyz_tagged_cancel_send(xyz_send_t *send)
{
    xyz_peer_t *peer = send->peer;
    bool is_asked = send->state == XYZ_SEND_AWAITING && !send->cancel_wanted;
    send->cancel_wanted = true;
    if (send->state == XYZ_SEND_QUEUED) {
        xyz_list_remove(&xyz_tagged_state(peer)->sends, &send->queued);
        push_sends(peer);
    } else if (is_asked && !xyz_peer_is_self(peer)) {
        ask_to_cancel(send);
        return false;
    } else if (!is_asked || !take_back(send)) {
        return false;
    }
    send->cancelled = true;
    send->done.status = XYZ_OK;
    release(send);
    return true;
}

void xyz_tagged_on_answer(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    xyz_id_t id;
    xyz_message_head(peer, &id, sizeof(id), data, length);
    xyz_send_t *send = xyz_peer_object(peer, XYZ_ID_SEND, id);
    if (send->peer != peer || send->state != XYZ_SEND_AWAITING) {
        xyz_peer_fail_packet(peer, "an answer to a message that it was not sent");
    }
    send->cancelled = kind == XYZ_KIND_CANCELLED;
    finish(send, XYZ_OK);
}

void xyz_tagged_on_credit(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    xyz_credit_t credit;
    xyz_tagged_peer_t *state = xyz_tagged_peer(peer);
    xyz_message_head(peer, &credit, sizeof(credit), data, length);
    state->credit += credit.bytes;
    state->is_full = credit.is_full;
    push_sends(peer);
}

void xyz_tagged_end_sends(xyz_peer_t *peer)
{
    const xyz_ids_t *ids = &peer->engine->ids;
    xyz_tagged_state(peer)->at_once = 0;
    push_sends(peer);
    for (xyz_id_t id = 0; (id = xyz_ids_next(ids, XYZ_ID_SEND, id)) != 0;) {
        xyz_send_t *send = xyz_ids_find(ids, XYZ_ID_SEND, id);
        if (send->peer == peer && send->state == XYZ_SEND_AWAITING) {
            finish(send, XYZ_PEER_ENDED);
        }
    }
}
