/* Contexts, queries, protection domains, memory regions and address handles. */
#include "soft.h"

#include <endian.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>

#undef ibv_query_port
#undef ibv_reg_mr

static card_t *card_of(struct ibv_context *context)
{
    return context_of(context)->card;
}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
    const card_t *card = OWNER(device, card_t, device);
    return htobe64(0x50f7000000000000U + (uint64_t)card->node * CARDS + card->index);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    const card_t *card = card_of(context);
    *device_attr =
        (struct ibv_device_attr){.node_guid = ibv_get_device_guid(context->device),
                                 .max_mr_size = UINT64_MAX,
                                 .vendor_id = card->vendor,
                                 .vendor_part_id = card->part,
                                 .max_qp = (int)card->qps,
                                 .max_qp_wr = (int)card->wr,
                                 .device_cap_flags = card->xrc ? IBV_DEVICE_XRC : 0,
                                 .max_sge = GATHER_MAX,
                                 .max_sge_rd = 1,
                                 .max_cq = NUMBERS,
                                 .max_cqe = (int)card->cqe,
                                 .max_mr = (int)card->keys,
                                 .max_pd = NUMBERS,
                                 .max_qp_rd_atom = (int)card->reads,
                                 .max_qp_init_rd_atom = (int)card->reads,
                                 .atomic_cap = card->atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
                                 .max_ah = (int)card->ahs,
                                 .max_srq = card->srq ? (int)card->srqs : 0,
                                 .max_srq_wr = (int)card->srq,
                                 .max_srq_sge = 1,
                                 .max_pkeys = card->infiniband ? 3 : 1,
                                 .phys_port_cnt = 1};
    return 0;
}

static int query_device_ex(struct ibv_context *context,
                           const struct ibv_query_device_ex_input *input,
                           struct ibv_device_attr_ex *attr, size_t size)
{
    (void)input;
    struct ibv_device_attr_ex all = {.completion_timestamp_mask =
                                         ((uint64_t)1 << card_of(context)->clock_bits) - 1,
                                     .hca_core_clock = card_of(context)->clock_khz};
    ibv_query_device(context, &all.orig_attr);
    memcpy(attr, &all, size < sizeof(all) ? size : sizeof(all));
    return 0;
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *attr,
                      size_t size)
{
    const card_t *card = card_of(context);
    struct ibv_port_attr all = {.state = card->down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
                                .max_mtu = IBV_MTU_4096,
                                .active_mtu = (enum ibv_mtu)(__builtin_ctz(card->mtu) - 7),
                                .gid_tbl_len = GIDS,
                                .max_msg_sz = card->hides_message ? 0 : card->message,
                                .pkey_tbl_len = card->infiniband ? 3 : 1,
                                .lid = card->infiniband ? (uint16_t)(station(card) + card->new_lid)
                                                        : 0,
                                .active_width = card->width == 1   ? 1
                                                : card->width == 2 ? 16
                                                                   : 2,
                                .active_speed = (uint8_t)card->speed,
                                .flags = card->needs_grh ? IBV_QPF_GRH_REQUIRED : 0,
                                .link_layer = card->efa          ? IBV_LINK_LAYER_UNSPECIFIED
                                              : card->infiniband ? IBV_LINK_LAYER_INFINIBAND
                                                                 : IBV_LINK_LAYER_ETHERNET};
    memcpy(attr, &all, size);
    return port == 1 ? 0 : EINVAL;
}

int ibv_query_port(struct ibv_context *context, uint8_t port_num,
                   struct _compat_ibv_port_attr *port_attr)
{
    return query_port(context, port_num, (struct ibv_port_attr *)port_attr,
                      offsetof(struct ibv_port_attr, flags));
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): libibverbs names it
int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index,
                      struct ibv_gid_entry *entry, uint32_t flags, size_t entry_size)
{
    if (port_num != 1 || gid_index >= GIDS || flags != 0 || entry_size != sizeof(*entry)) {
        return EINVAL;
    }
    return card_gid(card_of(context), gid_index, entry) ? 0 : ENODATA;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
    struct ibv_gid_entry entry;
    int error = ibv_query_gid_ex(context, port_num, (uint32_t)index, &entry, 0);
    *gid = error == 0 ? entry.gid : (union ibv_gid){0};
    return error == EINVAL ? -1 : 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    *pkey = htobe16(card_pkey(card_of(context), (unsigned)index));
    return port_num == 1 && index < (card_of(context)->infiniband ? 3 : 1) ? 0 : -1;
}

