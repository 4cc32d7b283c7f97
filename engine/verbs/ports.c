#include "engine/verbs/ports.h"

#include <errno.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    const xyz_engine_t *engine;
    xyz_candidate_t *items;
    size_t count;
} found_t;

static void add(found_t *found, const xyz_candidate_t *candidate)
{
    found->items = realloc(found->items, (found->count + 1) * sizeof(*candidate));
    if (found->items == NULL) {
        xyz_fail_no_memory(found->engine);
    }
    found->items[found->count++] = *candidate;
}

/* In units of 0.5 Gb/s; both attributes are bit codes. */
static unsigned port_speed(const struct ibv_port_attr *port)
{
    static const unsigned lanes[8] = {1, 4, 8, 12, 2, 1, 1, 1};
    static const unsigned rates[8] = {5, 10, 20, 20, 28, 50, 100, 200};
    if (port->active_width == 0 || port->active_speed == 0) {
        return 0;
    }
    return lanes[__builtin_ctz(port->active_width)] * rates[__builtin_ctz(port->active_speed)];
}

static void add_port(found_t *found, struct ibv_context *context, xyz_candidate_t candidate)
{
    struct ibv_port_attr port;
    if (ibv_query_port(context, (uint8_t)candidate.port, &port) != 0) {
        return;
    }
    size_t before = found->count;
    bool ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
    candidate.active = port.state == IBV_PORT_ACTIVE;
    candidate.speed = port_speed(&port);
    for (int index = 0; index < (ethernet ? port.gid_tbl_len : 1); index++) {
        struct ibv_gid_entry entry;
        if (ibv_query_gid_ex(context, candidate.port, (uint32_t)index, &entry, 0) != 0) {
            continue; /* the table may have holes */
        }
        candidate.gid_index = (unsigned)index;
        memcpy(candidate.gid, entry.gid.raw, sizeof(candidate.gid));
        if (if_indextoname(entry.ndev_ifindex, candidate.interface) == NULL) {
            candidate.interface[0] = '\0';
        }
        if (context->device->transport_type == IBV_TRANSPORT_IWARP) {
            candidate.fabric = XYZ_IWARP;
        } else if (ethernet) {
            candidate.fabric = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? XYZ_ROCE_V2 : XYZ_ROCE_V1;
        }
        add(found, &candidate);
    }
    if (found->count == before) { /* a port with no address is as good as down */
        candidate.active = false;
        add(found, &candidate);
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

static void add_device(found_t *found, struct ibv_context *context)
{
    const xyz_host_t *host = &found->engine->host;
    struct ibv_device_attr limits;
    if (ibv_query_device(context, &limits) != 0) {
        return;
    }
    xyz_candidate_t candidate = {.has_srq = limits.max_srq > 0 && limits.max_srq_wr > 0,
                                 .software = is_software(context->device),
                                 .distance =
                                     host->distance(host->context, context->device->ibdev_path)};
    snprintf(candidate.device, sizeof(candidate.device), "%s",
             ibv_get_device_name(context->device));
    for (candidate.port = 1; candidate.port <= limits.phys_port_cnt; candidate.port++) {
        add_port(found, context, candidate);
    }
}

struct ibv_context *xyz_ports_open_best(const xyz_engine_t *engine, xyz_candidate_t *chosen,
                                        const char **reason)
{
    found_t found = {.engine = engine};
    int count = 0;
    struct ibv_device **devices = ibv_get_device_list(&count);
    if (devices == NULL) {
        count = 0;
    }
    for (int i = 0; i < count; i++) {
        struct ibv_context *context = ibv_open_device(devices[i]);
        if (context != NULL) {
            add_device(&found, context);
            ibv_close_device(context);
        }
    }

    struct ibv_context *context = NULL;
    const xyz_candidate_t *best =
        xyz_choose_port(found.items, found.count, &engine->config, engine->host.node_rank, reason);
    for (int i = 0; best != NULL && i < count; i++) {
        if (strcmp(ibv_get_device_name(devices[i]), best->device) == 0) {
            *chosen = *best;
            context = ibv_open_device(devices[i]);
        }
    }
    if (context == NULL && count != 0 && (best != NULL || found.count == 0)) {
        *reason = "the RDMA device cannot be opened: check the permissions in /dev/infiniband";
    }
    if (devices != NULL) {
        ibv_free_device_list(devices);
    }
    free(found.items);
    return context;
}
