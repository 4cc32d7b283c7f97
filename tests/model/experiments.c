/* model EXPERIMENT RAILS GBPS NUMBER: runs one on nodes with such ConnectX-7 ports, and prints its
 * nanoseconds. With no arguments, it prints the assumptions. `scripts/bench model` drives it. */
#include "model.h"
#include "tests/soft/control.h"

#include <math.h>
#include <stdlib.h>

#define WINDOW 64
#define ROUNDS 8
#define BUFFER (16 * XYZ_MIB)
#define CONNECTING_ROUNDS 8
#define CONNECTING_PAUSE 1e7
#define INCAST_BYTES 4096
#define BROADCAST_BYTES 64
#define WIDE_NODE 128

static size_t number;
static double result;

static void *allocate(size_t size)
{
    void *memory = calloc(1, size);
    if (memory == NULL) {
        abort();
    }
    return memory;
}

static void check(bool is_right)
{
    if (!is_right) {
        fputs("model: the job has not done what it should\n", stderr);
        _Exit(1);
    }
}

static void send_one(rank_t *rank, unsigned to, const void *data, size_t length)
{
    request_t request;
    start_send(rank, &request, to, data, length, true);
    wait_all(rank);
}

static void receive_one(rank_t *rank, unsigned from, void *data, size_t length)
{
    request_t request;
    start_receive(rank, &request, from, data, length);
    wait_all(rank);
}

static void ping_pong(rank_t *rank, char *buffer, size_t length)
{
    for (unsigned sender = 0; sender < 2; sender++) {
        if (rank->number == sender) {
            send_one(rank, 1 - sender, buffer, length);
        } else {
            receive_one(rank, sender, buffer + BUFFER / 2, length);
        }
    }
}

/* Half a ping-pong of `number` bytes. */
static void latency(rank_t *rank)
{
    char *buffer = allocate(BUFFER);
    for (int round = 0; round < CONNECTING_ROUNDS; round++) {
        ping_pong(rank, buffer, number);
        pause_for(rank, CONNECTING_PAUSE);
    }
    ping_pong(rank, buffer, number);
    double start = now();
    for (int round = 0; round < ROUNDS; round++) {
        ping_pong(rank, buffer, number);
    }
    result = rank->number == 0 ? (now() - start) / ROUNDS / 2 : result;
    free(buffer);
}

/* Every other rank sends a window to rank 0, which answers each once it has them all. */
static void send_windows(rank_t *rank, char *buffer, size_t length, unsigned window)
{
    request_t *requests = allocate((size_t)window * ranks * sizeof(*requests));
    size_t places = BUFFER / length;
    for (unsigned i = 0; rank->number != 0 && i < window; i++) {
        buffer[(i % places + 1) * length - 1] = 1;
        start_send(rank, &requests[i], 0, buffer + i % places * length, length, false);
    }
    for (unsigned i = 0; rank->number == 0 && i < window * (ranks - 1); i++) {
        buffer[(i % places + 1) * length - 1] = 0;
        start_receive(rank, &requests[i], 1 + i % (ranks - 1), buffer + i % places * length,
                      length);
    }
    wait_all(rank);
    for (unsigned i = 0; i < window; i++) {
        check(buffer[(i % places + 1) * length - 1] == 1);
    }
    for (unsigned to = 1; rank->number == 0 && to < ranks; to++) {
        send_one(rank, to, NULL, 0);
    }
    if (rank->number != 0) {
        receive_one(rank, 0, NULL, 0);
    }
    free(requests);
}

static void stream_of(rank_t *rank, size_t length)
{
    char *buffer = allocate(BUFFER);
    for (int round = 0; round < CONNECTING_ROUNDS; round++) {
        send_windows(rank, buffer, length, length > XYZ_MIB / 8 ? 4 : WINDOW);
        pause_for(rank, CONNECTING_PAUSE);
    }
    send_windows(rank, buffer, length, WINDOW);
    double start = now();
    for (int round = 0; round < ROUNDS; round++) {
        send_windows(rank, buffer, length, WINDOW);
    }
    result = rank->number == 0 ? (now() - start) / ROUNDS / WINDOW / (ranks - 1) : result;
    free(buffer);
}

/* The time per message of `number` bytes. */
static void stream(rank_t *rank)
{
    stream_of(rank, number);
}

/* The same from `number` senders. */
static void incast(rank_t *rank)
{
    stream_of(rank, INCAST_BYTES);
}

