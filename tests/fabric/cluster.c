#include "cluster.h"

#include "engine/transport/verbs/endpoint/endpoint.h"

#include <ftw.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define HANG_SECONDS 60

typedef struct {
    xyz_node_t node;
    xyz_send_t send;
    xyz_receive_t receive;
    unsigned to;
    unsigned unfinished;
    uint64_t seed;
    char bytes[];
} message_t;

static struct CMUnitTest tests[128];
static size_t test_count;
static xyz_queue_t messages;
static unsigned pending[WORLD_MAX];
static unsigned unsent;
unsigned failures;
static time_t deadline;
static _Thread_local struct timespec stopped_at; /* zeros while the clock runs */
static bool is_clock_paced;

/* Stands in front of the C library's. */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    *now = stopped_at;
    return clock == CLOCK_MONOTONIC && now->tv_sec != 0
               ? 0
               : (int)syscall(SYS_clock_gettime, clock, now);
}

void stop_clock(bool stops)
{
    struct timespec now = {0};
    if (stops) {
        clock_gettime(CLOCK_MONOTONIC, &now);
    }
    stopped_at = now;
    is_clock_paced = false;
}

void pace_clock(void)
{
    stop_clock(true);
    is_clock_paced = true;
}

/* Never past the real time, to which it returns in the end. The card keeps this pace too: on a busy
 * machine its thread would leave a send waiting for several ticks. */
static void advance_paced_clock(void)
{
    enum { SECOND = 1000000000, STEP = 20000 };
    struct timespec real;
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &real);
    uint64_t last = stopped_at.tv_sec * SECOND + stopped_at.tv_nsec;
    uint64_t next = xyz_min(last + STEP, real.tv_sec * SECOND + real.tv_nsec);
    stopped_at = (struct timespec){(time_t)(next / SECOND), (long)(next % SECOND)};
    if (next / SOFT_RETRY_NANOSECONDS != last / SOFT_RETRY_NANOSECONDS) {
        soft_retry();
    }
}

uint64_t first_seed(void)
{
    const char *wanted = getenv("FABRIC_SEED");
    return wanted != NULL ? strtoull(wanted, NULL, 10) : 0;
}

uint64_t seed_count(void)
{
    const char *wanted = getenv("FABRIC_RUNS");
    return wanted != NULL ? strtoull(wanted, NULL, 10) : 50;
}

void register_test(const char *name, void (*run)(void **))
{
    tests[test_count++] =
        (struct CMUnitTest){.name = name, .test_func = run, .teardown_func = cluster_close};
}

void cluster_start(unsigned rank, unsigned node, const char *settings)
{
    char name[] = {'n', (char)('0' + node), '\0'};
    setenv("SOFT_NODE", name + 1, true);
    world_start(rank, name, settings);
}

void cluster_open(const char *nodes, const char *first_cards, const char *cards,
                  const char *settings)
{
    deadline = time(NULL) + HANG_SECONDS;
    world.node_ranks = 1;
    for (unsigned node = 0; node < 10; node++) {
        soft_set_cards(node, node == 0 ? first_cards : cards);
    }
    for (unsigned rank = 0; nodes[rank] != '\0'; rank++) {
        cluster_start(rank, (unsigned)(nodes[rank] - '0'), settings);
    }
}

void cluster_forget_messages(void)
{
    while (messages.first != NULL) {
        free(xyz_queue_pop(&messages));
    }
}

void cluster_end_job(void)
{
    world_close(NULL);
    cluster_forget_messages();
    memset(pending, 0, sizeof(pending));
    unsent = failures = 0;
    memset(world.is_spawned, 0, sizeof(world.is_spawned));
    memset(world.is_computing, 0, sizeof(world.is_computing));
    for (unsigned node = 0; node < 10; node++) {
        assert_int_equal(soft_counts(node).live_pairs, 0);
    }
}

int cluster_close(__attribute__((unused)) void **unused)
{
    soft_set_faults((soft_faults_t){0});
    stop_clock(false);
    soft_stall_firmware(false);
    unsetenv("SOFT_MEMLOCK");
    world.job_ranks = 0;
    cluster_end_job();
    return 0;
}

static void finish(message_t *message)
{
    assert_int_not_equal(message->unfinished, 0);
    pending[message->to] -= --message->unfinished == 0;
}

