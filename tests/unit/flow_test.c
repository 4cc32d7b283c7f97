/* Order and acknowledgement, over lanes that are queues in memory. */
#include "world.h"

#include "engine/transport/verbs/reliable/flow.h"

#include <stdlib.h>

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_ranks, close_ranks)
#define RANKS 12
#define BUFFERS 64
#define FIRST (UINT32_MAX - 100) /* so that sequences wrap, on the wire and off it */

typedef struct {
    xyz_node_t node;
    size_t length;
    uint64_t early;
    xyz_packet_t packet[];
} in_flight_t;

typedef struct {
    xyz_flow_t flow;
    xyz_queue_t wire;
    unsigned posts;
    uint64_t bytes;
} lane_t;

static lane_t lanes[RANKS][RANKS];
static xyz_flows_t flows[RANKS];
static char pools[RANKS][BUFFERS * XYZ_PACKET_BUFFER] __attribute__((aligned(8)));
static uint64_t sent[RANKS][RANKS];
static uint64_t received[RANKS][RANKS];

static unsigned room(xyz_flow_t *flow)
{
    (void)flow;
    return 100;
}

static void post(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length)
{
    lane_t *lane = XYZ_OWNER(flow, lane_t, flow);
    in_flight_t *copy = malloc(sizeof(*copy) + length);
    assert_true(length <= XYZ_PACKET_SIZE);
    copy->length = length;
    copy->early = xyz_flow_early_bits(flow);
    memcpy(copy->packet, packet, length);
    xyz_queue_push(&lane->wire, &copy->node);
    lane->posts++;
}

static bool post_copy(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length)
{
    post(flow, packet, length);
    return true;
}

static void watch(xyz_flow_t *flow)
{
    if (xyz_flow_unacked(flow) != 0 || xyz_flow_owes_ack(flow)) {
        xyz_flow_activate(flow);
    }
}

static void take(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    verify(data, length,
           received[xyz_name_rank(peer->name)][xyz_name_rank(peer->engine->host.name)]++ + length);
}

static int open_ranks(void **unused)
{
    (void)unused;
    static const xyz_flow_ops_t ops = {.room = room, .post = post, .post_copy = post_copy};
    memset(lanes, 0, sizeof(lanes));
    memset(sent, 0, sizeof(sent));
    memset(received, 0, sizeof(received));
    world_open(RANKS, NULL);
    for (unsigned from = 0; from < RANKS; from++) {
        world.engines[from]->handlers[0] = take;
        xyz_flows_open(&flows[from], world.engines[from], watch, pools[from], BUFFERS);
        for (unsigned to = 0; to < RANKS; to++) {
            xyz_flow_t *flow = &lanes[from][to].flow;
            xyz_flow_open(flow, &flows[from], world_peer(from, to), FIRST, FIRST);
            flow->ops = &ops;
            flow->bytes = &lanes[from][to].bytes;
            flow->is_plain = true;
        }
    }
    return 0;
}

static int close_ranks(void **unused)
{
    for (unsigned from = 0; from < RANKS; from++) {
        for (lane_t *lane = lanes[from]; lane < lanes[from] + RANKS; lane++) {
            xyz_flow_close(&lane->flow);
            while (lane->wire.first != NULL) {
                free(xyz_queue_pop(&lane->wire));
            }
        }
        assert_int_equal(flows[from].free_count, BUFFERS);
        xyz_flows_close(&flows[from]);
    }
    return world_close(unused);
}

static bool send_bytes(unsigned from, unsigned to, size_t length)
{
    static char data[XYZ_MESSAGE_MAX];
    size_t head = length * (sent[from][to] % 3) / 2;
    fill(data, length, sent[from][to] + length);
    xyz_message_t message = {0, (uint32_t)head, data, {data + head, length - head, NULL, 0}};
    bool gone = xyz_flow_send(&lanes[from][to].flow, &message);
    sent[from][to] += gone;
    return gone;
}

static void arrive(xyz_flow_t *flow, const in_flight_t *packet)
{
    if (flow->ops->is_lossy) {
        xyz_flow_take_early_bits(flow, packet->packet, packet->early);
    }
    xyz_flow_receive_fast(flow, packet->packet, packet->length);
}

static void deliver(unsigned from, unsigned to, unsigned times)
{
    while (lanes[from][to].wire.first != NULL) {
        in_flight_t *next = (in_flight_t *)xyz_queue_pop(&lanes[from][to].wire);
        for (unsigned i = 0; i < times; i++) {
            arrive(&lanes[to][from].flow, next);
        }
        free(next);
    }
}

