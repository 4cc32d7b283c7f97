/* Lanes, movers and atomics between engines that share memory. */
#include "world.h"

#include "engine/transport/shm/state.h"

#include <stdlib.h>
#include <unistd.h>

#define TEST(name) cmocka_unit_test_teardown(name, world_close)

static uint64_t sent[WORLD_MAX][WORLD_MAX];
static uint64_t received[WORLD_MAX][WORLD_MAX];
static char scratch[XYZ_MESSAGE_MAX];

static size_t length_of(uint64_t number)
{
    uint64_t bits = next_random(&number) % 4 != 0 ? 6 : next_random(&number) % 19;
    return xyz_min(next_random(&number) % (1U << bits), XYZ_MESSAGE_MAX);
}

static void take_numbered(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    uint64_t number = received[xyz_name_rank(peer->name)][xyz_name_rank(peer->engine->host.name)]++;
    assert_int_equal(kind, number % 256);
    assert_int_equal(length, length_of(number));
    verify(data, length, number);
}

static void open_with_handler(unsigned count, xyz_handler_t handler)
{
    world_open(count, NULL);
    memset(sent, 0, sizeof(sent));
    memset(received, 0, sizeof(received));
    for (unsigned i = 0; i < count * 256; i++) {
        world.engines[i / 256]->handlers[i % 256] = handler;
    }
}

static bool send_numbered(unsigned from, unsigned to)
{
    uint64_t number = sent[from][to];
    size_t length = length_of(number);
    size_t head = xyz_min(number % 70, length);
    fill(scratch, length, number);
    xyz_message_t message = {
        number % 256, (uint32_t)head, scratch, {scratch + head, length - head, NULL, 0}};
    bool gone = xyz_lane_try(world_peer(from, to), &message);
    sent[from][to] += gone;
    return gone;
}

static void settle(void)
{
    for (int i = 0; i < 5000 && memcmp(sent, received, sizeof(sent)) != 0; i++) {
        world_progress();
    }
    assert_memory_equal(sent, received, sizeof(sent));
}

static void any_interleaving_keeps_the_order(void **unused)
{
    (void)unused;
    uint64_t state = 1;
    open_with_handler(3, take_numbered);
    for (int step = 0; step < 60000; step++) {
        unsigned actor = next_random(&state) % 3;
        if (next_random(&state) % 10 < (step / 3000 % 2 == 0 ? 5 : 9)) {
            send_numbered(actor, next_random(&state) % 3);
        } else {
            xyz_engine_progress(world.engines[actor]);
        }
    }
    settle();
}

static void senders_beyond_the_rings_are_held_back_and_lose_nothing(void **unused)
{
    (void)unused;
    open_with_handler(WORLD_MAX, take_numbered);
    for (int round = 0; round < 5; round++) {
        for (unsigned from = 1; from < WORLD_MAX; from++) {
            while (send_numbered(from, 0)) {
            }
            settle();
        }
    }
    assert_int_equal(world.engines[0]->counters.shared_memory_bytes,
                     xyz_segment_size(XYZ_RINGS_MAX, 0));
}

static void count_by_sender(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    uint64_t *count = &received[xyz_name_rank(peer->name)][xyz_name_rank(peer->engine->host.name)];
    verify(data, length, (*count)++);
}

static bool send_counted(unsigned from, unsigned to, size_t length)
{
    fill(scratch, length, sent[from][to]);
    bool gone =
        xyz_lane_try(world_peer(from, to), &(xyz_message_t){.body = {scratch, length, NULL, 0}});
    sent[from][to] += gone;
    return gone;
}

/* Each keeps its lane full, as with a CPU of its own. The last comes late, with long messages. */
static void flood_one_reader(unsigned senders)
{
    enum { LATE = 40, COUNTED = 200, ROUNDS = 1200 };
    uint64_t before[WORLD_MAX];
    uint64_t least = UINT64_MAX;
    uint64_t most = 0;
    open_with_handler(senders + 1, count_by_sender);
    send_counted(0, senders, 8);
    for (unsigned round = 0; round < ROUNDS; round++) {
        for (unsigned from = 1; from <= senders; from++) {
            before[from] = round <= COUNTED ? received[from][0] : before[from];
            while ((from < senders || round >= LATE) &&
                   send_counted(from, 0, from < senders ? 64 : 8000)) {
            }
        }
        world_progress();
    }
    for (unsigned from = 1; from <= senders; from++) {
        least = xyz_min(least, received[from][0] - before[from]);
        most = xyz_max(most, received[from][0] - before[from]);
    }
    assert_in_range(most, 1, 2 * least);
    settle();
}

