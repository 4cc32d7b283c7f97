/* Virtual time, and the calls of the C library by which an engine would notice this machine. */
#include "model.h"
#include "tests/soft/soft.h"

#include <math.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/syscall.h>

#define STACK (512 * XYZ_KIB)
#define START 1e9 /* engines take a time of 0 for none */
#define LONGEST_RUN 1e10

typedef struct {
    double time;
    uint64_t order;
    void (*happen)(void *object, uint64_t stamp);
    void *object;
    uint64_t stamp;
} event_t;

actor_t *current;
static ucontext_t scheduler;
static double event_time = START;
static event_t *heap;
static size_t event_count;
static uint64_t events_ever;

double now(void)
{
    return current != NULL ? current->clock : event_time;
}

static bool is_before(const event_t *a, const event_t *b)
{
    return a->time != b->time ? a->time < b->time : a->order < b->order;
}

void at(double time, void (*happen)(void *object, uint64_t stamp), void *object, uint64_t stamp)
{
    static size_t room;
    if (event_count == room && (heap = realloc(heap, (room += 65536) * sizeof(*heap))) == NULL) {
        abort();
    }
    event_t event = {time, ++events_ever, happen, object, stamp};
    size_t place = event_count++;
    for (; place != 0 && is_before(&event, &heap[(place - 1) / 2]); place = (place - 1) / 2) {
        heap[place] = heap[(place - 1) / 2];
    }
    heap[place] = event;
}

static event_t take_earliest(void)
{
    event_t earliest = heap[0];
    event_t last = heap[--event_count];
    size_t place = 0;
    for (size_t child; (child = 2 * place + 1) < event_count; place = child) {
        child += child + 1 < event_count && is_before(&heap[child + 1], &heap[child]);
        if (!is_before(&heap[child], &last)) {
            break;
        }
        heap[place] = heap[child];
    }
    heap[place] = last;
    return earliest;
}

void run_until(const bool *is_over)
{
    while (!*is_over) {
        if (event_count == 0 || event_time > START + LONGEST_RUN) {
            misuse("the modelled job has not ended after 10 s");
        }
        event_t event = take_earliest();
        event_time = event.time;
        event.happen(event.object, event.stamp);
    }
}

static void resume(void *object, uint64_t alarm)
{
    actor_t *actor = object;
    if (alarm == actor->alarm) {
        actor->clock = fmax(actor->clock, event_time);
        actor->is_dozing = false;
        current = actor;
        swapcontext(&scheduler, &actor->context);
        current = NULL;
    }
}

static void suspend_until(double time)
{
    if (time < INFINITY) {
        at(time, resume, current, ++current->alarm);
    }
    swapcontext(&current->context, &scheduler);
}

static void enter(void)
{
    current->run(current->argument);
}

actor_t *start_actor(void *(*run)(void *), void *argument)
{
    actor_t *actor = malloc(sizeof(*actor) + STACK);
    *actor = (actor_t){.clock = now(), .run = run, .argument = argument};
    getcontext(&actor->context);
    actor->context.uc_stack = (stack_t){.ss_sp = actor + 1, .ss_size = STACK};
    actor->context.uc_link = &scheduler;
    makecontext(&actor->context, enter, 0);
    at(actor->clock, resume, actor, 0);
    return actor;
}

void spend(double nanoseconds)
{
    if (current != NULL) {
        current->clock += nanoseconds;
    }
}

void catch_up(void)
{
    if (event_count != 0 && heap[0].time <= current->clock) {
        suspend_until(current->clock);
    }
}

void doze(double longest)
{
    if (!current->is_woken) {
        current->is_dozing = true;
        suspend_until(current->clock + longest);
    }
    current->is_woken = false;
}

void wake(actor_t *actor, double delay)
{
    if (actor != NULL && !actor->is_woken) {
        actor->is_woken = true;
        if (actor->is_dozing) {
            at(fmax(now() + delay, actor->clock), resume, actor, ++actor->alarm);
        }
    }
}

int clock_gettime(clockid_t clock, struct timespec *time)
{
    (void)clock;
    spend(is_locked ? 0 : CLOCK);
    *time = (struct timespec){(time_t)(now() / 1e9), (long)fmod(now(), 1e9)};
    return 0;
}

int usleep(useconds_t microseconds)
{
    suspend_until(now() + 1000.0 * microseconds);
    return 0;
}

ssize_t getrandom(void *buffer, size_t length, unsigned flags)
{
    static uint64_t state;
    (void)flags;
    for (size_t i = 0; i < length; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        ((uint8_t *)buffer)[i] = (uint8_t)(state >> 56);
    }
    return (ssize_t)length;
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                   void *argument)
{
    (void)attributes;
    *thread = pthread_self();
    current->partner = start_actor(run, argument);
    current->partner->partner = current;
    return 0;
}

/* The service thread's, which may have left its rank a notice. */
int poll(struct pollfd *sources, nfds_t count, int timeout)
{
    wake(current->partner, 0);
    for (;; doze(INFINITY)) {
        int ready = (int)syscall(SYS_ppoll, sources, count, &(struct timespec){0}, NULL, 0);
        if (ready != 0 || timeout == 0) {
            return ready;
        }
    }
}

int eventfd_write(int fd, eventfd_t value)
{
    wake(current->partner, WAKE);
    return write(fd, &value, sizeof(value)) == sizeof(value) ? 0 : -1;
}

/* The linker sends every call of memcpy here. What the device copies stands for the card's DMA. */
void *copy_bytes(void *to, const void *from, size_t length) __asm__("__real_memcpy");
void *copy_and_charge(void *to, const void *from, size_t length) __asm__("__wrap_memcpy");

void *copy_and_charge(void *to, const void *from, size_t length)
{
    spend(is_locked ? 0 : (double)length / COPY_RATE);
    return copy_bytes(to, from, length);
}

/* A node has 512 GiB, whatever this machine has. */
long read_limit(int name) __asm__("__real_sysconf");
long read_modelled_limit(int name) __asm__("__wrap_sysconf");

long read_modelled_limit(int name)
{
    return name == _SC_PHYS_PAGES ? (512L << 30) / getpagesize() : read_limit(name);
}
