/* The module's interface, between two jobs on one node. Run it as root in a guest. As
 * `requests churn`, it moves data to and fro until it is killed. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernel/xyz_rv.h"

#include <cmocka.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_ranks, close_ranks)
#define HEADER(type) \
    { \
        XYZ_RV_VERSION, sizeof(struct type) \
    }
#define SIZE ((size_t)1 << 20)
#define NOBODY 65534

typedef struct {
    int fd;
    struct xyz_rv_node node;
    const struct xyz_rv_ring *ring;
    uint32_t seen;
    char *memory;
} rank_t;

static rank_t ranks[2];
static rank_t *const origin = &ranks[0];
static rank_t *const owner = &ranks[1];
static struct xyz_rv_open lent;

static int call(int fd, unsigned long command, void *request)
{
    return ioctl(fd, command, request) == 0 ? 0 : errno;
}

static int attach(int fd, uint8_t key, struct xyz_rv_node *node)
{
    struct xyz_rv_attach request = {.header = HEADER(xyz_rv_attach),
                                    .cache_bytes = 16 * SIZE,
                                    .node = {{key, 7}, {[10] = 0xff, 0xff, 192, 0, 2, 10}, 0, {0}}};
    int error = call(fd, XYZ_RV_ATTACH, &request);
    *node = request.node;
    return error;
}

static char *map(void *at)
{
    return mmap(at, SIZE, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | (at != NULL ? MAP_FIXED : 0), -1, 0);
}

static int open_ranks(void **unused)
{
    (void)unused;
    for (uint8_t i = 0; i < 2; i++) {
        ranks[i] = (rank_t){.fd = open("/dev/xyz_rv", O_RDWR), .memory = map(NULL)};
        assert_int_equal(attach(ranks[i].fd, i, &ranks[i].node), 0);
        ranks[i].ring =
            mmap(NULL, sizeof(struct xyz_rv_ring), PROT_READ, MAP_SHARED, ranks[i].fd, 0);
        memset(ranks[i].memory, 'a' + i, SIZE);
    }
    return 0;
}

static int close_ranks(void **unused)
{
    (void)unused;
    for (rank_t *rank = ranks; rank < ranks + 2; rank++) {
        munmap((void *)rank->ring, sizeof(*rank->ring));
        munmap(rank->memory, SIZE);
        close(rank->fd);
    }
    return 0;
}

static int lend(const void *address, size_t length, uint32_t access)
{
    lent = (struct xyz_rv_open){.header = HEADER(xyz_rv_open),
                                .peer = origin->node,
                                .address = (uintptr_t)address,
                                .length = (uint32_t)length,
                                .access = access};
    return call(owner->fd, XYZ_RV_OPEN, &lent);
}

static int take_back(uint64_t handle)
{
    return call(owner->fd, XYZ_RV_CLOSE, &(struct xyz_rv_close){HEADER(xyz_rv_close), handle});
}

static struct xyz_rv_transfer transfer_of(uint32_t direction, size_t length)
{
    return (struct xyz_rv_transfer){.header = HEADER(xyz_rv_transfer),
                                    .peer = owner->node,
                                    .address = (uintptr_t)origin->memory,
                                    .remote_address = lent.address,
                                    .remote_key = lent.key,
                                    .length = (uint32_t)length,
                                    .direction = direction,
                                    .seen = origin->seen,
                                    .cookie = 77};
}

static int await(void)
{
    while (__atomic_load_n(&origin->ring->count, __ATOMIC_ACQUIRE) == origin->seen) {
        usleep(200);
    }
    const struct xyz_rv_completion *entry =
        &origin->ring->entries[origin->seen++ % XYZ_RV_RING_ENTRIES];
    assert_int_equal(entry->cookie, 77);
    return entry->error;
}

static int run(struct xyz_rv_transfer request)
{
    int error = call(origin->fd, XYZ_RV_TRANSFER, &request);
    return error != 0 ? error : await();
}

static long total(const char *name)
{
    char text[64];
    long value = -1;
    snprintf(text, sizeof(text), "/sys/class/misc/xyz_rv/%s", name);
    FILE *file = fopen(text, "re");
    assert_true(file != NULL && fscanf(file, "%ld", &value) == 1 && fclose(file) == 0);
    return value;
}

static void pulls_and_pushes_move_exactly_their_bytes(void **unused)
{
    (void)unused;
    assert_int_equal(lend(owner->memory + 3, SIZE - 9, XYZ_RV_READ | XYZ_RV_WRITE), 0);
    assert_int_equal(run(transfer_of(XYZ_RV_READ, 70001)), 0);
    assert_true(origin->memory[0] == 'b' && origin->memory[70000] == 'b' &&
                origin->memory[70001] == 'a');
    memset(origin->memory, 'c', SIZE);
    assert_int_equal(run(transfer_of(XYZ_RV_WRITE, SIZE - 9)), 0);
    assert_true(memcmp(owner->memory, "bbbc", 4) == 0 &&
                memcmp(owner->memory + SIZE - 7, "cb", 2) == 0);
}

static void old_pages_stay_pinned_only_while_they_are_lent(void **unused)
{
    (void)unused;
    assert_true(lend(owner->memory, SIZE, XYZ_RV_READ) == 0 && lent.registered);
    uint64_t first = lent.handle;
    assert_true(lend(owner->memory, SIZE, XYZ_RV_READ) == 0 && !lent.registered &&
                take_back(lent.handle) == 0);
    memset(map(owner->memory), 'n', SIZE);
    assert_true(lend(owner->memory, SIZE, XYZ_RV_READ) == 0 && lent.registered);
    assert_int_equal(total("pinned_pages"), 2 * SIZE / 4096);
    assert_true(take_back(first) == 0 && total("pinned_pages") == SIZE / 4096);
    assert_true(run(transfer_of(XYZ_RV_READ, SIZE)) == 0 && origin->memory[SIZE - 1] == 'n');
}

static void another_user_and_another_process_are_refused(void **unused)
{
    (void)unused;
    int fd = open("/dev/xyz_rv", O_RDWR);
    int status;
    struct xyz_rv_node node;
    assert_int_equal(seteuid(NOBODY), 0);
    int error = attach(fd, 0, &node);
    assert_true(seteuid(0) == 0 && close(fd) == 0);
    assert_int_equal(error, EACCES);
    if (fork() == 0) {
        _exit(lend(owner->memory, SIZE, XYZ_RV_READ));
    }
    assert_true(wait(&status) > 0 && WEXITSTATUS(status) == EPERM);
}

static void a_wrong_job_key_is_refused(void **unused)
{
    (void)unused;
    assert_int_equal(lend(owner->memory, SIZE, XYZ_RV_READ), 0);
    struct xyz_rv_transfer request = transfer_of(XYZ_RV_READ, SIZE);
    request.peer.key[15] ^= 1;
    assert_int_equal(run(request), EKEYREJECTED);
}

static void a_job_cannot_reach_anothers_memory(void **unused)
{
    (void)unused;
    assert_int_equal(lend(owner->memory, SIZE, XYZ_RV_READ), 0);
    struct xyz_rv_transfer request = transfer_of(XYZ_RV_READ, SIZE);
    request.peer = origin->node;    /* the right address and memory key, but through its own job */
    for (int i = 0; i < 100; i++) { /* each time, the refusal could lose a race with a hang-up */
        request.seen = origin->seen;
        int error = run(request);
        assert_int_equal(origin->memory[0], 'a');
        assert_int_equal(error, EACCES);
    }
    assert_in_range(total("connections"), 0, 50); /* both ends of each must go */
}

