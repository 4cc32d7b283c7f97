/* Which receive gets which message: wildcards, probes, tags and communicators. */
#include "checks.h"

#include <limits.h>
#include <malloc.h>

#define GROUP "matching"

CHECK(the_earliest_fitting_receive_wins)
{
    const int sources[] = {previous, MPI_ANY_SOURCE, previous, MPI_ANY_SOURCE, previous};
    const int tags[] = {8, MPI_ANY_TAG, MPI_ANY_TAG, 7, 7};
    int got[5];
    MPI_Request requests[5];
    for (int i = 0; i < 5; i++) {
        MPI_Irecv(&got[i], 1, MPI_INT, sources[i], tags[i], WORLD, &requests[i]);
    }
    MPI_Barrier(WORLD); /* whose own messages no wildcard may take */
    for (int i = 1; i <= 5; i++) {
        send_int(i % 5, next, i < 5 ? 7 : 8, WORLD);
    }
    MPI_Waitall(5, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < 5; i++) {
        EXPECT(got[i] == i);
    }
}

CHECK(wildcards_take_the_earliest_waiting_message)
{
    for (int i = 0; i < 6; i++) {
        send_int(i, next, 10 + i % 3, WORLD);
    }
    EXPECT(receive_int(previous, 12, WORLD) == 2);
    EXPECT(receive_int(previous, 12, WORLD) == 5);
    EXPECT(receive_int(MPI_ANY_SOURCE, 11, WORLD) == 1);
    EXPECT(receive_int(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD) == 0);
    EXPECT(receive_int(previous, MPI_ANY_TAG, WORLD) == 3);
    EXPECT(receive_int(previous, 11, WORLD) == 4);
}

CHECK(a_matched_probe_reserves_its_message)
{
    for (size_t length = 0; length < MIB; length = length * 30 + 20) {
        char *out = allocate(length);
        char *in = allocate(length);
        MPI_Request request;
        MPI_Message message;
        MPI_Status status;
        int found = 0;
        int count;
        fill(out, length, (uint64_t)rank);
        MPI_Isend(out, (int)length, MPI_BYTE, next, 20, WORLD, &request);
        send_int(77, next, 20, WORLD);
        while (!found) {
            MPI_Iprobe(MPI_ANY_SOURCE, 20, WORLD, &found, &status);
        }
        MPI_Get_count(&status, MPI_BYTE, &count);
        EXPECT((size_t)count == length && status.MPI_SOURCE == previous && status.MPI_TAG == 20);
        MPI_Mprobe(previous, MPI_ANY_TAG, WORLD, &message, MPI_STATUS_IGNORE);
        EXPECT(receive_int(previous, 20, WORLD) == 77);
        MPI_Mrecv(in, (int)length, MPI_BYTE, &message, &status);
        EXPECT(message == MPI_MESSAGE_NULL && status.MPI_SOURCE == previous &&
               status.MPI_TAG == 20);
        VERIFY(in, length, (uint64_t)previous);
        MPI_Improbe(previous, 21, WORLD, &found, &message, &status);
        EXPECT(!found);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        free(out);
        free(in);
    }
}

CHECK(the_largest_tag_is_carried)
{
    int *largest;
    int known;
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &largest, &known);
    EXPECT(known && *largest == INT_MAX);
    send_int(1, next, INT_MAX - 1, WORLD);
    send_int(2, next, INT_MAX, WORLD);
    EXPECT(receive_int(previous, INT_MAX, WORLD) == 2);
    EXPECT(receive_int(previous, INT_MAX - 1, WORLD) == 1);
}

static void keep_apart(int count)
{
    MPI_Comm *comms = allocate((size_t)count * sizeof(MPI_Comm));
    for (int i = 0; i < count; i++) {
        MPI_Comm_dup(WORLD, &comms[i]);
        send_int(i, next, 0, comms[i]);
    }
    for (int i = count - 1; i >= 0; i--) {
        EXPECT(receive_int(MPI_ANY_SOURCE, MPI_ANY_TAG, comms[i]) == i);
        MPI_Comm_free(&comms[i]);
    }
    free(comms);
}

CHECK(communicators_keep_their_messages_apart)
{
    keep_apart(20);
}

CHECK_ON_REQUEST(thousands_of_communicators)
{
    keep_apart(5000);
}

/* More than ob1's 16 bits can number. */
CHECK_ON_REQUEST(seventy_thousand_communicators)
{
    keep_apart(70000);
}

