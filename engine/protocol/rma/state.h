/* The one-sided protocol's messages and private state, shared by its files. */
#ifndef XYZ_RMA_STATE_H
#define XYZ_RMA_STATE_H

#include "engine/protocol/rma/rma.h"

enum {
    XYZ_KIND_BATCH = XYZ_FIRST_KIND(XYZ_PART_RMA),
    XYZ_KIND_ANSWER,
    XYZ_KIND_QUERY,
    XYZ_KIND_REGION,
    XYZ_KIND_POST,
    XYZ_KIND_ARRIVAL,
};

enum {
    XYZ_BATCH_MODE = 3,         /* the bits of the lock's xyz_rma_mode_t */
    XYZ_BATCH_LOCKS = 1 << 2,   /* first */
    XYZ_BATCH_UNLOCKS = 1 << 6, /* last */
    XYZ_BATCH_ASKS = 1 << 3,    /* for an answer; in one, that it was asked for */
    XYZ_BATCH_COMPLETES = 1 << 4,
    XYZ_BATCH_STRAYED = 1 << 5, /* in an answer: a step was outside the window, and was not taken */
};

/* Every message starts so. */
typedef struct {
    uint64_t key;
    uint32_t rank;  /* the sender's */
    uint32_t flags; /* or an arrival's round */
} xyz_rma_head_t;
XYZ_WIRE_SIZE(xyz_rma_head_t, 16);

/* A batch is steps, each followed by its packed data, padded to 8 bytes. An answer has the results
 * of all steps, with no padding. */
typedef struct {
    xyz_rma_action_t action;
    uint64_t offset;
    int64_t stride;
    uint32_t block;
    uint32_t count;
} xyz_rma_step_t;
XYZ_WIRE_SIZE(xyz_rma_step_t, 32);

typedef struct {
    xyz_node_t node;
    char *to;
    size_t length;
    xyz_rma_access_t *access;
} xyz_rma_result_t;

typedef struct {
    xyz_part_t part;
    xyz_map_t windows;
    size_t waiting; /* batches, in all of them */
    xyz_queue_t spare_results;
    uint64_t answer[XYZ_MESSAGE_MAX / 8];
} xyz_rma_t;

static inline xyz_rma_t *xyz_rma_of(const xyz_engine_t *engine)
{
    return XYZ_OWNER(engine->parts[XYZ_PART_RMA], xyz_rma_t, part);
}

XYZ_INLINE size_t xyz_rma_data_length(xyz_rma_action_t action, size_t length)
{
    bool has_none = action.code == XYZ_RMA_GET || action.operation == XYZ_RMA_NO_OP;
    return has_none ? 0 : action.code == XYZ_RMA_COMPARE ? 2 * length : length;
}

XYZ_INLINE size_t xyz_rma_result_length(xyz_rma_action_t action, size_t length)
{
    return action.code == XYZ_RMA_PUT || action.code == XYZ_RMA_UPDATE ? 0 : length;
}

XYZ_INLINE size_t xyz_rma_padded(size_t length)
{
    return xyz_round_up(length, 8);
}

/* The window that a message is for; it also reads the head. */
XYZ_INLINE xyz_rma_window_t *xyz_rma_window_for(const xyz_peer_t *peer, xyz_rma_head_t *head,
                                                const void *data, size_t length)
{
    xyz_message_head(peer, head, sizeof(*head), data, length);
    xyz_rma_window_t *window = xyz_map_get(&xyz_rma_of(peer->engine)->windows, head->key);
    if (XYZ_UNLIKELY(window == NULL)) {
        xyz_peer_fail_packet(peer, "a message for a window that is not open here");
    }
    return window;
}

/* window.c. The region that has that address, or NULL. */
xyz_region_t *xyz_rma_region_at(const xyz_rma_window_t *window, uint64_t address);

/* apply.c. Where a step's first block is in this rank's window; NULL unless all are inside. */
char *xyz_rma_locate(const xyz_rma_window_t *window, const xyz_rma_step_t *step);

/* False if the operation is unknown. */
bool xyz_rma_apply(const xyz_rma_window_t *window, xyz_rma_turns_t *turns,
                   const xyz_rma_step_t *step, char *memory, const char *data, char *result);

/* serve.c */
void xyz_rma_on_batch(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
unsigned xyz_rma_serve_waiting(xyz_chore_t *chore);

/* answers.c */
void xyz_rma_expect(xyz_rma_target_t *target, char *to, size_t length, xyz_rma_access_t *access);
void xyz_rma_on_answer(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_rma_fail_target(xyz_rma_target_t *target);

/* signals.c */
void xyz_rma_on_query(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_rma_on_region(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_rma_on_signal(xyz_peer_t *peer, unsigned kind, const void *data, size_t length);
void xyz_rma_fail_queries(xyz_peer_t *peer);

#endif
