/* Requests and messages that outlive their communicators, groups, datatypes and buffers. */
#include "checks.h"

#define GROUP "matching"

/* Overwrites what has just been freed, as a program that goes on allocating would. The blocks stay
 * until the next call, since freeing writes to them too. */
static void reuse_the_heap(void)
{
    static void *volatile blocks[2048];
    static unsigned rounds;
    int byte = rounds++ % 3 == 0 ? 0xa5 : 0; /* one spoils pointers, the other reference counts */
    void *old[COUNT(blocks)];
    for (size_t i = 0; i < COUNT(blocks); i++) {
        size_t size = i % 128 * 16 + 8;
        old[i] = blocks[i];
        blocks[i] = malloc(size); /* calloc would pass over the latest blocks */
        EXPECT(blocks[i] != NULL);
        memset(blocks[i], byte, size);
    }
    for (size_t i = 0; i < COUNT(blocks); i++) {
        free(old[i]);
    }
}

static MPI_Datatype every_other_int(void)
{
    MPI_Datatype type;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &type);
    MPI_Type_commit(&type);
    return type;
}

/* With a group of its own, in the world's order. */
static MPI_Comm new_communicator(void)
{
    MPI_Comm comm;
    MPI_Comm_split(WORLD, 0, rank, &comm);
    return comm;
}

CHECK(a_receive_outlives_its_request_and_its_communicator)
{
    int values[2] = {0, 0};
    MPI_Request requests[2];
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Irecv(&values[0], 1, MPI_INT, previous, 0, comm, &requests[0]);
    MPI_Irecv(&values[1], 1, MPI_INT, previous, 0, comm, &requests[1]);
    MPI_Request_free(&requests[0]);
    MPI_Barrier(WORLD);
    send_int(1, next, 0, comm);
    send_int(2, next, 0, comm);
    MPI_Comm_free(&comm);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    EXPECT(values[0] == 1 && values[1] == 2);
}

CHECK(a_matched_message_outlives_its_communicator)
{
    char *data = allocate(2 * MIB);
    for (size_t trial = 0; trial < 8; trial++) {
        size_t length = trial % 2 != 0 ? MIB : 4;
        MPI_Comm comm = new_communicator();
        MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        MPI_Message message;
        fill(data, length, trial + (size_t)rank);
        MPI_Isend(data, (int)length, MPI_BYTE, next, 0, comm, &requests[0]);
        MPI_Mprobe(previous, 0, comm, &message, MPI_STATUS_IGNORE);
        if (length < MIB) { /* or the send's request keeps the communicator */
            MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        }
        MPI_Comm_free(&comm);
        reuse_the_heap();
        if (trial < 4) {
            MPI_Mrecv(data + MIB, (int)length, MPI_BYTE, &message, MPI_STATUS_IGNORE);
        } else {
            MPI_Imrecv(data + MIB, (int)length, MPI_BYTE, &message, &requests[1]);
        }
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        VERIFY(data + MIB, length, trial + (size_t)previous);
    }
    free(data);
}

typedef int (*send_t)(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

/* Both are freed before anything moves; and in every other trial, the send's request too. */
static void outlive(send_t send, bool is_persistent, int count, bool frees_request)
{
    int *out = allocate(2 * (size_t)count * sizeof(int));
    int *in = allocate(2 * (size_t)count * sizeof(int));
    MPI_Comm comm = new_communicator();
    MPI_Datatype type = every_other_int();
    MPI_Request requests[2];
    fill(out, 2 * (size_t)count * sizeof(int), 5);
    send(out, count, type, next, 0, comm, &requests[0]);
    (is_persistent ? MPI_Recv_init : MPI_Irecv)(in, count, type, previous, 0, comm, &requests[1]);
    MPI_Type_free(&type);
    MPI_Comm_free(&comm);
    reuse_the_heap();
    MPI_Startall(is_persistent ? 2 : 0, requests);
    if (frees_request) {
        MPI_Request_free(&requests[0]);
        reuse_the_heap();
    }
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < 2 * count; i++) {
        EXPECT(in[i] == (i % 2 == 0 ? out[i] : 0));
    }
    for (size_t i = 0; i < COUNT(requests); i++) {
        if (requests[i] != MPI_REQUEST_NULL) {
            MPI_Request_free(&requests[i]);
        }
    }
    MPI_Barrier(WORLD);
    free(out);
    free(in);
}

