/* Point-to-point messages of plain memory. */
#include "checks.h"

#include <stdio.h>
#include <unistd.h>

#define GROUP "messages"

CHECK(sizes_around_every_limit_arrive_whole)
{
    static const size_t limits[] = {
        96,           220,      256,      512,           2 * KIB,  4 * KIB,   8 * KIB,
        8 * KIB + 96, 16 * KIB, 32 * KIB, 32 * KIB + 72, 64 * KIB, 256 * KIB, MIB};
    for (size_t length = 0; length < 130; length++) {
        exchange(length, length);
    }
    for (size_t i = 0; i < COUNT(limits); i++) {
        for (size_t length = limits[i] - 1; length <= limits[i] + 1; length++) {
            exchange(length, length);
        }
    }
    exchange(5 * MIB + 3, 1);
}

CHECK(a_seeded_flood_keeps_its_order)
{
    enum { WINDOW = 100 };
    for (uint64_t round = 0; round < 3 * (uint64_t)repeats; round++) {
        MPI_Request requests[WINDOW];
        char *out[WINDOW];
        char *in = allocate(256 * KIB);
        uint64_t mine = (round * 1000 + (uint64_t)rank) << 16;
        uint64_t theirs = (round * 1000 + (uint64_t)previous) << 16;
        for (int i = 0; i < WINDOW; i++) {
            size_t length = random_size(&mine, 18);
            out[i] = allocate(length);
            fill(out[i], length, mine);
            MPI_Isend(out[i], (int)length, MPI_BYTE, next, i, WORLD, &requests[i]);
        }
        for (int i = 0; i < WINDOW; i++) {
            size_t length = random_size(&theirs, 18);
            MPI_Status status;
            int count;
            MPI_Recv(in, 256 * KIB, MPI_BYTE, previous, MPI_ANY_TAG, WORLD, &status);
            MPI_Get_count(&status, MPI_BYTE, &count);
            EXPECT(status.MPI_TAG == i && (size_t)count == length);
            VERIFY(in, length, theirs);
        }
        MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < WINDOW; i++) {
            free(out[i]);
        }
        free(in);
    }
}

