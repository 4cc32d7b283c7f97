/* What must finish while a rank stays outside MPI. It waits there for a flag, so a check that needs
 * it never ends. */
#include "checks.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define GROUP "overlap"

/* The rank that computes waits for the other's flag. */
static void meet(const char *name, int round, bool computes)
{
    char flag[64];
    snprintf(flag, sizeof(flag), "%s-%d", name, round);
    if (computes) {
        await_flag(flag, partner);
    } else {
        raise_flag(flag, rank);
    }
}

/* Every other 8 bytes of rows of 64, or plain memory. */
static MPI_Datatype layout(size_t length, bool is_strided)
{
    MPI_Datatype row;
    MPI_Datatype type;
    MPI_Type_vector(4, 8, is_strided ? 16 : 8, MPI_BYTE, &row);
    MPI_Type_create_hvector((int)(length / 32), 1, is_strided ? 64 : 32, row, &type);
    MPI_Type_commit(&type);
    MPI_Type_free(&row);
    return type;
}

static void one_side_computes(const char *name, bool sender_computes)
{
    static const size_t lengths[] = {32, 64 * KIB, 3 * MIB};
    for (int round = 0; round < 4 * (int)COUNT(lengths); round++) {
        size_t length = lengths[round / 4];
        MPI_Datatype type = layout(length, round & (leads ? 1 : 2));
        char *packed = allocate(length);
        char *buffer = allocate(2 * length);
        MPI_Request request;
        int position = 0;
        if (leads) {
            fill(packed, length, (uint64_t)round);
            MPI_Unpack(packed, (int)length, &position, buffer, 1, type, WORLD);
            if (!sender_computes) {
                meet("posted", round, true);
            }
            MPI_Issend(buffer, 1, type, partner, 0, WORLD, &request);
        } else {
            MPI_Irecv(buffer, 1, type, partner, 0, WORLD, &request);
            if (!sender_computes) {
                meet("posted", round, false);
            }
        }
        if (leads != sender_computes) {
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        meet(name, round, leads == sender_computes);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        position = 0;
        MPI_Pack(buffer, 1, type, packed, (int)length, &position, WORLD);
        VERIFY(packed, length, (uint64_t)round);
        MPI_Type_free(&type);
        free(packed);
        free(buffer);
    }
}

CHECK(a_send_finishes_while_its_receiver_computes)
{
    one_side_computes("sent", false);
}

CHECK(a_receive_finishes_while_its_sender_computes)
{
    one_side_computes("received", true);
}

/* The receiver looks at its buffer's last byte, which is no proof in MPI's eyes, but is here. */
CHECK(a_message_moves_while_both_compute)
{
    volatile char *buffer = allocate(MIB);
    MPI_Request request;
    buffer[MIB - 1] = (char)leads;
    if (leads) {
        MPI_Isend((char *)buffer, (int)MIB, MPI_BYTE, partner, 0, WORLD, &request);
    } else {
        MPI_Irecv((char *)buffer, (int)MIB, MPI_BYTE, partner, 0, WORLD, &request);
    }
    while (buffer[MIB - 1] == 0) {
        usleep(100);
    }
    meet("moved", 0, leads);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    free((char *)buffer);
}

/* More than a lane holds, and on datagrams more than the receiver has buffers for. */
CHECK_ON_REQUEST(a_flood_is_taken_while_its_receiver_computes)
{
    char data[4000];
    for (int other = 1; rank == 0 && other < ranks; other++) {
        await_flag("flooded", other);
    }
    for (int i = 0; i < 500 * (rank == 0 ? ranks - 1 : 1); i++) {
        if (rank == 0) {
            MPI_Recv(data, sizeof(data), MPI_BYTE, 1 + i / 500, 0, WORLD, MPI_STATUS_IGNORE);
            VERIFY(data, sizeof(data), (uint64_t)i % 500);
        } else {
            fill(data, sizeof(data), (uint64_t)i);
            MPI_Send(data, sizeof(data), MPI_BYTE, 0, 0, WORLD);
        }
    }
    raise_flag("flooded", rank);
}

/* With loss, or a connection that breaks. */
CHECK_ON_REQUEST(what_was_sent_arrives_while_its_sender_computes)
{
    for (int round = 0; round < 100; round++) {
        if (leads) {
            send_int(round, partner, 0, WORLD);
        } else {
            EXPECT(receive_int(partner, 0, WORLD) == round);
        }
        meet("arrived", round, leads);
    }
}

static long helper_switches(void)
{
    char path[300];
    char line[128];
    long switches = -1;
    DIR *tasks = opendir("/proc/self/task");
    EXPECT(tasks != NULL);
    for (const struct dirent *task; (task = readdir(tasks)) != NULL;) {
        snprintf(path, sizeof(path), "/proc/self/task/%s/status", task->d_name);
        FILE *status = fopen(path, "r");
        for (bool is_ours = false; status != NULL && fgets(line, sizeof(line), status) != NULL;) {
            is_ours |= strncmp(line, "Name:\txyz-helper", 16) == 0;
            if (is_ours && strncmp(line, "voluntary_ctxt_switches:", 24) == 0) {
                switches = strtol(line + 24, NULL, 10);
            }
        }
        if (status != NULL) {
            fclose(status);
        }
    }
    closedir(tasks);
    return switches;
}

CHECK_ON_REQUEST(an_idle_helper_sleeps)
{
    exchange(MIB, 1);
    MPI_Barrier(WORLD);
    long before = helper_switches();
    if (rank == 0) {
        sleep((unsigned)setting("CHECKS_IDLE_SECONDS"));
        printf("passed with %ld wakings\n", helper_switches() - before);
        EXPECT(before >= 0 && helper_switches() - before <= 25);
    }
    MPI_Barrier(WORLD);
}

CHECK_ON_REQUEST(there_is_no_helper)
{
    exchange(MIB, 1);
    EXPECT(helper_switches() == -1);
}

CHECK(the_helper_survives_a_fork)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        _exit(0);
    }
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
    one_side_computes("forked", true);
}

