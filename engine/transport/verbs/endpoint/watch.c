/* Watching a link that is busy: calling the peer while there is no lane or no progress, moving to
 * another way, and ending the job when none is left. */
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

static void stop_calling(xyz_link_t *link)
{
    xyz_watch_t *watch = &link->watch;
    for (unsigned i = 0; link->ways != NULL && i < link->way_count; i++) {
        link->ways[i].is_called = false;
    }
    watch->next_call = watch->pause = watch->silent = watch->deaf = watch->stuck = 0;
    watch->knows_peer_ticks = watch->is_peer_idle = false;
}

static bool is_attached(const xyz_link_t *link)
{
    return link->connection != NULL || link->flow.link->is_lossy;
}

static bool awaits(const xyz_link_t *link)
{
    return xyz_flow_unacked(&link->flow) != 0 || link->pieces != 0 ||
           (xyz_lane_has_work(link->flow.peer) && !link->is_for_acks);
}

static void abandon(xyz_way_t *way, const char *fault)
{
    xyz_link_t *link = way->link;
    xyz_connection_t *connection = xyz_way_connection(way);
    way->is_trusted = false;
    if (connection != NULL) {
        xyz_cable_abandon(link->verbs, connection, fault);
    } else if (way == &link->ways[link->way] && link->flow.link->is_lossy) {
        xyz_watch_broken(link, fault);
    }
}

/* Probes are small, so they may pass where packets do not. Every other time, the next way is tried.
 */
void xyz_watch_broken(xyz_link_t *link, const char *fault)
{
    xyz_watch_t *watch = &link->watch;
    uint64_t now = xyz_milliseconds();
    link->fault = fault;
    xyz_link_detach(link);
    if (xyz_flow_unacked(&link->flow) == 0 ||
        watch->progress != link->flow.acked + link->pieces_done) {
        return;
    }
    if (watch->breaks != 0 && now - watch->last_break < LONGEST_TRY) {
        watch->fruitless += (unsigned)(now - watch->last_break);
    }
    watch->last_break = now;
    if (++watch->breaks % 2 == 0 && link->ways != NULL && !link->is_benched) {
        link->way = (link->way + 1) % link->way_count;
    }
    if (watch->breaks > QUICK_TRIES) {
        watch->next_call = now + LONGEST_PAUSE;
    }
}

XYZ_NORETURN static void give_up(xyz_link_t *link, const char *topic, const char *detail)
{
    if (xyz_link_is_refused(link)) {
        xyz_link_fail(link, "no queue pair", strerror(link->refusal));
    }
    xyz_link_fail(link, topic, detail);
}

/* Returns whether to go on calling. A peer that is only owed an acknowledgement may have left. */
static bool account_for_pause(xyz_link_t *link)
{
    xyz_watch_t *watch = &link->watch;
    xyz_engine_t *engine = link->verbs->engine;
    unsigned timeout = engine->config.path_timeout * 1000;
    bool has_posted =
        xyz_kept_of(link->flow.kept.first) != link->flow.unposted || link->connection == NULL;
    bool is_deaf = is_attached(link) && xyz_flow_unacked(&link->flow) != 0 && has_posted &&
                   watch->is_peer_idle;
    for (xyz_way_t *way = link->ways; way < link->ways + link->way_count; way++) {
        const xyz_connection_t *connection = link->pieces != 0 ? xyz_way_connection(way) : NULL;
        way->unanswered += way->is_called ? watch->pause : 0;
        if (connection != NULL && connection->pieces.first != NULL && watch->stuck >= STUCK_AFTER) {
            abandon(way, "RDMA does not finish");
        }
    }
    watch->silent = watch->is_answered ? 0 : watch->silent + watch->pause;
    watch->stuck =
        watch->stuck >= STUCK_AFTER ? 0 : watch->stuck + (watch->is_peer_idle ? watch->pause : 0);
    watch->deaf += is_deaf ? watch->pause : 0;
    /* A peer that computes may be unable to make a connection until it has ended the last. */
    bool is_held_up = link->is_benched || (xyz_link_is_refused(link) && !watch->is_peer_idle);
    watch->fruitless += watch->is_answered && !is_attached(link) && !is_held_up ? watch->pause : 0;
    engine->counters.connect_retries++;
    if (watch->silent >= timeout && (awaits(link) || watch->is_suspect)) {
        char seconds[16];
        snprintf(seconds, sizeof(seconds), "%u", engine->config.path_timeout);
        give_up(link, "no reply", seconds);
    }
    if (watch->deaf >= DEAF_AFTER) {
        watch->deaf = 0;
        abandon(xyz_link_way(link),
                link->fault != NULL ? link->fault : "packets do not arrive, though probes do");
    }
    return watch->silent < timeout;
}

