/* Many engines in one process, with no MPI, and what the unit tests share. */
#ifndef WORLD_H
#define WORLD_H

#include "engine/xyz.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define WORLD_MAX 129

typedef struct {
    xyz_engine_t *engines[WORLD_MAX];
    xyz_address_t addresses[WORLD_MAX];
    bool is_computing[WORLD_MAX];   /* world_progress leaves it out */
    unsigned is_spawned[WORLD_MAX]; /* not 0: it is of another job, of that number */
    unsigned count;
    bool has_threads;
    bool spreads; /* ranks over ports */
    unsigned node_ranks;
    unsigned job_ranks;
    const char *folder;
    jmp_buf *catcher;    /* where a failure goes, if one is expected */
    bool survives_peers; /* the loss of a peer is noted in `failure`, and is no failure */
    char failure[512];
    char history[2048];
    char log[8192]; /* its first lines */
    unsigned warnings;
    unsigned full_pins; /* for which a cache would have evicted */
    unsigned (*distance)(void *context, const char *device_path); /* or NULL */
} world_t;

extern world_t world;

/* `settings` is NULL, or like "transports shm;eager_limit 1k". */
void world_configure(xyz_config_t *config, const char *settings);
void world_open(unsigned count, const char *settings);
void world_start(unsigned rank, const char *node_name, const char *settings);
void world_kill(unsigned rank); /* it says no goodbye */
int world_close(void **unused);
void world_progress(void);
xyz_peer_t *world_peer(unsigned from, unsigned to);

uint64_t next_random(uint64_t *state);
void fill(void *data, size_t length, uint64_t seed);
void verify(const void *data, size_t length, uint64_t seed);

/* The statement must end the job, with those words among the topic and its arguments. */
#define ASSERT_FAILS(statement, words) \
    do { \
        jmp_buf catcher; \
        world.catcher = &catcher; \
        if (setjmp(catcher) == 0) { \
            statement; \
            fail_msg("went through: %s", words); \
        } \
        world.catcher = NULL; \
        if (strstr(world.failure, words) == NULL) { \
            fail_msg("%s", world.failure); \
        } \
    } while (0)

#endif