static void a_stale_handle_is_refused(void **unused)
{
    (void)unused;
    assert_int_equal(lend(owner->memory, SIZE, XYZ_RV_READ), 0);
    uint64_t old = lent.handle;
    assert_true(take_back(old) == 0 && lend(owner->memory, SIZE, XYZ_RV_READ) == 0);
    assert_true(take_back(old) == ENOENT && take_back(0) == ENOENT &&
                take_back(lent.handle + ((uint64_t)1 << 32)) == ENOENT);
}

static void a_bad_pointer_is_refused(void **unused)
{
    (void)unused;
    assert_int_equal(call(owner->fd, XYZ_RV_OPEN, (void *)8), EFAULT);
    assert_int_equal(lend(NULL, SIZE, XYZ_RV_READ), EFAULT);
    assert_int_equal(lend((void *)-4096, 8192, XYZ_RV_READ), EFAULT);
    assert_true(mprotect(owner->memory, 4096, PROT_READ) == 0 &&
                munmap(owner->memory + 8192, 4096) == 0);
    assert_int_equal(lend(owner->memory, 4096, XYZ_RV_WRITE), EFAULT);
    assert_int_equal(lend(owner->memory, SIZE, XYZ_RV_READ), EFAULT);
    assert_int_equal(total("pinned_pages"), 0);
}

