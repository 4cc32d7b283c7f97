/* What a real node brings: ports of unlike speed, limits that its ranks share, slow firmware, and
 * events. */
#include "cluster.h"

#include "engine/transport/verbs/endpoint/endpoint.h"

#include <stdlib.h>
#include <sys/stat.h>

static void connect_by_rdma(void)
{
    for (uint64_t before = counters(0)->rdma_bytes; counters(0)->rdma_bytes == before;) {
        exchange_on_any_lane(XYZ_MIB);
    }
}

/* Makes the folders in turn, in a sysfs of the test's own. Returns the last. */
static char *make_in_sysfs(const char *const *parts)
{
    static char path[256];
    snprintf(path, sizeof(path), "%s/sysfs", world.folder);
    setenv("SOFT_SYSFS", path, true);
    for (mkdir(path, 0700); *parts != NULL; mkdir(path, 0700)) {
        snprintf(path + strlen(path), sizeof(path) - strlen(path), "/%s", *parts++);
    }
    return path;
}

static unsigned far_from_second_card(void *context, const char *path)
{
    (void)context;
    return path[strlen(path) - 1] == '1';
}

TEST(a_near_management_port_carries_nothing)
{
    make_in_sysfs((const char *[]){"0", "device", NULL});
    make_in_sysfs((const char *[]){"1", "device", NULL});
    world.distance = far_from_second_card;
    cluster_open("01", "all:width=1,all:speed=64", "all:width=1,all:speed=64:subnet=9", NULL);
    world.distance = NULL;
    unsetenv("SOFT_SYSFS");
    for (int i = 0; i < 10; i++) {
        exchange_on_any_lane(4 * XYZ_MIB);
        pass_time(5);
    }
    assert_non_null(strstr(world.addresses[0].port_text, "all_1:1"));
    assert_true(soft_counts(0).bytes[0] == 0 && soft_counts(0).rc == 1);
}

TEST(ranks_spread_over_cards_with_the_default_prefix_and_still_meet)
{
    static const char *const cards[] = {"cx3,cx3:net=0", "cx3,cx3"};
    for (size_t i = 0; i < XYZ_COUNT(cards); i++) {
        world.spreads = true;
        cluster_open("0011", cards[i], cards[i], "transports srq;path_timeout 1");
        world.spreads = false;
        for (unsigned rank = 0; rank < 4; rank++) {
            post_message(rank % 2, 2 + rank / 2, 1000);
        }
        settle();
        assert_true(soft_counts(0).bytes[0] >= 2000 && soft_counts(0).bytes[1] >= 2000);
        cluster_close(NULL);
    }
}

TEST(a_first_message_does_not_wait_for_the_firmware)
{
    cluster_open("01", "bnxt", "bnxt", NULL);
    soft_stall_firmware(true);
    post_message(0, 1, 1000);
    settle();
    assert_true(soft_counts(0).rc == 0 && counters(0)->ud_bytes >= 1000);
    soft_stall_firmware(false);
    while (counters(0)->srq_bytes == 0) {
        exchange_on_any_lane(10);
    }
    assert_true(counters(0)->srq_peers == 1 && counters(0)->promotions == 0);
}

TEST(ranks_of_a_wide_node_connect_a_few_at_a_time)
{
    cluster_open("", "bnxt", "bnxt", NULL);
    world.node_ranks = 1000;
    world.job_ranks = 1009;
    for (unsigned rank = 0; rank < 10; rank++) {
        cluster_start(rank, rank, NULL);
    }
    pass_time(5);
    uint64_t start = xyz_milliseconds();
    while (counters(0)->promotions == 0) {
        for (unsigned i = 0; i < 9 * 2 * XYZ_PROMOTE_AFTER_DATAGRAMS; i++) {
            post_message(0, 1 + i % 9, 10);
        }
        settle();
    }
    pass_time(50);
    assert_true(counters(0)->promotions <=
                1 + (xyz_milliseconds() - start + XYZ_PROMOTION_BURST_MS) / 1000 /
                        XYZ_PROMOTION_MS);
}

static void greet_all(void)
{
    for (unsigned other = 1; other < world.count; other++) {
        post_message(0, other, 100);
        post_message(other, 0, 100);
    }
    settle();
}

TEST(ranks_behind_one_port_share_an_address_handle)
{
    cluster_open("01111111122222222", "bnxt", "bnxt", "transports ud");
    greet_all();
    assert_true(counters(0)->address_handles == 2 && soft_counts(0).most_ahs <= 2 * 2 * 4);
}

