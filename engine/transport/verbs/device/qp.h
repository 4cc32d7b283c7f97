/* Making and connecting reliable queue pairs: RC, and both halves of XRC. */
#ifndef XYZ_VERBS_DEVICE_QP_H
#define XYZ_VERBS_DEVICE_QP_H

#include "engine/transport/verbs/device/network.h"

#define XYZ_ACK_TIMEOUT 16 /* about 0.27 s per try */
#define XYZ_RETRIES 7     /* the most there are; Soft-RoCE then never gives up, but our probes do */
#define XYZ_RNR_FOREVER 7 /* a receiver with no buffer is slow, not broken */
#define XYZ_RNR_PAUSE 6   /* 0.08 ms: less than a receiver takes to empty its buffers */

/* In state INIT; NULL, with errno set, on failure. With no `receives` of its own, an RC queue pair
 * uses the rail's shared queue. */
struct ibv_qp *xyz_qp_create(const xyz_rail_t *rail, enum ibv_qp_type type, unsigned receives,
                             void *context);

/* What each end must know of the other. */
typedef struct {
    uint32_t qp;
    uint32_t psn;
    uint32_t mtu; /* the most that it will take, as an enum ibv_mtu */
} xyz_end_t;

/* Takes it to ready-to-send, or a target to ready-to-receive. Returns an errno value. */
int xyz_qp_connect(const xyz_rail_t *rail, struct ibv_qp *qp, xyz_end_t own,
                   const struct ibv_ah_attr *address, const xyz_rail_address_t *port,
                   xyz_end_t other);

/* A handle on an XRC target that another rank may have made; NULL if it is gone. */
struct ibv_qp *xyz_qp_open_target(const xyz_rail_t *rail, uint32_t number);

#endif
