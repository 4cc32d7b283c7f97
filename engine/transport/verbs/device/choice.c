#include "engine/transport/verbs/device/choice.h"

#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

static unsigned matches(const xyz_filter_t *filter, const xyz_candidate_t *candidate)
{
    unsigned entries = 0;
    for (size_t i = 0; i < filter->count; i++) {
        const xyz_filter_item_t *item = &filter->items[i];
        bool named = strcasecmp(item->name, candidate->device) == 0 ||
                     strcasecmp(item->name, candidate->interface) == 0;
        if (item->name[0] == '\0'
                ? xyz_gid_in_subnet(candidate->gid.bytes, item->subnet, item->prefix)
                : named && (item->port == 0 || item->port == candidate->port)) {
            entries |= 1U << i;
        }
    }
    return entries;
}

unsigned xyz_filter_strays(const xyz_filter_t *filter, const xyz_candidates_t *all)
{
    unsigned strays = (1U << filter->count) - 1;
    for (size_t i = 0; i < all->count; i++) {
        strays &= ~matches(filter, &all->items[i]);
    }
    return strays;
}

__attribute__((format(printf, 2, 3))) static void append(char text[XYZ_PORT_TEXT],
                                                         const char *format, ...)
{
    size_t used = strlen(text);
    va_list values;
    va_start(values, format);
    vsnprintf(text + used, XYZ_PORT_TEXT - used, format, values);
    va_end(values);
}

void xyz_describe_entries(const xyz_filter_t *filter, unsigned entries, char text[XYZ_PORT_TEXT])
{
    text[0] = '\0';
    for (size_t i = 0; i < filter->count; i++) {
        if (entries >> i & 1) {
            append(text, "%s\"%s\"", text[0] != '\0' ? ", " : "", filter->items[i].text);
        }
    }
}

static bool same_port(const xyz_candidate_t *a, const xyz_candidate_t *b)
{
    return a->port == b->port && strcmp(a->device, b->device) == 0;
}

void xyz_describe_ports(const xyz_candidates_t *all, char text[XYZ_PORT_TEXT])
{
    snprintf(text, XYZ_PORT_TEXT, "%s", all->count == 0 ? "none" : "");
    for (const xyz_candidate_t *at = all->items; at < all->items + all->count; at++) {
        if (at == all->items || !same_port(at, at - 1)) {
            append(text, "%s%s:%u", at != all->items ? ", " : "", at->device, at->port);
            append(text, at->interface[0] != '\0' ? " (%s)" : "%s", at->interface);
        }
    }
}

void xyz_explain_strays(const xyz_candidates_t *all, char reason[XYZ_PORT_TEXT])
{
    const xyz_filter_t *include = &all->config->include;
    unsigned strays = xyz_filter_strays(include, all);
    char entries[XYZ_PORT_TEXT];
    char ports[XYZ_PORT_TEXT];
    if (strays != 0 && all->count != 0) {
        xyz_describe_entries(include, strays, entries);
        xyz_describe_ports(all, ports);
        append(reason, "; %s matches none of %s", entries, ports);
    }
}

/* Excluding a subnet excludes its interface, which would otherwise stay in by its link-local GID.
 */
static bool is_excluded(const xyz_candidate_t *candidates, size_t count,
                        const xyz_candidate_t *candidate, const xyz_filter_t *exclude)
{
    bool fallback = xyz_gid_is_link_local(&candidate->gid);
    for (const xyz_candidate_t *other = candidates; other < candidates + count; other++) {
        bool sibling =
            same_port(other, candidate) && strcmp(other->interface, candidate->interface) == 0;
        if ((other == candidate || (fallback && sibling)) && matches(exclude, other)) {
            return true;
        }
    }
    return false;
}

static bool has_wanted_index(const xyz_candidate_t *candidate, const xyz_config_t *config)
{
    const xyz_gid_choice_t *wanted = NULL;
    for (size_t i = 0; i < config->gid_choice_count; i++) {
        const xyz_gid_choice_t *choice = &config->gid_choices[i];
        if (choice->device[0] == '\0' ? wanted == NULL
                                      : strcasecmp(choice->device, candidate->device) == 0) {
            wanted = choice;
        }
    }
    return wanted == NULL || wanted->index == candidate->gid.index;
}

/* Ordered by how far a candidate got, so that the most telling one is reported. */
typedef enum { NO_DEVICE, FILTERED, DOWN, OTHER_GID, NO_PKEY, UNSUPPORTED, USABLE } verdict_t;

