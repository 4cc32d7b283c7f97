/* The receiving side of tagged messages. */
#include "engine/protocol/tagged/state.h"

XYZ_INLINE void complete(xyz_engine_t *engine, xyz_receive_t *receive, xyz_status_t status)
{
    if (receive->done.run != NULL) {
        xyz_complete(engine, &receive->done, status);
    } else {
        receive->done.status = status;
        atomic_store_explicit(&receive->is_done, true, memory_order_release);
    }
}

/* The receive completes only once its answer is on the lane: the rank may not enter MPI again. */
static xyz_resume_t resume_answer(xyz_waiter_t *waiter, xyz_peer_t *peer)
{
    xyz_receive_t *receive = XYZ_OWNER(waiter, xyz_receive_t, transfer.waiter);
    xyz_message_t message = {
        .kind = XYZ_KIND_FIN, .head = &receive->send, .head_length = sizeof(receive->send)};
    if (!peer->send(peer, &message)) {
        return XYZ_LANE_FULL;
    }
    complete(peer->engine, receive, XYZ_OK);
    return XYZ_SENT;
}

XYZ_INLINE void finish(xyz_peer_t *peer, xyz_receive_t *receive, xyz_status_t status)
{
    xyz_trace(peer, XYZ_TRACE_RECEIVE, receive->length, NULL);
    if (XYZ_LIKELY(receive->send == 0 || status != XYZ_OK)) {
        complete(peer->engine, receive, status);
    } else {
        static const xyz_waiter_type_t type = {.resume = resume_answer};
        receive->transfer.waiter = (xyz_waiter_t){.type = &type};
        xyz_lane_enqueue(peer, &receive->transfer.waiter);
    }
}

XYZ_INLINE void assign(xyz_receive_t *receive, xyz_envelope_t envelope, size_t length,
                       xyz_id_t send)
{
    receive->is_posted = false;
    receive->posted.entry.key = envelope;
    receive->length = length;
    receive->send = send;
}

static void fetched(xyz_transfer_t *transfer, xyz_status_t status)
{
    finish(transfer->peer, XYZ_OWNER(transfer, xyz_receive_t, transfer), status);
}

static void fetch(xyz_peer_t *peer, xyz_receive_t *receive, const xyz_handle_t *handle)
{
    /* Packing cannot stop inside an element, so a packed message comes whole and is cut here. */
    size_t length = handle->flags & XYZ_HANDLE_PACKED
                        ? handle->length
                        : xyz_min(handle->length, receive->buffer.length);
    receive->transfer = (xyz_transfer_t){.peer = peer,
                                         .local = receive->buffer,
                                         .remote = *handle,
                                         .length = length,
                                         .finished = fetched};
    xyz_transfer_start(&receive->transfer);
}

XYZ_INLINE xyz_receive_t *take_posted(xyz_peer_t *peer, xyz_envelope_t envelope)
{
    if (XYZ_UNLIKELY(xyz_pattern(envelope) != 0)) {
        xyz_peer_fail_packet(peer, "a message with a wildcard in its envelope");
    }
    xyz_posted_t *posted = xyz_match_take_posted(&xyz_tagged_of(peer->engine)->matcher, envelope);
    return posted != NULL ? XYZ_OWNER(posted, xyz_receive_t, posted) : NULL;
}

static void take_fragment(xyz_peer_t *peer, xyz_tagged_peer_t *state, const void *data,
                          size_t length)
{
    xyz_receive_t *receive = state->is_stored ? NULL : state->coming;
    xyz_arrival_t *arrival = state->is_stored ? state->coming : NULL;
    if (receive == NULL && arrival == NULL) {
        xyz_peer_fail_packet(peer, "a fragment of no message");
    }
    size_t left = (receive != NULL ? receive->length : arrival->length) - state->received;
    if (length > left) {
        xyz_peer_fail_packet(peer, "a fragment past its message's end");
    }
    if (receive != NULL) {
        xyz_buffer_store(peer, &receive->buffer, state->received, data, length);
    } else {
        xyz_copy_from(peer, arrival->data + state->received, data, length);
    }
    state->received += length;
    if (length == left) {
        state->coming = NULL;
        if (receive != NULL) {
            finish(peer, receive, XYZ_OK);
        } else if (XYZ_UNLIKELY(arrival->is_dropped)) {
            xyz_store_drop(arrival);
        }
    }
}

XYZ_INLINE void owe_credit(xyz_peer_t *peer, xyz_tagged_peer_t *state, size_t length)
{
    state->owed += length + XYZ_EAGER_OVERHEAD;
    if (XYZ_UNLIKELY(state->owed >= XYZ_EAGER_WINDOW / 4)) {
        xyz_store_send_credit(peer);
    }
}

