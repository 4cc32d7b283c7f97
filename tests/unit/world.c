#include "world.h"

#include "engine/tagged/tagged.h"

#include <stdio.h>

world_t world;

static bool lookup(void *context, xyz_name_t name, xyz_address_t *address)
{
    (void)context;
    bool known = xyz_name_rank(name) < world.count;
    if (known) {
        *address = world.engines[xyz_name_rank(name)]->address;
    }
    return known;
}

static void end_job(void *context, const char *topic,
                    const char *const arguments[XYZ_FAIL_ARGUMENTS])
{
    (void)context;
    size_t used = (size_t)snprintf(world.failure, sizeof(world.failure), "%s", topic);
    for (size_t i = 0;
         i < XYZ_FAIL_ARGUMENTS && arguments[i] != NULL && used < sizeof(world.failure); i++) {
        used += (size_t)snprintf(world.failure + used, sizeof(world.failure) - used, "|%s",
                                 arguments[i]);
    }
    if (world.catcher != NULL) {
        longjmp(*world.catcher, 1);
    }
    fail_msg("%s", world.failure);
}

void world_open(unsigned count, const char *setting)
{
    static const bool threads = false;
    xyz_config_t config;
    xyz_config_defaults(&config);
    for (size_t i = 0; setting != NULL && i < XYZ_PARAMETERS; i++) {
        size_t length = strlen(xyz_parameters[i].name);
        if (strncmp(setting, xyz_parameters[i].name, length) == 0) {
            assert_true(xyz_config_set(&config, &xyz_parameters[i], setting + length));
        }
    }
    for (world.count = 0; world.count < count; world.count++) {
        xyz_host_t host = {.lookup = lookup,
                           .fail = end_job,
                           .name = xyz_name(1, world.count),
                           .node_name = "here",
                           .node_ranks = count,
                           .threads = &threads};
        world.engines[world.count] = xyz_engine_create(&host, &config);
        xyz_tagged_open(world.engines[world.count]);
    }
}

int world_close(void **unused)
{
    (void)unused;
    for (; world.count != 0; world.count--) {
        xyz_tagged_close(world.engines[world.count - 1]);
        xyz_engine_destroy(world.engines[world.count - 1]);
    }
    return 0;
}

void world_progress(void)
{
    for (unsigned i = 0; i < world.count; i++) {
        xyz_engine_progress(world.engines[i]);
    }
}

xyz_peer_t *world_peer(unsigned from, unsigned to)
{
    return xyz_peer_get(world.engines[from], xyz_name(1, to));
}

uint64_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state >> 33;
}

void fill(void *data, size_t length, uint64_t seed)
{
    for (size_t i = 0; i < length; i++) {
        ((uint8_t *)data)[i] = (uint8_t)next_random(&seed);
    }
}

void verify(const void *data, size_t length, uint64_t seed)
{
    for (size_t i = 0; i < length; i++) {
        if (((const uint8_t *)data)[i] != (uint8_t)next_random(&seed)) {
            fail_msg("wrong byte at %zu of %zu", i, length);
        }
    }
}