static void call_way(xyz_way_t *way, unsigned transport, bool is_optional)
{
    if (!way->is_called) {
        way->is_called = true;
        way->unanswered = way->outlived = 0;
    }
    way->is_outlived = false;
    xyz_way_call(way, transport, is_optional);
}

/* A dead end can hold the service thread up for a second. So worse ways wait longer for their turn,
 * and get none while a better one answers. */
static void probe_others(xyz_link_t *link, const xyz_way_t *own)
{
    unsigned patience = 0;
    bool has_spare = false;
    for (xyz_way_t *way = link->ways; way < link->ways + link->way_count; way++) {
        if (way == own) {
            continue;
        }
        patience += TRY_OTHERS_AFTER;
        bool is_due = !has_spare && own->unanswered >= patience;
        has_spare |= way->is_trusted && !way->is_called;
        if (is_due || (link->pieces != 0 && xyz_way_connection(way) != NULL)) {
            call_way(way, 0, false);
        }
    }
}

void xyz_watch_call(xyz_link_t *link, uint64_t now)
{
    xyz_watch_t *watch = &link->watch;
    xyz_flow_t *flow = &link->flow;
    xyz_link_way(link);
    if (watch->pause != 0 && !account_for_pause(link)) {
        flow->announced = flow->expected;
        flow->ack_now = false;
        link->has_left = flow->is_leaving;
        stop_calling(link);
        return;
    }
    bool is_busy =
        watch->is_answered && !watch->is_peer_idle && (is_attached(link) || link->is_benched);
    watch->pause = (unsigned)xyz_min(
        xyz_max(2 * (size_t)watch->pause, FIRST_PAUSE),
        is_busy && link->verbs->engine->config.path_timeout >= 8 ? BUSY_PEER_PAUSE : LONGEST_PAUSE);
    watch->next_call = now + watch->pause;
    watch->is_answered = watch->is_peer_idle = false;

    xyz_way_t *own = xyz_link_way(link);
    bool connects =
        link->connection == NULL && link->transport != XYZ_TRANSPORT_UD && !link->is_benched;
    call_way(own, connects ? own->plan.connected : 0, xyz_way_may_fall_back(own));
    probe_others(link, own);
    xyz_flow_activate(flow);
}

void xyz_watch_answered(xyz_way_t *way, uint32_t idle_ticks)
{
    xyz_link_t *link = way->link;
    xyz_watch_t *watch = &link->watch;
    uint32_t idle_for = watch->knows_peer_ticks ? idle_ticks - watch->peer_idle_ticks : 0;
    watch->knows_peer_ticks = watch->is_answered = true;
    watch->peer_idle_ticks = idle_ticks;
    if (idle_for >= IDLE_PEER_TICKS && idle_for <= INT32_MAX) {
        watch->is_peer_idle = true;
        xyz_flow_nudge(&link->flow);
    }
    if (idle_for != 0 && link->is_benched) {
        link->is_benched = false;
        watch->next_call = 0;
    }
    way->is_called = false;
    way->unanswered = 0;
    way->is_trusted = true;
    link->verbs->gids[way->route.here] = XYZ_WORKS;

    for (xyz_way_t *other = link->ways; other < link->ways + link->way_count; other++) {
        other->outlived += !other->is_outlived;
        other->is_outlived = true;
        if (other->is_called && other->outlived >= OUTLIVED_CALLS &&
            other->unanswered >=
                (xyz_way_connection(other) != NULL ? ABANDON_CONNECTED_AFTER : ABANDON_AFTER)) {
            abandon(other, "no reply on this route");
            if (other == &link->ways[link->way]) {
                link->verbs->gids[other->route.here] =
                    other->route.here != way->route.here ? XYZ_DOUBTFUL : XYZ_WORKS;
                link->way = (unsigned)(way - link->ways);
                watch->next_call = watch->pause = 0;
            }
        }
    }
    watch->is_suspect &= way != &link->ways[link->way];
    xyz_link_attach(link);
}

