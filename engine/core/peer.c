#include "engine/core/peer.h"

#include "engine/core/log.h"

#define ANY_FRAGMENT (8 * XYZ_KIB)

static bool look_up(const xyz_host_t *host, xyz_name_t name, xyz_address_t *address)
{
    *address = (xyz_address_t){0};
    if (!host->lookup(host->context, name, address)) {
        *address = (xyz_address_t){.host = "an unknown host", .port_text = "xyz is not running"};
        return false;
    }
    address->host[sizeof(address->host) - 1] = '\0';
    address->port_text[sizeof(address->port_text) - 1] = '\0';
    if (address->wire_version != XYZ_WIRE_VERSION) {
        const uint8_t *release = address->release;
        bool is_first = (release[0] | release[1]) == 0;
        snprintf(address->port_text, sizeof(address->port_text),
                 "xyz %u.%u.%u with wire version %u, instead of " XYZ_VERSION " with %u",
                 release[0], is_first ? 1 : release[1], release[2], address->wire_version,
                 XYZ_WIRE_VERSION);
        return false;
    }
    return true;
}

bool xyz_peer_address(const xyz_peer_t *peer, xyz_address_t *address)
{
    return look_up(&peer->engine->host, peer->name, address);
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

static xyz_peer_t *add_peer(xyz_engine_t *engine, xyz_name_t name)
{
    xyz_peer_t *peer = xyz_alloc(engine, sizeof(*peer));
    *peer = (xyz_peer_t){
        .name = name, .engine = engine, .send = send_nowhere, .fragment = ANY_FRAGMENT};
    if (!xyz_map_add(&engine->peers, peer)) {
        xyz_fail_no_memory(engine);
    }
    return peer;
}

xyz_peer_t *xyz_peer_create(xyz_engine_t *engine, xyz_name_t name)
{
    char rank[XYZ_RANK_TEXT];
    xyz_address_t address;
    void *approached[XYZ_PARTS] = {0};
    bool is_self = name == engine->host.name;

    bool is_helper = xyz_lock_pause(engine);
    bool is_known = is_self || look_up(&engine->host, name, &address);
    for (size_t id = 0; is_known && !is_self && id < XYZ_PARTS; id++) {
        xyz_part_t *part = engine->parts[id];
        approached[id] =
            part != NULL && part->approach != NULL ? part->approach(part, &address) : NULL;
    }
    xyz_lock_resume(engine, is_helper);

    xyz_peer_t *peer = xyz_map_get(&engine->peers, name);
    bool may_reach = peer == NULL && is_known;
    peer = peer != NULL ? peer : add_peer(engine, name);
    XYZ_EACH_PART (part, engine) {
        if (may_reach && !peer->reachable && part->reach != NULL) {
            peer->reachable =
                part->reach(part, peer, is_self ? NULL : &address, approached[part->id]);
        } else if (approached[part->id] != NULL) {
            part->retreat(approached[part->id]);
        }
    }
    if (!peer->reachable) {
        XYZ_LOG(engine, XYZ_LOG_PEERS, "rank %s cannot be reached", xyz_peer_text(peer, rank));
    }
    return peer;
}

void xyz_peers_set_released(xyz_engine_t *engine, uint32_t job, bool is_released)
{
    XYZ_EACH_IN_MAP (xyz_peer_t, peer, &engine->peers) {
        if (xyz_name_job(peer->name) != job) {
            continue;
        }
        peer->is_released = is_released;
        XYZ_EACH_PART (part, engine) {
            if (is_released && part->release_peer != NULL) {
                part->release_peer(part, peer);
            }
        }
    }
}

void *xyz_peer_object(const xyz_peer_t *peer, xyz_id_type_t type, xyz_id_t id)
{
    void *object = xyz_ids_find(&peer->engine->ids, type, id);
    if (object == NULL) {
        xyz_peer_fail_packet(peer, "a handle that is unknown or no longer valid");
    }
    return object;
}