TEST(idle_address_handles_make_room_within_the_ranks_share)
{
    static const char *const cards[] = {"bnxt:ahs=32", "opa:ahs=32", "efa:ahs=32"};
    for (size_t i = 0; i < XYZ_COUNT(cards); i++) {
        cluster_open("", cards[i], cards[i], NULL);
        world.node_ranks = 8;
        for (unsigned rank = 0; rank < 10; rank++) {
            cluster_start(rank, rank, "transports ud,srd");
        }
        for (int round = 0; round < 20; round++) {
            greet_all();
        }
        assert_true(counters(0)->address_handles == 3 && soft_counts(0).most_ahs <= 4);
        cluster_close(NULL);
    }
}

TEST(address_handles_make_room_when_others_have_filled_the_card)
{
    cluster_open("0123456789", "opa:ahs=64:spare_ahs=4", "opa", "transports ud");
    for (int round = 0; round < 20; round++) {
        greet_all();
    }
    assert_int_equal(soft_counts(0).most_ahs, 4);
}

TEST(a_card_that_demands_relaxed_ordering_gets_it)
{
    cluster_open("01", "cx7", "cx7", NULL);
    connect_by_rdma();
}

TEST(a_fast_port_gets_a_second_connection_and_gives_it_back)
{
    static const char *const lanes[] = {"transports srq", "transports xrc"};
    for (size_t i = 0; i < XYZ_COUNT(lanes); i++) {
        cluster_open("01", "cx7", "cx7", lanes[i]);
        unsigned pairs = soft_counts(0).live_pairs;
        while (counters(0)->queue_pairs != 2) {
            exchange_on_any_lane(XYZ_MIB);
        }
        soft_set_faults((soft_faults_t){.seed = i, .sever = 3});
        for (int round = 0; round < 20; round++) {
            exchange_on_any_lane(XYZ_MIB);
        }
        soft_set_faults((soft_faults_t){0});
        finalize(1);
        while (soft_counts(0).live_pairs != pairs) {
            step();
        }
        cluster_close(NULL);
    }
}

TEST(packets_get_shorter_until_they_pass_a_narrow_switch)
{
    static const char *const lanes[] = {"transports srq", "transports xrc", "transports ud"};
    for (size_t i = 0; i < XYZ_COUNT(lanes); i++) {
        cluster_open("01", "cx3", "cx3:real_mtu=2048", lanes[i]);
        soft_set_faults((soft_faults_t){.sever = 1e-9}); /* so that the card gives up at once */
        exchange_on_any_lane(20000);
        exchange_on_any_lane(XYZ_MIB);
        assert_non_null(xyz_choices_reason(&world.engines[0]->choices, "full MTU"));
        cluster_close(NULL);
    }
}

TEST(one_ranks_mtu_parameter_spares_both_the_search)
{
    cluster_open("0", "cx3", "cx3:real_mtu=1024", "mtu 1024");
    cluster_start(1, 1, NULL);
    exchange_on_any_lane(20000);
    connect_by_rdma();
    assert_int_equal(counters(0)->broken_connections + counters(1)->broken_connections, 0);
}

TEST(a_mana_sends_lone_acknowledgements_and_takes_no_rails_rdma_away)
{
    cluster_open("01", "mana,all", "mana,all", NULL);
    connect_by_rdma();
    for (int i = 0; i < 200; i++) {
        post_message(0, 1, 10);
    }
    settle();
    assert_true(counters(1)->lone_acks > 0 && counters(1)->broken_connections == 0);
}

TEST(a_rank_keeps_to_its_share_of_keys)
{
    cluster_open("", "bnxt:keys=160", "bnxt", NULL);
    world.node_ranks = 4;
    cluster_start(0, 0, NULL);
    cluster_start(1, 1, NULL);
    connect_by_rdma();
    for (int i = 0; i < 100; i++) {
        post_message(0, 1, 40000);
    }
    settle();
    assert_in_range(soft_counts(0).most_keys, 20, 160 / 4);
}

TEST(a_broadcom_that_is_out_of_keys_has_the_cache_evict)
{
    cluster_open("01", "bnxt:spare_keys=16", "bnxt", NULL);
    connect_by_rdma();
    world.full_pins = 0;
    for (int i = 0; i < 30; i++) {
        post_message(0, 1, 40000);
    }
    settle();
    assert_true(world.full_pins > 0);
}