static void many_senders_get_like_shares(void **unused)
{
    flood_one_reader(24);
    world_close(unused);
    flood_one_reader(64);
}

/* As when only the reader's helper reads. */
static void turns_end_soon_for_a_lone_writer_whose_reader_seldom_looks(void **unused)
{
    (void)unused;
    flood_one_reader(24);
    const xyz_segment_t *reader = xyz_shm_state(world_peer(1, 0))->segment;
    assert_int_not_equal(reader->turn, 0);
    for (int look = 0; look < 3; look++) {
        while (send_counted(1, 0, 8)) {
        }
        usleep(100000);
        settle();
    }
    assert_int_equal(reader->turn, 0);
}

static void count_message(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)peer, (void)kind, (void)data, (void)length;
    received[0][1]++;
}

/* Each line of a payload begins with the header that its place will have in the next lap. */
static void old_payload_never_passes_for_a_header(void **unused)
{
    (void)unused;
    open_with_handler(2, count_message);
    xyz_peer_t *peer = world_peer(0, 1);
    xyz_message_t empty = {.kind = 0};
    for (; world.engines[1]->counters.shared_memory_bytes == xyz_segment_size(0, 0); settle()) {
        sent[0][1] += xyz_lane_try(peer, &empty);
    }
    size_t lap = xyz_shm_state(peer)->out.ring.lines;
    for (uint64_t position = 0; position < lap; position += 16, settle()) {
        for (uint64_t line = 1; line < 16; line++) {
            uint64_t header = (uint64_t)xyz_stamp(position + line + lap, true) << 32;
            memcpy(scratch + line * XYZ_LINE - sizeof(header), &header, sizeof(header));
        }
        xyz_message_t message = {.body = {scratch, 16 * XYZ_LINE - sizeof(uint64_t), NULL, 0}};
        sent[0][1] += xyz_lane_try(peer, &message);
    }
    for (size_t i = 0; i < lap; i++, settle()) {
        sent[0][1] += xyz_lane_try(peer, &empty);
        world_progress();
        world_progress();
    }
}

static void send_empty(unsigned from)
{
    assert_true(xyz_lane_try(world_peer(from, !from), &(xyz_message_t){.kind = 0}));
    sent[0][1]++;
}

static uint64_t lines_written(void)
{
    return xyz_shm_state(world_peer(0, 1))->out.position +
           xyz_shm_state(world_peer(1, 0))->out.position;
}

static void replies_take_the_reply_slot_and_exchanges_leave_it(void **unused)
{
    (void)unused;
    open_with_handler(2, count_message);
    for (int phase = 0; phase < 4; phase++) {
        bool at_once = phase % 2 != 0;
        uint64_t before = 0;
        for (int round = -50; round < 20; round++, settle()) {
            before = round == 0 ? lines_written() : before;
            send_empty(0);
            if (!at_once) {
                settle();
            }
            send_empty(1);
        }
        assert_int_equal(lines_written() - before, at_once ? 40 : 0);
    }
}

static void take_number(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)peer, (void)kind;
    assert_int_equal(length, sizeof(received[0][1]));
    assert_memory_equal(data, &received[0][1], length);
    received[0][1]++;
}

/* With few ranks and with many, whose rings differ in length. */
static void runs_of_short_messages_cross_the_end_of_a_ring(void **unused)
{
    for (unsigned ranks = 2; ranks <= XYZ_RINGS_MAX; ranks *= 8, world_close(unused)) {
        open_with_handler(ranks, take_number);
        xyz_peer_t *peer = world_peer(0, 1);
        xyz_peer_t *back = world_peer(1, 0);
        for (int i = 0; i < 100 + 5 * XYZ_RING_LINES; i++) {
            xyz_message_t message = {.head = &sent[0][1], .head_length = sizeof(sent[0][1])};
            assert_true(xyz_lane_try(i < 100 && i % 2 ? back : peer, &message));
            sent[0][1]++;
            if (i < 100 || i % 333 == 0) {
                settle();
            }
        }
        settle();
        assert_true(xyz_shm_state(back)->has_reply_slot);
    }
}

/* As a convertor may, it stops short of what it was asked for. */
static size_t pack_numbered(void *layout, void *to, size_t length)
{
    uint64_t number = *(uint64_t *)layout;
    assert_true(length >= length_of(number));
    fill(to, length_of(number), number);
    return length_of(number);
}

