/* One-sided communication. */
#include "window.h"

#define GROUP "windows"

static void put_and_get_back(window_t *window, size_t length, size_t offset)
{
    char *data = allocate(length);
    MPI_Aint place = window->starts[partner] + (MPI_Aint)offset;
    fill(data, length, length + (size_t)rank);
    MPI_Win_fence(0, window->win);
    MPI_Put(data, (int)length, MPI_BYTE, partner, place, (int)length, MPI_BYTE, window->win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window->win);
    VERIFY(window->base + offset, length, length + (size_t)partner);
    EXPECT(window->base[offset + length] == 0);

    memset(data, 0, length);
    MPI_Win_lock(MPI_LOCK_SHARED, partner, 0, window->win);
    MPI_Get(data, (int)length, MPI_BYTE, partner, place, (int)length, MPI_BYTE, window->win);
    MPI_Win_unlock(partner, window->win);
    VERIFY(data, length, length + (size_t)rank);
    free(data);
}

CHECK(puts_and_gets_of_all_sizes_land)
{
    for (int flavour = 0; flavour < FLAVOURS; flavour++) {
        window_t window = open_window(flavour, 2 * MIB);
        for (size_t length = 1; length < 2 * MIB; length = 6 * length + 1) {
            put_and_get_back(&window, length, 3);
        }
        close_window(&window);
    }
}

CHECK(a_flushed_put_is_seen_by_whoever_is_told)
{
    window_t window = open_window(CREATED, 100 * KIB);
    char *data = allocate(100 * KIB);
    MPI_Win_lock_all(0, window.win);
    for (size_t round = 0; round < 20; round++) {
        size_t length = round % 2 != 0 ? 100 : 100 * KIB;
        fill(data, length, round + (size_t)rank);
        MPI_Put(data, (int)length, MPI_BYTE, partner, 0, (int)length, MPI_BYTE, window.win);
        MPI_Win_flush(partner, window.win);
        MPI_Barrier(WORLD);
        MPI_Win_sync(window.win);
        VERIFY(window.base, length, round + (size_t)partner);
        MPI_Barrier(WORLD);
    }
    MPI_Win_unlock_all(window.win);
    close_window(&window);
    free(data);
}

CHECK(post_and_start_order_a_strided_accumulate)
{
    enum { INTS = 50 };
    window_t window = open_window(CREATED, sizeof(int) * 2 * INTS);
    int values[INTS];
    MPI_Group everyone;
    MPI_Datatype strided;
    MPI_Comm_group(WORLD, &everyone);
    MPI_Type_vector(INTS, 1, 2, MPI_INT, &strided);
    MPI_Type_commit(&strided);
    for (int i = 0; i < INTS; i++) {
        values[i] = i;
    }
    MPI_Win_post(everyone, 0, window.win);
    MPI_Win_start(everyone, 0, window.win);
    for (int target = 0; target < ranks; target++) {
        MPI_Accumulate(values, INTS, MPI_INT, target, 0, 1, strided, MPI_SUM, window.win);
    }
    MPI_Win_complete(window.win);
    MPI_Win_wait(window.win);
    for (int i = 0; i < 2 * INTS; i++) {
        EXPECT(((int *)window.base)[i] == (i % 2 == 0 ? i / 2 * ranks : 0));
    }
    MPI_Type_free(&strided);
    MPI_Group_free(&everyone);
    close_window(&window);
}

static void increment_by_compare_and_swap(const window_t *window, MPI_Aint place)
{
    int32_t guess = 0;
    for (int32_t seen = -1;; guess = seen) {
        int32_t wanted = guess + 1;
        MPI_Compare_and_swap(&wanted, &guess, &seen, MPI_INT32_T, 0, place, window->win);
        MPI_Win_flush(0, window->win);
        if (seen == guess) {
            return;
        }
    }
}

/* Rank 0, its neighbours and remote ranks all draw tickets from rank 0 at once. */
CHECK(atomics_from_near_and_far_are_atomic)
{
    int draws = 50 * repeats;
    for (int flavour = 0; flavour < FLAVOURS; flavour++) {
        window_t window = open_window(flavour, 16);
        int *drawn = allocate((size_t)draws * (size_t)ranks * sizeof(int));
        MPI_Win_lock_all(0, window.win);
        for (int i = 0; i < draws; i++) {
            int64_t one = 1;
            int64_t ticket;
            MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, window.starts[0], MPI_SUM, window.win);
            MPI_Win_flush(0, window.win);
            EXPECT(ticket >= 0 && ticket < (int64_t)draws * ranks);
            drawn[ticket]++;
            increment_by_compare_and_swap(&window, window.starts[0] + 8);
        }
        MPI_Win_unlock_all(window.win);
        MPI_Allreduce(MPI_IN_PLACE, drawn, draws * ranks, MPI_INT, MPI_SUM, WORLD);
        for (int i = 0; i < draws * ranks; i++) {
            EXPECT(drawn[i] == 1);
        }
        EXPECT(rank != 0 ||
               (((int32_t *)window.base)[2] == draws * ranks && ((int32_t *)window.base)[3] == 0));
        free(drawn);
        close_window(&window);
    }
}

CHECK(wide_and_misaligned_atomics_work)
{
    for (int flavour = 0; flavour < FLAVOURS; flavour++) {
        window_t window = open_window(flavour, 32);
        int64_t values[] = {0, (int64_t)1 << 40, -1};
        MPI_Win_fence(0, window.win);
        MPI_Compare_and_swap(&values[1], &values[0], &values[2], MPI_INT64_T, next,
                             window.starts[next], window.win);
        MPI_Accumulate(&values[1], 1, MPI_INT64_T, next, window.starts[next] + 12, 1, MPI_INT64_T,
                       MPI_SUM, window.win);
        MPI_Win_fence(0, window.win);
        EXPECT(values[2] == 0 && memcmp(window.base, &values[1], 8) == 0);
        EXPECT(memcmp(window.base + 12, &values[1], 8) == 0);
        close_window(&window);
    }
}

/* osc/rdma waits inside their completions once its buffer for atomics has filled. */
CHECK_ON_REQUEST(thousands_of_accumulates_finish)
{
    enum { ROUNDS = 1500 };
    window_t window = open_window(CREATED, sizeof(double));
    double one = 1;
    MPI_Win_fence(0, window.win);
    for (int i = 0; i < ROUNDS * ranks; i++) {
        MPI_Accumulate(&one, 1, MPI_DOUBLE, i % ranks, 0, 1, MPI_DOUBLE, MPI_SUM, window.win);
    }
    MPI_Win_fence(0, window.win);
    EXPECT(*(double *)window.base == ROUNDS * ranks);
    close_window(&window);
}

CHECK(an_exclusive_lock_excludes)
{
    window_t window = open_window(CREATED, sizeof(int));
    for (int i = 0; i < 20 * repeats; i++) {
        int value;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.win);
        MPI_Get(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, window.win);
        MPI_Win_flush(0, window.win);
        value++;
        MPI_Put(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, window.win);
        MPI_Win_unlock(0, window.win);
    }
    MPI_Barrier(WORLD);
    EXPECT(rank != 0 || *(int *)window.base == 20 * repeats * ranks);
    close_window(&window);
}

CHECK_ON_REQUEST(a_window_of_64_mib)
{
    window_t window = open_window(CREATED, 64 * MIB);
    put_and_get_back(&window, 64 * MIB - 1, 0);
    close_window(&window);
}
