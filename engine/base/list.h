/* An intrusive doubly linked list, for members that may leave from anywhere in it. All zeros is an
 * empty one. */
#ifndef XYZ_BASE_LIST_H
#define XYZ_BASE_LIST_H

#include "engine/base/base.h"

typedef struct xyz_item {
    struct xyz_item *next;
    struct xyz_item *previous;
} xyz_item_t;

typedef struct {
    xyz_item_t *first;
    xyz_item_t *last;
} xyz_list_t;

static inline void xyz_list_append(xyz_list_t *list, xyz_item_t *item)
{
    *item = (xyz_item_t){.previous = list->last};
    *(list->last != NULL ? &list->last->next : &list->first) = item;
    list->last = item;
}

static inline void xyz_list_remove(xyz_list_t *list, const xyz_item_t *item)
{
    *(item->previous != NULL ? &item->previous->next : &list->first) = item->next;
    *(item->next != NULL ? &item->next->previous : &list->last) = item->previous;
}

static inline size_t xyz_list_length(const xyz_list_t *list)
{
    size_t length = 0;
    for (const xyz_item_t *item = list->first; item != NULL; item = item->next) {
        length++;
    }
    return length;
}

#endif