static void packed_messages_arrive_whole_past_the_cache_too(void **unused)
{
    (void)unused;
    open_with_handler(2, take_numbered);
    world.engines[0]->host.pack = pack_numbered;
    xyz_peer_t *peer = world_peer(0, 1);
    for (; sent[0][1] < 2000; settle()) {
        uint64_t number = sent[0][1]++;
        size_t room = xyz_max(length_of(number), XYZ_BULK_FROM);
        xyz_message_t message = {.kind = number % 256,
                                 .body = {NULL, room, &number, XYZ_SCATTERED}};
        xyz_shm_state(peer)->bulk.bypasses = number % 3 != 0;
        assert_true(xyz_lane_try(peer, &message));
        assert_int_equal(message.body.length, length_of(number));
    }
}

static size_t pack_all(void *layout, void *to, size_t length)
{
    fill(to, length, *(uint64_t *)layout);
    return length;
}

static void take_the_longest(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)peer, (void)kind;
    assert_int_equal(length, XYZ_MESSAGE_MAX);
    verify((const char *)data + 8, length - 8, received[0][1]++);
}

/* Its head is shifted so that its body starts a cache line, also where it is packed. */
static void the_longest_packed_message_may_have_a_head(void **unused)
{
    (void)unused;
    open_with_handler(2, take_the_longest);
    world.engines[0]->host.pack = pack_all;
    world.engines[0]->handlers[0] = count_by_sender;
    assert_true(send_counted(1, 0, 8));
    for (settle(); sent[0][1] < 100; settle()) {
        uint64_t number = sent[0][1]++;
        xyz_message_t message = {
            0, 8, &number, {NULL, XYZ_MESSAGE_MAX - 8, &number, XYZ_SCATTERED}};
        xyz_shm_state(world_peer(0, 1))->bulk.bypasses = true;
        assert_true(xyz_lane_try(world_peer(0, 1), &message));
    }
}

static unsigned finished;

static void count_finished(xyz_transfer_t *transfer, xyz_status_t status)
{
    assert_int_equal(status, XYZ_OK);
    (void)transfer;
    finished++;
}

static void move_many_at_once(bool helped)
{
    enum { TRANSFERS = 20, EACH = 700001 };
    xyz_transfer_t transfers[TRANSFERS];
    xyz_region_t region;
    xyz_buffer_t there = {malloc((size_t)TRANSFERS * EACH), (size_t)TRANSFERS * EACH, NULL, 0};
    char *here = malloc(there.length);
    xyz_region_open(world.engines[1], &region, &there,
                    XYZ_ACCESS_REMOTE_READ | XYZ_ACCESS_REMOTE_WRITE, NULL);
    finished = 0;
    for (size_t i = 0; i < TRANSFERS; i++) {
        transfers[i] = (xyz_transfer_t){.peer = world_peer(0, 1),
                                        .local = {here + i * EACH, 0, NULL, 0},
                                        .remote = region.handle,
                                        .offset = i * EACH,
                                        .length = i < 10 ? EACH : EACH >> i,
                                        .is_put = i % 2,
                                        .finished = count_finished};
        transfers[i].local.length = transfers[i].length;
        fill((i % 2 ? here : there.base) + i * EACH, transfers[i].length, i);
        xyz_transfer_start(&transfers[i]);
    }
    for (int i = 0; i < 10000; i++) {
        xyz_engine_progress(world.engines[helped ? i % 2 : 0]);
    }
    assert_int_equal(finished, TRANSFERS);
    for (size_t i = 0; i < TRANSFERS; i++) {
        verify((i % 2 ? there.base : here) + i * EACH, transfers[i].length, i);
    }
    xyz_region_close(world.engines[1], &region);
    free(there.base);
    free(here);
}

static void both_sides_share_a_copy(void **unused)
{
    (void)unused;
    world_open(2, "single_copy always");
    move_many_at_once(true);
    assert_true(world.engines[0]->counters.cma_bytes > XYZ_MIB &&
                world.engines[1]->counters.cma_bytes > XYZ_MIB);
}

static void a_peer_with_our_message_to_fetch_is_not_asked_to_help(void **unused)
{
    (void)unused;
    xyz_region_t ours;
    world_open(2, "single_copy always");
    xyz_region_open(world.engines[0], &ours, &(xyz_buffer_t){0}, XYZ_ACCESS_REMOTE_READ,
                    world_peer(0, 1));
    move_many_at_once(true);
    assert_int_equal(world.engines[1]->counters.cma_bytes, 0);
    xyz_region_close(world.engines[0], &ours);
    move_many_at_once(true);
    assert_true(world.engines[1]->counters.cma_bytes > XYZ_MIB);
}