static void sent(xyz_done_t *done)
{
    message_t *message = XYZ_OWNER(done, message_t, send.done);
    failures += done->status != XYZ_OK;
    unsent--;
    memset(message->bytes, 0xee, message->send.buffer.length);
    finish(message);
}

static void received(xyz_done_t *done)
{
    message_t *message = XYZ_OWNER(done, message_t, receive.done);
    failures += done->status != XYZ_OK;
    if (done->status == XYZ_OK) {
        assert_int_equal(message->receive.length, message->send.buffer.length);
        verify(message->receive.buffer.base, message->receive.length, message->seed);
    }
    finish(message);
}

/* All of a sender's messages have one tag, so one that is lost, doubled or out of order meets
 * another's receive. */
void post_message(unsigned from, unsigned to, size_t length)
{
    static uint64_t seed;
    message_t *message = calloc(1, sizeof(*message) + 2 * length);
    xyz_envelope_t envelope = xyz_envelope(0, (int32_t)from, 0);
    message->send = (xyz_send_t){
        .done.run = sent, .envelope = envelope, .buffer = {message->bytes, length, NULL, 0}};
    message->receive =
        (xyz_receive_t){.done.run = received, .buffer = {message->bytes + length, length, NULL, 0}};
    message->to = to;
    message->unfinished = 2;
    message->seed = ++seed;
    fill(message->bytes, length, seed);
    xyz_queue_push(&messages, &message->node);
    pending[to]++;
    unsent++;
    if (world.engines[to] != NULL) {
        xyz_tagged_receive(world.engines[to], &message->receive, envelope);
    }
    xyz_tagged_send(world_peer(from, to), &message->send);
}

unsigned messages_pending(unsigned to)
{
    return pending[to];
}

void step(void)
{
    static unsigned steps;
    if (is_clock_paced) {
        advance_paced_clock();
    }
    world_progress();
    if (++steps % 64 == 0) {
        sched_yield();
    }
    if (time(NULL) > deadline) {
        for (unsigned rank = 0; rank < world.count; rank++) {
            if (world.engines[rank] != NULL) {
                xyz_engine_describe(world.engines[rank], stderr);
            }
        }
        fail_msg("it hangs");
    }
}

void settle(void)
{
    for (unsigned to = 0; to < world.count; to++) {
        while (pending[to] != 0) {
            step();
        }
    }
}

void settle_sends(void)
{
    while (unsent != 0) {
        step();
    }
}

void exchange_on_any_lane(size_t length)
{
    post_message(0, 1, length);
    post_message(1, 0, length);
    settle();
}

static bool awaits_connection(unsigned rank, unsigned other)
{
    const xyz_peer_t *peer =
        xyz_map_get(&world.engines[rank]->peers, world.engines[other]->host.name);
    const xyz_endpoint_t *endpoint = peer != NULL ? xyz_endpoint_if_awake(peer) : NULL;
    return endpoint != NULL && endpoint->state == XYZ_DATAGRAMS &&
           xyz_endpoint_wants_connection(endpoint);
}

void exchange(size_t length)
{
    exchange_on_any_lane(length);
    for (int i = 0; i < 2000 && (awaits_connection(0, 1) || awaits_connection(1, 0)); i++) {
        pass_time(1);
    }
}

void pass_time(unsigned milliseconds)
{
    for (uint64_t end = xyz_milliseconds() + milliseconds; xyz_milliseconds() < end;) {
        step();
    }
}

void finalize(unsigned rank)
{
    while (!xyz_engine_is_drained(world.engines[rank])) {
        step();
    }
    world_kill(rank);
}

static int remove_file(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int main(int argc, char **argv)
{
    char folder[] = "/tmp/xyz-fabric-XXXXXX";
    size_t count = 0;
    for (size_t i = 0; i < test_count; i++) {
        if (argc < 2 || strstr(tests[i].name, argv[1]) != NULL) {
            tests[count++] = tests[i];
        }
    }
    world.folder = mkdtemp(folder);
    int failed = _cmocka_run_group_tests("fabric", tests, count, NULL, NULL);
    nftw(folder, remove_file, 4, FTW_DEPTH | FTW_PHYS);
    return failed != 0 || count == 0;
}