static void pass_ticks(unsigned rank, unsigned ticks)
{
    for (; ticks != 0; ticks--) {
        xyz_flows_tick(&flows[rank]);
    }
}

static void a_ping_pong_needs_no_lone_acknowledgement(void **unused)
{
    (void)unused;
    for (unsigned turn = 0; turn < 1000; turn++) {
        assert_true(send_bytes(turn % 2, 1 - turn % 2, 8));
        deliver(turn % 2, 1 - turn % 2, 1);
        pass_ticks(1 - turn % 2, 1);
    }
    assert_int_equal(lanes[0][1].posts + lanes[1][0].posts, 1000);
}

/* Fills the window, and then only the peer's timer answers. */
static void stall_until_the_idle_acknowledgement(void)
{
    while (send_bytes(0, 1, 8)) {
    }
    pass_ticks(0, 1);
    deliver(0, 1, 1);
    deliver(1, 0, 0); /* its prompt answers are lost */
    lanes[1][0].flow.ack_now = true;
    pass_ticks(1, 1);
    deliver(1, 0, 1);
    assert_int_equal(xyz_flow_unacked(&lanes[0][1].flow), 0);
}

static void a_wait_for_the_timer_counts_only_if_a_send_still_waits(void **unused)
{
    (void)unused;
    stall_until_the_idle_acknowledgement();
    assert_int_equal(world.engines[0]->counters.ack_waits, 0);

    xyz_node_t waiter;
    xyz_queue_push(&world_peer(0, 1)->backlog, &waiter);
    stall_until_the_idle_acknowledgement();
    xyz_queue_pop(&world_peer(0, 1)->backlog);
    assert_int_equal(world.engines[0]->counters.ack_waits, 1);
}

static void a_stream_is_acknowledged_once_in_half_a_window(void **unused)
{
    (void)unused;
    for (unsigned i = 0; i < 1600; i++) {
        assert_true(send_bytes(0, 1, 8));
        deliver(0, 1, 1);
        deliver(1, 0, 1);
    }
    assert_int_equal(lanes[1][0].posts, 1600 / (BUFFERS / 2 / 2));
}

static void an_idle_lane_is_acknowledged_once(void **unused)
{
    (void)unused;
    send_bytes(0, 1, 8);
    pass_ticks(0, 100);
    assert_int_equal(lanes[0][1].posts, 1);
    deliver(0, 1, 1);
    pass_ticks(1, 100);
    deliver(1, 0, 1);
    pass_ticks(0, 100);
    assert_true(lanes[1][0].posts == 1 && flows[0].active.first == NULL);
}

static void long_and_doubled_packets_make_whole_messages_once(void **unused)
{
    (void)unused;
    uint64_t state = 3;
    for (int step = 0; step < 3000; step++) {
        unsigned from = next_random(&state) % 2;
        if (next_random(&state) % 5 != 0) {
            send_bytes(from, 1 - from, next_random(&state) % (XYZ_MESSAGE_MAX + 1) >> step % 8);
        } else {
            deliver(from, 1 - from, 2);
        }
    }
    deliver(0, 1, 1);
    deliver(1, 0, 1);
    assert_true(sent[0][1] > 500 && world.engines[0]->counters.dropped_packets > 500);
    assert_memory_equal(sent, received, sizeof(sent));
}

static void a_packet_beyond_the_window_ends_the_job(void **unused)
{
    (void)unused;
    xyz_packet_t packet = {.sequence = (FIRST + XYZ_FLOW_FARTHEST) & XYZ_SEQUENCE_MASK,
                           .flags = XYZ_PACKET_DATA};
    ASSERT_FAILS(xyz_flow_receive(&lanes[0][1].flow, &packet, sizeof(packet)), "out of sequence");
}

static void lose_one(unsigned from, unsigned to)
{
    free(xyz_queue_pop(&lanes[from][to].wire));
}

static void rewinding_resends_what_was_lost_and_doubles_nothing(void **unused)
{
    (void)unused;
    for (unsigned i = 0; i < 10; i++) {
        assert_true(send_bytes(0, 1, 3000));
        if (i < 4) {
            deliver(0, 1, 1);
        } else {
            lose_one(0, 1);
        }
    }
    xyz_flow_rewind(&lanes[0][1].flow);
    assert_int_equal(flows[0].free_count, BUFFERS);
    assert_true(send_bytes(0, 1, 8));
    deliver(0, 1, 1);
    assert_true(received[0][1] == 11 && world.engines[1]->counters.dropped_packets == 4);
}

