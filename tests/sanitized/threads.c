/* For the thread sanitizer: `threads SETTINGS` has several threads on each of two engines exchange
 * messages, while connections break; and then one thread on each, which takes no real lock. The
 * threads pause at times, so that the helper threads take over. */
#include "tests/soft/control.h"
#include "tests/unit/world.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#define THREADS 3
#define ROUNDS 150
#define LONGEST 100000

typedef struct {
    unsigned rank;
    int32_t tag;
    xyz_send_t send;
    xyz_receive_t receive;
    atomic_int unfinished;
    char out[LONGEST];
    char in[LONGEST];
} talker_t;

static atomic_int talking;

static void sent(xyz_done_t *done)
{
    XYZ_OWNER(done, talker_t, send.done)->unfinished--;
}

static void received(xyz_done_t *done)
{
    XYZ_OWNER(done, talker_t, receive.done)->unfinished--;
}

static void wait_for_zero(xyz_engine_t *engine, const atomic_int *count)
{
    while (*count != 0) {
        if (xyz_engine_progress(engine) == 0) {
            xyz_engine_idle(engine);
            xyz_engine_sleep(engine, 50);
        }
    }
}

static void *talk(void *argument)
{
    talker_t *talker = argument;
    xyz_engine_t *engine = world.engines[talker->rank];
    xyz_envelope_t envelope = xyz_envelope(0, 0, talker->tag);
    uint64_t state = (uint64_t)talker->tag;
    for (int round = 0; round < ROUNDS; round++) {
        size_t length = next_random(&state) % (round % 8 == 0 ? LONGEST : 100);
        fill(talker->out, length, state + talker->rank);
        talker->send = (xyz_send_t){
            .done.run = sent, .envelope = envelope, .buffer = {talker->out, length, NULL, 0}};
        talker->receive =
            (xyz_receive_t){.done.run = received, .buffer = {talker->in, length, NULL, 0}};
        talker->unfinished = 2;
        xyz_lock(engine);
        xyz_tagged_receive(engine, &talker->receive, envelope);
        xyz_tagged_send(world_peer(talker->rank, 1 - talker->rank), &talker->send);
        xyz_unlock(engine);
        if (round % (4 + (int)talker->rank) == 0) {
            usleep(3000);
        }
        wait_for_zero(engine, &talker->unfinished);
        verify(talker->in, length, state + 1 - talker->rank);
    }
    talking--;
    wait_for_zero(engine, &talking);
    return NULL;
}

static void run(const char *settings, unsigned count)
{
    static talker_t talkers[2 * THREADS];
    pthread_t threads[2 * THREADS];
    bool is_one_node = strstr(settings, "shm") != NULL;
    world.has_threads = count > 2;
    world.node_ranks = 1 + is_one_node;
    world.folder = getenv("TMPDIR");
    talking = (int)count;
    for (unsigned rank = 0; rank < 2; rank++) {
        setenv("SOFT_NODE", rank == 0 ? "0" : "1", true);
        world_start(rank, rank == 0 || is_one_node ? "n0" : "n1", settings);
    }
    for (unsigned i = 0; i < count; i++) {
        talkers[i].rank = i % 2;
        talkers[i].tag = (int32_t)i / 2;
        if (i < 2) {
            xyz_helper_start(world.engines[i]);
        }
        assert_int_equal(pthread_create(&threads[i], NULL, talk, &talkers[i]), 0);
    }
    for (unsigned i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
    }
    for (unsigned rank = 0; rank < 2; rank++) {
        xyz_helper_stop(world.engines[rank]);
        assert_true(count > 2 || world.engines[rank]->counters.helper_wakes != 0);
    }
    world_close(NULL);
}

int main(int argc, char **argv)
{
    assert_int_equal(argc, 2);
    soft_set_faults((soft_faults_t){.sever = 0.5, .drop = 1, .twice = 2});
    run(argv[1], 2 * THREADS);
    run(argv[1], 2);
    puts("passed");
    return 0;
}
