/* MPI's matching rules, at a cost that does not depend on how much is waiting.
 *
 * A receive has one of four patterns: its source and its tag are each named or not. Receives are
 * indexed as written, and a message looks up the patterns in use and takes the earliest receive.
 * Unexpected messages are indexed once for each pattern that has been asked for. */
#ifndef XYZ_TAGGED_MATCH_H
#define XYZ_TAGGED_MATCH_H

#include "engine/tagged/index.h"

enum { XYZ_ANY_SOURCE = 1, XYZ_ANY_TAG = 2, XYZ_PATTERNS = 4 };

typedef struct {
    xyz_entry_t entry;
    uint64_t order;
} xyz_posted_t;

typedef struct xyz_unexpected {
    xyz_entry_t entries[XYZ_PATTERNS]; /* the first one's key is the envelope */
    struct xyz_unexpected *newer;
    struct xyz_unexpected *older;
} xyz_unexpected_t;

typedef struct {
    xyz_index_t posted;
    uint64_t next_order;
    size_t wildcards[XYZ_PATTERNS]; /* posted receives of each pattern; at 0, of all but that one */
    xyz_index_t unexpected;
    unsigned indexed; /* a bit for each pattern */
    xyz_unexpected_t *oldest;
    xyz_unexpected_t *newest;
} xyz_matcher_t;

bool xyz_matcher_open(xyz_matcher_t *matcher);
void xyz_matcher_close(xyz_matcher_t *matcher);

XYZ_INLINE unsigned xyz_pattern(const xyz_envelope_t *wanted)
{
    return (wanted->source == XYZ_ANY ? XYZ_ANY_SOURCE : 0) |
           (wanted->tag == XYZ_ANY ? XYZ_ANY_TAG : 0);
}

XYZ_INLINE void xyz_match_post(xyz_matcher_t *matcher, xyz_posted_t *posted,
                               const xyz_envelope_t *wanted)
{
    unsigned pattern = xyz_pattern(wanted);
    posted->entry.key = *wanted;
    posted->order = matcher->next_order++;
    xyz_index_add(&matcher->posted, &posted->entry);
    if (pattern != 0) {
        matcher->wildcards[0]++;
        matcher->wildcards[pattern]++;
    }
}

void xyz_match_withdraw(xyz_matcher_t *matcher, xyz_posted_t *posted);
xyz_posted_t *xyz_match_take_among_wildcards(xyz_matcher_t *matcher,
                                             const xyz_envelope_t *envelope);

/* Removes and returns the receive that a message is for, or NULL. */
XYZ_INLINE xyz_posted_t *xyz_match_take_posted(xyz_matcher_t *matcher,
                                               const xyz_envelope_t *envelope)
{
    if (matcher->wildcards[0] != 0) {
        return xyz_match_take_among_wildcards(matcher, envelope);
    }
    xyz_entry_t **place = xyz_index_place(&matcher->posted, envelope);
    xyz_entry_t *entry = *place;
    if (entry == NULL) {
        return NULL;
    }
    xyz_index_remove_at(&matcher->posted, place, entry);
    return XYZ_OWNER(entry, xyz_posted_t, entry);
}

void xyz_match_store(xyz_matcher_t *matcher, xyz_unexpected_t *message,
                     const xyz_envelope_t *envelope);
void xyz_match_remove(xyz_matcher_t *matcher, xyz_unexpected_t *message);

/* The oldest stored message that a receive would match, or NULL. */
xyz_unexpected_t *xyz_match_find(xyz_matcher_t *matcher, const xyz_envelope_t *wanted);

#endif
