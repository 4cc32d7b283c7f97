/* The verbs transport's private state, shared by its files. All of it is under the engine's lock.
 */
#ifndef XYZ_VERBS_STATE_H
#define XYZ_VERBS_STATE_H

#include "engine/core/transfer.h"
#include "engine/verbs/service.h"

/* A work request's id is a pointer, with one of these in its low bits. */
enum {
    XYZ_WORK_RECEIVE,
    XYZ_WORK_SEND,
    XYZ_WORK_SIGNALLED_SEND,
    XYZ_WORK_PIECE,
    XYZ_WORK_MASK = 7
};

#define XYZ_REPOST_BATCH 16
#define XYZ_SIGNALS (2 * XYZ_SEND_DEPTH / XYZ_SIGNAL_EVERY)
#define XYZ_RDMA_FROM (XYZ_FLOW_FRAGMENT + 1) /* one packet is cheaper than pinning */

typedef struct xyz_verbs xyz_verbs_t;

/* The connection to one peer, as the engine sees it. */
typedef struct {
    xyz_flow_t flow;
    xyz_verbs_t *verbs;
    struct ibv_qp *qp;               /* NULL until connected */
    uint32_t posted;                 /* sends, ever */
    uint32_t completed;              /* of those, how many are known to have left the send queue */
    uint32_t signalled[XYZ_SIGNALS]; /* `posted` as it was at each recent signalled send */
    uint32_t signals;
    uint32_t signals_seen;
    const char *broken; /* why the connection has ended, though nothing was lost */
    bool is_connecting;
    bool said_goodbye;
    size_t piece;          /* the smaller of both sides' */
    unsigned pieces;       /* RDMA operations under way */
    xyz_queue_t transfers; /* with pieces still to start */
    xyz_connection_t *connection;
    xyz_node_t all;
} xyz_link_t;

struct xyz_verbs {
    xyz_transport_t transport;
    xyz_engine_t *engine;
    xyz_flows_t flows;
    unsigned polls;
    unsigned completions; /* asked for and not yet seen */
    unsigned spent_count;
    char *spent[XYZ_REPOST_BATCH]; /* receive slots to post again */
    xyz_queue_t links;
    uint64_t goodbye_deadline;

    xyz_registrar_t registrar;
    size_t pinned_bytes;
    size_t pinned_count;
    size_t region_bytes; /* pinned for as long as their regions are open */

    xyz_device_t device;
    xyz_service_t service;
};

static inline xyz_verbs_t *xyz_verbs_of(xyz_transport_t *transport)
{
    return XYZ_OWNER(transport, xyz_verbs_t, transport);
}

static inline xyz_link_t *xyz_link_of(xyz_flow_t *flow)
{
    return XYZ_OWNER(flow, xyz_link_t, flow);
}

/* link.c */
extern const xyz_link_ops_t xyz_link_ops;
xyz_link_t *xyz_link_create(xyz_verbs_t *verbs, xyz_peer_t *peer,
                            const xyz_port_address_t *address);
bool xyz_link_is_up(xyz_link_t *link);
void xyz_link_post(xyz_link_t *link, struct ibv_send_wr *request);
void xyz_link_completed(xyz_link_t *link, const struct ibv_wc *completion);

/* receive.c */
void xyz_verbs_post_receives(xyz_verbs_t *verbs);
unsigned xyz_verbs_poll(xyz_transport_t *transport);

/* memory.c */
void xyz_memory_open(xyz_verbs_t *verbs);
xyz_pin_t *xyz_memory_pin(xyz_verbs_t *verbs, void *base, size_t length, unsigned access);
void xyz_memory_unpin(xyz_verbs_t *verbs, xyz_pin_t *pin);

/* rdma.c */
extern const xyz_mover_t xyz_rdma_mover;
void xyz_rdma_open(xyz_verbs_t *verbs);
void xyz_rdma_completed(void *piece, const struct ibv_wc *completion);

#endif