/* Bursts of short messages, turn about: what a request-and-reply shortcut could reorder. */
CHECK(short_bursts_in_both_directions_keep_their_order)
{
    uint64_t state = 7;
    char data[128];
    for (int turn = 0; partner != rank && turn < 400 * repeats; turn++) {
        for (uint64_t left = next_random(&state) % 4; left != UINT64_MAX; left--) {
            size_t length = random_size(&state, 7);
            if (leads == (turn % 2 == 0)) {
                fill(data, length, state);
                MPI_Send(data, (int)length, MPI_BYTE, partner, 0, WORLD);
            } else {
                MPI_Recv(data, (int)length, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
                VERIFY(data, length, state);
            }
        }
    }
}

typedef int (*start_t)(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
static const size_t mode_sizes[] = {0, 8, 3000, 20000, 300000};

CHECK(every_send_mode_delivers)
{
    static const start_t modes[] = {MPI_Isend, MPI_Issend, MPI_Irsend, MPI_Ibsend};
    char *out = allocate(MIB);
    char *in = allocate(MIB);
    attach_buffer();
    for (size_t trial = 0; trial < COUNT(modes) * COUNT(mode_sizes); trial++) {
        size_t length = mode_sizes[trial % COUNT(mode_sizes)];
        MPI_Request requests[2];
        fill(out, length, trial + (size_t)rank);
        MPI_Irecv(in, (int)length, MPI_BYTE, previous, 1, WORLD, &requests[0]);
        MPI_Barrier(WORLD);
        modes[trial / COUNT(mode_sizes)](out, (int)length, MPI_BYTE, next, 1, WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        VERIFY(in, length, trial + (size_t)previous);
    }
    detach_buffer();
    free(out);
    free(in);
}

static void check_persistent(start_t mode)
{
    char *out = allocate(MIB);
    char *in = allocate(MIB);
    for (size_t trial = 0; trial < COUNT(mode_sizes); trial++) {
        size_t length = mode_sizes[trial];
        MPI_Request requests[2];
        MPI_Recv_init(in, (int)length / 4, MPI_INT, previous, 1, WORLD, &requests[0]);
        mode(out, (int)length / 4, MPI_INT, next, 1, WORLD, &requests[1]);
        for (size_t round = 0; round < 3; round++) {
            fill(out, length, trial + round + (size_t)rank);
            MPI_Start(&requests[0]);
            MPI_Barrier(WORLD);
            MPI_Start(&requests[1]);
            MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
            VERIFY(in, length, trial + round + (size_t)previous);
        }
        MPI_Request_free(&requests[0]);
        MPI_Request_free(&requests[1]);
    }
    free(out);
    free(in);
}

CHECK(persistent_requests_send_the_current_contents)
{
    check_persistent(MPI_Send_init);
    check_persistent(MPI_Ssend_init);
    check_persistent(MPI_Rsend_init);
}

CHECK(a_persistent_buffered_send_sends_the_current_contents)
{
    attach_buffer();
    check_persistent(MPI_Bsend_init);
    detach_buffer();
}

CHECK(a_buffered_request_restarts_before_its_message_is_received)
{
    enum { INTS = 50000, ROUNDS = 3 };
    int *data = allocate(INTS * sizeof(int));
    MPI_Request request;
    attach_buffer();
    MPI_Bsend_init(data, INTS, MPI_INT, next, 2, WORLD, &request);
    for (size_t round = 0; round < ROUNDS; round++) {
        fill(data, INTS * sizeof(int), round + (size_t)rank);
        MPI_Start(&request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    for (size_t round = 0; round < ROUNDS; round++) {
        MPI_Recv(data, INTS, MPI_INT, previous, 2, WORLD, MPI_STATUS_IGNORE);
        VERIFY(data, INTS * sizeof(int), round + (size_t)previous);
    }
    MPI_Request_free(&request);
    detach_buffer();
    free(data);
}

CHECK(a_synchronous_send_waits_for_its_receive)
{
    int out = rank;
    int in;
    int done;
    MPI_Request request;
    MPI_Issend(&out, 1, MPI_INT, next, 3, WORLD, &request);
    MPI_Probe(previous, 3, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    EXPECT(!done);
    MPI_Barrier(WORLD);
    MPI_Recv(&in, 1, MPI_INT, previous, 3, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(in == previous);
}

CHECK(a_rank_reaches_itself)
{
    int other = partner;
    partner = rank;
    for (size_t i = 0; i < COUNT(mode_sizes); i++) {
        exchange(mode_sizes[i], i);
    }
    partner = other;
}

CHECK(a_slow_receiver_holds_back_many_senders)
{
    enum { EACH = 400, LENGTH = 3000 };
    char data[LENGTH];
    int *seen = allocate((size_t)ranks * sizeof(int));
    for (int i = 0; rank != 0 && i < EACH; i++) {
        fill(data, LENGTH, (uint64_t)rank * EACH + (uint64_t)i);
        MPI_Send(data, LENGTH, MPI_BYTE, 0, 4, WORLD);
    }
    if (rank == 0) {
        usleep(300000);
    }
    for (int i = 0; rank == 0 && i < EACH * (ranks - 1); i++) {
        MPI_Status status;
        MPI_Recv(data, LENGTH, MPI_BYTE, MPI_ANY_SOURCE, 4, WORLD, &status);
        VERIFY(data, LENGTH,
               (uint64_t)status.MPI_SOURCE * EACH + (uint64_t)seen[status.MPI_SOURCE]++);
    }
    free(seen);
}

CHECK(all_reach_all)
{
    for (size_t length = 4; length < 200 * KIB; length *= 14) {
        char *out = allocate(length * (size_t)ranks);
        char *in = allocate(length * (size_t)ranks);
        for (size_t to = 0; to < (size_t)ranks; to++) {
            fill(out + to * length, length, (size_t)rank * 1000 + to);
        }
        MPI_Alltoall(out, (int)length, MPI_BYTE, in, (int)length, MPI_BYTE, WORLD);
        for (size_t from = 0; from < (size_t)ranks; from++) {
            VERIFY(in + from * length, length, from * 1000 + (size_t)rank);
        }
        free(out);
        free(in);
    }
}

CHECK_ON_REQUEST(all_greet_all)
{
    for (int step = 1; step < ranks; step++) {
        int from = (rank + ranks - step) % ranks;
        int heard;
        MPI_Sendrecv(&rank, 1, MPI_INT, (rank + step) % ranks, 0, &heard, 1, MPI_INT, from, 0,
                     WORLD, MPI_STATUS_IGNORE);
        EXPECT(heard == from);
    }
}

CHECK_ON_REQUEST(a_receive_finishes_while_the_sender_computes)
{
    char *data = allocate(8 * MIB);
    if (leads) {
        MPI_Request request;
        fill(data, 8 * MIB, 9);
        MPI_Isend(data, 8 * MIB, MPI_BYTE, partner, 6, WORLD, &request);
        await_flag("received", partner);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        MPI_Recv(data, 8 * MIB, MPI_BYTE, partner, 6, WORLD, MPI_STATUS_IGNORE);
        VERIFY(data, 8 * MIB, 9);
        raise_flag("received", rank);
    }
    free(data);
}

/* Enough large messages in one direction for an idle sender to get its turn at copying. */
CHECK_ON_REQUEST(a_receive_is_helped)
{
    char *data = allocate(16 * MIB);
    for (uint64_t round = 0; round < 20; round++) {
        if (leads) {
            fill(data, 16 * MIB, round);
            MPI_Send(data, 16 * MIB, MPI_BYTE, partner, 6, WORLD);
        } else {
            MPI_Recv(data, 16 * MIB, MPI_BYTE, partner, 6, WORLD, MPI_STATUS_IGNORE);
            VERIFY(data, 16 * MIB, round);
        }
    }
    free(data);
}

CHECK_ON_REQUEST(a_send_finishes_while_the_receiver_computes)
{
    int value = 42;
    if (leads) {
        MPI_Send(&value, 1, MPI_INT, partner, 6, WORLD);
        raise_flag("sent", rank);
    } else {
        await_flag("sent", partner);
        sleep(4); /* several times the path_timeout that this is run with */
        value = 0;
        MPI_Recv(&value, 1, MPI_INT, partner, 6, WORLD, MPI_STATUS_IGNORE);
        EXPECT(value == 42);
    }
}

/* Rank 0 sends what all others but the last will take only after the last has been served. */
CHECK_ON_REQUEST(computing_ranks_do_not_block_the_others)
{
    enum { EACH = 15, LENGTH = 8000 };
    static char data[32 * KIB];
    MPI_Request *requests = allocate(sizeof(MPI_Request) * EACH * (size_t)ranks);
    int count = 0;
    if (rank == 0) {
        for (int i = EACH; i < EACH * (ranks - 1); i++) {
            MPI_Isend(data, LENGTH, MPI_BYTE, i / EACH, 0, WORLD, &requests[count++]);
        }
        MPI_Recv(NULL, 0, MPI_BYTE, ranks - 1, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Send(data, sizeof(data), MPI_BYTE, ranks - 1, 0, WORLD);
        MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    } else if (rank == ranks - 1) {
        sleep(2);
        MPI_Sendrecv(NULL, 0, MPI_BYTE, 0, 0, data, sizeof(data), MPI_BYTE, 0, 0, WORLD,
                     MPI_STATUS_IGNORE);
        for (int other = 1; other < rank; other++) {
            raise_flag("served", other);
        }
    } else {
        await_flag("served", rank);
        for (int i = 0; i < EACH; i++) {
            MPI_Recv(data, LENGTH, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        }
    }
    free(requests);
}

CHECK_ON_REQUEST(one_exchange)
{
    exchange(MIB, 1);
}

CHECK_ON_REQUEST(an_exchange_of_64_mib)
{
    exchange(64 * MIB, 2);
}

CHECK_ON_REQUEST(two_thousand_round_trips)
{
    for (uint64_t trip = 0; trip < 2000; trip++) {
        uint64_t value = trip;
        if (leads) {
            MPI_Send(&value, 8, MPI_BYTE, partner, 0, WORLD);
        }
        MPI_Recv(&value, 8, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
        EXPECT(value++ == trip + leads);
        if (!leads) {
            MPI_Send(&value, 8, MPI_BYTE, partner, 0, WORLD);
        }
    }
}

CHECK_ON_REQUEST(a_message_over_4_gib)
{
    const int words = (int)(512 * MIB + 1000);
    size_t length = (size_t)words * sizeof(uint64_t);
    char *data = map_fresh(NULL, length);
    if (leads) {
        fill(data, length, 3);
        MPI_Send(data, words, MPI_UINT64_T, partner, 0, WORLD);
    } else {
        MPI_Recv(data, words, MPI_UINT64_T, partner, 0, WORLD, MPI_STATUS_IGNORE);
        VERIFY(data, length, 3);
    }
}

CHECK_ON_REQUEST(exchanges_until_killed)
{
    exchange(MIB, 0);
    printf("running %d\n", getpid());
    fflush(stdout);
    for (uint64_t round = 0;; round++) {
        exchange(round % 2 != 0 ? 100 : MIB, round);
    }
}