CHECK(an_intercommunicator_names_remote_ranks)
{
    MPI_Comm half;
    MPI_Comm between;
    MPI_Status status;
    int local;
    int value;
    MPI_Comm_split(WORLD, leads, -rank, &half);
    MPI_Intercomm_create(half, 0, WORLD, leads ? ranks - 1 : ranks / 2 - 1, 40, &between);
    MPI_Comm_rank(between, &local);
    if (local < ranks / 2) {
        send_int(rank, local, 41, between);
        MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 41, between, &status);
        EXPECT(status.MPI_SOURCE == local && value == (leads ? ranks : ranks / 2) - 1 - local);
    }
    MPI_Comm_free(&between);
    MPI_Comm_free(&half);
}

static void cut_short(size_t length, size_t room, bool strided_out, bool strided_in, bool expected)
{
    char *out = allocate(2 * length * sizeof(int));
    int *in = allocate(2 * length * sizeof(int));
    MPI_Datatype strided;
    MPI_Request requests[2];
    int class;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &strided);
    MPI_Type_commit(&strided);
    for (size_t i = 0; i < length; i++) {
        ((int *)out)[strided_out ? 2 * i : i] = (int)i + 1;
    }
    if (expected) {
        MPI_Irecv(in, (int)room, strided_in ? strided : MPI_INT, previous, 50, WORLD, &requests[0]);
        MPI_Barrier(WORLD);
    }
    MPI_Isend(out, (int)length, strided_out ? strided : MPI_INT, next, 50, WORLD, &requests[1]);
    if (!expected) {
        MPI_Probe(previous, 50, WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(in, (int)room, strided_in ? strided : MPI_INT, previous, 50, WORLD, &requests[0]);
    }
    MPI_Error_class(MPI_Wait(&requests[0], MPI_STATUS_IGNORE), &class);
    EXPECT(class == MPI_ERR_TRUNCATE);
    EXPECT(MPI_Wait(&requests[1], MPI_STATUS_IGNORE) == MPI_SUCCESS);
    for (size_t i = 0; i < 2 * length; i++) {
        size_t element = strided_in ? i / 2 : i;
        EXPECT(in[i] == (element < room && !(strided_in && i % 2 != 0) ? (int)element + 1 : 0));
    }
    MPI_Type_free(&strided);
    free(out);
    free(in);
}

static void cut_short_every_way(size_t length)
{
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int way = 0; way < 8; way++) {
        cut_short(length, length / 2 + 1, way & 1, way & 2, way & 4);
    }
    cut_short(length, 0, false, false, true);
    cut_short(length, 1, false, false, false);
    cut_short(length, length - 1, false, false, true);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

CHECK(a_short_buffer_gets_an_error_and_nothing_past_its_end)
{
    cut_short_every_way(4);
    cut_short_every_way(6000);
}

CHECK(a_short_buffer_is_safe_from_a_large_message)
{
    cut_short_every_way(9000);
    cut_short_every_way(100001);
}

static size_t heap_in_use(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

CHECK_ON_REQUEST(many_requests_leave_nothing_behind)
{
    long rounds = setting("CHECKS_REQUESTS") + 1000;
    static int out;
    int in;
    size_t before = 0;
    MPI_Request lasting[2];
    MPI_Recv_init(&in, 1, MPI_INT, partner, 0, WORLD, &lasting[0]);
    MPI_Send_init(&out, 1, MPI_INT, partner, 0, WORLD, &lasting[1]);
    for (int round = 0; round < rounds; round++) {
        MPI_Request requests[2];
        MPI_Startall(2, lasting);
        MPI_Waitall(2, lasting, MPI_STATUSES_IGNORE);
        if (round % 3 == 0) {
            MPI_Irecv(&in, 1, MPI_INT, partner, round, WORLD, &requests[0]);
        } else {
            MPI_Recv_init(&in, 1, MPI_INT, partner, round, WORLD, &requests[0]);
            MPI_Start(&requests[0]);
        }
        if (round % 2 == 0) {
            MPI_Issend(&out, 1, MPI_INT, partner, round, WORLD, &requests[1]);
        } else {
            MPI_Send_init(&out, 1, MPI_INT, partner, round, WORLD, &requests[1]);
            MPI_Start(&requests[1]);
        }
        MPI_Request_free(&requests[1]);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        if (requests[0] != MPI_REQUEST_NULL) {
            MPI_Request_free(&requests[0]);
        }
        before = round == 1000 ? heap_in_use() : before;
    }
    EXPECT(heap_in_use() < before + 256 * KIB);
    MPI_Request_free(&lasting[0]);
    MPI_Request_free(&lasting[1]);
}