static int query_rt_values(struct ibv_context *context, struct ibv_values_ex *values)
{
    values->comp_mask = IBV_VALUES_MASK_RAW_CLOCK;
    values->raw_clock = (struct timespec){0, (long)card_clock(card_of(context))};
    return card_of(context)->clock_khz != 0 ? 0 : EOPNOTSUPP;
}

static bool was_opened;
static enum ibv_fork_status fork_status = IBV_FORK_DISABLED;

enum ibv_fork_status ibv_is_fork_initialized(void)
{
    return fork_status;
}

int ibv_fork_init(void)
{
    if (was_opened && fork_status == IBV_FORK_DISABLED) {
        return EINVAL; /* as with irdma, which marks memory of its own as it opens */
    }
    fork_status = IBV_FORK_ENABLED;
    return 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    LOCKED;
    context_t *context = take(sizeof(*context));
    struct verbs_context *verbs = &context->verbs;
    struct rlimit limit;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    was_opened = true;
    context->lockable = limit.rlim_cur;
    context->card = OWNER(device, card_t, device);
    context->next = context->card->contexts;
    context->card->contexts = context;
    FABRIC->counts[context->card->node].opens++;
    verbs->sz = sizeof(*verbs);
    verbs->query_port = query_port;
    verbs->query_device_ex = query_device_ex;
    verbs->query_rt_values = query_rt_values;
    verbs->context = (struct ibv_context){.device = device,
                                          .cmd_fd = -1,
                                          .async_fd = open_bell(&context->bell),
                                          .num_comp_vectors = 1,
                                          .abi_compat = __VERBS_ABI_IS_EXTENDED};
    offer_queues(verbs);
    offer_pairs(verbs);
    offer_sends(verbs);
    if (timing != NULL) {
        timing->opened(context);
    }
    return &verbs->context;
}

/* Appends what the context made to the file that SOFT_LOG names, as a line of JSON. */
int ibv_close_device(struct ibv_context *context)
{
    LOCKED;
    context_t **link = &card_of(context)->contexts;
    while (*link != context_of(context)) {
        link = &(*link)->next;
    }
    *link = (*link)->next;
    release_opened(context_of(context));
    const soft_counts_t *made = &context_of(context)->counts;
    const char *path = getenv("SOFT_LOG");
    FILE *log = path != NULL && made->ud + made->requests != 0 ? fopen(path, "ae") : NULL;
    if (log != NULL) {
        fprintf(log,
                "{\"node\":%u,\"rc\":%u,\"xrc_sends\":%u,\"xrc_targets\":%u,\"ud\":%u,"
                "\"left\":%u,\"not_ready\":%u,\"severed\":%u,\"requests\":%u,\"signalled\":%u}\n",
                card_of(context)->node, made->rc, made->xrc_sends, made->xrc_targets, made->ud,
                made->live_pairs, made->not_ready, made->severed, made->requests, made->signalled);
        fclose(log);
    }
    close(context->async_fd);
    if (made->live_pairs == 0) { /* else peers may still look at it */
        give(context_of(context));
    }
    return 0;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
    return read(context->async_fd, event, sizeof(*event)) == sizeof(*event) ? 0 : -1;
}

void ibv_ack_async_event(struct ibv_async_event *event)
{
    (void)event;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    LOCKED;
    pd_t *pd = take(sizeof(*pd));
    pd->pd.context = context;
    pd->ahs_to = card_of(context)->efa ? take(NODES * CARDS + 1) : NULL;
    return &pd->pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    LOCKED;
    if (((pd_t *)pd)->users != 0) {
        return EBUSY;
    }
    give(((pd_t *)pd)->ahs_to);
    give(pd);
    return 0;
}

