#include "engine/transport/shm/shm.h"

#include "engine/base/system.h"
#include "engine/transport/shm/segment.h"
#include "engine/transport/shm/state.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define RINGS_MIN 4 /* room for ranks that are spawned later */
#define LOOK_MILLISECONDS 250

xyz_shm_peer_t *xyz_shm_peer(xyz_peer_t *peer)
{
    if (peer->shm == NULL) {
        peer->shm = xyz_alloc_zeros(peer->engine, sizeof(*peer->shm));
        peer->shm->peer = peer;
        peer->shm->is_higher = peer->engine->host.name > peer->name;
    }
    return peer->shm;
}

/* Once both directions have rings, the reply slot of the lower rank's ring comes into play. */
void xyz_shm_pair_up(xyz_shm_peer_t *state)
{
    if (state->in.ring.shared != NULL && state->is_payload != NULL) {
        state->reply_slot = state->is_higher ? state->out.ring.shared->reply_slot
                                             : state->in.ring.shared->reply_slot;
        state->has_reply_slot = state->is_higher;
    }
}

static bool reach(xyz_transport_t *transport, xyz_peer_t *peer, const xyz_address_t *address)
{
    (void)transport;
    xyz_engine_t *engine = peer->engine;
    if (!(address->transports & XYZ_TRANSPORT_SHM) || address->node != engine->address.node) {
        return false;
    }
    xyz_segment_t *segment = xyz_segment_attach(&address->shm, engine->host.job_folder);
    if (segment == NULL) {
        return false;
    }
    xyz_shm_peer_t *state = xyz_shm_peer(peer);
    state->segment = segment;
    state->address = address->shm;
    state->sleeps = address->sleeps;
    state->out.ring = xyz_view_inbox(segment);
    peer->send = xyz_shm_send_to_inbox;
    peer->fragment = XYZ_SHM_FRAGMENT;
    peer->mover = &xyz_cma_mover;
    xyz_queue_push(&xyz_shm_of(peer)->reached, &state->reached);
    engine->counters.shm_peers++;
    return true;
}

/* What is in a ring needs nothing more from us; what waits for room does, while its reader lives.
 */
static bool flushed(xyz_transport_t *transport, xyz_peer_t *peer)
{
    (void)transport;
    xyz_segment_t *segment = peer->shm != NULL ? peer->shm->segment : NULL;
    return segment == NULL || !xyz_lane_has_work(peer) || segment->closed ||
           xyz_segment_is_orphaned(segment);
}

static bool drained(xyz_transport_t *transport)
{
    xyz_shm_t *shm = XYZ_OWNER(transport, xyz_shm_t, transport);
    shm->segment->closed = true;
    for (xyz_node_t *node = shm->engine->waiting_peers.first; node != NULL; node = node->next) {
        if (!flushed(transport, XYZ_OWNER(node, xyz_peer_t, waiting))) {
            return false;
        }
    }
    return true;
}

/* A helper that finishes its part of a copy wakes nobody. */
static unsigned arm(xyz_transport_t *transport)
{
    const xyz_shm_t *shm = XYZ_OWNER(transport, xyz_shm_t, transport);
    return shm->cma.running.first != NULL || shm->cma.requests.first != NULL ? 0 : UINT32_MAX;
}

/* The launcher has half of the timeout to end the job first, with its own and better message. */
static void idle(xyz_transport_t *transport)
{
    xyz_shm_t *shm = XYZ_OWNER(transport, xyz_shm_t, transport);
    const xyz_engine_t *engine = shm->engine;
    uint64_t now = xyz_milliseconds();
    if (now < shm->next_look) {
        return;
    }
    shm->next_look = now + LOOK_MILLISECONDS;
    for (xyz_node_t *node = shm->reached.first; node != NULL; node = node->next) {
        xyz_shm_peer_t *state = XYZ_OWNER(node, xyz_shm_peer_t, reached);
        if (state->peer->is_released || !xyz_segment_is_orphaned(state->segment)) {
            continue;
        }
        state->dead_since = state->dead_since != 0 ? state->dead_since : now;
        if (now - state->dead_since >= (uint64_t)engine->config.path_timeout * 500) {
            xyz_peer_fail(state->peer, "dead neighbour", NULL);
        }
    }
}

static void describe(xyz_transport_t *transport, const xyz_peer_t *peer, FILE *out)
{
    (void)transport;
    const xyz_shm_peer_t *state = peer->shm;
    if (state != NULL && state->segment != NULL) {
        fprintf(out, "; shm%s, %" PRIu64 " lines written to its ring, %" PRIu64 " read from ours",
                state->segment->closed                    ? " (it has finalized)"
                : xyz_segment_is_orphaned(state->segment) ? " (it has died)"
                                                          : "",
                state->out.position, state->in.position);
    }
}

static void close_transport(xyz_transport_t *transport)
{
    xyz_shm_t *shm = XYZ_OWNER(transport, xyz_shm_t, transport);
    const xyz_map_t *peers = &shm->engine->peers;
    xyz_cma_close(shm);
    for (size_t i = 0; i < peers->size; i++) {
        const xyz_peer_t *peer = peers->cells[i];
        if (peer != NULL && peer->shm != NULL) {
            if (peer->shm->segment != NULL) {
                xyz_segment_detach(peer->shm->segment);
            }
            free(peer->shm->is_payload);
            free(peer->shm);
        }
    }
    shm->segment->closed = true;
    xyz_fd_server_close(&shm->fd_server);
    xyz_segment_detach(shm->segment);
    close(shm->engine->address.shm.fd);
    free(shm);
}

xyz_transport_t *xyz_shm_open(xyz_engine_t *engine)
{
    xyz_shm_address_t *address = &engine->address.shm;
    size_t rings = xyz_min(XYZ_RINGS_MAX, xyz_max(RINGS_MIN, engine->host.node_ranks));
    xyz_segment_t *segment = xyz_segment_create((unsigned)rings, address);
    if (segment == NULL) {
        const char *cause = strerror(errno);
        char needed[32];
        snprintf(needed, sizeof(needed), "%zu", xyz_segment_size(0) / XYZ_KIB);
        XYZ_FAIL(engine, "no shared memory", engine->address.host, cause, needed);
    }
    address->secret_address = (uintptr_t)&address->secret;

    xyz_shm_t *shm = xyz_alloc_zeros(engine, sizeof(*shm));
    shm->transport = (xyz_transport_t){.reach = reach,
                                       .poll = xyz_shm_poll,
                                       .flushed = flushed,
                                       .drained = drained,
                                       .close = close_transport,
                                       .arm = arm,
                                       .idle = idle,
                                       .describe = describe};
    shm->engine = engine;
    shm->segment = segment;
    shm->inbox.ring = xyz_view_inbox(segment);
    engine->wake_word = &segment->wake_word;
    xyz_fd_server_open(&shm->fd_server, address, engine->host.job_folder, &segment->life);
    xyz_cma_open(shm);
    engine->handlers[XYZ_KIND_RING_OPEN] = xyz_shm_on_ring_open;
    engine->address.transports |= XYZ_TRANSPORT_SHM;
    engine->counters.shared_memory_bytes = xyz_segment_size(0);
    return &shm->transport;
}
