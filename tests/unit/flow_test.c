/* Order and acknowledgement, over links that are queues in memory. */
#include "world.h"

#include "engine/core/flow.h"

#include <stdlib.h>

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_ranks, close_ranks)
#define RANKS 12
#define SLOTS 64

typedef struct {
    xyz_node_t node;
    size_t length;
    xyz_packet_t packet[];
} in_flight_t;

typedef struct {
    xyz_flow_t flow;
    xyz_queue_t wire;
    unsigned posts;
    unsigned stalls;
} link_t;

static link_t links[RANKS][RANKS];
static xyz_flows_t flows[RANKS];
static char pools[RANKS][SLOTS * XYZ_PACKET_SIZE] __attribute__((aligned(8)));
static uint64_t sent[RANKS][RANKS];
static uint64_t received[RANKS][RANKS];
static uint64_t clock_now;

static bool ready(xyz_flow_t *flow, unsigned packets)
{
    (void)flow, (void)packets;
    return true;
}

static void post(xyz_flow_t *flow, const xyz_packet_t *packet, size_t length)
{
    link_t *link = XYZ_OWNER(flow, link_t, flow);
    in_flight_t *copy = malloc(sizeof(*copy) + length);
    assert_true(length <= XYZ_PACKET_SIZE);
    copy->length = length;
    memcpy(copy->packet, packet, length);
    xyz_queue_push(&link->wire, &copy->node);
    link->posts++;
}

static void stalled(xyz_flow_t *flow)
{
    XYZ_OWNER(flow, link_t, flow)->stalls++;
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
    static const xyz_link_ops_t ops = {ready, post, stalled};
    memset(links, 0, sizeof(links));
    memset(sent, 0, sizeof(sent));
    memset(received, 0, sizeof(received));
    world_open(RANKS, NULL);
    for (unsigned from = 0; from < RANKS; from++) {
        world.engines[from]->handlers[0] = take;
        xyz_flows_open(&flows[from], world.engines[from], &ops, pools[from], SLOTS);
        for (unsigned to = 0; to < RANKS; to++) {
            xyz_flow_open(&links[from][to].flow, &flows[from], world_peer(from, to));
        }
    }
    return 0;
}

static int close_ranks(void **unused)
{
    for (unsigned from = 0; from < RANKS; from++) {
        for (link_t *link = links[from]; link < links[from] + RANKS; link++) {
            xyz_flow_close(&link->flow);
            while (link->wire.first != NULL) {
                free(xyz_queue_pop(&link->wire));
            }
        }
        assert_int_equal(flows[from].free_count, SLOTS);
        xyz_flows_close(&flows[from]);
    }
    return world_close(unused);
}

static bool send_bytes(unsigned from, unsigned to, size_t length)
{
    static char data[XYZ_MESSAGE_MAX];
    size_t head = length * (sent[from][to] % 3) / 2;
    fill(data, length, sent[from][to] + length);
    xyz_message_t message = {0, (uint32_t)head, data, {data + head, length - head, NULL}};
    bool gone = xyz_flow_send(links[from][to].flow.peer, &message);
    sent[from][to] += gone;
    return gone;
}

static void deliver(unsigned from, unsigned to, unsigned times)
{
    while (links[from][to].wire.first != NULL) {
        in_flight_t *next = (in_flight_t *)xyz_queue_pop(&links[from][to].wire);
        for (unsigned i = 0; i < times; i++) {
            xyz_flow_receive(&links[to][from].flow, next->packet, next->length);
        }
        free(next);
    }
}

static void pass_ticks(unsigned rank, unsigned ticks)
{
    for (; ticks != 0; ticks--) {
        xyz_flows_tick(&flows[rank], clock_now += 10);
    }
}

static void a_ping_pong_needs_no_lone_acknowledgement(void **unused)
{
    (void)unused;
    for (unsigned turn = 0; turn < 140000; turn++) { /* the sequence on the wire wraps */
        assert_true(send_bytes(turn % 2, 1 - turn % 2, 8));
        deliver(turn % 2, 1 - turn % 2, 1);
        pass_ticks(1 - turn % 2, 1);
    }
    assert_int_equal(links[0][1].posts + links[1][0].posts, 140000);
}

static void a_stream_is_acknowledged_once_in_half_a_window(void **unused)
{
    (void)unused;
    for (unsigned i = 0; i < 1600; i++) {
        assert_true(send_bytes(0, 1, 8));
        deliver(0, 1, 1);
        deliver(1, 0, 1);
    }
    assert_int_equal(links[1][0].posts, 1600 / (SLOTS / 2 / 2));
}

static void an_idle_lane_is_acknowledged_and_a_silent_one_is_noticed(void **unused)
{
    (void)unused;
    send_bytes(0, 1, 8);
    pass_ticks(0, 100);
    assert_int_equal(links[0][1].stalls, 4);
    deliver(0, 1, 1);
    pass_ticks(1, 100);
    deliver(1, 0, 1);
    pass_ticks(0, 100);
    assert_true(links[1][0].posts == 1 && links[0][1].stalls == 4 && flows[0].active.first == NULL);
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

static void a_gap_ends_the_job_and_another_epoch_is_dropped(void **unused)
{
    (void)unused;
    xyz_packet_t packet = {.sequence = 5, .epoch = 1, .flags = XYZ_PACKET_DATA};
    xyz_flow_receive(&links[0][1].flow, &packet, sizeof(packet));
    assert_int_equal(world.engines[0]->counters.dropped_packets, 1);
    xyz_packet_t current = {.sequence = 5, .flags = XYZ_PACKET_DATA};
    ASSERT_FAILS(xyz_flow_receive(&links[0][1].flow, &current, sizeof(current)), "out of sequence");
}

static void spilling_frees_the_pool_from_silent_peers(void **unused)
{
    (void)unused;
    for (unsigned to = 2; to < RANKS; to++) {
        while (send_bytes(0, to, 100)) {
        }
    }
    assert_int_equal(sent[0][2], SLOTS / 2);
    assert_false(send_bytes(0, 1, XYZ_MESSAGE_MAX));
    for (unsigned to = 2; to < RANKS; to++) {
        if (xyz_flow_should_spill(&links[0][to].flow)) {
            xyz_flow_spill(&links[0][to].flow);
        }
    }
    assert_true(send_bytes(0, 1, XYZ_MESSAGE_MAX));
    verify(links[0][2].flow.kept[7] + 1, 100, 7 + 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_ping_pong_needs_no_lone_acknowledgement),
        TEST(a_stream_is_acknowledged_once_in_half_a_window),
        TEST(an_idle_lane_is_acknowledged_and_a_silent_one_is_noticed),
        TEST(long_and_doubled_packets_make_whole_messages_once),
        TEST(a_gap_ends_the_job_and_another_epoch_is_dropped),
        TEST(spilling_frees_the_pool_from_silent_peers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