static void begin_eager(xyz_peer_t *peer, const xyz_eager_head_t *head, const void *data,
                        size_t length)
{
    xyz_tagged_peer_t *state = xyz_tagged_peer(peer);
    if (XYZ_UNLIKELY(xyz_head_length(head) > XYZ_EAGER_MAX || state->coming != NULL)) {
        xyz_peer_fail_packet(peer, "an eager message that is too long, or inside another");
    }
    xyz_receive_t *receive = take_posted(peer, xyz_head_envelope(head));
    if (receive != NULL) {
        assign(receive, xyz_head_envelope(head), xyz_head_length(head), head->send);
    }
    state->is_stored = receive == NULL;
    state->coming = state->is_stored ? (void *)xyz_store_add(peer, head) : receive;
    state->received = 0;
    take_fragment(peer, state, data, length);
    owe_credit(peer, state, xyz_head_length(head));
}

XYZ_NOINLINE void xyz_tagged_on_eager(xyz_peer_t *peer, unsigned kind, const void *data,
                                      size_t length)
{
    xyz_eager_head_t head = {.send = 0};
    size_t body = kind == XYZ_KIND_EAGER_SYNC
                      ? xyz_message_head(peer, &head, xyz_eager_head_length(true), data, length)
                      : xyz_message_head(peer, &head, xyz_eager_head_length(false), data, length);
    begin_eager(peer, &head, (const char *)data + length - body, body);
}

XYZ_NOINLINE void xyz_tagged_on_short(xyz_peer_t *peer, unsigned kind, const void *data,
                                      size_t length)
{
    (void)kind;
    uint64_t word;
    size_t body = xyz_message_head(peer, &word, sizeof(word), data, length);
    xyz_eager_head_t head = xyz_head(xyz_short_envelope(word), body, 0);
    begin_eager(peer, &head, (const char *)data + sizeof(word), body);
}

/* False unless there is such a receive, and it has plain room for the message. */
XYZ_INLINE bool deliver_fast(xyz_peer_t *peer, xyz_posted_t *next, const void *data, size_t body)
{
    xyz_engine_t *engine = peer->engine;
    xyz_tagged_peer_t *state = xyz_tagged_state(peer);
    xyz_receive_t *receive = next != NULL ? XYZ_OWNER(next, xyz_receive_t, posted) : NULL;
    if (XYZ_UNLIKELY(receive == NULL || state == NULL || body > receive->buffer.length ||
                     receive->buffer.layout != NULL)) {
        return false;
    }
    xyz_match_take_next(&xyz_tagged_of(engine)->matcher);
    xyz_copy_short(receive->buffer.base, data, body);
    receive->is_posted = false;
    receive->length = body;
    complete(engine, receive, XYZ_OK);
    owe_credit(peer, state, body);
    return true;
}

/* For a receive that has wildcards, or stands behind one that the message does not match. */
XYZ_NOINLINE static void on_passing_fast(xyz_peer_t *peer, xyz_envelope_t envelope,
                                         const void *data, size_t body)
{
    xyz_posted_t *next = xyz_match_peek_recent(&xyz_tagged_of(peer->engine)->matcher, envelope);
    if (next != NULL && xyz_pattern(envelope) == 0) {
        next->entry.key = envelope; /* so the general path, too, gives the message to it */
        if (deliver_fast(peer, next, data, body)) {
            return;
        }
    }
    xyz_eager_head_t head = xyz_head(envelope, body, 0);
    begin_eager(peer, &head, data, body);
}

/* What most messages are: short, whole, and for the oldest receive, which has room. */
XYZ_INLINE void on_whole_fast(xyz_peer_t *peer, xyz_envelope_t envelope, const void *data,
                              size_t body)
{
    const xyz_matcher_t *matcher = &xyz_tagged_of(peer->engine)->matcher;
    if (XYZ_UNLIKELY(!deliver_fast(peer, xyz_match_peek_next(matcher, envelope), data, body))) {
        on_passing_fast(peer, envelope, data, body);
    }
}

void xyz_tagged_on_eager_fast(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    size_t body = length - xyz_eager_head_length(false); /* huge if there is no whole head */
    if (XYZ_UNLIKELY(body > XYZ_COPY_SHORT || body != xyz_head_length(data))) {
        xyz_tagged_on_eager(peer, kind, data, length);
    } else {
        on_whole_fast(peer, xyz_head_envelope(data), (const char *)data + length - body, body);
    }
}

void xyz_tagged_on_short_fast(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    const uint64_t *head = data;
    if (XYZ_UNLIKELY(length - sizeof(*head) > XYZ_COPY_SHORT)) {
        xyz_tagged_on_short(peer, kind, data, length);
    } else {
        on_whole_fast(peer, xyz_short_envelope(*head), head + 1, length - sizeof(*head));
    }
}

void xyz_tagged_on_eager_more(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    take_fragment(peer, xyz_tagged_peer(peer), data, length);
}

