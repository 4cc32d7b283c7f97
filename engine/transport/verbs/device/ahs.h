/* A datagram queue pair's address handles. All ranks behind one port share one. A card has few, so
 * a rank keeps to its share, and idle ones make room for new ones. */
#ifndef XYZ_VERBS_DEVICE_AHS_H
#define XYZ_VERBS_DEVICE_AHS_H

#include "engine/base/map.h"
#include "engine/base/queue.h"
#include "engine/transport/verbs/device/route.h"

#include <infiniband/verbs.h>

typedef struct {
    xyz_node_t node;
    struct ibv_ah *handle;
    struct xyz_destination *destination; /* NULL once it is to be used no more */
    uint32_t posted;                     /* the queue pair's count, at its latest request */
    uint64_t made_at;                    /* in milliseconds */
} xyz_ah_t;

/* A remote address, as seen from one of ours. It lasts as long as the queue pair. */
typedef struct xyz_destination {
    uint64_t key;
    xyz_ah_t *ah;      /* or NULL */
    bool is_resolving; /* room for one is reserved */

    /* On a control queue pair: what hellos know of this neighbour. */
    bool is_known;   /* it has been found or heard since it last went missing */
    bool is_one_way; /* it is missing, though its hellos arrive */
} xyz_destination_t;

/* All zeros, with a limit, is an empty one. */
typedef struct {
    xyz_map_t destinations;
    xyz_queue_t all; /* the oldest first */
    unsigned count;  /* with those that are reserved */
    unsigned limit;
} xyz_ahs_t;

/* NULL without memory. */
xyz_destination_t *xyz_ahs_destination(xyz_ahs_t *ahs, const xyz_route_t *route);

/* Takes the queue pair's counts of requests. */
bool xyz_ahs_reserve(xyz_ahs_t *ahs, uint32_t posted, uint32_t completed);

/* Fills reserved room with what ibv_create_ah has returned, and its errno. Returns false if the
 * destination is at fault, and true also if the card was only full. */
bool xyz_ahs_fill(xyz_ahs_t *ahs, xyz_destination_t *destination, struct ibv_ah *handle, int error,
                  uint32_t completed);

/* A handle holds the index of our GID and the neighbour's MAC address, and either may change. */
void xyz_destination_refresh(xyz_destination_t *destination);

void xyz_ahs_close(xyz_ahs_t *ahs);

#endif
