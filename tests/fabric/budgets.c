/* Small windows, pools and budgets. FABRIC_RUNS says how many seeds to try. */
#include "cluster.h"

#include <stdlib.h>

#define DRAW(state, ...) \
    ((const char *[]){__VA_ARGS__})[next_random(state) % XYZ_COUNT(((const char *[]){__VA_ARGS__}))]

static void open_in_little_memory(const char *bytes, const char *nodes, const char *cards,
                                  const char *settings)
{
    setenv("SOFT_MEMLOCK", bytes, true);
    world.job_ranks = (unsigned)strlen(nodes);
    cluster_open(nodes, cards, cards, settings);
}

static void connect_all_to(unsigned rank)
{
    for (unsigned other = 0; other < world.count; other++) {
        post_message(rank, other, 1);
        post_message(other, rank, 1);
        settle();
    }
}

/* No timer can help, so each send must be seen to by the two ranks' polling alone. */
static void send_with_the_clock_stopped(unsigned from, unsigned to, size_t length, unsigned count)
{
    stop_clock(true);
    for (unsigned i = 0; i < count; i++) {
        post_message(from, to, length);
    }
    settle_sends();
    stop_clock(false);
}

/* The BTL sends its messages whole, where the MTL's come in fragments of one packet. */
static void send_whole(unsigned from, unsigned to)
{
    world_peer(from, to)->fragment = UINT16_MAX;
}

TEST(a_message_as_long_as_the_window_waits_for_no_timer)
{
    open_in_little_memory("8388608", "01", "e810", "eager_limit 64k");
    connect_all_to(0);
    send_whole(0, 1);
    for (size_t length = 100; length <= XYZ_EAGER_MAX; length += XYZ_EAGER_MAX / 9) {
        send_with_the_clock_stopped(0, 1, length, 3);
        send_with_the_clock_stopped(0, 1, XYZ_EAGER_MAX, 3);
    }
    settle();
}

TEST(small_datagrams_wait_for_no_timer)
{
    open_in_little_memory("8388608", "01", "e810:mtu=1024", "transports ud");
    connect_all_to(0);
    send_whole(0, 1);
    send_with_the_clock_stopped(0, 1, 32 * XYZ_KIB, 20);
    settle();
}

TEST(a_pool_that_computing_peers_hold_waits_for_no_timer)
{
    open_in_little_memory("4000000", "0123456789", "bnxt", "transports srq");
    connect_all_to(0);
    stop_clock(true);
    for (unsigned to = 1; to < 9; to++) {
        world.is_computing[to] = true;
        for (int i = 0; i < 8; i++) {
            post_message(0, to, 8 * XYZ_KIB);
        }
    }
    send_whole(0, 9);
    post_message(0, 9, 32 * XYZ_KIB);
    while (messages_pending(9) != 0) {
        step();
    }
    stop_clock(false);
    memset(world.is_computing, 0, sizeof(world.is_computing));
    settle();
}

static void talk_to_rank_0(unsigned rounds, size_t length)
{
    for (unsigned round = 0; round < rounds * (world.count - 1); round++) {
        post_message(0, 1 + round % (world.count - 1), length);
        post_message(1 + round % (world.count - 1), 0, length);
        settle();
    }
}

TEST(a_broken_connection_is_replaced_though_every_place_is_taken)
{
    open_in_little_memory("8388608", "01234", "e810", "transports rc");
    connect_all_to(0);
    soft_set_faults((soft_faults_t){.seed = 1, .sever = 5});
    talk_to_rank_0(100, 4);
    assert_true(counters(0)->broken_connections > 10 && counters(0)->rc_peers == 4);
}

TEST(a_lane_that_can_get_no_new_connection_goes_on_by_datagrams)
{
    cluster_open("01", "e810:mtu=1024", "e810:mtu=1024", NULL);
    exchange(10);
    soft_refuse_pairs(1, true);
    soft_set_faults((soft_faults_t){.seed = 1, .sever = 20});
    talk_to_rank_0(20, 30000);
    assert_true(counters(0)->ud_peers == 1 && counters(1)->ud_peers == 1);
    assert_true(counters(0)->resent_packets > 0);
}

TEST(a_rank_that_only_acknowledges_leaves_a_dead_rail_too)
{
    cluster_open("01", "all,all", "all,all", "transports ud;path_timeout 5");
    exchange(10);
    soft_set_link(1, 0, false);
    for (int i = 0; i < 100; i++) {
        post_message(0, 1, 10000);
    }
    settle();
}

typedef struct {
    char cards[64];
    char settings[64];
    const char *memory;
    const char *nodes;
    bool has_two_rails;
} job_t;

static job_t draw_job(uint64_t *state)
{
    job_t job = {.nodes = DRAW(state, "01", "012", "01234", "011222")};
    const char *card = DRAW(state, "e810", "e810", "bnxt", "cx3", "all");
    const char *mtu = DRAW(state, "256", "1024", "1024", "2048", "4096");
    job.has_two_rails = next_random(state) % 3 == 0;
    job.memory = job.has_two_rails ? DRAW(state, "5000000", "8388608", "67108864")
                                   : DRAW(state, "2400000", "4000000", "8388608", "67108864");
    snprintf(job.cards, sizeof(job.cards), job.has_two_rails ? "%s:mtu=%s,%s:mtu=%s" : "%s:mtu=%s",
             card, mtu, card, mtu);
    snprintf(job.settings, sizeof(job.settings), "eager_limit %s;%s",
             DRAW(state, "4k", "32k", "64k"),
             DRAW(state, "max_qps 256", "max_qps 256", "max_qps 2", "transports ud"));
    return job;
}

static void send_bursts(uint64_t *state, unsigned bursts)
{
    for (; bursts != 0; bursts--) {
        unsigned from = next_random(state) % world.count;
        unsigned to = (from + 1 + next_random(state) % (world.count - 1)) % world.count;
        size_t length = next_random(state) % 100000 >> next_random(state) % 3;
        if (next_random(state) % 2 == 0) {
            send_whole(from, to);
        }
        for (uint64_t count = 1 + next_random(state) % 6; count != 0; count--) {
            post_message(from, to, length);
        }
        if (next_random(state) % 2 == 0) {
            settle();
        }
    }
    settle();
}

TEST(no_drawn_job_ends_while_it_has_a_path_or_waits_for_an_idle_acknowledgement)
{
    uint64_t broken = 0;
    for (uint64_t seed = first_seed(); seed < first_seed() + seed_count(); seed++) {
        uint64_t state = xyz_hash(seed, "spread", 6); /* or neighbouring seeds draw alike */
        job_t job = draw_job(&state);
        print_message("seed %lu: %s with %s, %s bytes, %s\n", seed, job.nodes, job.cards,
                      job.memory, job.settings);
        open_in_little_memory(job.memory, job.nodes, job.cards, job.settings);
        pace_clock();
        send_bursts(&state, 20);
        stop_clock(false);
        for (unsigned rank = 0; rank < world.count; rank++) {
            assert_int_equal(counters(rank)->ack_waits, 0);
        }
        soft_set_faults((soft_faults_t){.seed = seed, .sever = 1 + (double)(seed % 5)});
        send_bursts(&state, 10);
        if (job.has_two_rails) {
            soft_set_link(0, seed % 2, false);
        }
        send_bursts(&state, 10);
        for (unsigned rank = 0; rank < world.count; rank++) {
            broken += counters(rank)->broken_connections;
        }
        cluster_close(NULL);
    }
    assert_true(broken > seed_count() || seed_count() < 10); /* a few may all use datagrams */
}
