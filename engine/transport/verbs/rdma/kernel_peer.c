/* Whether the kernel module serves an endpoint just now. */
#include "engine/base/system.h"
#include "engine/transport/verbs/rdma/rdma.h"

#include <errno.h>

/* Connecting may wait for seconds. So a thread does it, and a node that has failed is left alone
 * for all of its ranks. */
typedef struct {
    uint64_t node;
    uint64_t until;
    enum { UNCONNECTED, CONNECTING, CONNECTED } state;
    pthread_t thread;
    const xyz_engine_t *engine;
    xyz_kernel_address_t address;
    atomic_bool is_settled;
    int error;
} kernel_node_t;

static uint64_t kernel_node(const xyz_endpoint_t *endpoint)
{
    return xyz_hash(0, endpoint->kernel->key, sizeof(endpoint->kernel->key));
}

size_t xyz_endpoint_kernel_piece(xyz_endpoint_t *endpoint)
{
    const xyz_rdma_t *rdma = xyz_rdma_of(endpoint->flow.peer->engine);
    if (rdma->kernel.fd < 0) {
        return 0;
    }
    xyz_endpoint_path(endpoint);
    if (endpoint->kernel == NULL) {
        return 0;
    }
    const kernel_node_t *node = xyz_map_get(&rdma->kernel_nodes, kernel_node(endpoint));
    size_t piece = node == NULL || endpoint->all->now >= node->until ? endpoint->piece : 0;
    while (piece >
           xyz_min(endpoint->kernel->max_length, rdma->network->address->kernel.max_length)) {
        piece /= 2;
    }
    return piece;
}

static kernel_node_t *node_of(const xyz_endpoint_t *endpoint)
{
    xyz_engine_t *engine = endpoint->flow.peer->engine;
    kernel_node_t *node =
        xyz_map_ensure(&xyz_rdma_of(engine)->kernel_nodes, kernel_node(endpoint), sizeof(*node));
    if (node == NULL) {
        xyz_fail_no_memory(engine);
    }
    return node;
}

/* These errors are about one buffer, and not about the connection. */
void xyz_endpoint_kernel_failed(xyz_endpoint_t *endpoint, int error)
{
    xyz_rdma_t *rdma = xyz_rdma_of(endpoint->flow.peer->engine);
    if (error == ENOMEM || error == EFAULT || error == EMSGSIZE || error == EDQUOT ||
        error == EAGAIN) {
        return;
    }
    kernel_node_t *node = node_of(endpoint);
    node->until = xyz_milliseconds() + XYZ_BACK_OFF_MS;
    node->state = node->state == CONNECTING ? CONNECTING : UNCONNECTED;
    rdma->part.engine->counters.kernel_faults++;
}

static void *connect_node(void *argument)
{
    kernel_node_t *node = argument;
    node->error = xyz_kernel_connect(node->engine, &node->address);
    node->is_settled = true;
    return NULL;
}

/* Without a thread, the first transfer waits for the connection instead. */
bool xyz_endpoint_kernel_is_ready(xyz_endpoint_t *endpoint)
{
    kernel_node_t *node = node_of(endpoint);
    if (node->state == UNCONNECTED) {
        node->engine = endpoint->flow.peer->engine;
        node->address = *endpoint->kernel;
        node->is_settled = false;
        node->state = xyz_thread_start(&node->thread, "xyz-connect", connect_node, node) == 0
                          ? CONNECTING
                          : CONNECTED;
    }
    if (node->state == CONNECTING && node->is_settled) {
        pthread_join(node->thread, NULL);
        node->state = CONNECTED;
        if (node->error != 0) {
            xyz_endpoint_kernel_failed(endpoint, node->error);
        }
    }
    return node->state == CONNECTED;
}

void xyz_kernel_nodes_close(xyz_rdma_t *rdma)
{
    XYZ_EACH_IN_MAP (const kernel_node_t, node, &rdma->kernel_nodes) {
        if (node->state == CONNECTING) {
            pthread_join(node->thread, NULL);
        }
    }
    xyz_map_clear(&rdma->kernel_nodes);
}

bool xyz_endpoint_kernel_lease(xyz_endpoint_t *endpoint, void *base, size_t length, unsigned access,
                               uint64_t *handle, uint32_t *key)
{
    if (xyz_endpoint_kernel_piece(endpoint) == 0 || !xyz_endpoint_kernel_is_ready(endpoint)) {
        return false;
    }
    int error = xyz_kernel_lease(&xyz_rdma_of(endpoint->flow.peer->engine)->kernel,
                                 endpoint->kernel, base, length, access, handle, key);
    if (error != 0) {
        xyz_endpoint_kernel_failed(endpoint, error);
    }
    return error == 0;
}
