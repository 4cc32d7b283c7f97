/* Watching a busy endpoint: calling the peer while there is no lane or no progress, acting on what
 * silence.c makes of that, and moving to a path that answers. */
#include "engine/base/system.h"
#include "engine/transport/verbs/endpoint/endpoint.h"

static void stop_calling(xyz_endpoint_t *endpoint)
{
    xyz_watch_t *watch = &endpoint->watch;
    XYZ_EACH_PATH (path, endpoint) {
        path->is_called = false;
    }
    watch->silence = (xyz_silence_t){.no_progress_ms = watch->silence.no_progress_ms};
    watch->next_call = watch->pause_ms = 0;
    watch->knows_idle_ticks = watch->is_polling = false;
}

static void halve_mtu(xyz_endpoint_t *endpoint)
{
    unsigned mtu = xyz_path_mtu(&endpoint->paths[endpoint->path]);
    if (mtu > IBV_MTU_256 && mtu <= IBV_MTU_4096 &&
        xyz_kept_of(endpoint->flow.kept.first)->length >
            xyz_datagram_size(mtu - 1) - offsetof(xyz_datagram_t, packet)) {
        endpoint->mtu_limit = (uint8_t)(mtu - 1);
        xyz_endpoint_note(endpoint, "long packets do not arrive, so it halves the MTU");
        xyz_note_choice(endpoint->all->part.engine, "full MTU",
                        "long packets did not reach a peer; see the mtu parameter", 0);
    }
}

/* Probes are small, so they may pass where packets do not. So from the second break without
 * progress, packets get shorter; and after every second, the next path is tried though this one
 * answers. */
void xyz_watch_lane_broke(xyz_endpoint_t *endpoint, const char *cause)
{
    xyz_watch_t *watch = &endpoint->watch;
    uint64_t now = xyz_milliseconds();
    endpoint->fault = cause;
    xyz_endpoint_detach(endpoint, cause);
    if (xyz_flow_unacked(&endpoint->flow) == 0 ||
        watch->progress != endpoint->flow.acked + endpoint->pieces_done) {
        return;
    }
    if (watch->breaks != 0 && now - watch->last_break < XYZ_RELATED_BREAKS_MS) {
        watch->silence.no_progress_ms += (unsigned)(now - watch->last_break);
    }
    watch->last_break = now;
    if (++watch->breaks >= 2 && endpoint->paths != NULL) {
        halve_mtu(endpoint);
    }
    if (watch->breaks % 2 == 0 && endpoint->paths != NULL && !xyz_endpoint_is_blocked(endpoint)) {
        endpoint->path = (endpoint->path + 1) % endpoint->path_count;
    }
    if (watch->breaks > XYZ_BREAKS_WITHOUT_PAUSE) {
        watch->next_call = now + XYZ_LONGEST_PAUSE_MS;
    }
}

void xyz_path_abandon(xyz_path_t *path, const char *cause)
{
    xyz_endpoint_t *endpoint = path->endpoint;
    xyz_connection_t *connection = xyz_path_connection(path);
    path->is_trusted = false;
    if (connection != NULL) {
        xyz_slots_abandon(&endpoint->all->slots, connection, cause);
    } else if (path == &endpoint->paths[endpoint->path] && endpoint->state == XYZ_DATAGRAMS) {
        xyz_watch_lane_broke(endpoint, cause);
    }
}

static void abandon_rdma(xyz_endpoint_t *endpoint)
{
    XYZ_EACH_PATH (path, endpoint) {
        const xyz_connection_t *connection =
            endpoint->pieces != 0 ? xyz_path_connection(path) : NULL;
        if (connection != NULL && connection->pieces.first != NULL) {
            xyz_path_abandon(path, "RDMA does not finish");
        }
    }
}

