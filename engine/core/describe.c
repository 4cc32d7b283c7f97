#include "engine/core/describe.h"

#include "engine/core/peer.h"

void xyz_engine_report(const xyz_engine_t *engine, const xyz_fact_t *facts, size_t count, FILE *out)
{
    char transports[XYZ_TRANSPORTS_TEXT];
    char choices[2048];
    bool json = engine->config.report == XYZ_REPORT_JSON;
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
