/* Finding a way to the peer, using several, and losing them. */
#include "cluster.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *const lanes[] = {"transports srq", "transports rc", "transports xrc",
                                    "transports ud"};

/* Opens two nodes for each transport in turn, and runs the block that follows. */
#define ON_EACH_LANE(first_cards, cards) \
    for (size_t lane = 0; \
         lane < XYZ_COUNT(lanes) && (cluster_open("01", first_cards, cards, lanes[lane]), true); \
         cluster_close(NULL), lane++)

TEST(the_routable_v2_gid_is_found_past_holes_and_crosses_subnets)
{
    ON_EACH_LANE("all", "all:subnet=9")
    {
        assert_non_null(strstr(world.addresses[1].port_text, "GID 5 (10.9.0.5/24, RoCE v2)"));
        exchange(100000);
    }
}

TEST(each_device_gets_the_gid_index_that_suits_it)
{
    ON_EACH_LANE("all:routable=2", "all:routable=6:subnet=9")
    {
        assert_non_null(strstr(world.addresses[0].port_text, "GID 3 (10.0.0.1/24, RoCE v2)"));
        assert_non_null(strstr(world.addresses[1].port_text, "GID 7 (10.9.0.5/24, RoCE v2)"));
        exchange(100000);
    }
}

TEST(a_card_with_only_roce_v1_is_reached_by_v1)
{
    ON_EACH_LANE("all", "all:roce_v2=0")
    {
        exchange(100000);
    }
}

TEST(the_smaller_mtu_is_used)
{
    ON_EACH_LANE("all", "all:mtu=512")
    {
        exchange(100000);
        exchange(30000);
        assert_int_equal(counters(0)->broken_connections, 0);
    }
}

TEST(only_ports_that_reach_each_other_are_used)
{
    static const char *const cases[][2] = {
        {"all:down=1,all:net=0", "all"},             /* a port that is down */
        {"all:net=7,all:net=0:subnet=0", "all"},     /* two on one subnet, and one leads nowhere */
        {"all:net=7:subnet=7,all", "all:net=8,all"}, /* several subnets */
        {"cx3:net=1,cx3:net=0", "cx3,cx3:net=5"},    /* fabrics that keep the default prefix */
        {"cx3,all:net=0:subnet=0", "all"},           /* InfiniBand, which the peer lacks */
    };
    for (size_t i = 0; i < XYZ_COUNT(cases); i++) {
        ON_EACH_LANE(cases[i][0], cases[i][1])
        {
            exchange(XYZ_MIB);
            assert_true(soft_counts(0).bytes[0] == 0 &&
                        soft_counts(0).rc + soft_counts(0).xrc_sends == (lane != 3));
        }
    }
}

TEST(a_software_device_serves_only_the_peers_that_no_card_reaches)
{
    int folder = open(world.folder, O_DIRECTORY);
    assert_true(mkdirat(folder, "1", 0700) == 0 && mkdirat(folder, "1/device", 0700) == 0);
    close(folder);
    setenv("SOFT_SYSFS", world.folder, true); /* so only the second is taken for a card */
    cluster_open("01", "all,all:net=7:subnet=7", "all,all:net=7:subnet=7", NULL);
    soft_set_cards(2, "all,all:net=8:subnet=8");
    cluster_start(2, 2, NULL);
    unsetenv("SOFT_SYSFS");
    exchange(XYZ_MIB);
    assert_int_equal(soft_counts(0).bytes[0], 0);
    while (soft_counts(2).bytes[0] == 0) { /* the first datagrams are not counted */
        post_message(2, 0, 10);
        settle();
    }
    post_message(2, 0, XYZ_MIB);
    settle();
    assert_true(soft_counts(0).bytes[0] + soft_counts(2).bytes[0] >= XYZ_MIB);
}

TEST(one_lost_hello_to_a_peer_that_was_slow_moves_no_lane)
{
    char transport[XYZ_TRANSPORTS_TEXT];
    char here[XYZ_PORT_TEXT];
    char there[XYZ_PORT_TEXT];
    cluster_open("01", "all", "all", "transports xrc");
    soft_set_faults((soft_faults_t){.drop = 100});
    post_message(0, 1, 10);
    pass_time(420);
    soft_set_faults((soft_faults_t){.lose = 1});
    settle();
    xyz_verbs_describe_path(world_peer(0, 1), transport, here, there);
    assert_string_equal(there, world.addresses[1].port_text);
}

TEST(a_partition_is_chosen_by_its_key)
{
    cluster_open("01", "cx3", "cx3:pkey=0x8009", NULL);
    ASSERT_FAILS(exchange(10), "no RDMA fabric or partition in common");
    cluster_close(NULL);
    cluster_open("01", "cx3", "cx3:pkey=0x8009", "pkey 0x8005");
    exchange(100000);
    cluster_start(2, 2, "pkey 6");
    assert_string_equal(world.addresses[2].port_text,
                        "no RDMA port is in the partition that pkey names");
}

