#include "engine/transport/verbs/device/ports.h"

#include "engine/transport/verbs/device/efa.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    const xyz_engine_t *engine;
    xyz_candidates_t *all;
    struct ifaddrs *addresses;
    struct ibv_context *context;
} search_t;

static void add(const search_t *search, const xyz_candidate_t *candidate)
{
    xyz_candidates_t *all = search->all;
    all->items = realloc(all->items, (all->count + 1) * sizeof(*candidate));
    if (all->items == NULL) {
        xyz_fail_no_memory(search->engine);
    }
    all->items[all->count++] = *candidate;
}

/* The attribute has no code above NDR's, and only newer libraries have a wider one. */
static unsigned rate_in_sysfs(const struct ibv_device *device, unsigned port)
{
    char text[sizeof(device->ibdev_path) + 32];
    snprintf(text, sizeof(text), "%s/ports/%u/rate", device->ibdev_path, port);
    FILE *file = fopen(text, "re");
    bool is_read = file != NULL && fgets(text, sizeof(text), file) != NULL;
    if (file != NULL) {
        fclose(file);
    }
    return is_read ? 2 * (unsigned)strtoul(text, NULL, 10) : 0;
}

/* In units of 0.5 Gb/s; both attributes are bit codes. */
static unsigned port_speed(const struct ibv_device *device, unsigned number,
                           const struct ibv_port_attr *port)
{
    static const unsigned lanes[8] = {1, 4, 8, 12, 2, 1, 1, 1};
    static const unsigned rates[8] = {5, 10, 20, 20, 28, 50, 100, 200};
    if (port->active_width == 0 || port->active_speed == 0) {
        return 0;
    }
    return (unsigned)xyz_max((size_t)lanes[__builtin_ctz(port->active_width)] *
                                 rates[__builtin_ctz(port->active_speed)],
                             port->active_speed == 128 ? rate_in_sysfs(device, number) : 0);
}

/* False unless it is an IP address. */
static bool read_ip(const struct sockaddr *address, uint8_t bytes[16])
{
    if (address != NULL && address->sa_family == AF_INET) {
        memcpy(bytes, (const uint8_t[12]){[10] = 0xff, 0xff}, 12);
        memcpy(bytes + 12, &((const struct sockaddr_in *)address)->sin_addr, 4);
        return true;
    }
    if (address != NULL && address->sa_family == AF_INET6) {
        memcpy(bytes, &((const struct sockaddr_in6 *)address)->sin6_addr, 16);
        return true;
    }
    return false;
}

static uint8_t prefix_of(const struct ifaddrs *address)
{
    uint8_t mask[16] = {0};
    bool v4 = address->ifa_addr->sa_family == AF_INET;
    int bits = v4 ? 96 : 0;
    read_ip(address->ifa_netmask, mask);
    for (size_t i = v4 ? 12 : 0; i < sizeof(mask); i++) {
        bits += __builtin_popcount(mask[i]);
    }
    return (uint8_t)bits;
}

static void add_gid(const search_t *search, xyz_candidate_t *candidate)
{
    uint8_t bytes[16];
    candidate->gid.prefix = xyz_gid_is_ipv4(&candidate->gid) ? 120 : 64;
    for (const struct ifaddrs *at = search->addresses; at != NULL; at = at->ifa_next) {
        if (read_ip(at->ifa_addr, bytes) &&
            memcmp(bytes, candidate->gid.bytes, sizeof(bytes)) == 0) {
            candidate->gid.prefix = prefix_of(at);
        }
    }
    add(search, candidate);
}

static bool has_station(const search_t *search, const char *interface, const uint8_t station[6])
{
    for (const struct ifaddrs *at = search->addresses; at != NULL; at = at->ifa_next) {
        if (at->ifa_addr != NULL && at->ifa_addr->sa_family == AF_PACKET &&
            strcmp(at->ifa_name, interface) == 0) {
            return memcmp(((const struct sockaddr_ll *)at->ifa_addr)->sll_addr, station, 6) == 0;
        }
    }
    return false;
}

/* An iWARP port's GID is its Ethernet address. It has the IP addresses of the interfaces with that.
 */
static void add_interfaces(const search_t *search, xyz_candidate_t *candidate,
                           const uint8_t station[6])
{
    for (const struct ifaddrs *at = search->addresses; at != NULL; at = at->ifa_next) {
        if (has_station(search, at->ifa_name, station) &&
            read_ip(at->ifa_addr, candidate->gid.bytes) &&
            !xyz_gid_is_link_local(&candidate->gid)) {
            snprintf(candidate->interface, sizeof(candidate->interface), "%s", at->ifa_name);
            candidate->gid.prefix = prefix_of(at);
            add(search, candidate);
        }
    }
}

