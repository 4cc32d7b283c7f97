/* An intrusive first-in, first-out queue. All zeros is an empty one. */
#ifndef XYZ_BASE_QUEUE_H
#define XYZ_BASE_QUEUE_H

#include "engine/base/base.h"

typedef struct xyz_node {
    struct xyz_node *next;
} xyz_node_t;

typedef struct {
    xyz_node_t *first;
    xyz_node_t *last; /* meaningless while first is NULL */
} xyz_queue_t;

static inline void xyz_queue_push(xyz_queue_t *queue, xyz_node_t *node)
{
    node->next = NULL;
    if (queue->first == NULL) {
        queue->first = node;
    } else {
        queue->last->next = node;
    }
    queue->last = node;
}

static inline void xyz_queue_push_front(xyz_queue_t *queue, xyz_node_t *node)
{
    node->next = queue->first;
    if (queue->first == NULL) {
        queue->last = node;
    }
    queue->first = node;
}

static inline xyz_node_t *xyz_queue_pop(xyz_queue_t *queue)
{
    xyz_node_t *node = queue->first;
    if (node != NULL) {
        queue->first = node->next;
    }
    return node;
}

/* Empties the queue and returns what it held, so that a loop may push to it again. */
static inline xyz_queue_t xyz_queue_take(xyz_queue_t *queue)
{
    xyz_queue_t taken = *queue;
    queue->first = NULL;
    return taken;
}

static inline size_t xyz_queue_length(const xyz_queue_t *queue)
{
    size_t length = 0;
    for (const xyz_node_t *node = queue->first; node != NULL; node = node->next) {
        length++;
    }
    return length;
}

/* Linear in the node's position. */
static inline void xyz_queue_remove(xyz_queue_t *queue, xyz_node_t *node)
{
    xyz_node_t *before = NULL;
    for (xyz_node_t *at = queue->first; at != node; at = at->next) {
        assert(at != NULL);
        before = at;
    }
    *(before != NULL ? &before->next : &queue->first) = node->next;
    if (queue->last == node) {
        queue->last = before;
    }
}

#endif
