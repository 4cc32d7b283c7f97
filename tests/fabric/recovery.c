/* Connections that break at random points. FABRIC_RUNS says how many seeds to try. */
#include "cluster.h"

#define RANKS 3
#define OPERATIONS 90
#define PUT_SIZE (24 * XYZ_KIB)

/* What each rank opens to the others: a counter, and room for every put. */
typedef struct {
    uint64_t counter;
    char puts[OPERATIONS][PUT_SIZE];
} window_t;

typedef struct {
    xyz_atomic_t atomic;
    uint64_t old;
    xyz_transfer_t put;
    unsigned to;
    char bytes[PUT_SIZE];
} operation_t;

static window_t windows[RANKS];
static xyz_region_t regions[RANKS];
static operation_t operations[OPERATIONS];
static bool is_seen[RANKS][OPERATIONS];
static unsigned unfinished;

/* Each value of a counter is fetched exactly once. */
static void added(xyz_done_t *done)
{
    const operation_t *operation = XYZ_OWNER(done, operation_t, atomic.done);
    assert_true(operation->old < OPERATIONS && !is_seen[operation->to][operation->old]);
    is_seen[operation->to][operation->old] = true;
    unfinished--;
}

/* Both buffers are reused at once, so a late write would show. */
static void placed(xyz_transfer_t *put, xyz_status_t status)
{
    assert_int_equal(status, XYZ_OK);
    operation_t *operation = XYZ_OWNER(put, operation_t, put);
    char *place = windows[operation->to].puts[operation - operations];
    verify(place, PUT_SIZE, (uint64_t)(operation - operations));
    memset(place, 0, PUT_SIZE);
    memset(operation->bytes, 1, PUT_SIZE);
    unfinished--;
}

/* Returns whether it is an atomic. */
static bool start_operation(size_t index, unsigned from, unsigned to, uint64_t *state)
{
    operation_t *operation = &operations[index];
    unsigned kind = next_random(state) % 8;
    operation->to = to;
    if (kind == 0) {
        fill(operation->bytes, PUT_SIZE, index);
        operation->put = (xyz_transfer_t){.peer = world_peer(from, to),
                                          .local = {operation->bytes, PUT_SIZE, NULL, 0},
                                          .remote = regions[to].handle,
                                          .length = PUT_SIZE,
                                          .offset = offsetof(window_t, puts) + index * PUT_SIZE,
                                          .finished = placed,
                                          .is_put = true};
        unfinished++;
        xyz_transfer_start(&operation->put);
    } else if (kind <= 2) {
        operation->atomic = (xyz_atomic_t){.done.run = added, .result = &operation->old};
        unfinished++;
        xyz_atomic_start(
            world_peer(from, to), &operation->atomic,
            (xyz_atomic_request_t){.region = regions[to].handle.id, .operand = 1, .width = 8});
    } else {
        post_message(from, to, next_random(state) % 70000 >> next_random(state) % 12);
    }
    return kind == 1 || kind == 2;
}

/* Returns how many connections were broken. */
static unsigned run(const char *settings, uint64_t seed)
{
    static const window_t zeros;
    uint64_t state = seed;
    uint64_t adds[RANKS] = {0};
    cluster_open("011", seed % 4 == 0 ? "all,all" : "all", seed % 4 == 0 ? "all,all" : "all",
                 settings);
    soft_set_faults((soft_faults_t){.seed = seed, .sever = 1 + (double)(seed % 3), .twice = 5});
    memset(is_seen, 0, sizeof(is_seen));
    for (unsigned rank = 0; rank < RANKS; rank++) {
        windows[rank].counter = 0;
        xyz_region_open(world.engines[rank], &regions[rank],
                        &(xyz_buffer_t){(char *)&windows[rank], sizeof(window_t), NULL, 0},
                        XYZ_ACCESS_REMOTE_READ | XYZ_ACCESS_REMOTE_WRITE,
                        seed % 2 == 0 ? world_peer(rank, rank == 0) : NULL);
    }
    for (size_t i = 0; i < OPERATIONS; i++) {
        unsigned from = next_random(&state) % RANKS;
        unsigned to = (from + 1 + next_random(&state) % (RANKS - 1)) % RANKS;
        adds[to] += start_operation(i, from, to, &state);
        for (uint64_t steps = next_random(&state) % 16; steps != 0; steps--) {
            step();
        }
    }
    while (unfinished != 0) {
        step();
    }
    settle();
    for (unsigned rank = 0; rank < RANKS; rank++) {
        assert_int_equal(windows[rank].counter, adds[rank]);
        assert_int_equal(memcmp(windows[rank].puts, zeros.puts, sizeof(zeros.puts)), 0);
        xyz_region_close(world.engines[rank], &regions[rank]);
    }
    unsigned severed = soft_counts(0).severed + soft_counts(1).severed;
    cluster_close(NULL);
    return severed;
}

static void run_seeds(const char *settings)
{
    uint64_t runs = seed_count();
    uint64_t severed = 0;
    for (uint64_t seed = first_seed(); seed < first_seed() + runs; seed++) {
        severed += run(settings, seed);
    }
    print_message("%lu runs, %lu connections broken\n", runs, severed);
    assert_true(severed > runs);
}

TEST(broken_srq_connections_lose_double_and_reorder_nothing)
{
    run_seeds("transports srq");
}

TEST(broken_rc_connections_lose_double_and_reorder_nothing)
{
    run_seeds("transports rc");
}

TEST(broken_xrc_connections_lose_double_and_reorder_nothing)
{
    run_seeds("transports xrc");
}

static void count_put(xyz_transfer_t *put, xyz_status_t status)
{
    (void)put;
    assert_int_equal(status, XYZ_OK);
    unfinished--;
}

static void put_and_wait(xyz_transfer_t put)
{
    unfinished = 1;
    for (xyz_transfer_start(&put); unfinished != 0;) {
        step();
    }
}

TEST(a_write_that_a_switch_has_held_back_does_not_land_on_newer_data)
{
    static const char *const lanes[] = {"transports srq", "transports xrc"};
    static char bytes[2][XYZ_MIB];
    for (size_t lane = 0; lane < XYZ_COUNT(lanes); lane++) {
        xyz_region_t region;
        cluster_open("01", "all,all", "all,all", lanes[lane]);
        exchange(10);
        xyz_region_open(world.engines[1], &region,
                        &(xyz_buffer_t){.base = bytes[1], .length = XYZ_MIB},
                        XYZ_ACCESS_REMOTE_READ | XYZ_ACCESS_REMOTE_WRITE, NULL);
        xyz_transfer_t put = {.peer = world_peer(0, 1),
                              .local = xyz_plain(bytes[0], XYZ_MIB),
                              .remote = region.handle,
                              .length = XYZ_MIB,
                              .finished = count_put,
                              .is_put = true};
        fill(bytes[0], XYZ_MIB, 1);
        while (soft_counts(0).bytes[1] < XYZ_MIB) {
            put_and_wait(put);
        }
        soft_set_faults((soft_faults_t){.hold_write = 2});
        put_and_wait(put);
        fill(bytes[1], XYZ_MIB, 2);
        assert_true(soft_release_write());
        verify(bytes[1], XYZ_MIB, 2);
        xyz_region_close(world.engines[1], &region);
        cluster_close(NULL);
    }
}
