/* Which cards a node has, their addresses, and which of them reach each other. */
#include "soft.h"

#include <ctype.h>
#include <stdio.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Limits from Linux 6.1's drivers and from published listings; Broadcom's queue sizes are set by
 * firmware and are guesses. `all` has every feature. */
static const card_t profiles[] = {
    {.device.name = "all",
     .roce_v1 = 1,
     .roce_v2 = 1,
     .qps = 262144,
     .wr = 32768,
     .cqe = 4194303,
     .srq = 32767,
     .xrc = 1,
     .atomics = 1,
     .reads = 16,
     .inlined = 316,
     .message = 1 << 30,
     .multicast = 1,
     .clock_bits = 63,
     .clock_khz = 156250},
    {.device.name = "e810",
     .vendor = 0x8086,
     .part = 0x1592,
     .roce_v2 = 1,
     .qps = 4092,
     .wr = 4063,
     .cqe = 1048574,
     .reads = 127,
     .clock_bits = 17,
     .never_resets = 1,
     .multicast = 1,
     .inlined = 101,
     .message = 0x7fffffff},
    {.device.name = "bnxt",
     .vendor = 0x14e4,
     .part = 0x1750,
     .roce_v1 = 1,
     .roce_v2 = 1,
     .qps = 65537,
     .wr = 65406,
     .cqe = 1048575,
     .srq = 65534,
     .reads = 126,
     .ahs = 65536,
     .keys = 262144,
     .key_error = EIO,
     .inlined = 96,
     .message = 1 << 30},
    {.device.name = "cx3",
     .vendor = 0x2c9,
     .part = 4099,
     .infiniband = 1,
     .qps = 131000,
     .wr = 16351,
     .cqe = 4194303,
     .srq = 16383,
     .xrc = 1,
     .atomics = 1,
     .reads = 16,
     .inlined = INLINE_MAX,
     .message = 1 << 30,
     .multicast = 1,
     .clock_bits = 48,
     .clock_khz = 427000},
    {.device.name = "cx7",
     .vendor = 0x2c9,
     .part = 4129,
     .infiniband = 1,
     .speed = 128,
     .qps = 131072,
     .wr = 32768,
     .cqe = 4194303,
     .srq = 32767,
     .xrc = 1,
     .atomics = 1,
     .reads = 16,
     .inlined = 316,
     .message = 1 << 30,
     .multicast = 1,
     .needs_relaxed = 1,
     .clock_bits = 63,
     .clock_khz = 1000000},
    {.device.name = "mana",
     .vendor = 0x1414,
     .roce_v2 = 1,
     .qps = 4096,
     .wr = 4096,
     .cqe = 65536,
     .reads = 16,
     .inlined = INLINE_MAX,
     .ignores_inline = 1,
     .message = 1 << 30,
     .hides_message = 1},
    {.device.name = "opa",
     .vendor = 0x1175,
     .part = 0x24f0,
     .infiniband = 1,
     .qps = 32768,
     .wr = 16383,
     .cqe = 3145727,
     .srq = 131071,
     .srqs = 1024,
     .ahs = 65535,
     .atomics = 1,
     .reads = 16,
     .message = 1U << 31},
    {.device.name = "efa",
     .vendor = 0x1d0f,
     .part = 0xefa1,
     .efa = 1,
     .no_rc = 1,
     .qps = 256,
     .ahs = 1024,
     .wr = 4096,
     .cqe = 65536,
     .inlined = 32,
     .message = 8928,
     .srd_reads = 1,
     .srd_writes = 1},
};

static void change(card_t *card, char *setting)
{
#define FIELD(name) \
    { \
#name, &card->name \
    }
    const struct {
        const char *name;
        unsigned *field;
    } fields[] = {FIELD(roce_v1),    FIELD(roce_v2),    FIELD(qps),           FIELD(spare_qps),
                  FIELD(wr),         FIELD(cqe),        FIELD(srq),           FIELD(xrc),
                  FIELD(ud),         FIELD(atomics),    FIELD(reads),         FIELD(inlined),
                  FIELD(message),    FIELD(clock_bits), FIELD(broken_xrc),    FIELD(broken_clock),
                  FIELD(mtu),        FIELD(real_mtu),   FIELD(width),         FIELD(net),
                  FIELD(subnet),     FIELD(pkey),       FIELD(down),          FIELD(clamps_inline),
                  FIELD(no_rc),      FIELD(routable),   FIELD(speed),         FIELD(ahs),
                  FIELD(spare_ahs),  FIELD(spare_keys), FIELD(keys),          FIELD(srqs),
                  FIELD(firmware),   FIELD(needs_grh),  FIELD(needs_relaxed), FIELD(srd_reads),
                  FIELD(srd_writes), FIELD(multicast),  FIELD(deaf)};
    const char *name = strsep(&setting, "=");
    for (size_t i = 0; i < COUNT(fields) && setting != NULL; i++) {
        if (strcmp(name, fields[i].name) == 0) {
            *fields[i].field = (unsigned)strtoul(setting, NULL, 0);
            return;
        }
    }
    misuse("SOFT_CARDS has an unknown setting");
}

