/* The node's ports, and what else decides how fast xyz can be there. */
#include "tools/info.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

/* The rail that a candidate's port is, or -1. */
static int rail_of(const xyz_network_address_t *network, const xyz_candidate_t *candidate)
{
    for (int i = 0; i < XYZ_RAILS; i++) {
        const xyz_rail_address_t *rail = &network->rails[i];
        if (rail->port == candidate->port &&
            strncmp(rail->device, candidate->device, sizeof(rail->device) - 1) == 0) {
            return i;
        }
    }
    return -1;
}

static bool is_published(const xyz_network_address_t *network, int rail, const xyz_gid_t *gid)
{
    for (const xyz_gid_t *at = network->gids; at < network->gids + network->gid_count; at++) {
        if (at->rail == rail && at->index == gid->index &&
            memcmp(at->bytes, gid->bytes, sizeof(gid->bytes)) == 0) {
            return true;
        }
    }
    return false;
}

static void show_port(const xyz_network_address_t *network, const xyz_candidates_t *all,
                      const xyz_candidate_t *best, const xyz_candidate_t *candidate)
{
    char text[XYZ_PORT_TEXT];
    char transports[XYZ_TRANSPORTS_TEXT];
    int rail = rail_of(network, candidate);
    bool is_used = is_published(network, rail, &candidate->gid);
    const char *reason = xyz_candidate_fault(all, candidate);
    if (reason == NULL) {
        reason = is_used     ? xyz_candidate_standing(best, candidate)
                 : rail >= 0 ? "another GID of this port comes first"
                             : "beyond max_rails or the locked memory, or it cannot be opened";
    }
    xyz_describe_port(candidate->device, candidate->port, &candidate->gid, text);
    xyz_transports_text(rail >= 0 ? network->rails[rail].transports : 0, transports);
    info_row();
    info_text("use", !is_used ? "no" : candidate == best ? "first" : "also", 5);
    info_text("port", text, 52);
    info_text("device", candidate->device, -1);
    info_number("gid_index", candidate->gid.index, NULL);
    info_text("interface", candidate->interface, 8);
    info_number("gbps", candidate->speed / 2.0, "%5g Gb/s");
    info_text("transports", is_used ? transports : "", 9);
    info_text("reason", reason, 0);
}

/* No problem by itself: one list may serve nodes with different cards. */
static void show_strays(const xyz_candidates_t *all, const char *name, const xyz_filter_t *filter)
{
    char entries[XYZ_PORT_TEXT];
    xyz_describe_entries(filter, xyz_filter_strays(filter, all), entries);
    if (entries[0] != '\0') {
        info_finding(name, NULL, "no port of this node matches %s", entries);
    }
}

/* Returns whether the node has a device, usable or not. */
static bool show_ports(const xyz_engine_t *engine, bool needs_port)
{
    xyz_candidates_t all;
    const xyz_candidate_t *chosen[XYZ_RAILS];
    const char *reason;
    bool has_device = !xyz_ports_find(engine, &all) || all.count != 0;
    xyz_choose_ports(&all, 0, chosen, &reason);
    info_section("ports", "Ports");
    for (size_t i = 0; i < all.count; i++) {
        show_port(&engine->address.network, &all, chosen[0], &all.items[i]);
    }
    info_section("findings", "Findings");
    if (engine->parts[XYZ_PART_VERBS] != NULL) {
        info_finding("rdma", NULL, "%s%s", engine->address.port_text,
                     engine->address.network.rails[0].software ? ", a software device" : "");
    } else {
        info_finding("rdma",
                     has_device   ? "bring a port up with an address, and check if_include, "
                                    "if_exclude, gid_index, pkey and transports"
                     : needs_port ? "check that the card is there and its driver is loaded, and "
                                    "install ibverbs-providers or libibverbs"
                                  : NULL,
                     "%s, so xyz stays on this node", engine->address.port_text);
    }
    show_strays(&all, "if_include", &engine->config.include);
    show_strays(&all, "if_exclude", &engine->config.exclude);
    free(all.items);
    return has_device;
}

static void show_locked_memory(bool matters)
{
    struct rlimit limit;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (limit.rlim_max == RLIM_INFINITY) {
        info_finding("locked_memory", NULL, "unlimited");
        return;
    }
    const char *fix = "set memlock to unlimited in /etc/security/limits.conf, and "
                      "LimitMEMLOCK=infinity for the batch system's daemon";
    info_finding("locked_memory", matters && limit.rlim_max < XYZ_AMPLE_LOCKED_MEMORY ? fix : NULL,
                 "%zu KiB%s", (size_t)limit.rlim_max / XYZ_KIB,
                 limit.rlim_max < xyz_budget_floor() ? ": too little for RDMA"
                 : limit.rlim_max < XYZ_AMPLE_LOCKED_MEMORY
                     ? ": RDMA works, but must pin large buffers again and again"
                     : "");
}

/* A child stands for another rank: Yama lets neither read us unless we allow it. */
static void show_attach(const xyz_config_t *config)
{
    uint64_t word = 0;
    int status = 1;
    struct iovec place = {&word, sizeof(word)};
    if (!config->single_copy) {
        info_finding("cross_memory_attach", NULL, "turned off by single_copy");
        return;
    }
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    pid_t child = fork();
    if (child == 0) {
        _exit(process_vm_readv(getppid(), &place, 1, &place, 1, 0) != sizeof(word));
    }
    waitpid(child, &status, 0);
    info_finding(
        "cross_memory_attach",
        status == 0 ? NULL
        : WIFSIGNALED(status)
            ? "set btl_xyz_single_copy=off, or allow process_vm_readv in the seccomp filter"
            : "set kernel.yama.ptrace_scope to 0 or 1, and let containers call process_vm_readv",
        status == 0           ? "allowed"
        : WIFSIGNALED(status) ? "it kills the caller"
                              : "denied, so large messages on the node are copied twice");
}

static void show_module(const xyz_engine_t *engine)
{
    const char *fault = xyz_choices_reason(&engine->choices, "kernel module");
    if (fault != NULL) {
        info_finding("kernel_module",
                     "put the user in the group that owns /dev/xyz_rv and install this xyz's "
                     "module, or unload it",
                     "it is loaded, but %s", fault);
        return;
    }
    info_finding("kernel_module", NULL,
                 engine->address.network.kernel.max_length != 0 ? "xyz_rv carries large messages"
                 : access("/dev/xyz_rv", F_OK) == 0             ? "xyz_rv is loaded, and not used"
                                                    : "xyz_rv is not loaded, and need not be");
}

void info_node(const xyz_config_t *config, const char *host, bool needs_port)
{
    xyz_config_t lenient = *config;
    xyz_engine_t *engine = info_engine(config, 0, host, NULL);
    bool starts = engine != NULL;
    if (!starts) { /* the ports can still be listed */
        lenient.rendezvous = XYZ_RENDEZVOUS_AUTO;
        lenient.transports = 0;
        engine = info_engine(&lenient, 0, host, NULL);
    }
    if (engine == NULL) {
        info_section("findings", "Findings");
        info_finding("start", "check ulimit -f, ulimit -v and the job's memory limit", "%s",
                     info_cause);
        return;
    }
    bool has_device = show_ports(engine, needs_port);
    if (!starts) {
        info_finding("start", "leave transports and rendezvous at auto", "%s", info_cause);
    }
    show_module(engine);
    xyz_engine_destroy(engine);
    show_locked_memory(has_device);
    show_attach(config);
}
