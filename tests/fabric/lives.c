/* Ranks that start together, compute, finalize, die, and are followed by another job. */
#include "cluster.h"

#include "engine/transport/verbs/endpoint/endpoint.h"

#include <pthread.h>
#include <unistd.h>

static const char *const lanes[] = {"transports srq;path_timeout 1", "transports rc;path_timeout 1",
                                    "transports xrc;path_timeout 1",
                                    "transports ud;path_timeout 1"};

TEST(late_datagram_from_previous_job_is_dropped)
{
    cluster_open("01", "cx3", "cx3", "transports ud");
    uint32_t qp = world.addresses[1].network.rails[0].datagram_qp;
    soft_set_faults((soft_faults_t){.withhold = true});
    post_message(0, 1, 100);
    cluster_end_job();
    cluster_start(0, 0, "transports ud");
    cluster_start(1, 1, "transports ud");
    assert_int_equal(world.addresses[1].network.rails[0].datagram_qp, qp);
    soft_set_faults((soft_faults_t){0});
    while (counters(1)->dropped_packets == 0) {
        step();
    }
    assert_int_equal(counters(1)->ud_peers, 0);
    post_message(0, 1, 100); /* the same name, sequence and length as the one that was dropped */
    settle();
}

TEST(doubled_datagrams_are_dropped_and_counted)
{
    cluster_open("01", "cx3", "cx3", "transports ud");
    soft_set_faults((soft_faults_t){.twice = 100});
    for (size_t i = 0; i < 50; i++) {
        post_message(0, 1, i);
    }
    settle();
    pass_time(5);
    assert_true(counters(1)->dropped_packets >= 50);
}

TEST(two_ranks_that_connect_at_once_get_one_connection)
{
    for (unsigned seed = 0; seed < 40; seed++) {
        cluster_open("01", "cx3", "cx3", seed % 2 == 0 ? "transports srq" : "transports rc");
        soft_set_faults(
            (soft_faults_t){.seed = seed, .drop = seed % 4 * 5, .twice = 20, .reorder = 30});
        for (unsigned i = 0; i < 20; i++) {
            post_message(i % 2, 1 - i % 2, i);
        }
        settle();
        assert_true(soft_counts(0).rc == 1 && soft_counts(1).rc == 1);
        cluster_close(NULL);
    }
}

TEST(promotion_keeps_the_order_while_datagrams_are_lost)
{
    for (unsigned seed = 0; seed < 10; seed++) {
        cluster_open("", "all", "all", NULL);
        world.job_ranks = 1000;
        cluster_start(0, 0, seed % 2 == 0 ? "transports srq,ud" : "transports xrc,ud");
        cluster_start(1, 1, seed % 2 == 0 ? "transports srq,ud" : "transports xrc,ud");
        world.job_ranks = 0;
        soft_set_faults((soft_faults_t){.seed = seed, .drop = 10, .twice = 10, .reorder = 30});
        for (unsigned i = 0; counters(0)->promotions == 0 || i % 100 != 0; i++) {
            if (messages_pending(1) < 50) {
                post_message(0, 1, i * 37 % 9000);
            }
            step();
        }
        settle();
        assert_true(counters(0)->ud_bytes > 0 && counters(0)->ud_peers == 0);
        cluster_close(NULL);
    }
}

TEST(a_datagram_lane_goes_on_after_parking)
{
    cluster_open("01", "all", "all", "transports ud");
    for (unsigned round = 0; round < 3; round++) {
        post_message(round % 2, 1 - round % 2, 50000);
        settle();
        while (xyz_endpoint_if_awake(world_peer(0, 1)) != NULL ||
               xyz_endpoint_if_awake(world_peer(1, 0)) != NULL) {
            step();
        }
    }
}

TEST(xrc_goes_on_when_the_maker_of_its_target_has_left)
{
    cluster_open("011", "cx3", "cx3", "transports xrc");
    post_message(0, 1, 10);
    settle();
    post_message(0, 2, 10);
    settle();
    finalize(1);
    post_message(0, 2, XYZ_MIB);
    settle();
    assert_true(soft_counts(1).xrc_targets == 1 && counters(0)->broken_connections == 0);
}