/* A refusal that is still going on explains either failure better. */
static void lose(xyz_endpoint_t *endpoint, const char *topic, const char *detail)
{
    bool is_refused = xyz_endpoint_is_refused(endpoint);
    xyz_endpoint_lose(endpoint, is_refused ? "no queue pair" : topic,
                      is_refused ? strerror(endpoint->refusal) : detail);
}

/* Returns whether to call again. */
static bool act(xyz_endpoint_t *endpoint, xyz_action_t action)
{
    xyz_flow_t *flow = &endpoint->flow;
    const char *fault = endpoint->fault;
    char seconds[16];
    switch (action) {
    case XYZ_CALL_AGAIN:
        return true;
    case XYZ_REPLACE_RDMA:
        abandon_rdma(endpoint);
        return true;
    case XYZ_REPLACE_LANE:
        xyz_path_abandon(xyz_endpoint_path(endpoint),
                         fault != NULL ? fault : "packets do not arrive, though probes do");
        return true;
    case XYZ_STOP_CALLING:
        flow->announced = flow->expected;
        flow->ack_now = false;
        endpoint->has_left = flow->is_leaving;
        stop_calling(endpoint);
        return false;
    case XYZ_LOSE_FOR_NO_REPLY:
        snprintf(seconds, sizeof(seconds), "%u", flow->peer->engine->config.path_timeout);
        lose(endpoint, "no reply", seconds);
        return false;
    default:
        lose(endpoint, "connection broken", fault != NULL ? fault : "it cannot be set up");
        return false;
    }
}

static xyz_observation_t observe(const xyz_endpoint_t *endpoint)
{
    const xyz_watch_t *watch = &endpoint->watch;
    const xyz_flow_t *flow = &endpoint->flow;
    bool has_posted =
        xyz_kept_of(flow->kept.first) != flow->unposted || endpoint->state == XYZ_DATAGRAMS;
    return (xyz_observation_t){.pause_ms = watch->pause_ms,
                               .timeout_ms = flow->peer->engine->config.path_timeout * 1000,
                               .has_answered = watch->has_answered,
                               .is_polling = watch->is_polling,
                               .has_lane = xyz_endpoint_has_lane(endpoint),
                               .is_blocked = xyz_endpoint_is_blocked(endpoint),
                               .is_refused = xyz_endpoint_is_refused(endpoint),
                               .awaits_ack = xyz_flow_unacked(flow) != 0 && has_posted,
                               .needs_peer = xyz_endpoint_awaits(endpoint) || watch->is_suspect};
}

static void call_path(xyz_path_t *path, unsigned transport, bool is_optional)
{
    if (!path->is_called) {
        path->is_called = true;
        path->unanswered_ms = path->outlived = 0;
    }
    path->is_outlived = false;
    xyz_path_call(path, transport, is_optional);
}

/* Looking for a neighbour that is not there holds the service thread up for a second. So worse
 * paths wait longer for their turn, and get none while a better one answers. Paths that may be
 * carrying RDMA are always probed. */
static void probe_others(xyz_endpoint_t *endpoint, const xyz_path_t *own)
{
    unsigned patience = 0;
    bool has_spare = false;
    XYZ_EACH_PATH (path, endpoint) {
        if (path == own) {
            continue;
        }
        patience += XYZ_PROBE_NEXT_PATH_MS;
        bool is_due = !has_spare && own->unanswered_ms >= patience;
        has_spare |= path->is_trusted && !path->is_called;
        if (is_due || (endpoint->pieces != 0 && xyz_path_connection(path) != NULL)) {
            call_path(path, 0, false);
        }
    }
}

/* A rank that a debugger has stopped answers no probe, but its card still acknowledges a mark. A
 * card that is out of receive buffers does not, but says so for ever; silence would have been an
 * error by now. A software card is not trusted to report that. */
