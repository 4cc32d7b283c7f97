/* Joining a multicast group. Only rdma_cm tells the switches; attaching a queue pair does not. */
#include "engine/core/group.h"
#include "engine/transport/verbs/connect/service.h"

#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>

typedef struct {
    xyz_group_t group;
    struct rdma_cm_id *id;
    struct rdma_ud_param joined;
    bool is_attached;
    xyz_ah_t ah;
    xyz_ud_qp_t ud;
    xyz_receive_buffer_t *lent;
} member_t;

typedef union {
    struct sockaddr any;
    struct sockaddr_in ip;
    struct sockaddr_ib ib;
} socket_address_t;

static void send_packet(xyz_group_t *group, const void *packet, size_t length)
{
    member_t *member = (member_t *)group;
    if (xyz_ud_qp_room(&member->ud) != 0) {
        memcpy(xyz_ud_qp_buffer(&member->ud), packet, length);
        xyz_ud_qp_send(&member->ud, &member->ah, member->joined.qp_num, length, false);
    }
}

static const void *receive_packet(xyz_group_t *group, size_t *length)
{
    member_t *member = (member_t *)group;
    for (struct ibv_wc completion;;) {
        if (member->lent != NULL) {
            xyz_ud_qp_repost(&member->ud, member->lent);
            member->lent = NULL;
        }
        if (ibv_poll_cq(member->ud.cq, 1, &completion) != 1) {
            return NULL;
        }
        member->lent = xyz_receive_buffer_of(completion.wr_id);
        const void *packet = xyz_ud_qp_received(&member->ud, member->lent, &completion, length);
        if (packet != NULL) {
            return packet;
        }
    }
}

static void leave(xyz_group_t *group)
{
    member_t *member = (member_t *)group;
    if (member->is_attached) {
        ibv_detach_mcast(member->ud.qp, &member->joined.ah_attr.grh.dgid,
                         member->joined.ah_attr.dlid);
    }
    xyz_ud_qp_close(&member->ud);
    if (member->ud.cq != NULL) {
        ibv_destroy_cq(member->ud.cq);
    }
    if (member->ah.handle != NULL) {
        ibv_destroy_ah(member->ah.handle);
    }
    if (member->id != NULL) {
        rdma_destroy_id(member->id);
    }
    free(member);
}

/* On RoCE, a group is in 239.192.0.0/14, which is for an organisation's own use. On InfiniBand it
 * is a transient one within the subnet and partition. */
static void make_addresses(const xyz_rail_t *rail, const xyz_gid_t *gid, uint64_t key,
                           socket_address_t *own, socket_address_t *group)
{
    if (gid->fabric == XYZ_ROCE_V2) {
        own->ip = group->ip = (struct sockaddr_in){.sin_family = AF_INET};
        memcpy(&own->ip.sin_addr, gid->bytes + 12, sizeof(own->ip.sin_addr));
        group->ip.sin_addr.s_addr = htobe32(0xefc00000U | (key & 0x3ffff));
        return;
    }
    __be16 pkey = htobe16(rail->port.pkey | 0x8000);
    own->ib = group->ib = (struct sockaddr_ib){.sib_family = AF_IB,
                                               .sib_pkey = pkey,
                                               .sib_sid = htobe64(RDMA_IB_IP_PS_UDP),
                                               .sib_sid_mask = htobe64(RDMA_IB_IP_PS_MASK)};
    uint8_t bytes[16] = {0xff, 0x12, 0xa0, 0x1b};
    memcpy(bytes + 4, &pkey, sizeof(pkey));
    memcpy(bytes + 8, &key, sizeof(key));
    memcpy(&own->ib.sib_addr, gid->bytes, sizeof(gid->bytes));
    memcpy(&group->ib.sib_addr, bytes, sizeof(bytes));
}

static const char *join_on(member_t *member, const xyz_rail_t *rail, const xyz_gid_t *gid,
                           uint64_t key)
{
    socket_address_t own;
    socket_address_t group;
    make_addresses(rail, gid, key, &own, &group);
    if (rdma_create_id(NULL, &member->id, NULL, RDMA_PS_UDP) != 0) {
        member->id = NULL;
        return "rdma_cm is not available";
    }
    if (rdma_bind_addr(member->id, &own.any) != 0 ||
        rdma_join_multicast(member->id, &group.any, NULL) != 0) {
        return "the group cannot be joined";
    }
    member->joined = member->id->event->param.ud;
    member->group.longest = xyz_datagram_size(rail->address->mtu);
    member->ud =
        (xyz_ud_qp_t){.pd = rail->pd,
                      .cq = ibv_create_cq(rail->context, 2 * XYZ_GROUP_PACKETS, NULL, NULL, 0),
                      .port = rail->address->port,
                      .pkey_index = rail->port.pkey_index,
                      .qkey = member->joined.qkey,
                      .size = (unsigned)member->group.longest,
                      .sends = XYZ_GROUP_PACKETS / 4,
                      .receives = 3 * XYZ_GROUP_PACKETS / 2,
                      .signal_every = XYZ_GROUP_PACKETS / 16};
    if (member->ud.cq == NULL || !xyz_ud_qp_open(&member->ud, 0) ||
        (member->ah.handle = ibv_create_ah(rail->pd, &member->joined.ah_attr)) == NULL) {
        return "there is no queue pair or locked memory to spare for it";
    }
    member->is_attached = ibv_attach_mcast(member->ud.qp, &member->joined.ah_attr.grh.dgid,
                                           member->joined.ah_attr.dlid) == 0;
    return member->is_attached ? NULL : "the card has no multicast, or no group to spare";
}

xyz_group_t *xyz_multicast_join(const xyz_network_t *network, uint64_t key, const char **fault)
{
    const xyz_network_address_t *address = network->address;
    const xyz_gid_t *gid = address->gids;
    while (gid->fabric != XYZ_INFINIBAND && !(gid->fabric == XYZ_ROCE_V2 && xyz_gid_is_ipv4(gid))) {
        if (++gid == address->gids + address->gid_count) {
            *fault = "it takes InfiniBand, or RoCE v2 with an IPv4 address";
            return NULL;
        }
    }
    member_t *member = calloc(1, sizeof(*member));
    if (member == NULL) {
        *fault = "memory has run out";
        return NULL;
    }
    member->group = (xyz_group_t){.send = send_packet, .receive = receive_packet, .leave = leave};
    if ((*fault = join_on(member, &network->rails[gid->rail], gid, key)) != NULL) {
        leave(&member->group);
        return NULL;
    }
    return &member->group;
}
