/* coll/xyz: MPI_Bcast by multicast. One rank of each node, its leader, is a member of the engine's
 * channel, and messages do the rest within the node. */
#ifndef COLL_XYZ_H
#define COLL_XYZ_H

#include "common_xyz/common_xyz.h"
#include "common_xyz/compat/ompi.h"
#include "ompi/datatype/ompi_datatype.h"
#include "ompi/mca/coll/coll.h"

typedef struct {
    mca_coll_base_module_t super;
    mca_coll_base_module_bcast_fn_t previous;
    mca_coll_base_module_t *previous_module;
    enum { MCA_COLL_XYZ_UNTRIED, MCA_COLL_XYZ_ON, MCA_COLL_XYZ_OFF } state;
    bool is_busy; /* in a broadcast, or in a collective for its sake */

    int *leaders;    /* of each rank's node */
    int *neighbours; /* the ranks of this node, in order */
    int neighbour_count;

    uint64_t key;
    xyz_channel_t *channel; /* a leader's */
    size_t payload;
    size_t packets; /* since all ranks last met */
    char *packed;
} mca_coll_xyz_module_t;

/* Beyond this, a tree's RDMA takes less than the copies at both ends. */
#define MCA_COLL_XYZ_LONGEST (32 * XYZ_KIB)

OMPI_DECLSPEC extern MCA_COMMON_XYZ_COLL_COMPONENT mca_coll_xyz_component;

/* coll_xyz_start.c. Collective. Whether the communicator's broadcasts can go by multicast. */
bool mca_coll_xyz_start(mca_coll_xyz_module_t *module, ompi_communicator_t *comm);
void mca_coll_xyz_stop(mca_coll_xyz_module_t *module);

/* coll_xyz_bcast.c */
int mca_coll_xyz_bcast(void *data, mca_common_xyz_count_t count, ompi_datatype_t *datatype,
                       int root, ompi_communicator_t *comm, mca_coll_base_module_t *base);

static inline xyz_name_t mca_coll_xyz_name(ompi_communicator_t *comm, int rank)
{
    return mca_common_xyz_name(&ompi_comm_peer_lookup(comm, rank)->super);
}

#endif
