/* Jobs whose links fail, whose ranks leave or hang, and that are watched. */
#include "checks.h"

#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define WINDOW 12

static void act(void)
{
    const char *action = getenv("CHECKS_ACTION");
    EXPECT(rank != 0 || action == NULL || system(action) == 0);
}

/* In the middle, with messages under way, rank 0 runs the shell command in CHECKS_ACTION. */
CHECK_ON_REQUEST(a_stream_outlasts_an_action)
{
    static const size_t lengths[] = {8, 700, 5000, 30000, 100000, MIB};
    char *out = allocate(WINDOW * MIB);
    char *in = map_fresh(NULL, WINDOW * MIB);
    for (size_t round = 0; round < 12; round++) {
        MPI_Request requests[2 * WINDOW];
        if (getenv("CHECKS_FRESH") != NULL) { /* so that no registration outlasts the round */
            map_fresh(in, WINDOW * MIB);
        }
        for (size_t i = 0; i < WINDOW; i++) {
            int length = (int)lengths[i % COUNT(lengths)];
            fill(out + i * MIB, (size_t)length, round * 100 + i * 2 + leads);
            MPI_Irecv(in + i * MIB, length, MPI_BYTE, partner, 0, WORLD, &requests[2 * i]);
            MPI_Isend(out + i * MIB, length, MPI_BYTE, partner, 0, WORLD, &requests[2 * i + 1]);
        }
        if (round == 6) {
            act();
        }
        MPI_Waitall(2 * WINDOW, requests, MPI_STATUSES_IGNORE);
        for (size_t i = 0; i < WINDOW; i++) {
            VERIFY(in + i * MIB, lengths[i % COUNT(lengths)], round * 100 + i * 2 + !leads);
        }
    }
    free(out);
    munmap(in, WINDOW * MIB);
}

/* Each rank sends 256 KiB three times to every rank of the job's other half. Then rank 0 runs
 * CHECKS_ACTION. */
CHECK_ON_REQUEST(all_exchange_large_messages)
{
    enum { LENGTH = 256 * KIB };
    char *out = allocate(LENGTH);
    char *in = allocate(LENGTH);
    int half = ranks / 2;
    for (int turn = 0; turn < 3 * half; turn++) {
        int other = leads ? half + (rank + turn) % half : (rank + 2 * half - turn % half) % half;
        fill(out, LENGTH, (uint64_t)turn * 100 + (uint64_t)rank);
        MPI_Sendrecv(out, LENGTH, MPI_BYTE, other, 0, in, LENGTH, MPI_BYTE, other, 0, WORLD,
                     MPI_STATUS_IGNORE);
        VERIFY(in, LENGTH, (uint64_t)turn * 100 + (uint64_t)other);
    }
    MPI_Barrier(WORLD);
    act();
    free(out);
    free(in);
}

/* The last rank leaves after one exchange. Its partner and the others go on for a while. */
CHECK_ON_REQUEST(one_rank_finalizes_early)
{
    bool goes_on = rank != ranks - 1 && partner != ranks - 1;
    exchange(100 * KIB, 1);
    for (uint64_t round = 0; goes_on && round < 100; round++) {
        exchange(round * 3 * KIB, round);
    }
    if (rank == 0) {
        puts("passed one_rank_finalizes_early");
    }
    MPI_Finalize();
    exit(0);
}

CHECK_ON_REQUEST(the_last_rank_is_killed)
{
    char *data = allocate(MIB);
    exchange(8, 1);
    if (rank == ranks - 1) {
        raise(SIGKILL);
    }
    MPI_Send(data, MIB, MPI_BYTE, ranks - 1, 0, WORLD);
    free(data);
    EXPECT(!"a send to a dead rank completes");
}

/* Rank 0 waits in MPI with a send outstanding, rank 1 sleeps outside it, and each gets SIGUSR1. */
CHECK_ON_REQUEST(two_ranks_hang_for_a_while)
{
    char *data = allocate(MIB);
    exchange(8, 1);
    if (rank == 0) {
        MPI_Request request;
        MPI_Isend(data, MIB, MPI_BYTE, 1, 0, WORLD, &request);
        raise(SIGUSR1);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        usleep(200000);
        raise(SIGUSR1);
        sleep(3);
        MPI_Recv(data, MIB, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    free(data);
}

CHECK_ON_REQUEST(a_rank_waits_for_a_late_one)
{
    for (uint64_t round = 0; round < 3; round++) {
        if (rank == 0) {
            usleep(100000);
        }
        exchange(8 << 8 * round, round);
    }
}

/* As under a debugger, while rank 0 only waits for it. */
CHECK_ON_REQUEST(a_stopped_rank_is_not_called_dead)
{
    exchange(8, 1);
    for (int i = 0, found; i < 200; i++) { /* until all is acknowledged */
        usleep(500);
        for (int poll = 0; poll < 100; poll++) {
            MPI_Iprobe(partner, 9, WORLD, &found, MPI_STATUS_IGNORE);
        }
    }
    if (rank == 1) {
        EXPECT(system("(sleep 4; kill -CONT $PPID) & kill -STOP $PPID") == 0);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 1, WORLD);
    } else {
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE);
    }
}

