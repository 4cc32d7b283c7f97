#include "engine/core/peer.h"

#include "engine/core/log.h"

#define ANY_FRAGMENT (8 * XYZ_KIB)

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

const char *xyz_peer_text(const xyz_peer_t *peer, char text[XYZ_RANK_TEXT])
{
    snprintf(text, XYZ_RANK_TEXT,
             xyz_same_job(peer->name, peer->engine->host.name) ? "%u" : "%u of job %u",
             xyz_name_rank(peer->name), xyz_name_job(peer->name));
    return text;
}

static bool send_nowhere(xyz_peer_t *peer, struct xyz_message *message)
{
    (void)message;
    xyz_peer_lose_unreachable(peer);
    return true;
}

static bool choose_lane(xyz_engine_t *engine, xyz_peer_t *peer)
{
    xyz_address_t address;
    bool is_self = xyz_peer_is_self(peer);
    if (!is_self && !xyz_peer_address(peer, &address)) {
        return false;
    }
    XYZ_EACH_PART (part, engine) {
        if (part->reach != NULL && part->reach(part, peer, is_self ? NULL : &address)) {
            return true;
        }
    }
    return false;
}

xyz_peer_t *xyz_peer_create(xyz_engine_t *engine, xyz_name_t name)
{
    char rank[XYZ_RANK_TEXT];
    xyz_peer_t *peer = xyz_alloc(engine, sizeof(*peer));
    *peer = (xyz_peer_t){.name = name,
                         .engine = engine,
                         .send = send_nowhere,
                         .is_released = !xyz_same_job(name, engine->host.name),
                         .fragment = ANY_FRAGMENT};
    if (!xyz_map_add(&engine->peers, peer)) {
        xyz_fail_no_memory(engine);
    }
    peer->reachable = choose_lane(engine, peer);
    if (!peer->reachable) {
        XYZ_LOG(engine, XYZ_LOG_PEERS, "rank %s cannot be reached", xyz_peer_text(peer, rank));
    }
    return peer;
}

void *xyz_peer_object(const xyz_peer_t *peer, xyz_id_type_t type, xyz_id_t id)
{
    void *object = xyz_ids_find(&peer->engine->ids, type, id);
    if (object == NULL) {
        xyz_peer_fail_packet(peer, "a handle that is unknown or no longer valid");
    }
    return object;
}