/* Nothing is pinned: a region follows the process's mappings. */
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    card_t *card = card_of(pd->context);
    size_t skew = (uintptr_t)addr % (size_t)getpagesize();
    if (length == 0 || iova != (uintptr_t)addr ||
        (card->needs_relaxed && !(access & IBV_ACCESS_RELAXED_ORDERING)) ||
        ((access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) &&
         !(access & IBV_ACCESS_LOCAL_WRITE))) {
        return refuse(EINVAL);
    }
    if (msync((char *)addr - skew, length + skew, MS_ASYNC) != 0) {
        return refuse(EFAULT);
    }
    if (timing != NULL) {
        timing->pins(length);
    }
    command(card, 0.1);
    LOCKED;
    if (card->live_keys == card->keys || card->live_keys == card->spare_keys) {
        return refuse(card->key_error != 0 ? (int)card->key_error : ENOMEM);
    }
    if (!lock_memory(pd->context, length)) {
        return refuse(ENOMEM);
    }
    unsigned *most = &FABRIC->counts[card->node].most_keys;
    *most = ++card->live_keys > *most ? card->live_keys : *most;
    mr_t *mr = take(sizeof(*mr));
    uint32_t key = number(&FABRIC->mrs, mr) << 16 | (uint16_t)++FABRIC->serial;
    *mr = (mr_t){{pd->context, pd, addr, length, 0, key, key}, access, getpid()};
    ((pd_t *)pd)->users++;
    return &mr->mr;
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    LOCKED;
    context_of(mr->context)->lockable += mr->length;
    card_of(mr->context)->live_keys--;
    unnumber(&FABRIC->mrs, mr->lkey >> 16);
    ((pd_t *)mr->pd)->users--;
    give(mr);
    return 0;
}

static void count_ah(const ah_t *ah, unsigned change)
{
    card_t *card = card_of(ah->ah.context);
    pd_t *pd = (pd_t *)ah->ah.pd;
    unsigned *most = &FABRIC->counts[card->node].most_ahs;
    pd->users += change;
    card->live_ahs += change;
    *most = card->live_ahs > *most ? card->live_ahs : *most;
    if (pd->ahs_to != NULL && path_station(card, &ah->path) <= NODES * CARDS) {
        pd->ahs_to[path_station(card, &ah->path)] += change;
    }
}

static bool is_mute(const card_t *card)
{
    LOCKED;
    return card->mute;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    if (is_mute(card_of(pd->context))) {
        sleep(1);
        return refuse(ETIMEDOUT);
    }
    LOCKED;
    if (!path_is_valid(card_of(pd->context), attr)) {
        return refuse(EINVAL);
    }
    const card_t *card = card_of(pd->context);
    if (card->live_ahs == card->ahs || card->live_ahs == card->spare_ahs) {
        return refuse(ENOMEM);
    }
    ah_t *ah = take(sizeof(*ah));
    *ah = (ah_t){.ah = {pd->context, pd, 0}, .path = *attr};
    count_ah(ah, 1);
    return &ah->ah;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
    LOCKED;
    if (((ah_t *)ah)->sends != 0) {
        misuse("an address handle was destroyed under a send");
    }
    count_ah((ah_t *)ah, -1U);
    give(ah);
    return 0;
}

/* The limit on locked memory is SOFT_MEMLOCK, or none. Each context is held to it by itself. */
int getrlimit(__rlimit_resource_t resource, struct rlimit *rlimits)
{
    const char *text = getenv("SOFT_MEMLOCK");
    if (resource != RLIMIT_MEMLOCK) {
        return prlimit(0, resource, NULL, rlimits);
    }
    rlimits->rlim_cur = rlimits->rlim_max = text != NULL ? strtoull(text, NULL, 10) : RLIM_INFINITY;
    return 0;
}
