/* The matcher against a model that walks plain lists, as the MPI standard describes it. */
#include "world.h"

#include "engine/protocol/tagged/match.h"

#define STEPS 3000

typedef struct {
    uint32_t context;
    int source;
    int tag;
    enum { GONE, POSTED, STORED } state;
    xyz_posted_t posted;
    xyz_unexpected_t stored;
} item_t;

static item_t items[STEPS];

static bool fits(const item_t *receive, const item_t *message)
{
    return receive->context == message->context &&
           (receive->source == XYZ_ANY || receive->source == message->source) &&
           (receive->tag == XYZ_ANY ? message->tag >= 0 : receive->tag == message->tag);
}

static item_t *model_match(item_t *item, bool is_receive)
{
    for (item_t *other = items; other < item; other++) {
        if (is_receive ? other->state == STORED && fits(item, other)
                       : other->state == POSTED && fits(other, item)) {
            other->state = GONE;
            return other;
        }
    }
    item->state = is_receive ? POSTED : STORED;
    return NULL;
}

static void step(xyz_matcher_t *matcher, item_t *item, bool is_receive)
{
    xyz_envelope_t envelope = xyz_envelope(item->context, item->source, item->tag);
    item_t *expected = model_match(item, is_receive);
    if (is_receive) {
        xyz_unexpected_t *found = xyz_match_find(matcher, envelope);
        assert_ptr_equal(found, expected != NULL ? &expected->stored : NULL);
        if (found != NULL) {
            xyz_match_remove(matcher, found);
        } else {
            xyz_match_post(matcher, &item->posted, envelope);
        }
    } else {
        xyz_posted_t *found = xyz_match_take_posted(matcher, envelope);
        assert_ptr_equal(found, expected != NULL ? &expected->posted : NULL);
        if (found == NULL) {
            xyz_match_store(matcher, &item->stored, envelope);
        }
    }
}

static void run_seed(uint64_t seed)
{
    uint64_t state = seed;
    uint64_t variety = 1 + seed % 5 * (seed % 5);
    uint64_t wild_from = next_random(&state) % STEPS; /* so that indexes are also built late */
    xyz_matcher_t matcher;
    assert_true(xyz_matcher_open(&matcher));
    for (size_t i = 0; i < STEPS; i++) {
        bool is_receive = next_random(&state) % 10 < (i / 200 % 2 == 0 ? 7 : 3);
        bool wild = is_receive && i >= wild_from;
        int tag = (int)(next_random(&state) % variety);
        items[i] = (item_t){.context = (uint32_t)(next_random(&state) % (1 + seed % 2)) << 31,
                            .source = wild && next_random(&state) % 4 == 0
                                          ? XYZ_ANY
                                          : (int)(next_random(&state) % variety),
                            .tag = tag == 1 ? -7 : tag};
        items[i].tag = wild && next_random(&state) % 4 == 0 ? XYZ_ANY : items[i].tag;
        step(&matcher, &items[i], is_receive);

        item_t *victim = &items[next_random(&state) % (i + 1)];
        if (victim->state == POSTED && next_random(&state) % 4 == 0) {
            xyz_match_withdraw(&matcher, &victim->posted);
            victim->state = GONE;
        }
    }
    xyz_matcher_close(&matcher);
}

static void matching_agrees_with_a_list_model(void **unused)
{
    (void)unused;
    for (uint64_t seed = 0; seed < 60; seed++) {
        run_seed(seed);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(matching_agrees_with_a_list_model)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