CHECK(requests_outlive_their_datatype_and_communicator)
{
    static const send_t sends[] = {MPI_Isend,     MPI_Issend,     MPI_Ibsend,
                                   MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init};
    attach_buffer();
    for (size_t trial = 0; trial < 4 * COUNT(sends); trial++) {
        outlive(sends[trial / 4], trial / 4 >= 3, trial % 2 != 0 ? 20000 : 10, trial % 4 >= 2);
    }
    detach_buffer();
}

CHECK(a_buffered_message_outlives_all_that_it_was_sent_with)
{
    enum { INTS = 50000 };
    int *data = allocate(2 * sizeof(int) * INTS);
    MPI_Comm comm = new_communicator();
    MPI_Datatype type = every_other_int();
    MPI_Request request;
    for (int i = 0; i < 2 * INTS; i++) {
        data[i] = rank + i;
    }
    attach_buffer();
    MPI_Bsend(data, INTS, type, next, 0, comm);
    MPI_Type_free(&type);
    MPI_Irecv(memset(data, 0, 2 * sizeof(int) * INTS), INTS, MPI_INT, previous, 0, comm, &request);
    MPI_Comm_free(&comm);
    reuse_the_heap();
    detach_buffer();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < INTS; i++) {
        EXPECT(data[i] == previous + 2 * i);
    }
    free(data);
}

CHECK(a_freed_communicator_takes_its_messages_with_it)
{
    MPI_Comm comm = new_communicator();
    send_int(111, next, 0, comm);
    MPI_Probe(previous, 0, comm, MPI_STATUS_IGNORE);
    MPI_Comm_free(&comm);
    comm = new_communicator();
    send_int(222, next, 0, comm);
    EXPECT(receive_int(MPI_ANY_SOURCE, MPI_ANY_TAG, comm) == 222);
    MPI_Comm_free(&comm);
}

/* ob1 keeps these for the next communicator. */
CHECK_IN("strict", a_message_that_comes_after_its_communicator_is_freed_is_dropped)
{
    MPI_Comm comm = new_communicator();
    if (!leads) {
        MPI_Comm_free(&comm);
    }
    MPI_Barrier(WORLD);
    if (leads) {
        send_int(111, partner, 0, comm);
        MPI_Comm_free(&comm);
    }
    MPI_Sendrecv(NULL, 0, MPI_INT, partner, 0, NULL, 0, MPI_INT, partner, 0, WORLD,
                 MPI_STATUS_IGNORE);
    comm = new_communicator();
    send_int(222, partner, 0, comm);
    EXPECT(receive_int(MPI_ANY_SOURCE, MPI_ANY_TAG, comm) == 222);
    MPI_Comm_free(&comm);
}

CHECK_IN("strict", a_send_whose_receiver_frees_the_communicator_ends_as_cancelled)
{
    char *data = allocate(MIB);
    for (int length = 4; length <= (int)MIB; length *= 512) {
        MPI_Comm comm = new_communicator();
        MPI_Request request;
        MPI_Status status;
        int cancelled;
        if (leads) {
            MPI_Issend(data, length, MPI_BYTE, partner, 0, comm, &request);
            MPI_Wait(&request, &status);
            MPI_Test_cancelled(&status, &cancelled);
            EXPECT(cancelled);
        } else if (partner != rank) {
            MPI_Probe(partner, 0, comm, MPI_STATUS_IGNORE);
        }
        MPI_Comm_free(&comm);
    }
    free(data);
}

/* Open MPI asks the communicator for its handler after the request has let go of it. */
CHECK_IN("strict", a_receive_that_is_cut_short_keeps_its_error_handler)
{
    for (int way = 0; way < 3; way++) {
        int data[3] = {1, 2};
        int class;
        MPI_Comm comm = new_communicator();
        MPI_Datatype type = every_other_int();
        MPI_Message message;
        MPI_Request request;
        MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
        MPI_Send(data, 3, MPI_INT, next, 0, comm);
        if (way == 0) {
            MPI_Mprobe(previous, 0, comm, &message, MPI_STATUS_IGNORE);
        } else {
            MPI_Irecv(data, 2, way == 1 ? MPI_INT : type, previous, 0, comm, &request);
        }
        MPI_Comm_free(&comm);
        MPI_Error_class(way == 0 ? MPI_Mrecv(data, 2, MPI_INT, &message, MPI_STATUS_IGNORE)
                                 : MPI_Wait(&request, MPI_STATUS_IGNORE),
                        &class);
        EXPECT(class == MPI_ERR_TRUNCATE);
        MPI_Type_free(&type);
    }
}
