/* stream BYTES: rank 0 streams messages to rank 1, and prints how many bytes memcpy and memmove
 * took from or gave to the two ranks' buffers, other than for the software device. */
#include <dlfcn.h>
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WINDOW 64
#define WINDOWS 40

static char *data;
static size_t data_size;
static _Atomic uint64_t copied;

static void *copy(void *to, const void *from, size_t length, const void *caller)
{
    static void (*volatile libc_copy)(const void *, void *, size_t) = bcopy; /* never inlined */
    Dl_info library;
    if (((uintptr_t)to - (uintptr_t)data < data_size ||
         (uintptr_t)from - (uintptr_t)data < data_size) &&
        dladdr(caller, &library) != 0 && strstr(library.dli_fname, "libsoft") == NULL) {
        copied += length;
    }
    libc_copy(from, to, length);
    return to;
}

void *memcpy(void *to, const void *from, size_t length)
{
    return copy(to, from, length, __builtin_return_address(0));
}

void *memmove(void *to, const void *from, size_t length)
{
    return copy(to, from, length, __builtin_return_address(0));
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Request requests[WINDOW];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    int bytes = (int)strtol(argv[1], NULL, 10);
    data = calloc(WINDOW, (size_t)bytes);
    data_size = WINDOW * (size_t)bytes;
    for (int window = 0; window < WINDOWS; window++) {
        for (int i = 0; rank == 1 && i < WINDOW; i++) {
            MPI_Irecv(data + (size_t)i * bytes, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD,
                      &requests[i]);
        }
        MPI_Barrier(MPI_COMM_WORLD);
        for (int i = 0; rank == 0 && i < WINDOW; i++) {
            MPI_Isend(data + (size_t)i * bytes, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD,
                      &requests[i]);
        }
        MPI_Waitall(WINDOW, requests, MPI_STATUSES_IGNORE);
    }
    uint64_t own = copied;
    uint64_t both;
    MPI_Reduce(&own, &both, 1, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("%llu\n", (unsigned long long)both);
    }
    return MPI_Finalize();
}
