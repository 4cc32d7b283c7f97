/* MPI's matching rules, at a cost that does not depend on how much is waiting.
 *
 * A receive has one of four patterns: its source and its tag are each named or not. Receives are
 * indexed as written, and a message looks up the patterns in use and takes the earliest receive.
 * Messages mostly come in the order of their receives, so those first wait in a plain queue and are
 * indexed only when a message passes the first of them by. Likewise, unexpected messages are
 * indexed only when a receive passes the oldest by: for its pattern, and until there are none. */
#ifndef XYZ_TAGGED_MATCH_H
#define XYZ_TAGGED_MATCH_H

#include "engine/base/list.h"
#include "engine/base/queue.h"
#include "engine/protocol/tagged/index.h"

enum { XYZ_ANY_SOURCE = 1, XYZ_ANY_TAG = 2, XYZ_PATTERNS = 4 };

typedef struct {
    xyz_node_t recent;
    xyz_entry_t entry;
    uint64_t order;
} xyz_posted_t;

typedef struct {
    xyz_entry_t entries[XYZ_PATTERNS]; /* the first one's key is the envelope */
    xyz_item_t item;
} xyz_unexpected_t;

typedef struct {
    xyz_queue_t recent; /* all newer than those in the index */
    xyz_index_t posted;
    uint64_t next_order;
    size_t patterns[XYZ_PATTERNS]; /* how many of each are in the index */
    xyz_index_t unexpected;
    unsigned indexed;  /* a bit for each pattern */
    xyz_list_t stored; /* the unexpected messages, oldest first */
} xyz_matcher_t;

bool xyz_matcher_open(xyz_matcher_t *matcher);
void xyz_matcher_close(xyz_matcher_t *matcher);

XYZ_INLINE unsigned xyz_pattern(xyz_envelope_t wanted)
{
    return (xyz_envelope_source(wanted) == XYZ_ANY ? XYZ_ANY_SOURCE : 0) |
           (wanted.tag == XYZ_ANY ? XYZ_ANY_TAG : 0);
}

XYZ_INLINE void xyz_match_post(xyz_matcher_t *matcher, xyz_posted_t *posted, xyz_envelope_t wanted)
{
    posted->entry.key = wanted;
    xyz_queue_push(&matcher->recent, &posted->recent);
}

void xyz_match_withdraw(xyz_matcher_t *matcher, xyz_posted_t *posted);

/* Removes and returns the receive that a message is for, or NULL. */
xyz_posted_t *xyz_match_take_posted(xyz_matcher_t *matcher, xyz_envelope_t envelope);

/* The oldest receive of all, if it names just this envelope; else NULL, though another may match.
 */
XYZ_INLINE xyz_posted_t *xyz_match_peek_next(const xyz_matcher_t *matcher, xyz_envelope_t envelope)
{
    if (matcher->posted.keys != 0 || matcher->recent.first == NULL) {
        return NULL;
    }
    xyz_posted_t *next = XYZ_OWNER(matcher->recent.first, xyz_posted_t, recent);
    return next->entry.key.origin == envelope.origin && next->entry.key.tag == envelope.tag ? next
                                                                                            : NULL;
}

/* The first of the queue, if a message is for it: it may have wildcards, and older receives. */
xyz_posted_t *xyz_match_peek_recent(const xyz_matcher_t *matcher, xyz_envelope_t envelope);

/* Removes the receive that either peek has returned. */
XYZ_INLINE void xyz_match_take_next(xyz_matcher_t *matcher)
{
    matcher->recent.first = matcher->recent.first->next;
}

void xyz_match_store(xyz_matcher_t *matcher, xyz_unexpected_t *message, xyz_envelope_t envelope);
void xyz_match_remove(xyz_matcher_t *matcher, xyz_unexpected_t *message);

/* The oldest stored message that a receive would match, or NULL. */
xyz_unexpected_t *xyz_match_find(xyz_matcher_t *matcher, xyz_envelope_t wanted);

#endif
