#include "engine/transport/verbs/rdma/kernel.h"

#include "engine/base/system.h"
#include "engine/core/log.h"
#include "engine/transport/verbs/device/route.h"
#include "kernel/xyz_rv.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define HEADER(type) \
    { \
        XYZ_RV_VERSION, sizeof(struct type) \
    }

static int call(xyz_kernel_t *kernel, unsigned long command, void *request)
{
    kernel->counters->kernel_calls++;
    return ioctl(kernel->fd, command, request) == 0 ? 0 : errno;
}

static struct xyz_rv_node node_of(const xyz_kernel_address_t *address)
{
    struct xyz_rv_node node = {.port = address->port};
    memcpy(node.key, address->key, sizeof(node.key));
    memcpy(node.address, address->ip, sizeof(node.address));
    return node;
}

/* Each of the node's ranks offers a key as a whole file, and the first to name its file wins. A
 * rank that cannot take part keeps its own key, and so has connections of its own. */
static void agree_on_key(const xyz_host_t *host, uint8_t key[16])
{
    char path[PATH_MAX];
    char draft[PATH_MAX + 32];
    uint64_t words[2] = {xyz_random(), xyz_random()};
    struct stat file;
    memcpy(key, words, sizeof(words));
    if (host->job_folder == NULL) {
        return;
    }
    snprintf(path, sizeof(path), "%s/xyz-key-%u", host->job_folder, xyz_name_job(host->name));
    snprintf(draft, sizeof(draft), "%s.%" PRIx64, path, xyz_random());
    int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0) {
        return;
    }
    bool is_ours = write(fd, words, sizeof(words)) == sizeof(words) && link(draft, path) == 0;
    close(fd);
    unlink(draft);
    fd = is_ours ? -1 : open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0) {
        if (fstat(fd, &file) == 0 && file.st_uid == geteuid() &&
            read(fd, words, sizeof(words)) == sizeof(words)) {
            memcpy(key, words, sizeof(words));
        }
        close(fd);
    }
}

/* Returns why not, or NULL. */
static const char *attach(xyz_kernel_t *kernel, xyz_engine_t *engine, size_t budget)
{
    xyz_network_address_t *network = &engine->address.network;
    xyz_kernel_address_t address = {0};
    const xyz_gid_t *gid = network->gids;
    if (gid->fabric != XYZ_ROCE_V2 || xyz_gid_is_link_local(gid)) {
        return "the best port is not RoCE v2 with an IP address";
    }
    agree_on_key(&engine->host, address.key);
    memcpy(address.ip, gid->bytes, sizeof(address.ip));
    struct xyz_rv_attach request = {HEADER(xyz_rv_attach), node_of(&address),
                                    engine->config.traffic_class, 0, budget};
    int error = call(kernel, XYZ_RV_ATTACH, &request);
    if (error != 0) {
        return error == EPROTONOSUPPORT ? "the module is of another version"
               : error == EDQUOT        ? "this user has reached a quota of the module"
                                        : "the module cannot use the port";
    }
    void *ring = mmap(NULL, sizeof(*kernel->ring), PROT_READ, MAP_SHARED, kernel->fd, 0);
    if (ring == MAP_FAILED) {
        return "its ring cannot be mapped";
    }
    madvise(ring, sizeof(*kernel->ring), MADV_DONTFORK);
    kernel->ring = ring;
    address.port = request.node.port;
    address.max_length = request.max_length;
    network->kernel = address;
    return NULL;
}

bool xyz_kernel_open(xyz_kernel_t *kernel, xyz_engine_t *engine, size_t budget)
{
    xyz_rendezvous_t wanted = engine->config.rendezvous;
    *kernel = (xyz_kernel_t){.fd = -1, .counters = &engine->counters};
    if (wanted != XYZ_RENDEZVOUS_AUTO && wanted != XYZ_RENDEZVOUS_KERNEL) {
        return true;
    }
    kernel->fd = open("/dev/xyz_rv", O_RDONLY | O_CLOEXEC);
    bool is_absent = kernel->fd < 0 && errno != EACCES && errno != EPERM;
    const char *fault = kernel->fd >= 0 ? attach(kernel, engine, budget)
                        : is_absent     ? "xyz_rv is not loaded"
                                        : "this user may not open /dev/xyz_rv";
    if (fault == NULL) {
        XYZ_LOG(engine, XYZ_LOG_START, "the kernel module carries large messages");
        return true;
    }
    xyz_kernel_close(kernel);
    if (wanted == XYZ_RENDEZVOUS_KERNEL) {
        XYZ_TELL(engine, XYZ_CANNOT_START, "no kernel module", engine->address.host, fault);
        return false;
    }
    if (!is_absent) {
        xyz_note_choice(engine, "kernel module", fault, 0);
    }
    return true;
}

