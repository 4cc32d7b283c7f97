#include "engine/transport/shm/fd_server.h"

#include "engine/base/system.h"

#include <errno.h>
#include <inttypes.h>
#include <stdalign.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define RETRY_MICROSECONDS 10000
#define PATIENCE_SECONDS 30
#define FIRST_PID_NAMESPACE 0xeffffffcU /* inode numbers that Linux has fixed */
#define FIRST_USER_NAMESPACE 0xeffffffdU

/* One byte with a descriptor attached. */
typedef struct {
    char byte;
    struct iovec part;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message;
} parcel_t;

static void parcel_init(parcel_t *parcel)
{
    *parcel = (parcel_t){.part = {&parcel->byte, 1}};
    parcel->message = (struct msghdr){.msg_iov = &parcel->part,
                                      .msg_iovlen = 1,
                                      .msg_control = parcel->control,
                                      .msg_controllen = sizeof(parcel->control)};
}

/* With no folder, the abstract name. False if the folder's path is too long for a socket. */
static bool name_socket(const xyz_shm_address_t *address, const char *folder,
                        struct sockaddr_un *name)
{
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    size_t room = sizeof(name->sun_path) - 1;
    return (size_t)snprintf(name->sun_path + (folder == NULL), room, "%s%sxyz-%016" PRIx64,
                            folder != NULL ? folder : "", folder != NULL ? "/" : "",
                            address->label) < room;
}

/* Outside these two kinds of namespace, /proc serves. */
static bool is_contained(void)
{
    struct stat pids;
    struct stat users;
    return stat("/proc/self/ns/pid", &pids) != 0 || pids.st_ino != FIRST_PID_NAMESPACE ||
           (stat("/proc/self/ns/user", &users) == 0 && users.st_ino != FIRST_USER_NAMESPACE);
}

/* Both ends check, so that the secret is never told to another user. */
static bool is_own_user(int connection)
{
    struct ucred other;
    socklen_t size = sizeof(other);
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &other, &size) == 0 &&
           other.uid == geteuid();
}

static ssize_t receive(int connection, struct msghdr *message)
{
    struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    ssize_t length;
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    do {
        length = recvmsg(connection, message, MSG_CMSG_CLOEXEC);
    } while (length < 0 && errno == EINTR);
    return length;
}

static void answer(const xyz_fd_server_t *server, int caller)
{
    uint64_t secret;
    struct iovec part = {&secret, sizeof(secret)};
    struct msghdr request = {.msg_iov = &part, .msg_iovlen = 1};
    if (!is_own_user(caller) || receive(caller, &request) != (ssize_t)sizeof(secret) ||
        secret != server->address.secret) {
        return;
    }
    parcel_t parcel;
    parcel_init(&parcel);
    struct cmsghdr *rights = CMSG_FIRSTHDR(&parcel.message);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    memcpy(CMSG_DATA(rights), &server->address.fd, sizeof(int));
    sendmsg(caller, &parcel.message, MSG_NOSIGNAL);
}

/* False once the server is shut. Any other failure, such as a lack of descriptors, may pass. */
static bool serve_a_caller(xyz_fd_server_t *server)
{
    int caller = -1;
    if (poll(server->sockets, XYZ_FD_SERVER_SOCKETS, -1) > 0) {
        const struct pollfd *ready = &server->sockets[server->sockets[0].revents == 0];
        caller = accept4(ready->fd, NULL, NULL, SOCK_CLOEXEC);
    }
    if (caller >= 0) {
        answer(server, caller);
        close(caller);
    } else if (!server->is_shut) {
        usleep(RETRY_MICROSECONDS);
    }
    return !server->is_shut;
}

static void *serve(void *argument)
{
    xyz_fd_server_t *server = argument;
    pthread_mutex_lock(server->life);
    while (serve_a_caller(server)) {
    }
    pthread_mutex_unlock(server->life);
    return NULL;
}

static struct pollfd listen_at(const xyz_shm_address_t *address, const char *folder)
{
    struct sockaddr_un name;
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd >= 0 &&
        (!name_socket(address, folder, &name) ||
         bind(fd, (struct sockaddr *)&name, sizeof(name)) != 0 || listen(fd, SOMAXCONN) != 0)) {
        close(fd);
        fd = -1;
    }
    return (struct pollfd){.fd = fd, .events = POLLIN};
}

void xyz_fd_server_open(xyz_fd_server_t *server, const xyz_shm_address_t *address,
                        const char *folder, pthread_mutex_t *life)
{
    *server = (xyz_fd_server_t){.address = *address, .folder = folder, .life = life};
    server->sockets[XYZ_FD_SERVER_ABSTRACT] = listen_at(address, NULL);
    server->sockets[XYZ_FD_SERVER_IN_FOLDER] =
        folder != NULL && is_contained() ? listen_at(address, folder) : (struct pollfd){.fd = -1};
    server->is_served = (server->sockets[0].fd >= 0 || server->sockets[1].fd >= 0) &&
                        xyz_thread_start(&server->thread, "xyz-fd-server", serve, server) == 0;
    if (!server->is_served) {
        xyz_fd_server_close(server);
    }
}

void xyz_fd_server_close(xyz_fd_server_t *server)
{
    struct sockaddr_un name;
    if (server->sockets[XYZ_FD_SERVER_IN_FOLDER].fd >= 0 &&
        name_socket(&server->address, server->folder, &name)) {
        unlink(name.sun_path);
    }
    if (server->is_served) { /* this ends the thread's wait */
        server->is_shut = true;
        shutdown(server->sockets[server->sockets[0].fd < 0].fd, SHUT_RDWR);
        pthread_join(server->thread, NULL);
    }
    for (struct pollfd *at = server->sockets; at < server->sockets + XYZ_FD_SERVER_SOCKETS; at++) {
        if (at->fd >= 0) {
            close(at->fd);
        }
        at->fd = -1;
    }
}

static int ask_at(const xyz_shm_address_t *address, const char *folder)
{
    struct sockaddr_un name;
    parcel_t parcel;
    int fd = -1;
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (connection < 0) {
        return -1;
    }
    parcel_init(&parcel);
    if (name_socket(address, folder, &name) &&
        connect(connection, (struct sockaddr *)&name, sizeof(name)) == 0 &&
        is_own_user(connection) &&
        send(connection, &address->secret, sizeof(address->secret), MSG_NOSIGNAL) > 0 &&
        receive(connection, &parcel.message) == 1) {
        const struct cmsghdr *rights = CMSG_FIRSTHDR(&parcel.message);
        if (rights != NULL && rights->cmsg_type == SCM_RIGHTS) {
            memcpy(&fd, CMSG_DATA(rights), sizeof(int));
        }
    }
    close(connection);
    return fd;
}

int xyz_fd_server_ask(const xyz_shm_address_t *address, const char *folder)
{
    int fd = ask_at(address, NULL);
    return fd < 0 && folder != NULL ? ask_at(address, folder) : fd;
}
