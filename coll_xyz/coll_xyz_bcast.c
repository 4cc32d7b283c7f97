/* One broadcast. Ranks may pass different datatypes, so all that they decide goes by bytes. */
#include "coll_xyz.h"

#include "ompi/mca/coll/base/coll_base_functions.h"
#include "ompi/mca/coll/base/coll_tags.h"
#include "ompi/mca/pml/pml.h"

static int place_of(const mca_coll_xyz_module_t *module, int rank)
{
    int place = 0;
    while (module->neighbours[place] != rank) {
        place++;
    }
    return place;
}

/* Along a binomial tree of the node's ranks, from the first that has the bytes. On the root's node,
 * the leader multicasts them before it passes them on. */
static int spread(mca_coll_xyz_module_t *module, int length, int root, ompi_communicator_t *comm)
{
    int rank = ompi_comm_rank(comm);
    int count = module->neighbour_count;
    bool is_roots_node = module->leaders[root] == module->leaders[rank];
    int first = is_roots_node ? place_of(module, root) : 0;
    int own = (place_of(module, rank) - first + count) % count;
    int step = 1;
    int error = OMPI_SUCCESS;
    while (step < count && (own & step) == 0) {
        step *= 2;
    }
    if (own != 0) {
        error = MCA_PML_CALL(recv(module->packed, length, MPI_PACKED,
                                  module->neighbours[(first + own - step) % count],
                                  MCA_COLL_BASE_TAG_BCAST, comm, MPI_STATUS_IGNORE));
    }
    if (module->channel != NULL && is_roots_node) {
        xyz_channel_send(module->channel, module->packed, (size_t)length);
    } else if (module->channel != NULL) {
        xyz_name_t sender = mca_coll_xyz_name(comm, module->leaders[root]);
        while (!xyz_channel_receive(module->channel, sender, module->packed, (size_t)length)) {
            opal_progress();
        }
    }
    while (error == OMPI_SUCCESS && (step /= 2) != 0) {
        if (own + step < count) {
            error = MCA_PML_CALL(send(module->packed, length, MPI_PACKED,
                                      module->neighbours[(first + own + step) % count],
                                      MCA_COLL_BASE_TAG_BCAST, MCA_PML_BASE_SEND_STANDARD, comm));
        }
    }
    return error;
}

/* A barrier now and then keeps the roots from overrunning receivers, or what they keep to repair.
 */
static int multicast(mca_coll_xyz_module_t *module, void *data, mca_common_xyz_count_t count,
                     ompi_datatype_t *datatype, int root, ompi_communicator_t *comm)
{
    int length = (int)((size_t)count * datatype->super.size);
    size_t packets = xyz_divide_up((size_t)length, module->payload);
    bool is_root = ompi_comm_rank(comm) == root;
    int error = OMPI_SUCCESS;
    if ((module->packets += packets) > XYZ_GROUP_PACKETS) {
        module->packets = packets;
        error = comm->c_coll->coll_barrier(comm, comm->c_coll->coll_barrier_module);
    }
    if (error == OMPI_SUCCESS && is_root) {
        error = ompi_datatype_sndrcv(data, count, datatype, module->packed, length, MPI_PACKED);
    }
    error = error == OMPI_SUCCESS ? spread(module, length, root, comm) : error;
    if (error == OMPI_SUCCESS && !is_root) {
        error = ompi_datatype_sndrcv(module->packed, length, MPI_PACKED, data, count, datatype);
    }
    return error;
}

int mca_coll_xyz_bcast(void *data, mca_common_xyz_count_t count, ompi_datatype_t *datatype,
                       int root, ompi_communicator_t *comm, mca_coll_base_module_t *base)
{
    mca_coll_xyz_module_t *module = (mca_coll_xyz_module_t *)base;
    size_t length = (size_t)count * datatype->super.size;
    bool is_short = length <= MCA_COLL_XYZ_LONGEST;
    if (length == 0) { /* ranks with a count of 0 do not even get here */
        return OMPI_SUCCESS;
    }
    if (module->is_busy) { /* the next best, or an allreduce, has called the communicator's again */
        return ompi_coll_base_bcast_intra_basic_linear(data, count, datatype, root, comm, base);
    }
    module->is_busy = true;
    if (is_short && module->state == MCA_COLL_XYZ_UNTRIED) {
        module->state = mca_coll_xyz_start(module, comm) ? MCA_COLL_XYZ_ON : MCA_COLL_XYZ_OFF;
    }
    int error = is_short && module->state == MCA_COLL_XYZ_ON &&
                        length <= XYZ_GROUP_PACKETS / 2 * module->payload
                    ? multicast(module, data, count, datatype, root, comm)
                    : module->previous(data, count, datatype, root, comm, module->previous_module);
    module->is_busy = false;
    return error;
}
