/* The choice between cross-memory attach and copying, and the pool that copying goes through. */
#include "engine/transport/shm/payloads.h"
#include "engine/transport/shm/race.h"
#include "world.h"

#include <stdlib.h>

/* Returns the share of the time that was lost to the slower way, in percent. */
static uint64_t run(xyz_race_t *race, uint64_t attach, uint64_t copy)
{
    uint64_t spent = 0;
    for (int i = 0; i < 20000; i++) {
        bool counts;
        bool copies = xyz_race_choose(race, &counts);
        spent += copies ? copy : attach;
        if (counts) {
            xyz_race_note(race, copies, copies ? copy : attach, 64 * XYZ_KIB);
        }
    }
    return 100 * spent / (20000 * xyz_min(attach, copy)) - 100;
}

static void the_race_follows_the_faster_way_as_cpus_move(void **unused)
{
    (void)unused;
    xyz_race_t race = {0};
    assert_in_range(run(&race, 64000, 8000), 0, 5);
    assert_in_range(run(&race, 3000, 8000), 0, 5);
    assert_in_range(run(&race, 9000, 4000), 0, 5);
}

/* How many of so many transfers go by attach. */
static unsigned attaches(xyz_race_t *race, uint64_t attach, uint64_t copy, unsigned transfers)
{
    unsigned count = 0;
    for (bool counts; transfers-- != 0;) {
        bool copies = xyz_race_choose(race, &counts);
        count += !copies;
        if (counts) {
            xyz_race_note(race, copies, copies ? copy : attach, 64 * XYZ_KIB);
        }
    }
    return count;
}

static void the_race_leaves_attach_at_once_and_gets_over_a_hitch(void **unused)
{
    (void)unused;
    xyz_race_t race = {0};
    assert_in_range(attaches(&race, 2000, 8000, 1000), 950, 1000);
    assert_in_range(attaches(&race, 30000, 8000, 20), 0, 5);
    attaches(&race, 30000, 900000, 2);
    assert_false(race.copies);
    assert_in_range(attaches(&race, 30000, 8000, 100), 0, 12);
}

static void an_exchange_is_copied_unless_it_is_rare(void **unused)
{
    (void)unused;
    xyz_race_t race = {0};
    for (int i = 0; i < 1000; i++) {
        assert_int_equal(xyz_race_choose_in_exchange(&race), i >= 6);
    }
}

/* Reader 0 is slow, and the others read at once. */
static void no_payload_is_written_over_before_it_is_read(void **unused)
{
    (void)unused;
    enum { UNITS = 512 };
    static xyz_segment_t segment;
    static xyz_payloads_t writer = {.units = UNITS};
    xyz_payload_t unread[UNITS];
    bool is_taken[UNITS] = {false};
    size_t count = 0;
    unsigned found = 0;
    uint64_t state = 1;
    for (int round = 0; round < 20000; round++) {
        uint16_t reader = next_random(&state) % 50 != 0;
        xyz_payload_t place = {.length = 1 + next_random(&state) % XYZ_EAGER_MAX};
        size_t units = (place.length + XYZ_PAYLOAD_UNIT - 1) / XYZ_PAYLOAD_UNIT;
        if (xyz_payloads_take(&writer, &segment, reader, place.length, &place) == XYZ_ROOM_FOUND) {
            size_t first = place.offset / XYZ_PAYLOAD_UNIT;
            assert_true(first + units <= UNITS && memchr(is_taken + first, true, units) == NULL);
            found++;
            if (reader == 0) {
                memset(is_taken + first, true, units);
                unread[count++] = place;
            } else {
                segment.read[place.unit] = (uint8_t)place.tag;
            }
        }
        for (; round % 200 == 0 && count != 0; count--) {
            segment.read[unread[count - 1].unit] = (uint8_t)unread[count - 1].tag;
            memset(is_taken, false, sizeof(is_taken));
        }
    }
    assert_true(found > 19000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_race_follows_the_faster_way_as_cpus_move),
        cmocka_unit_test(the_race_leaves_attach_at_once_and_gets_over_a_hitch),
        cmocka_unit_test(an_exchange_is_copied_unless_it_is_rare),
        cmocka_unit_test(no_payload_is_written_over_before_it_is_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