static void describe(card_t *card, unsigned node, unsigned index, char *text)
{
    const char *name = strsep(&text, ":");
    const card_t *profile = profiles;
    while (strcmp(profile->device.name, name) != 0) {
        if (++profile == profiles + COUNT(profiles)) {
            misuse("SOFT_CARDS names an unknown card");
        }
    }
    *card = *profile;
    card->node = node;
    card->index = card->net = card->subnet = index;
    card->ud = 1;
    card->spare_qps = card->spare_ahs = card->spare_keys = UINT32_MAX;
    card->mtu = card->real_mtu = 4096;
    card->width = 4;
    card->routable = 4;
    card->pkey = 0xffff;
    card->speed = card->speed != 0 ? card->speed : 32;
    card->ahs = card->ahs != 0 ? card->ahs : INT32_MAX;
    card->keys = card->keys != 0 ? card->keys : 1 << 24;
    card->srqs = card->srqs != 0 ? card->srqs : 1 << 23;
    card->device.node_type = card->efa ? IBV_NODE_UNSPECIFIED : IBV_NODE_CA;
    card->device.transport_type = card->efa ? IBV_TRANSPORT_UNSPECIFIED : IBV_TRANSPORT_IB;
    snprintf(card->device.name, sizeof(card->device.name), "%s_%u", name, index);
    snprintf(card->device.dev_name, sizeof(card->device.dev_name), "soft%u", index);
    const char *sysfs = getenv("SOFT_SYSFS");
    if (sysfs != NULL) {
        snprintf(card->device.ibdev_path, sizeof(card->device.ibdev_path), "%s/%u", sysfs, index);
    }
    while (text != NULL) {
        change(card, strsep(&text, ":"));
    }
}

/* SOFT_NODE, or else N if the host's name is softN. */
static unsigned this_node(void)
{
    char host[256] = "";
    const char *text = getenv("SOFT_NODE");
    if (text == NULL) {
        gethostname(host, sizeof(host) - 1);
        text = strncmp(host, "soft", 4) == 0 ? host + 4 : "0";
    }
    return (unsigned)strtoul(text, NULL, 10) % NODES;
}

static void install(unsigned node, const char *cards)
{
    char text[1024];
    snprintf(text, sizeof(text), "%s", cards);
    char *rest = text[0] != '\0' ? text : NULL;
    for (unsigned i = 0; i < CARDS; i++) {
        FABRIC->cards[node][i] = rest != NULL ? take(sizeof(card_t)) : NULL;
        if (rest != NULL) {
            describe(FABRIC->cards[node][i], node, i, strsep(&rest, ","));
        }
    }
}

void soft_set_cards(unsigned node, const char *cards)
{
    LOCKED;
    install(node, cards);
    FABRIC->counts[node] = (soft_counts_t){0};
}

/* The first process on a node to ask says what its cards are. */
struct ibv_device **ibv_get_device_list(int *num_devices)
{
    LOCKED;
    char name[32];
    unsigned node = this_node();
    card_t **cards = FABRIC->cards[node];
    snprintf(name, sizeof(name), "SOFT_CARDS_%u", node);
    const char *wanted = getenv(name) != NULL ? getenv(name) : getenv("SOFT_CARDS");
    if (cards[0] == NULL) {
        install(node, wanted != NULL ? wanted : "all");
    }
    struct ibv_device **list = take((CARDS + 1) * sizeof(struct ibv_device *));
    int count = 0;
    for (; count < CARDS && cards[count] != NULL; count++) {
        list[count] = &cards[count]->device;
    }
    if (num_devices != NULL) {
        *num_devices = count;
    }
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    LOCKED;
    give(list);
}

void soft_set_link(unsigned node, unsigned card, bool up)
{
    LOCKED;
    FABRIC->cards[node][card]->down = !up;
}

