/* The measuring half of scripts/bench: two ranks that sleep on a socket, and on each command
 * "KIND SIZE" measure one figure. Rank 0 answers with the nanoseconds per message, and with the
 * time that a cache line took between the two CPUs just before and just after.
 * Across nodes there is no socket: the commands are arguments, and rank 0 prints the times. */
#include <fcntl.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define WINDOW 64
#define BUFFER ((size_t)8 << 20)
#define DEPTH_MAX 10000
#define PROBE_TRIPS 1000

static int rank;
static char *out;
static char *in;
static _Atomic uint64_t *line;
static volatile uint64_t sink;

/* What is being measured. */
static size_t size;
static int count;
static MPI_Datatype type;
static bool touch;
static MPI_Win window;
static const char *call; /* of a one-sided figure */

static void need(bool condition, const char *what)
{
    if (!condition) {
        perror(what);
        MPI_Abort(WORLD, 1);
        exit(1);
    }
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static double probe(void)
{
    static uint64_t turn;
    double start = 0;
    for (int trip = -10; trip < PROBE_TRIPS; trip++, turn += 2) {
        start = trip == 0 ? now() : start;
        while (atomic_load_explicit(line, memory_order_acquire) != turn + (uint64_t)rank) {
        }
        atomic_store_explicit(line, turn + (uint64_t)rank + 1, memory_order_release);
    }
    return (now() - start) / PROBE_TRIPS / 2;
}

static void produce(char *data, int round)
{
    if (touch) {
        memset(data, round, size);
    }
}

static void consume(const char *data)
{
    uint64_t sum = 0;
    for (size_t at = 0; touch && at < size; at += 64) {
        sum += (unsigned char)data[at];
    }
    sink = sum;
}

/* Each pattern does one round and returns how many messages that was. */
static int ping_pong(int round)
{
    for (int sender = 0; sender < 2; sender++) {
        if (rank == sender) {
            produce(out, round);
            MPI_Send(out, count, type, 1 - rank, 0, WORLD);
        } else {
            MPI_Recv(in, count, type, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
            consume(in);
        }
    }
    return 2;
}

/* Messages that are touched get places of their own, as many as fit. */
static int stream(int round)
{
    MPI_Request requests[WINDOW];
    size_t step = touch ? (size + 63) / 64 * 64 : 0;
    int messages = step * WINDOW > BUFFER ? (int)(BUFFER / step) : WINDOW;
    for (int i = 0; i < messages; i++) {
        if (rank == 0) {
            produce(out + (size_t)i * step, round);
            MPI_Isend(out + (size_t)i * step, count, type, 1, 0, WORLD, &requests[i]);
        } else {
            MPI_Irecv(in + (size_t)i * step, count, type, 0, 0, WORLD, &requests[i]);
        }
    }
    MPI_Waitall(messages, requests, MPI_STATUSES_IGNORE);
    if (rank == 0) {
        MPI_Recv(in, 4, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE);
    } else {
        for (int i = 0; touch && i < messages; i++) {
            consume(in + (size_t)i * step);
        }
        MPI_Send(out, 4, MPI_BYTE, 0, 1, WORLD);
    }
    return messages;
}

static int exchange(int round)
{
    MPI_Request requests[2];
    produce(out, round);
    MPI_Irecv(in, count, type, 1 - rank, 0, WORLD, &requests[0]);
    MPI_Isend(out, count, type, 1 - rank, 0, WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    consume(in);
    return 1;
}

static int probed_ping_pong(int round)
{
    MPI_Message message;
    for (int sender = 0; sender < 2; sender++) {
        if (rank == sender) {
            produce(out, round);
            MPI_Send(out, count, type, 1 - rank, 0, WORLD);
        } else {
            MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, MPI_STATUS_IGNORE);
            MPI_Mrecv(in, count, type, &message, MPI_STATUS_IGNORE);
            consume(in);
        }
    }
    return 2;
}

static MPI_Request standing[2];

static int persistent_exchange(int round)
{
    produce(out, round);
    MPI_Startall(2, standing);
    MPI_Waitall(2, standing, MPI_STATUSES_IGNORE);
    consume(in);
    return 1;
}

/* Rank 1 is the target, and waits in MPI. */
static int one_sided(int round)
{
    if (call[0] == 'f' && call[2] == 'n') {
        produce(out, round);
        MPI_Put(out, rank == 0 ? count : 0, type, 1, 0, rank == 0 ? count : 0, type, window);
        MPI_Win_fence(0, window);
    } else if (rank == 0) {
        produce(out, round);
        if (call[0] == 'p') {
            MPI_Put(out, count, type, 1, 0, count, type, window);
        } else if (call[0] == 'g') {
            MPI_Get(in, count, type, 1, 0, count, type, window);
        } else if (call[0] == 'a') {
            MPI_Accumulate(out, count / 8, MPI_INT64_T, 1, 0, count / 8, MPI_INT64_T, MPI_SUM,
                           window);
        } else {
            MPI_Fetch_and_op(out, in, MPI_INT64_T, 1, 0, MPI_SUM, window);
        }
        MPI_Win_flush(1, window);
    }
    return 1;
}

static int allreduce(int round)
{
    (void)round;
    MPI_Allreduce(out, in, count / 8, MPI_INT64_T, MPI_SUM, WORLD);
    return 1;
}

/* The root takes turns, or this would measure a stream. */
static int broadcast(int round)
{
    MPI_Bcast(round % 2 == rank ? out : in, count, type, round % 2, WORLD);
    return 1;
}

static int alltoall(int round)
{
    (void)round;
    MPI_Alltoall(out, count, type, in, count, type, WORLD);
    return 1;
}

/* Runs the pattern for about that long, the first part of it as a warm-up. */
static double measure(int (*pattern)(int), double nanoseconds)
{
    int rounds = 0;
    for (int batch = 1; rounds == 0; batch *= 2) {
        double start = now();
        for (int round = 0; round < batch; round++) {
            pattern(round);
        }
        double each = (now() - start) / batch;
        rounds = each * batch > nanoseconds / 8 ? (int)(nanoseconds / each) + 1 : 0;
        MPI_Bcast(&rounds, 1, MPI_INT, 0, WORLD);
    }
    double messages = 0;
    MPI_Barrier(WORLD);
    double start = now();
    for (int round = 0; round < rounds; round++) {
        messages += pattern(round);
    }
    double each = (now() - start) / messages;
    MPI_Barrier(WORLD); /* in which a one-sided target waits */
    return each;
}

/* An 8-byte ping-pong past `size` receives, or messages, that it does not match. */
static double measure_at_depth(bool posted, double nanoseconds)
{
    static MPI_Request requests[DEPTH_MAX];
    int depth = (int)size;
    need(depth <= DEPTH_MAX, "depth");
    count = 8;
    for (int tag = 0; tag < depth; tag++) {
        if (posted) {
            MPI_Irecv(NULL, 0, MPI_BYTE, 1 - rank, 10 + tag, WORLD, &requests[tag]);
        } else {
            MPI_Isend(NULL, 0, MPI_BYTE, 1 - rank, 10 + tag, WORLD, &requests[tag]);
        }
    }
    ping_pong(0);
    double result = measure(ping_pong, nanoseconds);
    for (int tag = 0; tag < depth; tag++) {
        if (posted) {
            MPI_Send(NULL, 0, MPI_BYTE, 1 - rank, 10 + tag, WORLD);
        } else {
            MPI_Recv(NULL, 0, MPI_BYTE, 1 - rank, 10 + tag, WORLD, MPI_STATUS_IGNORE);
        }
    }
    MPI_Waitall(depth, requests, MPI_STATUSES_IGNORE);
    return result;
}

/* Every other block of `block` doubles. */
static double measure_strided(int block, double nanoseconds)
{
    MPI_Type_vector((int)(size / sizeof(double)) / block, block, 2 * block, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    count = 1;
    double result = measure(ping_pong, nanoseconds);
    MPI_Type_free(&type);
    return result;
}

/* The middle of a face of a cube of doubles: two levels of stride. */
static double measure_face(double nanoseconds)
{
    int side = 2;
    while ((size_t)(side + 1) * (size_t)(side + 1) * sizeof(double) <= size && side < 98) {
        side++;
    }
    MPI_Type_create_subarray(3, (int[]){side + 2, side + 2, side + 2}, (int[]){side, side, 1},
                             (int[]){1, 1, 1}, MPI_ORDER_C, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    count = 1;
    double result = measure(ping_pong, nanoseconds);
    MPI_Type_free(&type);
    return result;
}

static double measure_persistent(double nanoseconds)
{
    MPI_Recv_init(in, count, type, 1 - rank, 0, WORLD, &standing[0]);
    MPI_Send_init(out, count, type, 1 - rank, 0, WORLD, &standing[1]);
    double result = measure(persistent_exchange, nanoseconds);
    MPI_Request_free(&standing[0]);
    MPI_Request_free(&standing[1]);
    return result;
}

static MPI_Win windows[] = {MPI_WIN_NULL, MPI_WIN_NULL}; /* created, and allocated */

static double measure_one_sided(const char *kind, double nanoseconds)
{
    bool is_allocated = strstr(kind, "allocated") != NULL;
    bool is_fence = strncmp(kind, "fence", 5) == 0;
    char *memory;
    if (windows[is_allocated] == MPI_WIN_NULL) {
        if (is_allocated) {
            MPI_Win_allocate(BUFFER, 1, MPI_INFO_NULL, WORLD, &memory, &windows[1]);
        } else {
            MPI_Win_create(memory = aligned_alloc(4096, BUFFER), BUFFER, 1, MPI_INFO_NULL, WORLD,
                           &windows[0]);
        }
        memset(memory, 0, BUFFER);
        MPI_Barrier(WORLD);
    }
    window = windows[is_allocated];
    call = kind;
    touch = kind[0] != 'g';
    is_fence ? MPI_Win_fence(0, window) : MPI_Win_lock_all(0, window);
    double result = measure(one_sided, nanoseconds);
    is_fence ? MPI_Win_fence(MPI_MODE_NOSUCCEED, window) : MPI_Win_unlock_all(window);
    MPI_Barrier(WORLD);
    return result;
}

/* A send to a posted receive, whose rank waits in MPI or computes for a millisecond more than that
 * should take. */
static double measure_overlap(bool computes)
{
    double spent = 0;
    for (int round = 0; round < 8; round++) {
        MPI_Request request = MPI_REQUEST_NULL;
        if (rank == 1) {
            MPI_Irecv(in, count, type, 0, 0, WORLD, &request);
        }
        memset(out, round, size);
        MPI_Barrier(WORLD);
        double start = now();
        while (now() - start < (rank == 0 ? 1e5 : computes ? 1e6 + (double)size : 0)) {
        }
        start = now();
        rank == 0 ? MPI_Send(out, count, type, 1, 0, WORLD) : MPI_Wait(&request, MPI_STATUS_IGNORE);
        spent += round != 0 ? now() - start : 0;
    }
    return spent / 7;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static double run(const char *kind, double nanoseconds)
{
    count = (int)size;
    type = MPI_BYTE;
    touch = strstr(kind, "touched") != NULL;
    if (strcmp(kind, "posted") == 0 || strcmp(kind, "unexpected") == 0) {
        return measure_at_depth(kind[0] == 'p', nanoseconds);
    }
    if (starts_with(kind, "strided")) {
        return measure_strided(strstr(kind, "blocks") != NULL ? 32 : 1, nanoseconds);
    }
    if (starts_with(kind, "rma-")) {
        return measure_one_sided(kind + 4, nanoseconds);
    }
    if (starts_with(kind, "peer-")) {
        return measure_overlap(strcmp(kind, "peer-computes") == 0);
    }
    if (starts_with(kind, "face") || starts_with(kind, "persistent")) {
        return (kind[0] == 'f' ? measure_face : measure_persistent)(nanoseconds);
    }
    return measure(starts_with(kind, "stream")      ? stream
                   : starts_with(kind, "exchange")  ? exchange
                   : starts_with(kind, "probed")    ? probed_ping_pong
                   : starts_with(kind, "allreduce") ? allreduce
                   : starts_with(kind, "bcast")     ? broadcast
                   : starts_with(kind, "alltoall")  ? alltoall
                                                    : ping_pong,
                   nanoseconds);
}

static double obey(char *command, const char *milliseconds)
{
    const char *kind = strsep(&command, " ");
    need(command != NULL, kind);
    size = strtoul(command, NULL, 10);
    return run(kind, strtod(milliseconds, NULL) * 1e6);
}

static void serve(const char *address, const char *file, const char *milliseconds)
{
    line = mmap(NULL, sizeof(*line), PROT_READ | PROT_WRITE, MAP_SHARED, open(file, O_RDWR), 0);
    need(line != MAP_FAILED, file);
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path, sizeof(name.sun_path), "%s", address);
    int driver = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    need(connect(driver, (struct sockaddr *)&name, sizeof(name)) == 0, address);
    for (;;) {
        char command[64] = "";
        if (recv(driver, command, sizeof(command) - 1, 0) <= 0) {
            return;
        }
        double before = probe();
        double result = obey(command, milliseconds);
        double after = probe();
        dprintf(driver, "%d %f %f %f", rank, result, before, after);
    }
}

/* measure SOCKET LINE-FILE MILLISECONDS single|multiple [COMMAND]... */
int main(int argc, char **argv)
{
    int provided;
    if (argc < 5) {
        fputs("This program is run by scripts/bench.\n", stderr);
        return 2;
    }
    MPI_Init_thread(NULL, NULL,
                    strcmp(argv[4], "multiple") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
                    &provided);
    MPI_Comm_rank(WORLD, &rank);
    out = aligned_alloc(4096, BUFFER);
    in = aligned_alloc(4096, BUFFER);
    need(out != NULL && in != NULL, "memory");
    memset(out, 1, BUFFER);
    memset(in, 2, BUFFER);
    if (argc == 5) {
        serve(argv[1], argv[2], argv[3]);
    }
    MPI_Barrier(WORLD); /* which makes the connection */
    for (int i = 5; i < argc; i++) {
        double result = obey(argv[i], argv[3]);
        if (rank == 0) {
            printf("ns %f\n", result);
        }
    }
    for (int i = 0; i < 2; i++) {
        if (windows[i] != MPI_WIN_NULL) {
            MPI_Win_free(&windows[i]);
        }
    }
    MPI_Finalize();
    return 0;
}
