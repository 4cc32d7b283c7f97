#include "checks.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

int rank;
int ranks;
int next;
int previous;
int partner;
bool leads;
int repeats = 1;
char *program;

static struct {
    const char *group;
    const char *name;
    void (*run)(void);
} checks[256];
static size_t check_count;

void register_check(const char *group, const char *name, void (*run)(void))
{
    checks[check_count].group = group;
    checks[check_count].name = name;
    checks[check_count++].run = run;
}

void fail(const char *file, int line, const char *what, size_t detail)
{
    fprintf(stderr, "%s:%d: rank %d: failed: %s (%zu)\n", file, line, rank, what, detail);
    MPI_Abort(WORLD, 1);
    abort();
}

static uint64_t pattern_word(uint64_t seed, size_t index)
{
    uint64_t word = (seed * 0x9e3779b97f4a7c15U + index + 1) * 0xd6e8feb86659fd93U;
    return word ^ word >> 29;
}

uint8_t pattern_byte(uint64_t seed, size_t offset)
{
    uint64_t word = pattern_word(seed, offset / 8);
    return ((const uint8_t *)&word)[offset % 8];
}

void fill(void *data, size_t length, uint64_t seed)
{
    size_t at = 0;
    for (; at + 8 <= length; at += 8) {
        uint64_t word = pattern_word(seed, at / 8);
        memcpy((char *)data + at, &word, 8);
    }
    for (; at < length; at++) {
        ((uint8_t *)data)[at] = pattern_byte(seed, at);
    }
}

void verify_at(const char *file, int line, const void *data, size_t length, uint64_t seed)
{
    size_t at = 0;
    for (; at + 8 <= length; at += 8) {
        uint64_t word = pattern_word(seed, at / 8);
        if (memcmp((const char *)data + at, &word, 8) != 0) {
            break;
        }
    }
    for (; at < length; at++) {
        if (((const uint8_t *)data)[at] != pattern_byte(seed, at)) {
            fail(file, line, "wrong byte at offset", at);
        }
    }
}

uint64_t next_random(uint64_t *state)
{
    return pattern_word(0x5eed, (*state)++ * 0x2545f4914f6cdd1dU) >> 8;
}

size_t random_size(uint64_t *state, unsigned max_bits)
{
    unsigned bits = (unsigned)(next_random(state) % (max_bits + 1));
    return next_random(state) % ((size_t)1 << bits);
}

long setting(const char *variable)
{
    const char *text = getenv(variable);
    EXPECT(text != NULL);
    return strtol(text, NULL, 10);
}

void *allocate(size_t length)
{
    void *memory = calloc(length + 1, 1);
    EXPECT(memory != NULL);
    return memory;
}

void *map_fresh(void *at, size_t length)
{
    void *memory = mmap(at, length, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | (at != NULL ? MAP_FIXED : 0), -1, 0);
    EXPECT(memory != MAP_FAILED);
    return memory;
}

void exchange_from(const void *out, size_t length, uint64_t seed)
{
    enum { GUARD = 64 };
    size_t skew = seed % 8;
    char *in = allocate(length + (size_t)2 * GUARD);
    MPI_Status status;
    int count;
    MPI_Sendrecv(out, (int)length, MPI_BYTE, partner, 5, in + GUARD - skew, (int)length + GUARD,
                 MPI_BYTE, partner, 5, WORLD, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    EXPECT((size_t)count == length && status.MPI_SOURCE == partner && status.MPI_TAG == 5);
    VERIFY(in + GUARD - skew, length, seed + (uint64_t)partner);
    for (size_t i = 0; i < GUARD - skew; i++) {
        EXPECT(in[i] == 0 && in[GUARD - skew + length + i] == 0);
    }
    free(in);
}

void exchange(size_t length, uint64_t seed)
{
    char *out = allocate(length + 8);
    fill(out + seed % 5, length, seed + (uint64_t)rank);
    exchange_from(out + seed % 5, length, seed);
    free(out);
}

int receive_int(int source, int tag, MPI_Comm comm)
{
    int value = -1;
    MPI_Recv(&value, 1, MPI_INT, source, tag, comm, MPI_STATUS_IGNORE);
    return value;
}

void send_int(int value, int dest, int tag, MPI_Comm comm)
{
    MPI_Send(&value, 1, MPI_INT, dest, tag, comm);
}

void attach_buffer(void)
{
    MPI_Buffer_attach(allocate(4 * MIB), 4 * MIB);
}

void detach_buffer(void)
{
    void *buffer;
    int size;
    MPI_Buffer_detach(&buffer, &size);
    free(memset(buffer, 0xdd, (size_t)size));
}

static void flag_path(char path[256], const char *name, int owner)
{
    const char *folder = getenv("CHECKS_SCRATCH");
    EXPECT(folder != NULL);
    snprintf(path, 256, "%s/%s.%d", folder, name, owner);
}

void raise_flag(const char *name, int owner)
{
    char path[256];
    flag_path(path, name, owner);
    EXPECT(close(open(path, O_CREAT | O_WRONLY, 0600)) == 0);
}

void await_flag(const char *name, int owner)
{
    char path[256];
    flag_path(path, name, owner);
    while (unlink(path) != 0) {
        usleep(2000);
    }
}

void await_shared_flag(const char *name, int owner)
{
    await_flag(name, owner);
    raise_flag(name, owner);
}

static void run_named(const char *name)
{
    bool known = false;
    for (size_t i = 0; i < check_count; i++) {
        if (strcmp(name, checks[i].name) == 0 || strcmp(name, checks[i].group) == 0) {
            known = true;
            checks[i].run();
            MPI_Barrier(WORLD);
            if (rank == 0) {
                printf("passed %s\n", checks[i].name);
                fflush(stdout);
            }
        }
    }
    EXPECT(known);
}

int main(int argc, char **argv)
{
    const char *effort = getenv("CHECKS_REPEATS");
    int wanted = getenv("CHECKS_THREADS") != NULL ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    int provided;
    MPI_Comm parent;

    program = argv[0];
    repeats = effort != NULL ? (int)strtol(effort, NULL, 10) : 1;
    faults_before_init();
    MPI_Init_thread(&argc, &argv, wanted, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    EXPECT(provided >= wanted);
    faults_after_init();
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
    leads = rank < ranks / 2;
    partner = rank >= ranks / 2 * 2 ? rank : (rank + ranks / 2) % (ranks / 2 * 2);

    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        be_a_child(parent, argv[1]);
        argc = 0;
    }
    for (int i = 1; i < argc; i++) {
        run_named(argv[i]);
    }
    MPI_Finalize();
    return 0;
}