static bool card_answers(xyz_endpoint_t *endpoint)
{
    xyz_watch_t *watch = &endpoint->watch;
    if (endpoint->state != XYZ_CONNECTED || watch->silence.no_reply_ms == 0) {
        watch->has_marked = false;
        return false;
    }
    const xyz_rail_t *rail = endpoint->connection->rail;
    if (!xyz_connected_has_sent(endpoint)) {
        return endpoint->state == XYZ_CONNECTED && !rail->port.software &&
               rail->port.gid.fabric != XYZ_IWARP;
    }
    bool has_answered = watch->has_marked;
    watch->has_marked = endpoint->state == XYZ_CONNECTED && xyz_connected_mark(endpoint);
    return has_answered;
}

static void call(xyz_endpoint_t *endpoint, uint64_t now)
{
    xyz_watch_t *watch = &endpoint->watch;
    xyz_endpoint_path(endpoint);
    if (!watch->has_answered && card_answers(endpoint)) {
        watch->silence.no_reply_ms = 0;
    }
    XYZ_EACH_PATH (path, endpoint) {
        path->unanswered_ms += path->is_called ? watch->pause_ms : 0;
    }
    xyz_verdict_t verdict = xyz_judge_silence(watch->silence, observe(endpoint));
    if (watch->silence.no_reply_ms < XYZ_LEAVE_PATH_MS &&
        verdict.silence.no_reply_ms >= XYZ_LEAVE_PATH_MS) {
        xyz_endpoint_note(endpoint, "the peer has stopped answering");
    }
    endpoint->all->part.engine->counters.connect_retries += watch->pause_ms != 0;
    watch->silence = verdict.silence;
    if (!act(endpoint, verdict.action)) {
        return;
    }
    watch->pause_ms = verdict.action == XYZ_REPLACE_LANE ? XYZ_FIRST_PAUSE_MS : verdict.pause_ms;
    watch->next_call = now + watch->pause_ms;
    watch->has_answered = watch->is_polling = false;

    xyz_path_t *own = xyz_endpoint_path(endpoint);
    bool leaves_by_hello = endpoint->flow.is_leaving && xyz_path_has_hellos(own);
    bool connects = !xyz_endpoint_has_lane(endpoint) && !leaves_by_hello &&
                    !xyz_endpoint_may_take_datagrams(endpoint) &&
                    !xyz_endpoint_is_blocked(endpoint);
    call_path(own, connects ? own->plan.connected : 0, xyz_path_may_fall_back(own));
    probe_others(endpoint, own);
    xyz_flow_activate(&endpoint->flow);
}

void xyz_watch_seek_lane(xyz_endpoint_t *endpoint)
{
    if (!xyz_endpoint_attach(endpoint) && endpoint->watch.next_call == 0 &&
        !endpoint->flow.closed && !xyz_endpoint_path(endpoint)->is_resolving) {
        call(endpoint, xyz_milliseconds());
    }
}

/* `answering` has answered a call. Other paths that keep failing to are given up, and if the lane
 * was on one of them, it moves here. */
static void leave_silent_paths(xyz_endpoint_t *endpoint, const xyz_path_t *answering)
{
    XYZ_EACH_PATH (path, endpoint) {
        path->outlived += !path->is_outlived;
        path->is_outlived = true;
        if (!path->is_called || path->outlived < XYZ_OUTLIVED_CALLS ||
            path->unanswered_ms < (xyz_path_connection(path) != NULL ? XYZ_LEAVE_CONNECTED_PATH_MS
                                                                     : XYZ_LEAVE_PATH_MS)) {
            continue;
        }
        xyz_path_abandon(path, "no reply on this route");
        if (path == &endpoint->paths[endpoint->path]) {
            endpoint->all->gids[path->route.here] =
                path->route.here != answering->route.here ? XYZ_DOUBTFUL : XYZ_WORKS;
            endpoint->path = (unsigned)(answering - endpoint->paths);
            endpoint->watch.next_call = endpoint->watch.pause_ms = 0;
            xyz_endpoint_note(endpoint, "it moves to a path that answers");
        }
    }
}