static void note_progress(xyz_link_t *link)
{
    xyz_watch_t *watch = &link->watch;
    xyz_flow_t *flow = &link->flow;
    /* A peer that only repeats itself gets no acknowledgements, so our own route may be dead. */
    if (watch->heard == flow->expected && flow->repeats >= SUSPECT_REPEATS) {
        flow->repeats = 0;
        watch->is_suspect = !flow->is_leaving;
    }
    if (watch->heard != flow->expected) {
        flow->repeats = 0;
        watch->heard = flow->expected;
        watch->silent = watch->idle_ticks = 0;
        watch->is_suspect = false;
        watch->progress_time = link->verbs->now;
    }
    if (watch->progress != flow->acked + link->pieces_done) {
        watch->progress = flow->acked + link->pieces_done;
        watch->quiet_ticks = watch->idle_ticks = watch->silent = watch->deaf = watch->stuck =
            watch->fruitless = watch->breaks = 0;
        watch->progress_time = link->verbs->now;
    }
}

static bool may_rest(const xyz_link_t *link)
{
    const xyz_flow_t *flow = &link->flow;
    return flow->link->is_lossy && !link->is_for_acks && !flow->closed && !flow->is_leaving &&
           flow->early.first == NULL && flow->assembly == NULL;
}

void xyz_watch_tick(xyz_flow_t *flow)
{
    xyz_link_t *link = xyz_link_of(flow);
    xyz_watch_t *watch = &link->watch;
    if (flow->closed) {
        return;
    }
    note_progress(link);
    if (watch->fruitless >=
        xyz_max((size_t)link->verbs->engine->config.path_timeout * 1000, LEAST_FRUITLESS)) {
        give_up(link, "connection broken",
                link->fault != NULL ? link->fault : "it cannot be set up");
    }
    bool has_lane = xyz_link_attach(link);
    bool is_busy = awaits(link) || xyz_flow_owes_ack(flow) || (flow->is_leaving && !link->has_left);
    watch->quiet_ticks = awaits(link) ? watch->quiet_ticks + 1 : 0;
    if (watch->quiet_ticks >= STALLED_TICKS && link->connection != NULL &&
        xyz_connected_has_sent(link) && xyz_flow_should_spill(flow)) {
        xyz_flow_spill(flow);
    }
    if (watch->is_suspect && link->connection != NULL && xyz_connected_has_sent(link)) {
        watch->is_suspect = false;
    }
    bool is_dear = link->ways != NULL && link->ways[link->way].route.rail.control_qp == 0;
    if ((is_busy && !has_lane) || watch->is_suspect ||
        watch->quiet_ticks >= (is_dear ? STALLED_CM_TICKS : STALLED_TICKS)) {
        if (link->verbs->now >= watch->next_call) {
            xyz_watch_call(link, link->verbs->now);
        }
    } else if (watch->pause != 0) {
        stop_calling(link);
    }
    is_busy |= xyz_link_promote(link) || watch->is_suspect;
    if (is_busy || (may_rest(link) && ++watch->idle_ticks < RESTING_TICKS)) {
        xyz_flow_activate(flow);
    } else if (may_rest(link) && !flow->is_active) {
        xyz_link_rest(link);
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
        xyz_link_t *link = peer != NULL && !peer->is_released ? xyz_link_wake(verbs, peer) : NULL;
        if (link != NULL && !link->flow.closed && !link->flow.is_leaving &&
            (link->flow.next != 0 || link->flow.expected != 0) &&
            verbs->now - link->watch.progress_time >= SUSPECT_AFTER) {
            link->watch.is_suspect = link->connection == NULL || xyz_connected_mark(link);
            xyz_flow_activate(&link->flow);
            return;
        }
    }
}