static const char *const reasons[] = {
    [NO_DEVICE] = "no RDMA device",
    [FILTERED] = "if_include and if_exclude leave no RDMA port",
    [DOWN] = "no RDMA port is up",
    [OTHER_GID] = "no RDMA port has a GID at gid_index",
    [NO_PKEY] = "no RDMA port is in the partition that pkey names",
    [UNSUPPORTED] = "the RDMA device has none of the transports that are named",
};

static verdict_t judge(const xyz_candidates_t *all, const xyz_candidate_t *candidate)
{
    const xyz_config_t *config = all->config;
    if ((config->include.count != 0 && !matches(&config->include, candidate)) ||
        is_excluded(all->items, all->count, candidate, &config->exclude)) {
        return FILTERED;
    }
    if (!candidate->active) {
        return DOWN;
    }
    if (!has_wanted_index(candidate, config)) {
        return OTHER_GID;
    }
    if (candidate->pkey == 0) {
        return NO_PKEY;
    }
    return config->transports != 0 && !(config->transports & candidate->transports) ? UNSUPPORTED
                                                                                    : USABLE;
}

const char *xyz_candidate_fault(const xyz_candidates_t *all, const xyz_candidate_t *candidate)
{
    static const char *const faults[] = {
        [FILTERED] = "left out by if_include or if_exclude",
        [DOWN] = "down, or without an address",
        [OTHER_GID] = "not at gid_index",
        [NO_PKEY] = "not in the partition that pkey names",
        [UNSUPPORTED] = "has none of the transports that are named",
        [USABLE] = NULL,
    };
    return faults[judge(all, candidate)];
}

static bool names(const xyz_filter_t *filter, const char *const *devices, size_t count,
                  bool may_have_port, size_t *entries)
{
    *entries = 0;
    for (const xyz_filter_item_t *item = filter->items; item < filter->items + filter->count;
         item++) {
        for (size_t i = 0; i < count; i++) {
            *entries +=
                strcasecmp(item->name, devices[i]) == 0 && (may_have_port || item->port == 0);
        }
    }
    return *entries == filter->count;
}

/* An interface or a subnet could be any device's. */
bool xyz_is_left_out(const xyz_config_t *config, const char *device, const char *const *all,
                     size_t count)
{
    size_t included;
    size_t excluded;
    if (!names(&config->include, all, count, true, &included) ||
        !names(&config->exclude, all, count, false, &excluded)) {
        return false;
    }
    names(&config->include, &device, 1, true, &included);
    names(&config->exclude, &device, 1, false, &excluded);
    return excluded != 0 || (included == 0 && config->include.count != 0);
}

static bool is_link_local_ethernet(const xyz_candidate_t *candidate)
{
    return xyz_gid_is_ethernet(&candidate->gid) && xyz_gid_is_link_local(&candidate->gid);
}

void xyz_mark_slow_ports(xyz_candidates_t *all)
{
    unsigned fastest = 0;
    for (const xyz_candidate_t *at = all->items; at < all->items + all->count; at++) {
        if (!at->software && !is_link_local_ethernet(at) && judge(all, at) == USABLE) {
            fastest = (unsigned)xyz_max(fastest, at->speed);
        }
    }
    for (xyz_candidate_t *at = all->items; at < all->items + all->count; at++) {
        at->is_slow = xyz_is_much_slower(at->speed, fastest);
    }
}

/* Less is better. From the top: cards, routable addresses, not much slower, near, fast; then,
 * within a port, RoCE v2 and IPv4. */
static uint64_t cost(const xyz_candidate_t *candidate)
{
    const xyz_gid_t *gid = &candidate->gid;
    return (uint64_t)candidate->software << 60 | (uint64_t)is_link_local_ethernet(candidate) << 59 |
           (uint64_t)candidate->is_slow << 58 |
           (uint64_t)xyz_min(candidate->distance, 0xffffff) << 34 |
           (uint64_t)(UINT32_MAX - candidate->speed) << 2 |
           (uint64_t)(gid->fabric == XYZ_ROCE_V1) << 1 |
           (xyz_gid_is_ethernet(gid) && !xyz_gid_is_ipv4(gid));
}

const char *xyz_candidate_standing(const xyz_candidate_t *best, const xyz_candidate_t *candidate)
{
    uint64_t difference = cost(best) ^ cost(candidate);
    return candidate == best  ? "the best there is"
           : difference >> 60 ? "a software device, so for peers that no card reaches"
           : difference >> 59 ? "link-local, so for peers that nothing else reaches"
           : difference >> 58 ? "much slower, so for peers that nothing else reaches"
           : difference >> 34 ? "farther from this process's CPUs"
           : difference >> 2  ? "slower"
           : difference >> 1  ? "RoCE v1, so for peers that v2 does not reach"
           : difference != 0  ? "IPv6, so for peers that IPv4 does not reach"
                              : "as good as the first";
}

