/* MPI_Bcast, as coll/xyz must do it. */
#include "checks.h"

#define GROUP "broadcasts"
#define LONGEST (40 * KIB)

/* Odd ranks keep the ints at every other place. */
static void broadcast(MPI_Comm comm, uint64_t *state)
{
    static int packed[LONGEST / sizeof(int)];
    static int spread[2 * LONGEST / sizeof(int)];
    int own;
    int size;
    MPI_Comm_rank(comm, &own);
    MPI_Comm_size(comm, &size);
    uint64_t seed = next_random(state);
    int root = (int)(next_random(state) % (uint64_t)size);
    size_t count = next_random(state) % COUNT(packed) >> next_random(state) % 12;
    fill(packed, count * sizeof(int), own == root ? seed : seed + 1);
    if (own % 2 == 0) {
        MPI_Bcast(packed, (int)count, MPI_INT, root, comm);
    } else {
        MPI_Datatype every_other;
        MPI_Type_vector((int)count, 1, 2, MPI_INT, &every_other);
        MPI_Type_commit(&every_other);
        for (size_t i = 0; i < count; i++) {
            spread[2 * i] = packed[i];
            spread[2 * i + 1] = own;
        }
        MPI_Bcast(spread, 1, every_other, root, comm);
        for (size_t i = 0; i < count; i++) {
            packed[i] = spread[2 * i];
            EXPECT(spread[2 * i + 1] == own);
        }
        MPI_Type_free(&every_other);
    }
    VERIFY(packed, count * sizeof(int), seed);
}

CHECK(broadcasts_of_several_communicators_stay_apart)
{
    MPI_Comm comms[3] = {WORLD};
    uint64_t state = 1;
    MPI_Comm_split(WORLD, 0, -rank, &comms[1]);
    MPI_Comm_split(WORLD, rank % 2, rank, &comms[2]);
    for (int i = 0; i < 200 * repeats; i++) {
        broadcast(comms[next_random(&state) % COUNT(comms)], &state);
    }
    MPI_Comm_free(&comms[1]);
    MPI_Comm_free(&comms[2]);
}

/* More than there are groups, at one time and in turn. A root frees each as soon as it can. */
CHECK(communicators_come_and_go_with_their_broadcasts)
{
    MPI_Comm comms[12];
    uint64_t state = 2;
    for (size_t i = 0; i < COUNT(comms); i++) {
        MPI_Comm_dup(WORLD, &comms[i]);
        broadcast(comms[i], &state);
    }
    for (size_t i = 0; i < COUNT(comms); i++) {
        broadcast(comms[i], &state);
        MPI_Comm_free(&comms[i]);
    }
}

CHECK_ON_REQUEST(twenty_communicators_broadcast_100_bytes_in_turn)
{
    char data[100];
    for (uint64_t i = 0; i < 20; i++) {
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        fill(data, sizeof(data), rank == 0 ? i : i + 1);
        MPI_Bcast(data, sizeof(data), MPI_BYTE, 0, comm);
        VERIFY(data, sizeof(data), i);
        MPI_Comm_free(&comm);
    }
}

CHECK_ON_REQUEST(losses_are_repaired_while_the_root_computes)
{
    static char data[30000];
    for (uint64_t i = 0; i < 20; i++) {
        fill(data, sizeof(data), rank == 0 ? i : i + 1);
        MPI_Bcast(data, sizeof(data), MPI_BYTE, 0, WORLD);
        VERIFY(data, sizeof(data), i);
        if (rank != 0) {
            raise_flag("has_it", rank);
        }
        for (int other = 1; rank == 0 && other < ranks; other++) {
            await_flag("has_it", other);
        }
    }
}
