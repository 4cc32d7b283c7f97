/* More unexpected messages than are to be stored. */
#include "checks.h"

#include <sys/resource.h>
#include <unistd.h>

CHECK_ON_REQUEST(the_last_of_100000_sends_is_received_first)
{
    enum { MESSAGES = 100000, LENGTH = 1000 };
    char *data = allocate((size_t)MESSAGES * LENGTH);
    MPI_Request *requests = allocate(MESSAGES * sizeof(MPI_Request));
    for (int i = 0; i < MESSAGES; i++) {
        int tag = leads ? i : (i + MESSAGES - 1) % MESSAGES;
        char *message = data + (size_t)tag * LENGTH;
        if (leads) {
            fill(message, LENGTH, (uint64_t)tag);
            MPI_Isend(message, LENGTH, MPI_BYTE, partner, tag, WORLD, &requests[i]);
        } else {
            MPI_Recv(message, LENGTH, MPI_BYTE, partner, tag, WORLD, MPI_STATUS_IGNORE);
            VERIFY(message, LENGTH, (uint64_t)tag);
        }
    }
    MPI_Waitall(leads ? MESSAGES : 0, requests, MPI_STATUSES_IGNORE);
    free(requests);
    free(data);
}

/* Rank 1 stays inside MPI without receiving, which is when a store could grow for ever. */
CHECK_ON_REQUEST(a_flood_of_blocking_sends_waits_for_its_receiver)
{
    enum { MESSAGES = 5000, LENGTH = 20000 };
    static char data[LENGTH];
    int found;
    for (double start = MPI_Wtime(); rank == 1 && MPI_Wtime() < start + 0.5;) {
        MPI_Iprobe(0, 1, WORLD, &found, MPI_STATUS_IGNORE);
    }
    for (uint64_t i = 0; i < MESSAGES; i++) {
        if (rank != 1) {
            fill(data, LENGTH, i);
            MPI_Send(data, LENGTH, MPI_BYTE, 1, 0, WORLD);
        }
        for (int sender = 0; rank == 1 && sender < ranks; sender += sender == 0 ? 2 : 1) {
            MPI_Recv(data, LENGTH, MPI_BYTE, sender, 0, WORLD, MPI_STATUS_IGNORE);
            VERIFY(data, LENGTH, i);
        }
    }
}

static size_t peak_memory(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (size_t)usage.ru_maxrss * KIB;
}

/* For an unexpected_limit of 4 MiB. ob1 needs far more for a short message than its length. */
CHECK_ON_REQUEST(a_flood_of_short_sends_takes_little_from_a_rank_that_computes)
{
    enum { MESSAGES = 100000 };
    size_t before = peak_memory();
    if (!leads) {
        sleep(1);
    }
    for (int i = 0; i < MESSAGES; i++) {
        if (leads) {
            send_int(i, partner, 0, WORLD);
        } else {
            EXPECT(receive_int(partner, 0, WORLD) == i);
        }
    }
    EXPECT(leads || peak_memory() - before < 16 * MIB);
}

/* Unsafe by the letter of MPI, but it finishes wherever short sends are buffered. */
CHECK_ON_REQUEST(both_ranks_send_all_before_they_receive)
{
    long count = setting("CHECKS_REQUESTS");
    for (int i = 0; i < count; i++) {
        send_int(i, partner, 0, WORLD);
    }
    for (int i = 0; i < count; i++) {
        EXPECT(receive_int(partner, 0, WORLD) == i);
    }
}

/* Most are offered before the store grows, and so must be fetched into it. */
CHECK_ON_REQUEST(both_ranks_wait_for_all_sends_before_they_receive)
{
    enum { MESSAGES = 500, INTS = 4000 };
    static int out[MESSAGES][2 * INTS];
    int in[INTS];
    MPI_Request requests[MESSAGES];
    MPI_Datatype strided;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &strided);
    MPI_Type_commit(&strided);
    for (int i = 0; i < MESSAGES; i++) {
        fill(out[i], sizeof(out[i]), (uint64_t)i);
        MPI_Isend(out[i], i % 7 == 0 ? 0 : INTS - i, i % 2 != 0 ? strided : MPI_INT, partner, 0,
                  WORLD, &requests[i]);
    }
    MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Status status;
        int count;
        MPI_Recv(in, INTS, MPI_INT, partner, 0, WORLD, &status);
        MPI_Get_count(&status, MPI_INT, &count);
        EXPECT(count == (i % 7 == 0 ? 0 : INTS - i));
        for (int at = 0; at < count; at++) {
            EXPECT(in[at] == out[i][i % 2 != 0 ? 2 * at : at]);
        }
    }
    MPI_Type_free(&strided);
}
