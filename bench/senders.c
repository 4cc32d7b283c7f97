/* senders BYTES SECONDS: all ranks send to rank 0 as fast as it lets them, while it works for 5 us
 * on each message. The last starts late, with messages of that length; the others' are short. Rank
 * 0 prints how many it has had from each since all were sending. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define WORLD MPI_COMM_WORLD
#define SHORT 64
#define WORK_SECONDS 5e-6
#define LATE_MICROSECONDS 300000
#define WARM_UP_SECONDS 1.0

enum { DATA, STOP, STOPPED };

static char data[64 << 10];

static void send_until_stopped(int length)
{
    for (int is_stopped = 0; !is_stopped;) {
        for (int i = 0; i < 16; i++) {
            MPI_Send(data, length, MPI_BYTE, 0, DATA, WORLD);
        }
        MPI_Iprobe(0, STOP, WORLD, &is_stopped, MPI_STATUS_IGNORE);
    }
    MPI_Recv(NULL, 0, MPI_BYTE, 0, STOP, WORLD, MPI_STATUS_IGNORE);
    MPI_Send(NULL, 0, MPI_BYTE, 0, STOPPED, WORLD);
}

static MPI_Status receive(void)
{
    MPI_Status status;
    MPI_Recv(data, sizeof(data), MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    return status;
}

static void serve(int ranks, double seconds)
{
    long *served = calloc((size_t)ranks, sizeof(*served));
    for (double start = MPI_Wtime() + WARM_UP_SECONDS; MPI_Wtime() < start + seconds;) {
        int source = receive().MPI_SOURCE;
        double now = MPI_Wtime();
        served[source] += now >= start;
        while (MPI_Wtime() < now + WORK_SECONDS) {
        }
    }
    for (int sender = 1; sender < ranks; sender++) {
        printf("served %ld\n", served[sender]);
        MPI_Send(NULL, 0, MPI_BYTE, sender, STOP, WORLD);
    }
    for (int stopped = 1; stopped < ranks;) {
        stopped += receive().MPI_TAG == STOPPED;
    }
    free(served);
}

int main(int argc, char **argv)
{
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        serve(ranks, strtod(argv[2], NULL));
    } else if (rank == ranks - 1) {
        usleep(LATE_MICROSECONDS);
        send_until_stopped((int)strtol(argv[1], NULL, 10));
    } else {
        send_until_stopped(SHORT);
    }
    return MPI_Finalize();
}
