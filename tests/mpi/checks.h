/* MPI programs that check every byte. `checks NAME...` runs the named ones on all ranks, and rank 0
 * prints "passed NAME" after each. A name may also be a file's group, which runs its usual checks.
 */
#ifndef CHECKS_H
#define CHECKS_H

#include <mpi.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define WORLD MPI_COMM_WORLD

extern int rank;
extern int ranks;
extern int next; /* in a ring */
extern int previous;
extern int partner; /* half the job away; in an odd job the last rank is its own */
extern bool leads;  /* the lower rank of its pair */
extern int repeats; /* from CHECKS_REPEATS: how hard the seeded checks try */
extern char *program;

void register_check(const char *group, const char *name, void (*run)(void));

/* A check of the file's GROUP, or one that runs only when it is named. */
#define CHECK_IN(group, name) \
    static void name(void); \
    __attribute__((constructor)) static void register_##name(void) \
    { \
        register_check(group, #name, name); \
    } \
    static void name(void)
#define CHECK(name) CHECK_IN(GROUP, name)
#define CHECK_ON_REQUEST(name) CHECK_IN("", name)

__attribute__((noreturn)) void fail(const char *file, int line, const char *what, size_t detail);
#define EXPECT(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition, 0))

/* The same seed gives the same bytes, and no two seeds or places agree for long. */
uint8_t pattern_byte(uint64_t seed, size_t offset);
void fill(void *data, size_t length, uint64_t seed);
void verify_at(const char *file, int line, const void *data, size_t length, uint64_t seed);
#define VERIFY(data, length, seed) verify_at(__FILE__, __LINE__, data, length, seed)

uint64_t next_random(uint64_t *state);
size_t random_size(uint64_t *state, unsigned max_bits); /* even over the orders of magnitude */

/* Draws a committed datatype of that element, whose elements do not overlap and lie within its
 * extent from 0 on. */
MPI_Datatype draw_type(uint64_t *state, MPI_Datatype element);

long setting(const char *variable); /* a number from the environment */

void *allocate(size_t length); /* zeroed */
void *map_fresh(void *at, size_t length);

/* Sends to the partner and receives from it, and checks what came and that nothing more did. */
void exchange_from(const void *out, size_t length, uint64_t seed);
void exchange(size_t length, uint64_t seed);

int receive_int(int source, int tag, MPI_Comm comm);
void send_int(int value, int dest, int tag, MPI_Comm comm);

/* Of 4 MiB, for buffered sends. */
void attach_buffer(void);
void detach_buffer(void);

/* Signals between ranks of one node that do not enter MPI. */
void raise_flag(const char *name, int owner);
void await_flag(const char *name, int owner); /* and lowers it */
void await_shared_flag(const char *name, int owner);

/* Run around MPI_Init; see faults.c. */
void faults_before_init(void);
void faults_after_init(void);

/* What a spawned copy of this program does instead of checks. */
void be_a_child(MPI_Comm parent, const char *role);
void die_in_a_send(MPI_Comm parent);

#endif
