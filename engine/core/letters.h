/* Copies of messages that wait in memory for their handlers. All zeros is an empty queue. */
#ifndef XYZ_CORE_LETTERS_H
#define XYZ_CORE_LETTERS_H

#include "engine/core/lane.h"

typedef struct {
    xyz_queue_t queue;
    size_t bytes; /* that they take, with their overhead */
} xyz_letters_t;

/* Returns the message's length. */
size_t xyz_letters_add(xyz_letters_t *letters, xyz_peer_t *from, xyz_message_t *message);

/* Delivers those that are there now, and returns how many. Handlers may add more. */
unsigned xyz_letters_deliver(xyz_letters_t *letters);
void xyz_letters_discard(xyz_letters_t *letters);

#endif
