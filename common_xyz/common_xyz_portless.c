/* A job that spans nodes, of which some have no usable port. Only such ranks look at the others'
 * addresses, and the lowest speaks for all; the rest wait in MPI_Init meanwhile. */
#include "common_xyz/common_xyz_private.h"

static bool has_port(const xyz_engine_t *engine, uint32_t rank)
{
    xyz_address_t address;
    xyz_name_t name = xyz_name(xyz_name_job(engine->host.name), rank);
    return !mca_common_xyz_lookup(NULL, name, &address) || address.network.gid_count != 0;
}

static void check_portless(const xyz_engine_t *engine, bool has_alternative)
{
    const xyz_host_t *host = &engine->host;
    unsigned portless = 0;
    if (engine->parts[XYZ_PART_VERBS] != NULL || host->job_ranks <= host->node_ranks) {
        return;
    }
    for (uint32_t rank = 0; rank < host->job_ranks; rank++) {
        portless += !has_port(engine, rank);
        if (portless != 0 && rank < xyz_name_rank(host->name)) {
            return;
        }
    }
    char count[32];
    snprintf(count, sizeof(count), "%u of %u", portless, host->job_ranks);
    xyz_problem_t problem = {.severity = XYZ_WARNING,
                             .topic = "portless: warn",
                             .arguments = {count, host->node_name, engine->address.port_text}};
    if (!has_alternative || !engine->config.may_fall_back) {
        problem.topic = has_alternative ? "portless: stop" : "portless: alone";
        mca_common_xyz_fail_now(&problem);
    } else if (portless != host->job_ranks) {
        mca_common_xyz_tell(NULL, &problem);
    }
}

void mca_common_xyz_check_ports(bool has_alternative)
{
    static bool is_checked;
    if (!is_checked) {
        is_checked = true;
        check_portless(mca_common_xyz_engine(), has_alternative);
        mca_common_xyz_check_port_lists(mca_common_xyz_engine());
    }
}
