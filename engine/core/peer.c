#include "engine/core/peer.h"

#include "engine/core/self.h"

#include <stdio.h>
#include <stdlib.h>

bool xyz_peer_address(const xyz_peer_t *peer, xyz_address_t *address)
{
    const xyz_host_t *host = &peer->engine->host;
    *address = (xyz_address_t){0};
    if (!host->lookup(host->context, peer->name, address)) {
        *address = (xyz_address_t){.host = "an unknown host", .port_text = "xyz is not running"};
        return false;
    }
    address->host[sizeof(address->host) - 1] = '\0';
    address->port_text[sizeof(address->port_text) - 1] = '\0';
    if (address->wire_version != XYZ_WIRE_VERSION) {
        snprintf(address->port_text, sizeof(address->port_text),
                 "another xyz, with wire version %u instead of %u", address->wire_version,
                 XYZ_WIRE_VERSION);
        return false;
    }
    return true;
}

static bool send_nowhere(xyz_peer_t *peer, xyz_message_t *message)
{
    (void)message;
    xyz_peer_fail_unreachable(peer);
}

static bool choose_lane(xyz_engine_t *engine, xyz_peer_t *peer)
{
    xyz_address_t address;
    if (xyz_peer_is_self(peer)) {
        xyz_self_reach(peer);
        return true;
    }
    return xyz_peer_address(peer, &address) &&
           ((engine->shm != NULL && engine->shm->reach(engine->shm, peer, &address)) ||
            (engine->verbs != NULL && engine->verbs->reach(engine->verbs, peer, &address)));
}

xyz_peer_t *xyz_peer_create(xyz_engine_t *engine, xyz_name_t name)
{
    xyz_peer_t *peer = xyz_alloc_zeros(engine, sizeof(*peer));
    peer->engine = engine;
    peer->name = name;
    peer->send = send_nowhere;
    peer->is_released = !xyz_same_job(name, engine->host.name);
    if (!xyz_map_add(&engine->peers, peer)) {
        xyz_fail_no_memory(engine);
    }
    peer->reachable = choose_lane(engine, peer);
    return peer;
}

void xyz_peer_fail(const xyz_peer_t *peer, const char *topic, const char *detail)
{
    xyz_address_t there;
    xyz_peer_address(peer, &there);
    xyz_peer_fail_between(peer, topic, detail, peer->engine->address.port_text, there.port_text);
}

void xyz_peer_fail_between(const xyz_peer_t *peer, const char *topic, const char *detail,
                           const char *our_port, const char *their_port)
{
    const xyz_engine_t *engine = peer->engine;
    xyz_address_t there;
    char own_rank[16];
    char their_rank[48];
    bool same_job = xyz_same_job(peer->name, engine->host.name);

    xyz_peer_address(peer, &there);
    snprintf(own_rank, sizeof(own_rank), "%u", xyz_name_rank(engine->host.name));
    snprintf(their_rank, sizeof(their_rank), same_job ? "%u" : "%u of job %u",
             xyz_name_rank(peer->name), xyz_name_job(peer->name));
    XYZ_FAIL(engine, topic, own_rank, engine->address.host, their_rank, there.host, detail,
             our_port, their_port);
}

void xyz_peer_fail_unreachable(const xyz_peer_t *peer)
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
        xyz_peer_fail(peer, "containers",
                      peer->engine->host.job_folder != NULL ? peer->engine->host.job_folder
                                                            : "of the job");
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
    xyz_peer_fail(peer, "unreachable", cause);
}

void xyz_peer_fail_packet(const xyz_peer_t *peer, const char *fault)
{
    xyz_peer_fail(peer, "bad packet", fault);
}

void *xyz_peer_object(const xyz_peer_t *peer, xyz_id_type_t type, xyz_id_t id)
{
    void *object = xyz_ids_find(&peer->engine->ids, type, id);
    if (object == NULL) {
        xyz_peer_fail_packet(peer, "a handle that is unknown or no longer valid");
    }
    return object;
}
