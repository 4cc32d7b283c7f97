#include "engine/base/system.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

uint64_t xyz_random(void)
{
    uint64_t value;
    while (getrandom(&value, sizeof(value), 0) != (ssize_t)sizeof(value)) {
        if (errno != EINTR) {
            perror("xyz: getrandom");
            abort();
        }
    }
    return value;
}

uint64_t xyz_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

uint64_t xyz_milliseconds(void)
{
    return xyz_nanoseconds() / 1000000;
}

uint64_t xyz_hash(uint64_t hash, const void *data, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15U + ((const uint8_t *)data)[i] + 1;
    }
    return hash;
}

uint64_t xyz_node_id(const char *node_name)
{
    char boot[64] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (file != NULL) {
        if (fgets(boot, sizeof(boot), file) == NULL) {
            boot[0] = '\0';
        }
        fclose(file);
    }
    return xyz_hash(xyz_hash(0, boot, strlen(boot)), node_name, strlen(node_name));
}

int xyz_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error == 0) {
        pthread_setname_np(*thread, name);
    }
    return error;
}
