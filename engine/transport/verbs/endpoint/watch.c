/* Watching an endpoint that is busy: calling the peer while there is no lane or no progress, moving
 * to another path, and ending the job when none is left. */
#include "engine/base/system.h"
#include "engine/transport/verbs/endpoint/endpoint.h"

#define STALLED_TICKS 25
#define STALLED_CM_TICKS 250 /* a probe through rdma_cm costs a queue pair */
#define RESTING_TICKS 25

/* In milliseconds. */
#define FIRST_PAUSE 20
#define LONGEST_PAUSE 250
#define BUSY_PEER_PAUSE 1000
#define TRY_OTHERS_AFTER 60
#define ABANDON_AFTER 300
#define ABANDON_CONNECTED_AFTER 2000 /* its own traffic may be crowding the probes out */
#define DEAF_AFTER 1000
#define STUCK_AFTER 20000
#define LEAST_FRUITLESS 5000
#define LONGEST_TRY 5000 /* breaks that are further apart have nothing to do with each other */
#define SUSPECT_AFTER 1000

#define QUICK_TRIES 8
#define SUSPECT_REPEATS 3
#define OUTLIVED_CALLS 3  /* a busy peer drops a hello now and then, which must move no lane */
#define IDLE_PEER_TICKS 4 /* more than it may delay an acknowledgement */

static void stop_calling(xyz_endpoint_t *endpoint)
{
    xyz_watch_t *watch = &endpoint->watch;
    for (unsigned i = 0; endpoint->paths != NULL && i < endpoint->path_count; i++) {
        endpoint->paths[i].is_called = false;
    }
    watch->next_call = watch->pause = watch->no_reply_ms = watch->no_ack_ms = watch->no_rdma_ms = 0;
    watch->knows_peer_ticks = watch->is_peer_idle = false;
}

static bool is_attached(const xyz_endpoint_t *endpoint)
{
    return endpoint->connection != NULL || endpoint->flow.ops->is_lossy;
}

static bool awaits(const xyz_endpoint_t *endpoint)
{
    return xyz_flow_unacked(&endpoint->flow) != 0 || endpoint->pieces != 0 ||
           (xyz_lane_has_work(endpoint->flow.peer) && !endpoint->is_for_acks);
}

static void abandon(xyz_path_t *path, const char *fault)
{
    xyz_endpoint_t *endpoint = path->endpoint;
    xyz_connection_t *connection = xyz_path_connection(path);
    path->is_trusted = false;
    if (connection != NULL) {
        xyz_slot_abandon(endpoint->verbs, connection, fault);
    } else if (path == &endpoint->paths[endpoint->path] && endpoint->flow.ops->is_lossy) {
        xyz_watch_broken(endpoint, fault);
    }
}

/* Probes are small, so they may pass where packets do not. Every other time, the next path is
 * tried.
 */
void xyz_watch_broken(xyz_endpoint_t *endpoint, const char *fault)
{
    xyz_watch_t *watch = &endpoint->watch;
    uint64_t now = xyz_milliseconds();
    endpoint->fault = fault;
    xyz_endpoint_detach(endpoint);
    if (xyz_flow_unacked(&endpoint->flow) == 0 ||
        watch->progress != endpoint->flow.acked + endpoint->pieces_done) {
        return;
    }
    if (watch->breaks != 0 && now - watch->last_break < LONGEST_TRY) {
        watch->no_progress_ms += (unsigned)(now - watch->last_break);
    }
    watch->last_break = now;
    if (++watch->breaks % 2 == 0 && endpoint->paths != NULL && !endpoint->is_blocked) {
        endpoint->path = (endpoint->path + 1) % endpoint->path_count;
    }
    if (watch->breaks > QUICK_TRIES) {
        watch->next_call = now + LONGEST_PAUSE;
    }
}

