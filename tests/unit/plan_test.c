#include "world.h"

#include "engine/transport/verbs/device/plan.h"
#include "engine/transport/verbs/reliable/flow.h"

enum {
    SRQ = XYZ_TRANSPORT_SRQ,
    RC = XYZ_TRANSPORT_RC,
    XRC = XYZ_TRANSPORT_XRC,
    UD = XYZ_TRANSPORT_UD
};
enum { CX3 = SRQ | RC | XRC | UD, BNXT = SRQ | RC | UD, E810 = RC | UD, IWARP = RC };

static void auto_follows_the_cards_and_the_shape(void **unused)
{
    (void)unused;
    static const struct {
        unsigned ours, theirs, nodes, node_ranks, connected;
        bool datagrams;
    } cases[] = {
        {CX3, CX3, 5, 8, SRQ, false},    {CX3, CX3, 5, 64, SRQ, true},
        {CX3, CX3, 6, 64, XRC, false},   {CX3, CX3, 257, 2, XRC, false},
        {CX3, CX3, 257, 64, XRC, true},  {CX3, CX3, 1024, 64, XRC, true},
        {CX3, CX3, 1024, 1, SRQ, true},  {CX3, BNXT, 64, 64, SRQ, true},
        {BNXT, BNXT, 2, 16, SRQ, false}, {BNXT, E810, 2, 16, RC, false},
        {E810, E810, 3, 64, RC, true},   {IWARP, IWARP, 64, 64, RC, false},
        {UD, CX3, 2, 1, 0, true},
    };
    for (size_t i = 0; i < XYZ_COUNT(cases); i++) {
        xyz_shape_t shape =
            xyz_job_shape(cases[i].nodes * cases[i].node_ranks, cases[i].node_ranks, true, 256);
        unsigned common = xyz_choose_offer(cases[i].ours, 0, &shape) &
                          xyz_choose_offer(cases[i].theirs, 0, &shape);
        xyz_lane_plan_t plan = xyz_choose_lane(common, &shape, 100);
        assert_int_equal(plan.connected, cases[i].connected);
        assert_int_equal(plan.stays_on_datagrams, cases[i].datagrams);
    }
}

static size_t bytes_of(xyz_buffers_t buffers, unsigned offer)
{
    size_t slots = (size_t)buffers.srq_buffers * (!!(offer & SRQ) + !!(offer & XRC)) +
                   (size_t)buffers.rc_limit * xyz_rc_receives(buffers.window);
    return slots * XYZ_PACKET_BUFFER +
           (size_t)(buffers.datagram_sends + buffers.datagram_receives) * (4096 + 64) +
           (size_t)(XYZ_CONTROL_SENDS + XYZ_CONTROL_RECEIVES) * 256;
}

static void pools_take_at_most_a_quarter_of_the_limit(void **unused)
{
    (void)unused;
    static const unsigned offers[] = {CX3, BNXT, E810, IWARP, UD, XRC};
    for (size_t limit = xyz_budget_floor(); limit < (size_t)1 << 40; limit += limit / 3) {
        for (unsigned rails = 1; rails <= xyz_min(XYZ_RAILS, limit / xyz_budget_floor()); rails++) {
            xyz_shape_t shape = xyz_job_shape(4096, 64, true, 256);
            xyz_budget_t budget = xyz_choose_budget(limit, rails, &shape);
            assert_in_range(shape.max_qps, limit / rails >= 64 * XYZ_MIB ? 256 : 2, 256);
            assert_true(rails * (budget.user_bytes + 64 * XYZ_KIB * (shape.max_qps + 4)) <=
                        limit / 4 * 3);
            assert_true(budget.send_buffers >= 31 && budget.piece >= 64 * XYZ_KIB);
            assert_true(rails * budget.user_bytes < limit / 4 * 3 &&
                        16 * budget.piece < budget.user_bytes);
            for (size_t i = 0; i < XYZ_COUNT(offers); i++) {
                xyz_buffers_t buffers =
                    xyz_choose_buffers(budget.rail_bytes, offers[i], &shape, 4000, 300);
                assert_true(rails * (budget.send_buffers * XYZ_PACKET_BUFFER +
                                     bytes_of(buffers, offers[i])) <=
                            limit / 4);
                assert_in_range(buffers.srq_buffers, offers[i] & (SRQ | XRC) ? 8 : 0, 300);
                assert_true((offers[i] & (SRQ | RC)) != RC || buffers.rc_limit != 0);
                assert_true(!(offers[i] & UD) || buffers.datagram_sends >= 2);
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(auto_follows_the_cards_and_the_shape),
        cmocka_unit_test(pools_take_at_most_a_quarter_of_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