TEST(xrc_makes_a_new_target_when_all_who_held_one_have_left)
{
    cluster_open("011", "cx3", "cx3", "transports xrc");
    post_message(0, 1, 10);
    settle();
    finalize(1);
    post_message(0, 2, XYZ_MIB);
    settle();
    assert_int_equal(soft_counts(1).xrc_targets, 2);
}

TEST(a_goodbye_that_crosses_the_peers_is_not_waited_for)
{
    cluster_open("01", "all", "all", "transports srq");
    exchange(10);
    pass_time(30);
    world.is_computing[0] = true;
    finalize(1);
    assert_false(xyz_engine_is_drained(world.engines[0]));
    xyz_engine_progress(world.engines[0]);
    assert_true(xyz_engine_is_drained(world.engines[0]));
}

/* Rank 0's goodbye to the rank that has gone breaks its connection to their node. */
TEST(no_connection_is_made_for_a_goodbye)
{
    cluster_open("011", "cx3", "cx3", "transports xrc");
    post_message(0, 1, 10);
    post_message(0, 2, 10);
    settle();
    pass_time(100);
    world_kill(1);
    world.is_computing[2] = true;
    while (!xyz_engine_is_drained(world.engines[0])) {
        step();
    }
    assert_int_equal(soft_counts(0).xrc_sends, 1);
    world.is_computing[2] = false;
    pass_time(100);
    assert_true(world_peer(2, 0)->has_left);
}

TEST(xrc_goes_on_when_one_rank_of_the_node_stops_polling)
{
    cluster_open("011", "cx3", "cx3:srq=8", "transports xrc");
    post_message(0, 1, 10);
    post_message(0, 2, 10);
    settle();
    world.is_computing[1] = true;
    for (unsigned round = 0; round < 3; round++) {
        for (size_t i = 0; i < 20; i++) {
            post_message(0, 1, i);
        }
        post_message(0, 2, 100000);
        while (messages_pending(2) != 0) {
            step();
        }
    }
    assert_true(soft_counts(0).not_ready > 0 && messages_pending(1) == 60);
    assert_int_equal(counters(0)->broken_connections, 1);
    world.is_computing[1] = false;
    settle();
}

TEST(a_rank_that_finalizes_loses_nothing_and_troubles_nobody)
{
    for (size_t i = 0; i < XYZ_COUNT(lanes); i++) {
        cluster_open("011", "all", "all", lanes[i]);
        soft_set_faults((soft_faults_t){.seed = i, .drop = 20});
        for (size_t length = 0; length < 8; length++) {
            post_message(1, 0, length);
            post_message(0, 2, length * 10000);
        }
        finalize(1);
        post_message(0, 2, 100);
        settle();
        pass_time(i == 0 || i == 3 ? 3000 : 0); /* long enough for a false alarm */
        cluster_close(NULL);
    }
}

TEST(a_peer_that_computes_for_three_timeouts_is_not_called_dead)
{
    cluster_open("", "all", "all", NULL);
    for (unsigned i = 0; i < 2 * XYZ_COUNT(lanes); i++) {
        cluster_start(i, i, lanes[i / 2]);
        world.is_computing[i] = i % 2 == 1;
    }
    for (unsigned i = 0; i < 200 * XYZ_COUNT(lanes); i++) { /* its very first messages */
        post_message(i % 4 * 2, i % 4 * 2 + 1, (size_t)i * 100);
    }
    pass_time(3200);
    memset(world.is_computing, 0, sizeof(world.is_computing));
    settle();
    for (unsigned i = 0; i < world.count; i++) {
        assert_int_equal(counters(i)->broken_connections, 0);
    }
}

TEST(a_dead_peer_is_named_with_its_host)
{
    for (volatile size_t i = 0; i < XYZ_COUNT(lanes); i++) {
        cluster_open("01", "all", "all", lanes[i]);
        post_message(0, 1, 10);
        settle();
        world_kill(1);
        post_message(0, 1, 10);
        ASSERT_FAILS(settle(), "no reply|0|n0|1|n1|1|all_0:1, GID 5 (10.0.0.1/24, RoCE "
                               "v2)|all_0:1, GID 5 (10.0.0.5/24");
        cluster_close(NULL);
    }
}