XYZ_NORETURN static void give_up(xyz_endpoint_t *endpoint, const char *topic, const char *detail)
{
    if (xyz_endpoint_is_refused(endpoint)) {
        xyz_endpoint_fail(endpoint, "no queue pair", strerror(endpoint->refusal));
    }
    xyz_endpoint_fail(endpoint, topic, detail);
}

/* Returns whether to go on calling. A peer that is only owed an acknowledgement may have left. */
static bool account_for_pause(xyz_endpoint_t *endpoint)
{
    xyz_watch_t *watch = &endpoint->watch;
    xyz_engine_t *engine = endpoint->verbs->engine;
    unsigned timeout = engine->config.path_timeout * 1000;
    bool has_posted = xyz_kept_of(endpoint->flow.kept.first) != endpoint->flow.unposted ||
                      endpoint->connection == NULL;
    bool is_deaf = is_attached(endpoint) && xyz_flow_unacked(&endpoint->flow) != 0 && has_posted &&
                   watch->is_peer_idle;
    for (xyz_path_t *path = endpoint->paths; path < endpoint->paths + endpoint->path_count;
         path++) {
        const xyz_connection_t *connection =
            endpoint->pieces != 0 ? xyz_path_connection(path) : NULL;
        path->unanswered += path->is_called ? watch->pause : 0;
        if (connection != NULL && connection->pieces.first != NULL &&
            watch->no_rdma_ms >= STUCK_AFTER) {
            abandon(path, "RDMA does not finish");
        }
    }
    watch->no_reply_ms = watch->is_answered ? 0 : watch->no_reply_ms + watch->pause;
    watch->no_rdma_ms = watch->no_rdma_ms >= STUCK_AFTER
                            ? 0
                            : watch->no_rdma_ms + (watch->is_peer_idle ? watch->pause : 0);
    watch->no_ack_ms += is_deaf ? watch->pause : 0;
    /* A peer that computes may be unable to make a connection until it has ended the last. */
    bool is_held_up =
        endpoint->is_blocked || (xyz_endpoint_is_refused(endpoint) && !watch->is_peer_idle);
    watch->no_progress_ms +=
        watch->is_answered && !is_attached(endpoint) && !is_held_up ? watch->pause : 0;
    engine->counters.connect_retries++;
    if (watch->no_reply_ms >= timeout && (awaits(endpoint) || watch->is_suspect)) {
        char seconds[16];
        snprintf(seconds, sizeof(seconds), "%u", engine->config.path_timeout);
        give_up(endpoint, "no reply", seconds);
    }
    if (watch->no_ack_ms >= DEAF_AFTER) {
        watch->no_ack_ms = 0;
        abandon(xyz_endpoint_path(endpoint), endpoint->fault != NULL
                                                 ? endpoint->fault
                                                 : "packets do not arrive, though probes do");
    }
    return watch->no_reply_ms < timeout;
}

static void call_path(xyz_path_t *path, unsigned transport, bool is_optional)
{
    if (!path->is_called) {
        path->is_called = true;
        path->unanswered = path->outlived = 0;
    }
    path->is_outlived = false;
    xyz_path_call(path, transport, is_optional);
}

/* A dead end can hold the service thread up for a second. So worse paths wait longer for their
 * turn, and get none while a better one answers. */
static void probe_others(xyz_endpoint_t *endpoint, const xyz_path_t *own)
{
    unsigned patience = 0;
    bool has_spare = false;
    for (xyz_path_t *path = endpoint->paths; path < endpoint->paths + endpoint->path_count;
         path++) {
        if (path == own) {
            continue;
        }
        patience += TRY_OTHERS_AFTER;
        bool is_due = !has_spare && own->unanswered >= patience;
        has_spare |= path->is_trusted && !path->is_called;
        if (is_due || (endpoint->pieces != 0 && xyz_path_connection(path) != NULL)) {
            call_path(path, 0, false);
        }
    }
}

