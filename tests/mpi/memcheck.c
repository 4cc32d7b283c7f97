/* What valgrind's memcheck thinks of received data. Rank 0 runs under it. */
#include "checks.h"

#if __has_include(<valgrind/memcheck.h>)

#include <valgrind/memcheck.h>

static void expect_defined(const void *data, size_t length)
{
    EXPECT(rank != 0 || (RUNNING_ON_VALGRIND && VALGRIND_CHECK_MEM_IS_DEFINED(data, length) == 0));
}

/* Rank 0 sends undefined bytes, as padding is, and gets defined ones back. */
CHECK_ON_REQUEST(received_data_is_defined)
{
    for (size_t round = 0; round < 100; round++) {
        size_t length = round < 94 ? 16 : 4 * MIB;
        char *data = malloc(length);
        if (rank == 0) {
            MPI_Send(data, 16, MPI_BYTE, 1, 0, WORLD);
            MPI_Recv(data, (int)length, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
        } else {
            MPI_Recv(data, 16, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
            MPI_Send(memset(data, 1, length), (int)length, MPI_BYTE, 0, 0, WORLD);
        }
        expect_defined(data, length);
        free(data);
    }
}

CHECK_ON_REQUEST(data_that_is_put_is_defined)
{
    char *data = malloc(MIB);
    MPI_Win window;
    MPI_Win_create(data, MIB, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_fence(0, window);
    if (rank == 1) {
        MPI_Put(memset(data, 1, MIB), MIB, MPI_BYTE, 0, 0, MIB, MPI_BYTE, window);
    }
    MPI_Win_fence(0, window);
    expect_defined(data, MIB);
    MPI_Win_free(&window);
    free(data);
}

#endif
