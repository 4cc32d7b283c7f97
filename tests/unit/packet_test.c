/* What an engine does with a peer's bad messages and addresses. */
#include "world.h"

#include "engine/core/copy.h"
#include "engine/transport/shm/state.h"

#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define TEST(name) cmocka_unit_test_teardown(name, world_close)

/* Rank 1 has opened 64 bytes for reading; their id is this. */
#define REGION ((uint64_t)1 << 32)

static void bad_messages_end_the_job_with_their_cause(void **unused)
{
    static const struct {
        unsigned kind;
        size_t words;
        uint64_t head[8];
        const char *cause;
    } cases[] = {
        {XYZ_KINDS, 0, {0}, "unknown kind"},
        {7, 0, {0}, "does not use"},
        {XYZ_KIND_COPY_GET, 3, {0}, "too short"},
        {XYZ_KIND_COPY_GET, 4, {0, REGION + 1, 0, 8}, "unknown or no longer valid"},
        {XYZ_KIND_COPY_GET, 4, {0, 2 * REGION, 0, 8}, "unknown or no longer valid"},
        {XYZ_KIND_COPY_GET, 4, {0, REGION, 60, 65}, "outside the memory"},
        {XYZ_KIND_COPY_GET, 4, {0, REGION, 8, 4}, "outside the memory"},
        {XYZ_KIND_COPY_PUT_DATA, 5, {0, REGION, 0, 8}, "outside the memory"},
        {XYZ_KIND_COPY_GET_DATA, 2, {REGION}, "unknown or no longer valid"},
        {XYZ_KIND_ATOMIC, 6, {0, REGION, 0, 0, 0, (uint64_t)8 << 32}, "outside the memory"},
        {XYZ_KIND_RING_OPEN, 1, {99}, "ring"},
        {XYZ_KIND_PAYLOAD, 2, {UINT16_MAX, (uint64_t)8 << 32}, "outside its segment"},
        {XYZ_KIND_PAYLOAD, 2, {0, (uint64_t)8 << 32 | 8 * XYZ_MIB}, "outside its segment"},
        {XYZ_KIND_CMA_HELP, 6, {REGION, 0, 8, 0, 8, (uint64_t)99 << 32}, "does not exist"},
        {XYZ_KIND_EAGER, 2, {0, (uint64_t)1 << 60}, "too long"},
        {XYZ_KIND_EAGER, 4, {0, (uint64_t)8 << 32}, "past its message's end"},
        {XYZ_KIND_EAGER, 2, {UINT32_MAX, 0}, "wildcard"},
        {XYZ_KIND_EAGER_MORE, 1, {0}, "of no message"},
        {XYZ_KIND_FIN, 1, {REGION}, "unknown or no longer valid"},
    };
    for (volatile size_t i = 0; i < XYZ_COUNT(cases); i++) {
        uint64_t memory[8];
        xyz_region_t region;
        world_open(2, NULL);
        xyz_region_open(world.engines[1], &region,
                        &(xyz_buffer_t){(char *)memory, sizeof(memory), NULL, 0},
                        XYZ_ACCESS_REMOTE_READ, NULL);
        assert_int_equal(region.handle.id, REGION);
        world_peer(1, 0); /* which maps the segment that payloads are in */
        xyz_lane_post(world_peer(0, 1), cases[i].kind, cases[i].head, 8 * cases[i].words);
        ASSERT_FAILS(world_progress(), cases[i].cause);
        assert_non_null(strstr(world.failure, "bad packet|1|here|0|here|"));
        world_close(unused);
    }
}

static void a_transfer_past_a_region_is_refused_before_it_starts(void **unused)
{
    (void)unused;
    world_open(2, NULL);
    xyz_transfer_t transfer = {
        .peer = world_peer(0, 1), .remote.length = 64, .offset = -8, .length = 16};
    ASSERT_FAILS(xyz_transfer_start(&transfer), "out of bounds");
}

static void a_peer_that_cannot_be_reached_is_explained(void **unused)
{
    (void)unused;
    world_open(4, NULL);
    world.addresses[1].wire_version++;
    memcpy(world.addresses[1].release, (uint8_t[]){3, 14, 15}, 3);
    world.addresses[2].node++;
    world.addresses[3].shm.secret++;
    ASSERT_FAILS(xyz_peer_require(world.engines[0], xyz_name(1, 1)),
                 "xyz 3.14.15 with wire version");
    ASSERT_FAILS(xyz_peer_require(world.engines[0], xyz_name(1, 2)), "different nodes");
    ASSERT_FAILS(xyz_peer_require(world.engines[0], xyz_name(1, 3)), "containers|0|here|3|here");
    ASSERT_FAILS(xyz_peer_require(world.engines[0], xyz_name(1, 9)), "xyz is not running");
}

static void the_fd_server_opens_only_to_the_secret(void **unused)
{
    (void)unused;
    world_open(1, NULL);
    xyz_shm_address_t address = world.engines[0]->address.shm;
    assert_int_equal(close(xyz_fd_server_ask(&address, NULL)), 0);
    address.secret++;
    assert_int_equal(xyz_fd_server_ask(&address, NULL), -1);
}

static void the_fd_server_outlasts_a_lack_of_descriptors(void **unused)
{
    (void)unused;
    struct rlimit usual;
    struct sockaddr_un name;
    socklen_t length = sizeof(name);
    world_open(1, NULL);
    const xyz_fd_server_t *server = &xyz_shm_of(world_peer(0, 0))->fd_server;
    int caller = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    getsockname(server->sockets[XYZ_FD_SERVER_ABSTRACT].fd, (struct sockaddr *)&name, &length);
    getrlimit(RLIMIT_NOFILE, &usual);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, usual.rlim_max});
    assert_int_equal(connect(caller, (struct sockaddr *)&name, length), 0);
    close(caller);
    usleep(50000);
    setrlimit(RLIMIT_NOFILE, &usual);
    assert_int_equal(close(xyz_fd_server_ask(&world.engines[0]->address.shm, NULL)), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(bad_messages_end_the_job_with_their_cause),
        TEST(a_transfer_past_a_region_is_refused_before_it_starts),
        TEST(a_peer_that_cannot_be_reached_is_explained),
        TEST(the_fd_server_opens_only_to_the_secret),
        TEST(the_fd_server_outlasts_a_lack_of_descriptors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
