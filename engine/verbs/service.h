/* The service thread. It sleeps until a peer wants a connection, a probe comes or is due, or the
 * device reports an event, so a rank answers even while it computes. It never touches a lane.
 *
 * A pair of ranks has one connection, whoever asks first: each side makes its queue pair once and
 * repeats its hello until it hears that the other side is ready. */
#ifndef XYZ_VERBS_SERVICE_H
#define XYZ_VERBS_SERVICE_H

#include "engine/verbs/control.h"

#include <pthread.h>

typedef enum { XYZ_CONNECTING, XYZ_CONNECTED, XYZ_SILENT, XYZ_REFUSED } xyz_connection_state_t;

typedef struct {
    xyz_name_t name;

    /* Written by the service thread. The engine reads `qp` and `error` after `state`. */
    _Atomic xyz_connection_state_t state;
    struct ibv_qp *_Atomic qp;
    int error;                   /* why it is XYZ_REFUSED */
    _Atomic uint64_t probed_ack; /* the last hello's, plus XYZ_PROBED; the engine takes it */

    /* Written by the engine: its flow's `expected`, for probes to answer with. */
    _Atomic uint32_t *_Atomic expected;

    /* Under the service's mutex. */
    xyz_port_address_t address; /* constant once the connection exists */
    xyz_node_t request;
    bool is_requested;

    /* The service thread's own. */
    struct ibv_ah *path;
    uint32_t psn;
    bool ready;    /* our queue pair is connected */
    bool answered; /* since we began calling */
    bool is_calling;
    xyz_node_t calling;
    uint64_t next_call;
    unsigned pause;  /* milliseconds until the next call */
    unsigned waited; /* the sum of unanswered pauses: time spent suspended does not count */
} xyz_connection_t;

#define XYZ_PROBED ((uint64_t)1 << 32)

typedef struct {
    const xyz_device_t *device;
    xyz_name_t name;
    xyz_port_address_t address;
    unsigned timeout; /* milliseconds */
    xyz_control_t control;
    pthread_t thread;
    int wake_fd;
    xyz_queue_t calling;

    pthread_mutex_t mutex;
    xyz_map_t connections;
    xyz_queue_t requests;

    atomic_bool stopping;
    _Atomic uint32_t queue_pairs;
    _Atomic uint32_t retries;
    _Atomic uint32_t dropped;
    const char *_Atomic fatal_event;
} xyz_service_t;

/* Sets service->address. False, with errno set and nothing left open, on failure. */
bool xyz_service_start(xyz_service_t *service, const xyz_device_t *device,
                       const xyz_engine_t *engine);

/* Destroys every connection too. */
void xyz_service_stop(xyz_service_t *service);

/* The connection to a peer, made if need be but not yet asked for. NULL when memory runs out. */
xyz_connection_t *xyz_service_connection(xyz_service_t *service, xyz_name_t name,
                                         const xyz_port_address_t *address);

/* Calls the peer until it answers: this connects, or probes a peer that is connected. */
void xyz_service_call(xyz_service_t *service, xyz_connection_t *connection);

#endif
