/* The timed model: real engines on the software device, in virtual time. Every thread of theirs is
 * a coroutine with a clock of its own, so a run repeats exactly. docs/performance.md says more. */
#ifndef MODEL_H
#define MODEL_H

#include "assumptions.h"
#include "engine/xyz.h"

#include <ucontext.h>

#define RANKS_MAX 512

typedef struct actor {
    ucontext_t context;
    double clock; /* in nanoseconds, as are all times */
    void *(*run)(void *argument);
    void *argument;
    uint64_t alarm; /* only the event of that number resumes it */
    bool is_dozing;
    bool is_woken;         /* since it last dozed */
    bool is_coasting;      /* its polls stand for those of the time that it has dozed */
    struct actor *partner; /* of a rank, its service thread; and the other way round */
} actor_t;

/* time.c */
extern actor_t *current; /* NULL while the cards run */
double now(void);
void at(double time, void (*happen)(void *object, uint64_t stamp), void *object, uint64_t stamp);
actor_t *start_actor(void *(*run)(void *), void *argument);
void spend(double nanoseconds);
void catch_up(void); /* lets all that is earlier than the actor's clock happen */
void doze(double longest);
void wake(actor_t *actor, double delay);
void run_until(const bool *is_over);

/* wire.c */
void wire_open(void);

/* ranks.c: as much of MPI as the experiments need. */
typedef struct {
    xyz_send_t send;
    xyz_receive_t receive;
    struct rank *rank;
} request_t;

typedef struct rank {
    unsigned number;
    unsigned unfinished;
    xyz_engine_t *engine;
    actor_t *actor;
    xyz_queue_t pins;
} rank_t;

extern unsigned ranks;
void run_job(unsigned nodes, unsigned node_ranks, const char *cards, void (*program)(rank_t *rank));
void start_send(rank_t *rank, request_t *request, unsigned to, const void *data, size_t length,
                bool blocks);
void start_receive(rank_t *rank, request_t *request, unsigned from, void *data, size_t length);
void progress(rank_t *rank); /* dozes for a while if there is nothing to do */
void wait_all(rank_t *rank);
void pause_for(rank_t *rank, double nanoseconds); /* in MPI */
void meet(rank_t *rank);                          /* a barrier that sends nothing */

#endif
