/* scale TRANSPORT PEERS...: what peers cost one engine, on the software device. For each count it
 * starts an engine, which exchanges a tagged message with that many peers, and prints a line of
 * JSON.
 *
 * The peers are engines of a child process, 64 to a node. They come a node at a time and then
 * vanish with no goodbye, so the measured engine keeps all that it had for them. */
#include "engine/transport/verbs/state.h"
#include "engine/xyz.h"
#include "tests/soft/control.h"

#include <inttypes.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define NODE_RANKS 64
#define MOST_PEERS 16384
#define MOST_RUNS 4
#define IDLE_ROUNDS 101
#define IDLE_POLLS 20000

/* Shared with the child. */
typedef struct {
    _Atomic unsigned started;  /* peers whose address is there */
    _Atomic unsigned finished; /* and that the measured engine is done with */
    xyz_address_t addresses[MOST_PEERS + 1];
} board_t;

typedef struct {
    xyz_engine_t *engine;
    uint64_t start_time, talk_time;
    size_t heap_at_start, heap_per_peers, resident;
    unsigned peers, lookups_at_start, lookups, receives_at_start;
    soft_counts_t counts;
    uint64_t idle_times[IDLE_ROUNDS];
} run_t;

static board_t *board;
static xyz_config_t config;
static const char *folder;
static unsigned lookups;
static unsigned completions;

static bool lookup(void *context, xyz_name_t name, xyz_address_t *address)
{
    (void)context;
    lookups++;
    *address = board->addresses[xyz_name_rank(name)];
    return true;
}

static void tell(void *context, const xyz_problem_t *problem)
{
    (void)context;
    fprintf(stderr, "scale: %s:", problem->topic);
    for (size_t i = 0; i < XYZ_PROBLEM_ARGUMENTS && problem->arguments[i] != NULL; i++) {
        fprintf(stderr, " %s", problem->arguments[i]);
    }
    fputc('\n', stderr);
    _exit(1);
}

static void unpin_all(void *context)
{
    (void)context;
}

static unsigned distance(void *context, const char *path)
{
    (void)context, (void)path;
    return 0;
}

static xyz_engine_t *start(unsigned job, unsigned rank, unsigned node, unsigned job_ranks)
{
    static const bool threads = false;
    char name[16];
    snprintf(name, sizeof(name), "%u", node);
    setenv("SOFT_NODE", name, true);
    xyz_host_t host = {.lookup = lookup,
                       .tell = tell,
                       .unpin_all = unpin_all,
                       .distance = distance,
                       .name = xyz_name(job, rank),
                       .node_name = name,
                       .node_ranks = rank != 0 ? NODE_RANKS : 1,
                       .job_ranks = job_ranks,
                       .job_folder = folder,
                       .threads = &threads};
    xyz_engine_t *engine = xyz_engine_create(&host, &config);
    xyz_tagged_open(engine);
    board->addresses[rank] = engine->address;
    return engine;
}

static void count_completion(xyz_done_t *done)
{
    (void)done;
    completions++;
}

typedef struct {
    xyz_send_t send;
    xyz_receive_t receive;
    uint64_t out, in;
} exchange_t;

static void begin(exchange_t *exchange, xyz_engine_t *engine, xyz_name_t name)
{
    exchange->out = engine->host.name;
    exchange->send =
        (xyz_send_t){.done.run = count_completion,
                     .buffer = {(char *)&exchange->out, 8, NULL, 0},
                     .envelope = xyz_envelope(0, (int32_t)xyz_name_rank(engine->host.name), 0)};
    exchange->receive = (xyz_receive_t){.done.run = count_completion,
                                        .buffer = {(char *)&exchange->in, 8, NULL, 0}};
    xyz_tagged_receive(engine, &exchange->receive,
                       xyz_envelope(0, (int32_t)xyz_name_rank(name), 0));
    xyz_tagged_send(xyz_peer_require(engine, name), &exchange->send);
}

static void be_the_peers(unsigned job, unsigned peers)
{
    static exchange_t exchanges[NODE_RANKS];
    xyz_engine_t *engines[NODE_RANKS];
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setenv("SOFT_MEMLOCK", "2400000", true); /* small pools start sooner */
    for (unsigned first = 0; first < peers; first += NODE_RANKS) {
        while (board->addresses[0].wire_version == 0) {
            usleep(100);
        }
        for (unsigned i = 0; i < NODE_RANKS; i++) {
            engines[i] = start(job, 1 + first + i, MOST_RUNS + first / NODE_RANKS, peers + 1);
        }
        board->started = first + NODE_RANKS;
        for (unsigned i = 0; i < NODE_RANKS; i++) {
            begin(&exchanges[i], engines[i], xyz_name(job, 0));
        }
        for (unsigned i = 0; board->finished == first; i = (i + 1) % NODE_RANKS) {
            if (xyz_engine_progress(engines[i]) == 0 && i == 0) {
                sched_yield();
            }
        }
        for (unsigned i = 0; i < NODE_RANKS; i++) {
            xyz_engine_destroy(engines[i]);
        }
    }
    _exit(0);
}

static size_t heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* Without the device's own objects, which are in shared memory. */
static size_t resident_bytes(void)
{
    char line[128];
    size_t kib = 0;
    FILE *status = fopen("/proc/self/status", "re");
    while (status != NULL && fgets(line, sizeof(line), status) != NULL) {
        kib = strncmp(line, "RssAnon:", 8) == 0 ? strtoul(line + 8, NULL, 10) : kib;
    }
    if (status != NULL) {
        fclose(status);
    }
    return kib * XYZ_KIB;
}

