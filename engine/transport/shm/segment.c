#include "engine/transport/shm/segment.h"

#include "engine/base/shared_file.h"
#include "engine/base/system.h"
#include "engine/transport/shm/fd_server.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

bool xyz_segment_populate(void *start, size_t length)
{
    size_t slack = (uintptr_t)start % (size_t)sysconf(_SC_PAGESIZE);
    /* Linux before 5.14 does not know the advice; pages then come on first touch. */
    return madvise((char *)start - slack, length + slack, MADV_POPULATE_WRITE) == 0 ||
           errno == EINVAL;
}

/* An emulator may take the advice and do nothing, which the mark shows. */
void xyz_segment_wipe(void *start, size_t length)
{
    volatile char *mark = start;
    *mark = 1;
    if (length % (size_t)sysconf(_SC_PAGESIZE) != 0 || madvise(start, length, MADV_REMOVE) != 0 ||
        *mark != 0) {
        memset(start, 0, length);
    }
}

xyz_segment_t *xyz_segment_create(unsigned ring_count, unsigned payload_units,
                                  xyz_shm_address_t *address)
{
    payload_units *= xyz_fits_file_limit(xyz_segment_size(ring_count, payload_units));
    while (ring_count != 0 && !xyz_fits_file_limit(xyz_segment_size(ring_count, 0))) {
        ring_count--;
    }
    size_t size = xyz_segment_size(ring_count, payload_units);
    *address = (xyz_shm_address_t){.label = xyz_random(), .secret = xyz_random(), .pid = getpid()};
    address->fd = xyz_shared_file_create(address->label, size);
    if (address->fd < 0) {
        return NULL;
    }
    xyz_segment_t *segment = fallocate(address->fd, 0, 0, (off_t)xyz_segment_size(0, 0)) == 0
                                 ? xyz_shared_file_map(address->fd, size)
                                 : NULL;
    if (segment == NULL) {
        int error = errno;
        close(address->fd);
        errno = error;
        return NULL;
    }
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&segment->life, &kind);
    pthread_mutex_init(&segment->tail.turn, &kind);
    segment->secret = address->secret;
    segment->ring_count = ring_count;
    segment->payload_units = payload_units;
    return segment;
}

xyz_segment_t *xyz_segment_attach(const xyz_shm_address_t *address, const char *job_folder)
{
    int fd = xyz_shared_file_open(address->pid, address->fd, address->label);
    if (fd < 0) {
        fd = xyz_fd_server_ask(address, job_folder);
    }
    if (fd < 0) {
        return NULL;
    }
    struct stat file;
    bool whole = fstat(fd, &file) == 0 && (size_t)file.st_size >= xyz_segment_size(0, 0);
    xyz_segment_t *segment = whole ? xyz_shared_file_map(fd, (size_t)file.st_size) : NULL;
    close(fd);
    if (segment != NULL &&
        (segment->secret != address->secret ||
         xyz_segment_size(segment->ring_count, segment->payload_units) != (size_t)file.st_size)) {
        munmap(segment, (size_t)file.st_size);
        return NULL;
    }
    return segment;
}

/* Only the first to look is told of the death, and notes it for the others. */
bool xyz_segment_is_orphaned(xyz_segment_t *segment)
{
    int error = pthread_mutex_trylock(&segment->life);
    if (error == EOWNERDEAD) {
        segment->has_died = true;
        pthread_mutex_consistent(&segment->life);
    }
    if (error == 0 || error == EOWNERDEAD) {
        pthread_mutex_unlock(&segment->life);
    }
    return segment->has_died && !segment->closed;
}

void xyz_segment_detach(xyz_segment_t *segment)
{
    munmap(segment, xyz_segment_size(segment->ring_count, segment->payload_units));
}