static bool is_among(const xyz_candidate_t *const *ports, size_t count,
                     const xyz_candidate_t *candidate)
{
    for (size_t i = 0; i < count; i++) {
        if (same_port(ports[i], candidate)) {
            return true;
        }
    }
    return false;
}

/* Separate InfiniBand fabrics often both keep the default prefix, so sharing it proves nothing. */
static bool same_subnet(const xyz_gid_t *a, const xyz_gid_t *b)
{
    return a->fabric == b->fabric && !xyz_gid_is_link_local(a) && xyz_gids_are_neighbours(a, b);
}

/* The best candidate of a port that is not taken. Among equals, `turn` decides; but unless a rank
 * may take them all, only among those on one subnet, so that every two ranks have one in common.
 * With InfiniBand's default prefix, that is among the first few, which all ranks take. */
static const xyz_candidate_t *next_port(const xyz_candidates_t *all,
                                        const xyz_candidate_t *const *taken, size_t taken_count,
                                        unsigned turn)
{
    const xyz_candidate_t *equals[16];
    size_t count = 0;
    for (const xyz_candidate_t *candidate = all->items; candidate < all->items + all->count;
         candidate++) {
        if (judge(all, candidate) != USABLE || is_among(taken, taken_count, candidate)) {
            continue;
        }
        count = count != 0 && cost(candidate) < cost(equals[0]) ? 0 : count;
        if (count == 0 || (cost(candidate) == cost(equals[0]) &&
                           !is_among(equals, count, candidate) && count < XYZ_COUNT(equals))) {
            equals[count++] = candidate;
        }
    }
    size_t room = all->max_rails - taken_count;
    size_t kept = count != 0;
    for (size_t i = 1; i < count; i++) {
        const xyz_gid_t *gid = &equals[i]->gid;
        if (same_subnet(gid, &equals[0]->gid) ||
            (xyz_gid_is_link_local(gid) ? !xyz_gid_is_ethernet(gid) && i < room : count <= room)) {
            equals[kept++] = equals[i];
        }
    }
    return kept != 0 ? equals[turn % kept] : NULL;
}

bool xyz_is_spread(const xyz_candidates_t *all, const xyz_candidate_t *first)
{
    return next_port(all, NULL, 0, 0) != first;
}

size_t xyz_choose_ports(const xyz_candidates_t *all, unsigned node_rank,
                        const xyz_candidate_t *ports[XYZ_RAILS], const char **reason)
{
    size_t count = 0;
    while (count < all->max_rails &&
           (ports[count] = next_port(all, ports, count, node_rank)) != NULL) {
        count++;
    }
    verdict_t furthest = NO_DEVICE;
    for (size_t i = 0; i < all->count && count == 0; i++) {
        verdict_t verdict = judge(all, &all->items[i]);
        furthest = verdict > furthest ? verdict : furthest;
    }
    *reason = reasons[furthest];
    return count;
}

/* The port's best address that leads somewhere new. */
static const xyz_candidate_t *next_gid(const xyz_candidates_t *all, const xyz_candidate_t *port,
                                       const xyz_candidate_t *const *taken, size_t taken_count)
{
    const xyz_candidate_t *best = NULL;
    for (const xyz_candidate_t *candidate = all->items; candidate < all->items + all->count;
         candidate++) {
        bool is_new = same_port(candidate, port) && judge(all, candidate) == USABLE;
        for (size_t i = 0; i < taken_count && is_new; i++) {
            is_new = !same_port(taken[i], port) || taken[i]->gid.fabric != candidate->gid.fabric ||
                     !xyz_gids_are_neighbours(&taken[i]->gid, &candidate->gid);
        }
        if (is_new && (best == NULL || cost(candidate) < cost(best))) {
            best = candidate;
        }
    }
    return best;
}

size_t xyz_choose_gids(const xyz_candidates_t *all, const xyz_candidate_t *const *ports,
                       size_t port_count, xyz_gid_t gids[XYZ_GIDS])
{
    const xyz_candidate_t *taken[XYZ_GIDS];
    size_t count = 0;
    for (size_t turn = 0; turn < XYZ_GIDS * port_count && count < XYZ_GIDS; turn++) {
        taken[count] = next_gid(all, ports[turn % port_count], taken, count);
        if (taken[count] != NULL) {
            gids[count] = taken[count]->gid;
            gids[count++].rail = (uint8_t)(turn % port_count);
        }
    }
    return count;
}
