/* What UCX wants besides verbs: a character device for each card, and calls that may be refused. */
#include "soft.h"

#include <fcntl.h>
#include <sys/stat.h>

static const char *stand_in(const char *path)
{
    return strncmp(path, "/dev/infiniband/soft", 20) == 0 ? "/dev/null" : path;
}

int stat(const char *file, struct stat *buf)
{
    return fstatat(AT_FDCWD, stand_in(file), buf, 0);
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): programs built for glibc before 2.33 call it
int __xstat(int version, const char *file, struct stat *buf)
{
    (void)version;
    return stat(file, buf);
}

int access(const char *name, int type)
{
    return faccessat(AT_FDCWD, stand_in(name), type, 0);
}

int ibv_get_device_index(struct ibv_device *device)
{
    (void)device;
    return -1; /* the kernel does not know it */
}

int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
    (void)qp, (void)ece;
    return errno = EOPNOTSUPP;
}

int ibv_query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed)
{
    (void)context, (void)port, (void)speed;
    return errno = EOPNOTSUPP;
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    (void)pd, (void)offset, (void)length, (void)iova, (void)fd, (void)access;
    return refuse(EOPNOTSUPP);
}
