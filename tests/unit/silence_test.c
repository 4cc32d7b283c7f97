/* What an endpoint does about a peer that makes no progress. */
#include "world.h"

#include "engine/transport/verbs/endpoint/silence.h"

#define FOR_EVER 100000

/* The peer behaves in one way from the first call on. */
static void each_kind_of_silence_ends_in_its_own_action(void **unused)
{
    (void)unused;
    static const struct {
        const char *peer;
        xyz_observation_t seen;
        xyz_action_t action;
        unsigned after_ms; /* at the first call from then on */
    } cases[] = {
        {"is dead",
         {.has_lane = true, .awaits_ack = true, .needs_peer = true},
         XYZ_LOSE_FOR_NO_REPLY,
         30000},
        {"never answered", {.needs_peer = true}, XYZ_LOSE_FOR_NO_REPLY, 30000},
        {"has left, and is only owed an acknowledgement", {0}, XYZ_STOP_CALLING, 30000},
        {"computes",
         {.has_answered = true, .has_lane = true, .awaits_ack = true, .needs_peer = true},
         XYZ_CALL_AGAIN,
         FOR_EVER},
        {"polls, and gets no packets",
         {.has_answered = true, .is_polling = true, .has_lane = true, .awaits_ack = true},
         XYZ_REPLACE_LANE,
         1000},
        {"polls, and RDMA hangs",
         {.has_answered = true, .is_polling = true, .has_lane = true},
         XYZ_REPLACE_RDMA,
         20000},
        {"answers, and cannot be connected",
         {.has_answered = true},
         XYZ_LOSE_FOR_NO_PROGRESS,
         30000},
        {"the same, with a short timeout",
         {.has_answered = true, .timeout_ms = 1000},
         XYZ_LOSE_FOR_NO_PROGRESS,
         5000},
        {"blocks XRC while it computes",
         {.has_answered = true, .is_blocked = true},
         XYZ_CALL_AGAIN,
         FOR_EVER},
        {"refuses while it computes",
         {.has_answered = true, .is_refused = true},
         XYZ_CALL_AGAIN,
         FOR_EVER},
        {"refuses though it polls",
         {.has_answered = true, .is_polling = true, .is_refused = true, .timeout_ms = 8000},
         XYZ_LOSE_FOR_NO_PROGRESS,
         8000},
    };
    for (size_t i = 0; i < XYZ_COUNT(cases); i++) {
        xyz_observation_t seen = cases[i].seen;
        xyz_verdict_t verdict = {0};
        unsigned time = 0;
        seen.timeout_ms = seen.timeout_ms != 0 ? seen.timeout_ms : 30000;
        while (verdict.action == XYZ_CALL_AGAIN && time < FOR_EVER) {
            time += seen.pause_ms = verdict.pause_ms;
            verdict = xyz_judge_silence(verdict.silence, seen);
        }
        if (verdict.action != cases[i].action || time < cases[i].after_ms ||
            time >= cases[i].after_ms + seen.pause_ms) {
            fail_msg("a peer that %s: action %d after %u ms", cases[i].peer, verdict.action, time);
        }
    }
}

static void pauses_double_and_are_longest_for_a_peer_that_computes(void **unused)
{
    (void)unused;
    static const struct {
        unsigned last, timeout;
        bool computes;
        unsigned next;
    } cases[] = {{0, 30000, false, 20},
                 {20, 30000, false, 40},
                 {160, 30000, false, 250},
                 {640, 30000, true, 1000},
                 {160, 2000, true, 250}};
    for (size_t i = 0; i < XYZ_COUNT(cases); i++) {
        xyz_observation_t seen = {.pause_ms = cases[i].last,
                                  .timeout_ms = cases[i].timeout,
                                  .has_answered = cases[i].computes,
                                  .has_lane = true};
        assert_int_equal(xyz_judge_silence((xyz_silence_t){0}, seen).pause_ms, cases[i].next);
    }
}

static void one_answer_forgives_any_wait_for_it(void **unused)
{
    (void)unused;
    xyz_observation_t seen = {.pause_ms = 250, .timeout_ms = 1000, .has_answered = true};
    xyz_verdict_t verdict = xyz_judge_silence((xyz_silence_t){.no_reply_ms = 999}, seen);
    assert_true(verdict.action == XYZ_CALL_AGAIN && verdict.silence.no_reply_ms == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_of_silence_ends_in_its_own_action),
        cmocka_unit_test(pauses_double_and_are_longest_for_a_peer_that_computes),
        cmocka_unit_test(one_answer_forgives_any_wait_for_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
