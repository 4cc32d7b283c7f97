/* Engines on simulated nodes of the software device, in one process and with no MPI.
 * `fabric_test [WORD]` runs the tests that have WORD in their name. */
#ifndef CLUSTER_H
#define CLUSTER_H

#include "tests/soft/control.h"
#include "tests/unit/world.h"

void register_test(const char *name, void (*run)(void **));

#define TEST(name) \
    static void name(void **unused); \
    __attribute__((constructor)) static void register_##name(void) \
    { \
        register_test(#name, name); \
    } \
    static void name(__attribute__((unused)) void **unused)

/* `nodes` has a digit for each rank. Node 0 gets `first_cards`, and the others `cards`. */
void cluster_open(const char *nodes, const char *first_cards, const char *cards,
                  const char *settings);
void cluster_start(unsigned rank, unsigned node, const char *settings);
void cluster_end_job(void);         /* unlike cluster_close, leaves the faults on */
void cluster_forget_messages(void); /* all have arrived */
int cluster_close(void **unused);

/* Starts a message and posts its receive. It must arrive whole, and in the order of posting. */
void post_message(unsigned from, unsigned to, size_t length);
unsigned messages_pending(unsigned to);
extern unsigned failures; /* sends and receives that ended with their peer */

/* Each makes progress on all engines, and fails the test if that goes on for a minute. */
void step(void);
void settle(void);
void settle_sends(void);                  /* whose last packets may still be lost */
void exchange_on_any_lane(size_t length); /* between ranks 0 and 1 */
void exchange(size_t length); /* and gives their connection time to replace the first datagrams */
void pass_time(unsigned milliseconds);
void finalize(unsigned rank);

/* For the engines, which this thread drives; the device and the service threads go on. */
void stop_clock(bool stops);

/* Until stop_clock(false), a hundred steps make a tick at most, however slow this machine is. */
void pace_clock(void);

/* From FABRIC_SEED and FABRIC_RUNS. */
uint64_t first_seed(void);
uint64_t seed_count(void);

static inline const xyz_counters_t *counters(unsigned rank)
{
    return &world.engines[rank]->counters;
}

#endif
