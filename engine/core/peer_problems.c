/* Telling the user what is wrong with a peer, and ending it. */
#include "engine/core/log.h"
#include "engine/core/peer.h"

#define HISTORY_TEXT 2048

static void recount(const xyz_peer_t *peer, char text[HISTORY_TEXT])
{
    FILE *out = fmemopen(memset(text, 0, HISTORY_TEXT), HISTORY_TEXT - 1, "w");
    if (out == NULL) {
        return;
    }
    XYZ_EACH_PART (part, peer->engine) {
        if (part->recount != NULL) {
            part->recount(part, peer, out);
        }
    }
    fclose(out);
}

static void tell(const xyz_peer_t *peer, xyz_severity_t severity, const char *topic,
                 const char *detail, const char *our_port, const char *their_port)
{
    const xyz_engine_t *engine = peer->engine;
    xyz_address_t there;
    char own_rank[XYZ_RANK_TEXT];
    char their_rank[XYZ_RANK_TEXT];
    char history[HISTORY_TEXT];

    xyz_peer_address(peer, &there);
    recount(peer, history);
    snprintf(own_rank, sizeof(own_rank), "%u", xyz_name_rank(engine->host.name));
    xyz_problem_t problem = {severity,
                             topic,
                             {own_rank, engine->address.host, xyz_peer_text(peer, their_rank),
                              there.host, detail,
                              our_port != NULL ? our_port : engine->address.port_text,
                              their_port != NULL ? their_port : there.port_text},
                             (xyz_peer_t *)peer,
                             history};
    engine->host.tell(engine->host.context, &problem);
}

void xyz_peer_fail(const xyz_peer_t *peer, const char *topic, const char *detail)
{
    tell(peer, XYZ_FATAL, topic, detail, NULL, NULL);
    __builtin_trap();
}

void xyz_peer_fail_packet(const xyz_peer_t *peer, const char *fault)
{
    xyz_peer_fail(peer, "bad packet", fault);
}

static bool drop_message(xyz_peer_t *peer, struct xyz_message *message)
{
    (void)peer, (void)message;
    return true;
}

/* A chore, since the peer may have been lost in the middle of one of its operations. */
static unsigned settle_ended_peers(xyz_chore_t *chore)
{
    xyz_engine_t *engine = XYZ_OWNER(chore, xyz_engine_t, end_peers);
    XYZ_EACH_IN_MAP (xyz_peer_t, peer, &engine->peers) {
        if (peer->has_ended && !peer->is_settled) {
            peer->is_settled = true;
            XYZ_EACH_PART (part, engine) {
                if (part->end_peer != NULL) {
                    part->end_peer(part, peer);
                }
            }
        }
    }
    return 1;
}

void xyz_peer_end(xyz_peer_t *peer)
{
    xyz_engine_t *engine = peer->engine;
    char rank[XYZ_RANK_TEXT];
    if (!peer->has_ended) {
        XYZ_LOG(engine, XYZ_LOG_PEERS, "rank %s has ended", xyz_peer_text(peer, rank));
        peer->has_ended = true;
        peer->send = drop_message;
        peer->takes_words = false;
        engine->end_peers.run = settle_ended_peers;
        xyz_schedule(engine, &engine->end_peers);
    }
}

void xyz_peer_note_leaving(xyz_peer_t *peer)
{
    char rank[XYZ_RANK_TEXT];
    XYZ_LOG(peer->engine, XYZ_LOG_PEERS, "rank %s has left", xyz_peer_text(peer, rank));
    peer->has_left = true;
    peer->send = drop_message;
    peer->takes_words = false;
    peer->mover = NULL;
}

void xyz_peer_lose(xyz_peer_t *peer, const char *topic, const char *detail, const char *our_port,
                   const char *their_port)
{
    if (!peer->has_ended) {
        tell(peer, XYZ_PEER_LOST, topic, detail, our_port, their_port);
        xyz_peer_end(peer);
    }
}

void xyz_peer_lose_unreachable(xyz_peer_t *peer)
{
    const xyz_address_t *here = &peer->engine->address;
    xyz_address_t there;
    char text[160];
    const char *cause =
        "They are on different nodes and have no RDMA fabric or partition in common";
    if (!xyz_peer_address(peer, &there)) {
        cause = "Every rank must run the same version of xyz";
    } else if (there.node == here->node &&
               (here->transports & there.transports & XYZ_TRANSPORT_SHM)) {
        const char *folder = peer->engine->host.job_folder;
        xyz_peer_lose(peer, "containers", folder != NULL ? folder : "of the job", NULL, NULL);
        return;
    } else if (there.node == here->node ||
               (here->network.gid_count != 0 && there.network.gid_count != 0 &&
                !(here->transports & there.transports & XYZ_TRANSPORTS_VERBS))) {
        char ours[XYZ_TRANSPORTS_TEXT];
        char theirs[XYZ_TRANSPORTS_TEXT];
        xyz_transports_text(here->transports, ours);
        xyz_transports_text(there.transports, theirs);
        snprintf(text, sizeof(text),
                 "Their transports have nothing in common: %s here and %s there", ours, theirs);
        cause = text;
    }
    xyz_peer_lose(peer, "unreachable", cause, NULL, NULL);
}
