#include "engine/transport/shm/shm.h"

#include "engine/base/system.h"
#include "engine/core/log.h"
#include "engine/transport/shm/segment.h"
#include "engine/transport/shm/state.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#define RINGS_MIN 4 /* room for ranks that are spawned later */

static void *approach(xyz_part_t *part, const xyz_address_t *address)
{
    const xyz_engine_t *engine = part->engine;
    return (address->transports & XYZ_TRANSPORT_SHM) && address->node == engine->address.node
               ? xyz_segment_attach(&address->shm, engine->host.job_folder)
               : NULL;
}

static void retreat(void *segment)
{
    xyz_segment_detach(segment);
}

static bool reach(xyz_part_t *part, xyz_peer_t *peer, const xyz_address_t *address, void *segment)
{
    xyz_engine_t *engine = part->engine;
    char rank[XYZ_RANK_TEXT];
    if (segment == NULL) {
        return false;
    }
    xyz_shm_peer_t *state = xyz_shm_peer(peer);
    state->segment = segment;
    state->address = address->shm;
    state->sleeps = address->sleeps;
    state->has_helper = address->has_helper;
    state->number = (uint16_t)engine->counters.shm_peers;
    peer->send = xyz_shm_send_to_inbox;
    peer->fragment = XYZ_SHM_FRAGMENT;
    peer->mover = &xyz_cma_mover;
    xyz_queue_push(&xyz_shm_of(peer)->reached, &state->reached);
    xyz_schedule(engine, &xyz_shm_of(peer)->sweep); /* a newcomer often takes another's place */
    engine->counters.shm_peers++;
    XYZ_LOG(engine, XYZ_LOG_PEERS, "rank %s is reached by shm", xyz_peer_text(peer, rank));
    return true;
}

/* What is in a ring needs nothing more from us; what waits for room does, while its reader lives.
 */
static bool flushed(xyz_part_t *part, xyz_peer_t *peer)
{
    (void)part;
    xyz_segment_t *segment = xyz_shm_state(peer) != NULL ? xyz_shm_state(peer)->segment : NULL;
    return segment == NULL || !xyz_lane_has_work(peer) || segment->closed ||
           xyz_segment_is_orphaned(segment);
}

static bool drained(xyz_part_t *part)
{
    xyz_shm_t *shm = XYZ_OWNER(part, xyz_shm_t, part);
    shm->segment->closed = true;
    for (xyz_node_t *node = shm->part.engine->waiting_peers.first; node != NULL;
         node = node->next) {
        if (!flushed(part, XYZ_OWNER(node, xyz_peer_t, waiting))) {
            return false;
        }
    }
    return true;
}

/* A peer that finishes its part of a copy wakes nobody. */
static unsigned patience(xyz_part_t *part)
{
    const xyz_shm_t *shm = XYZ_OWNER(part, xyz_shm_t, part);
    return shm->cma.running.first != NULL || shm->cma.requests.first != NULL ? 0 : XYZ_FOREVER;
}

static void describe(xyz_part_t *part, const xyz_peer_t *peer, FILE *out)
{
    (void)part;
    const xyz_shm_peer_t *state = peer != NULL ? xyz_shm_state(peer) : NULL;
    if (state != NULL && state->segment != NULL) {
        fprintf(out, "; shm%s, %" PRIu64 " lines written to its ring, %" PRIu64 " read from ours",
                state->segment->closed                    ? " (it has finalized)"
                : xyz_segment_is_orphaned(state->segment) ? " (it has died)"
                                                          : "",
                state->out.position, state->in.position);
    }
}

static void release_peer(xyz_part_t *part, xyz_peer_t *peer)
{
    (void)part;
    if (xyz_shm_state(peer) != NULL) {
        xyz_shm_give_back_ring(xyz_shm_state(peer));
    }
}

