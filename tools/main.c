#include "tools/info.h"

#include <mpi.h>
#include <unistd.h>

static const char usage[] =
    "Usage: xyz-info [--json] [--require-port]\n"
    "       mpirun --map-by node ... xyz-info --check [--json]\n"
    "\n"
    "Shows this node's RDMA ports, which of them xyz would use and why, and whether Open MPI "
    "finds\n"
    "and selects xyz, with the fix for each problem. Parameters are read as in a job.\n"
    "\n"
    "  --check         try every pair of the job's nodes, and show paths, latencies and failures\n"
    "  --require-port  count it as a problem if the node has no usable RDMA port\n"
    "  --json          print one line of JSON\n"
    "  --version       print the version of xyz, and the Open MPI that it was built for\n"
    "  --help          print this\n"
    "\n"
    "The exit status is 0 if all is well, 1 if there is a problem, and 2 for a wrong option.\n";

static int describe_node(bool needs_port)
{
    char host[256] = "";
    xyz_config_t config;
    const char *value;
    int provided;
    gethostname(host, sizeof(host) - 1);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided); /* reads the parameter files */
    mca_common_xyz_register(NULL);
    const xyz_parameter_t *bad = mca_common_xyz_try_config(&config, &value);
    info_begin(host);
    info_node(&config, host, needs_port);
    char *unknown = mca_common_xyz_unknown_names();
    if (unknown != NULL) {
        info_finding("names", "correct or remove them", "no such parameters: %s", unknown);
        free(unknown);
    }
    if (bad != NULL) {
        char fix[512];
        snprintf(fix, sizeof(fix), "set it to %s", bad->allowed);
        info_finding("parameters", fix, "btl_xyz_%s cannot be \"%s\"", bad->name, value);
    } else {
        info_selection();
    }
    info_end();
    return info_problems != 0;
}

int main(int argc, char **argv)
{
    bool checks = false;
    bool needs_port = false;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--be-a-job") == 0) { /* see selection.c */
            return info_be_a_job();
        }
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0) {
            return fputs(usage, stdout) < 0;
        }
        if (strcmp(argv[i], "--version") == 0) {
            return printf("xyz " XYZ_VERSION ", wire version %u, for Open MPI %d.%d.%d\n",
                          XYZ_WIRE_VERSION, OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION,
                          OPAL_RELEASE_VERSION) < 0;
        }
        if (strcmp(argv[i], "--require-port") == 0) {
            needs_port = true;
        } else if (strcmp(argv[i], "--json") == 0) {
            info_is_json = true;
        } else if (strcmp(argv[i], "--check") == 0) {
            checks = true;
        } else {
            fprintf(stderr, "xyz-info: there is no option %s.\n%s", argv[i], usage);
            return 2;
        }
    }
    if (checks && needs_port) {
        fprintf(stderr, "xyz-info: --require-port is about one node; leave out --check.\n");
        return 2;
    }
    setvbuf(stdout, NULL, _IOFBF, 1 << 16); /* so that nodes' texts do not mingle under mpirun */
    return checks ? info_check_paths() : describe_node(needs_port);
}
