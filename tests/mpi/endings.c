/* Jobs that end badly, after some traffic that their reports and traces must show. */
#include "checks.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile sig_atomic_t terminations;

static void count_termination(int number)
{
    terminations += number == SIGTERM;
}

__attribute__((constructor)) static void handle_termination_if_asked(void)
{
    if (getenv("CHECKS_HANDLE_SIGTERM") != NULL) {
        signal(SIGTERM, count_termination);
    }
}

static void talk(void)
{
    for (uint64_t round = 0; round < 100; round++) {
        exchange(8, round);
    }
    MPI_Barrier(WORLD);
}

/* One rank waits inside MPI, and any further ones outside. */
static void wait_for_the_end(void)
{
    if (rank == 0) {
        receive_int(MPI_ANY_SOURCE, 99, WORLD);
    }
    for (;;) {
        pause();
    }
}

CHECK_ON_REQUEST(a_rank_aborts)
{
    talk();
    if (rank == 1) {
        MPI_Abort(WORLD, 3);
    }
    wait_for_the_end();
}

CHECK_ON_REQUEST(a_rank_makes_a_fatal_error)
{
    talk();
    if (rank == 1) {
        send_int(0, ranks, 0, WORLD);
    }
    wait_for_the_end();
}

CHECK_ON_REQUEST(the_launcher_is_terminated)
{
    talk();
    if (rank == 0) {
        kill(getppid(), SIGTERM);
    }
    wait_for_the_end();
}

/* As a batch system does at the time limit. */
CHECK_ON_REQUEST(the_ranks_are_terminated)
{
    talk();
    kill(getpid(), SIGTERM);
    wait_for_the_end();
}

CHECK_ON_REQUEST(the_program_handles_sigterm_and_goes_on)
{
    talk();
    raise(SIGTERM);
    while (terminations == 0) {
        usleep(1000);
    }
    talk();
    EXPECT(terminations == 1);
}

CHECK_ON_REQUEST(a_forked_child_can_be_terminated)
{
    int status;
    pid_t child = fork();
    if (child == 0) {
        sleep(60);
        _exit(0);
    }
    kill(child, SIGTERM);
    EXPECT(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
}
