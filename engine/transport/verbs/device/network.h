/* The ports that a rank has opened, called rails, and what their connections share. Apart from the
 * fields marked otherwise nothing here changes after opening, so the service thread may read it. */
#ifndef XYZ_VERBS_DEVICE_NETWORK_H
#define XYZ_VERBS_DEVICE_NETWORK_H

#include "engine/core/log.h"
#include "engine/transport/verbs/device/packet.h"
#include "engine/transport/verbs/device/plan.h"
#include "engine/transport/verbs/device/ports.h"
#include "engine/transport/verbs/device/ud_qp.h"

#define XYZ_SEND_DEPTH 128 /* requests that a connection may have posted and not seen completed */
#define XYZ_SPARE_SENDS 2  /* besides those: the greeting, and the marker of a drain */

typedef struct xyz_network xyz_network_t;

typedef struct {
    xyz_network_t *network;
    unsigned index;
    xyz_rail_address_t *address;
    xyz_candidate_t port;
    xyz_buffers_t buffers;
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_cq *cq;                /* of everything but hellos */
    struct ibv_comp_channel *channel; /* its channel, if the rank may sleep */
    struct ibv_cq_ex *timed_cq;       /* the same queue, if it has timestamps */
    uint64_t clock_mask;
    uint64_t clock_khz;
    struct ibv_mr *send_mr; /* of the network's pool */
    xyz_pool_t scratch;     /* that the card may overwrite at will */
    struct ibv_xrcd *domain;
    uint32_t inline_max;
    uint32_t depth; /* XYZ_SEND_DEPTH, or what the card allows */
    uint32_t signal_every;
    uint32_t max_completions; /* that connections may have asked for and not seen, all together */
    uint8_t reads;            /* RDMA reads that we may have in flight on a connection */
    uint32_t keys;            /* the rank's share of the card's */
    uint32_t max_targets;     /* likewise, of XRC */

    uint32_t targets; /* that the service thread has made and still holds */

    _Atomic uint32_t own_queues; /* slots that have one */
    atomic_bool is_used;         /* by a connection, so completions may come */

    /* The engine's. */
    xyz_receive_pool_t srq_pool;
    xyz_receive_pool_t xrc_pool;
    xyz_ud_qp_t datagrams;
    uint32_t completions;
    bool has_failed;
    const char *outage; /* what the port has last reported to be wrong with it; or NULL */

    /* The service thread's. */
    struct ibv_comp_channel *control_channel;
    xyz_ud_qp_t control;
} xyz_rail_t;

struct xyz_network {
    const xyz_config_t *config;
    xyz_name_t name;
    xyz_network_address_t *address;
    xyz_shape_t shape;
    xyz_budget_t budget;
    xyz_pool_t send_pool;
    _Atomic uint32_t connections; /* places in the budget that are taken */
    xyz_map_t places;             /* the service thread's; see connection.c */
    unsigned rail_count;
    xyz_rail_t rails[XYZ_RAILS];
};

/* Fills in the engine's network address. False, with a reason in its port_text and nothing left
 * open, if there is no rail. */
bool xyz_network_open(xyz_network_t *network, xyz_engine_t *engine);
void xyz_network_close(xyz_network_t *network);
size_t xyz_network_pool_bytes(const xyz_network_t *network);

static inline xyz_rail_t *xyz_route_rail(xyz_network_t *network, const xyz_route_t *route)
{
    return &network->rails[network->address->gids[route->here].rail];
}

/* rail.c. The first takes a rail with its context, which may be NULL. It returns what could not be
 * done, with errno set, or NULL. Close it in either case. */
const char *xyz_rail_open(xyz_rail_t *rail, xyz_engine_t *engine);
void xyz_rail_close(xyz_rail_t *rail);

/* Why peers cannot reach the port by the address that it has published; or NULL. */
const char *xyz_rail_outage(const xyz_rail_t *rail);

/* rail_datagrams.c. False if the card has datagrams, and something else is wrong. */
bool xyz_rail_open_datagrams(xyz_rail_t *rail, xyz_engine_t *engine,
                             const struct ibv_device_attr *limits);
struct ibv_comp_channel *xyz_rail_create_channel(const xyz_rail_t *rail);

/* ah.c. False while our end's address is gone. */
bool xyz_rail_ah_attr(const xyz_rail_t *rail, const xyz_gid_t *from, const xyz_rail_address_t *port,
                      const xyz_gid_t *to, struct ibv_ah_attr *address);
bool xyz_route_ah_attr(xyz_network_t *network, const xyz_route_t *route,
                       struct ibv_ah_attr *address);

/* NULL, with errno set, also while there is no route or neighbour, which on RoCE can take a second
 * to find out. */
struct ibv_ah *xyz_route_ah(xyz_network_t *network, const xyz_route_t *route);

/* features.c: what only real cards have. Each is tried, and dropped with a reason if it fails. */
void xyz_rail_open_xrc(xyz_rail_t *rail, xyz_engine_t *engine);
void xyz_rail_close_xrc(xyz_rail_t *rail);
void xyz_rail_try_clock(xyz_rail_t *rail, xyz_engine_t *engine);

/* As ibv_poll_cq on a rail with timestamps, which it turns into the host's nanoseconds. */
int xyz_rail_poll_timed(const xyz_rail_t *rail, int most, struct ibv_wc *completions,
                        uint64_t *times);

#endif
