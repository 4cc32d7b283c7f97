/* Paths and connection slots. A path is one route to one peer. A slot is the succession of
 * connections on a path; with XRC, the paths to all ranks of a node share one. Slots know nothing
 * of endpoints: they report what befalls a connection through one function. */
#ifndef XYZ_VERBS_ENDPOINT_SLOT_H
#define XYZ_VERBS_ENDPOINT_SLOT_H

#include "engine/transport/verbs/connect/service.h"
#include "engine/transport/verbs/endpoint/timing.h"
#include "engine/transport/verbs/reliable/flow.h"

typedef struct {
    uint64_t key;
    uint32_t epoch;               /* the first that is not known to be broken */
    xyz_connection_t *connection; /* while it is live */
    xyz_queue_t paths;            /* that have used it */
} xyz_connection_slot_t;

typedef struct {
    xyz_route_t route;
    xyz_rail_t *rail; /* our end */
    struct xyz_endpoint *endpoint;
    xyz_lane_plan_t plan;
    uint64_t slot_key;
    xyz_connection_slot_t *slot; /* once this is among its paths */
    xyz_node_t node;
    uint32_t joined;   /* XRC: one more than the epoch whose target the peer holds */
    bool is_trusted;   /* datagrams may take it without a probe */
    bool is_resolving; /* it waits for an address handle */

    bool is_called;    /* and has not answered yet */
    bool is_outlived;  /* another path has answered since this one's latest call */
    unsigned outlived; /* calls in a row after which that happened */
    unsigned unanswered_ms;

    /* Asking for a connection that is not needed. */
    unsigned tries;
    uint64_t next_try;

    uint64_t load; /* RDMA bytes that it has been given, over its speed */
} xyz_path_t;

typedef enum {
    XYZ_CONNECTION_BROKE,
    XYZ_CONNECTION_BLOCKED, /* a shared one is abandoned: a peer may have no receive buffer */
    XYZ_CONNECTION_DRAINED, /* after either: the card has let go of all that was posted */
} xyz_connection_event_t;

typedef struct {
    xyz_engine_t *engine;
    xyz_service_t *service;
    xyz_flows_t *flows;
    /* Called for each path of the connection's slot. Returns whether the path's peer needed it. */
    bool (*tell)(xyz_path_t *path, const xyz_connection_t *connection, xyz_connection_event_t event,
                 const char *cause);
    xyz_map_t all;
    size_t live;        /* connections */
    xyz_queue_t xrc;    /* live XRC connections */
    xyz_queue_t ending; /* connections that have stopped */
} xyz_slots_t;

/* NULL unless there is one that can be sent on. */
xyz_connection_t *xyz_slots_connection(xyz_slots_t *slots, xyz_path_t *path);
void xyz_slots_forget_path(xyz_path_t *path);

/* Hands the service thread a call on that path, and fills in its route, epoch and time. */
void xyz_slots_call(xyz_slots_t *slots, const xyz_path_t *path, xyz_call_t call);

/* Ends the path's connection, unless other paths use it, and gives its place in the budget back. */
void xyz_slots_release(xyz_slots_t *slots, xyz_path_t *path, bool is_gone);

/* For a path of a peer that is gone, after that. */
void xyz_slots_remove(xyz_slots_t *slots, xyz_path_t *path);

/* The live connection that a notice is about, or NULL. */
xyz_connection_t *xyz_slots_find(const xyz_slots_t *slots, uint64_t key, uint32_t epoch);

/* A connection's life. It is broken if the card has failed it, and abandoned if we give it up. */
void xyz_slots_opened(xyz_slots_t *slots, xyz_connection_t *connection);
void xyz_slots_break(xyz_slots_t *slots, xyz_connection_t *connection, const char *cause);
void xyz_slots_abandon(xyz_slots_t *slots, xyz_connection_t *connection, const char *cause);
void xyz_slots_drained(xyz_slots_t *slots, xyz_connection_t *connection);
void xyz_slots_break_rail(xyz_slots_t *slots, const xyz_rail_t *rail, const char *cause);

/* Call the first every XYZ_XRC_LOOK_TICKS, and the second on each tick that has read every
 * completion. */
void xyz_slots_unblock_xrc(xyz_slots_t *slots);
void xyz_slots_bury(xyz_slots_t *slots, uint64_t now);

void xyz_slots_close(xyz_slots_t *slots);

#define XYZ_REFUSED_REQUEST "the device refuses a work request"

XYZ_INLINE void xyz_slots_post(xyz_slots_t *slots, xyz_connection_t *connection,
                               struct ibv_send_wr *request)
{
    xyz_counters_t *counters = &slots->engine->counters;
    struct ibv_send_wr *each = request;
    assert(connection->state == XYZ_LIVE);
    do {
        counters->work_requests++;
        if (each->send_flags & IBV_SEND_SIGNALED) {
            counters->signalled_requests++;
        }
    } while ((each = each->next) != NULL);
    if (XYZ_UNLIKELY(ibv_post_send(connection->qp, request, &each) != 0)) {
        xyz_slots_break(slots, connection, XYZ_REFUSED_REQUEST);
    }
}

#endif
