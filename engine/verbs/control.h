/* The control queue pair: unreliable datagrams that set up connections and probe peers. Only the
 * service thread uses it. */
#ifndef XYZ_VERBS_CONTROL_H
#define XYZ_VERBS_CONTROL_H

#include "engine/verbs/device.h"

enum {
    XYZ_HELLO_READY = 1 << 0,  /* the sender's queue pair can receive */
    XYZ_HELLO_ANSWER = 1 << 1, /* please send one back */
};

/* The only control packet. It states all that the sender knows, so it may be lost or repeated. */
typedef struct {
    uint64_t key; /* the receiver's */
    xyz_name_t source;
    xyz_port_address_t address; /* the sender's */
    uint32_t qp;
    uint32_t psn;
    uint32_t ack; /* as in a packet's header, but whole: a hello may be read long after */
    uint32_t flags;
} xyz_hello_t;

typedef struct {
    const xyz_device_t *device;
    struct ibv_comp_channel *channel; /* its descriptor turns readable when there is work */
    struct ibv_cq *cq;
    struct ibv_qp *qp;
    uint64_t busy_sends; /* a bit for each send buffer */
} xyz_control_t;

/* False, with errno set, on failure; close it in either case. */
bool xyz_control_open(xyz_control_t *control, const xyz_device_t *device);
void xyz_control_close(xyz_control_t *control);

/* When it is not, a completion is on its way and will wake the channel. */
static inline bool xyz_control_has_room(const xyz_control_t *control)
{
    return control->busy_sends != UINT64_MAX;
}

/* Best effort. */
void xyz_control_send(xyz_control_t *control, struct ibv_ah *path, uint32_t qp,
                      const xyz_hello_t *hello);

/* Takes the next packet. Once it has returned false, it is safe to sleep on the channel. */
bool xyz_control_receive(xyz_control_t *control, xyz_hello_t *hello);

#endif
