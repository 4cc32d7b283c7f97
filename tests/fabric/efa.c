/* The `srd` transport, on the software device's EFA. */
#include "cluster.h"

static void stream(uint64_t seed, unsigned messages)
{
    for (unsigned i = 0; i < messages; i++) {
        post_message(i % 2, 1 - i % 2, next_random(&seed) % 200000 >> next_random(&seed) % 10);
        if (i % 50 == 0) {
            settle();
        }
    }
    settle();
}

TEST(srd_restores_the_order_and_resends_nothing)
{
    static const char *const cards[] = {"efa", "efa:srd_reads=0:srd_writes=0"};
    for (size_t i = 0; i < XYZ_COUNT(cards); i++) {
        cluster_open("01", cards[i], cards[i], NULL);
        stream(i, 500);
        world.is_computing[1] = true;
        post_message(0, 1, 10);
        pass_time(30); /* in which `ud` would have resent it */
        assert_true(counters(0)->srd_peers == 1 && counters(0)->srd_bytes > 0);
        assert_int_equal(counters(0)->rdma_bytes > 0, i == 0);
        assert_int_equal(counters(0)->resent_packets, 0);
        cluster_close(NULL);
    }
}

TEST(what_an_efa_gives_up_on_is_sent_again)
{
    for (uint64_t seed = 0; seed < 5; seed++) {
        cluster_open("01", "efa", "efa", NULL);
        soft_set_faults((soft_faults_t){.seed = seed, .sever = 2});
        /* Timing decides what the faults hit, and a round may lose no packet that is kept. */
        while (counters(0)->resent_packets + counters(1)->resent_packets == 0) {
            stream(seed, 200);
        }
        cluster_close(NULL);
    }
}

TEST(an_efa_peer_with_no_buffers_holds_up_no_other)
{
    cluster_open("012", "efa", "efa:wr=24", NULL);
    world.is_computing[1] = true;
    for (int i = 0; i < 300; i++) {
        post_message(0, 1 + i % 2, 100);
    }
    while (messages_pending(2) != 0) {
        step();
    }
    world.is_computing[1] = false;
    settle();
}

TEST(srd_drops_packets_for_an_earlier_owner_of_its_queue_pair)
{
    cluster_open("01", "efa", "efa", NULL);
    uint32_t qp = world.addresses[1].network.rails[0].datagram_qp;
    world_peer(0, 1);
    world_kill(1);
    cluster_start(2, 1, NULL);
    assert_int_equal(world.addresses[2].network.rails[0].datagram_qp, qp);
    post_message(0, 1, 100);
    while (counters(2)->dropped_packets == 0) {
        step();
    }
    assert_int_equal(counters(2)->srd_peers, 0);
}

TEST(a_dead_efa_peer_is_named)
{
    cluster_open("01", "efa", "efa", "path_timeout 1");
    exchange(10);
    world_kill(1);
    post_message(0, 1, 10);
    ASSERT_FAILS(settle(), "no reply|0|n0|1|n1|1|efa_0:1, GID 0 (fe80::1/64, EFA)");
}

TEST(a_node_of_128_ranks_fits_an_efa)
{
    cluster_open("", "efa", "efa", NULL);
    world.node_ranks = 128;
    cluster_start(128, 1, NULL);
    for (unsigned rank = 0; rank < 128; rank++) {
        cluster_start(rank, 0, "transports srd");
    }
    for (unsigned rank = 0; rank < 128; rank++) {
        post_message(rank, 128, 100);
        post_message(128, rank, 100000);
    }
    settle();
    assert_true(soft_counts(0).live_pairs == 256 && counters(128)->srd_peers == 128);
}
