#include "world.h"

#include "engine/transport/verbs/device/choice.h"

#include <arpa/inet.h>
#include <stdio.h>

#define V4(address) "::ffff:" address

static xyz_candidate_t port(const char *device, const char *gid, int fabric, unsigned distance)
{
    xyz_candidate_t candidate = {
        .port = 1,
        .gid = {.fabric = (uint8_t)fabric, .prefix = gid[0] == ':' ? 112 : 64},
        .pkey = 0x7fff,
        .active = true,
        .transports = XYZ_TRANSPORT_SRQ,
        .distance = distance,
        .speed = 200};
    snprintf(candidate.device, sizeof(candidate.device), "%s", device);
    snprintf(candidate.interface, sizeof(candidate.interface), "net-%s", device);
    assert_int_equal(inet_pton(AF_INET6, gid, candidate.gid.bytes), 1);
    return candidate;
}

static const char *reason;

static const xyz_candidate_t *chosen[XYZ_RAILS];
static size_t chosen_count;
static xyz_config_t config;

/* The index of the first choice, or -1. `settings` are as for world_open. */
static ptrdiff_t choose_with(xyz_candidate_t *ports, size_t count, const char *settings,
                             unsigned node_rank)
{
    world_configure(&config, settings);
    chosen_count = xyz_choose_ports(
        &(xyz_candidates_t){
            .items = ports, .count = count, .config = &config, .max_rails = config.max_rails},
        node_rank, chosen, &reason);
    return chosen_count != 0 ? chosen[0] - ports : -1;
}

static ptrdiff_t choose(xyz_candidate_t *ports, size_t count, const char *include,
                        const char *exclude, unsigned node_rank)
{
    char settings[256];
    snprintf(settings, sizeof(settings), "transports srq;if_include %s;if_exclude %s", include,
             exclude);
    return choose_with(ports, count, settings, node_rank);
}

static void a_routable_roce_v2_gid_is_preferred(void **unused)
{
    (void)unused;
    xyz_candidate_t ports[] = {
        port("a", "fe80::1", XYZ_ROCE_V1, 0), port("a", "fe80::1", XYZ_ROCE_V2, 0),
        port("a", V4("10.1.0.7"), XYZ_ROCE_V1, 0), port("a", "fd00::7", XYZ_ROCE_V2, 0),
        port("a", V4("10.1.0.7"), XYZ_ROCE_V2, 0)};
    assert_int_equal(choose(ports, 5, "", "", 0), 4);
    assert_int_equal(choose(ports, 4, "", "", 0), 3);
    assert_int_equal(choose(ports, 2, "", "", 0), 1);
}

static void the_nearest_card_wins_and_software_ranks_last(void **unused)
{
    (void)unused;
    xyz_candidate_t ports[] = {
        port("rxe0", V4("10.0.0.1"), XYZ_ROCE_V2, 0), port("far", "fe80::1", XYZ_INFINIBAND, 600),
        port("near", "fe80::2", XYZ_INFINIBAND, 300), port("fast", "fe80::3", XYZ_INFINIBAND, 300)};
    ports[0].software = true;
    ports[3].speed *= 2;
    for (size_t count = 1; count <= 4; count++) {
        assert_int_equal(choose(ports, count, "", "", 0), count - 1);
    }
}

static void ranks_spread_so_that_every_two_have_a_subnet_in_common(void **unused)
{
    (void)unused;
    xyz_candidate_t ports[] = {port("a", V4("10.1.0.1"), XYZ_ROCE_V2, 0),
                               port("b", V4("10.2.0.1"), XYZ_ROCE_V2, 0),
                               port("c", V4("10.1.0.2"), XYZ_ROCE_V2, 0)};
    for (unsigned rank = 0; rank < 6; rank++) {
        assert_int_equal(choose_with(ports, 3, "max_rails 1", rank), rank % 2 * 2);
        assert_int_equal(chosen_count, 1);
        assert_int_equal(choose_with(ports, 3, NULL, rank), rank % 3);
        assert_int_equal(chosen_count, 3);
    }
}

