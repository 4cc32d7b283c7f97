/* Builds an engine from its parts, and takes it down. */
#include "engine/core/copy.h"
#include "engine/core/log.h"
#include "engine/transport/self/self.h"
#include "engine/transport/shm/shm.h"
#include "engine/xyz.h"

#include <errno.h>
#include <stdlib.h>

static void refuse_message(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind, (void)data, (void)length;
    xyz_peer_fail_packet(peer, "a kind of message that this rank does not use");
}

static bool open_trace(xyz_engine_t *engine)
{
    char path[PATH_MAX];
    if (engine->config.trace[0] != '\0' &&
        (engine->trace = xyz_trace_open(engine->config.trace, engine->host.name, path)) == NULL) {
        XYZ_TELL(engine, XYZ_CANNOT_START, "no trace", engine->address.host, path, strerror(errno));
        return false;
    }
    return true;
}

/* Having no port is an error only if a parameter asks for one. */
static bool may_lack_ports(xyz_engine_t *engine)
{
    const xyz_config_t *config = &engine->config;
    const xyz_address_t *address = &engine->address;
    char named[XYZ_TRANSPORTS_TEXT];
    xyz_transports_text(config->transports & XYZ_TRANSPORTS_VERBS, named);
    if (named[0] != '\0') {
        XYZ_TELL(engine, XYZ_CANNOT_START, "no port", "transports", named, address->host,
                 address->port_text);
        return false;
    }
    if (config->rendezvous == XYZ_RENDEZVOUS_USER || config->rendezvous == XYZ_RENDEZVOUS_KERNEL) {
        XYZ_TELL(engine, XYZ_CANNOT_START, "no port", "rendezvous",
                 config->rendezvous == XYZ_RENDEZVOUS_USER ? "user" : "kernel", address->host,
                 address->port_text);
        return false;
    }
    return true;
}

/* In the order of preference. */
static bool open_transports(xyz_engine_t *engine)
{
    unsigned allowed = engine->config.transports != 0 ? engine->config.transports : ~0U;
    xyz_self_open(engine);
    if ((allowed & XYZ_TRANSPORT_SHM) && !xyz_shm_open(engine)) {
        return false;
    }
    if (!(allowed & XYZ_TRANSPORTS_VERBS)) {
        snprintf(engine->address.port_text, sizeof(engine->address.port_text),
                 "RDMA is not in the transports parameter");
    } else if (!xyz_verbs_open(engine)) {
        return false;
    }
    return engine->parts[XYZ_PART_VERBS] != NULL || may_lack_ports(engine);
}

xyz_engine_t *xyz_engine_create(const xyz_host_t *host, const xyz_config_t *config)
{
    xyz_engine_t initial = {.host = *host, .config = *config};
    xyz_engine_t *engine = memcpy(xyz_alloc(&initial, sizeof(initial)), &initial, sizeof(initial));
    char transports[XYZ_TRANSPORTS_TEXT];

    engine->address.wire_version = XYZ_WIRE_VERSION;
    memcpy(engine->address.release, (uint8_t[]){XYZ_MAJOR, XYZ_MINOR, XYZ_PATCH}, 3);
    engine->address.node = xyz_node_id(host->node_name);
    engine->address.sleeps = config->sleeps;
    engine->address.has_helper = config->has_helper;
    engine->address.has_multicast = config->multicast;
    snprintf(engine->address.host, sizeof(engine->address.host), "%s", host->node_name);
    for (size_t kind = 0; kind < XYZ_KINDS; kind++) {
        engine->handlers[kind] = refuse_message;
    }
    engine->wake_word = &engine->own_wake_word;
    engine->helper_word = &engine->own_helper_word;
    engine->is_helper_armed = true;
    if (!open_trace(engine) || !open_transports(engine)) {
        xyz_engine_destroy(engine);
        return NULL;
    }
    xyz_copy_open(engine);
    xyz_atomic_open(engine);
    xyz_rma_open(engine);
    xyz_broadcast_open(engine);
    xyz_transports_text(engine->address.transports, transports);
    XYZ_LOG(engine, XYZ_LOG_START, "transports: %s; RDMA: %s", transports,
            engine->address.port_text);
    return engine;
}

static void close_last_part(xyz_engine_t *engine)
{
    xyz_part_t **last = &engine->first_part;
    while ((*last)->next != NULL) {
        last = &(*last)->next;
    }
    xyz_part_t *part = *last;
    *last = NULL;
    if (part->close != NULL) {
        part->close(part);
    }
}

void xyz_engine_destroy(xyz_engine_t *engine)
{
    char path[PATH_MAX];
    xyz_helper_stop(engine);
    xyz_run_errands(engine);
    if (engine->trace != NULL && !xyz_trace_close(engine->trace, engine->address.host, path)) {
        XYZ_FAIL(engine, "no trace", engine->address.host, path, strerror(errno));
    }
    engine->trace = NULL;
    xyz_lanes_discard(engine);
    xyz_progress_close(engine);
    while (engine->first_part != NULL) {
        close_last_part(engine);
    }
    xyz_map_clear(&engine->peers);
    xyz_ids_clear(&engine->ids);
    free(engine);
}