static void unblock(xyz_endpoint_t *endpoint)
{
    if (endpoint->state == XYZ_DRAINING) {
        endpoint->after_draining = XYZ_UNCONNECTED;
    } else {
        xyz_endpoint_enter(endpoint, XYZ_UNCONNECTED, "the peer is polling");
    }
    endpoint->watch.next_call = 0;
}

void xyz_watch_answered(xyz_path_t *path, uint32_t idle_ticks)
{
    xyz_endpoint_t *endpoint = path->endpoint;
    xyz_watch_t *watch = &endpoint->watch;
    uint32_t idle_for = watch->knows_idle_ticks ? idle_ticks - watch->peer_idle_ticks : 0;
    XYZ_LOG(endpoint->all->part.engine, XYZ_LOG_CALLS,
            "rank %u answers, from its address %u to our address %u",
            xyz_name_rank(path->route.name), path->route.there, path->route.here);
    watch->knows_idle_ticks = watch->has_answered = true;
    watch->peer_idle_ticks = idle_ticks;
    if (idle_for >= XYZ_POLLING_PEER_TICKS && idle_for <= INT32_MAX) {
        watch->is_polling = true;
        xyz_flow_resend_oldest(&endpoint->flow);
    }
    if (idle_for != 0 && xyz_endpoint_is_blocked(endpoint)) {
        unblock(endpoint);
    }
    path->is_called = false;
    path->unanswered_ms = 0;
    path->is_trusted = true;
    endpoint->all->gids[path->route.here] = XYZ_WORKS;
    leave_silent_paths(endpoint, path);
    watch->is_suspect &= path != &endpoint->paths[endpoint->path];
    xyz_endpoint_attach(endpoint);
}

static void note_progress(xyz_endpoint_t *endpoint)
{
    xyz_watch_t *watch = &endpoint->watch;
    xyz_flow_t *flow = &endpoint->flow;
    if (watch->heard == flow->expected && flow->repeats >= XYZ_SUSPECT_AFTER_REPEATS) {
        flow->repeats = 0;
        watch->is_suspect = !flow->is_leaving;
    }
    if (watch->heard != flow->expected) {
        flow->repeats = 0;
        watch->heard = flow->expected;
        watch->silence.no_reply_ms = watch->idle_ticks = 0;
        watch->is_suspect = false;
        watch->progress_time = endpoint->all->now;
    }
    if (watch->progress != flow->acked + endpoint->pieces_done) {
        watch->progress = flow->acked + endpoint->pieces_done;
        watch->silence = (xyz_silence_t){0};
        watch->quiet_ticks = watch->idle_ticks = watch->breaks = 0;
        watch->progress_time = endpoint->all->now;
    }
}

/* The peer's card has all that was sent. So the peer is alive, though it may be computing, and its
 * packets need not keep send buffers from other peers. */
static void ask_the_card(xyz_endpoint_t *endpoint)
{
    xyz_watch_t *watch = &endpoint->watch;
    if (watch->quiet_ticks >= XYZ_PROBE_AFTER_TICKS && xyz_connected_has_sent(endpoint) &&
        xyz_flow_should_spill(&endpoint->flow)) {
        xyz_flow_spill(&endpoint->flow);
    }
    if (watch->is_suspect && endpoint->state == XYZ_CONNECTED && xyz_connected_has_sent(endpoint)) {
        watch->is_suspect = false;
    }
}

/* Waking needs the peer's address again, and PMIx forgets that of another job. */
static bool may_park(const xyz_endpoint_t *endpoint)
{
    const xyz_flow_t *flow = &endpoint->flow;
    return endpoint->state == XYZ_DATAGRAMS && !xyz_endpoint_wants_connection(endpoint) &&
           !endpoint->is_for_acks &&
           xyz_same_job(flow->peer->name, flow->peer->engine->host.name) && !flow->closed &&
           !flow->is_leaving && flow->early.first == NULL && flow->assembly == NULL;
}

