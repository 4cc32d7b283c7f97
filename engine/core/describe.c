#include "engine/core/describe.h"

#include "engine/core/peer.h"

#include <sys/resource.h>

void xyz_engine_report(const xyz_engine_t *engine, bool json, const xyz_fact_t *facts, size_t count,
                       FILE *out)
{
    char transports[XYZ_TRANSPORTS_TEXT];
    char choices[2048];
    xyz_transports_text(engine->address.transports, transports);
    xyz_choices_text(&engine->choices, choices, sizeof(choices));
    xyz_fact_t own[] = {{"version", XYZ_VERSION},
                        {"host", engine->address.host},
                        {"transports", transports},
                        {"port", engine->address.port_text},
                        {"choices", choices}};
    xyz_report_start(out, json, engine->host.name);
    xyz_report_facts(out, json, own, XYZ_COUNT(own));
    xyz_report_facts(out, json, facts, count);
    xyz_report_end(out, json, &engine->counters);
}

xyz_share_t xyz_engine_share(const xyz_engine_t *engine, bool has_cache)
{
    const xyz_counters_t *counters = &engine->counters;
    bool has_port = engine->parts[XYZ_PART_VERBS] != NULL;
    struct rlimit locked;
    getrlimit(RLIMIT_MEMLOCK, &locked);
    const bool applies[XYZ_HINTS] = {
        [XYZ_HINT_NO_PORT] = !has_port && engine->host.job_ranks > engine->host.node_ranks,
        [XYZ_HINT_LOCK_LIMIT] = has_port && locked.rlim_cur < XYZ_AMPLE_LOCKED_MEMORY,
        [XYZ_HINT_NO_CACHE] = !has_cache && counters->registrations != 0,
        [XYZ_HINT_BREAKS] = counters->broken_connections != 0,
        [XYZ_HINT_MODULE] = counters->kernel_faults != 0,
        [XYZ_HINT_FLOOD] = counters->peak_unexpected_bytes > engine->config.unexpected_limit,
    };
    xyz_share_t share = {.wire_version = XYZ_WIRE_VERSION, .counters = *counters};
    memcpy(share.host, engine->address.host, sizeof(engine->address.host));
    for (size_t i = 0; i < XYZ_HINTS; i++) {
        share.hints |= (uint32_t)applies[i] << i;
    }
    return share;
}

static void ask_parts(const xyz_engine_t *engine, const xyz_peer_t *peer, FILE *out)
{
    XYZ_EACH_PART (part, engine) {
        if (part->describe != NULL) {
            part->describe(part, peer, out);
        }
    }
}

void xyz_engine_describe(const xyz_engine_t *engine, FILE *out)
{
    ask_parts(engine, NULL, out);
    XYZ_EACH_IN_MAP (const xyz_peer_t, peer, &engine->peers) {
        if (!xyz_peer_is_self(peer)) {
            fprintf(out, "  rank %u in job %u: %zu waiting for the lane", xyz_name_rank(peer->name),
                    xyz_name_job(peer->name), xyz_queue_length(&peer->backlog));
            ask_parts(engine, peer, out);
            fputc('\n', out);
        }
    }
}
