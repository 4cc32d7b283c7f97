/* One-sided communication at its edges: errors, fairness, and targets that are elsewhere. */
#include "window.h"

#define GROUP "epochs"

static int class_of(int error)
{
    int class;
    MPI_Error_class(error, &class);
    return class;
}

/* A dynamic window's target may be the first to know, so the unlock may be what says it. */
static int put_under_lock(const window_t *window, const char *data, size_t length, MPI_Aint offset)
{
    MPI_Win_lock(MPI_LOCK_SHARED, partner, 0, window->win);
    int error = MPI_Put(data, (int)length, MPI_BYTE, partner, window->starts[partner] + offset,
                        (int)length, MPI_BYTE, window->win);
    int later = MPI_Win_unlock(partner, window->win);
    return class_of(error != MPI_SUCCESS ? error : later);
}

CHECK(a_wrong_access_is_an_error_and_changes_nothing)
{
    char *data = memset(allocate(MIB), 1, MIB);
    for (int flavour = 0; flavour < FLAVOURS; flavour++) {
        window_t window = open_window(flavour, 512 * KIB + 64 * (size_t)rank);
        MPI_Aint end = (MPI_Aint)(512 * KIB + 64 * (size_t)partner);
        MPI_Win win = window.win;
        MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
        EXPECT(class_of(MPI_Put(data, 1, MPI_BYTE, partner, window.starts[partner], 1, MPI_BYTE,
                                win)) == MPI_ERR_RMA_SYNC);
        EXPECT(class_of(MPI_Win_unlock(partner, win)) == MPI_ERR_RMA_SYNC);
        EXPECT(class_of(MPI_Win_flush(partner, win)) == MPI_ERR_RMA_SYNC);
        EXPECT(class_of(MPI_Win_complete(win)) == MPI_ERR_RMA_SYNC);
        EXPECT(class_of(MPI_Win_wait(win)) == MPI_ERR_RMA_SYNC);
        for (size_t length = 2; length < 512 * KIB; length *= 11) {
            EXPECT(put_under_lock(&window, data, length, end - (MPI_Aint)length + 1) ==
                   MPI_ERR_RMA_RANGE);
        }
        MPI_Barrier(WORLD);
        EXPECT(memchr(window.base, 1, 512 * KIB + 64 * (size_t)rank) == NULL);
        MPI_Barrier(WORLD);
        EXPECT(put_under_lock(&window, data, 8, end - 8) == MPI_SUCCESS);
        close_window(&window);
    }
    free(data);
}

CHECK(windows_on_both_halves_of_a_split_are_apart)
{
    for (int round = 0; round < 10; round++) {
        MPI_Comm half;
        MPI_Win win;
        int *mine;
        int got = -1;
        MPI_Comm_split(WORLD, rank % 2, 0, &half);
        MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, half, &mine, &win);
        MPI_Comm_free(&half);
        *mine = rank;
        MPI_Win_fence(0, win);
        MPI_Get(&got, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
        MPI_Win_fence(0, win);
        EXPECT(got == rank % 2);
        MPI_Win_free(&win);
    }
}

CHECK(a_rank_that_polls_its_own_window_keeps_no_writer_out)
{
    for (int flavour = 0; flavour < FLAVOURS; flavour++) {
        window_t window = open_window(flavour, sizeof(int));
        for (int seen = 0; leads && partner != rank && seen == 0;) {
            MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window.win);
            MPI_Get(&seen, 1, MPI_INT, rank, window.starts[rank], 1, MPI_INT, window.win);
            MPI_Win_unlock(rank, window.win);
        }
        if (!leads) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, window.win);
            MPI_Put(&(int){1}, 1, MPI_INT, partner, window.starts[partner], 1, MPI_INT, window.win);
            MPI_Win_unlock(partner, window.win);
        }
        close_window(&window);
    }
}

