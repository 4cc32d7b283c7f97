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

enum { XYZ_FD_SERVER_ABSTRACT, XYZ_FD_SERVER_IN_FOLDER, XYZ_FD_SERVER_SOCKETS };

typedef struct {
    xyz_shm_address_t address;
    const char *folder;
    struct pollfd sockets[XYZ_FD_SERVER_SOCKETS]; /* negative where one could not be opened */
    atomic_bool is_shut;
    bool is_served;
    pthread_t thread;
    pthread_mutex_t *life; /* which the thread holds while it runs */
} xyz_fd_server_t;

/* The folder may be NULL. */
void xyz_fd_server_open(xyz_fd_server_t *server, const xyz_shm_address_t *address,
                        const char *folder, pthread_mutex_t *life);
void xyz_fd_server_close(xyz_fd_server_t *server);

/* A descriptor of the peer's segment, or -1. */
int xyz_fd_server_ask(const xyz_shm_address_t *address, const char *folder);

#endif
