/* Ranks that die, and what the others can still do. */
#include "checks.h"

#if __has_include(<mpi-ext.h>) /* the standard ABI has none */
#include <mpi-ext.h>
#endif
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static char *slow_page;

/* These faults come at a known place, where any call is safe. */
static void on_fault(void (*handler)(int))
{
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = handler}, NULL);
}

static void wait_then_allow(int number)
{
    (void)number;
    raise_flag("stalled", rank);
    await_flag("talked", 0);
    mprotect(slow_page, 4096, PROT_READ);
}

CHECK_ON_REQUEST(a_writers_page_fault_holds_up_nobody_else)
{
    char data[1000];
    if (rank == 2) {
        slow_page = map_fresh(NULL, 4096);
        mprotect(slow_page, 4096, PROT_NONE);
        on_fault(wait_then_allow);
        MPI_Send(slow_page, sizeof(data), MPI_BYTE, 0, 1, WORLD);
        return;
    }
    await_shared_flag("stalled", 2);
    MPI_Sendrecv_replace(data, 1, MPI_BYTE, !rank, 0, !rank, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) {
        raise_flag("talked", 0);
        MPI_Recv(data, sizeof(data), MPI_BYTE, 2, 1, WORLD, MPI_STATUS_IGNORE);
    }
}

static void die(int number)
{
    (void)number;
    raise_flag("dying", 0);
    raise(SIGKILL);
}

/* Its data is packed straight into the inbox, and ends in a page that it cannot read. */
void die_in_a_send(MPI_Comm parent)
{
    MPI_Datatype type;
    char *pages = map_fresh(NULL, 8192);
    memset(pages, 0xff, 4096);
    mprotect(pages + 4096, 4096, PROT_NONE);
    MPI_Type_vector(512, 8, 16, MPI_BYTE, &type);
    MPI_Type_commit(&type);
    on_fault(die);
    MPI_Send(pages, 1, type, 0, 0, parent);
}

/* It needs a launcher that lets the job go on. xyz ends it, after the first line. */
CHECK_ON_REQUEST(a_spawned_rank_dies_in_a_send)
{
    MPI_Comm child;
    MPI_Comm_spawn(program, (char *[]){"dies", NULL}, 1, MPI_INFO_NULL, 0, WORLD, &child,
                   MPI_ERRCODES_IGNORE);
    await_shared_flag("dying", 0);
    for (size_t length = 1; length < MIB; length *= 3) {
        exchange(length, length);
    }
    if (rank == 0) {
        puts("the others go on");
        fflush(stdout);
        MPI_Ssend(&rank, 1, MPI_INT, 0, 0, child);
    }
    sleep(3); /* so that the child is the only one to have died */
    _exit(0);
}

#ifdef OMPI_HAVE_MPI_EXT_FTMPI

static void die_in(long nanoseconds)
{
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    EXPECT(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 1 + nanoseconds}, NULL);
}

/* Round a ring, or with a length of 0, a reduction. Whatever succeeds must be right. */
static bool step(MPI_Comm comm, size_t length, uint64_t round)
{
    static uint64_t out[MIB / 8];
    static uint64_t in[MIB / 8];
    int own;
    int size;
    MPI_Comm_rank(comm, &own);
    MPI_Comm_size(comm, &size);
    if (length == 0) {
        for (size_t i = 0; i < 10000; i++) {
            out[i] = round + i;
        }
        bool is_done = MPI_Allreduce(out, in, 10000, MPI_UINT64_T, MPI_SUM, comm) == MPI_SUCCESS;
        for (size_t i = 0; is_done && i < 10000; i++) {
            EXPECT(in[i] == (round + i) * (uint64_t)size);
        }
        return is_done;
    }
    int before = (own + size - 1) % size;
    MPI_Request requests[2];
    fill(out, length, round + (uint64_t)own);
    MPI_Irecv(in, (int)length, MPI_BYTE, before, 0, comm, &requests[0]);
    MPI_Isend(out, (int)length, MPI_BYTE, (own + 1) % size, 0, comm, &requests[1]);
    bool has_come = MPI_Wait(&requests[0], MPI_STATUS_IGNORE) == MPI_SUCCESS;
    if (has_come) {
        VERIFY(in, length, round + (uint64_t)before);
    } else {
        MPIX_Comm_revoke(comm);
    }
    return MPI_Wait(&requests[1], MPI_STATUS_IGNORE) == MPI_SUCCESS && has_come;
}

/* One rank after another is killed, until two are left. */
CHECK_ON_REQUEST(the_survivors_shrink_and_go_on)
{
    static const size_t lengths[] = {2000, 300 * KIB, 0};
    uint64_t dice = (uint64_t)setting("CHECKS_SEED") << 32;
    MPI_Comm comm;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_dup(WORLD, &comm);
    for (int size = ranks; size > 2; size--) {
        MPI_Comm rest;
        int own;
        int left;
        MPI_Comm_rank(comm, &own);
        int victim = 1 + (int)(next_random(&dice) % (uint64_t)(size - 1));
        long delay = (long)(next_random(&dice) % 20000000);
        MPIX_Comm_agree(comm, &(int){1});
        if (own == victim) {
            die_in(delay);
        }
        for (uint64_t round = 0; step(comm, lengths[size % 3], round); round++) {
        }
        MPIX_Comm_revoke(comm);
        EXPECT(MPIX_Comm_shrink(comm, &rest) == MPI_SUCCESS);
        comm = rest;
        MPI_Comm_size(comm, &left);
        EXPECT(left == size - 1);
        for (size_t i = 0; i < COUNT(lengths); i++) {
            EXPECT(step(comm, lengths[i], i));
        }
    }
    printf("rank %d has survived\n", rank);
    fflush(stdout);
    MPIX_Comm_agree(comm, &(int){1});
    _exit(0); /* after a death, Open MPI's MPI_Finalize hangs by chance, over any transport */
}

#endif
