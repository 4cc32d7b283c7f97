#include "engine/base/shared_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define LABEL_FORMAT "xyz-%016" PRIx64

/* Growing a file past `ulimit -f` raises SIGXFSZ, and a memfd is a file. */
bool xyz_fits_file_limit(size_t size)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur;
}

int xyz_shared_file_create(uint64_t label, size_t size)
{
    char name[32];
    if (!xyz_fits_file_limit(size)) {
        errno = EFBIG;
        return -1;
    }
    snprintf(name, sizeof(name), LABEL_FORMAT, label);
    int fd = memfd_create(name, MFD_CLOEXEC);
    if (fd >= 0 && (fchmod(fd, 0600) != 0 || ftruncate(fd, (off_t)size) != 0)) {
        int error = errno;
        close(fd);
        errno = error;
        return -1;
    }
    return fd;
}

int xyz_shared_file_open(int pid, int fd, uint64_t label)
{
    char path[64];
    char name[32];
    char target[128] = "";
    snprintf(path, sizeof(path), "/proc/%d/fd/%d", pid, fd);
    snprintf(name, sizeof(name), LABEL_FORMAT, label);
    /* In another PID namespace the path is some other process's file: look before opening. */
    if (readlink(path, target, sizeof(target) - 1) < 0 || strstr(target, name) == NULL) {
        return -1;
    }
    return open(path, O_RDWR | O_CLOEXEC);
}

void *xyz_shared_file_map(int fd, size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return memory != MAP_FAILED ? memory : NULL;
}