static void a_range_out_of_bounds_is_refused_and_the_next_transfer_reconnects(void **unused)
{
    (void)unused;
    assert_true(lend(owner->memory, 0, XYZ_RV_READ) == EMSGSIZE &&
                lend(owner->memory, 64 * SIZE, XYZ_RV_READ) == EMSGSIZE);
    assert_int_equal(lend(owner->memory, 1000, XYZ_RV_READ), 0);
    assert_int_equal(run(transfer_of(XYZ_RV_READ, 1001)), EACCES);
    int error = run(transfer_of(XYZ_RV_WRITE, 1000));
    assert_int_equal(owner->memory[0], 'b');
    assert_int_equal(error, EACCES);
    assert_true(run(transfer_of(XYZ_RV_READ, 1000)) == 0 && origin->memory[999] == 'b');
}

static void a_malformed_request_is_refused(void **unused)
{
    (void)unused;
    int fd = open("/dev/xyz_rv", O_RDWR);
    struct xyz_rv_transfer request = transfer_of(XYZ_RV_READ, SIZE);
    assert_true(call(fd, XYZ_RV_TRANSFER, &request) == ENOTCONN && close(fd) == 0);
    assert_int_equal(attach(owner->fd, 5, &request.peer), EISCONN);
    assert_int_equal(run(transfer_of(XYZ_RV_READ | XYZ_RV_WRITE, SIZE)), EINVAL);
    request.seen = -XYZ_RV_RING_ENTRIES;
    assert_int_equal(run(request), EAGAIN);
    request.header.size--;
    assert_int_equal(run(request), EINVAL);
    request.header.version++;
    assert_int_equal(run(request), EPROTONOSUPPORT);
    assert_true(mprotect((void *)owner->ring, 4096, PROT_READ | PROT_WRITE) != 0 &&
                errno == EACCES);
}

static void set_max_regions(const char *text)
{
    int fd = open("/sys/module/xyz_rv/parameters/max_regions", O_WRONLY);
    assert_true(write(fd, text, strlen(text)) > 0 && close(fd) == 0);
}

static void limits_evict_what_is_idle_and_then_refuse(void **unused)
{
    (void)unused;
    struct rlimit before;
    getrlimit(RLIMIT_MEMLOCK, &before);
    setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){SIZE, before.rlim_max});
    assert_int_equal(seteuid(NOBODY), 0);
    int errors[] = {lend(owner->memory, SIZE, XYZ_RV_READ), take_back(lent.handle),
                    lend(origin->memory, SIZE, XYZ_RV_READ), lend(owner->memory, 1, XYZ_RV_READ)};
    assert_true(seteuid(0) == 0 && setrlimit(RLIMIT_MEMLOCK, &before) == 0);
    assert_memory_equal(errors, ((int[]){0, 0, 0, ENOMEM}), sizeof(errors));
    set_max_regions("1");
    int error = lend(owner->memory, 1, XYZ_RV_READ);
    set_max_regions("32768");
    assert_int_equal(error, EDQUOT);
}

/* Says when it is under way, with transfers always outstanding. Ends at the first refusal. */
static int churn(void)
{
    open_ranks(NULL);
    int error = lend(owner->memory, SIZE, XYZ_RV_READ | XYZ_RV_WRITE);
    for (unsigned count = 0; error == 0; count++) {
        struct xyz_rv_transfer request =
            transfer_of(count % 2 == 0 ? XYZ_RV_READ : XYZ_RV_WRITE, SIZE >> count % 3);
        error = call(origin->fd, XYZ_RV_TRANSFER, &request);
        if (count == 3) {
            puts("under way");
            fflush(stdout);
        }
        if (count >= 3 && error == 0) {
            await();
        }
    }
    puts(strerror(error));
    return 0;
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        TEST(pulls_and_pushes_move_exactly_their_bytes),
        TEST(old_pages_stay_pinned_only_while_they_are_lent),
        TEST(another_user_and_another_process_are_refused),
        TEST(a_wrong_job_key_is_refused),
        TEST(a_job_cannot_reach_anothers_memory),
        TEST(a_stale_handle_is_refused),
        TEST(a_bad_pointer_is_refused),
        TEST(a_range_out_of_bounds_is_refused_and_the_next_transfer_reconnects),
        TEST(a_malformed_request_is_refused),
        TEST(limits_evict_what_is_idle_and_then_refuse),
    };
    return argc == 2 && strcmp(argv[1], "churn") == 0 ? churn()
                                                      : cmocka_run_group_tests(tests, NULL, NULL);
}
