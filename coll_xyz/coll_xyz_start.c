/* Joining a communicator's group, and trying it. All ranks come to the same result. */
#include "coll_xyz.h"

/* A switch takes a while to learn of a member, so the wait for a probe doubles. */
#define FIRST_WAIT_MS 10
#define PROBES 7

typedef struct {
    uint64_t node;
    int leader;
} node_t;

static atomic_bool has_failed_trial; /* so later communicators do not wait for one */

/* Returns the number of nodes; 0 if some rank will not take part. */
static unsigned find_nodes(mca_coll_xyz_module_t *module, ompi_communicator_t *comm)
{
    xyz_engine_t *engine = mca_common_xyz_engine();
    size_t size = (size_t)ompi_comm_size(comm);
    xyz_map_t nodes = {0};
    unsigned count = 0;
    module->leaders = xyz_alloc(engine, size * sizeof(int));
    module->neighbours = xyz_alloc(engine, size * sizeof(int));
    for (int rank = 0; rank < (int)size; rank++) {
        xyz_address_t address;
        if (!engine->host.lookup(engine->host.context, mca_coll_xyz_name(comm, rank), &address) ||
            address.wire_version != XYZ_WIRE_VERSION || !address.has_multicast) {
            count = 0;
            break;
        }
        bool is_new = xyz_map_get(&nodes, address.node) == NULL;
        node_t *node = xyz_map_ensure(&nodes, address.node, sizeof(*node));
        if (node == NULL) {
            xyz_fail_no_memory(engine);
        }
        count += is_new;
        module->leaders[rank] = node->leader = is_new ? rank : node->leader;
        if (address.node == engine->address.node) {
            module->neighbours[module->neighbour_count++] = rank;
        }
    }
    xyz_map_clear(&nodes);
    return count;
}

static int least(int value, ompi_communicator_t *comm)
{
    int error = comm->c_coll->coll_allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_MIN, comm,
                                             comm->c_coll->coll_allreduce_module);
    return error == OMPI_SUCCESS ? value : 0;
}

static bool passes_trial(const mca_coll_xyz_module_t *module, ompi_communicator_t *comm)
{
    bool listens = module->channel != NULL && ompi_comm_rank(comm) != 0;
    for (unsigned probe = 0; probe < PROBES; probe++) {
        uint64_t deadline = xyz_milliseconds() + ((uint64_t)FIRST_WAIT_MS << probe);
        if (ompi_comm_rank(comm) == 0) {
            xyz_channel_probe(module->channel);
        }
        while (listens && !xyz_channel_has_heard(module->channel) &&
               xyz_milliseconds() < deadline) {
            opal_progress();
        }
        if (least(!listens || xyz_channel_has_heard(module->channel), comm)) {
            return true;
        }
    }
    has_failed_trial = true;
    return false;
}

/* Repairs need a lane between any two leaders. */
static bool reaches_leaders(const mca_coll_xyz_module_t *module, ompi_communicator_t *comm)
{
    xyz_engine_t *engine = mca_common_xyz_engine();
    bool reaches_all = true;
    for (int rank = 0; rank < ompi_comm_size(comm) && reaches_all; rank++) {
        if (module->leaders[rank] == rank) {
            xyz_name_t name = mca_coll_xyz_name(comm, rank);
            xyz_lock(engine);
            reaches_all = xyz_peer_get(engine, name)->reachable;
            xyz_unlock(engine);
        }
    }
    return reaches_all;
}

/* Returns why not, or NULL. */
static const char *join(mca_coll_xyz_module_t *module, ompi_communicator_t *comm, unsigned nodes)
{
    static const char *const is_lost = "its packets do not arrive";
    int rank = ompi_comm_rank(comm);
    const char *fault = NULL;
    int payload = INT_MAX;
    module->key = xyz_random();
    module->previous(&module->key, 1, MPI_UINT64_T, 0, comm, module->previous_module);
    if (module->leaders[rank] == rank) {
        fault = has_failed_trial                 ? is_lost
                : !reaches_leaders(module, comm) ? "xyz does not reach every node"
                                                 : NULL;
        module->channel =
            fault == NULL ? xyz_channel_open(mca_common_xyz_engine(), module->key, nodes, &fault)
                          : NULL;
        payload = module->channel != NULL ? (int)xyz_channel_payload(module->channel) : 0;
    }
    if ((module->payload = (size_t)least(payload, comm)) == 0) {
        return fault != NULL ? fault : "a rank cannot join the group";
    }
    if (module->channel != NULL) {
        xyz_channel_set_payload(module->channel, module->payload);
    }
    return passes_trial(module, comm) ? NULL : is_lost;
}

bool mca_coll_xyz_start(mca_coll_xyz_module_t *module, ompi_communicator_t *comm)
{
    xyz_engine_t *engine = mca_common_xyz_engine();
    unsigned nodes = find_nodes(module, comm);
    const char *fault = nodes >= 2   ? join(module, comm, nodes)
                        : nodes == 0 ? "some rank runs without it"
                                     : NULL;
    if (nodes >= 2 && fault == NULL) {
        module->packed = xyz_alloc(engine, MCA_COLL_XYZ_LONGEST);
        return true;
    }
    if (fault != NULL) {
        xyz_lock(engine);
        xyz_note_choice(engine, "multicast", fault, 0);
        xyz_unlock(engine);
    }
    mca_coll_xyz_stop(module);
    return false;
}

/* At the end of the job, the engine closes its channels itself. */
void mca_coll_xyz_stop(mca_coll_xyz_module_t *module)
{
    xyz_engine_t *engine = mca_common_xyz_engine();
    if (module->channel != NULL && engine != NULL && !mca_common_xyz_is_finalizing()) {
        xyz_channel_close(engine, module->key);
    }
    free(module->leaders);
    free(module->neighbours);
    free(module->packed);
    module->channel = NULL;
    module->leaders = module->neighbours = NULL;
    module->packed = NULL;
}
