/* Messages that touch no memory: queries for a region, and those of synchronization. */
#include "engine/protocol/rma/state.h"

typedef struct {
    xyz_rma_head_t head;
    xyz_id_t id;
    uint64_t address;
} query_t;
XYZ_WIRE_SIZE(query_t, 32);

typedef struct {
    xyz_id_t id;
    uint64_t unit;
    xyz_handle_t region;
} reply_t;
XYZ_WIRE_SIZE(reply_t, 64);

static xyz_rma_head_t head_for(const xyz_rma_target_t *target, uint32_t flags)
{
    return (xyz_rma_head_t){target->window->key, target->window->rank, flags};
}

void xyz_rma_query(xyz_rma_target_t *target, uint64_t address, xyz_rma_query_t *query)
{
    xyz_peer_t *peer = target->peer;
    *query = (xyz_rma_query_t){.peer = peer, .is_answered = peer->has_ended};
    if (!peer->has_ended) {
        query_t message = {head_for(target, 0), xyz_id_add(peer->engine, XYZ_ID_QUERY, query),
                           address};
        xyz_peer_await(peer);
        xyz_lane_post(peer, XYZ_KIND_QUERY, &message, sizeof(message));
    }
}

void xyz_rma_on_query(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    query_t query;
    xyz_message_head(peer, &query, sizeof(query), data, length);
    const xyz_rma_window_t *window = xyz_rma_window_for(peer, &query.head, data, length);
    xyz_region_t *region =
        window->is_dynamic ? xyz_rma_region_at(window, query.address) : window->regions[0];
    reply_t reply = {.id = query.id, .unit = window->unit};
    if (region != NULL) {
        xyz_region_add_keys(peer->engine, region, NULL);
        reply.region = region->handle;
    }
    xyz_lane_post(peer, XYZ_KIND_REGION, &reply, sizeof(reply));
}

static void end_query(xyz_rma_query_t *query, xyz_id_t id)
{
    xyz_ids_remove(&query->peer->engine->ids, id);
    xyz_peer_answered(query->peer);
    query->is_answered = true;
}

void xyz_rma_on_region(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    reply_t reply;
    xyz_message_head(peer, &reply, sizeof(reply), data, length);
    xyz_rma_query_t *query = xyz_peer_object(peer, XYZ_ID_QUERY, reply.id);
    query->unit = (uint32_t)reply.unit;
    query->region = reply.region;
    end_query(query, reply.id);
}

void xyz_rma_fail_queries(xyz_peer_t *peer)
{
    const xyz_ids_t *ids = &peer->engine->ids;
    for (xyz_id_t id = 0; (id = xyz_ids_next(ids, XYZ_ID_QUERY, id)) != 0;) {
        xyz_rma_query_t *query = xyz_ids_find(ids, XYZ_ID_QUERY, id);
        if (query->peer == peer) {
            end_query(query, id);
        }
    }
}

void xyz_rma_send_post(const xyz_rma_target_t *origin)
{
    xyz_rma_head_t head = head_for(origin, 0);
    xyz_lane_post(origin->peer, XYZ_KIND_POST, &head, sizeof(head));
}

void xyz_rma_send_arrival(const xyz_rma_target_t *target, uint32_t round)
{
    xyz_rma_head_t head = head_for(target, round);
    xyz_lane_post(target->peer, XYZ_KIND_ARRIVAL, &head, sizeof(head));
}

void xyz_rma_on_signal(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    xyz_rma_head_t head;
    xyz_rma_window_t *window = xyz_rma_window_for(peer, &head, data, length);
    if (kind == XYZ_KIND_POST) {
        xyz_rma_target_add(window, head.rank, peer)->posts++;
    } else {
        window->arrivals[head.flags % XYZ_RMA_ROUNDS]++;
    }
}