static void talk_to_node(run_t *run, unsigned job, unsigned first)
{
    static exchange_t exchanges[NODE_RANKS];
    while (board->started == first) {
        usleep(100);
    }
    uint64_t before = xyz_nanoseconds();
    completions = 0;
    for (unsigned i = 0; i < NODE_RANKS; i++) {
        begin(&exchanges[i], run->engine, xyz_name(job, 1 + first + i));
    }
    while (completions != 2 * NODE_RANKS) {
        if (xyz_engine_progress(run->engine) == 0) {
            sched_yield();
        }
    }
    run->talk_time += xyz_nanoseconds() - before;
    for (unsigned i = 0; i < NODE_RANKS; i++) {
        if (exchanges[i].in != xyz_name(job, 1 + first + i)) {
            tell(NULL, &(xyz_problem_t){.topic = "a wrong message"});
        }
        /* Not xyz_engine_flush: an idle engine would look for the peers that have vanished. */
        xyz_part_t *verbs = run->engine->parts[XYZ_PART_VERBS];
        while (!verbs->flushed(verbs, xyz_peer_get(run->engine, exchanges[i].in))) {
            xyz_engine_progress(run->engine);
        }
    }
    /* An acknowledgement that came too late would break its connection, and free it. */
    for (uint64_t end = xyz_milliseconds() + 30; xyz_milliseconds() < end;) {
        xyz_engine_progress(run->engine);
    }
    board->finished = first + NODE_RANKS;
}

static void measure(run_t *run, unsigned job)
{
    size_t heap = heap_bytes();
    size_t resident = resident_bytes();
    uint64_t before = xyz_nanoseconds();
    lookups = 0;
    run->engine = start(job, 0, job, run->peers + 1);
    run->start_time = xyz_nanoseconds() - before;
    /* A peer that has vanished would not answer a suspicion, as a real one does. */
    xyz_verbs_of(run->engine->parts[XYZ_PART_VERBS])->next_suspicion = UINT64_MAX;
    run->heap_at_start = heap_bytes() - heap;
    run->lookups_at_start = lookups;
    run->receives_at_start = soft_counts(job).receives;
    heap = heap_bytes();
    for (unsigned first = 0; first < run->peers; first += NODE_RANKS) {
        talk_to_node(run, job, first);
    }
    for (uint64_t end = xyz_milliseconds() + 300; xyz_milliseconds() < end;) {
        xyz_engine_progress(run->engine);
    }
    run->heap_per_peers = heap_bytes() - heap;
    run->resident = resident_bytes() - resident;
    run->lookups = lookups;
    run->counts = soft_counts(job);
}

static int ascending(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void print(const char *transport, run_t *run)
{
    qsort(run->idle_times, IDLE_ROUNDS, sizeof(uint64_t), ascending);
    uint64_t median = run->idle_times[IDLE_ROUNDS / 2];
    printf("{\"transport\":\"%s\",\"peers\":%u,\"queue_pairs\":%u,\"pinned\":%" PRIu64
           ",\"resident\":%zu,"
           "\"heap_at_start\":%zu,\"heap_for_peers\":%zu,\"lookups_at_start\":%u,\"lookups\":%u,"
           "\"receives_at_start\":%u,\"receives\":%u,\"start_ms\":%.2f,\"talk_ms\":%.1f,\"idle_"
           "ns\":%.2f}\n",
           transport, run->peers, run->counts.rc + run->counts.xrc_sends + run->counts.ud - 1,
           run->engine->counters.pool_bytes, run->resident, run->heap_at_start, run->heap_per_peers,
           run->lookups_at_start, run->lookups, run->receives_at_start, run->counts.receives,
           (double)run->start_time / 1e6, (double)run->talk_time / 1e6,
           (double)median / IDLE_POLLS);
}

/* The child is forked before any engine has a thread. */
static void fork_peers(const run_t *runs, int count, board_t *boards)
{
    for (int i = 0; i < count; i++) {
        board = &boards[i];
        if (fork() == 0) {
            be_the_peers((unsigned)i, runs[i].peers);
        }
    }
}

int main(int argc, char **argv)
{
    static run_t runs[MOST_RUNS];
    int count = argc - 2;
    folder = getenv("SCALE_FOLDER");
    xyz_config_defaults(&config);
    bool is_good = count >= 1 && count <= MOST_RUNS && folder != NULL &&
                   xyz_config_set(&config, &xyz_parameters[0], argv[1]);
    for (int i = 0; is_good && i < count; i++) {
        runs[i].peers = (unsigned)strtoul(argv[i + 2], NULL, 10);
        is_good =
            runs[i].peers != 0 && runs[i].peers <= MOST_PEERS && runs[i].peers % NODE_RANKS == 0;
    }
    board_t *boards = mmap(NULL, MOST_RUNS * sizeof(board_t), PROT_READ | PROT_WRITE,
                           MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (!is_good || boards == MAP_FAILED) {
        fputs("scale: give a transport, and up to 4 multiples of 64 that are at most 16384.\n",
              stderr);
        return 2;
    }
    soft_set_cards(0, "cx3"); /* makes the fabric, which the children inherit */
    setenv("SOFT_CARDS", "cx3", true);
    fork_peers(runs, count, boards);
    for (int i = 0; i < count; i++) {
        board = &boards[i];
        measure(&runs[i], (unsigned)i);
        wait(NULL);
    }
    for (int turn = 0; turn < IDLE_ROUNDS * count; turn++) { /* interleaved */
        run_t *run = &runs[turn % count];
        uint64_t before = xyz_nanoseconds();
        for (int i = 0; i < IDLE_POLLS; i++) {
            xyz_engine_progress(run->engine);
        }
        run->idle_times[turn / count] = xyz_nanoseconds() - before;
    }
    for (int i = 0; i < count; i++) {
        print(argv[1], &runs[i]);
    }
    return 0;
}
