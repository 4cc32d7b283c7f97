#include "engine/core/letters.h"

#include <stdlib.h>

typedef struct {
    xyz_node_t node;
    xyz_peer_t *from;
    uint32_t kind;
    uint32_t length;
    char data[];
} letter_t;

size_t xyz_letters_add(xyz_letters_t *letters, xyz_peer_t *from, xyz_message_t *message)
{
    /* In whole words, as on a lane: ob1 reads a header's padding, which does not travel. */
    size_t room = xyz_round_up(message->head_length + message->body.length, 8);
    letter_t *letter = xyz_alloc(from->engine, sizeof(*letter) + room);
    letter->from = from;
    letter->kind = message->kind;
    letter->length = (uint32_t)xyz_message_write(from->engine, message, letter->data);
    letters->bytes += sizeof(*letter) + letter->length;
    xyz_queue_push(&letters->queue, &letter->node);
    return letter->length;
}

unsigned xyz_letters_deliver(xyz_letters_t *letters)
{
    unsigned count = 0;
    xyz_queue_t queue = xyz_queue_take(&letters->queue);
    letters->bytes = 0;
    for (; queue.first != NULL; count++) {
        letter_t *letter = XYZ_OWNER(xyz_queue_pop(&queue), letter_t, node);
        xyz_lane_deliver(letter->from, letter->kind, letter->data, letter->length);
        free(letter);
    }
    return count;
}

void xyz_letters_discard(xyz_letters_t *letters)
{
    while (letters->queue.first != NULL) {
        free(xyz_queue_pop(&letters->queue));
    }
}
