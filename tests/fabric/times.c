/* Completion timestamps in the trace. */
#include "cluster.h"

#include <stdlib.h>
#include <unistd.h>

#define MESSAGES 60

static char text[1 << 20];
static uint64_t sent_after[MESSAGES];
static uint64_t sent_before[MESSAGES];

/* Each message lies unread for 3 ms, so the host's time for it would be that much too late. Leaves
 * the receiver's trace in `text`. */
static void trace_messages(const char *cards)
{
    char settings[256];
    snprintf(settings, sizeof(settings), "trace %s/traces", world.folder);
    cluster_open("01", cards, cards, settings);
    post_message(0, 1, 1);
    settle();
    for (size_t i = 0; i < MESSAGES; i++) {
        sent_after[i] = xyz_nanoseconds();
        post_message(0, 1, 8);
        sent_before[i] = xyz_nanoseconds();
        usleep(3000);
        settle();
    }
    cluster_close(NULL);
    for (unsigned rank = 0; rank < 2; rank++) {
        snprintf(settings, sizeof(settings), "%s/traces/xyz-1-%u.json", world.folder, rank);
        FILE *file = fopen(settings, "re");
        assert_non_null(file);
        text[fread(text, 1, sizeof(text) - 1, file)] = '\0';
        fclose(file);
        unlink(settings);
    }
}

/* How many receives have the time at which they were sent, within 0.1 ms. */
static unsigned count_on_time(void)
{
    unsigned count = 0;
    const char *at = strstr(text, "\"receive\"");
    for (size_t i = 0; i < MESSAGES; i++) {
        at = strstr(at + 1, "\"receive\"");
        assert_non_null(at);
        uint64_t time = (uint64_t)(strtod(strstr(at, "\"ts\":") + strlen("\"ts\":"), NULL) * 1000);
        count += time + 100000 >= sent_after[i] && time <= sent_before[i] + 100000;
    }
    return count;
}

/* A few may be off: this thread can lose its CPU between reading the two clocks. */
TEST(card_timestamps_are_converted_to_the_hosts_clock)
{
    trace_messages("cx3");
    assert_non_null(strstr(text, "\"rank\":1,\"clock\":\"card\""));
    assert_in_range(count_on_time(), MESSAGES * 9 / 10, MESSAGES);
}

TEST(card_timestamps_survive_wrapping)
{
    trace_messages("cx3:clock_bits=22"); /* every 9.8 ms, so under three messages in ten */
    assert_in_range(count_on_time(), MESSAGES * 8 / 10, MESSAGES);
}

TEST(without_working_timestamps_the_hosts_are_used_and_the_file_says_so)
{
    static const char *const cards[] = {"e810", "cx3:broken_clock=1"};
    for (size_t i = 0; i < XYZ_COUNT(cards); i++) {
        trace_messages(cards[i]);
        assert_non_null(strstr(text, "\"rank\":1,\"clock\":\"host\""));
        assert_int_equal(count_on_time(), 0);
    }
}
