/* The service thread. It sleeps until the engine wants a peer called, a peer calls, or a device
 * reports an event, so a rank answers even while it computes. It keeps no timers and never touches
 * a lane: the engine repeats its calls, and learns what came of them from notices. */
#ifndef XYZ_VERBS_CONNECT_SERVICE_H
#define XYZ_VERBS_CONNECT_SERVICE_H

#include "engine/transport/verbs/device/connection.h"

#include <pthread.h>

typedef struct {
    xyz_node_t node;
    enum {
        XYZ_CALL_PEER,
        XYZ_CALL_RESOLVE, /* make an address handle, which may take a second */
        XYZ_CALL_RELEASE, /* give back the slot's place, unless it has got past `epoch` */
        XYZ_CALL_FORGET,  /* the same, for a peer that is gone */
    } what;
    xyz_route_t route;
    unsigned transport; /* the connection that is wanted; 0 only asks whether the peer is there */
    uint32_t epoch;     /* the first that is not known to be broken */
    bool is_optional;   /* either side may refuse it to stay within max_qps */
    bool has_others;    /* routes; so this one may be skipped while it is slow to fail */
    bool wakes;         /* the peer's helper thread */
    bool is_goodbye;    /* for a peer whose lane does not take ours */
    uint8_t mtu;        /* the most that the connection may use; or 0 */
    uint64_t time;
    xyz_destination_t *destination; /* to resolve; the thread only hands it back */
} xyz_call_t;

typedef struct {
    xyz_node_t node;
    enum {
        XYZ_ANSWERED, /* the peer is there */
        XYZ_OPENED,   /* here is a connection */
        XYZ_UP,       /* the peer can receive on it */
        XYZ_REFUSED,
        XYZ_BROKEN,
        XYZ_DEVICE_FAILED,
        XYZ_OUTAGE, /* of one of our ports; with no fault, its end */
        XYZ_PEER_OUTAGE,
        XYZ_RESOLVED, /* here is an address handle, or the error */
        XYZ_GOODBYE,  /* the peer's */
        XYZ_GOODBYE_TAKEN,
    } what;
    xyz_name_t name;
    uint8_t here; /* the route; or the rail that has failed */
    uint8_t there;
    uint8_t is_twin;
    uint32_t rails;      /* a bit for each of the peer's that has an outage */
    uint32_t idle_ticks; /* the peer's, in an answer */
    uint64_t slot;
    uint32_t epoch;
    int error;
    const char *fault;
    xyz_connection_t *connection;
    struct ibv_ah *ah;
    xyz_destination_t *destination;
} xyz_notice_t;

typedef struct {
    xyz_network_t *network;
    _Atomic uint32_t *wake_word; /* for each notice and completion, if the rank may sleep */
    _Atomic uint32_t *helper_word;
    pthread_t thread;
    int wake_fd;
    int cm_fd;

    pthread_mutex_t mutex;
    xyz_queue_t calls;
    xyz_queue_t notices;

    atomic_bool has_notices;
    atomic_bool is_disarmed; /* a completion queue has had its event */
    atomic_bool is_wanted;   /* a peer has called that is waiting for us */
    atomic_bool stopping;
    atomic_bool is_out_of_memory;
    _Atomic uint32_t idle_ticks; /* on which the engine had nothing left to read */
    _Atomic uint32_t dropped;

    /* The thread's own. */
    struct xyz_hellos *hellos;
    struct xyz_cm *cm;
} xyz_service_t;

/* Completes the network's address. False, with errno set and nothing left open, on failure. */
bool xyz_service_start(xyz_service_t *service, xyz_network_t *network, const xyz_engine_t *engine);

/* Once the thread has stopped and the engine's connections are gone, the rest can go. */
void xyz_service_stop(xyz_service_t *service);
void xyz_service_close(xyz_service_t *service);

/* mailbox.c */
void xyz_service_call(xyz_service_t *service, const xyz_call_t *call);

/* The caller frees each. */
xyz_queue_t xyz_service_take_notices(xyz_service_t *service);

/* For the thread's two ways of calling. */
void xyz_service_tell(xyz_service_t *service, const xyz_route_t *route, xyz_notice_t notice);

/* Has the engine poll: the program's thread if that is asleep in MPI, or else the helper. */
void xyz_service_wake(xyz_service_t *service);

/* hello.c: calls by datagram. */
bool xyz_hellos_open(xyz_service_t *service);
void xyz_hellos_close(xyz_service_t *service);
void xyz_hellos_call(xyz_service_t *service, const xyz_call_t *call);
void xyz_hellos_release(xyz_service_t *service, const xyz_call_t *call);
void xyz_hellos_note_outage(xyz_service_t *service, const xyz_rail_t *rail, bool is_out);
void xyz_hellos_serve(xyz_service_t *service, xyz_rail_t *rail);

/* cm.c: calls through rdma_cm. Opening returns the descriptor to wait on, or -1 if there is none.
 */
int xyz_cm_open(xyz_service_t *service);
void xyz_cm_close(xyz_service_t *service);
void xyz_cm_call(xyz_service_t *service, const xyz_call_t *call);
void xyz_cm_release(xyz_service_t *service, const xyz_call_t *call);
void xyz_cm_serve(xyz_service_t *service);

/* multicast.c. For any thread. */
struct xyz_group *xyz_multicast_join(const xyz_network_t *network, uint64_t key,
                                     const char **fault);

#endif
