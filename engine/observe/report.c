#include "engine/observe/report.h"

#include "engine/core/peer.h"
#include "engine/protocol/tagged/tagged.h"

#include <inttypes.h>

void xyz_write_json_text(FILE *out, const char *text)
{
    fputc('"', out);
    for (const unsigned char *at = (const unsigned char *)text; *at != '\0'; at++) {
        bool plain = *at >= ' ' && *at <= '~' && *at != '"' && *at != '\\';
        fprintf(out, plain ? "%c" : "\\u%04x", *at);
    }
    fputc('"', out);
}

static void write_text(FILE *out, bool json, const char *key, const char *value)
{
    if (json) {
        fprintf(out, ",\"%s\":", key);
        xyz_write_json_text(out, value);
    } else if (value[0] != '\0') {
        fprintf(out, "  %-22s %s\n", key, value);
    }
}

static void write_number(FILE *out, bool json, const char *key, uint64_t value)
{
    if (json) {
        fprintf(out, ",\"%s\":%" PRIu64, key, value);
    } else if (value != 0) {
        fprintf(out, "  %-22s %" PRIu64 "\n", key, value);
    }
}

static void list_choices(const xyz_engine_t *engine, char *text, size_t size)
{
    size_t used = 0;
    text[0] = '\0';
    for (size_t i = 0;
         i < XYZ_COUNT(engine->choices) && engine->choices[i].what != NULL && used < size; i++) {
        const xyz_choice_t *choice = &engine->choices[i];
        const char *gap = i != 0 ? "; " : "";
        used += (size_t)(choice->peers != 0
                             ? snprintf(text + used, size - used, "%s%s for %" PRIu64 ": %s", gap,
                                        choice->what, choice->peers, choice->reason)
                             : snprintf(text + used, size - used, "%sno %s: %s", gap, choice->what,
                                        choice->reason));
    }
}

void xyz_report_write(const xyz_engine_t *engine, const xyz_fact_t *facts, size_t count, FILE *out)
{
    char transports[XYZ_TRANSPORTS_TEXT];
    char choices[2048];
    xyz_transports_text(engine->address.transports, transports);
    list_choices(engine, choices, sizeof(choices));
    bool json = engine->config.report == XYZ_REPORT_JSON;

    fprintf(out,
            json ? "{\"xyz_report\":1,\"rank\":%u,\"job\":%u" : "xyz report of rank %u in job %u\n",
            xyz_name_rank(engine->host.name), xyz_name_job(engine->host.name));
    write_text(out, json, "host", engine->address.host);
    write_text(out, json, "transports", transports);
    write_text(out, json, "port", engine->address.port_text);
    write_text(out, json, "choices", choices);
    for (size_t i = 0; i < count; i++) {
        write_text(out, json, facts[i].key, facts[i].value);
    }
#define WRITE_COUNTER(name, help) write_number(out, json, #name, engine->counters.name);
    XYZ_COUNTERS(WRITE_COUNTER, WRITE_COUNTER)
#undef WRITE_COUNTER
    fputs(json ? "}\n" : "", out);
}

static void describe_peer(const xyz_engine_t *engine, const xyz_peer_t *peer, FILE *out)
{
    fprintf(out, "  rank %u in job %u: %zu waiting for the lane", xyz_name_rank(peer->name),
            xyz_name_job(peer->name), xyz_queue_length(&peer->backlog));
    if (peer->tagged != NULL) {
        xyz_tagged_describe_peer(peer, out);
    }
    if (engine->shm != NULL) {
        engine->shm->describe(engine->shm, peer, out);
    }
    if (engine->verbs != NULL) {
        engine->verbs->describe(engine->verbs, peer, out);
    }
    fputc('\n', out);
}

void xyz_report_state(const xyz_engine_t *engine, FILE *out)
{
    if (engine->tagged != NULL) {
        xyz_tagged_describe(engine, out);
    }
    for (size_t i = 0; i < engine->peers.size; i++) {
        const xyz_peer_t *peer = engine->peers.cells[i];
        if (peer != NULL && !xyz_peer_is_self(peer)) {
            describe_peer(engine, peer, out);
        }
    }
}
