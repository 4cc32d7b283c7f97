/* A multicast group, as a transport offers it. Its packets may be lost, doubled and reordered, and
 * may come back to their sender. One thread uses it at a time, and needs no lock. */
#ifndef XYZ_CORE_GROUP_H
#define XYZ_CORE_GROUP_H

#include "engine/base/base.h"

#define XYZ_GROUP_PACKETS 64 /* it has buffers for so many, and some to spare */

typedef struct xyz_group {
    size_t longest; /* packet */
    void (*send)(struct xyz_group *group, const void *packet, size_t length);
    /* The next packet, which is valid until the next call; or NULL. */
    const void *(*receive)(struct xyz_group *group, size_t *length);
    void (*leave)(struct xyz_group *group);
} xyz_group_t;

#endif