/* Only InfiniBand has partitions. Full membership comes first: two limited members cannot talk. */
static void find_pkey(const search_t *search, const struct ibv_port_attr *port,
                      xyz_candidate_t *candidate)
{
    unsigned wanted = search->engine->config.pkey;
    bool has_partitions = port->link_layer != IBV_LINK_LAYER_ETHERNET;
    bool is_full = false;
    candidate->pkey = has_partitions ? 0 : 0x7fff;
    for (int index = 0; has_partitions && !is_full && index < port->pkey_tbl_len; index++) {
        __be16 entry = 0;
        ibv_query_pkey(search->context, (uint8_t)candidate->port, index, &entry);
        uint16_t pkey = be16toh(entry) & 0x7fff;
        if (pkey != 0 && (wanted == 0 || pkey == wanted)) {
            is_full = be16toh(entry) & 0x8000;
            if (is_full || candidate->pkey == 0) {
                candidate->pkey = pkey;
                candidate->pkey_index = (uint16_t)index;
            }
        }
    }
}

static xyz_fabric_t fabric_of(const struct ibv_context *context, const struct ibv_gid_entry *entry)
{
    return xyz_is_efa(context->device)               ? XYZ_EFA
           : entry->gid_type == IBV_GID_TYPE_ROCE_V2 ? XYZ_ROCE_V2
           : entry->gid_type == IBV_GID_TYPE_ROCE_V1 ? XYZ_ROCE_V1
                                                     : XYZ_INFINIBAND;
}

static void add_port(const search_t *search, xyz_candidate_t candidate)
{
    struct ibv_port_attr port;
    if (ibv_query_port(search->context, (uint8_t)candidate.port, &port) != 0) {
        return;
    }
    size_t before = search->all->count;
    candidate.active = port.state == IBV_PORT_ACTIVE;
    candidate.speed = port_speed(search->context->device, candidate.port, &port);
    find_pkey(search, &port, &candidate);
    for (int index = 0; index < (int)xyz_min((size_t)port.gid_tbl_len, 256); index++) {
        struct ibv_gid_entry entry;
        if (ibv_query_gid_ex(search->context, candidate.port, (uint32_t)index, &entry, 0) != 0) {
            continue; /* the table may have holes */
        }
        candidate.gid =
            (xyz_gid_t){.index = (uint16_t)index, .fabric = fabric_of(search->context, &entry)};
        memcpy(candidate.gid.bytes, entry.gid.raw, sizeof(candidate.gid.bytes));
        if (entry.ndev_ifindex == 0 ||
            if_indextoname(entry.ndev_ifindex, candidate.interface) == NULL) {
            candidate.interface[0] = '\0';
        }
        if (search->context->device->transport_type == IBV_TRANSPORT_IWARP) {
            candidate.gid.fabric = XYZ_IWARP;
            add_interfaces(search, &candidate, entry.gid.raw);
        } else {
            add_gid(search, &candidate);
        }
    }
    if (search->all->count == before) { /* a port with no address is as good as down */
        candidate.active = false;
        add(search, &candidate);
    }
}

/* Software devices have no hardware behind them in sysfs, or borrow a network card's. */
static bool is_software(const struct ibv_device *device)
{
    char path[sizeof(device->ibdev_path) + 16];
    snprintf(path, sizeof(path), "%s/device", device->ibdev_path);
    bool has_hardware = access(path, F_OK) == 0;
    snprintf(path, sizeof(path), "%s/parent", device->ibdev_path);
    return !has_hardware || access(path, F_OK) == 0;
}

/* iWARP breaks a connection that finds no buffer, so there a queue cannot be shared. */
static unsigned transports_of(const struct ibv_device *device, const struct ibv_device_attr *limits)
{
    if (device->transport_type == IBV_TRANSPORT_IWARP) {
        return XYZ_TRANSPORT_RC;
    }
    if (xyz_is_efa(device)) {
        return XYZ_TRANSPORT_SRD;
    }
    bool has_srq = limits->max_srq > 0 && limits->max_srq_wr > 0;
    return XYZ_TRANSPORT_RC | XYZ_TRANSPORT_UD | (has_srq ? XYZ_TRANSPORT_SRQ : 0) |
           (has_srq && (limits->device_cap_flags & IBV_DEVICE_XRC) ? XYZ_TRANSPORT_XRC : 0);
}