void xyz_tagged_on_rts(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    xyz_rts_t rts;
    bool is_withheld = kind != XYZ_KIND_RTS;
    xyz_message_head(peer, &rts, sizeof(rts), data, length);
    if (is_withheld && rts.handle.length > XYZ_EAGER_MAX) {
        xyz_peer_fail_packet(peer, "a withheld message that is too long");
    }
    xyz_receive_t *receive = take_posted(peer, xyz_head_envelope(&rts.head));
    if (receive != NULL) {
        assign(receive, xyz_head_envelope(&rts.head), rts.handle.length, rts.head.send);
        fetch(peer, receive, &rts.handle);
    } else if (kind == XYZ_KIND_RTS_EAGER) { /* its sender must not wait for a receive */
        rts.handle.flags |= XYZ_HANDLE_COPY;
        xyz_tagged_peer(peer);
        xyz_pull_start(xyz_store_add_rts(peer, &rts, true));
        xyz_store_tell_if_full(peer);
    } else {
        xyz_store_add_rts(peer, &rts, is_withheld);
    }
    if (kind == XYZ_KIND_RTS_EAGER) {
        owe_credit(peer, xyz_tagged_peer(peer), rts.handle.length);
    }
}

/* If the message has been matched, the sender gets its usual answer instead. */
void xyz_tagged_on_cancel(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    xyz_id_t send;
    xyz_message_head(peer, &send, sizeof(send), data, length);
    xyz_arrival_t *arrival = xyz_store_find_send(peer, send);
    if (arrival != NULL) {
        xyz_store_take(arrival);
        xyz_store_drop(arrival);
    }
}

static void assign_arrival(xyz_receive_t *receive, const xyz_arrival_t *arrival)
{
    assign(receive, xyz_arrival_envelope(arrival), arrival->length, arrival->send);
}

void xyz_tagged_fetch(xyz_receive_t *receive, xyz_arrival_t *rts)
{
    assign_arrival(receive, rts);
    fetch(rts->peer, receive, &xyz_arrival_rts(rts)->handle);
}

void xyz_tagged_deliver(xyz_receive_t *receive, const xyz_arrival_t *arrival, const void *data,
                        xyz_status_t status)
{
    assign_arrival(receive, arrival);
    xyz_buffer_store(arrival->peer, &receive->buffer, 0, data, arrival->length);
    finish(arrival->peer, receive, status);
}

void xyz_tagged_receive_arrival(xyz_receive_t *receive, xyz_arrival_t *arrival)
{
    xyz_peer_t *peer = arrival->peer;
    xyz_tagged_peer_t *state = xyz_tagged_peer(peer);

    receive->cancelled = receive->is_posted = false;
    if (XYZ_UNLIKELY(arrival->form == XYZ_ARRIVAL_PULLED)) {
        xyz_pull_hand_over(arrival, receive);
        return;
    }
    if (arrival->form == XYZ_ARRIVAL_RTS) {
        xyz_tagged_fetch(receive, arrival);
    } else if (state->coming == arrival) { /* its other fragments go straight to the receive */
        assign_arrival(receive, arrival);
        xyz_buffer_store(peer, &receive->buffer, 0, arrival->data, state->received);
        state->is_stored = false;
        state->coming = receive;
        if (XYZ_UNLIKELY(peer->has_ended)) {
            xyz_tagged_end_receive(peer);
        }
    } else {
        xyz_tagged_deliver(receive, arrival, arrival->data, XYZ_OK);
    }
    xyz_store_free(arrival);
}

xyz_arrival_t *xyz_tagged_probe(xyz_engine_t *engine, xyz_envelope_t wanted, bool take)
{
    xyz_unexpected_t *message = xyz_match_find(&xyz_tagged_of(engine)->matcher, wanted);
    if (message == NULL) {
        return NULL;
    }
    xyz_arrival_t *arrival = XYZ_OWNER(message, xyz_arrival_t, match);
    if (take) {
        xyz_store_take(arrival);
    }
    return arrival;
}

bool xyz_tagged_cancel_receive(xyz_engine_t *engine, xyz_receive_t *receive)
{
    if (!receive->is_posted) {
        return false;
    }
    xyz_match_withdraw(&xyz_tagged_of(engine)->matcher, &receive->posted);
    assign(receive, receive->posted.entry.key, 0, 0);
    receive->cancelled = true;
    receive->done.status = XYZ_OK;
    return true;
}

/* The message whose fragments were coming will never be whole. A stored one that a probe has taken
 * must stay, so it is left for its receive to find out. */
void xyz_tagged_end_receive(xyz_peer_t *peer)
{
    xyz_tagged_peer_t *state = xyz_tagged_state(peer);
    if (state->coming != NULL && !state->is_stored) {
        finish(peer, state->coming, XYZ_PEER_ENDED);
        state->coming = NULL;
    }
}