static void make_lossy(void)
{
    static const xyz_flow_ops_t ops = {
        .room = room, .post = post, .post_copy = post_copy, .is_lossy = true};
    for (unsigned from = 0; from < 2; from++) {
        xyz_flow_t *flow = &lanes[from][1 - from].flow;
        flow->ops = &ops;
        flow->is_plain = false;
        flow->payload = 992;
    }
}

static void only_the_lost_datagram_is_resent(void **unused)
{
    (void)unused;
    make_lossy();
    assert_true(send_bytes(0, 1, 20000));
    lose_one(0, 1);
    deliver(0, 1, 1);
    deliver(1, 0, 1);
    deliver(0, 1, 1);
    assert_true(received[0][1] == 1 && lanes[0][1].flow.resends == 1);
}

/* Ticks until the next resend. */
static unsigned patience(void)
{
    unsigned ticks = 0;
    for (unsigned posts = lanes[0][1].posts; lanes[0][1].posts == posts; ticks++) {
        pass_ticks(0, 1);
    }
    return ticks;
}

static void round_trips(unsigned count, unsigned ticks)
{
    for (; count != 0; count--) {
        assert_true(send_bytes(0, 1, 8));
        pass_ticks(0, ticks);
        deliver(0, 1, 1);
        pass_ticks(1, 2);
        deliver(1, 0, 1);
    }
}

static void the_timeout_follows_the_round_trip_and_backs_off(void **unused)
{
    (void)unused;
    make_lossy();
    round_trips(50, 30);
    unsigned resends = lanes[0][1].flow.resends;
    round_trips(50, 30);
    assert_int_equal(lanes[0][1].flow.resends, resends);
    round_trips(100, 0);
    send_bytes(0, 1, 8);
    unsigned first = patience();
    assert_in_range(first, 4, 6);
    assert_int_equal(patience(), 2 * first);
    assert_int_equal(patience(), 4 * first);
}

static void datagrams_in_any_order_with_losses_make_whole_messages_once(void **unused)
{
    (void)unused;
    uint64_t state = 7;
    make_lossy();
    for (int step = 0; step < 400000; step++) {
        unsigned from = next_random(&state) % 2;
        xyz_queue_t *wire = &lanes[from][1 - from].wire;
        unsigned what = next_random(&state) % 100;
        if (what < 5 && step < 300000) {
            send_bytes(from, 1 - from, next_random(&state) % (XYZ_MESSAGE_MAX + 1) >> step % 12);
        } else if (what < 10) {
            pass_ticks(from, 1);
        } else if (wire->first != NULL && what < 20) {
            lose_one(from, 1 - from);
        } else if (wire->first != NULL) {
            in_flight_t *next = (in_flight_t *)xyz_queue_pop(wire);
            if (what >= 30) {
                arrive(&lanes[1 - from][from].flow, next);
            }
            if (what < 40) { /* late, or late once more */
                xyz_queue_push(wire, &next->node);
            } else {
                free(next);
            }
        }
    }
    assert_true(sent[0][1] > 500 && lanes[0][1].flow.resends > 500);
    assert_memory_equal(sent, received, sizeof(sent));
}

static void spilling_frees_the_pool_from_silent_peers(void **unused)
{
    (void)unused;
    for (unsigned to = 2; to < RANKS; to++) {
        while (send_bytes(0, to, 100)) {
        }
    }
    assert_int_equal(sent[0][2], BUFFERS / 2);
    assert_false(send_bytes(0, 1, XYZ_MESSAGE_MAX));
    for (unsigned to = 2; to < RANKS; to++) {
        if (xyz_flow_should_spill(&lanes[0][to].flow)) {
            xyz_flow_spill(&lanes[0][to].flow);
        }
    }
    assert_true(send_bytes(0, 1, XYZ_MESSAGE_MAX));
    verify(xyz_kept_of(lanes[0][2].flow.kept.first->next) + 1, 100, 1 + 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_ping_pong_needs_no_lone_acknowledgement),
        TEST(a_stream_is_acknowledged_once_in_half_a_window),
        TEST(an_idle_lane_is_acknowledged_once),
        TEST(a_wait_for_the_timer_counts_only_if_a_send_still_waits),
        TEST(long_and_doubled_packets_make_whole_messages_once),
        TEST(a_packet_beyond_the_window_ends_the_job),
        TEST(rewinding_resends_what_was_lost_and_doubles_nothing),
        TEST(only_the_lost_datagram_is_resent),
        TEST(the_timeout_follows_the_round_trip_and_backs_off),
        TEST(datagrams_in_any_order_with_losses_make_whole_messages_once),
        TEST(spilling_frees_the_pool_from_silent_peers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
