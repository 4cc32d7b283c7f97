/* Multicast groups, and as much of rdma_cm as it takes to join one with no event channel. */
#include "soft.h"

#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>

typedef struct {
    struct rdma_cm_id id;
    struct rdma_cm_event event;
    const card_t *card;
    bool has_joined;
} cm_id_t;

static void add_member(const union ibv_gid *group, const card_t *card, qp_t *qp)
{
    LOCKED;
    member_t *member = take(sizeof(*member));
    *member = (member_t){FABRIC->members, *group, card, qp};
    FABRIC->members = member;
    FABRIC->counts[card->node].groups += qp == NULL;
}

static int remove_member(const union ibv_gid *group, const card_t *card, const qp_t *qp)
{
    LOCKED;
    for (member_t **link = &FABRIC->members, *at; (at = *link) != NULL; link = &at->next) {
        if (at->card == card && at->qp == qp && memcmp(&at->group, group, sizeof(*group)) == 0) {
            *link = at->next;
            give(at);
            FABRIC->counts[card->node].groups -= qp == NULL;
            return 0;
        }
    }
    return EINVAL;
}

int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    (void)lid;
    const card_t *card = context_of(qp->context)->card;
    if (!card->multicast || qp->qp_type != IBV_QPT_UD) {
        return card->multicast ? EINVAL : EOPNOTSUPP;
    }
    add_member(gid, card, (qp_t *)qp);
    return 0;
}

int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
    (void)lid;
    return remove_member(gid, context_of(qp->context)->card, (qp_t *)qp);
}

static int fail_with(int error)
{
    errno = error;
    return -1;
}

int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context,
                   enum rdma_port_space ps)
{
    (void)context;
    if (channel != NULL || ps != RDMA_PS_UDP) {
        return fail_with(ENOSYS);
    }
    cm_id_t *made = calloc(1, sizeof(*made));
    *id = (struct rdma_cm_id *)made;
    return *id != NULL ? 0 : -1;
}

static union ibv_gid gid_of(const struct sockaddr *address)
{
    union ibv_gid gid = {.raw = {[10] = 0xff, 0xff}};
    if (address->sa_family == AF_IB) {
        memcpy(&gid, &((const struct sockaddr_ib *)address)->sib_addr, sizeof(gid));
    } else {
        memcpy(gid.raw + 12, &((const struct sockaddr_in *)address)->sin_addr, 4);
    }
    return gid;
}

int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr)
{
    LOCKED;
    union ibv_gid gid = gid_of(addr);
    unsigned which = ((unsigned)gid.raw[14] << 8 | gid.raw[15]) - 1;
    const card_t *card = which < NODES * CARDS ? FABRIC->cards[which / CARDS][which % CARDS] : NULL;
    ((cm_id_t *)id)->card = card;
    return card != NULL && card->infiniband == (addr->sa_family == AF_IB) ? 0 : fail_with(ENODEV);
}

int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context)
{
    (void)context;
    cm_id_t *self = (cm_id_t *)id;
    if (self->card == NULL || self->has_joined) {
        return fail_with(EINVAL);
    }
    struct ibv_global_route route = {
        .dgid = gid_of(addr),
        .sgid_index = self->card->infiniband ? 0 : (uint8_t)(self->card->routable + 1),
        .hop_limit = 1};
    self->event = (struct rdma_cm_event){
        .id = id,
        .event = RDMA_CM_EVENT_MULTICAST_JOIN,
        .param.ud = {.ah_attr = {.grh = route, .dlid = 0xc000, .is_global = 1, .port_num = 1},
                     .qp_num = MULTICAST_QP,
                     .qkey = RDMA_UDP_QKEY}};
    self->has_joined = true;
    id->event = &self->event;
    add_member(&route.dgid, self->card, NULL);
    return 0;
}

int rdma_destroy_id(struct rdma_cm_id *id)
{
    cm_id_t *self = (cm_id_t *)id;
    if (self->has_joined) {
        remove_member(&self->event.param.ud.ah_attr.grh.dgid, self->card, NULL);
    }
    free(self);
    return 0;
}
