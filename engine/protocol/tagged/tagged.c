/* The tagged protocol as a part of the engine. */
#include "engine/protocol/tagged/state.h"

#include <stdlib.h>

static void describe_queues(const xyz_matcher_t *matcher, FILE *out)
{
    size_t posted = xyz_queue_length(&matcher->recent);
    size_t unexpected = xyz_list_length(&matcher->stored);
    for (size_t i = 0; i < XYZ_PATTERNS; i++) {
        posted += matcher->patterns[i];
    }
    if (posted + unexpected == 0) {
        return;
    }
    fprintf(out, "  %zu receives posted, %zu unexpected messages", posted, unexpected);
    if (unexpected != 0) {
        xyz_envelope_t first =
            xyz_arrival_envelope(XYZ_OWNER(matcher->stored.first, xyz_arrival_t, match.item));
        fprintf(out, ", the oldest from source %d with tag %d", xyz_envelope_source(first),
                (int)first.tag);
    }
    fputc('\n', out);
}

static void describe_sends(const xyz_peer_t *peer, FILE *out)
{
    const xyz_tagged_peer_t *state = xyz_tagged_state(peer);
    const xyz_ids_t *ids = &peer->engine->ids;
    size_t awaiting = 0;
    for (xyz_id_t id = 0; (id = xyz_ids_next(ids, XYZ_ID_SEND, id)) != 0;) {
        awaiting += ((const xyz_send_t *)xyz_ids_find(ids, XYZ_ID_SEND, id))->peer == peer;
    }
    fprintf(out, "; %zu sends queued, %zu awaiting their receive%s", xyz_list_length(&state->sends),
            awaiting, state->is_full ? ", its store is full" : "");
}

static void describe(xyz_part_t *part, const xyz_peer_t *peer, FILE *out)
{
    if (peer == NULL) {
        describe_queues(&xyz_tagged_of(part->engine)->matcher, out);
    } else if (xyz_tagged_state(peer) != NULL) {
        describe_sends(peer, out);
    }
}

static void end_peer(xyz_part_t *part, xyz_peer_t *peer)
{
    (void)part;
    if (xyz_tagged_state(peer) != NULL) {
        xyz_tagged_end_sends(peer);
        xyz_tagged_end_receive(peer);
    }
}

static void close_part(xyz_part_t *part)
{
    xyz_tagged_t *tagged = xyz_tagged_of(part->engine);
    for (xyz_item_t *item = tagged->matcher.stored.first, *next; item != NULL; item = next) {
        xyz_arrival_t *arrival = XYZ_OWNER(item, xyz_arrival_t, match.item);
        next = item->next;
        if (arrival->form == XYZ_ARRIVAL_PULLED) {
            free(xyz_arrival_rts(arrival)->pull);
        }
        free(arrival);
    }
    XYZ_EACH_IN_MAP (xyz_peer_t, peer, &part->engine->peers) {
        free(xyz_tagged_state(peer));
    }
    xyz_matcher_close(&tagged->matcher);
    xyz_index_close(&tagged->by_send);
    free(tagged);
}

void xyz_tagged_open(xyz_engine_t *engine)
{
    bool is_fast = XYZ_FAST_PATHS && engine->trace == NULL;
    const xyz_handler_t handlers[] = {
        [XYZ_OWN_KIND(XYZ_KIND_EAGER)] = is_fast ? xyz_tagged_on_eager_fast : xyz_tagged_on_eager,
        [XYZ_OWN_KIND(XYZ_KIND_EAGER_SHORT)] =
            is_fast ? xyz_tagged_on_short_fast : xyz_tagged_on_short,
        [XYZ_OWN_KIND(XYZ_KIND_RTS_EAGER)] = xyz_tagged_on_rts,
        [XYZ_OWN_KIND(XYZ_KIND_EAGER_SYNC)] = xyz_tagged_on_eager,
        [XYZ_OWN_KIND(XYZ_KIND_EAGER_MORE)] = xyz_tagged_on_eager_more,
        [XYZ_OWN_KIND(XYZ_KIND_RTS)] = xyz_tagged_on_rts,
        [XYZ_OWN_KIND(XYZ_KIND_RTS_WITHHELD)] = xyz_tagged_on_rts,
        [XYZ_OWN_KIND(XYZ_KIND_CANCEL)] = xyz_tagged_on_cancel,
        [XYZ_OWN_KIND(XYZ_KIND_FIN)] = xyz_tagged_on_answer,
        [XYZ_OWN_KIND(XYZ_KIND_CANCELLED)] = xyz_tagged_on_answer,
        [XYZ_OWN_KIND(XYZ_KIND_CREDIT)] = xyz_tagged_on_credit,
        [XYZ_OWN_KIND(XYZ_KIND_STORE_GREW)] = xyz_tagged_on_store_grew,
    };
    xyz_tagged_t *tagged = xyz_alloc(engine, sizeof(*tagged));
    *tagged = (xyz_tagged_t){.part = {.idle = xyz_tagged_idle,
                                      .end_peer = end_peer,
                                      .describe = describe,
                                      .close = close_part},
                             .allowance = engine->config.unexpected_limit};
    if (!xyz_matcher_open(&tagged->matcher) || !xyz_index_open(&tagged->by_send)) {
        xyz_fail_no_memory(engine);
    }
    xyz_engine_add(engine, XYZ_PART_TAGGED, &tagged->part, handlers, XYZ_COUNT(handlers));
}
