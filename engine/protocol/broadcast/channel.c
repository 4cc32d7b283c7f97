/* Opening and closing the channels of broadcasts. */
#include "engine/protocol/broadcast/state.h"

#include <stdlib.h>

static xyz_group_t *join(xyz_engine_t *engine, uint64_t key, const char **fault)
{
    *fault = "the rank has no RDMA port";
    XYZ_EACH_PART (part, engine) {
        if (part->join != NULL) {
            return part->join(part, key, fault);
        }
    }
    return NULL;
}

xyz_channel_t *xyz_channel_open(xyz_engine_t *engine, uint64_t key, unsigned members,
                                const char **fault)
{
    xyz_broadcasts_t *all = xyz_broadcasts_of(engine);
    xyz_channel_t *channel = NULL;
    xyz_lock(engine);
    bool has_room = all->open++ < XYZ_CHANNELS_MAX;
    xyz_unlock(engine);

    *fault = "the rank has joined as many groups as it may";
    xyz_group_t *group = has_room ? join(engine, key, fault) : NULL;

    xyz_lock(engine);
    all->open -= group == NULL;
    if (group != NULL) {
        if ((channel = xyz_map_ensure(&all->channels, key, sizeof(*channel))) == NULL) {
            xyz_fail_no_memory(engine);
        }
        channel->engine = engine;
        channel->group = group;
        channel->payload =
            xyz_min(group->longest - sizeof(xyz_bcast_head_t), sizeof(channel->slots[0].data));
        channel->others_open = members - 1;
    }
    xyz_unlock(engine);
    return channel;
}

size_t xyz_channel_payload(const xyz_channel_t *channel)
{
    return channel->payload;
}

void xyz_channel_set_payload(xyz_channel_t *channel, size_t payload)
{
    channel->payload = xyz_min(channel->payload, payload);
}

static void empty(xyz_channel_t *channel)
{
    while (channel->askers.first != NULL) {
        free(xyz_queue_pop(&channel->askers));
    }
    xyz_map_clear(&channel->roots);
}

static void free_if_unneeded(xyz_channel_t *channel)
{
    if (channel->group == NULL && (!channel->has_sent || channel->others_open == 0)) {
        empty(channel);
        free(xyz_map_remove(&xyz_broadcasts_of(channel->engine)->channels, channel->key));
    }
}

void xyz_channel_close(xyz_engine_t *engine, uint64_t key)
{
    xyz_broadcasts_t *all = xyz_broadcasts_of(engine);
    xyz_lock(engine);
    xyz_channel_t *channel = xyz_map_get(&all->channels, key);
    xyz_group_t *group = channel != NULL ? channel->group : NULL;
    if (group != NULL) {
        XYZ_EACH_IN_MAP (const xyz_name_t, root, &channel->roots) {
            xyz_lane_post(xyz_peer_get(engine, *root), XYZ_KIND_BCAST_CLOSED,
                          &(xyz_bcast_head_t){key, 0}, sizeof(xyz_bcast_head_t));
        }
        all->open--;
        channel->group = NULL;
        free_if_unneeded(channel);
    }
    xyz_unlock(engine);
    if (group != NULL) {
        group->leave(group);
    }
}

/* An answer may come after its channel has gone, if the packet had only been late. */
static void on_message(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    xyz_bcast_head_t head;
    xyz_message_head(peer, &head, sizeof(head), data, length);
    xyz_channel_t *channel = xyz_map_get(&xyz_broadcasts_of(peer->engine)->channels, head.key);
    if (channel != NULL && kind == XYZ_KIND_BCAST_CLOSED) {
        channel->others_open--;
        free_if_unneeded(channel);
    } else if (channel != NULL) {
        xyz_channel_take(channel, peer, kind, data, length);
    }
}

static void close_part(xyz_part_t *part)
{
    xyz_broadcasts_t *all = xyz_broadcasts_of(part->engine);
    XYZ_EACH_IN_MAP (xyz_channel_t, channel, &all->channels) {
        if (channel->group != NULL) {
            channel->group->leave(channel->group);
        }
        empty(channel);
    }
    xyz_map_clear(&all->channels);
    free(all);
}

void xyz_broadcast_open(xyz_engine_t *engine)
{
    static const xyz_handler_t handlers[] = {on_message, on_message, on_message, on_message,
                                             on_message};
    xyz_broadcasts_t *all = xyz_alloc(engine, sizeof(*all));
    *all = (xyz_broadcasts_t){.part.close = close_part};
    xyz_engine_add(engine, XYZ_PART_BROADCAST, &all->part, handlers, XYZ_COUNT(handlers));
}
