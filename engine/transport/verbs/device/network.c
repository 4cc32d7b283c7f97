/* Choosing the rails, and opening them together. */
#include "engine/transport/verbs/device/network.h"

#include "engine/base/system.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

/* The limit on locked memory, raised as far as it goes; or this rank's share of the node's. */
static size_t lockable_bytes(const xyz_host_t *host)
{
    size_t memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    size_t share = xyz_max(memory / 2 / xyz_max(host->node_ranks, 1), xyz_budget_floor());
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0) {
        return share;
    }
    struct rlimit raised = {limit.rlim_max, limit.rlim_max};
    return xyz_min(share,
                   setrlimit(RLIMIT_MEMLOCK, &raised) == 0 ? limit.rlim_max : limit.rlim_cur);
}

/* A port that cannot be opened is left out. Keeps the others in `ports`. */
static void open_rails(xyz_network_t *network, xyz_engine_t *engine, const xyz_candidates_t *all,
                       const xyz_candidate_t **ports, size_t count)
{
    char *reason = engine->address.port_text;
    unsigned flags = xyz_is_spread(all, ports[0]) ? XYZ_RAIL_IS_SPREAD : 0;
    for (size_t i = 0; i < count; i++) {
        unsigned index = network->rail_count;
        xyz_rail_t *rail = &network->rails[index];
        *rail = (xyz_rail_t){.network = network,
                             .index = index,
                             .address = &network->address->rails[index],
                             .port = *ports[i],
                             .context = xyz_ports_take(all, ports[i])};
        xyz_budget_t budget = network->budget;
        xyz_shape_t shape = network->shape;
        const char *failed = xyz_rail_open(rail, engine);
        if (failed == NULL) {
            rail->address->flags |= flags;
            ports[network->rail_count++] = ports[i];
            continue;
        }
        snprintf(reason, XYZ_PORT_TEXT, "%s cannot %s: %s", rail->port.device, failed,
                 strerror(errno));
        xyz_note_choice(engine, "rail on a port that cannot", failed, 0);
        xyz_rail_close(rail);
        network->budget = budget; /* its limits must not bind the others */
        network->shape = shape;
    }
}

static void open_best(xyz_network_t *network, xyz_engine_t *engine, xyz_candidates_t *all)
{
    char *text = engine->address.port_text;
    const xyz_candidate_t *ports[XYZ_RAILS];
    const char *reason;
    size_t lockable = all->count != 0 ? lockable_bytes(&engine->host) : 0;
    all->max_rails = (unsigned)xyz_min(all->max_rails, xyz_max(lockable / xyz_budget_floor(), 1));
    size_t count = xyz_choose_ports(all, engine->host.node_rank, ports, &reason);
    if (count == 0) {
        snprintf(text, XYZ_PORT_TEXT, "%s", reason);
        xyz_explain_strays(all, text);
        return;
    }
    if (lockable < xyz_budget_floor()) {
        snprintf(text, XYZ_PORT_TEXT,
                 "%.40s needs %zu KiB of locked memory and the limit is %zu KiB: raise ulimit -l",
                 ports[0]->device, xyz_budget_floor() / XYZ_KIB, lockable / XYZ_KIB);
        return;
    }
    network->budget = xyz_choose_budget(lockable, (unsigned)count, &network->shape);
    if (!xyz_pool_open(&network->send_pool, NULL, network->budget.send_buffers * XYZ_PACKET_BUFFER,
                       0)) {
        xyz_fail_no_memory(engine);
    }
    open_rails(network, engine, all, ports, count);
    network->address->gid_count =
        (uint32_t)xyz_choose_gids(all, ports, network->rail_count, network->address->gids);
}

static void log_rails(const xyz_network_t *network, xyz_engine_t *engine)
{
    for (const xyz_rail_t *rail = network->rails; rail < network->rails + network->rail_count;
         rail++) {
        char port[XYZ_PORT_TEXT];
        char transports[XYZ_TRANSPORTS_TEXT];
        xyz_describe_port(rail->port.device, rail->port.port, &rail->port.gid, port);
        xyz_transports_text(rail->address->transports, transports);
        XYZ_LOG(engine, XYZ_LOG_START, "rail %u is %s: %g Gb/s, MTU %u, %u bytes inline, offers %s",
                rail->index, port, rail->address->speed / 2.0, 128U << rail->address->mtu,
                rail->inline_max, transports);
    }
    XYZ_LOG(engine, XYZ_LOG_START,
            "budget: %u connections, %zu KiB of buffers, %zu KiB of the program's memory pinned",
            network->shape.max_qps, xyz_network_pool_bytes(network) / XYZ_KIB,
            network->budget.user_bytes / XYZ_KIB);
}

bool xyz_network_open(xyz_network_t *network, xyz_engine_t *engine)
{
    xyz_candidates_t all;
    *network = (xyz_network_t){
        .config = &engine->config,
        .name = engine->host.name,
        .address = &engine->address.network,
        .shape = xyz_job_shape(engine->host.job_ranks, engine->host.node_ranks,
                               engine->parts[XYZ_PART_SHM] != NULL, engine->config.max_qps)};
    /* Before Linux 5.12, a fork takes registered pages from the parent unless they are marked.
     * Once an Intel card has been opened, it is too late to ask for that. */
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) {
        ibv_fork_init();
    }
    if (xyz_ports_find_and_hold(engine, &all)) {
        open_best(network, engine, &all);
    } else {
        snprintf(engine->address.port_text, XYZ_PORT_TEXT,
                 "the RDMA device cannot be opened: check the permissions in /dev/infiniband");
    }
    engine->address.strays =
        (xyz_strays_t){(uint16_t)xyz_filter_strays(&engine->config.include, &all),
                       (uint16_t)xyz_filter_strays(&engine->config.exclude, &all), all.count != 0};
    xyz_ports_let_go(&all);
    free(all.items);
    if (network->rail_count == 0) {
        xyz_network_close(network);
        return false;
    }
    network->address->key = xyz_random();
    network->address->piece = (uint32_t)network->budget.piece;
    xyz_describe_port(network->rails[0].port.device, network->rails[0].port.port,
                      &network->address->gids[0], engine->address.port_text);
    log_rails(network, engine);
    return true;
}

void xyz_network_close(xyz_network_t *network)
{
    for (unsigned i = 0; i < network->rail_count; i++) {
        xyz_rail_close(&network->rails[i]);
    }
    xyz_pool_close(&network->send_pool);
    xyz_map_clear(&network->places);
    *network->address = (xyz_network_address_t){0};
}

size_t xyz_network_pool_bytes(const xyz_network_t *network)
{
    size_t bytes = network->send_pool.size;
    for (const xyz_rail_t *rail = network->rails; rail < network->rails + network->rail_count;
         rail++) {
        bytes +=
            rail->srq_pool.pool.size + rail->xrc_pool.pool.size + rail->datagrams.ring.size +
            rail->datagrams.receive_pool.pool.size + rail->control.ring.size +
            rail->control.receive_pool.pool.size +
            (size_t)rail->own_queues * xyz_rc_receives(rail->buffers.window) * XYZ_PACKET_BUFFER;
    }
    return bytes;
}