static void add_device(const search_t *search, unsigned index)
{
    const xyz_host_t *host = &search->engine->host;
    struct ibv_device *device = search->context->device;
    struct ibv_device_attr limits;
    if (ibv_query_device(search->context, &limits) != 0) {
        return;
    }
    xyz_candidate_t candidate = {.transports = transports_of(device, &limits),
                                 .device_index = index,
                                 .software = is_software(device),
                                 .distance = host->distance(host->context, device->ibdev_path)};
    snprintf(candidate.device, sizeof(candidate.device), "%s", ibv_get_device_name(device));
    for (candidate.port = 1; candidate.port <= limits.phys_port_cnt; candidate.port++) {
        add_port(search, candidate);
    }
}

/* Opening a device is work for its firmware, so one that is left out gets an entry that says only
 * its name. */
static void add_devices(search_t *search, struct ibv_device **devices, bool opens_all)
{
    xyz_candidates_t *all = search->all;
    const char *names[all->device_count];
    for (size_t i = 0; i < all->device_count; i++) {
        names[i] = ibv_get_device_name(devices[i]);
    }
    for (unsigned i = 0; i < all->device_count; i++) {
        xyz_candidate_t left_out = {.port = 1};
        if (!opens_all && xyz_is_left_out(all->config, names[i], names, all->device_count)) {
            snprintf(left_out.device, sizeof(left_out.device), "%s", names[i]);
            add(search, &left_out);
        } else if ((all->contexts[i] = search->context = ibv_open_device(devices[i])) != NULL) {
            add_device(search, i);
        }
    }
}

static bool find(const xyz_engine_t *engine, xyz_candidates_t *all, bool opens_all)
{
    search_t search = {.engine = engine, .all = all};
    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);
    *all = (xyz_candidates_t){.config = &engine->config, .max_rails = engine->config.max_rails};
    if (devices != NULL && count > 0) {
        all->device_count = (size_t)count;
        all->contexts = xyz_alloc_zeros(engine, all->device_count * sizeof(void *));
        if (getifaddrs(&search.addresses) != 0) {
            search.addresses = NULL;
        }
        add_devices(&search, devices, opens_all);
        freeifaddrs(search.addresses);
        xyz_mark_slow_ports(all);
    }
    if (devices != NULL) {
        ibv_free_device_list(devices);
    }
    return all->device_count == 0 || all->count != 0;
}

bool xyz_ports_find_and_hold(const xyz_engine_t *engine, xyz_candidates_t *all)
{
    return find(engine, all, false);
}

void xyz_ports_let_go(xyz_candidates_t *all)
{
    for (size_t i = 0; i < all->device_count; i++) {
        if (all->contexts[i] != NULL) {
            ibv_close_device(all->contexts[i]);
        }
    }
    free(all->contexts);
}

bool xyz_ports_find(const xyz_engine_t *engine, xyz_candidates_t *all)
{
    bool is_found = find(engine, all, true);
    xyz_ports_let_go(all);
    return is_found;
}

static struct ibv_context *open_again(const char *device)
{
    struct ibv_context *context = NULL;
    struct ibv_device **devices = ibv_get_device_list(NULL);
    errno = ENODEV;
    for (size_t i = 0; devices != NULL && devices[i] != NULL && context == NULL; i++) {
        if (strcmp(ibv_get_device_name(devices[i]), device) == 0) {
            context = ibv_open_device(devices[i]);
        }
    }
    if (devices != NULL) {
        ibv_free_device_list(devices);
    }
    return context;
}

struct ibv_context *xyz_ports_take(const xyz_candidates_t *all, const xyz_candidate_t *port)
{
    struct ibv_context *context = all->contexts[port->device_index];
    all->contexts[port->device_index] = NULL;
    return context != NULL ? context : open_again(port->device);
}

int xyz_ports_gid_index(struct ibv_context *context, unsigned port, const xyz_gid_t *gid)
{
    for (uint32_t turn = 0; turn <= 256; turn++) {
        struct ibv_gid_entry entry;
        uint32_t index = turn == 0 ? gid->index : turn - 1;
        int error = ibv_query_gid_ex(context, port, index, &entry, 0);
        if (error == 0 && fabric_of(context, &entry) == gid->fabric &&
            memcmp(entry.gid.raw, gid->bytes, sizeof(gid->bytes)) == 0) {
            return (int)index;
        }
        if (error != 0 && error != ENODATA) {
            break;
        }
    }
    return -1;
}