TEST(a_virtual_function_gets_a_route_header_from_its_peer)
{
    cluster_open("01", "cx3", "cx3:needs_grh=1", "path_timeout 1");
    connect_by_rdma();
}

TEST(a_card_with_no_shared_queue_to_spare_keeps_its_other_transports)
{
    cluster_open("001", "opa:srqs=1", "opa", NULL);
    post_message(0, 2, XYZ_MIB);
    post_message(1, 2, XYZ_MIB);
    settle();
    assert_true(counters(0)->srq_peers == 1 && counters(1)->rc_peers == 1);
}

static const struct {
    int event;
    const char *words;
} outages[] = {{IBV_EVENT_PORT_ERR, "the port has gone down"},
               {IBV_EVENT_LID_CHANGE, "the port's LID has changed"},
               {IBV_EVENT_PKEY_CHANGE, "the port's partitions have changed"}};

static unsigned rail_of(unsigned rank)
{
    return xyz_endpoint_path(xyz_endpoint_wake(world_peer(rank, 1 - rank)))->rail->index;
}

/* With the clock stopped, no probe can go unanswered. */
TEST(a_port_event_moves_both_ends_at_once)
{
    for (size_t i = 0; i < 2 * XYZ_COUNT(outages); i++) {
        cluster_open("01", "cx3,cx3", "cx3,cx3", i % 2 == 0 ? "transports srq" : "transports ud");
        exchange_on_any_lane(10);
        stop_clock(true);
        soft_port_event(1, 0, outages[i / 2].event);
        while (rail_of(0) != 1 || rail_of(1) != 1) {
            step();
        }
        stop_clock(false);
        exchange_on_any_lane(100000);
        cluster_close(NULL);
    }
}

TEST(a_port_event_is_named_when_no_path_is_left)
{
    for (volatile size_t i = 0; i < XYZ_COUNT(outages); i++) {
        cluster_open("01", "cx3", "cx3", "path_timeout 1;transports ud");
        exchange_on_any_lane(10);
        world.is_computing[1] = true;
        soft_port_event(0, 0, outages[i].event);
        post_message(0, 1, 10);
        ASSERT_FAILS(settle(), outages[i].words);
        cluster_close(NULL);
    }
}

TEST(a_device_is_opened_once_or_if_it_is_left_out_never)
{
    cluster_open("0", "cx3,all,bnxt", "cx3,all,bnxt", NULL);
    cluster_start(1, 1, "if_include all_1:1");
    cluster_start(2, 2, "if_exclude cx3_0");
    assert_true(soft_counts(0).opens == 3 && soft_counts(1).opens == 1 &&
                soft_counts(2).opens == 2);
    assert_true(world.addresses[1].strays.included == 0 && world.addresses[2].strays.excluded == 0);
}

TEST(a_port_that_is_faster_than_ndr_counts_as_that)
{
    char path[512];
    snprintf(path, sizeof(path), "%s/rate",
             make_in_sysfs((const char *[]){"0", "ports", "1", NULL}));
    FILE *file = fopen(path, "we");
    assert_true(file != NULL && fputs("800 Gb/sec (4X XDR)\n", file) >= 0 && fclose(file) == 0);
    cluster_open("0", "cx7", "cx7", NULL);
    unsetenv("SOFT_SYSFS");
    assert_int_equal(world.addresses[0].network.rails[0].speed, 1600);
}

static void talk_much(bool is_outward)
{
    for (int round = 0; round < 3 * XYZ_PROMOTE_AFTER_DATAGRAMS; round++) {
        for (unsigned other = 1; other < world.count; other++) {
            post_message(is_outward ? 0 : other, is_outward ? other : 0, 10);
        }
        settle();
    }
    pass_time(50);
}

/* The others call first, and must leave rank 0 its half. */
TEST(xrc_targets_count_against_the_cards_queue_pairs)
{
    enum { HALF = (12 - 4) / 2 };
    cluster_open("0123456789", "cx3:qps=12", "cx3", "transports xrc,ud");
    while (soft_counts(0).xrc_targets < HALF) {
        talk_much(false);
    }
    talk_much(false);
    assert_int_equal(soft_counts(0).xrc_targets, HALF);
    while (soft_counts(0).xrc_sends < HALF) {
        talk_much(true);
    }
    talk_much(true);
    assert_int_equal(soft_counts(0).xrc_sends, HALF);
}

