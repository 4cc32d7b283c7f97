/* An open port, and the resources that all of its connections share. Nothing here changes after
 * opening, so the service thread may read it. */
#ifndef XYZ_VERBS_DEVICE_H
#define XYZ_VERBS_DEVICE_H

#include "engine/core/flow.h"
#include "engine/verbs/ports.h"

#define XYZ_SIGNAL_EVERY 32  /* sends per completion */
#define XYZ_SEND_DEPTH 128   /* sends that a link may have posted and not seen completed */
#define XYZ_LINK_PIECES 4    /* RDMA operations in flight on a link, of two requests each */
#define XYZ_COMPLETIONS 1024 /* that links may have asked for and not seen, all together */
#define XYZ_CONTROL_AREA (32 * XYZ_KIB)

typedef struct {
    struct ibv_context *context;
    struct ibv_pd *pd;
    struct ibv_cq *cq; /* of all connections, sends and receives */
    struct ibv_srq *srq;
    struct ibv_mr *pool_mr;
    char *pool;
    size_t pool_size;
    char *send_slots;
    char *receive_slots;
    char *control_area;
    char *scratch; /* a word that the card may overwrite at will */
    xyz_candidate_t port;
    xyz_budget_t budget;
    xyz_port_address_t address;
    uint32_t inline_max;
    uint8_t reads;      /* RDMA reads that we may have in flight on a connection */
    bool always_global; /* the port needs a global route header even within its subnet */
} xyz_device_t;

/* False, with a reason and nothing left open, on failure. */
bool xyz_device_open(xyz_device_t *device, const xyz_engine_t *engine, char *reason, size_t size);
void xyz_device_close(xyz_device_t *device);

struct ibv_ah_attr xyz_device_path(const xyz_device_t *device, const xyz_port_address_t *to);

/* A connection's queue pair, in state INIT; NULL, with errno set, on failure. */
struct ibv_qp *xyz_device_create_qp(const xyz_device_t *device);

/* Takes it to ready-to-send. Returns an errno value. */
int xyz_device_connect_qp(const xyz_device_t *device, struct ibv_qp *qp, uint32_t own_psn,
                          const xyz_port_address_t *to, uint32_t their_qp, uint32_t their_psn);

#endif
