/* The ranks of a modelled job, and what Open MPI would do for their engines. */
#include "model.h"
#include "tests/soft/control.h"

#include <stdlib.h>
#include <sys/resource.h>

#define POLLS_PER_DOZE 64 /* with so many, an engine looks at its clock */
#define DOZE 200000

typedef struct {
    xyz_node_t node;
    xyz_pin_t pin;
} cached_t;

unsigned ranks;
static rank_t all[RANKS_MAX];
static unsigned per_node;
static unsigned ended;
static bool is_over;
static void (*their_program)(rank_t *rank);

static bool lookup(void *context, xyz_name_t name, xyz_address_t *address)
{
    (void)context;
    *address = all[xyz_name_rank(name)].engine->address;
    return true;
}

static void tell(void *context, const xyz_problem_t *problem)
{
    (void)context;
    fprintf(stderr, "model: %s", problem->topic);
    for (size_t i = 0; i < XYZ_PROBLEM_ARGUMENTS && problem->arguments[i] != NULL; i++) {
        fprintf(stderr, ", %s", problem->arguments[i]);
    }
    fprintf(stderr, "\n%s", problem->history != NULL ? problem->history : "");
    _Exit(1);
}

/* A cache that forgets nothing. */
static xyz_pin_t *pin(void *context, xyz_registrar_t *registrar, void *base, size_t length,
                      unsigned access)
{
    xyz_queue_t *pins = &((rank_t *)context)->pins;
    spend(LOOKUP);
    for (xyz_node_t *node = pins->first; node != NULL; node = node->next) {
        xyz_pin_t *found = &((cached_t *)node)->pin;
        if ((access & ~found->access) == 0 &&
            xyz_within((uintptr_t)base, length, (uintptr_t)found->base, found->length)) {
            return found;
        }
    }
    cached_t *made = malloc(sizeof(*made));
    if (registrar->add(registrar, base, length, access, &made->pin) != XYZ_PIN_OK) {
        free(made);
        return NULL;
    }
    xyz_queue_push(pins, &made->node);
    return &made->pin;
}

static void unpin(void *context, xyz_pin_t *pinned)
{
    (void)context, (void)pinned;
}

static unsigned distance(void *context, const char *path)
{
    (void)context, (void)path;
    return 0;
}

void progress(rank_t *rank)
{
    unsigned events = xyz_engine_progress(rank->engine);
    rank->actor->is_coasting = true;
    for (unsigned polls = 0; events == 0 && polls < POLLS_PER_DOZE; polls++) {
        events = xyz_engine_progress(rank->engine);
    }
    rank->actor->is_coasting = false;
    if (events == 0) {
        doze(DOZE);
    }
}

void wait_all(rank_t *rank)
{
    while (rank->unfinished != 0) {
        progress(rank);
    }
}

void pause_for(rank_t *rank, double nanoseconds)
{
    for (double end = now() + nanoseconds; now() < end;) {
        progress(rank);
    }
}

void meet(rank_t *rank)
{
    static volatile unsigned arrivals; /* the others come while this rank dozes */
    catch_up();
    unsigned full = (arrivals++ / ranks + 1) * ranks;
    for (unsigned i = 0; arrivals == full && i < ranks; i++) {
        wake(all[i].actor, 0);
    }
    while (arrivals < full) {
        if (full == ranks) { /* the first meeting, before which nothing is sent */
            doze(1e9);
        } else {
            progress(rank);
        }
    }
}

static void sent(xyz_done_t *done)
{
    XYZ_OWNER(done, request_t, send.done)->rank->unfinished--;
}

static void received(xyz_done_t *done)
{
    XYZ_OWNER(done, request_t, receive.done)->rank->unfinished--;
}

void start_send(rank_t *rank, request_t *request, unsigned to, const void *data, size_t length,
                bool blocks)
{
    spend(CALL);
    request->rank = rank;
    request->send = (xyz_send_t){.done.run = sent,
                                 .envelope = xyz_envelope(0, (int32_t)rank->number, 0),
                                 .buffer = xyz_plain(data, length),
                                 .may_linger = !blocks};
    rank->unfinished++;
    xyz_tagged_send(xyz_peer_require(rank->engine, xyz_name(1, to)), &request->send);
}

void start_receive(rank_t *rank, request_t *request, unsigned from, void *data, size_t length)
{
    spend(CALL);
    request->rank = rank;
    request->receive = (xyz_receive_t){.done.run = received, .buffer = xyz_plain(data, length)};
    rank->unfinished++;
    xyz_tagged_receive(rank->engine, &request->receive, xyz_envelope(0, (int32_t)from, 0));
}

static void *be_a_rank(void *argument)
{
    static const bool threads = false;
    rank_t *rank = argument;
    char node[16];
    xyz_config_t config;
    xyz_config_defaults(&config);
    snprintf(node, sizeof(node), "%u", rank->number / per_node);
    setenv("SOFT_NODE", node, true);
    xyz_host_t host = {.context = rank,
                       .lookup = lookup,
                       .tell = tell,
                       .pin = pin,
                       .unpin = unpin,
                       .distance = distance,
                       .name = xyz_name(1, rank->number),
                       .node_name = node,
                       .node_rank = rank->number % per_node,
                       .node_ranks = per_node,
                       .job_ranks = ranks,
                       .keeps_cpu = true,
                       .threads = &threads};
    rank->engine = xyz_engine_create(&host, &config);
    xyz_tagged_open(rank->engine);
    meet(rank);
    their_program(rank);
    meet(rank);
    is_over = ++ended == ranks;
    return NULL;
}

void run_job(unsigned nodes, unsigned node_ranks, const char *cards, void (*program)(rank_t *rank))
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    wire_open();
    ranks = nodes * node_ranks;
    per_node = node_ranks;
    their_program = program;
    for (unsigned node = 0; node < nodes; node++) {
        soft_set_cards(node, cards);
    }
    for (unsigned i = 0; i < ranks; i++) {
        all[i] = (rank_t){.number = i, .actor = start_actor(be_a_rank, &all[i])};
    }
    run_until(&is_over);
}
