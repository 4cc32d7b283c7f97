/* Open MPI does not tell a transport when a job disconnects from another. So the communicators that
 * have ranks of each other job are counted here, and its peers are released when the last is freed.
 *
 * Needed by every version. Built into both components. */
#include "common_xyz/workarounds/workarounds.h"

#include "common_xyz/compat/ompi.h"
#include "ompi/mca/pml/pml.h"

#ifdef XYZ_BELOW_LIBMPI
#pragma weak mca_pml
#endif

typedef struct {
    uint64_t job;
    long places; /* of its ranks, in all communicators */
} job_t;

static mca_pml_base_module_t pml;
static xyz_map_t jobs; /* under the engine's lock */

static void count_ranks(xyz_engine_t *engine, const ompi_group_t *group, long change)
{
    for (int rank = 0; rank < group->grp_proc_count; rank++) {
        uint32_t number = mca_common_xyz_group_name(group, rank).jobid;
        if (number == xyz_name_job(engine->host.name)) {
            continue;
        }
        job_t *job = xyz_map_ensure(&jobs, number, sizeof(*job));
        if (job == NULL) {
            xyz_fail_no_memory(engine);
        }
        job->places += change;
        if (job->places == (change > 0)) {
            xyz_peers_set_released(engine, number, job->places == 0);
        }
        if (job->places == 0) {
            free(xyz_map_remove(&jobs, number));
        }
    }
}

static void count(ompi_communicator_t *comm, long change)
{
    xyz_engine_t *engine = mca_common_xyz_engine();
    if (engine == NULL || !OMPI_COMM_IS_DYNAMIC(comm) ||
        !OMPI_GROUP_IS_DENSE(comm->c_local_group) || !OMPI_GROUP_IS_DENSE(comm->c_remote_group)) {
        return;
    }
    xyz_lock(engine);
    count_ranks(engine, comm->c_local_group, change);
    count_ranks(engine, comm->c_remote_group, change);
    xyz_unlock(engine);
}

static int add_comm(ompi_communicator_t *comm)
{
    count(comm, 1);
    return pml.pml_add_comm(comm);
}

static int del_comm(ompi_communicator_t *comm)
{
    count(comm, -1);
    return pml.pml_del_comm(comm);
}

void mca_common_xyz_watch_disconnects(void)
{
    const mca_pml_base_module_t *volatile running = &mca_pml; /* NULL if it is weak and absent */
    if (running != NULL) {
        pml = mca_pml;
        mca_pml.pml_add_comm = add_comm;
        mca_pml.pml_del_comm = del_comm;
    }
}
