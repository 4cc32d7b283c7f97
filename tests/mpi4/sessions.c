/* What MPI 4 added: two rounds of sessions, and then partitioned communication. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5

#define PARTS 8
#define INTS 80000

static int out[INTS];
static int in[INTS];

static void fill(int seed)
{
    for (int i = 0; i < INTS; i++) {
        out[i] = seed + 7 * i;
    }
}

static void verify(int count, int seed)
{
    for (int i = 0; i < count; i++) {
        if (in[i] != seed + 7 * i) {
            fprintf(stderr, "wrong value at %d\n", i);
            exit(1);
        }
    }
}

static MPI_Comm from_set(MPI_Session session, const char *set, const char *tag)
{
    MPI_Group group;
    MPI_Comm comm;
    MPI_Group_from_session_pset(session, set, &group);
    MPI_Comm_create_from_group(group, tag, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    return comm;
}

static void use_a_session(int round)
{
    MPI_Session session;
    MPI_Comm comms[4];
    MPI_Comm extra = MPI_COMM_NULL;
    int rank;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    comms[0] = from_set(session, "mpi://WORLD", "first");
    MPI_Comm_rank(comms[0], &rank);
    if (rank == 0) { /* from here on, the ranks' local indexes differ */
        extra = from_set(session, "mpi://SELF", "alone");
    }
    comms[1] = from_set(session, "mpi://WORLD", "second");
    comms[2] = from_set(session, "mpi://WORLD", "third");
    MPI_Comm_dup(comms[1], &comms[3]);

    for (int i = 0; i < 4; i++) {
        fill(100 * round + 10 * i + rank);
        MPI_Send(out, 10, MPI_INT, rank ^ 1, 0, comms[i]);
    }
    const char *action = getenv("CHECKS_ACTION");
    if (round == 1 && rank == 0 && action != NULL && system(action) != 0) {
        exit(1);
    }
    for (int i = 3; i >= 0; i--) {
        MPI_Recv(in, 10, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comms[i], MPI_STATUS_IGNORE);
        verify(10, 100 * round + 10 * i + (rank ^ 1));
        fill(i + rank);
        MPI_Sendrecv(out, INTS, MPI_INT, rank ^ 1, 1, in, INTS, MPI_INT, rank ^ 1, 1, comms[i],
                     MPI_STATUS_IGNORE);
        verify(INTS, i + (rank ^ 1));
        MPI_Comm_free(&comms[i]);
    }
    if (extra != MPI_COMM_NULL) {
        MPI_Comm_free(&extra);
    }
    if (rank % 2 == round % 2) { /* the others are by then starting again */
        usleep(100000 * (unsigned)(rank + 1));
    }
    MPI_Session_finalize(&session);
}

static void use_partitions(int rank)
{
    MPI_Request request;
    if (rank % 2 == 0) {
        MPI_Psend_init(out, PARTS, INTS / PARTS, MPI_INT, rank + 1, 0, MPI_COMM_WORLD,
                       MPI_INFO_NULL, &request);
    } else {
        MPI_Precv_init(in, PARTS, INTS / PARTS, MPI_INT, rank - 1, 0, MPI_COMM_WORLD, MPI_INFO_NULL,
                       &request);
    }
    for (int round = 0; round < 3; round++) {
        fill(round);
        MPI_Start(&request);
        for (int part = PARTS - 1; rank % 2 == 0 && part >= 0; part--) {
            MPI_Pready(part, request);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        verify(rank % 2 == 1 ? INTS : 0, round);
    }
    MPI_Request_free(&request);
}

int main(void)
{
    int rank;
    use_a_session(1);
    use_a_session(2);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    use_partitions(rank);
    MPI_Finalize();
    puts("passed");
    return 0;
}

#endif
