#include "engine/protocol/tagged/match.h"

bool xyz_matcher_open(xyz_matcher_t *matcher)
{
    *matcher = (xyz_matcher_t){0};
    return xyz_index_open(&matcher->posted) && xyz_index_open(&matcher->unexpected);
}

void xyz_matcher_close(xyz_matcher_t *matcher)
{
    xyz_index_close(&matcher->posted);
    xyz_index_close(&matcher->unexpected);
}

static bool can_match(xyz_envelope_t envelope, unsigned pattern)
{
    return !(pattern & XYZ_ANY_TAG) || envelope.tag >= 0;
}

/* The receive of that pattern which the envelope matches. */
static xyz_envelope_t as_pattern(xyz_envelope_t envelope, unsigned pattern)
{
    return xyz_envelope((uint32_t)(envelope.origin >> 32),
                        pattern & XYZ_ANY_SOURCE ? XYZ_ANY : xyz_envelope_source(envelope),
                        pattern & XYZ_ANY_TAG ? XYZ_ANY : (int32_t)envelope.tag);
}

static void index_recent(xyz_matcher_t *matcher)
{
    while (matcher->recent.first != NULL) {
        xyz_posted_t *posted = XYZ_OWNER(xyz_queue_pop(&matcher->recent), xyz_posted_t, recent);
        posted->order = matcher->next_order++;
        matcher->patterns[xyz_pattern(posted->entry.key)]++;
        xyz_index_add(&matcher->posted, &posted->entry, posted->entry.key);
    }
}

void xyz_match_withdraw(xyz_matcher_t *matcher, xyz_posted_t *posted)
{
    index_recent(matcher);
    matcher->patterns[xyz_pattern(posted->entry.key)]--;
    xyz_index_remove(&matcher->posted, &posted->entry);
}

static bool fits(xyz_envelope_t wanted, xyz_envelope_t envelope)
{
    unsigned pattern = xyz_pattern(wanted);
    xyz_envelope_t key = as_pattern(envelope, pattern);
    return can_match(envelope, pattern) && key.origin == wanted.origin && key.tag == wanted.tag;
}

static xyz_posted_t *find_indexed(const xyz_matcher_t *matcher, xyz_envelope_t envelope)
{
    xyz_posted_t *earliest = NULL;
    for (unsigned pattern = 0; matcher->posted.keys != 0 && pattern < XYZ_PATTERNS; pattern++) {
        if (matcher->patterns[pattern] == 0 || !can_match(envelope, pattern)) {
            continue;
        }
        xyz_entry_t *entry = *xyz_index_place(&matcher->posted, as_pattern(envelope, pattern));
        xyz_posted_t *posted = entry != NULL ? XYZ_OWNER(entry, xyz_posted_t, entry) : NULL;
        if (posted != NULL && (earliest == NULL || posted->order < earliest->order)) {
            earliest = posted;
        }
    }
    return earliest;
}

xyz_posted_t *xyz_match_peek_recent(const xyz_matcher_t *matcher, xyz_envelope_t envelope)
{
    if (matcher->recent.first == NULL) {
        return NULL;
    }
    xyz_posted_t *next = XYZ_OWNER(matcher->recent.first, xyz_posted_t, recent);
    return fits(next->entry.key, envelope) && find_indexed(matcher, envelope) == NULL ? next : NULL;
}

xyz_posted_t *xyz_match_take_posted(xyz_matcher_t *matcher, xyz_envelope_t envelope)
{
    xyz_posted_t *earliest = xyz_match_peek_recent(matcher, envelope);
    if (earliest != NULL) {
        xyz_match_take_next(matcher);
        return earliest;
    }
    index_recent(matcher);
    earliest = find_indexed(matcher, envelope);
    if (earliest != NULL) {
        xyz_match_withdraw(matcher, earliest);
    }
    return earliest;
}

static bool is_indexed(const xyz_matcher_t *matcher, const xyz_unexpected_t *message,
                       unsigned pattern)
{
    return (matcher->indexed >> pattern & 1) && can_match(message->entries[0].key, pattern);
}

static void index_message(xyz_matcher_t *matcher, xyz_unexpected_t *message, unsigned pattern)
{
    if (is_indexed(matcher, message, pattern)) {
        xyz_index_add(&matcher->unexpected, &message->entries[pattern],
                      as_pattern(message->entries[0].key, pattern));
    }
}

void xyz_match_store(xyz_matcher_t *matcher, xyz_unexpected_t *message, xyz_envelope_t envelope)
{
    message->entries[0].key = envelope;
    xyz_list_append(&matcher->stored, &message->item);
    for (unsigned pattern = 0; matcher->indexed >> pattern != 0; pattern++) {
        index_message(matcher, message, pattern);
    }
}

void xyz_match_remove(xyz_matcher_t *matcher, xyz_unexpected_t *message)
{
    xyz_list_remove(&matcher->stored, &message->item);
    for (unsigned pattern = 0; matcher->indexed >> pattern != 0; pattern++) {
        if (is_indexed(matcher, message, pattern)) {
            xyz_index_remove(&matcher->unexpected, &message->entries[pattern]);
        }
    }
    if (matcher->stored.first == NULL) {
        matcher->indexed = 0;
    }
}

xyz_unexpected_t *xyz_match_find(xyz_matcher_t *matcher, xyz_envelope_t wanted)
{
    if (matcher->stored.first == NULL) {
        return NULL;
    }
    xyz_unexpected_t *oldest = XYZ_OWNER(matcher->stored.first, xyz_unexpected_t, item);
    if (fits(wanted, oldest->entries[0].key)) {
        return oldest;
    }
    unsigned pattern = xyz_pattern(wanted);
    if (!(matcher->indexed >> pattern & 1)) {
        matcher->indexed |= 1U << pattern;
        for (xyz_item_t *item = matcher->stored.first; item != NULL; item = item->next) {
            index_message(matcher, XYZ_OWNER(item, xyz_unexpected_t, item), pattern);
        }
    }
    xyz_entry_t *entry = *xyz_index_place(&matcher->unexpected, wanted);
    return entry != NULL ? XYZ_OWNER(entry - pattern, xyz_unexpected_t, entries) : NULL;
}