void xyz_watch_call(xyz_endpoint_t *endpoint, uint64_t now)
{
    xyz_watch_t *watch = &endpoint->watch;
    xyz_flow_t *flow = &endpoint->flow;
    xyz_endpoint_path(endpoint);
    if (watch->pause != 0 && !account_for_pause(endpoint)) {
        flow->announced = flow->expected;
        flow->ack_now = false;
        endpoint->has_left = flow->is_leaving;
        stop_calling(endpoint);
        return;
    }
    bool is_busy = watch->is_answered && !watch->is_peer_idle &&
                   (is_attached(endpoint) || endpoint->is_blocked);
    watch->pause = (unsigned)xyz_min(xyz_max(2 * (size_t)watch->pause, FIRST_PAUSE),
                                     is_busy && endpoint->verbs->engine->config.path_timeout >= 8
                                         ? BUSY_PEER_PAUSE
                                         : LONGEST_PAUSE);
    watch->next_call = now + watch->pause;
    watch->is_answered = watch->is_peer_idle = false;

    xyz_path_t *own = xyz_endpoint_path(endpoint);
    bool connects = endpoint->connection == NULL && endpoint->transport != XYZ_TRANSPORT_UD &&
                    !endpoint->is_blocked;
    call_path(own, connects ? own->plan.connected : 0, xyz_path_may_fall_back(own));
    probe_others(endpoint, own);
    xyz_flow_activate(flow);
}

void xyz_watch_answered(xyz_path_t *path, uint32_t idle_ticks)
{
    xyz_endpoint_t *endpoint = path->endpoint;
    xyz_watch_t *watch = &endpoint->watch;
    uint32_t idle_for = watch->knows_peer_ticks ? idle_ticks - watch->peer_idle_ticks : 0;
    watch->knows_peer_ticks = watch->is_answered = true;
    watch->peer_idle_ticks = idle_ticks;
    if (idle_for >= IDLE_PEER_TICKS && idle_for <= INT32_MAX) {
        watch->is_peer_idle = true;
        xyz_flow_nudge(&endpoint->flow);
    }
    if (idle_for != 0 && endpoint->is_blocked) {
        endpoint->is_blocked = false;
        watch->next_call = 0;
    }
    path->is_called = false;
    path->unanswered = 0;
    path->is_trusted = true;
    endpoint->verbs->gids[path->route.here] = XYZ_WORKS;

    for (xyz_path_t *other = endpoint->paths; other < endpoint->paths + endpoint->path_count;
         other++) {
        other->outlived += !other->is_outlived;
        other->is_outlived = true;
        if (other->is_called && other->outlived >= OUTLIVED_CALLS &&
            other->unanswered >=
                (xyz_path_connection(other) != NULL ? ABANDON_CONNECTED_AFTER : ABANDON_AFTER)) {
            abandon(other, "no reply on this route");
            if (other == &endpoint->paths[endpoint->path]) {
                endpoint->verbs->gids[other->route.here] =
                    other->route.here != path->route.here ? XYZ_DOUBTFUL : XYZ_WORKS;
                endpoint->path = (unsigned)(path - endpoint->paths);
                watch->next_call = watch->pause = 0;
            }
        }
    }
    watch->is_suspect &= path != &endpoint->paths[endpoint->path];
    xyz_endpoint_attach(endpoint);
}

static void note_progress(xyz_endpoint_t *endpoint)
{
    xyz_watch_t *watch = &endpoint->watch;
    xyz_flow_t *flow = &endpoint->flow;
    /* A peer that only repeats itself gets no acknowledgements, so our own route may be dead. */
    if (watch->heard == flow->expected && flow->repeats >= SUSPECT_REPEATS) {
        flow->repeats = 0;
        watch->is_suspect = !flow->is_leaving;
    }
    if (watch->heard != flow->expected) {
        flow->repeats = 0;
        watch->heard = flow->expected;
        watch->no_reply_ms = watch->idle_ticks = 0;
        watch->is_suspect = false;
        watch->progress_time = endpoint->verbs->now;
    }
    if (watch->progress != flow->acked + endpoint->pieces_done) {
        watch->progress = flow->acked + endpoint->pieces_done;
        watch->quiet_ticks = watch->idle_ticks = watch->no_reply_ms = watch->no_ack_ms =
            watch->no_rdma_ms = watch->no_progress_ms = watch->breaks = 0;
        watch->progress_time = endpoint->verbs->now;
    }
}

