/* One-sided access to windows. An origin cuts an access into runs of equal blocks, so a target
 * needs no datatypes. Short runs travel in batches, which the target or its helper thread applies;
 * long puts and gets are transfers; and a window that is mapped here is simply used.
 *
 * Nothing here waits. A call that returns false is to be repeated after some progress. */
#ifndef XYZ_RMA_H
#define XYZ_RMA_H

#include "engine/core/transfer.h"
#include "engine/protocol/rma/turns.h"

#define XYZ_RMA_ROUNDS 32 /* of a barrier */

typedef enum {
    XYZ_RMA_PUT,
    XYZ_RMA_GET,
    XYZ_RMA_UPDATE,
    XYZ_RMA_FETCH,
    XYZ_RMA_COMPARE
} xyz_rma_code_t;

/* Operations below these are the host's. */
enum { XYZ_RMA_REPLACE = 254, XYZ_RMA_NO_OP };

typedef struct {
    uint8_t code;
    uint8_t operation; /* of an update, or of a fetch, which is one that returns the old values */
    uint8_t type;      /* the host's number for the elements */
    uint8_t gap;       /* in a padded pair, the bytes before its last four */
    uint16_t element;  /* its size, when packed; an element is never split */
    uint16_t is_pair;  /* each block is one element, whose extent may exceed its size */
} xyz_rma_action_t;

/* Combines `count` elements. False if there is no such operation. The helper thread calls it too.
 */
typedef bool (*xyz_rma_reduce_t)(xyz_rma_action_t action, const void *from, void *into,
                                 size_t count);

/* An access that has something to do at its end. Its owner counts as one of `pending`, until it
 * calls xyz_rma_access_release. */
typedef struct {
    xyz_done_t done;
    size_t pending;
} xyz_rma_access_t;

/* Issuing moves it on. A compare has its new value in `data`, and then the one to compare with. */
typedef struct {
    xyz_rma_action_t action;
    uint64_t offset; /* in the window; in a dynamic one, an address */
    size_t block;
    ptrdiff_t stride;
    size_t count;
    size_t inside; /* bytes of the first block that have been issued */
    const char *data;
    char *result;
    xyz_rma_access_t *access;   /* or NULL */
    const xyz_handle_t *region; /* lets it be moved by transfers; or NULL */
    uint64_t region_start;      /* the offset of that */
} xyz_rma_run_t;

typedef struct xyz_rma_window {
    uint64_t key; /* first, for the map; its ranks have agreed on it */
    xyz_engine_t *engine;
    uint32_t rank;
    uint32_t unit; /* of displacements */
    bool is_dynamic;
    bool is_mapped; /* by neighbours, who then take `turns` themselves */
    xyz_rma_reduce_t reduce;
    xyz_rma_turns_t *turns;

    /* The rest starts as zeros. */
    xyz_region_t **regions; /* by address; just one, unless it is dynamic */
    size_t region_count;
    xyz_queue_t waiting; /* batches that await the lock */
    xyz_chore_t chore;   /* sees whether their turn has come */
    xyz_map_t targets;
    xyz_queue_t busy; /* targets with something to flush or unlock */
    uint32_t completes;
    uint32_t arrivals[XYZ_RMA_ROUNDS];
} xyz_rma_window_t;

typedef enum { XYZ_UNLOCKED, XYZ_LOCK_WANTED, XYZ_LOCK_ASKED, XYZ_LOCK_HELD } xyz_rma_lock_t;

/* What an origin keeps of a rank that it has had to do with. */
typedef struct {
    uint64_t rank; /* first, for the map */
    xyz_rma_window_t *window;
    xyz_peer_t *peer;
    xyz_rma_turns_t *turns; /* NULL unless its window is ours, or mapped here */
    char *base;             /* of such a window */

    xyz_rma_lock_t lock;
    xyz_rma_mode_t mode;
    uint32_t ticket;

    char *batch;
    uint32_t batch_room;
    uint32_t batch_length;
    uint32_t batch_results; /* the bytes that its answer will have */
    bool is_dirty;          /* a batch has gone since the last that asked for an answer */
    uint64_t asked;
    uint64_t answered;
    xyz_queue_t results; /* where answers go, in order */
    size_t result_bytes;
    size_t transfers;
    bool has_strayed; /* an access was outside its memory */
    bool is_busy;
    xyz_node_t busy;
    uint32_t posts; /* that have come and not been used */

    /* The host's. */
    bool is_open; /* it is in a lock's or a start's epoch */
    bool is_known;
    uint32_t unit;
    size_t accesses; /* whose ends have yet to run */
    xyz_handle_t region;
} xyz_rma_target_t;

/* Asking a target for its region. */
typedef struct {
    xyz_peer_t *peer;
    bool is_answered;
    uint32_t unit;
    xyz_handle_t region; /* all zeros if there is none */
} xyz_rma_query_t;

/* rma.c */
void xyz_rma_open(xyz_engine_t *engine);

/* window.c. When it is closed, no message for it may be on its way, nor its chore queued. */
void xyz_rma_window_open(xyz_rma_window_t *window);
void xyz_rma_window_close(xyz_rma_window_t *window);
bool xyz_rma_attach(xyz_rma_window_t *window, void *base, size_t length); /* false on an overlap */
bool xyz_rma_detach(xyz_rma_window_t *window, const void *base);
xyz_rma_target_t *xyz_rma_target_add(xyz_rma_window_t *window, uint32_t rank, xyz_peer_t *peer);

/* signals.c. In a dynamic window, the query is for the region that has that address. */
void xyz_rma_query(xyz_rma_target_t *target, uint64_t address, xyz_rma_query_t *query);
void xyz_rma_send_post(const xyz_rma_target_t *origin);
void xyz_rma_send_arrival(const xyz_rma_target_t *target, uint32_t round);

/* origin.c. Blocks of at least this length are worth a transfer. */
size_t xyz_rma_transfer_from(const xyz_rma_target_t *target);
bool xyz_rma_issue(xyz_rma_target_t *target, xyz_rma_run_t *run);
void xyz_rma_access_release(xyz_engine_t *engine, xyz_rma_access_t *access);

/* Until it is needed, a lock is only noted. */
void xyz_rma_lock(xyz_rma_target_t *target, xyz_rma_mode_t mode);
bool xyz_rma_acquire(xyz_rma_target_t *target);

typedef enum {
    XYZ_RMA_LOCALLY,  /* results have come, and buffers may be reused */
    XYZ_RMA_REMOTELY, /* all is in the target's memory */
    XYZ_RMA_UNLOCK,   /* likewise, and the lock is released */
    XYZ_RMA_COMPLETE, /* locally, and the target counts one more of its `completes` */
} xyz_rma_flush_t;

/* Sends what that takes. It is done once `answered` has reached the value that `asked` then has. */
bool xyz_rma_flush(xyz_rma_target_t *target, xyz_rma_flush_t how);

static inline bool xyz_rma_is_idle(const xyz_rma_target_t *target)
{
    return target->batch_length == 0 && !target->is_dirty && target->asked == target->answered &&
           target->transfers == 0 && target->lock == XYZ_UNLOCKED && target->accesses == 0 &&
           !target->has_strayed;
}

XYZ_INLINE void xyz_rma_make_busy(xyz_rma_target_t *target)
{
    if (!target->is_busy) {
        target->is_busy = true;
        xyz_queue_push(&target->window->busy, &target->busy);
    }
}

#endif
