/* libFuzzer's way into each parser; FUZZ_TARGET names one. Ending the job with a message is a right
 * answer to bad input. Touching the wrong memory, or hanging, is not. */
#include "engine/transport/shm/state.h"
#include "tests/soft/control.h"
#include "tests/unit/world.h"

#include <sched.h>
#include <stdlib.h>

#define POLLS 300
#define LONG 40000

static const uint8_t *input;
static size_t input_length;
static _Atomic size_t used; /* the service threads take input too */

static uint8_t next_byte(void)
{
    size_t at = used++;
    return at < input_length ? input[at] : 0;
}

static void damage(void *bytes, size_t length)
{
    for (size_t i = 0; i < xyz_min(length, 160); i++) {
        ((uint8_t *)bytes)[i] ^= next_byte();
    }
}

/* What is accepted means the same with quotes, spaces and a carriage return around it. */
static void parameters(void)
{
    static xyz_config_t configs[2];
    char text[XYZ_TEXT_MAX + 64];
    char untidy[sizeof(text) + 8];
    const xyz_parameter_t *parameter = &xyz_parameters[next_byte() % XYZ_PARAMETERS];
    for (size_t i = 0; i < sizeof(text); i++) {
        text[i] = (char)(i + 1 < sizeof(text) ? next_byte() : 0);
    }
    memset(configs, 0, sizeof(configs));
    size_t length = (size_t)snprintf(untidy, sizeof(untidy), " \"%s\" \r", text);
    if (xyz_config_set(&configs[0], parameter, text) && length < XYZ_TEXT_MAX &&
        (!xyz_config_set(&configs[1], parameter, untidy) ||
         memcmp((char *)&configs[0], (char *)&configs[1], sizeof(configs[0])) != 0)) {
        abort();
    }
}

static void ignore(xyz_done_t *done)
{
    (void)done;
}

/* A short and a long message each way, so that there are ids and receives to aim at. */
static void start_traffic(void)
{
    static xyz_send_t sends[4];
    static xyz_receive_t receives[4];
    static char *buffers[8]; /* apart, so that an overrun is seen */
    for (unsigned i = 0; i < 8; i++) {
        buffers[i] = buffers[i] != NULL ? buffers[i] : calloc(LONG, 1);
    }
    for (unsigned i = 0; i < 4; i++) {
        xyz_envelope_t envelope = xyz_envelope(0, 0, 0);
        sends[i] = (xyz_send_t){.done.run = ignore,
                                .envelope = envelope,
                                .buffer = {buffers[i], i < 2 ? 20 : LONG, NULL, 0}};
        receives[i] =
            (xyz_receive_t){.done.run = ignore, .buffer = {buffers[4 + i], LONG, NULL, 0}};
        xyz_tagged_receive(world.engines[1 - i % 2], &receives[i], envelope);
        xyz_tagged_send(world_peer(i % 2, 1 - i % 2), &sends[i]);
    }
}

static void poll_a_while(bool yields)
{
    for (int i = 0; i < (yields ? POLLS : 10); i++) {
        world_progress();
        if (yields) {
            sched_yield();
        }
    }
}

/* Whole messages of any kind. Both ranks are in one process, so neither may copy from the other. */
static void messages(void)
{
    static char window[64];
    static xyz_region_t region;
    world_open(2, "transports shm;single_copy off");
    start_traffic();
    xyz_region_open(world.engines[1], &region, &(xyz_buffer_t){window, sizeof(window), NULL, 0},
                    XYZ_ACCESS_REMOTE_READ | XYZ_ACCESS_REMOTE_WRITE, NULL);
    while (used < input_length) {
        uint8_t head[UINT8_MAX] = {0};
        unsigned kind = (XYZ_HOST_KINDS - 1) + next_byte() % (XYZ_KINDS - (XYZ_HOST_KINDS - 1) + 1);
        size_t length = next_byte() % 160;
        damage(head, length);
        xyz_lane_post(world_peer(0, 1), kind, head, length);
    }
    poll_a_while(false);
}

static void rings(void)
{
    world_open(2, "transports shm;single_copy off");
    start_traffic();
    for (size_t line = 0; line < 8; line++) {
        damage(xyz_ring_line(xyz_shm_of(world_peer(1, 0))->inbox.ring, line), XYZ_LINE);
    }
    poll_a_while(false);
}

static void open_two_nodes(void)
{
    static const char *const lanes[] = {"transports srq", "transports rc", "transports xrc",
                                        "transports ud"};
    const char *settings = lanes[next_byte() % XYZ_COUNT(lanes)];
    world.node_ranks = 1;
    for (unsigned rank = 0; rank < 2; rank++) {
        soft_set_cards(rank, "all:wr=32:srq=16");
        setenv("SOFT_NODE", rank == 0 ? "0" : "1", true);
        world_start(rank, rank == 0 ? "n0" : "n1", settings);
    }
}

/* Hellos, datagrams and packets on connections, as the software device delivers them. */
static void packets(void)
{
    open_two_nodes();
    soft_set_faults((soft_faults_t){.damage = damage});
    start_traffic();
    poll_a_while(true);
}

/* But for the part that names a process, which must stay our own. */
static void addresses(void)
{
    open_two_nodes();
    xyz_address_t *address = &world.addresses[1];
    xyz_shm_address_t shm = address->shm;
    for (size_t at = 0; at < sizeof(*address); at++) {
        ((uint8_t *)address)[at] ^= next_byte();
    }
    address->shm = shm;
    start_traffic();
    poll_a_while(true);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } targets[] = {{"parameters", parameters},
                   {"messages", messages},
                   {"rings", rings},
                   {"packets", packets},
                   {"addresses", addresses}};
    static jmp_buf catcher;
    const char *name = getenv("FUZZ_TARGET");
    size_t i = 0;
    while (name == NULL || strcmp(name, targets[i].name) != 0) {
        assert_true(++i < XYZ_COUNT(targets));
    }
    input = data;
    input_length = length;
    used = 0;
    world.folder = getenv("TMPDIR");
    world.catcher = &catcher;
    if (setjmp(catcher) == 0) {
        targets[i].run();
    }
    world_close(NULL);
    soft_set_faults((soft_faults_t){0});
    return 0;
}
