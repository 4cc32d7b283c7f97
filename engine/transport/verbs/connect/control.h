/* Hellos: datagrams on the rails' control queue pairs that probe peers and set up connections. Each
 * states all that its sender knows, so it may be lost or repeated. Only the service thread uses
 * this. */
#ifndef XYZ_VERBS_CONNECT_CONTROL_H
#define XYZ_VERBS_CONNECT_CONTROL_H

#include "engine/transport/verbs/connect/service.h"

enum {
    XYZ_HELLO_ASKS = 1 << 0, /* please answer */
    XYZ_HELLO_ANSWERS = 1 << 1,
    XYZ_HELLO_READY = 1 << 2,    /* the sender's queue pair can receive */
    XYZ_HELLO_OPTIONAL = 1 << 3, /* these four are as in xyz_call_t */
    XYZ_HELLO_WAKES = 1 << 4,
    XYZ_HELLO_GOODBYE = 1 << 5,
    XYZ_HELLO_HAS_OTHERS = 1 << 6,
};

typedef struct {
    uint64_t key;      /* the receiver's */
    xyz_route_t route; /* back to the sender, as the receiver needs it */
    uint8_t transport; /* as in xyz_call_t */
    uint8_t flags;
    uint16_t error; /* why the sender refuses the connection, or 0 */
    uint32_t idle_ticks;
    uint32_t epoch;
    uint32_t target;    /* XRC: the target queue pair, once there is one */
    xyz_end_t end;      /* the sender's; until it has a queue pair, at most a wish for the MTU */
    uint32_t rails_out; /* a bit for each of the sender's rails that has an outage */
    uint64_t slot;      /* XRC: the caller's */
} xyz_hello_t;
XYZ_WIRE_SIZE(xyz_hello_t, 152);

/* A rank's end of the connections on one slot, or its hold on an XRC target. */
typedef struct {
    uint64_t key;
    uint32_t epoch;
    xyz_end_t end;
    uint32_t mtu;                 /* the least that either side has ever asked for; or 0 */
    xyz_connection_t *connection; /* until it is connected and handed over */
    bool has_place;
    bool is_ready;
    bool is_told_up;
    uint32_t target;  /* XRC caller */
    xyz_name_t maker; /* the one rank that it is asking to make the target */
    uint64_t maker_since;
    struct ibv_qp *held; /* XRC receiver */
    xyz_name_t caller;
    xyz_rail_t *made_on; /* NULL if another rank has made that */
} xyz_connection_request_t;

static inline unsigned xyz_hello_flags_for(const xyz_call_t *call)
{
    return (call->is_optional ? XYZ_HELLO_OPTIONAL : 0) | (call->wakes ? XYZ_HELLO_WAKES : 0) |
           (call->has_others ? XYZ_HELLO_HAS_OTHERS : 0);
}

/* A rail's rest after losing a neighbour; see neighbour.c. */
typedef struct {
    uint64_t until;
    bool is_total; /* from all neighbours, and not only from one-way ones */
    unsigned lost; /* known neighbours that have gone missing since one was found */
} xyz_rest_t;

typedef struct xyz_hellos {
    xyz_map_t requests;
    bool has_failed[XYZ_RAILS];
    uint32_t rails_out;
    struct {
        bool has_heard; /* any peer, ever */
        xyz_gid_t to;
        uint64_t until;
    } slow[XYZ_GIDS]; /* the last time that each of our GIDs was slow to find no neighbour */
    xyz_rest_t rests[XYZ_RAILS];
} xyz_hellos_t;

/* control.c. Best effort; fills in the key, the route and the idle ticks. */
void xyz_control_send(xyz_service_t *service, const xyz_route_t *route, xyz_hello_t hello);

/* Takes the next hello that is meant for us. After false, it is safe to sleep on the channel. */
bool xyz_control_receive(xyz_service_t *service, xyz_rail_t *rail, xyz_hello_t *hello);

/* neighbour.c. The address handle for a hello, or NULL. */
xyz_ah_t *xyz_neighbour_ah(xyz_service_t *service, const xyz_route_t *route, bool answers);
bool xyz_neighbour_is_slow(const xyz_service_t *service, const xyz_route_t *route);
bool xyz_neighbour_heard(xyz_service_t *service, const xyz_hello_t *hello); /* false: ignore it */

/* request.c. The request, moved on to that epoch if it was at an earlier one; NULL without memory.
 */
xyz_connection_request_t *xyz_request_at(xyz_service_t *service, uint64_t key, uint32_t epoch);

static inline void xyz_request_limit_mtu(xyz_connection_request_t *request, uint32_t mtu)
{
    request->mtu = mtu != 0 && (request->mtu == 0 || mtu < request->mtu) ? mtu : request->mtu;
}

/* Gives it a connection, unless it has had one in this epoch. Returns an errno value. */
int xyz_request_prepare(xyz_service_t *service, xyz_connection_request_t *request,
                        const xyz_route_t *route, unsigned transport, bool is_optional);

/* Connects it and hands it to the engine. This too fails while there is no neighbour. */
void xyz_request_connect(xyz_service_t *service, xyz_connection_request_t *request,
                         const xyz_route_t *route, xyz_end_t other);

/* The first gives up the hold on an XRC target; the second, all that it has of this epoch. */
void xyz_request_let_go(xyz_connection_request_t *request, bool is_broken);
void xyz_request_withdraw(xyz_service_t *service, xyz_connection_request_t *request,
                          bool is_replaced);

/* hello_xrc.c */
void xyz_xrc_call(xyz_service_t *service, const xyz_call_t *call);
void xyz_xrc_hear(xyz_service_t *service, const xyz_hello_t *hello);

#endif