static void close_part(xyz_part_t *part)
{
    xyz_shm_t *shm = XYZ_OWNER(part, xyz_shm_t, part);
    xyz_cma_close(shm);
    XYZ_EACH_IN_MAP (const xyz_peer_t, peer, &part->engine->peers) {
        if (xyz_shm_state(peer) != NULL) {
            xyz_shm_peer_free(xyz_shm_state(peer));
        }
    }
    shm->segment->closed = shm->segment->has_left = true;
    xyz_fd_server_close(&shm->fd_server);
    xyz_segment_detach(shm->segment);
    close(part->engine->address.shm.fd);
    free(shm);
}

static unsigned payload_units(void)
{
    long cache = sysconf(_SC_LEVEL2_CACHE_SIZE);
    return (unsigned)xyz_min(xyz_max((cache > 0 ? (size_t)cache : XYZ_MIB) * 2, XYZ_MIB) /
                                 XYZ_PAYLOAD_UNIT,
                             XYZ_PAYLOAD_UNITS_MAX);
}

bool xyz_shm_open(xyz_engine_t *engine)
{
    static const xyz_handler_t handlers[] = {
        [XYZ_OWN_KIND(XYZ_KIND_RING_OPEN)] = xyz_shm_on_ring_open,
        [XYZ_OWN_KIND(XYZ_KIND_RING_RECALL)] = xyz_shm_on_ring_recall,
        [XYZ_OWN_KIND(XYZ_KIND_RING_CLOSE)] = xyz_shm_on_ring_close,
        [XYZ_OWN_KIND(XYZ_KIND_RING_CLOSED)] = xyz_shm_on_ring_closed,
        [XYZ_OWN_KIND(XYZ_KIND_PAYLOAD)] = xyz_shm_on_payload,
        [XYZ_OWN_KIND(XYZ_KIND_PAYLOAD_COST)] = xyz_shm_on_payload_cost,
        [XYZ_OWN_KIND(XYZ_KIND_CMA_HELP)] = xyz_cma_on_help,
    };
    xyz_shm_address_t *address = &engine->address.shm;
    size_t rings = xyz_min(XYZ_RINGS_MAX, xyz_max(RINGS_MIN, engine->host.node_ranks));
    xyz_segment_t *segment = xyz_segment_create((unsigned)rings, payload_units(), address);
    if (segment == NULL) {
        const char *cause = strerror(errno);
        char needed[32];
        snprintf(needed, sizeof(needed), "%zu", xyz_segment_size(0, 0) / XYZ_KIB);
        XYZ_TELL(engine, XYZ_CANNOT_START, "no shared memory", engine->address.host, cause, needed);
        return false;
    }
    address->secret_address = (uintptr_t)&address->secret;

    xyz_shm_t *shm = xyz_alloc_zeros(engine, sizeof(*shm));
    shm->part = (xyz_part_t){.reach = reach,
                             .poll = xyz_shm_poll,
                             .approach = approach,
                             .retreat = retreat,
                             .idle = xyz_shm_idle,
                             .nudge = xyz_shm_nudge,
                             .patience = patience,
                             .flushed = flushed,
                             .end_peer = xyz_shm_end_peer,
                             .release_peer = release_peer,
                             .describe = describe,
                             .drained = drained,
                             .close = close_part};
    shm->segment = segment;
    shm->sweep.run = xyz_shm_sweep;
    shm->inbox.ring = xyz_view_inbox(segment);
    xyz_engine_add(engine, XYZ_PART_SHM, &shm->part, handlers, XYZ_COUNT(handlers));
    xyz_fd_server_open(&shm->fd_server, address, engine->host.job_folder, &segment->life);
    xyz_cma_open(shm);
    engine->wake_word = &segment->wake_word;
    engine->helper_word = &segment->helper_word;
    engine->address.transports |= XYZ_TRANSPORT_SHM;
    engine->counters.shared_memory_bytes = xyz_segment_size(0, 0);
    return true;
}