static void a_late_helper_touches_nothing(void **unused)
{
    (void)unused;
    world_open(2, "single_copy always");
    move_many_at_once(false);
    for (int i = 0; i < 100; i++) { /* the buffers and the region are gone */
        world_progress();
    }
    assert_int_equal(world.engines[1]->counters.cma_bytes, 0);
}

static void the_lane_copies_when_attach_is_off(void **unused)
{
    (void)unused;
    world_open(2, "single_copy off");
    move_many_at_once(true);
    assert_int_equal(world.engines[0]->counters.cma_bytes, 0);
}

static void note_done(xyz_done_t *done)
{
    (void)done;
    finished++;
}

static void atomics_return_the_old_value_and_keep_their_width(void **unused)
{
    (void)unused;
    static const struct {
        uint32_t operation, width;
        uint64_t operand, compare, after;
    } cases[] = {{XYZ_ATOMIC_ADD, 8, -1, 0, 11},
                 {XYZ_ATOMIC_ADD, 4, -13, 0, UINT32_MAX},
                 {XYZ_ATOMIC_AND, 8, 6, 0, 4},
                 {XYZ_ATOMIC_OR, 4, 6, 0, 14},
                 {XYZ_ATOMIC_XOR, 8, 6, 0, 10},
                 {XYZ_ATOMIC_SWAP, 8, 6, 0, 6},
                 {XYZ_ATOMIC_COMPARE_SWAP, 4, 6, 0xf0000000c, 6},
                 {XYZ_ATOMIC_COMPARE_SWAP, 8, 6, 0xf0000000c, 12}};
    uint64_t word;
    xyz_region_t region;
    world_open(2, NULL);
    xyz_region_open(world.engines[1], &region, &(xyz_buffer_t){(char *)&word, 8, NULL, 0},
                    XYZ_ACCESS_REMOTE_READ | XYZ_ACCESS_REMOTE_WRITE, NULL);
    for (size_t i = 0; i < XYZ_COUNT(cases); i++) {
        uint64_t old = 0;
        xyz_atomic_t atomic = {.done.run = note_done, .result = &old};
        word = 12;
        xyz_atomic_start(world_peer(0, 1), &atomic,
                         (xyz_atomic_request_t){0, region.handle.id, 0, cases[i].operand,
                                                cases[i].compare, cases[i].operation,
                                                cases[i].width});
        for (finished = 0; finished == 0;) {
            world_progress();
        }
        assert_int_equal(old, 12);
        assert_int_equal(word, cases[i].after);
    }
}

static void wait_for_the_other(xyz_done_t *done)
{
    note_done(done);
    world_progress();
    assert_int_equal(finished, 2);
}

static void a_completion_may_wait_for_a_later_one(void **unused)
{
    (void)unused;
    xyz_done_t first = {.run = wait_for_the_other};
    xyz_done_t second = {.run = note_done};
    world_open(1, NULL);
    finished = 0;
    xyz_complete(world.engines[0], &first, XYZ_OK);
    xyz_complete(world.engines[0], &second, XYZ_OK);
    xyz_unlock(world.engines[0]);
    assert_int_equal(finished, 2);
}

static void long_payloads_bypass_the_cache_only_while_both_ends_together_gain(void **unused)
{
    (void)unused;
    static const struct {
        uint32_t write, read; /* through the cache; past it, each takes 200 */
        unsigned times;
        bool bypasses;
    } steps[] = {{100, 100, 20, false}, {1000000, 100, 1, false}, {300, 80, 20, false},
                 {300, 300, 2, true},   {100, 100, 1, false},     {100, 400, 2, true}};
    xyz_bulk_t bulk = {0};
    for (size_t i = 0; i < XYZ_COUNT(steps); i++) {
        for (unsigned time = 0; time < steps[i].times; time++) {
            xyz_bulk_note(&bulk, (xyz_bulk_cost_t){XYZ_CACHED_TRIAL, steps[i].write}, false);
            xyz_bulk_note(&bulk, (xyz_bulk_cost_t){XYZ_CACHED_TRIAL, steps[i].read}, true);
            xyz_bulk_note(&bulk, (xyz_bulk_cost_t){XYZ_BYPASS_TRIAL, 200}, false);
            xyz_bulk_note(&bulk, (xyz_bulk_cost_t){XYZ_BYPASS_TRIAL, 200}, true);
        }
        assert_int_equal(bulk.bypasses, steps[i].bypasses);
    }
}

