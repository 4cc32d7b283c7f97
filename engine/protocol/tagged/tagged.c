#include "engine/protocol/tagged/state.h"

#include <stdlib.h>

void xyz_tagged_open(xyz_engine_t *engine)
{
    engine->tagged = xyz_alloc_zeros(engine, sizeof(*engine->tagged));
    engine->tagged->allowance = engine->config.unexpected_limit;
    if (!xyz_matcher_open(&engine->tagged->matcher) || !xyz_index_open(&engine->tagged->by_send)) {
        xyz_fail_no_memory(engine);
    }
    xyz_tagged_open_sends(engine);
    xyz_tagged_open_receives(engine);
    xyz_tagged_open_withheld(engine);
}

void xyz_tagged_close(xyz_engine_t *engine)
{
    xyz_matcher_t *matcher = &engine->tagged->matcher;
    for (xyz_item_t *item = matcher->stored.first, *next; item != NULL; item = next) {
        xyz_arrival_t *arrival = XYZ_OWNER(item, xyz_arrival_t, match.item);
        next = item->next;
        if (arrival->form == XYZ_ARRIVAL_PULLED) {
            free(xyz_arrival_rts(arrival)->pull);
        }
        free(arrival);
    }
    for (size_t i = 0; i < engine->peers.size; i++) {
        xyz_peer_t *peer = engine->peers.cells[i];
        if (peer != NULL) {
            free(peer->tagged);
        }
    }
    xyz_matcher_close(matcher);
    xyz_index_close(&engine->tagged->by_send);
    free(engine->tagged);
}

xyz_tagged_peer_t *xyz_tagged_peer_create(xyz_peer_t *peer)
{
    size_t longest = xyz_min(peer->fragment, peer->engine->config.eager_limit);
    peer->tagged = xyz_alloc(peer->engine, sizeof(*peer->tagged));
    *peer->tagged = (xyz_tagged_peer_t){
        .credit = XYZ_EAGER_WINDOW,
        .at_once = peer->engine->trace == NULL ? (uint16_t)xyz_min(longest + 1, UINT16_MAX) : 0,
        .peer = peer};
    return peer->tagged;
}

void xyz_tagged_describe(const xyz_engine_t *engine, FILE *out)
{
    const xyz_matcher_t *matcher = &engine->tagged->matcher;
    size_t posted = xyz_queue_length(&matcher->recent);
    size_t unexpected = xyz_list_length(&matcher->stored);
    for (size_t i = 0; i < XYZ_PATTERNS; i++) {
        posted += matcher->patterns[i];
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

void xyz_tagged_describe_peer(const xyz_peer_t *peer, FILE *out)
{
    const xyz_ids_t *ids = &peer->engine->ids;
    size_t awaiting = 0;
    for (size_t i = 0; i < ids->size; i++) {
        awaiting += ids->entries[i].type == XYZ_ID_SEND &&
                    ((const xyz_send_t *)ids->entries[i].object)->peer == peer;
    }
    fprintf(out, ", %zu sends queued, %zu awaiting their receive%s",
            xyz_list_length(&peer->tagged->sends), awaiting,
            peer->tagged->is_full ? ", its store is full" : "");
}
