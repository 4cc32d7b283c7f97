/* A channel's packets: sending, receiving and repairing them. A receiver that waits cannot tell a
 * loss from a late root, so it first asks to be told when the root has sent. */
#include "engine/base/system.h"
#include "engine/protocol/broadcast/state.h"

#include <stdlib.h>

#define PATIENCE_NANOSECONDS 200000 /* before asking, and again before calling a packet lost */

typedef struct {
    xyz_node_t node;
    xyz_peer_t *peer;
    uint64_t end;
} asker_t;

static void post(const xyz_channel_t *channel, xyz_peer_t *peer, unsigned kind, uint64_t sequence)
{
    xyz_lane_post(peer, kind, &(xyz_bcast_head_t){channel->key, sequence},
                  sizeof(xyz_bcast_head_t));
}

/* NULL unless it has that packet. */
static xyz_bcast_slot_t *find(xyz_channel_t *channel, uint64_t sequence)
{
    xyz_bcast_slot_t *slot = &channel->slots[sequence % XYZ_GROUP_PACKETS];
    return slot->length != 0 && slot->head.sequence == sequence ? slot : NULL;
}

/* Other jobs may have drawn the same group. */
static void keep(xyz_channel_t *channel, const void *packet, size_t length)
{
    xyz_bcast_head_t head;
    if (length < sizeof(head) || length > sizeof(head) + channel->payload) {
        return;
    }
    memcpy(&head, packet, sizeof(head));
    if (head.key != channel->key) {
        channel->engine->counters.dropped_packets++;
    } else if (head.sequence & XYZ_PROBE_BIT) {
        channel->has_heard |= head.sequence != (channel->engine->host.name | XYZ_PROBE_BIT);
    } else if (head.sequence - channel->next < XYZ_GROUP_PACKETS) {
        xyz_bcast_slot_t *slot = &channel->slots[head.sequence % XYZ_GROUP_PACKETS];
        xyz_copy((char *)slot + offsetof(xyz_bcast_slot_t, head), packet, slot->length = length);
    }
}

static void read_group(xyz_channel_t *channel)
{
    size_t length;
    for (const void *packet; (packet = channel->group->receive(channel->group, &length)) != NULL;) {
        keep(channel, packet, length);
    }
}

void xyz_channel_probe(xyz_channel_t *channel)
{
    xyz_bcast_slot_t probe = {.head = {channel->key, channel->engine->host.name | XYZ_PROBE_BIT}};
    channel->group->send(channel->group, &probe.head, sizeof(probe.head) + channel->payload);
}

bool xyz_channel_has_heard(xyz_channel_t *channel)
{
    xyz_lock(channel->engine);
    read_group(channel);
    bool has_heard = channel->has_heard;
    xyz_unlock(channel->engine);
    return has_heard;
}

static void answer_askers(xyz_channel_t *channel)
{
    for (xyz_queue_t askers = xyz_queue_take(&channel->askers); askers.first != NULL;) {
        asker_t *asker = (asker_t *)xyz_queue_pop(&askers);
        if (asker->end <= channel->next) {
            post(channel, asker->peer, XYZ_KIND_BCAST_SENT, asker->end);
            free(asker);
        } else {
            xyz_queue_push(&channel->askers, &asker->node);
        }
    }
}

void xyz_channel_send(xyz_channel_t *channel, const void *data, size_t length)
{
    xyz_lock(channel->engine);
    for (size_t done = 0; done < length; done += channel->payload) {
        xyz_bcast_slot_t *slot = &channel->slots[channel->next % XYZ_GROUP_PACKETS];
        size_t part = xyz_min(length - done, channel->payload);
        slot->head = (xyz_bcast_head_t){channel->key, channel->next++};
        slot->length = sizeof(slot->head) + part;
        xyz_copy(slot->data, (const char *)data + done, part);
        channel->group->send(channel->group, &slot->head, slot->length);
    }
    channel->has_sent = true;
    channel->engine->counters.multicast_bytes += length;
    read_group(channel); /* its own packets come back, and take buffers */
    answer_askers(channel);
    xyz_unlock(channel->engine);
}

