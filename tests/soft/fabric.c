/* The shared heap, and the bells that make a descriptor of another process readable. */
#include "soft.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>

#define HEAP_SIZE ((size_t)4 << 30)
#define BLOCK_HEAD 16

static int ringer;
const soft_timing_t *timing;
_Thread_local bool is_locked;

void misuse(const char *what)
{
    fprintf(stderr, "soft device: %s\n", what);
    abort();
}

uint64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Without SOFT_FABRIC, the fabric is that of this process and its children. */
static void attach(void)
{
    const char *path = getenv("SOFT_FABRIC");
    int fd = path != NULL ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600)
                          : memfd_create("soft", MFD_CLOEXEC);
    if (fd < 0 || flock(fd, LOCK_EX) != 0 || ftruncate(fd, HEAP_SIZE) != 0 ||
        mmap(FABRIC, HEAP_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED_NOREPLACE, fd, 0) !=
            FABRIC) {
        misuse("cannot map the file that SOFT_FABRIC names");
    }
    if (FABRIC->top == NULL) {
        pthread_mutexattr_t shared;
        pthread_mutexattr_init(&shared);
        pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&shared, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&FABRIC->lock, &shared);
        FABRIC->label = nanoseconds() ^ (uint64_t)getpid() << 40;
        FABRIC->top = (char *)FABRIC + (sizeof(fabric_t) + 63) / 64 * 64;
    }
    flock(fd, LOCK_UN);
    close(fd);
    ringer = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

int lock(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, attach);
    int error = EBUSY;
    for (int tries = 0; tries < 500 && error == EBUSY; tries++) { /* waking costs far more */
        error = pthread_mutex_trylock(&FABRIC->lock);
    }
    if ((error == EBUSY ? pthread_mutex_lock(&FABRIC->lock) : error) == EOWNERDEAD) {
        pthread_mutex_consistent(&FABRIC->lock);
    }
    is_locked = true;
    return 0;
}

void unlock(const int *unused)
{
    (void)unused;
    is_locked = false;
    pthread_mutex_unlock(&FABRIC->lock);
}

static atomic_bool is_stalled;

void soft_stall_firmware(bool stalls)
{
    is_stalled = stalls;
}

void command(const card_t *card, double cost)
{
    uint64_t wait = 0;
    while (is_stalled) {
        usleep(100);
    }
    if (card->firmware != 0) {
        LOCKED;
        uint64_t now = nanoseconds();
        uint64_t *free_from = &FABRIC->firmware_free[card->node];
        *free_from =
            (*free_from > now ? *free_from : now) + (uint64_t)(cost * 1000 * card->firmware);
        wait = *free_from - now;
    }
    if (wait != 0) {
        usleep((useconds_t)(wait / 1000));
    }
}

/* Blocks are powers of two, with their order in front. */
void *take(size_t size)
{
    size_t order = 64 - (size_t)__builtin_clzll(size + BLOCK_HEAD - 1);
    size_t *block = FABRIC->free[order];
    if (block != NULL) {
        FABRIC->free[order] = *(void **)block;
        memset(block, 0, size + BLOCK_HEAD);
    } else {
        block = (size_t *)FABRIC->top;
        FABRIC->top += (size_t)1 << order;
        if (FABRIC->top > (char *)FABRIC + HEAP_SIZE) {
            misuse("the shared heap is full");
        }
    }
    *block = order;
    return (char *)block + BLOCK_HEAD;
}

void give(void *object)
{
    if (object != NULL) {
        size_t *block = (size_t *)((char *)object - BLOCK_HEAD);
        size_t order = *block;
        *(void **)block = FABRIC->free[order];
        FABRIC->free[order] = block;
    }
}

/* The lowest that is free, so that a number's next owner comes soon. */
uint32_t number(numbers_t *numbers, void *object)
{
    uint32_t which = numbers->lowest_free < 2 ? 2 : numbers->lowest_free;
    while (numbers->objects[which] != NULL) {
        if (++which == NUMBERS) {
            misuse("too many objects of one kind");
        }
    }
    numbers->objects[which] = object;
    numbers->lowest_free = which;
    return which;
}

void unnumber(numbers_t *numbers, uint32_t which)
{
    numbers->objects[which] = NULL;
    numbers->lowest_free = which < numbers->lowest_free ? which : numbers->lowest_free;
}

/* An abstract name leaves no file behind, but does not reach into another network namespace. */
static struct sockaddr_un bell_name(uint64_t bell)
{
    const char *folder = getenv("SOFT_APART");
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + (folder == NULL), sizeof(name.sun_path) - 1,
             "%s/soft-%" PRIx64 "-%" PRIx64, folder != NULL ? folder : "", FABRIC->label, bell);
    return name;
}

int open_bell(uint64_t *bell)
{
    *bell = ++FABRIC->serial;
    struct sockaddr_un name = bell_name(*bell);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&name, sizeof(name)) != 0) {
        misuse("cannot make a socket: raise ulimit -n");
    }
    return fd;
}

void ring(uint64_t bell, const void *data, size_t length)
{
    struct sockaddr_un name = bell_name(bell);
    sendto(ringer, data, length, 0, (struct sockaddr *)&name, sizeof(name));
}

soft_counts_t soft_counts(unsigned node)
{
    LOCKED;
    return FABRIC->counts[node];
}
