/* Losing one peer and going on with the others; and what the log says on the way. */
#include "cluster.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): gcc has no header for it
size_t __sanitizer_get_current_allocated_bytes(void);

static const char *const lanes[] = {"transports srq;path_timeout 1", "transports rc;path_timeout 1",
                                    "transports xrc;path_timeout 1", "transports ud;path_timeout 1",
                                    "transports shm;path_timeout 1"};

static unsigned failed_operations;

static void count_atomic(xyz_done_t *done)
{
    failed_operations += done->status == XYZ_PEER_ENDED;
}

static void count_transfer(xyz_transfer_t *transfer, xyz_status_t status)
{
    (void)transfer;
    failed_operations += status == XYZ_PEER_ENDED;
}

TEST(a_lost_peers_operations_fail_and_the_others_go_on)
{
    static char bytes[3][XYZ_MIB];
    for (size_t lane = 0; lane < XYZ_COUNT(lanes); lane++) {
        bool is_shm = strstr(lanes[lane], "shm") != NULL;
        xyz_region_t region;
        xyz_atomic_t atomic = {.done.run = count_atomic};
        xyz_transfer_t transfers[2];
        cluster_open(is_shm ? "000" : "011", "all", "all", lanes[lane]);
        world.survives_peers = true;
        post_message(0, 2, 10);
        exchange(10);
        xyz_region_open(world.engines[1], &region,
                        &(xyz_buffer_t){.base = bytes[2], .length = XYZ_MIB},
                        XYZ_ACCESS_REMOTE_READ | XYZ_ACCESS_REMOTE_WRITE, NULL);
        region.handle.flags |= is_shm ? XYZ_HANDLE_PACKED : 0; /* or it is copied, being our own */
        xyz_peer_t *lost = world_peer(0, 1);
        world_kill(1);
        failed_operations = 0;
        for (size_t i = 0; i < XYZ_COUNT(transfers); i++) {
            transfers[i] = (xyz_transfer_t){.peer = lost,
                                            .local = xyz_plain(bytes[i], XYZ_MIB),
                                            .remote = region.handle,
                                            .length = XYZ_MIB,
                                            .finished = count_transfer,
                                            .is_put = i != 0};
            xyz_transfer_start(&transfers[i]);
        }
        xyz_atomic_start(lost, &atomic, (xyz_atomic_request_t){.width = 8});
        post_message(0, 1, XYZ_MIB);
        if (is_shm) { /* its segment says that it has finalized */
            xyz_peer_end(lost);
        }
        while (failed_operations != 3 || failures != 1) {
            step();
        }
        post_message(0, 1, 10);
        post_message(0, 2, XYZ_MIB);
        post_message(2, 0, 10);
        while (messages_pending(0) + messages_pending(2) != 0) {
            step();
        }
        assert_true(failures == 2 && lost->has_ended);
        finalize(0);
        cluster_close(NULL);
    }
}

static void assert_in_order(const char *text, const char *const *phrases)
{
    for (const char *at = text; *phrases != NULL; phrases++) {
        if ((at = strstr(at, *phrases)) == NULL) {
            fail_msg("no \"%s\" in its place in:\n%s", *phrases, text);
            return;
        }
    }
}

TEST(the_log_follows_an_endpoint_through_a_broken_connection)
{
    cluster_open("0", "cx3", "cx3", "verbose 5");
    cluster_start(1, 1, NULL);
    exchange(10);
    soft_set_faults((soft_faults_t){.seed = 1, .sever = 100});
    post_message(0, 1, 10);
    soft_set_faults((soft_faults_t){0});
    exchange(10);
    assert_in_order(world.log,
                    (const char *[]){"rail 0 is cx3_0:1", "rank 1 is reached by srq: the job's",
                                     "rank 1 is connected (srq on cx3_0:1)", "rank 1 is draining",
                                     "rank 1 is unconnected", "rank 1 is connected", NULL});
    assert_null(strstr(world.log, "rank 0 is"));
    assert_null(strstr(world.log, "probed"));
}

TEST(a_fatal_message_has_the_peers_latest_events_with_no_log)
{
    cluster_open("01", "cx3", "cx3", "path_timeout 1");
    exchange(10);
    world_kill(1);
    post_message(0, 1, 10);
    ASSERT_FAILS(settle(), "no reply");
    assert_in_order(world.history,
                    (const char *[]){"s ago: connected (srq", "has stopped answering", NULL});
    assert_string_equal(world.log, "");
}

static size_t heap_in_use(void)
{
    return __sanitizer_get_current_allocated_bytes();
}

/* All that stays of a peer is what keeps a late packet of its from being taken for a new one. */
TEST(a_thousand_engines_connect_and_leave)
{
    const unsigned visitors = 1000 / XYZ_COUNT(lanes);
    for (size_t lane = 0; lane < XYZ_COUNT(lanes); lane++) {
        bool is_shm = strstr(lanes[lane], "shm") != NULL;
        size_t heap = 0;
        unsigned pairs = 0;
        cluster_open("0", "all", "all", lanes[lane]);
        for (unsigned visitor = 0; visitor <= visitors + 10; visitor++) {
            world.is_spawned[1] = 1 + visitor;
            cluster_start(1, !is_shm, lanes[lane]);
            for (int i = 0; i < (is_shm ? 40 : 1); i++) {
                exchange(10);
            }
            finalize(1);
            if (visitor == 10 || visitor == visitors + 10) {
                pass_time(400);
                cluster_forget_messages();
            }
            heap = visitor == 10 ? heap_in_use() : heap;
            pairs = visitor == 10 ? soft_counts(0).live_pairs : pairs;
        }
        assert_int_equal(soft_counts(0).live_pairs, pairs);
        assert_in_range(heap_in_use() - heap, 0, visitors * (size_t)(lane == 2 ? 512 : 256));
        assert_true(counters(0)->shared_memory_bytes < 2 * XYZ_MIB);
        cluster_close(NULL);
    }
}
