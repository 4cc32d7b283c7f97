/* Whether Open MPI really finds and selects xyz. Nothing short of a job shows that, so this program
 * runs itself as one of a single rank, and reads what xyz reports. */
#include "tools/info.h"

#include <fcntl.h>
#include <mpi.h>
#include <sys/wait.h>
#include <unistd.h>

#define JOB_SECONDS 60

int info_be_a_job(void)
{
    alarm(JOB_SECONDS);
    MPI_Init(NULL, NULL);
    int found;
    for (int i = 0; i < 100; i++) { /* xyz looks at the choice of PML from the progress loop */
        MPI_Iprobe(0, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    }
    return MPI_Finalize();
}

/* With `variable` set to xyz, and that PML, unless they are NULL. Returns whether it ended well. */
static bool run_job(const char *variable, const char *pml, char *output, size_t size)
{
    int ends[2];
    int status = 1;
    size_t used = 0;
    pid_t child = pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (child == 0) {
        dup2(ends[1], STDOUT_FILENO);
        dup2(ends[1], STDERR_FILENO);
        unsetenv("OMPI_MCA_btl_xyz_report");
        unsetenv("OMPI_MCA_mtl_xyz_report");
        setenv("OMPI_MCA_common_xyz_report", "json", true);
        if (variable != NULL) {
            setenv(variable, "xyz", true);
        }
        if (pml != NULL) {
            setenv("OMPI_MCA_pml", pml, true);
        }
        execl("/proc/self/exe", "xyz-info", "--be-a-job", NULL);
        _exit(1);
    }
    if (child > 0) {
        close(ends[1]);
        for (ssize_t length; (length = read(ends[0], output + used, size - 1 - used)) > 0;) {
            used += (size_t)length;
        }
        close(ends[0]);
        waitpid(child, &status, 0);
    }
    output[used] = '\0';
    return status == 0;
}

/* The first line that says something: xyz's own if there is one, and else Open MPI's. */
static const char *complaint(char *output)
{
    char *line =
        strstr(output, "xyz: ") != NULL ? strstr(output, "xyz: ") : output + strspn(output, "-\n ");
    line[strcspn(line, "\n")] = '\0';
    return line;
}

static bool uses(const char *output, const char *name)
{
    char wanted[32];
    snprintf(wanted, sizeof(wanted), "\"component\":\"%s\"", name);
    return strstr(output, wanted) != NULL && strstr(output, "has no effect") == NULL;
}

/* Where a site has made one component the default, the other may well need its PML named. */
static void try_component(const char *name, const char *variable, const char *pml, bool has_default)
{
    static char output[65536];
    char fix[128];
    bool ended_well = run_job(variable, NULL, output, sizeof(output));
    if (ended_well && uses(output, name)) {
        info_finding(name, NULL, "mpirun --mca %s xyz selects it", name);
    } else if (strstr(output, "has no effect") != NULL) {
        snprintf(fix, sizeof(fix), "add --mca pml %s", pml);
        if (has_default && run_job(variable, pml, output, sizeof(output)) && uses(output, name)) {
            info_finding(name, NULL, "mpirun --mca pml %s --mca %s xyz selects it", pml, name);
        } else {
            info_finding(name, fix,
                         "xyz is found, but Open MPI chooses another point-to-point layer");
        }
    } else if (ended_well && uses(output, "mtl")) {
        info_finding(name, NULL, "it is found, but the mtl parameter names xyz too, and that wins");
    } else if (strstr(output, "xyz: ") != NULL) {
        info_finding(name, "run a job to read the whole message", "%s", complaint(output));
    } else {
        info_finding(name,
                     "source share/xyz/env.sh of xyz's prefix, or install xyz for this Open MPI; "
                     "and see that no pml parameter shuts it out",
                     "Open MPI does not load it%s%s", ended_well ? "" : ": ",
                     ended_well ? "" : complaint(output));
    }
}

void info_selection(void)
{
    static char output[65536];
    if (info_lacks_pmix()) {
        info_singletons();
    }
    if (info_is_launched()) {
        info_finding("selection", NULL,
                     "not tried under a launcher; run xyz-info by itself for that");
        return;
    }
    run_job(NULL, NULL, output, sizeof(output));
    const char *usual = uses(output, "mtl")   ? "uses mtl/xyz"
                        : uses(output, "btl") ? "uses btl/xyz"
                                              : NULL;
    try_component("btl", "OMPI_MCA_btl", "ob1", usual != NULL);
    try_component("mtl", "OMPI_MCA_mtl", "cm", usual != NULL);
    info_finding("default", NULL, "plain mpirun %s", usual != NULL ? usual : "does not use xyz");
}
