/* Broadcasts by multicast among ranks of different nodes, with losses repaired over the lanes. See
 * docs/protocol.md. All members take part in the same broadcasts, in the same order, and none may
 * be more than XYZ_GROUP_PACKETS ahead of another.
 *
 * Call these unlocked, and for one channel from one thread at a time. */
#ifndef XYZ_BROADCAST_H
#define XYZ_BROADCAST_H

#include "engine/core/group.h"
#include "engine/core/lane.h"

#define XYZ_CHANNELS_MAX 8 /* open at one time; a card and a switch have few groups */

typedef struct xyz_channel xyz_channel_t;

void xyz_broadcast_open(xyz_engine_t *engine);

/* The members agree on a random key. NULL, with the reason, on failure. It may take a second. */
xyz_channel_t *xyz_channel_open(xyz_engine_t *engine, uint64_t key, unsigned members,
                                const char **fault);

/* The most bytes of a broadcast that one packet carries. The members must set it to their least. */
size_t xyz_channel_payload(const xyz_channel_t *channel);
void xyz_channel_set_payload(xyz_channel_t *channel, size_t payload);

/* The trial: a full packet that nobody repairs, and whether another member's has come. */
void xyz_channel_probe(xyz_channel_t *channel);
bool xyz_channel_has_heard(xyz_channel_t *channel);

void xyz_channel_send(xyz_channel_t *channel, const void *data, size_t length);

/* Call it, and make progress, until it returns true. */
bool xyz_channel_receive(xyz_channel_t *channel, xyz_name_t root, void *data, size_t length);

/* Leaves the group. What was sent stays until the others have closed too, or the engine ends. */
void xyz_channel_close(xyz_engine_t *engine, uint64_t key);

#endif