void xyz_channel_take(xyz_channel_t *channel, xyz_peer_t *peer, unsigned kind, const void *data,
                      size_t length)
{
    uint64_t sequence = ((const xyz_bcast_head_t *)data)->sequence;
    const xyz_bcast_slot_t *slot = find(channel, sequence);
    if (kind == XYZ_KIND_BCAST_ASK) {
        asker_t *asker = xyz_alloc(peer->engine, sizeof(*asker));
        *asker = (asker_t){.peer = peer, .end = sequence};
        xyz_queue_push(&channel->askers, &asker->node);
        if (sequence <= channel->next) {
            answer_askers(channel);
        }
    } else if (kind == XYZ_KIND_BCAST_SENT) {
        if (channel->wait == XYZ_HAS_ASKED && sequence == channel->wait_end) {
            channel->wait = XYZ_IS_SENT;
            channel->wait_since = xyz_nanoseconds();
        }
    } else if (kind == XYZ_KIND_BCAST_PACKET) {
        keep(channel, data, length);
    } else if (slot != NULL) {
        xyz_lane_post(peer, XYZ_KIND_BCAST_PACKET, &slot->head, slot->length);
        peer->engine->counters.multicast_repairs++;
    }
}

/* `now` was read before the group was. */
static void seek_missing(xyz_channel_t *channel, xyz_name_t root, uint64_t now)
{
    if (channel->wait == XYZ_NOT_WAITING) {
        channel->wait = XYZ_WAITING;
        channel->wait_since = now;
    }
    if (now < channel->wait_since + PATIENCE_NANOSECONDS) {
        return;
    }
    xyz_peer_t *peer = xyz_peer_require(channel->engine, root);
    if (channel->wait == XYZ_WAITING) {
        channel->wait = XYZ_HAS_ASKED;
        xyz_peer_await(peer);
        post(channel, peer, XYZ_KIND_BCAST_ASK, channel->wait_end);
    } else if (channel->wait == XYZ_IS_SENT) {
        channel->wait = XYZ_HAS_REQUESTED;
        for (uint64_t sequence = channel->next; sequence < channel->wait_end; sequence++) {
            if (find(channel, sequence) == NULL) {
                post(channel, peer, XYZ_KIND_BCAST_MISSING, sequence);
            }
        }
    }
}

static void hand_over(xyz_channel_t *channel, xyz_name_t root, char *data, size_t length)
{
    xyz_engine_t *engine = channel->engine;
    for (size_t done = 0; done < length; done += channel->payload) {
        const xyz_bcast_slot_t *slot = find(channel, channel->next++);
        size_t part = xyz_min(length - done, channel->payload);
        if (slot->length != sizeof(slot->head) + part) {
            xyz_peer_fail_packet(xyz_peer_get(engine, root), "a broadcast of another length");
        }
        xyz_copy(data + done, slot->data, part);
    }
    if (channel->wait >= XYZ_HAS_ASKED) {
        xyz_peer_answered(xyz_peer_get(engine, root));
    }
    channel->wait = XYZ_NOT_WAITING;
    if (xyz_map_ensure(&channel->roots, root, sizeof(root)) == NULL) {
        xyz_fail_no_memory(engine);
    }
}

bool xyz_channel_receive(xyz_channel_t *channel, xyz_name_t root, void *data, size_t length)
{
    uint64_t now = xyz_nanoseconds();
    xyz_lock(channel->engine);
    channel->wait_end = channel->next + xyz_divide_up(length, channel->payload);
    read_group(channel);
    uint64_t have = channel->next;
    while (have < channel->wait_end && find(channel, have) != NULL) {
        have++;
    }
    bool is_whole = have == channel->wait_end;
    if (is_whole) {
        hand_over(channel, root, data, length);
    } else {
        seek_missing(channel, root, now);
    }
    xyz_unlock(channel->engine);
    return is_whole;
}
