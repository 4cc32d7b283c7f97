/* MPI_Cancel. */
#include "checks.h"

#define GROUP "matching"

static bool cancel(MPI_Request *request)
{
    MPI_Status status;
    int cancelled;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    return cancelled;
}

CHECK(a_cancelled_receive_takes_nothing)
{
    int value = -1;
    MPI_Request request;
    MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 30, WORLD, &request);
    EXPECT(cancel(&request));
    MPI_Barrier(WORLD);
    send_int(1, next, 30, WORLD);
    EXPECT(receive_int(previous, 30, WORLD) == 1 && value == -1);

    MPI_Irecv(&value, 1, MPI_INT, previous, 31, WORLD, &request);
    send_int(2, next, 31, WORLD);
    send_int(3, next, 32, WORLD);
    receive_int(previous, 32, WORLD);
    EXPECT(!cancel(&request) && value == 2);
}

/* ob1 cannot cancel a send. */
CHECK_IN("strict", a_cancelled_send_is_never_received)
{
    char *data = allocate(MIB);
    for (size_t length = 4; length <= MIB; length *= 8) {
        MPI_Request request;
        int found;
        MPI_Issend(data, (int)length, MPI_BYTE, next, 60, WORLD, &request);
        EXPECT(cancel(&request));
        MPI_Barrier(WORLD);
        MPI_Iprobe(previous, 60, WORLD, &found, MPI_STATUS_IGNORE);
        EXPECT(!found);
        MPI_Barrier(WORLD);
    }
    free(data);
}

static bool is_cancelled_at_once(MPI_Request *request)
{
    MPI_Status status;
    int done;
    int cancelled = false;
    MPI_Cancel(request);
    MPI_Request_get_status(*request, &done, &status);
    if (done) {
        MPI_Test_cancelled(&status, &cancelled);
    }
    return cancelled;
}

CHECK_IN("strict", a_cancel_within_a_rank_is_settled_at_once)
{
    char *data = allocate(2 * MIB);
    for (size_t trial = 0; trial < 12; trial++) {
        int length = (int[]){4, 30000, MIB}[trial % 3];
        bool has_arrived = trial / 3 % 2 != 0;
        bool is_matched = trial >= 6;
        MPI_Request requests[2];
        MPI_Message message;
        int found;
        fill(data, MIB, trial);
        MPI_Issend(data, length, MPI_BYTE, 0, 1, MPI_COMM_SELF, &requests[0]);
        if (has_arrived) {
            MPI_Probe(0, 1, MPI_COMM_SELF, MPI_STATUS_IGNORE);
        }
        if (is_matched) {
            MPI_Mprobe(0, 1, MPI_COMM_SELF, &message, MPI_STATUS_IGNORE);
        }
        EXPECT(is_cancelled_at_once(&requests[0]) == !is_matched);
        if (is_matched) {
            MPI_Mrecv(data + MIB, length, MPI_BYTE, &message, MPI_STATUS_IGNORE);
            VERIFY(data + MIB, (size_t)length, trial);
        }
        MPI_Iprobe(0, 1, MPI_COMM_SELF, &found, MPI_STATUS_IGNORE);
        EXPECT(!found);
        MPI_Irecv(data + MIB, length, MPI_BYTE, 0, 1, MPI_COMM_SELF, &requests[1]);
        EXPECT(is_cancelled_at_once(&requests[1]));
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    free(data);
}

/* CHECKS_REQUESTS sends, in the order that a search would like least: those that have arrived from
 * the oldest on, and those that wait for a full lane from the newest. */
CHECK_ON_REQUEST(many_sends_are_cancelled)
{
    int count = (int)setting("CHECKS_REQUESTS");
    MPI_Request *requests = allocate((size_t)count * sizeof(MPI_Request));
    MPI_Status *statuses = allocate((size_t)count * sizeof(MPI_Status));
    for (int are_queued = 0; are_queued < 2; are_queued++) {
        for (int i = 0; leads && i < count; i++) {
            MPI_Issend(&count, 1, MPI_INT, partner, 7, WORLD, &requests[i]);
        }
        if (!are_queued) {
            MPI_Barrier(WORLD);
        } else if (!leads) {
            await_flag("cancelled", partner);
        }
        for (int i = 0; leads && i < count; i++) {
            MPI_Cancel(&requests[are_queued ? count - 1 - i : i]);
            /* A lane that is full by chance would add the cost of queueing. */
            for (int ended = are_queued || i % 16 != 0; !ended;) {
                MPI_Request_get_status(requests[i], &ended, MPI_STATUS_IGNORE);
            }
        }
        if (leads && are_queued) {
            raise_flag("cancelled", rank);
        }
        MPI_Waitall(leads ? count : 0, requests, statuses);
        for (int i = 0, cancelled; leads && i < count; i++) {
            MPI_Test_cancelled(&statuses[i], &cancelled);
            EXPECT(cancelled);
        }
        MPI_Barrier(WORLD);
    }
    free(requests);
    free(statuses);
}