TEST(ranks_agree_on_what_both_have_or_one_message_names_both)
{
    cluster_open("0", "all", "all", "transports srq,ud");
    cluster_start(1, 1, "transports xrc,ud,rc");
    exchange(100000);
    assert_true(counters(0)->ud_peers == 1 && counters(1)->ud_peers == 1);
    cluster_start(2, 2, "transports rc,xrc");
    post_message(1, 2, 100000);
    settle();
    ASSERT_FAILS(post_message(0, 2, 1),
                 "n0|2|n2|Their transports have nothing in common: srq,ud here and rc,xrc there");
    cluster_start(3, 3, NULL);
    world.addresses[3].wire_version++;
    ASSERT_FAILS(post_message(1, 3, 1), "n1|3|n3|Every rank must run the same version");
}

TEST(a_large_message_is_striped_by_port_speed)
{
    cluster_open("01", "all,all:width=2", "all,all", NULL);
    while (soft_counts(1).bytes[1] < XYZ_MIB / 8) {
        exchange(XYZ_MIB);
    }
    soft_counts_t before = soft_counts(1);
    for (int i = 0; i < 5; i++) {
        post_message(0, 1, 2 * XYZ_MIB);
        settle();
    }
    assert_in_range((soft_counts(1).bytes[0] - before.bytes[0]) / XYZ_KIB, 6500, 7200);
    assert_in_range((soft_counts(1).bytes[1] - before.bytes[1]) / XYZ_KIB, 3100, 3700);
}

static void stream(unsigned messages)
{
    for (unsigned i = 0; i < messages; i++) {
        post_message(i % 2, 1 - i % 2, i % 8 < 2 ? XYZ_MIB : i * 97 % 20000);
        step();
    }
}

TEST(traffic_moves_to_another_rail_and_waits_for_both)
{
    ON_EACH_LANE("all,all", "all,all")
    {
        exchange(XYZ_MIB);
        stream(20);
        soft_set_link(1, 0, false);
        stream(20);
        settle();
        soft_set_link(0, 1, false);
        stream(20);
        pass_time(lane == 0 ? 2500 : 300); /* once, for longer than the card retries */
        assert_int_not_equal(messages_pending(1), 0);
        soft_set_link(1, 0, true);
        settle();
    }
}

/* Each of the seven peers' probes still arrives there, and each answer waits a second for ARP. */
TEST(a_rail_that_only_receives_holds_up_no_other)
{
    const char *cards = "all,all:net=1:subnet=1";
    cluster_open("01234567", cards, cards, "transports ud;path_timeout 6");
    for (int round = 0; round < 3; round++) {
        if (round == 1) {
            pass_time(100);
            usleep(1100000); /* with no probes, so that address handles must be made anew */
            soft_mute_card(0, 0);
        }
        for (unsigned rank = 1; rank < 8; rank++) {
            post_message(rank, 0, 100);
            if (round == 2) {
                post_message(0, rank, 100);
            }
        }
        settle();
    }
}

TEST(with_no_path_left_the_job_ends_naming_both_ports)
{
    cluster_open("01", "all,all", "bnxt,bnxt", "path_timeout 1");
    exchange(10);
    soft_set_link(1, 0, false);
    soft_set_link(1, 1, false);
    world.is_computing[1] = true;
    post_message(0, 1, 10);
    ASSERT_FAILS(settle(),
                 "no reply|0|n0|1|n1|1|all_0:1, GID 5 (10.0.0.1/24, RoCE v2)|bnxt_0:1, GID 5");
}

TEST(retry_exceeded_names_both_hosts_devices_and_gids)
{
    cluster_open("01", "cx3", "cx3:real_mtu=200", "path_timeout 1");
    soft_set_faults((soft_faults_t){.sever = 1e-9}); /* so that the card gives up at once */
    exchange(10);
    post_message(0, 1, 5000);
    ASSERT_FAILS(settle(), "connection broken|0|n0|1|n1|transport retry counter exceeded|"
                           "cx3_0:1, GID 0 (fe80::1/64, InfiniBand)|cx3_0:1, GID 0 (fe80::5/64");
}

TEST(datagrams_that_never_arrive_end_the_job_though_probes_do)
{
    cluster_open("01", "cx3", "cx3:real_mtu=200", "transports ud;path_timeout 1");
    post_message(0, 1, 5000);
    ASSERT_FAILS(settle(), "connection broken|0|n0|1|n1|packets do not arrive, though probes do");
}

TEST(a_shared_xrc_connection_that_never_moves_ends_the_job)
{
    cluster_open("011", "cx3", "cx3:real_mtu=200", "transports xrc;path_timeout 1");
    post_message(0, 2, 10);
    exchange(10);
    post_message(0, 1, 5000);
    ASSERT_FAILS(settle(), "connection broken|0|n0|1|n1");
}

TEST(with_memory_for_one_rail_all_ranks_take_the_same_subnet)
{
    setenv("SOFT_MEMLOCK", "4000000", true);
    world.spreads = true;
    cluster_open("0011", "all,all", "all,all", "transports srq");
    world.spreads = false;
    unsetenv("SOFT_MEMLOCK");
    post_message(0, 3, 10);
    settle();
    assert_int_equal(counters(3)->rails, 1);
}