/* The first one of `number` wide nodes. What stays on a node is not modelled. */
static void all_to_all(rank_t *rank)
{
    request_t *requests = allocate(2 * (size_t)ranks * sizeof(*requests));
    uint64_t *words = allocate(ranks * sizeof(*words));
    uint64_t own = rank->number;
    double start = now();
    for (unsigned i = 1; i < ranks; i++) {
        unsigned other = (rank->number + i) % ranks;
        if (other / WIDE_NODE != rank->number / WIDE_NODE) {
            start_receive(rank, &requests[ranks + other], other, &words[other], sizeof(own));
            start_send(rank, &requests[other], other, &own, sizeof(own), false);
        }
    }
    wait_all(rank);
    result = fmax(result, now() - start);
    for (unsigned other = 0; other < ranks; other++) {
        check(other / WIDE_NODE == rank->number / WIDE_NODE || words[other] == other);
    }
    free(requests);
    free(words);
}

static void pass_down_tree(rank_t *rank, char *buffer)
{
    unsigned step = 1;
    while (step < ranks && (rank->number & step) == 0) {
        step *= 2;
    }
    if (rank->number != 0) {
        receive_one(rank, rank->number - step, buffer, BROADCAST_BYTES);
    }
    while ((step /= 2) != 0) {
        if (rank->number + step < ranks) {
            send_one(rank, rank->number + step, buffer, BROADCAST_BYTES);
        }
    }
}

static void multicast_once(rank_t *rank, xyz_channel_t *channel, char *buffer)
{
    if (rank->number == 0) {
        xyz_channel_send(channel, buffer, BROADCAST_BYTES);
    }
    while (rank->number != 0 &&
           !xyz_channel_receive(channel, xyz_name(1, 0), buffer, BROADCAST_BYTES)) {
        progress(rank);
    }
}

/* Until the last of `number` nodes has a short broadcast. With a channel, the root's port must have
 * sent it once, and nothing else. */
static void broadcast_by(rank_t *rank, xyz_channel_t *channel)
{
    char buffer[BROADCAST_BYTES];
    for (int round = 0; round <= CONNECTING_ROUNDS; round++) {
        pause_for(rank, CONNECTING_PAUSE);
        meet(rank);
        soft_counts_t before = soft_counts(0);
        double start = now();
        memset(buffer, rank->number == 0 ? round : -1, sizeof(buffer));
        channel != NULL ? multicast_once(rank, channel, buffer) : pass_down_tree(rank, buffer);
        check(buffer[sizeof(buffer) - 1] == round);
        result = round == CONNECTING_ROUNDS ? fmax(result, now() - start) : 0;
        meet(rank);
        soft_counts_t after = soft_counts(0);
        check(channel == NULL ||
              (after.multicast_packets == before.multicast_packets + 1 &&
               after.datagram_bytes - before.datagram_bytes < 2 * sizeof(buffer) &&
               after.bytes[0] == before.bytes[0]));
    }
}

static void multicast(rank_t *rank)
{
    const char *fault;
    xyz_channel_t *channel = xyz_channel_open(rank->engine, 1, ranks, &fault);
    check(channel != NULL);
    broadcast_by(rank, channel);
}

static void tree(rank_t *rank)
{
    broadcast_by(rank, NULL);
}

static bool run(const char *name, const char *cards)
{
    bool is_size = number <= BUFFER / 2;
    if (strcmp(name, "latency") == 0 && is_size) {
        run_job(2, 1, cards, latency);
    } else if (strcmp(name, "stream") == 0 && is_size) {
        run_job(2, 1, cards, stream);
    } else if (strcmp(name, "incast") == 0 && number < RANKS_MAX) {
        run_job((unsigned)number + 1, 1, cards, incast);
    } else if (strcmp(name, "alltoall") == 0 && number <= RANKS_MAX / WIDE_NODE) {
        run_job((unsigned)number, WIDE_NODE, cards, all_to_all);
    } else if ((strcmp(name, "multicast") == 0 || strcmp(name, "tree") == 0) &&
               number <= RANKS_MAX) {
        run_job((unsigned)number, 1, cards, name[0] == 'm' ? multicast : tree);
    }
    return ranks != 0;
}

int main(int argc, char **argv)
{
    char cards[256] = "";
    if (argc != 5) {
#define PRINT(name, value, meaning) printf("%8d %s\n", value, meaning);
        ASSUMPTIONS(PRINT)
        return argc != 1;
    }
    unsigned long gbps = strtoul(argv[3], NULL, 10);
    for (size_t rail = 0; rail < xyz_min(strtoul(argv[2], NULL, 10), XYZ_RAILS); rail++) {
        sprintf(cards + strlen(cards), "%scx7:net=0:firmware=%d:speed=%d:width=%d",
                rail != 0 ? "," : "", COMMAND,
                gbps > 200   ? 128
                : gbps > 100 ? 64
                : gbps == 56 ? 16
                             : 32,
                gbps <= 25   ? 1
                : gbps <= 50 ? 2
                             : 4);
    }
    number = strtoul(argv[4], NULL, 10);
    if (number == 0 || cards[0] == '\0' || !run(argv[1], cards)) {
        fputs("model: there is no such experiment.\n", stderr);
        return 2;
    }
    printf("%.1f\n", result);
    return 0;
}
