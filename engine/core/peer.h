/* Another rank, or this one: made on first use. */
#ifndef XYZ_CORE_PEER_H
#define XYZ_CORE_PEER_H

#include "engine/core/wake.h"

struct xyz_message;

struct xyz_peer {
    xyz_name_t name; /* first, as the key in engine->peers */
    xyz_engine_t *engine;
    /* The lane: posts the message and returns true, or does nothing and returns false. */
    bool (*send)(xyz_peer_t *peer, struct xyz_message *message);
    xyz_queue_t backlog; /* xyz_waiter_t */
    xyz_node_t waiting;  /* in engine->waiting_peers, if is_waiting */
    bool is_waiting : 1;
    bool awaits_credit : 1; /* sends have left the backlog until the peer lets them go on */
    bool reachable : 1;     /* if not, the first send loses the peer */
    bool is_released : 1;   /* no communicator has it, so its end is no fault */
    bool has_left : 1;      /* it has finalized: its lane drops messages, which is no error */
    bool has_ended : 1;     /* it is lost: its lane drops messages, and operations on it fail */
    bool is_settled : 1;    /* the parts have been told so */
    bool takes_words : 1;   /* its lane offers engine->send_word just now */
    uint8_t open_regions;   /* that it may read; a hint, which may wrap */
    uint16_t fragment;      /* the body size at which a stream moves best on the lane */
    uint32_t awaited;       /* operations that need it to make progress */
    const struct xyz_mover *mover;          /* tried before copying; may be NULL */
    void *state[XYZ_PARTS_WITH_PEER_STATE]; /* each part's own, or NULL */
};

_Static_assert(sizeof(xyz_peer_t) <= 88, "a huge job has one for each rank");

/* Looks up the address and chooses the lane. It lets go of the lock meanwhile. */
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

/* At the start and the end of an operation for which the peer's helper is worth waking. */
XYZ_INLINE void xyz_peer_await(xyz_peer_t *peer)
{
    peer->awaited++;
    peer->engine->awaited++;
    xyz_helper_arm(peer->engine);
}

XYZ_INLINE void xyz_peer_answered(xyz_peer_t *peer)
{
    assert(peer->awaited != 0);
    peer->awaited--;
    peer->engine->awaited--;
}

/* What an operation on the peer comes to, once its messages are on the lane. */
XYZ_INLINE xyz_status_t xyz_peer_status(const xyz_peer_t *peer)
{
    return peer->has_ended ? XYZ_PEER_ENDED : XYZ_OK;
}

/* False if the peer published nothing or speaks another version; the texts then say so. */
bool xyz_peer_address(const xyz_peer_t *peer, xyz_address_t *address);

/* The rank as a user knows it. */
#define XYZ_RANK_TEXT 32
const char *xyz_peer_text(const xyz_peer_t *peer, char text[XYZ_RANK_TEXT]);

/* peer_problems.c. Each names both ranks and hosts. These two end the job. */
XYZ_NORETURN void xyz_peer_fail(const xyz_peer_t *peer, const char *topic, const char *detail);
XYZ_NORETURN void xyz_peer_fail_packet(const xyz_peer_t *peer, const char *fault);

/* These end the job or, if the host goes on, only the peer. Its operations then fail in the next
 * poll. A port that is NULL stands for that rank's best. */
void xyz_peer_lose(xyz_peer_t *peer, const char *topic, const char *detail, const char *our_port,
                   const char *their_port);
void xyz_peer_lose_unreachable(xyz_peer_t *peer);

/* Ends the peer without a word, for a host that has learnt of its death. */
void xyz_peer_end(xyz_peer_t *peer);

/* For a transport that has seen the peer finalize. */
void xyz_peer_note_leaving(xyz_peer_t *peer);

/* For the host: whether any communicator has ranks of that other job. */
void xyz_peers_set_released(xyz_engine_t *engine, uint32_t job, bool is_released);

/* As xyz_peer_get, but a peer that cannot be reached is lost at once. */
XYZ_INLINE xyz_peer_t *xyz_peer_require(xyz_engine_t *engine, xyz_name_t name)
{
    xyz_peer_t *peer = xyz_peer_get(engine, name);
    if (XYZ_UNLIKELY(!peer->reachable)) {
        xyz_peer_lose_unreachable(peer);
    }
    return peer;
}

/* The object that an id in the peer's packet stands for. */
void *xyz_peer_object(const xyz_peer_t *peer, xyz_id_type_t type, xyz_id_t id);

/* -DXYZ_NO_TRACE leaves the hooks out, which shows what they cost. */
XYZ_INLINE void xyz_trace(const xyz_peer_t *peer, xyz_trace_event_t event, size_t bytes,
                          const void *object)
{
#ifndef XYZ_NO_TRACE
    if (XYZ_UNLIKELY(peer->engine->trace != NULL)) {
        xyz_trace_add(peer->engine->trace, peer->name, event, bytes, object);
    }
#else
    (void)peer, (void)event, (void)bytes, (void)object;
#endif
}

#endif
