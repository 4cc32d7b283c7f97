#include "world.h"

#include "engine/transport/verbs/device/route.h"

#include <arpa/inet.h>

#define V4(address) "::ffff:" address

static xyz_network_address_t ours;
static xyz_network_address_t theirs;
static xyz_route_t routes[XYZ_ROUTES];

static int clear(void **unused)
{
    (void)unused;
    ours = theirs = (xyz_network_address_t){0};
    return 0;
}

static void add(xyz_network_address_t *address, uint8_t rail, const char *text, xyz_fabric_t fabric)
{
    xyz_gid_t *gid = &address->gids[address->gid_count++];
    *gid = (xyz_gid_t){.prefix = text[0] == ':' ? 112 : 64, .fabric = fabric, .rail = rail};
    assert_int_equal(inet_pton(AF_INET6, text, gid->bytes), 1);
    address->rails[rail] = (xyz_rail_address_t){
        .control_qp = 1, .mtu = 3, .window = 8, .transports = XYZ_TRANSPORT_SRQ};
}

/* Each route is two digits: our GID and theirs. The peer must find the same. */
static void expect(const char *digits)
{
    xyz_route_t back[XYZ_ROUTES];
    size_t count = xyz_choose_routes(1, &ours, 2, &theirs, routes);
    assert_int_equal(count, (strlen(digits) + 1) / 3);
    assert_int_equal(xyz_choose_routes(2, &theirs, 1, &ours, back), count);
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(routes[i].here * 10 + routes[i].there,
                         (digits[3 * i] - '0') * 10 + digits[3 * i + 1] - '0');
        assert_true(back[i].here == routes[i].there && back[i].there == routes[i].here);
    }
}

static void one_subnet_beats_a_router_and_v2_beats_v1(void **unused)
{
    (void)unused;
    add(&ours, 0, V4("10.1.0.1"), XYZ_ROCE_V2);
    add(&ours, 1, V4("10.2.0.1"), XYZ_ROCE_V2);
    add(&ours, 1, V4("10.2.0.1"), XYZ_ROCE_V1);
    add(&ours, 0, "fe80::1", XYZ_ROCE_V2);
    add(&ours, 0, "fd00::1", XYZ_ROCE_V2);
    add(&theirs, 0, "fe80::2", XYZ_ROCE_V2);
    add(&theirs, 0, V4("10.2.0.2"), XYZ_ROCE_V1);
    add(&theirs, 0, V4("10.2.0.2"), XYZ_ROCE_V2);
    expect("12 02 21 30");
}

static void a_software_device_comes_after_any_card(void **unused)
{
    (void)unused;
    add(&ours, 0, "fe80::1", XYZ_INFINIBAND);
    add(&ours, 1, V4("10.1.0.1"), XYZ_ROCE_V2);
    add(&theirs, 0, V4("10.1.0.2"), XYZ_ROCE_V2);
    theirs.rails[0].software = true;
    expect("10");
    add(&theirs, 1, "fec0::2", XYZ_INFINIBAND);
    expect("01 10");
}

static void there_is_no_route_without_a_partition_transport_and_way_to_call(void **unused)
{
    (void)unused;
    add(&ours, 0, "fe80::1", XYZ_INFINIBAND);
    add(&theirs, 0, "fe80::2", XYZ_INFINIBAND);
    const xyz_rail_address_t good = theirs.rails[0];
    uint8_t *faults[] = {(uint8_t *)&theirs.rails[0].pkey, &theirs.rails[0].transports,
                         (uint8_t *)&theirs.rails[0].control_qp};
    for (size_t i = 0; i < XYZ_COUNT(faults); i++) {
        expect("00");
        *faults[i] = *faults[i] == 0;
        expect("");
        theirs.rails[0] = good;
    }
}

static void a_damaged_address_gives_no_route_out_of_bounds(void **unused)
{
    (void)unused;
    add(&ours, 0, "fe80::1", XYZ_INFINIBAND);
    for (uint64_t seed = 0; seed < 20000; seed++) {
        uint64_t state = seed;
        theirs = ours;
        fill((char *)&theirs + next_random(&state) % (sizeof(theirs) - 2), 2, seed);
        for (size_t count = xyz_choose_routes(1, &ours, 2, &theirs, routes); count != 0; count--) {
            assert_true(routes[count - 1].gid.rail < XYZ_RAILS &&
                        xyz_rail_address_is_valid(&routes[count - 1].rail));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(one_subnet_beats_a_router_and_v2_beats_v1, clear),
        cmocka_unit_test_setup(a_software_device_comes_after_any_card, clear),
        cmocka_unit_test_setup(there_is_no_route_without_a_partition_transport_and_way_to_call,
                               clear),
        cmocka_unit_test_setup(a_damaged_address_gives_no_route_out_of_bounds, clear),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
