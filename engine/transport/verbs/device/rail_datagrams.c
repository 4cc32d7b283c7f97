/* Opening a rail's two datagram queue pairs: one for hellos, and one for the lanes. */
#include "engine/transport/verbs/device/network.h"

#include <errno.h>
#include <fcntl.h>

/* They differ, so that an earlier job's data cannot overrun a buffer that is meant for a hello. */
#define CONTROL_QKEY 0x78797a00
#define DATA_QKEY 0x78797a01
#define INLINE_MAX 188

struct ibv_comp_channel *xyz_rail_create_channel(const xyz_rail_t *rail)
{
    struct ibv_comp_channel *channel = ibv_create_comp_channel(rail->context);
    if (channel != NULL) {
        fcntl(channel->fd, F_SETFL, O_NONBLOCK);
    }
    return channel;
}

static xyz_ud_qp_t ud_qp_for(const xyz_rail_t *rail, struct ibv_cq *cq, size_t ahs)
{
    return (xyz_ud_qp_t){.pd = rail->pd,
                         .cq = cq,
                         .port = (uint8_t)rail->port.port,
                         .pkey_index = rail->port.pkey_index,
                         .qkey = cq == rail->cq ? DATA_QKEY : CONTROL_QKEY,
                         .signal_every = 1,
                         .is_efa = rail->port.gid.fabric == XYZ_EFA,
                         .ahs.limit = (unsigned)xyz_max(ahs, 1)};
}

static bool open_control(xyz_rail_t *rail, size_t max_queue, size_t ahs)
{
    unsigned receives = (unsigned)xyz_min(XYZ_CONTROL_RECEIVES, max_queue);
    rail->control_channel = xyz_rail_create_channel(rail);
    if (rail->control_channel == NULL) {
        return false;
    }
    struct ibv_cq *cq =
        ibv_create_cq(rail->context, (int)(2 * receives), NULL, rail->control_channel, 0);
    rail->control = ud_qp_for(rail, cq, ahs);
    rail->control.size = XYZ_CONTROL_SIZE;
    rail->control.sends = (unsigned)xyz_min(XYZ_CONTROL_SENDS, max_queue);
    rail->control.receives = receives;
    return cq != NULL && xyz_ud_qp_open(&rail->control, 0);
}

static bool describe_srd(xyz_rail_t *rail)
{
    xyz_rail_address_t *address = rail->address;
    xyz_efa_t *efa = &rail->datagrams.srd;
    struct ibv_port_attr port;
    if (!xyz_efa_query(rail->context, efa) ||
        (errno = ibv_query_port(rail->context, address->port, &port)) != 0) {
        return false;
    }
    rail->datagrams.is_srd = true;
    rail->inline_max = efa->inline_max;
    address->mtu =
        port.max_msg_sz >= xyz_datagram_size(XYZ_MTU_JUMBO) ? XYZ_MTU_JUMBO : address->mtu;
    address->reads = rail->reads = efa->longest_rdma != 0;
    address->longest = (uint8_t)(31 - __builtin_clz(efa->longest_rdma | 1));
    address->flags |= efa->has_writes ? 0 : XYZ_RAIL_LACKS_WRITES;
    return true;
}

static bool open_data(xyz_rail_t *rail, size_t ahs)
{
    xyz_ud_qp_t *ud = &rail->datagrams;
    *ud = ud_qp_for(rail, rail->cq, ahs);
    if (ud->is_efa && !describe_srd(rail)) {
        return false;
    }
    ud->size = (unsigned)xyz_datagram_size(rail->address->mtu);
    ud->sends = rail->buffers.datagram_sends;
    ud->receives = rail->buffers.datagram_receives;
    ud->signal_every = ud->is_efa || ud->ahs.limit == 1 ? 1 : (ud->sends + 3) / 4;
    if (!xyz_ud_qp_open(ud, (uint32_t)xyz_min(rail->inline_max, INLINE_MAX))) {
        return false;
    }
    rail->address->datagram_qp = ud->qp->qp_num;
    return true;
}

bool xyz_rail_open_datagrams(xyz_rail_t *rail, xyz_engine_t *engine,
                             const struct ibv_device_attr *limits)
{
    xyz_rail_address_t *address = rail->address;
    size_t ahs = (size_t)limits->max_ah / rail->network->shape.node_ranks / limits->phys_port_cnt;
    size_t for_hellos = xyz_min(ahs / 4, XYZ_CONTROL_SENDS);
    if (!(rail->port.transports & XYZ_TRANSPORTS_DATAGRAM)) {
        return true;
    }
    if (!open_control(rail, (size_t)limits->max_qp_wr, for_hellos)) {
        xyz_note_choice(engine, "ud", "the device refuses datagrams", 0);
        address->transports &= XYZ_TRANSPORT_SRQ | XYZ_TRANSPORT_RC;
        return rail->control.qp == NULL && errno != ENOMEM;
    }
    address->control_qp = rail->control.qp->qp_num;
    return !(address->transports & XYZ_TRANSPORTS_DATAGRAM) ||
           open_data(rail, ahs - xyz_min(ahs, rail->control.ahs.limit));
}
