/* The measured half of `scripts/bench instructions`. Rank 0 runs under callgrind, and gets one dump
 * for its 8-byte sends and one for its receives. */
#include <fcntl.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#define ROUNDS 512 /* whole cycles of all that is batched */
#define ARRIVAL_MICROSECONDS 1000

static int rank;
static _Atomic int *replies;

#define COUNTED_IF(condition, call) \
    do { \
        if (condition) { \
            CALLGRIND_TOGGLE_COLLECT; \
            call; \
            CALLGRIND_TOGGLE_COLLECT; \
        } else { \
            call; \
        } \
    } while (0)

/* Rank 0 waits for each reply outside MPI, so that its receive finds the message there. */
static void ping_pong(bool counts_sends, bool counts_receives)
{
    double data = 0;
    for (int round = 0; round < ROUNDS; round++) {
        if (rank == 1) {
            MPI_Recv(&data, 8, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            MPI_Send(&data, 8, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
            ++*replies;
            continue;
        }
        int before = *replies;
        COUNTED_IF(counts_sends, MPI_Send(&data, 8, MPI_BYTE, 1, 0, MPI_COMM_WORLD));
        while ((counts_sends || counts_receives) && *replies == before) {
            usleep(100);
        }
        usleep(ARRIVAL_MICROSECONDS);
        COUNTED_IF(counts_receives,
                   MPI_Recv(&data, 8, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

/* instructions FILE */
int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    replies =
        mmap(NULL, sizeof(*replies), PROT_READ | PROT_WRITE, MAP_SHARED, open(argv[1], O_RDWR), 0);
    if (replies == MAP_FAILED) {
        return MPI_Abort(MPI_COMM_WORLD, 1);
    }
    CALLGRIND_START_INSTRUMENTATION;
    ping_pong(false, false);
    ping_pong(true, false);
    CALLGRIND_DUMP_STATS;
    ping_pong(false, true);
    CALLGRIND_DUMP_STATS;
    CALLGRIND_STOP_INSTRUMENTATION;
    return MPI_Finalize();
}
