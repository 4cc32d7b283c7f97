/* Large transfers between nodes: by RDMA on our own connections, or by the kernel module. It is a
 * part of its own, above the endpoints. */
#ifndef XYZ_VERBS_RDMA_H
#define XYZ_VERBS_RDMA_H

#include "engine/transport/verbs/endpoint/endpoint.h"
#include "engine/transport/verbs/rdma/kernel.h"

#define XYZ_STRIPES (2 * XYZ_RAILS) /* with twins */
#define XYZ_SEEN_BITS 32768
#define XYZ_RDMA_FROM (XYZ_FLOW_FRAGMENT + 1) /* one packet is cheaper than pinning */

/* If a region's handle has no key, its owner leases one for each piece of a transfer. */
enum {
    XYZ_KIND_KEY_REQUEST = XYZ_FIRST_KIND(XYZ_PART_RDMA),
    XYZ_KIND_KEY_REPLY,
    XYZ_KIND_KEY_RETURN,
    XYZ_KIND_STOP, /* see stop.c */
};

#define XYZ_KERNEL_RAIL XYZ_RAILS /* in a request: the key is for the kernel module */

typedef struct {
    xyz_id_t piece;
    xyz_id_t region;
    uint64_t offset;
    uint64_t length;
    uint32_t is_put;
    uint32_t rail;
} xyz_key_request_t;
XYZ_WIRE_SIZE(xyz_key_request_t, 40);

typedef struct {
    xyz_id_t piece;
    xyz_id_t lease; /* 0: refused */
    uint64_t remote_key;
} xyz_key_reply_t;
XYZ_WIRE_SIZE(xyz_key_reply_t, 24);

typedef struct {
    xyz_part_t part;
    xyz_network_t *network;

    xyz_registrar_t registrar;
    unsigned pin_rail; /* the one that a new pin is wanted for */
    size_t pinned_bytes;
    size_t pinned_count;
    size_t region_bytes; /* pinned for as long as their regions or transfers last */
    size_t pins_max;
    uint8_t seen[XYZ_SEEN_BITS / 8]; /* by a hash of their address: buffers that were sent lately */
    unsigned seen_count;
    unsigned srd_pieces; /* posted */

    xyz_queue_t failed; /* pieces that were found unable to start */
    xyz_chore_t chore;  /* ends those, and reads the module's completions */
    xyz_kernel_t kernel;
    xyz_map_t kernel_nodes; /* see kernel_peer.c */
} xyz_rdma_t;

static inline xyz_rdma_t *xyz_rdma_of(const xyz_engine_t *engine)
{
    return XYZ_OWNER(engine->parts[XYZ_PART_RDMA], xyz_rdma_t, part);
}

/* stop.c. Names a connection, as its other end knows it. */
typedef struct {
    uint32_t epoch;
    uint32_t xrc_target; /* or 0 */
    uint8_t here;
    uint8_t there;
    uint8_t is_twin;
    uint8_t is_set;
} xyz_stop_t;
XYZ_WIRE_SIZE(xyz_stop_t, 12);

xyz_stop_t xyz_stop_for(const xyz_path_t *path, const xyz_connection_t *connection);
void xyz_rdma_on_stop(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);

/* rdma.c. False if the module is named and cannot be used; the host has then been told. Close it
 * in either case, before the connections. */
bool xyz_rdma_open(xyz_rdma_t *rdma, xyz_engine_t *engine, xyz_network_t *network);
void xyz_rdma_close(xyz_rdma_t *rdma);
extern const xyz_mover_t xyz_rdma_mover;

/* lease.c */
void xyz_lease_on_request(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_leases_take_back(xyz_rdma_t *rdma, const xyz_peer_t *peer); /* with NULL, everyone's */
void xyz_lease_on_return(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);

/* memory.c */
void xyz_memory_open(xyz_rdma_t *rdma);

/* NULL on failure. Otherwise xyz_pin_on gives its registration with that rail. */
xyz_pin_t *xyz_memory_pin_piece(xyz_rdma_t *rdma, unsigned rail, void *base, size_t length,
                                unsigned access);
void xyz_memory_unpin(xyz_rdma_t *rdma, xyz_pin_t *pin);

/* Pins all of a transfer's own buffer at the first call, if the budget has room; later calls add
 * rails. False if its pieces must be pinned one by one. */
bool xyz_memory_pin_transfer(xyz_rdma_t *rdma, xyz_transfer_t *transfer, unsigned rail,
                             bool is_first);
void xyz_memory_unpin_transfer(xyz_rdma_t *rdma, xyz_transfer_t *transfer);

/* Whether the buffer was asked about before, and would stay pinned. */
bool xyz_memory_is_reused(xyz_rdma_t *rdma, const void *base);

static inline const struct ibv_mr *xyz_pin_on(const xyz_pin_t *pin, unsigned rail)
{
    return pin->rails[rail];
}

/* kernel_peer.c. The most that the module moves at once; 0 if it cannot, or has just failed. */
size_t xyz_endpoint_kernel_piece(xyz_endpoint_t *endpoint);
bool xyz_endpoint_kernel_is_ready(xyz_endpoint_t *endpoint); /* false while it is connecting */
void xyz_kernel_nodes_close(xyz_rdma_t *rdma);
void xyz_endpoint_kernel_failed(xyz_endpoint_t *endpoint, int error);
bool xyz_endpoint_kernel_lease(xyz_endpoint_t *endpoint, void *base, size_t length, unsigned access,
                               uint64_t *handle, uint32_t *key);

/* stripe.c. The paths that RDMA may take now, one for each pair of ports; calls for more. */
size_t xyz_stripes(xyz_endpoint_t *endpoint, xyz_path_t *paths[XYZ_STRIPES]);
bool xyz_path_can_rdma(const xyz_path_t *path);
xyz_path_t *xyz_stripe_for(xyz_path_t *const *paths, size_t count, size_t length);

#endif
