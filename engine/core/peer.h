/* Another rank, or this one: made on first use, kept until the engine ends. */
#ifndef XYZ_CORE_PEER_H
#define XYZ_CORE_PEER_H

#include "engine/core/engine.h"

struct xyz_message;

/* All that is kept of a datagram lane while it is idle; only the verbs transport reads it. */
typedef struct {
    void *ah; /* NULL unless the lane is idle */
    uint64_t key;
    uint32_t qp;
    uint32_t next;
    uint32_t expected;
    uint8_t path : 4;
    uint8_t rail : 4;
    uint8_t mtu;
    uint8_t talk;
    uint8_t patience;
} xyz_rest_t;

struct xyz_peer {
    xyz_name_t name; /* first, as the key in engine->peers */
    xyz_engine_t *engine;
    /* The lane: posts the message and returns true, or does nothing and returns false. */
    bool (*send)(xyz_peer_t *peer, struct xyz_message *message);
    xyz_queue_t backlog; /* xyz_waiter_t */
    xyz_node_t waiting;  /* in engine->waiting_peers, if is_waiting */
    bool is_waiting;
    bool awaits_credit;   /* sends have left the backlog until the peer lets them go on */
    bool reachable;       /* if not, sending ends the job */
    bool is_released;     /* its end is no fault, unless we have traffic for it */
    uint8_t open_regions; /* regions that are open for it to read; a hint, which may wrap */
    uint32_t fragment;    /* the body size at which a stream moves best on the lane */
    const struct xyz_mover *mover; /* tried before copying; may be NULL */
    struct xyz_shm_peer *shm;
    struct xyz_flow *flow;
    struct xyz_tagged_peer *tagged;
    xyz_rest_t rest;
};

/* Looks up the address and chooses the lane. */
xyz_peer_t *xyz_peer_create(xyz_engine_t *engine, xyz_name_t name);

XYZ_INLINE xyz_peer_t *xyz_peer_get(xyz_engine_t *engine, xyz_name_t name)
{
    xyz_peer_t *peer = xyz_map_get(&engine->peers, name);
    return XYZ_LIKELY(peer != NULL) ? peer : xyz_peer_create(engine, name);
}

static inline bool xyz_peer_is_self(const xyz_peer_t *peer)
{
    return peer->name == peer->engine->host.name;
}

/* False if the peer published nothing or speaks another version; the texts then say so. */
bool xyz_peer_address(const xyz_peer_t *peer, xyz_address_t *address);

/* End the job, naming both ranks and hosts. */
XYZ_NORETURN void xyz_peer_fail(const xyz_peer_t *peer, const char *topic, const char *detail);
XYZ_NORETURN void xyz_peer_fail_between(const xyz_peer_t *peer, const char *topic,
                                        const char *detail, const char *our_port,
                                        const char *their_port);
XYZ_NORETURN void xyz_peer_fail_unreachable(const xyz_peer_t *peer);
XYZ_NORETURN void xyz_peer_fail_packet(const xyz_peer_t *peer, const char *fault);

/* The peer, which must be reachable. */
XYZ_INLINE xyz_peer_t *xyz_peer_require(xyz_engine_t *engine, xyz_name_t name)
{
    xyz_peer_t *peer = xyz_peer_get(engine, name);
    if (XYZ_UNLIKELY(!peer->reachable)) {
        xyz_peer_fail_unreachable(peer);
    }
    return peer;
}

/* The object that an id in the peer's packet stands for. */
void *xyz_peer_object(const xyz_peer_t *peer, xyz_id_type_t type, xyz_id_t id);

#endif