/* The target has had no traffic with the origin when the first window is made. */
CHECK_ON_REQUEST(an_epoch_ends_while_its_target_computes)
{
    char *data = allocate(MIB);
    for (int flavour = 0; flavour < FLAVOURS; flavour++) {
        window_t window = open_window(flavour, MIB + 16);
        MPI_Aint start = window.starts[0];
        int64_t before = -1;
        if (rank == 0) {
            await_flag("unlocked", ranks - 1);
            MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window.win);
            VERIFY(window.base + 16, MIB, 5);
            EXPECT(((int64_t *)window.base)[0] == 7 && ((int64_t *)window.base)[1] == 3);
            MPI_Win_unlock(0, window.win);
        } else if (rank == ranks - 1) {
            fill(data, MIB, 5);
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window.win);
            MPI_Put(&(int64_t){3}, 1, MPI_INT64_T, 0, start + 8, 1, MPI_INT64_T, window.win);
            MPI_Put(data, (int)MIB, MPI_BYTE, 0, start + 16, (int)MIB, MPI_BYTE, window.win);
            MPI_Accumulate(&(int64_t){2}, 1, MPI_INT64_T, 0, start, 1, MPI_INT64_T, MPI_SUM,
                           window.win);
            MPI_Fetch_and_op(&(int64_t){5}, &before, MPI_INT64_T, 0, start, MPI_SUM, window.win);
            MPI_Win_unlock(0, window.win);
            EXPECT(before == 2);
            raise_flag("unlocked", rank);
        }
        close_window(&window);
    }
    free(data);
}

/* As in a linked list: each element is attached just before its address is told. */
CHECK(memory_may_be_used_as_soon_as_it_is_attached)
{
    enum { ELEMENTS = 200 };
    int *elements[ELEMENTS];
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_lock_all(0, win);
    for (int i = 0; i < ELEMENTS; i++) {
        MPI_Aint address;
        elements[i] = allocate(sizeof(int));
        MPI_Win_attach(win, elements[i], sizeof(int));
        MPI_Get_address(elements[i], &address);
        MPI_Sendrecv_replace(&address, 1, MPI_AINT, next, 0, previous, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Accumulate(&i, 1, MPI_INT, previous, address, 1, MPI_INT, MPI_REPLACE, win);
        MPI_Win_flush_local(previous, win);
    }
    MPI_Win_unlock_all(win);
    MPI_Barrier(WORLD);
    for (int i = 0; i < ELEMENTS; i++) {
        MPI_Win_detach(win, elements[i]);
        EXPECT(*elements[i] == i);
        free(elements[i]);
    }
    MPI_Win_free(&win);
}

CHECK_ON_REQUEST(a_mapped_window_needs_no_help)
{
    window_t window = open_window(ALLOCATED, MIB);
    char *data = allocate(MIB);
    fill(data, MIB, 3);
    if (leads) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, 0, window.win);
        MPI_Accumulate(data, (int)MIB, MPI_BYTE, partner, 0, (int)MIB, MPI_BYTE, MPI_BOR,
                       window.win);
        MPI_Win_unlock(partner, window.win);
        raise_flag("unlocked", rank);
    } else {
        await_flag("unlocked", partner);
        VERIFY(window.base, MIB, 3);
    }
    close_window(&window);
    free(data);
}

CHECK(locks_are_taken_in_the_programs_order)
{
    window_t window = open_window(CREATED, sizeof(int));
    for (int round = 0; round < 20; round++) {
        for (int target = 0; target < ranks; target++) {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window.win);
        }
        for (int target = ranks - 1; target >= 0; target--) {
            MPI_Accumulate(&(int){1}, 1, MPI_INT, target, 0, 1, MPI_INT, MPI_SUM, window.win);
            MPI_Win_unlock(target, window.win);
        }
    }
    MPI_Barrier(WORLD);
    EXPECT(*(int *)window.base == 20 * ranks);
    close_window(&window);
}

CHECK(a_fetch_returns_more_than_it_adds_to)
{
    window_t window = open_window(CREATED, 4 * sizeof(int));
    int old[4] = {0};
    memcpy(window.base, (int[]){1, 2, 3, 4}, sizeof(old));
    MPI_Win_fence(0, window.win);
    MPI_Get_accumulate((int[]){10, 10}, 2, MPI_INT, old, 4, MPI_INT, next, 0, 4, MPI_INT, MPI_SUM,
                       window.win);
    MPI_Win_fence(0, window.win);
    EXPECT(memcmp(old, (int[]){1, 2, 3, 4}, sizeof(old)) == 0);
    EXPECT(memcmp(window.base, (int[]){11, 12, 3, 4}, sizeof(old)) == 0);
    close_window(&window);
}
