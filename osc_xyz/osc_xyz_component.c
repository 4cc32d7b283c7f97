/* Which windows osc/xyz takes. Open MPI does not make the ranks agree on that, so they do here. */
#include "osc_xyz.h"

#define PRIORITY 110 /* above osc/rdma and osc/sm */

static int register_parameters(void)
{
    bool fits = mca_common_xyz_fits("osc", MCA_COMMON_XYZ_SIZE_FITS(ompi_win_t) &&
                                               MCA_COMMON_XYZ_SIZE_FITS(ompi_op_t) &&
                                               MCA_COMMON_XYZ_SIZE_FITS(ompi_datatype_t) &&
                                               MCA_COMMON_XYZ_SIZE_FITS(ompi_request_t));
    return fits ? OMPI_SUCCESS : OMPI_ERR_NOT_AVAILABLE;
}

static int init(bool progress_threads, bool mpi_threads)
{
    (void)progress_threads, (void)mpi_threads;
    return OMPI_SUCCESS;
}

static int finalize(void)
{
    return OMPI_SUCCESS;
}

/* False if some rank does not run xyz, and so will not come to an agreement. */
static bool look_at_ranks(xyz_engine_t *engine, const ompi_communicator_t *comm, int *reaches_all)
{
    bool all_run = true;
    xyz_address_t address;
    xyz_lock(engine);
    for (int rank = 0; rank < comm->c_local_group->grp_proc_count && all_run; rank++) {
        const ompi_proc_t *proc = ompi_group_peer_lookup(comm->c_local_group, rank);
        const xyz_peer_t *peer = xyz_peer_get(engine, mca_common_xyz_name(&proc->super));
        *reaches_all &= peer->reachable;
        all_run = peer->reachable || xyz_peer_address(peer, &address);
    }
    xyz_unlock(engine);
    return all_run;
}

static int query(ompi_win_t *win, void **base, size_t size, mca_common_xyz_unit_t unit,
                 ompi_communicator_t *comm, opal_info_t *info, int flavor)
{
    (void)unit, (void)info;
    xyz_engine_t *engine = mca_common_xyz_engine();
    if (engine != NULL && flavor == MPI_WIN_FLAVOR_SHARED) {
        mca_osc_xyz_keep_shared_hint(win);
    }
    int is_able =
        flavor != MPI_WIN_FLAVOR_CREATE || size == 0 || mca_common_xyz_is_host_address(*base);
    if (engine == NULL || flavor == MPI_WIN_FLAVOR_SHARED ||
        (!mca_common_xyz_carries_all() && !look_at_ranks(engine, comm, &is_able))) {
        return -1;
    }
    int error = comm->c_coll->coll_allreduce(MPI_IN_PLACE, &is_able, 1, MPI_INT, MPI_MIN, comm,
                                             comm->c_coll->coll_allreduce_module);
    return error == OMPI_SUCCESS && is_able ? PRIORITY : -1;
}

ompi_osc_base_component_t mca_osc_xyz_component = {
    .osc_version = {MCA_COMMON_XYZ_OSC_VERSION, MCA_COMMON_XYZ_IDENTITY,
                    .mca_register_component_params = register_parameters},
    .osc_data = {.param_field = MCA_BASE_METADATA_PARAM_NONE},
    .osc_init = init,
    .osc_query = query,
    .osc_select = mca_osc_xyz_open,
    .osc_finalize = finalize,
};
