#include "engine/verbs/choice.h"

#include "engine/core/flow.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <strings.h>

#define SLOTS_MAX 512
#define PIECE_MAX (4 * XYZ_MIB)

static bool is_ipv4(const uint8_t gid[16])
{
    static const uint8_t prefix[12] = {[10] = 0xff, [11] = 0xff};
    return memcmp(gid, prefix, sizeof(prefix)) == 0;
}

static bool is_link_local(const uint8_t gid[16])
{
    return is_ipv4(gid) ? gid[12] == 169 && gid[13] == 254
                        : gid[0] == 0xfe && (gid[1] & 0xc0) == 0x80;
}

static bool in_subnet(const xyz_filter_item_t *item, const uint8_t gid[16])
{
    for (unsigned bit = 0; bit < item->prefix; bit++) {
        if ((item->subnet[bit / 8] ^ gid[bit / 8]) & (0x80 >> bit % 8)) {
            return false;
        }
    }
    return true;
}

static bool matches(const xyz_filter_t *filter, const xyz_candidate_t *candidate)
{
    for (size_t i = 0; i < filter->count; i++) {
        const xyz_filter_item_t *item = &filter->items[i];
        bool named = strcasecmp(item->name, candidate->device) == 0 ||
                     strcasecmp(item->name, candidate->interface) == 0;
        if (item->name[0] == '\0' ? in_subnet(item, candidate->gid)
                                  : named && (item->port == 0 || item->port == candidate->port)) {
            return true;
        }
    }
    return false;
}

static bool same_port(const xyz_candidate_t *a, const xyz_candidate_t *b)
{
    return a->port == b->port && strcmp(a->device, b->device) == 0;
}

/* Excluding a subnet excludes its interface, which would else stay in by its link-local GID. */
static bool is_excluded(const xyz_candidate_t *candidates, size_t count,
                        const xyz_candidate_t *candidate, const xyz_filter_t *exclude)
{
    bool fallback = is_link_local(candidate->gid);
    for (const xyz_candidate_t *other = candidates; other < candidates + count; other++) {
        bool sibling =
            same_port(other, candidate) && strcmp(other->interface, candidate->interface) == 0;
        if ((other == candidate || (fallback && sibling)) && matches(exclude, other)) {
            return true;
        }
    }
    return false;
}

/* Ordered by how far a candidate got, so that the most telling one is reported. */
typedef enum { NO_DEVICE, FILTERED, DOWN, UNSUPPORTED, USABLE } verdict_t;

static verdict_t judge(const xyz_candidate_t *candidates, size_t count,
                       const xyz_candidate_t *candidate, const xyz_config_t *config)
{
    if ((config->include.count != 0 && !matches(&config->include, candidate)) ||
        is_excluded(candidates, count, candidate, &config->exclude)) {
        return FILTERED;
    }
    if (!candidate->active) {
        return DOWN;
    }
    return candidate->fabric == XYZ_IWARP || !candidate->has_srq ? UNSUPPORTED : USABLE;
}

/* Less is better. From the top: cards, routable addresses, near, fast; then, within a port, RoCE v2
 * and IPv4. */
static uint64_t cost(const xyz_candidate_t *candidate)
{
    bool ethernet = candidate->fabric != XYZ_INFINIBAND;
    return (uint64_t)candidate->software << 60 |
           (uint64_t)(ethernet && is_link_local(candidate->gid)) << 59 |
           (uint64_t)xyz_min(candidate->distance, 0xffffff) << 34 |
           (uint64_t)(UINT32_MAX - candidate->speed) << 2 |
           (uint64_t)(candidate->fabric == XYZ_ROCE_V1) << 1 |
           (ethernet && !is_ipv4(candidate->gid));
}

/* Whether two ports are known to lead to the same peers, so that ranks may take either. */
static bool same_fabric(const xyz_candidate_t *a, const xyz_candidate_t *b)
{
    if (a->fabric != b->fabric || (a->fabric == XYZ_INFINIBAND && is_link_local(a->gid))) {
        return false; /* separate InfiniBand fabrics often both keep the default prefix */
    }
    return !is_link_local(a->gid) && memcmp(a->gid, b->gid, is_ipv4(a->gid) ? 15 : 8) == 0;
}

const xyz_candidate_t *xyz_choose_port(const xyz_candidate_t *candidates, size_t count,
                                       const xyz_config_t *config, unsigned node_rank,
                                       const char **reason)
{
    static const char *const reasons[] = {
        [NO_DEVICE] = "no RDMA device",
        [FILTERED] = "if_include and if_exclude leave no RDMA port",
        [DOWN] = "no RDMA port is up",
        [UNSUPPORTED] = "the RDMA device is iWARP or has no shared receive queues, which xyz needs",
    };
    const xyz_candidate_t *equals[16];
    size_t equal_count = 0;
    verdict_t furthest = NO_DEVICE;

    for (const xyz_candidate_t *candidate = candidates; candidate < candidates + count;
         candidate++) {
        verdict_t verdict = judge(candidates, count, candidate, config);
        furthest = verdict > furthest ? verdict : furthest;
        if (verdict != USABLE) {
            continue;
        }
        if (equal_count == 0 || cost(candidate) < cost(equals[0])) {
            equals[0] = candidate;
            equal_count = 1;
        } else if (cost(candidate) == cost(equals[0]) && same_fabric(candidate, equals[0]) &&
                   !same_port(candidate, equals[equal_count - 1]) &&
                   equal_count < XYZ_COUNT(equals)) {
            equals[equal_count++] = candidate;
        }
    }
    if (equal_count == 0) {
        *reason = reasons[furthest];
        return NULL;
    }
    return equals[node_rank % equal_count];
}

void xyz_describe_port(const xyz_candidate_t *port, char *text, size_t size)
{
    static const char *const fabrics[] = {"InfiniBand", "RoCE v1", "RoCE v2", "iWARP"};
    char address[INET6_ADDRSTRLEN];
    bool v4 = is_ipv4(port->gid);
    inet_ntop(v4 ? AF_INET : AF_INET6, port->gid + (v4 ? 12 : 0), address, sizeof(address));
    snprintf(text, size, "%s:%u, GID %u (%s, %s)", port->device, port->port, port->gid_index,
             address, fabrics[port->fabric]);
}

size_t xyz_budget_floor(void)
{
    return XYZ_PACKET_SIZE * XYZ_FLOW_MIN_SLOTS * 2 * 4 + 256 * XYZ_KIB;
}

/* A quarter goes to the pools, and an eighth is left for the card's own queues. A piece is small
 * enough for two ranks to exchange buffers while regions hold their half of the rest. */
xyz_budget_t xyz_choose_budget(size_t lockable, size_t max_receives, size_t max_message)
{
    size_t slots = xyz_min((lockable / 4 - 64 * XYZ_KIB) / XYZ_PACKET_SIZE / 2, SLOTS_MAX);
    size_t user_bytes = lockable / 8 * 5;
    size_t piece = PIECE_MAX;
    while (piece > user_bytes / 20 || piece > max_message) {
        piece /= 2;
    }
    return (xyz_budget_t){.send_slots = (unsigned)slots,
                          .receive_slots = (unsigned)xyz_min(slots, max_receives),
                          .user_bytes = user_bytes,
                          .piece = piece};
}
