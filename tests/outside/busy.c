/* Preloaded, this makes every other write of btl/tcp find its socket full. Short sends then have to
 * wait, and what that does to osc/pt2pt shows on stock Open MPI. */
#include <dlfcn.h>
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

ssize_t writev(int fd, const struct iovec *iovec, int count)
{
    static unsigned writes;
    Dl_info caller;
    if (dladdr(__builtin_return_address(0), &caller) != 0 &&
        strstr(caller.dli_fname, "btl_tcp") != NULL && writes++ % 2 == 0) {
        errno = EAGAIN;
        return -1;
    }
    return syscall(SYS_writev, fd, iovec, count);
}
