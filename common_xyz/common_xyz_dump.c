/* The dump_signal parameter. Only a thread inside MPI may look at the engine, so the signal leaves
 * a request for the progress loop. If that does not come round, a thread of our own says so. */
#include "common_xyz/common_xyz_private.h"

#include <inttypes.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#define PATIENCE_SECONDS 1

static xyz_engine_t *engine;
static struct sigaction before;
static pthread_t thread;
static sem_t signals;
static atomic_bool is_wanted;
static atomic_bool is_stopping;
static _Atomic uint64_t last_poll;

/* In one write, so that ranks' texts do not mingle. */
static void print(void (*write)(FILE *out))
{
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (out != NULL) {
        write(out);
        fclose(out);
        fwrite(text, 1, length, stderr);
        free(text);
    }
}

static void write_title(FILE *out)
{
    fprintf(out, "xyz state of rank %u in job %u on %s:", xyz_name_rank(engine->host.name),
            xyz_name_job(engine->host.name), engine->address.host);
}

static void write_state(FILE *out)
{
    write_title(out);
    fputs(" inside MPI\n", out);
    xyz_lock(engine);
    xyz_engine_describe(engine, out);
    xyz_unlock(engine);
}

static void write_absence(FILE *out)
{
    write_title(out);
    fprintf(out, " outside MPI's progress for %" PRIu64 " s\n",
            (xyz_milliseconds() - last_poll) / 1000);
}

static int dump_if_wanted(void)
{
    atomic_store_explicit(&last_poll, xyz_milliseconds(), memory_order_relaxed);
    if (atomic_load_explicit(&is_wanted, memory_order_relaxed) &&
        atomic_exchange(&is_wanted, false)) {
        print(write_state);
    }
    return 0;
}

static void *stand_in(void *unused)
{
    while (sem_wait(&signals) != 0 || !is_stopping) {
        sleep(PATIENCE_SECONDS);
        if (atomic_exchange(&is_wanted, false)) {
            print(write_absence);
        }
    }
    return unused;
}

static void on_signal(int number)
{
    (void)number;
    is_wanted = true;
    sem_post(&signals);
}

void mca_common_xyz_dump_start(xyz_engine_t *running)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    engine = running;
    if (engine->config.dump_signal == 0) {
        return;
    }
    is_stopping = false;
    last_poll = xyz_milliseconds();
    sem_init(&signals, 0, 0);
    if (xyz_thread_start(&thread, "xyz-dump", stand_in, NULL) != 0) {
        xyz_fail_no_memory(engine);
    }
    sigaction(engine->config.dump_signal, &action, &before);
    opal_progress_register_lp(dump_if_wanted);
}

void mca_common_xyz_dump_stop(void)
{
    if (engine->config.dump_signal == 0) {
        return;
    }
    opal_progress_unregister(dump_if_wanted);
    sigaction(engine->config.dump_signal, &before, NULL);
    is_stopping = true;
    sem_post(&signals);
    pthread_join(thread, NULL);
}
