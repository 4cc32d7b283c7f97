/* Hands a segment to peers that cannot open it through /proc, as happens in containers. A sleeping
 * thread listens on an abstract socket, which leaves no file, and serves callers of the same user
 * who know the segment's secret. That socket belongs to a network namespace, so in a container the
 * thread listens in the job's folder too. */
#ifndef XYZ_SHM_FD_SERVER_H
#define XYZ_SHM_FD_SERVER_H

#include "engine/core/wire.h"

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>

enum { XYZ_DOOR_ABSTRACT, XYZ_DOOR_IN_FOLDER, XYZ_DOOR_SOCKETS };

typedef struct {
    xyz_shm_address_t address;
    const char *folder;
    struct pollfd sockets[XYZ_DOOR_SOCKETS]; /* negative where one could not be opened */
    atomic_bool is_shut;
    bool is_served;
    pthread_t thread;
    pthread_mutex_t *life; /* which the thread holds while it runs */
} xyz_door_t;

/* The folder may be NULL. */
void xyz_door_open(xyz_door_t *door, const xyz_shm_address_t *address, const char *folder,
                   pthread_mutex_t *life);
void xyz_door_close(xyz_door_t *door);

/* A descriptor of the peer's segment, or -1. */
int xyz_door_knock(const xyz_shm_address_t *address, const char *folder);

#endif