void xyz_kernel_close(xyz_kernel_t *kernel)
{
    if (kernel->ring != NULL) {
        munmap((void *)kernel->ring, sizeof(*kernel->ring));
    }
    if (kernel->fd >= 0) {
        close(kernel->fd);
    }
    *kernel = (xyz_kernel_t){.fd = -1};
}

int xyz_kernel_connect(const xyz_engine_t *engine, const xyz_kernel_address_t *peer)
{
    char byte = 0;
    struct xyz_rv_attach attach = {HEADER(xyz_rv_attach), node_of(&engine->address.network.kernel),
                                   engine->config.traffic_class, 0, 0};
    struct xyz_rv_open request = {.header = HEADER(xyz_rv_open),
                                  .peer = node_of(peer),
                                  .address = (uintptr_t)&byte,
                                  .length = 1,
                                  .access = XYZ_RV_READ};
    attach.node.port = 0;
    int fd = open("/dev/xyz_rv", O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return 0;
    }
    int error =
        ioctl(fd, XYZ_RV_ATTACH, &attach) == 0 && ioctl(fd, XYZ_RV_OPEN, &request) != 0 ? errno : 0;
    close(fd);
    return error;
}

int xyz_kernel_lease(xyz_kernel_t *kernel, const xyz_kernel_address_t *peer, void *base,
                     size_t length, unsigned access, uint64_t *handle, uint32_t *key)
{
    struct xyz_rv_open request = {.header = HEADER(xyz_rv_open),
                                  .peer = node_of(peer),
                                  .address = (uintptr_t)base,
                                  .length = (uint32_t)xyz_min(length, UINT32_MAX),
                                  .access = XYZ_RV_READ |
                                            (access & XYZ_ACCESS_REMOTE_WRITE ? XYZ_RV_WRITE : 0)};
    int error = call(kernel, XYZ_RV_OPEN, &request);
    kernel->counters->registrations += request.registered;
    *handle = request.handle;
    *key = request.key;
    return error;
}

void xyz_kernel_take_back(xyz_kernel_t *kernel, uint64_t handle)
{
    call(kernel, XYZ_RV_CLOSE, &(struct xyz_rv_close){HEADER(xyz_rv_close), handle});
}

int xyz_kernel_post(xyz_kernel_t *kernel, const xyz_kernel_address_t *peer,
                    const xyz_transfer_t *transfer, size_t offset, size_t length, uint32_t key,
                    void *cookie)
{
    struct xyz_rv_transfer request = {.header = HEADER(xyz_rv_transfer),
                                      .peer = node_of(peer),
                                      .address = (uintptr_t)transfer->local.base + offset,
                                      .remote_address =
                                          transfer->remote.base + transfer->offset + offset,
                                      .remote_key = key,
                                      .length = (uint32_t)length,
                                      .direction = transfer->is_put ? XYZ_RV_WRITE : XYZ_RV_READ,
                                      .seen = kernel->seen,
                                      .cookie = (uintptr_t)cookie};
    if (kernel->posted - kernel->seen == XYZ_RV_RING_ENTRIES) {
        return EAGAIN;
    }
    int error = call(kernel, XYZ_RV_TRANSFER, &request);
    kernel->counters->registrations += request.registered;
    kernel->posted += error == 0;
    return error;
}

void *xyz_kernel_next(xyz_kernel_t *kernel, int *error)
{
    if (__atomic_load_n(&kernel->ring->count, __ATOMIC_ACQUIRE) == kernel->seen) {
        return NULL;
    }
    const struct xyz_rv_completion *entry =
        &kernel->ring->entries[kernel->seen++ % XYZ_RV_RING_ENTRIES];
    *error = entry->error;
    return (void *)(uintptr_t)entry->cookie;
}
