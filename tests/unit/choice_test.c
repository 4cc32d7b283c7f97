#include "world.h"

#include "engine/core/flow.h"
#include "engine/verbs/choice.h"

#include <arpa/inet.h>
#include <stdio.h>

#define V4(address) "::ffff:" address

static xyz_candidate_t port(const char *device, const char *gid, int fabric, unsigned distance)
{
    xyz_candidate_t candidate = {.port = 1,
                                 .fabric = fabric,
                                 .active = true,
                                 .has_srq = true,
                                 .distance = distance,
                                 .speed = 200};
    snprintf(candidate.device, sizeof(candidate.device), "%s", device);
    snprintf(candidate.interface, sizeof(candidate.interface), "net-%s", device);
    assert_int_equal(inet_pton(AF_INET6, gid, candidate.gid), 1);
    return candidate;
}

static const char *reason;

/* The index of the choice, or -1. */
static ptrdiff_t choose(const xyz_candidate_t *ports, size_t count, const char *include,
                        const char *exclude, unsigned node_rank)
{
    xyz_config_t config;
    xyz_config_defaults(&config);
    for (const xyz_parameter_t *each = xyz_parameters; each < xyz_parameters + XYZ_PARAMETERS;
         each++) {
        if (strncmp(each->name, "if_", 3) == 0) {
            assert_true(xyz_config_set(&config, each, each->name[3] == 'i' ? include : exclude));
        }
    }
    const xyz_candidate_t *chosen = xyz_choose_port(ports, count, &config, node_rank, &reason);
    return chosen != NULL ? chosen - ports : -1;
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

static void ranks_spread_only_over_ports_of_one_subnet(void **unused)
{
    (void)unused;
    xyz_candidate_t ports[] = {port("a", V4("10.1.0.1"), XYZ_ROCE_V2, 0),
                               port("b", V4("10.2.0.1"), XYZ_ROCE_V2, 0),
                               port("c", V4("10.1.0.2"), XYZ_ROCE_V2, 0)};
    assert_int_equal(choose(ports, 3, "", "", 0), 0);
    assert_int_equal(choose(ports, 3, "", "", 1), 2);
    assert_int_equal(choose(ports, 3, "", "", 2), 0);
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
    static const char *const reasons[] = {"no RDMA device", "leave no", "is up", "shared receive"};
    xyz_candidate_t ports[] = {port("a", "::1", XYZ_INFINIBAND, 0),
                               port("b", "::2", XYZ_INFINIBAND, 0),
                               port("c", "::3", XYZ_INFINIBAND, 0)};
    ports[1].active = false;
    ports[2].has_srq = false;
    for (size_t count = 0; count <= 3; count++) {
        assert_int_equal(choose(ports, count, "", "a", 0), -1);
        assert_non_null(strstr(reason, reasons[count]));
    }
}

static void pools_take_at_most_a_quarter_of_the_limit(void **unused)
{
    (void)unused;
    for (size_t limit = xyz_budget_floor(); limit < (size_t)1 << 40; limit += limit / 3) {
        xyz_budget_t budget = xyz_choose_budget(limit, 300, XYZ_MIB);
        assert_in_range(budget.send_slots, XYZ_FLOW_MIN_SLOTS, 512);
        assert_in_range(budget.receive_slots, XYZ_FLOW_MIN_SLOTS, 300);
        assert_true((budget.send_slots + budget.receive_slots) * XYZ_PACKET_SIZE + 40000 <=
                    limit / 4);
        assert_true(budget.user_bytes < limit / 4 * 3 && 16 * budget.piece < budget.user_bytes);
        assert_in_range(budget.piece, 64 * XYZ_KIB, XYZ_MIB);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_routable_roce_v2_gid_is_preferred),
        cmocka_unit_test(the_nearest_card_wins_and_software_ranks_last),
        cmocka_unit_test(ranks_spread_only_over_ports_of_one_subnet),
        cmocka_unit_test(filters_take_devices_ports_interfaces_and_subnets),
        cmocka_unit_test(the_reason_is_that_of_the_most_promising_port),
        cmocka_unit_test(pools_take_at_most_a_quarter_of_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