TEST(a_rank_with_one_port_publishes_at_most_200_bytes)
{
    static const char *const cards[] = {"all", "cx7", "efa", "all,cx3,bnxt,e810", ""};
    for (size_t i = 0; i < XYZ_COUNT(cards); i++) {
        uint8_t packed[XYZ_PACKED_ADDRESS_MAX] = {0};
        xyz_address_t unpacked;
        setenv("SOFT_CARDS", cards[i], true);
        cluster_open("", cards[i], cards[i], NULL);
        world.node_ranks = 2;
        setenv("SOFT_NODE", "0", true);
        world_start(0, "compute-0123.cluster.example.org", NULL);
        unsetenv("SOFT_CARDS");
        size_t length = xyz_address_pack(&world.addresses[0], packed);
        xyz_address_unpack(packed, &unpacked);
        assert_memory_equal(&unpacked, &world.addresses[0], offsetof(xyz_address_t, port_text));
        assert_string_equal(unpacked.port_text, world.addresses[0].port_text);
        assert_in_range(length, 0, counters(0)->rails <= 1 ? 200 : 450);
        cluster_close(NULL);
    }
}

TEST(forks_are_made_safe_before_a_device_is_opened)
{
    cluster_open("01", "e810", "e810", NULL);
    assert_int_equal(ibv_is_fork_initialized(), IBV_FORK_ENABLED);
}

TEST(eight_bytes_take_32_on_a_connection)
{
    cluster_open("01", "cx3", "cx3", "transports srq");
    exchange_on_any_lane(0);
    assert_true(
        xyz_tagged_send_fast(world_peer(0, 1), xyz_envelope(0, 0, 1), xyz_plain("8 bytes", 8)));
    assert_int_equal(soft_counts(0).longest_send, 32);
}

static void count_send(xyz_done_t *done)
{
    assert_int_equal(done->status, XYZ_OK);
    done->run = NULL;
}

/* It is still eager: it completes with no receive, and its buffer may then change. */
TEST(a_reused_buffer_is_not_copied_on_a_fast_port)
{
    enum { LENGTH = 20000, ROUNDS = 200 };
    static char out[LENGTH];
    static char in[LENGTH];
    cluster_open("01", "cx7", "cx7", "transports srq");
    exchange_on_any_lane(10);
    for (unsigned round = 0; round < ROUNDS; round++) {
        xyz_envelope_t envelope = xyz_envelope(1, 0, 0);
        xyz_send_t send = {.done.run = count_send,
                           .envelope = envelope,
                           .buffer = xyz_plain(out, LENGTH),
                           .may_linger = true};
        xyz_receive_t receive = {.buffer = xyz_plain(in, LENGTH)};
        fill(out, LENGTH, round);
        if (round % 2 == 0) {
            xyz_tagged_receive(world.engines[1], &receive, envelope);
        }
        for (xyz_tagged_send(world_peer(0, 1), &send); send.done.run != NULL;) {
            step();
        }
        memset(out, 0, LENGTH);
        if (round % 2 != 0) {
            xyz_tagged_receive(world.engines[1], &receive, envelope);
        }
        while (!receive.is_done) {
            step();
        }
        verify(in, LENGTH, round);
    }
    assert_int_equal(counters(1)->rdma_bytes, (ROUNDS / 2 - 1) * LENGTH);
}

static bool caches_nothing(void *context, const void *base)
{
    (void)context, (void)base;
    return false;
}

TEST(what_cannot_be_cached_is_copied_unless_it_is_long_and_then_pinned_once)
{
    cluster_open("01", "all,all", "all,all", "transports srq");
    while (soft_counts(0).bytes[1] < XYZ_MIB || soft_counts(1).bytes[1] < XYZ_MIB) {
        exchange_on_any_lane(XYZ_MIB);
    }
    world.engines[0]->host.caches = caches_nothing;
    uint64_t before = counters(0)->registrations + counters(1)->registrations;
    post_message(0, 1, 300 * XYZ_KIB);
    settle();
    assert_int_equal(counters(0)->registrations + counters(1)->registrations, before);
    post_message(0, 1, 4 * XYZ_MIB);
    settle();
    assert_int_equal(counters(0)->registrations + counters(1)->registrations, before + 2 + 2);
}
