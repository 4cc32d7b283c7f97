/* Writes the report and the trace of a rank that will not reach MPI_Finalize. A thread of our own
 * does it, since the one that asks may be in a signal handler, or hold any lock. It reads the
 * engine unlocked, and so only counters and texts. */
#include "common_xyz/common_xyz_private.h"

#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#define PATIENCE_SECONDS 5

static xyz_engine_t *engine;
static _Atomic pid_t owner; /* 0 while there is no thread; a forked child has none either */
static struct sigaction before;
static pthread_t thread;
static sem_t calls;
static sem_t written;
static const char *_Atomic cause;
static atomic_bool is_terminated;

static void write_all(const char *end)
{
    char path[PATH_MAX];
    mca_common_xyz_print_report(engine, end);
    mca_common_xyz_file_report(engine, end);
    if (engine->trace != NULL && !xyz_trace_write(engine->trace, engine->address.host, path)) {
        MCA_COMMON_XYZ_TELL(XYZ_WARNING, "no trace", engine->address.host, path, strerror(errno));
    }
}

static void pass_signal_on(void)
{
    sigaction(SIGTERM, &before, NULL);
    kill(getpid(), SIGTERM);
}

static void *keep_evidence(void *unused)
{
    bool is_written = false;
    do {
        while (sem_wait(&calls) != 0) {
        }
        if (cause != NULL && !is_written) {
            write_all(cause);
            is_written = true;
            sem_post(&written);
        }
        if (atomic_exchange(&is_terminated, false)) {
            if (before.sa_handler == SIG_DFL) {
                sleep(1); /* mpirun kills the others as soon as one rank has gone */
            }
            pass_signal_on();
        }
    } while (owner != 0);
    return unused;
}

static void call(const char *end)
{
    atomic_compare_exchange_strong(&cause, &(const char *){NULL}, end);
    sem_post(&calls);
}

static void on_termination(int number)
{
    (void)number;
    if (owner == getpid()) {
        is_terminated = true;
        call("SIGTERM");
    } else {
        pass_signal_on();
    }
}

static void save(const char *end)
{
    if (owner == getpid()) {
        call(end);
        struct timespec deadline = {.tv_sec = time(NULL) + PATIENCE_SECONDS};
        while (sem_timedwait(&written, &deadline) != 0 && errno == EINTR) {
        }
        sem_post(&written); /* for the next who asks */
    }
}

static void on_abort(void)
{
    save("abort");
}

static void on_fatal_message(void)
{
    save("fatal message");
}

void mca_common_xyz_evidence_start(xyz_engine_t *running)
{
    struct sigaction action = {.sa_handler = on_termination, .sa_flags = SA_RESTART};
    const xyz_config_t *config = &running->config;
    if (config->report == XYZ_REPORT_NONE && config->report_file[0] == '\0' &&
        running->trace == NULL) {
        return;
    }
    engine = running;
    cause = NULL;
    sem_init(&calls, 0, 0);
    sem_init(&written, 0, 0);
    if (xyz_thread_start(&thread, "xyz-evidence", keep_evidence, NULL) != 0) {
        xyz_fail_no_memory(engine);
    }
    owner = getpid();
    sigaction(SIGTERM, NULL, &before);
    if (before.sa_handler != SIG_IGN) {
        sigaction(SIGTERM, &action, NULL);
    }
    mca_common_xyz_watch_aborts(on_abort);
    mca_common_xyz_before_failing(on_fatal_message);
}

void mca_common_xyz_evidence_stop(void)
{
    struct sigaction now;
    if (atomic_exchange(&owner, 0) == 0) {
        return;
    }
    sigaction(SIGTERM, NULL, &now);
    if (now.sa_handler == on_termination) { /* the program may have put its own there since */
        sigaction(SIGTERM, &before, NULL);
    }
    sem_post(&calls);
    pthread_join(thread, NULL);
}