static void a_long_payload_is_written_whole_either_way(void **unused)
{
    (void)unused;
    static _Alignas(64) char to[4096];
    static char from[sizeof(to)];
    for (size_t length = XYZ_BULK_FROM; length < XYZ_BULK_FROM + 256; length++) {
        xyz_bulk_t bulk = {.bypasses = length % 3 != 0};
        memset(to, 0, sizeof(to));
        fill(from + length % 7, length, length);
        xyz_bulk_write(&bulk, to, from + length % 7, length);
        verify(to, length, length);
        assert_int_equal(to[length], 0);
    }
}

static void *read_until_told(void *is_done)
{
    while (!*(atomic_bool *)is_done) {
        xyz_engine_progress(world.engines[1]);
    }
    return NULL;
}

static void a_flush_waits_for_the_backlog(void **unused)
{
    (void)unused;
    atomic_bool is_done = false;
    pthread_t reader;
    open_with_handler(2, count_message);
    for (; sent[0][1] < 100; sent[0][1]++) {
        xyz_lane_post(world_peer(0, 1), 0, scratch, sizeof(scratch));
    }
    pthread_create(&reader, NULL, read_until_told, &is_done);
    xyz_engine_flush(world.engines[0], world_peer(0, 1)->name);
    is_done = true;
    pthread_join(reader, NULL);
    world.is_computing[0] = true;
    settle();
    world.is_computing[0] = false;
}

static void serve(xyz_engine_t *engine)
{
    xyz_unlock_only(engine);
    assert_true(xyz_helper_try_lock(engine));
    xyz_engine_serve(engine);
    xyz_helper_unlock(engine);
}

static void the_lower_level_serves_atomics_and_holds_the_hosts_messages_in_order(void **unused)
{
    (void)unused;
    uint64_t word = 0;
    xyz_region_t region;
    xyz_atomic_t atomic = {.done.run = note_done};
    open_with_handler(2, take_numbered);
    xyz_region_open(world.engines[1], &region, &(xyz_buffer_t){.base = (char *)&word, .length = 8},
                    XYZ_ACCESS_REMOTE_READ | XYZ_ACCESS_REMOTE_WRITE, NULL);
    for (int i = 0; i < 1000; i++) {
        assert_true(send_numbered(0, 1));
        serve(world.engines[1]);
    }
    xyz_atomic_start(world_peer(0, 1), &atomic,
                     (xyz_atomic_request_t){.region = region.handle.id, .operand = 7, .width = 8});
    finished = 0;
    for (int i = 0; i < 10; i++) {
        serve(world.engines[i % 2]);
    }
    assert_true(word == 7 && finished == 0 && received[0][1] == 0);
    assert_true(send_numbered(0, 1));
    settle();
    assert_int_equal(finished, 1);
}

int main(void)
{
    const struct CMUnitTest attaching[] = {
        TEST(both_sides_share_a_copy),
        TEST(a_peer_with_our_message_to_fetch_is_not_asked_to_help),
        TEST(a_late_helper_touches_nothing),
    };
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(long_payloads_bypass_the_cache_only_while_both_ends_together_gain),
        cmocka_unit_test(a_long_payload_is_written_whole_either_way),
        TEST(any_interleaving_keeps_the_order),
        TEST(senders_beyond_the_rings_are_held_back_and_lose_nothing),
        TEST(many_senders_get_like_shares),
        TEST(turns_end_soon_for_a_lone_writer_whose_reader_seldom_looks),
        TEST(old_payload_never_passes_for_a_header),
        TEST(replies_take_the_reply_slot_and_exchanges_leave_it),
        TEST(runs_of_short_messages_cross_the_end_of_a_ring),
        TEST(packed_messages_arrive_whole_past_the_cache_too),
        TEST(the_longest_packed_message_may_have_a_head),
        TEST(the_lane_copies_when_attach_is_off),
        TEST(atomics_return_the_old_value_and_keep_their_width),
        TEST(a_completion_may_wait_for_a_later_one),
        TEST(the_lower_level_serves_atomics_and_holds_the_hosts_messages_in_order),
        TEST(a_flush_waits_for_the_backlog),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) +
           (getenv("TEST_WITHOUT_ATTACH") != NULL ? 0
                                                  : cmocka_run_group_tests(attaching, NULL, NULL));
}