void soft_mute_card(unsigned node, unsigned card)
{
    LOCKED;
    FABRIC->cards[node][card]->mute = true;
}

void soft_port_event(unsigned node, unsigned card, int event)
{
    LOCKED;
    card_t *changed = FABRIC->cards[node][card];
    struct ibv_async_event told = {.element.port_num = 1, .event_type = (enum ibv_event_type)event};
    changed->down =
        event != IBV_EVENT_PORT_ACTIVE && (changed->down || event == IBV_EVENT_PORT_ERR);
    changed->new_lid ^= event == IBV_EVENT_LID_CHANGE ? 0x4000 : 0;
    changed->pkey ^= event == IBV_EVENT_PKEY_CHANGE ? 0x100 : 0;
    for (const context_t *at = changed->contexts; at != NULL; at = at->next) {
        ring(at->bell, &told, sizeof(told));
    }
}

void soft_refuse_pairs(unsigned node, bool refuses)
{
    LOCKED;
    for (size_t i = 0; i < CARDS && FABRIC->cards[node][i] != NULL; i++) {
        FABRIC->cards[node][i]->spare_qps = refuses ? 0 : FABRIC->cards[node][i]->qps;
    }
}

/* LIDs, and the last two bytes of GIDs. */
unsigned station(const card_t *card)
{
    return card->node * CARDS + card->index + 1;
}

/* On Ethernet: link-local as v1 and v2, a hole, 10.SUBNET.x.y as v1 and v2. */
bool card_gid(const card_t *card, unsigned index, struct ibv_gid_entry *entry)
{
    *entry = (struct ibv_gid_entry){.gid.raw = {0xfe, 0x80}, .gid_index = index, .port_num = 1};
    if (index >= card->routable) {
        entry->gid = (union ibv_gid){.raw = {[10] = 0xff, 0xff, 10, (uint8_t)card->subnet}};
    }
    entry->gid.raw[14] = (uint8_t)(station(card) >> 8);
    entry->gid.raw[15] = (uint8_t)station(card);
    if (card->infiniband || card->efa) {
        return index == 0;
    }
    entry->gid_type = index % 2 == 0 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
    return (index < 2 || index / 2 == card->routable / 2) &&
           (index % 2 == 0 ? card->roce_v1 : card->roce_v2);
}

/* The default partition or the card's own, a hole, and partition 5. */
uint16_t card_pkey(const card_t *card, unsigned index)
{
    return index == 0 ? (uint16_t)card->pkey : index == 2 && card->infiniband ? 0x8005 : 0;
}

bool path_is_valid(const card_t *card, const struct ibv_ah_attr *path)
{
    struct ibv_gid_entry source;
    return path->port_num == 1 && path->sl < 16 &&
           (path->is_global ? card_gid(card, path->grh.sgid_index, &source)
                            : card->infiniband && !card->needs_grh);
}

unsigned path_station(const card_t *card, const struct ibv_ah_attr *path)
{
    const uint8_t *gid = path->grh.dgid.raw;
    return card->infiniband ? path->dlid : (unsigned)gid[14] << 8 | gid[15];
}

/* Cards reach each other if they are up and on one net. Only RoCE v2 crosses subnets. */
card_t *path_end(const card_t *card, const struct ibv_ah_attr *path)
{
    const uint8_t *gid = path->grh.dgid.raw;
    unsigned which = path_station(card, path) - 1;
    card_t *end = which < NODES * CARDS ? FABRIC->cards[which / CARDS][which % CARDS] : NULL;
    struct ibv_gid_entry there;
    if (end == NULL || end->down || card->down || card->mute || end->net != card->net ||
        end->infiniband != card->infiniband || end->efa != card->efa || end->new_lid != 0 ||
        (end->needs_grh && !path->is_global)) {
        return NULL;
    }
    if (card->infiniband || card->efa) {
        return end;
    }
    unsigned index = path->grh.sgid_index;
    bool routed = index == card->routable + 1 && path->grh.hop_limit > 1;
    index = index < 2 ? index : end->routable + index % 2;
    return card_gid(end, index, &there) && memcmp(there.gid.raw, gid, 16) == 0 &&
                   (routed || end->subnet == card->subnet)
               ? end
               : NULL;
}

uint64_t card_clock(const card_t *card)
{
    __uint128_t cycles = (__uint128_t)nanoseconds() * card->clock_khz / 1000000 + 0x123456789;
    return (uint64_t)cycles & (((uint64_t)1 << card->clock_bits) - 1);
}