static bool may_rest(const xyz_endpoint_t *endpoint)
{
    const xyz_flow_t *flow = &endpoint->flow;
    return flow->ops->is_lossy && !endpoint->is_for_acks && !flow->closed && !flow->is_leaving &&
           flow->early.first == NULL && flow->assembly == NULL;
}

void xyz_watch_tick(xyz_flow_t *flow)
{
    xyz_endpoint_t *endpoint = xyz_endpoint_of(flow);
    xyz_watch_t *watch = &endpoint->watch;
    if (flow->closed) {
        return;
    }
    note_progress(endpoint);
    if (watch->no_progress_ms >=
        xyz_max((size_t)endpoint->verbs->engine->config.path_timeout * 1000, LEAST_FRUITLESS)) {
        give_up(endpoint, "connection broken",
                endpoint->fault != NULL ? endpoint->fault : "it cannot be set up");
    }
    bool has_lane = xyz_endpoint_attach(endpoint);
    bool is_busy =
        awaits(endpoint) || xyz_flow_owes_ack(flow) || (flow->is_leaving && !endpoint->has_left);
    watch->quiet_ticks = awaits(endpoint) ? watch->quiet_ticks + 1 : 0;
    if (watch->quiet_ticks >= STALLED_TICKS && endpoint->connection != NULL &&
        xyz_connected_has_sent(endpoint) && xyz_flow_should_spill(flow)) {
        xyz_flow_spill(flow);
    }
    if (watch->is_suspect && endpoint->connection != NULL && xyz_connected_has_sent(endpoint)) {
        watch->is_suspect = false;
    }
    bool uses_cm =
        endpoint->paths != NULL && endpoint->paths[endpoint->path].route.rail.control_qp == 0;
    if ((is_busy && !has_lane) || watch->is_suspect ||
        watch->quiet_ticks >= (uses_cm ? STALLED_CM_TICKS : STALLED_TICKS)) {
        if (endpoint->verbs->now >= watch->next_call) {
            xyz_watch_call(endpoint, endpoint->verbs->now);
        }
    } else if (watch->pause != 0) {
        stop_calling(endpoint);
    }
    is_busy |= xyz_endpoint_promote(endpoint) || watch->is_suspect;
    if (is_busy || (may_rest(endpoint) && ++watch->idle_ticks < RESTING_TICKS)) {
        xyz_flow_activate(flow);
    } else if (may_rest(endpoint) && !flow->is_active) {
        xyz_endpoint_rest(endpoint);
    }
}

/* A rank may be waiting for a peer that owes it no acknowledgement, so each is asked in turn.
 * On a connection its card can answer, so that a rank which a debugger has stopped counts as alive.
 */
void xyz_watch_suspect_next(xyz_verbs_t *verbs)
{
    const xyz_map_t *peers = &verbs->engine->peers;
    for (size_t looked = 0; looked < xyz_min(peers->size, 64); looked++) {
        xyz_peer_t *peer = peers->cells[verbs->next_suspect++ % peers->size];
        xyz_endpoint_t *endpoint =
            peer != NULL && !peer->is_released ? xyz_endpoint_wake(verbs, peer) : NULL;
        if (endpoint != NULL && !endpoint->flow.closed && !endpoint->flow.is_leaving &&
            (endpoint->flow.next != 0 || endpoint->flow.expected != 0) &&
            verbs->now - endpoint->watch.progress_time >= SUSPECT_AFTER) {
            endpoint->watch.is_suspect =
                endpoint->connection == NULL || xyz_connected_mark(endpoint);
            xyz_flow_activate(&endpoint->flow);
            return;
        }
    }
}
