#include "world.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    xyz_node_t node;
    xyz_pin_t pin;
    xyz_registrar_t *registrar;
} world_pin_t;

world_t world;

static bool lookup(void *context, xyz_name_t name, xyz_address_t *address)
{
    (void)context;
    bool known = xyz_name_rank(name) < world.count;
    if (known) {
        *address = world.addresses[xyz_name_rank(name)];
    }
    return known;
}

static void tell(void *context, const xyz_problem_t *problem)
{
    (void)context;
    if (problem->severity == XYZ_WARNING) {
        world.warnings++;
        return;
    }
    size_t used = (size_t)snprintf(world.failure, sizeof(world.failure), "%s", problem->topic);
    for (size_t i = 0;
         i < XYZ_PROBLEM_ARGUMENTS && problem->arguments[i] != NULL && used < sizeof(world.failure);
         i++) {
        used += (size_t)snprintf(world.failure + used, sizeof(world.failure) - used, "|%s",
                                 problem->arguments[i]);
    }
    snprintf(world.history, sizeof(world.history), "%s",
             problem->history != NULL ? problem->history : "");
    if (problem->severity == XYZ_PEER_LOST && world.survives_peers) {
        return;
    }
    if (world.catcher != NULL) {
        longjmp(*world.catcher, 1);
    }
    fail_msg("%s\n%s", world.failure, world.history);
}

static void log_line(void *context, const char *line)
{
    (void)context;
    size_t used = strlen(world.log);
    snprintf(world.log + used, sizeof(world.log) - used, "%s\n", line);
}

void world_configure(xyz_config_t *config, const char *settings)
{
    char copy[512];
    snprintf(copy, sizeof(copy), "%s", settings != NULL ? settings : "");
    xyz_config_defaults(config);
    for (char *rest = copy[0] != '\0' ? copy : NULL; rest != NULL;) {
        char *value = strsep(&rest, ";");
        const char *name = strsep(&value, " ");
        const xyz_parameter_t *parameter = xyz_parameters;
        while (strcmp(parameter->name, name) != 0) {
            assert_true(++parameter < xyz_parameters + XYZ_PARAMETERS);
        }
        assert_true(xyz_config_set(config, parameter, value));
    }
}

static xyz_pin_t *pin(void *context, xyz_registrar_t *registrar, void *base, size_t length,
                      unsigned access)
{
    world_pin_t *made = malloc(sizeof(*made));
    made->registrar = registrar;
    xyz_pin_status_t status = registrar->add(registrar, base, length, access, &made->pin);
    if (status != XYZ_PIN_OK) {
        world.full_pins += status == XYZ_PIN_FULL;
        free(made);
        return NULL;
    }
    xyz_queue_push_front(context, &made->node);
    return &made->pin;
}

static void unpin(void *context, xyz_pin_t *pin)
{
    world_pin_t *made = XYZ_OWNER(pin, world_pin_t, pin);
    xyz_queue_remove(context, &made->node);
    made->registrar->remove(made->registrar, pin);
    free(made);
}

static void unpin_all(void *context)
{
    for (const xyz_queue_t *pins = context; pins->first != NULL;) {
        unpin(context, &((world_pin_t *)pins->first)->pin);
    }
}

static unsigned distance(void *context, const char *device_path)
{
    return world.distance != NULL ? world.distance(context, device_path) : 0;
}

void world_start(unsigned rank, const char *node_name, const char *settings)
{
    static xyz_queue_t pins[WORLD_MAX];
    xyz_config_t config;
    world_configure(&config, settings);
    xyz_host_t host = {.context = &pins[rank],
                       .lookup = lookup,
                       .tell = tell,
                       .log = log_line,
                       .pin = pin,
                       .unpin = unpin,
                       .unpin_all = unpin_all,
                       .distance = distance,
                       .name = xyz_name(1 + world.is_spawned[rank], rank),
                       .node_name = node_name,
                       .node_rank = world.spreads ? rank : 0,
                       .node_ranks = world.node_ranks,
                       .job_ranks = world.job_ranks,
                       .job_folder = world.folder,
                       .keeps_cpu = true,
                       .threads = &world.has_threads};
    world.engines[rank] = xyz_engine_create(&host, &config);
    world.addresses[rank] = world.engines[rank]->address;
    world.count = (unsigned)xyz_max(world.count, rank + 1);
    xyz_tagged_open(world.engines[rank]);
}

void world_open(unsigned count, const char *settings)
{
    world.node_ranks = count;
    for (unsigned rank = 0; rank < count; rank++) {
        world_start(rank, "here", settings);
    }
}

void world_kill(unsigned rank)
{
    if (world.engines[rank] != NULL) {
        xyz_engine_destroy(world.engines[rank]);
        world.engines[rank] = NULL;
    }
}

int world_close(void **unused)
{
    (void)unused;
    for (; world.count != 0; world.count--) {
        world_kill(world.count - 1);
    }
    world.survives_peers = false;
    world.log[0] = '\0';
    return 0;
}

void world_progress(void)
{
    for (unsigned i = 0; i < world.count; i++) {
        if (world.engines[i] != NULL && !world.is_computing[i]) {
            xyz_engine_progress(world.engines[i]);
            xyz_engine_idle(world.engines[i]);
        }
    }
}

xyz_peer_t *world_peer(unsigned from, unsigned to)
{
    return xyz_peer_get(world.engines[from], xyz_name(1 + world.is_spawned[to], to));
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
