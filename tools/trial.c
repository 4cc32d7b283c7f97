#include "tools/info.h"

char info_cause[512];

static void tell(void *context, const xyz_problem_t *problem)
{
    (void)context;
    const char *const *arguments = problem->arguments;
    if (strcmp(problem->topic, "no reply") == 0) {
        snprintf(info_cause, sizeof(info_cause), "no reply in %s s", arguments[4]);
    } else { /* the last detail; one about a peer comes before its two ports */
        size_t last = problem->peer != NULL ? 4 : arguments[3] != NULL ? 3 : arguments[1] != NULL;
        snprintf(info_cause, sizeof(info_cause), "%s: %s", problem->topic,
                 arguments[last] != NULL ? arguments[last] : "");
    }
    if (problem->severity == XYZ_FATAL) {
        fprintf(stderr, "xyz-info: %s\n", info_cause);
        exit(1);
    }
}

static void log_line(void *context, const char *line)
{
    (void)context;
    fprintf(stderr, "xyz-info: %s\n", line);
}

static void unpin_nothing(void *context)
{
    (void)context;
}

xyz_engine_t *info_engine(const xyz_config_t *config, xyz_name_t name, const char *node_name,
                          bool (*lookup)(void *, xyz_name_t, xyz_address_t *))
{
    static const bool threads = false;
    xyz_config_t quiet = *config;
    quiet.trace[0] = '\0';
    xyz_host_t host = {.lookup = lookup,
                       .tell = tell,
                       .log = log_line,
                       .unpin_all = unpin_nothing,
                       .distance = mca_common_xyz_device_distance,
                       .name = name,
                       .node_name = node_name,
                       .node_ranks = 1,
                       .job_folder = mca_common_xyz_job_folder(),
                       .threads = &threads};
    return xyz_engine_create(&host, &quiet);
}