/* The helper thread parks at once, since it would have to wake for each tick. */
static void tick_idle(xyz_endpoint_t *endpoint)
{
    xyz_flow_t *flow = &endpoint->flow;
    bool may_rest = flow->peer->is_released && !endpoint->is_resting && !flow->is_leaving &&
                    xyz_endpoint_wants_connection(endpoint);
    if (!may_rest && !may_park(endpoint)) {
        return;
    }
    if (++endpoint->watch.idle_ticks < XYZ_PARK_AFTER_TICKS &&
        (may_rest || !flow->peer->engine->is_serving)) {
        xyz_flow_activate(flow);
    } else if (may_rest) {
        xyz_endpoint_rest(endpoint);
    } else if (!flow->is_active) {
        xyz_endpoint_park(endpoint);
    }
}

void xyz_watch_tick(xyz_flow_t *flow)
{
    xyz_endpoint_t *endpoint = xyz_endpoint_of(flow);
    xyz_watch_t *watch = &endpoint->watch;
    if (flow->closed) {
        xyz_endpoint_tick_closed(endpoint);
        return;
    }
    note_progress(endpoint);
    bool has_lane = xyz_endpoint_attach(endpoint);
    bool is_busy = xyz_endpoint_awaits(endpoint) || xyz_flow_owes_ack(flow) ||
                   (flow->is_leaving && !endpoint->has_left);
    watch->quiet_ticks = xyz_endpoint_awaits(endpoint) ? watch->quiet_ticks + 1 : 0;
    if (endpoint->state == XYZ_CONNECTED) {
        ask_the_card(endpoint);
    } else if (endpoint->state == XYZ_DATAGRAMS) {
        xyz_datagram_tick(endpoint);
    }
    if (watch->quiet_ticks >= XYZ_WAKE_AFTER_TICKS) {
        xyz_endpoint_nudge(endpoint);
    }
    bool uses_cm =
        endpoint->paths != NULL && endpoint->paths[endpoint->path].route.rail.control_qp == 0;
    if ((is_busy && !has_lane) || watch->is_suspect ||
        watch->quiet_ticks >= (uses_cm ? XYZ_PROBE_BY_CM_AFTER_TICKS : XYZ_PROBE_AFTER_TICKS)) {
        if (endpoint->all->now >= watch->next_call) {
            call(endpoint, endpoint->all->now);
        }
    } else if (watch->pause_ms != 0) {
        stop_calling(endpoint);
    }
    is_busy |= xyz_endpoint_promote(endpoint) || watch->is_suspect;
    if (is_busy) {
        xyz_flow_activate(flow);
    } else {
        tick_idle(endpoint);
    }
}

/* A rank may be waiting for a peer that owes it no acknowledgement, so each is asked in turn.
 * On a connection its card can answer, so that a rank which a debugger has stopped counts as alive.
 */
void xyz_watch_suspect_next(xyz_endpoints_t *all)
{
    const xyz_map_t *peers = &all->part.engine->peers;
    for (size_t looked = 0; looked < xyz_min(peers->size, 64); looked++) {
        xyz_peer_t *peer = peers->cells[all->next_suspect++ % peers->size];
        xyz_endpoint_t *endpoint =
            peer != NULL && !peer->is_released ? xyz_endpoint_wake(peer) : NULL;
        if (endpoint != NULL && !endpoint->flow.closed && !endpoint->flow.is_leaving &&
            (endpoint->flow.next != 0 || endpoint->flow.expected != 0) &&
            all->now - endpoint->watch.progress_time >= XYZ_SUSPECT_IF_QUIET_MS) {
            endpoint->watch.is_suspect =
                endpoint->state != XYZ_CONNECTED || xyz_connected_mark(endpoint);
            xyz_flow_activate(&endpoint->flow);
            return;
        }
    }
}
