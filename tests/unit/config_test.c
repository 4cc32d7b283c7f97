#include "world.h"

#include <signal.h>
#include <stdlib.h>

static xyz_config_t config;

static bool set(const char *name, const char *text)
{
    xyz_config_defaults(&config);
    for (size_t i = 0; i < XYZ_PARAMETERS; i++) {
        if (strcmp(xyz_parameters[i].name, name) == 0) {
            return xyz_config_set(&config, &xyz_parameters[i], text);
        }
    }
    fail_msg("no parameter %s", name);
    return false;
}

static void sizes_take_suffixes_spaces_and_quotes(void **unused)
{
    (void)unused;
    static const char *const spellings[] = {"4096", "4k", "4K", " 4 k\r", "\"4k\"", "'4096' "};
    for (size_t i = 0; i < XYZ_COUNT(spellings); i++) {
        assert_true(set("eager_limit", spellings[i]));
        assert_int_equal(config.eager_limit, 4096);
    }
    assert_true(set("unexpected_limit", "3G"));
    assert_int_equal(config.unexpected_limit, (size_t)3 << 30);
}

static void lists_ignore_case_and_spaces(void **unused)
{
    (void)unused;
    assert_true(set("transports", " SRQ , shm"));
    assert_int_equal(config.transports, XYZ_TRANSPORT_SHM | XYZ_TRANSPORT_SRQ);
    assert_true(set("pkey", "0X8005") && config.pkey == 5 && set("pkey", "32773") &&
                config.pkey == 5);
    assert_true(set("dump_signal", "SigUsr2") && config.dump_signal == SIGUSR2);
    assert_true(set("if_include", "mlx5_0:2 , eth0.7,10.1.0.0/16, fd00::/8"));
    assert_int_equal(config.include.count, 4);
    assert_int_equal(config.include.items[0].port, 2);
    assert_string_equal(config.include.items[1].name, "eth0.7");
    assert_int_equal(config.include.items[2].prefix, 112);
    assert_int_equal(config.include.items[3].prefix, 8);
}

static void anything_else_is_refused(void **unused)
{
    (void)unused;
    static const char *const cases[][2] = {
        {"eager_limit", "255"},
        {"eager_limit", "65537"},
        {"eager_limit", "1m"},
        {"eager_limit", "-1"},
        {"eager_limit", "k"},
        {"eager_limit", "1.5k"},
        {"eager_limit", "4kb"},
        {"eager_limit", "1 024"},
        {"eager_limit", "18446744073709555712"},
        {"unexpected_limit", "17179869184g"},
        {"unexpected_limit", ""},
        {"transports", ""},
        {"transports", "shm,"},
        {"transports", "auto,shm"},
        {"transports", "shm srq"},
        {"rendezvous", "usr"},
        {"single_copy", "2"},
        {"report", "\"json"},
        {"path_timeout", "0"},
        {"gid_index", "256"},
        {"gid_index", "mlx5_0:3"},
        {"gid_index", "mlx5_0="},
        {"gid_index", "=1"},
        {"gid_index", "1,"},
        {"pkey", "0x8000"},
        {"pkey", "0x"},
        {"pkey", "0x18005"},
        {"pkey", "80a5"},
        {"service_level", "16"},
        {"traffic_class", "256"},
        {"max_rails", "0"},
        {"max_rails", "5"},
        {"max_qps", "-1"},
        {"wait", "yield"},
        {"dump_signal", "KILL"},
        {"if_include", "mlx5_0:0"},
        {"if_include", "a;b"},
        {"if_include", "10.0.0.1"},
        {"if_include", "10.0.0/8"},
        {"if_exclude", "a,,b"},
        {"if_exclude", "::/129"},
        {"if_exclude", "a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a,a"},
    };
    for (size_t i = 0; i < XYZ_COUNT(cases); i++) {
        if (set(cases[i][0], cases[i][1])) {
            fail_msg("%s took \"%s\"", cases[i][0], cases[i][1]);
        }
    }
    static char long_text[5000];
    memset(long_text, ' ', sizeof(long_text) - 1);
    assert_false(set("if_include", long_text));
}

static void text_stays_text_in_a_json_report(void **unused)
{
    (void)unused;
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    world_open(1, NULL);
    xyz_engine_report(world.engines[0], true, &(xyz_fact_t){"key", "a\"\\\n%s"}, 1, out);
    fclose(out);
    assert_non_null(strstr(text, "\"key\":\"a\\u0022\\u005c\\u000a%s\","));
    free(text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_take_suffixes_spaces_and_quotes),
        cmocka_unit_test(lists_ignore_case_and_spaces),
        cmocka_unit_test(anything_else_is_refused),
        cmocka_unit_test_teardown(text_stays_text_in_a_json_report, world_close),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
