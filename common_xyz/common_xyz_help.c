/* Shows messages. They go straight to standard error: Open MPI's own way passes through the
 * launcher, and loses a message when the job is ending. */
#include "common_xyz/common_xyz_private.h"
#include "opal/util/output.h"

#include <errno.h>
#include <time.h>
#include <unistd.h>

#define TURN_SECONDS 3
#define LAST_TURN 4
#define RULE "--------------------------------------------------------------------------\n"

static bool (*survives)(xyz_peer_t *peer);
static void (*last_call)(void);

void mca_common_xyz_before_failing(void (*call)(void))
{
    last_call = call;
}

void mca_common_xyz_survive_with(bool (*survive)(xyz_peer_t *peer))
{
    survives = survive;
}

static void show(const xyz_problem_t *problem)
{
    const char *const *a = problem->arguments;
    char *text;
    if (asprintf(&text, mca_common_xyz_message(problem->topic), a[0], a[1], a[2], a[3], a[4], a[5],
                 a[6], a[7]) < 0) {
        text = NULL;
    }
    fprintf(stderr, RULE "%s" RULE "%s", text != NULL ? text : problem->topic,
            problem->history != NULL ? problem->history : "");
    free(text);
}

void mca_common_xyz_log(void *context, const char *line)
{
    (void)context;
    opal_output(0, "xyz rank %u: %s", opal_proc_local_get()->proc_name.vpid, line);
}

/* Many ranks may meet the same fault. Lower ones speak first, and end the job before the others'
 * turn comes, so the user reads one message. */
static void wait_for_turn(void)
{
    struct timespec left = {0};
    for (uint32_t rank = opal_proc_local_get()->proc_name.vpid; rank != 0; rank /= 2) {
        left.tv_sec += left.tv_sec < (time_t)LAST_TURN * TURN_SECONDS ? TURN_SECONDS : 0;
    }
    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}

void mca_common_xyz_fail_now(const xyz_problem_t *problem)
{
    show(problem);
    if (last_call != NULL) {
        last_call();
    }
    mca_common_xyz_abort_job();
    _exit(1);
}

void mca_common_xyz_tell(void *context, const xyz_problem_t *problem)
{
    (void)context;
    if (problem->severity == XYZ_WARNING) {
        show(problem);
        return;
    }
    if (problem->severity == XYZ_PEER_LOST && survives != NULL && survives(problem->peer)) {
        return;
    }
    fflush(stdout);
    wait_for_turn();
    mca_common_xyz_fail_now(problem);
}