/* For three timeouts of 2 s, before its first message. */
CHECK_ON_REQUEST(a_late_rank_is_not_called_dead)
{
    if (rank == 1) {
        sleep(6);
    }
    exchange(MIB, 1);
}

static MPI_T_pvar_handle counter(MPI_T_pvar_session session, const char *name, int class)
{
    MPI_T_pvar_handle handle;
    int index;
    int count;
    EXPECT(MPI_T_pvar_get_index(name, class, &index) == MPI_SUCCESS);
    EXPECT(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count) == MPI_SUCCESS &&
           count == 1);
    return handle;
}

CHECK_ON_REQUEST(counters_can_be_read_by_mpi_t)
{
    MPI_T_pvar_session session;
    unsigned long long bytes;
    unsigned long long peers;
    int provided;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_handle sum = counter(session, getenv("CHECKS_SUM"), MPI_T_PVAR_CLASS_COUNTER);
    MPI_T_pvar_handle level = counter(session, getenv("CHECKS_LEVEL"), MPI_T_PVAR_CLASS_LEVEL);
    exchange(1000, 1);
    MPI_T_pvar_read(session, sum, &bytes);
    MPI_T_pvar_read(session, level, &peers);
    EXPECT(bytes > 1000 && bytes < 1100 && peers == 1);
    MPI_T_pvar_session_free(&session);
    MPI_T_finalize();
}

/* A further rail is called when RDMA first wants it, and a slow guest takes seconds to answer.
 * CHECKS_LEVEL names the counter of queue pairs. */
CHECK_ON_REQUEST(a_second_rail_connects)
{
    MPI_T_pvar_session session;
    unsigned long long count = 0;
    int provided;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_handle pairs = counter(session, getenv("CHECKS_LEVEL"), MPI_T_PVAR_CLASS_LEVEL);
    for (uint64_t round = 0; count < 2; round++) {
        EXPECT(round < 150);
        exchange(40 * KIB, round);
        usleep(200000);
        MPI_T_pvar_read(session, pairs, &count);
        MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_UNSIGNED_LONG_LONG, MPI_MIN, WORLD);
    }
    MPI_T_pvar_session_free(&session);
    MPI_T_finalize();
}

/*
 * For counting instructions: no call has to wait. The ranks take turns, since a call costs more or
 * less by what it finds. Rank 1 answers in the first half, and its messages cross in the second.
 */
CHECK_ON_REQUEST(sends_and_receives_that_never_wait)
{
    const int64_t rounds = 1500;
    for (int64_t round = 0, value; round < rounds; round++) {
        bool answers = rank == 1 && round < rounds / 2;
        if (rank == 1) {
            await_flag("turn", partner);
        }
        if (!answers) {
            MPI_Send(&round, 1, MPI_INT64_T, partner, 0, WORLD);
        }
        if (rank == 0) {
            raise_flag("turn", rank);
            await_flag("turn", partner);
        }
        MPI_Recv(&value, 1, MPI_INT64_T, partner, 0, WORLD, MPI_STATUS_IGNORE);
        EXPECT(value == round);
        if (answers) {
            MPI_Send(&round, 1, MPI_INT64_T, partner, 0, WORLD);
        }
        if (rank == 1) {
            raise_flag("turn", rank);
        }
    }
}

CHECK_ON_REQUEST(rank_0_plays_ping_pong_with_all)
{
    for (int round = 0; round < 600 * (ranks - 1); round++) {
        int other = 1 + round % (ranks - 1);
        if (rank == 0) {
            send_int(round, other, 0, WORLD);
            EXPECT(receive_int(other, 0, WORLD) == round);
        } else if (rank == other) {
            send_int(receive_int(0, 0, WORLD), 0, 0, WORLD);
        }
    }
}

CHECK_ON_REQUEST(one_way_stream)
{
    size_t length = (size_t)setting("CHECKS_LENGTH");
    char *data = allocate(length);
    for (uint64_t i = 0; i < 200; i++) {
        if (leads) {
            fill(data, length, i);
            MPI_Send(data, (int)length, MPI_BYTE, partner, 0, WORLD);
        } else {
            MPI_Recv(data, (int)length, MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
            VERIFY(data, length, i);
        }
    }
    free(data);
}