TEST(a_dead_peer_is_noticed_by_a_rank_that_only_waits)
{
    cluster_open("01", "all", "all", "path_timeout 1");
    post_message(0, 1, 10);
    settle();
    pass_time(20);
    world_kill(1);
    ASSERT_FAILS(pass_time(30000), "no reply|0|n0|1|n1");
}

TEST(a_peer_that_has_been_disconnected_may_die)
{
    cluster_open("01", "all", "all", "path_timeout 1");
    post_message(0, 1, 10);
    settle();
    pass_time(20);
    xyz_engine_flush(world.engines[0], xyz_name(1, 1));
    world_kill(1);
    pass_time(3000);
    assert_int_equal(counters(0)->connect_retries, 0);
}

static void talk_to_five_while_connections_break(const char *settings)
{
    cluster_open("012345", "e810", "e810", settings);
    soft_set_faults((soft_faults_t){.seed = 1, .sever = 3});
    for (unsigned i = 0; i < 3000; i++) {
        post_message(0, 1 + i % 5, 100);
        if (i % 50 == 0) {
            settle();
        }
    }
    settle();
    assert_in_range(counters(0)->broken_connections, 6, 1000);
    assert_int_equal(counters(0)->ud_peers, 3);
}

TEST(max_qps_holds_while_connections_break)
{
    talk_to_five_while_connections_break("max_qps 2;gid_index 1");
    assert_int_equal(counters(0)->queue_pairs, 2);
}

/* Each of the two connected peers may then have a connection on more than one route. */
TEST(no_more_peers_are_promoted_when_lanes_change_their_route)
{
    talk_to_five_while_connections_break("max_qps 2");
}

static void *sleep_long(void *engine)
{
    return xyz_engine_sleep(engine, 100000000) != 0 ? engine : NULL;
}

TEST(a_sleeping_rank_is_woken_by_traffic)
{
    static const char *const settings[] = {"wait sleep", "wait sleep;transports srq",
                                           "wait sleep;transports ud"};
    for (size_t i = 0; i < XYZ_COUNT(settings); i++) {
        pthread_t sleeper;
        void *was_woken;
        cluster_open("00", "cx3", "cx3", settings[i]);
        for (size_t length = 0; length < 50; length++) {
            post_message(0, 1, length);
        }
        pass_time(200);
        assert_int_equal(pthread_create(&sleeper, NULL, sleep_long, world.engines[1]), 0);
        usleep(100000);
        assert_int_equal(counters(1)->sleeps, 1);
        assert_true(
            xyz_tagged_send_fast(world_peer(0, 1), xyz_envelope(0, 0, 1), (xyz_buffer_t){0}));
        pthread_join(sleeper, &was_woken);
        assert_non_null(was_woken);
        cluster_close(NULL);
    }
}

TEST(a_peer_of_another_job_may_take_datagrams_and_once_released_die_without_a_word)
{
    world.is_spawned[1] = true;
    cluster_open("01", "all", "all", "max_qps 0;path_timeout 1");
    post_message(0, 1, 10);
    settle();
    pass_time(20);
    assert_true(counters(0)->srq_peers == 0 && counters(0)->ud_bytes != 0);
    xyz_peers_set_released(world.engines[0], 2, true);
    world_kill(1);
    pass_time(3000);
}

TEST(a_datagram_send_that_has_completed_needs_no_further_call)
{
    static char bytes[XYZ_MESSAGE_MAX];
    cluster_open("01", "cx3:mtu=1024:wr=24", "cx3", "transports ud");
    uint64_t before = counters(0)->work_requests;
    assert_true(
        xyz_lane_try(world_peer(0, 1), &(xyz_message_t){.body = {bytes, sizeof(bytes), NULL, 0}}));
    assert_int_equal(counters(0)->work_requests - before, 67);
}