static void gid_index_holds_for_one_device_or_for_all(void **unused)
{
    (void)unused;
    xyz_candidate_t ports[] = {
        port("a", V4("10.1.0.1"), XYZ_ROCE_V2, 0), port("a", "fe80::1", XYZ_ROCE_V1, 0),
        port("b", V4("10.2.0.1"), XYZ_ROCE_V2, 1), port("b", "fe80::2", XYZ_ROCE_V1, 1)};
    ports[1].gid.index = ports[3].gid.index = 7;
    assert_true(choose_with(ports, 4, "gid_index 7", 0) == 1 && chosen[1] == &ports[3]);
    assert_true(choose_with(ports, 4, "gid_index A = 0, 7", 0) == 0 && chosen[1] == &ports[3]);
    assert_true(choose_with(ports, 4, "gid_index b=7", 0) == 0 && chosen[1] == &ports[3]);
    assert_true(choose_with(ports, 4, "gid_index 3", 0) == -1 &&
                strstr(reason, "gid_index") != NULL);
}

static void each_port_publishes_one_gid_per_subnet_the_best_first(void **unused)
{
    (void)unused;
    xyz_candidate_t ports[] = {
        port("a", "fe80::1", XYZ_ROCE_V2, 0), port("a", V4("10.1.0.1"), XYZ_ROCE_V2, 0),
        port("a", V4("10.1.0.2"), XYZ_ROCE_V2, 0), port("a", V4("10.3.0.1"), XYZ_ROCE_V2, 0),
        port("b", V4("10.2.0.1"), XYZ_ROCE_V2, 1)};
    static const size_t expected[] = {1, 4, 3, 0};
    xyz_gid_t gids[XYZ_GIDS];
    choose_with(ports, 5, NULL, 0);
    assert_int_equal(xyz_choose_gids(
                         &(xyz_candidates_t){
                             .items = ports, .count = 5, .config = &config, .max_rails = XYZ_RAILS},
                         chosen, chosen_count, gids),
                     4);
    for (size_t i = 0; i < 4; i++) {
        assert_memory_equal(gids[i].bytes, ports[expected[i]].gid.bytes, 16);
        assert_int_equal(gids[i].rail, i == 1);
    }
}

static void filters_take_devices_ports_interfaces_and_subnets(void **unused)
{
    (void)unused;
    xyz_candidate_t ports[] = {port("a", "fe80::1", XYZ_ROCE_V2, 0),
                               port("a", V4("10.1.0.1"), XYZ_ROCE_V2, 0),
                               port("b", V4("10.2.0.1"), XYZ_ROCE_V2, 9)};
    static const struct {
        const char *include, *exclude;
        int chosen;
    } cases[] = {{"B", "", 2},           {"b:1", "", 2}, {"b:2", "", -1}, {"net-b", "", 2},
                 {"10.2.0.0/15", "", 2}, {"", "a", 2},   {"a,b", "a", 2}, {"", "10.0.0.0/8", -1}};
    for (size_t i = 0; i < XYZ_COUNT(cases); i++) {
        assert_int_equal(choose(ports, 3, cases[i].include, cases[i].exclude, 0), cases[i].chosen);
    }
}

static void the_reason_is_that_of_the_most_promising_port(void **unused)
{
    (void)unused;
    static const char *const reasons[] = {"no RDMA device", "leave no", "is up",
                                          "none of the transports"};
    xyz_candidate_t ports[] = {port("a", "::1", XYZ_INFINIBAND, 0),
                               port("b", "::2", XYZ_INFINIBAND, 0),
                               port("c", "::3", XYZ_INFINIBAND, 0)};
    ports[1].active = false;
    ports[2].transports = XYZ_TRANSPORT_RC;
    for (size_t count = 0; count <= 3; count++) {
        assert_int_equal(choose(ports, count, "", "a", 0), -1);
        assert_non_null(strstr(reason, reasons[count]));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_routable_roce_v2_gid_is_preferred),
        cmocka_unit_test(the_nearest_card_wins_and_software_ranks_last),
        cmocka_unit_test(ranks_spread_so_that_every_two_have_a_subnet_in_common),
        cmocka_unit_test(filters_take_devices_ports_interfaces_and_subnets),
        cmocka_unit_test(the_reason_is_that_of_the_most_promising_port),
        cmocka_unit_test(gid_index_holds_for_one_device_or_for_all),
        cmocka_unit_test(each_port_publishes_one_gid_per_subnet_the_best_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