static pid_t stopped;

static void let_it_go_on(int number)
{
    (void)number;
    kill(stopped, SIGCONT);
}

/* The traffic for it is a little, and then more than it has buffers for. */
CHECK_ON_REQUEST(a_breakpoint_outlasts_the_timeout)
{
    char data[8000] = {0};
    int own = getpid();
    MPI_Sendrecv(&own, 1, MPI_INT, partner, 0, &stopped, 1, MPI_INT, partner, 0, WORLD,
                 MPI_STATUS_IGNORE);
    signal(SIGALRM, let_it_go_on);
    for (int count = 1; count <= 1000; count *= 1000) {
        MPI_Barrier(WORLD);
        if (leads) {
            kill(stopped, SIGSTOP);
            alarm(3);
        }
        for (int i = 0; i < count; i++) {
            if (leads) {
                (i + 1 == count ? MPI_Ssend : MPI_Send)(data, sizeof(data), MPI_BYTE, partner, 0,
                                                        WORLD);
            } else {
                MPI_Recv(data, sizeof(data), MPI_BYTE, partner, 0, WORLD, MPI_STATUS_IGNORE);
            }
        }
    }
}

/* Rank 1 finalizes while rank 0 computes, and the others have filled rank 0's receive queue. Rank 0
 * then stays in MPI for longer than it takes to give up on a peer. */
CHECK_ON_REQUEST(a_rank_leaves_while_its_peer_computes)
{
    char data[4000] = {0};
    MPI_Request requests[64];
    if (rank < 2) {
        MPI_Sendrecv_replace(data, 1, MPI_BYTE, !rank, 0, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(WORLD);
    for (double start = MPI_Wtime(); MPI_Wtime() - start < 0.3;) {
        MPI_Iprobe(0, 9, WORLD, &(int){0}, MPI_STATUS_IGNORE);
    }
    if (rank == 1) {
        sleep(1);
        MPI_Finalize();
        raise_flag("finalized", 1);
        exit(0);
    }
    usleep(200000);
    for (int i = 0; i < 64 && rank != 0; i++) {
        MPI_Isend(data, sizeof(data), MPI_BYTE, 0, 1, WORLD, &requests[i]);
    }
    if (rank != 0) {
        MPI_Waitall(64, requests, MPI_STATUSES_IGNORE);
        receive_int(0, 2, WORLD);
    } else {
        await_flag("finalized", 1);
        for (int i = 0; i < 64 * (ranks - 2); i++) {
            MPI_Recv(data, sizeof(data), MPI_BYTE, MPI_ANY_SOURCE, 1, WORLD, MPI_STATUS_IGNORE);
        }
        for (double start = MPI_Wtime(); MPI_Wtime() - start < 6;) {
            MPI_Iprobe(2, 9, WORLD, &(int){0}, MPI_STATUS_IGNORE);
        }
        for (int other = 2; other < ranks; other++) {
            send_int(0, other, 2, WORLD);
        }
        puts("passed a_rank_leaves_while_its_peer_computes");
    }
    MPI_Finalize();
    exit(0);
}
