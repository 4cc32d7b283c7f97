/* A full store must not deadlock a program that an unbounded one would let finish. A message that
 * would have been eager is withheld meanwhile: its sender sends an RTS, and waits. If the rank then
 * has nothing to do for a second, and neither takes the oldest such message nor empties its store,
 * it pulls withheld payloads into the store, which grows if it must. */
#include "engine/base/system.h"
#include "engine/protocol/tagged/state.h"

#include <stdlib.h>

#define STALL_MILLISECONDS 1000
#define LONGEST_STALL_MILLISECONDS 60000
#define LONGEST_GAP_MILLISECONDS 50 /* between idle calls; a longer one was spent outside MPI */
#define LEAST_GROWTH XYZ_MIB

typedef struct xyz_pull {
    xyz_receive_t fetch;
    xyz_arrival_t *arrival;
    bool is_here;
    bool is_wanted;
    xyz_receive_t *receive; /* that wants it; NULL to drop it */
    char payload[];
} xyz_pull_t;

static void end_if_ready(xyz_pull_t *pull)
{
    if (pull->is_here && pull->is_wanted) {
        if (pull->receive != NULL) {
            xyz_tagged_deliver(pull->receive, pull->arrival, pull->payload,
                               pull->fetch.done.status);
        }
        xyz_store_free(pull->arrival);
        free(pull);
    }
}

void xyz_pull_hand_over(xyz_arrival_t *arrival, xyz_receive_t *receive)
{
    xyz_pull_t *pull = xyz_arrival_rts(arrival)->pull;
    pull->is_wanted = true;
    pull->receive = receive;
    end_if_ready(pull);
}

static void fetched(xyz_done_t *done)
{
    xyz_pull_t *pull = XYZ_OWNER(done, xyz_pull_t, fetch.done);
    xyz_engine_t *engine = pull->arrival->peer->engine;
    xyz_lock(engine);
    pull->is_here = true;
    end_if_ready(pull);
    xyz_unlock(engine);
}

void xyz_pull_start(xyz_arrival_t *arrival)
{
    xyz_pull_t *pull = xyz_alloc(arrival->peer->engine, sizeof(*pull) + arrival->length);
    *pull = (xyz_pull_t){.arrival = arrival};
    pull->fetch.done.run = fetched;
    pull->fetch.buffer = (xyz_buffer_t){.base = pull->payload, .length = arrival->length};
    xyz_store_admit(arrival);
    xyz_tagged_fetch(&pull->fetch, arrival);
    arrival->form = XYZ_ARRIVAL_PULLED;
    arrival->send = 0; /* the fetch answers it */
    xyz_arrival_rts(arrival)->pull = pull;
}

/* Ranks tell their job's first, so that the user reads one warning. */
void xyz_tagged_on_store_grew(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    xyz_engine_t *engine = peer->engine;
    xyz_address_t there;
    uint64_t limit;
    char rank[16];
    char kib[32];
    xyz_message_head(peer, &limit, sizeof(limit), data, length);
    if (!xyz_tagged_of(engine)->has_warned) {
        xyz_tagged_of(engine)->has_warned = true;
        xyz_peer_address(peer, &there);
        snprintf(rank, sizeof(rank), "%u", xyz_name_rank(peer->name));
        snprintf(kib, sizeof(kib), "%zu", (size_t)limit / XYZ_KIB);
        XYZ_TELL(engine, XYZ_WARNING, "store grows", rank, there.host, kib);
    }
}

static void grow(xyz_engine_t *engine)
{
    xyz_tagged_t *tagged = xyz_tagged_of(engine);
    uint64_t limit = engine->config.unexpected_limit;
    tagged->allowance = tagged->stored_bytes + xyz_max(limit, LEAST_GROWTH);
    if (!tagged->has_grown) {
        xyz_peer_t *first = xyz_peer_get(engine, xyz_name(xyz_name_job(engine->host.name), 0));
        tagged->has_grown = true;
        xyz_lane_post(first->reachable ? first : xyz_peer_get(engine, engine->host.name),
                      XYZ_KIND_STORE_GREW, &limit, sizeof(limit));
    }
}

static void relieve(xyz_engine_t *engine)
{
    xyz_tagged_t *tagged = xyz_tagged_of(engine);
    if (tagged->stored_bytes >= tagged->allowance) {
        grow(engine);
    }
    while (tagged->withheld.first != NULL && tagged->stored_bytes < tagged->allowance) {
        xyz_stored_rts_t *rts = XYZ_OWNER(tagged->withheld.first, xyz_stored_rts_t, withheld);
        xyz_pull_start(XYZ_OWNER(rts, xyz_arrival_t, data));
    }
    if (tagged->stored_bytes < tagged->allowance) {
        xyz_store_reopen(tagged);
    }
}

/* While envelopes pile up, the one that the rank waits for may be among the next. Each buys only a
 * millisecond, so that a trickle of them does not put off the relief for long. */
static void wait_for_busy_senders(xyz_tagged_t *tagged)
{
    if (tagged->withheld_count > tagged->most_withheld) {
        size_t longest =
            xyz_min(tagged->stalled_ms + STALL_MILLISECONDS, LONGEST_STALL_MILLISECONDS);
        size_t bought = tagged->withheld_count - tagged->most_withheld;
        tagged->patience_ms = (unsigned)xyz_min(tagged->patience_ms + bought, longest);
        tagged->most_withheld = tagged->withheld_count;
    }
}

void xyz_tagged_idle(xyz_part_t *part)
{
    xyz_engine_t *engine = part->engine;
    xyz_tagged_t *tagged = xyz_tagged_of(engine);
    if (tagged->withheld.first == NULL) {
        return;
    }
    uint64_t now = xyz_milliseconds();
    if (tagged->stalled_ms == 0 || tagged->stored_bytes < tagged->bytes_at_stall) {
        tagged->stalled_ms = 1;
        tagged->patience_ms = STALL_MILLISECONDS;
        tagged->bytes_at_stall = tagged->stored_bytes;
        tagged->most_withheld = tagged->withheld_count;
    } else {
        tagged->stalled_ms +=
            (unsigned)xyz_min(now - tagged->last_idle_ms, LONGEST_GAP_MILLISECONDS);
    }
    tagged->last_idle_ms = now;
    wait_for_busy_senders(tagged);
    if (tagged->stalled_ms > tagged->patience_ms) {
        relieve(engine);
    }
}
