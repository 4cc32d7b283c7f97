/* The mover on a node: cross-memory attach, with both ranks copying.
 *
 * The origin cuts a transfer into chunks, opens a job in its segment and asks the peer to help. It
 * claims chunks from the front and the owner from the back, so the origin finishes alone if the
 * peer is computing. A claim is never taken back: the transfer ends only when the owner is done
 * with each chunk that it claimed, or a late write could land after the receive returned. */
#include "engine/base/memcheck.h"
#include "engine/base/system.h"
#include "engine/core/copy.h"
#include "engine/transport/shm/state.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/uio.h>

#define SHARE_FROM (32 * XYZ_KIB)
#define CHUNK_MAX (512 * XYZ_KIB)
#define EXCHANGE_CHUNK_MAX (2 * XYZ_MIB)
#define CHUNK_ALIGNMENT (4 * XYZ_KIB)

/* A job's `claims` word. The unclaimed chunks are those from `front` up to `back`. */
typedef union {
    uint64_t word;
    struct {
        uint32_t generation; /* keeps a late owner out of the job's next transfer */
        uint16_t front;
        uint16_t back;
    };
} claims_t;

typedef struct {
    xyz_id_t region; /* the owner's memory */
    uint64_t offset;
    uint64_t length;
    uint64_t address; /* the origin's memory */
    uint64_t chunk;
    uint32_t generation;
    uint16_t job;
    uint16_t is_put;
} help_t;
XYZ_WIRE_SIZE(help_t, 48);

typedef struct {
    xyz_node_t node;
    xyz_peer_t *peer;
    help_t help;
} request_t;

/* A call may move less than it was asked to. */
static bool copy_with(pid_t pid, bool write, void *local, uint64_t remote, size_t length)
{
    for (size_t done = 0; done < length;) {
        struct iovec here = {(char *)local + done, length - done};
        struct iovec there = {(void *)(uintptr_t)(remote + done), length - done};
        ssize_t moved = (write ? process_vm_writev : process_vm_readv)(pid, &here, 1, &there, 1, 0);
        if (moved <= 0) {
            return false;
        }
        done += (size_t)moved;
    }
    return true;
}

static bool allowed(xyz_shm_peer_t *state, bool write)
{
    if (XYZ_UNLIKELY(!state->probed)) {
        /* In another PID namespace the number may be some other process, even this one. */
        const xyz_shm_address_t *address = &state->address;
        uint64_t secret = 0;
        state->probed = true;
        state->can_read = state->can_write =
            state->peer->engine->config.single_copy && state->segment != NULL &&
            copy_with(address->pid, false, &secret, address->secret_address, sizeof(secret)) &&
            secret == address->secret;
    }
    return write ? state->can_write : state->can_read;
}

static bool copy(xyz_shm_peer_t *state, bool write, void *local, uint64_t remote, size_t length)
{
    xyz_shm_set_copying(xyz_shm_of(state->peer), true);
    bool is_copied = copy_with(state->address.pid, write, local, remote, length);
    xyz_shm_set_copying(xyz_shm_of(state->peer), false);
    state->other_traffic++;
    if (is_copied) {
        state->peer->engine->counters.cma_bytes += length;
        return true;
    }
    if (errno != EFAULT) { /* which is about this buffer, device memory say, and not the peer */
        *(write ? &state->can_write : &state->can_read) = false;
    }
    return false;
}

static bool copy_part(xyz_transfer_t *transfer, size_t offset, size_t length)
{
    return copy(xyz_shm_state(transfer->peer), transfer->is_put, transfer->local.base + offset,
                transfer->remote.base + transfer->offset + offset, length);
}

static bool claim(xyz_cma_job_t *job, uint32_t generation, bool from_back, size_t *index)
{
    claims_t seen = {.word = atomic_load(&job->claims)};
    claims_t next;
    do {
        if (seen.generation != generation || seen.front == seen.back) {
            return false;
        }
        next = seen;
        *index = from_back ? --next.back : next.front++;
    } while (!atomic_compare_exchange_weak(&job->claims, &seen.word, next.word));
    return true;
}

/* A peer that has our own message to fetch cannot help, and each further call costs microseconds.
 */
static size_t chunk_size(const xyz_transfer_t *transfer)
{
    size_t length = transfer->length;
    size_t chunk = transfer->peer->open_regions != 0 ? xyz_min(length, EXCHANGE_CHUNK_MAX)
                                                     : xyz_min((length + 1) / 2, CHUNK_MAX);
    chunk = xyz_max(chunk, length / UINT16_MAX + 1);
    return xyz_round_up(chunk, CHUNK_ALIGNMENT);
}

static void begin(xyz_shm_t *shm, xyz_cma_work_t *work, xyz_transfer_t *transfer, bool ask_for_help)
{
    size_t index = (size_t)(work - shm->cma.work);
    xyz_cma_job_t *job = &shm->segment->jobs[index];

    work->transfer = transfer;
    work->chunk = chunk_size(transfer);
    work->chunks = (uint32_t)xyz_divide_up(transfer->length, work->chunk);
    work->generation++;
    work->failed = false;
    atomic_store_explicit(&job->helped, 0, memory_order_relaxed);
    atomic_store_explicit(&job->help_failed, false, memory_order_relaxed);
    claims_t claims = {.generation = work->generation, .back = (uint16_t)work->chunks};
    atomic_store_explicit(&job->claims, claims.word, memory_order_release);
    xyz_queue_push(&shm->cma.running, &work->node);
    xyz_helper_arm(shm->part.engine);

    /* A put's data is fresh in our cache, from which a far peer would fetch it slowly. */
    ask_for_help &= !(transfer->is_one_sided && transfer->is_put);
    if (ask_for_help && work->chunks > 1 && !shm->part.engine->host.crowded) {
        help_t help = {.region = transfer->remote.id,
                       .offset = transfer->offset,
                       .length = transfer->length,
                       .address = (uintptr_t)transfer->local.base,
                       .chunk = work->chunk,
                       .generation = work->generation,
                       .job = (uint16_t)index,
                       .is_put = transfer->is_put};
        xyz_message_t message = {
            .kind = XYZ_KIND_CMA_HELP, .head = &help, .head_length = sizeof(help)};
        xyz_lane_try(transfer->peer, &message);
    }
}

static xyz_race_t *race_for(const xyz_transfer_t *transfer)
{
    size_t size = (size_t)(63 - __builtin_clzl(transfer->length / SHARE_FROM)) / 2;
    return &xyz_shm_state(transfer->peer)
                ->races[transfer->is_one_sided][xyz_min(size, XYZ_RACES - 1)];
}

/* Copying needs the owner, or its helper, to have a CPU. */
static bool leaves_to_copying(xyz_transfer_t *transfer)
{
    const xyz_engine_t *engine = transfer->peer->engine;
    if (engine->config.always_single_copy || engine->host.crowded || engine->is_serving ||
        !xyz_shm_state(transfer->peer)->has_helper) {
        return false;
    }
    xyz_race_t *race = race_for(transfer);
    size_t pool = xyz_shm_of(transfer->peer)->segment->payload_units * XYZ_PAYLOAD_UNIT;
    race->has_low_aftercost = transfer->is_one_sided || transfer->length > pool;
    if (transfer->peer->open_regions != 0 && !transfer->is_one_sided) {
        return xyz_race_choose_in_exchange(race);
    }
    transfer->is_copied = xyz_race_choose(race, &transfer->is_counted);
    transfer->started = xyz_nanoseconds();
    return transfer->is_copied;
}

/* Transfers that overlap are each given the time since the one before has ended. */
static void timed(xyz_transfer_t *transfer)
{
    xyz_shm_peer_t *state = xyz_shm_state(transfer->peer);
    uint64_t now = xyz_nanoseconds();
    bool is_alone = transfer->started > state->last_transfer_end;
    if (transfer->is_counted && (is_alone || transfer->is_copied == state->was_copied)) {
        xyz_race_note(race_for(transfer), transfer->is_copied,
                      now - xyz_max(transfer->started, state->last_transfer_end), transfer->length);
    }
    state->last_transfer_end = now;
    state->was_copied = transfer->is_copied;
}

static bool start(xyz_transfer_t *transfer)
{
    xyz_shm_t *shm = xyz_shm_of(transfer->peer);
    if (!allowed(xyz_shm_state(transfer->peer), transfer->is_put)) {
        return false;
    }
    if (transfer->length < SHARE_FROM) {
        bool copied = copy_part(transfer, 0, transfer->length);
        if (copied) {
            xyz_transfer_finish(transfer, XYZ_OK);
        }
        return copied;
    }
    if (leaves_to_copying(transfer)) {
        return false;
    }
    for (size_t i = 0; i < XYZ_CMA_JOBS; i++) {
        if (shm->cma.work[i].transfer == NULL) {
            begin(shm, &shm->cma.work[i], transfer, true);
            return true;
        }
    }
    xyz_queue_push(&shm->cma.waiting, &transfer->waiter.node);
    return true;
}

const xyz_mover_t xyz_cma_mover = {
    .start = start, .timed = timed, .longest_fragment = 32 * XYZ_KIB, .is_on_node = true};

static xyz_cma_job_t *job_of(xyz_shm_t *shm, const xyz_cma_work_t *work)
{
    return &shm->segment->jobs[work - shm->cma.work];
}

static bool copy_own_chunk(xyz_shm_t *shm)
{
    for (xyz_node_t *node = shm->cma.running.first; node != NULL; node = node->next) {
        xyz_cma_work_t *work = XYZ_OWNER(node, xyz_cma_work_t, node);
        size_t index;
        if (claim(job_of(shm, work), work->generation, false, &index)) {
            size_t offset = index * work->chunk;
            work->failed =
                work->failed || !copy_part(work->transfer, offset,
                                           xyz_min(work->chunk, work->transfer->length - offset));
            return true;
        }
    }
    return false;
}

static bool help_with_chunk(const request_t *request)
{
    const help_t *help = &request->help;
    xyz_shm_peer_t *state = xyz_shm_state(request->peer);
    xyz_cma_job_t *job = &state->segment->jobs[help->job];
    size_t index;
    if (request->peer->has_ended || !allowed(state, !help->is_put) ||
        !claim(job, help->generation, true, &index)) {
        return false;
    }
    /* Only now is the transfer, and so the region, known to be still open. */
    size_t offset = xyz_min(index * help->chunk, help->length);
    const xyz_region_t *region =
        xyz_region_check(request->peer, help->region, help->offset, help->length,
                         help->is_put ? XYZ_ACCESS_REMOTE_WRITE : XYZ_ACCESS_REMOTE_READ);
    bool copied = copy(state, !help->is_put, region->buffer.base + help->offset + offset,
                       help->address + offset, xyz_min(help->chunk, help->length - offset));
    if (!copied) {
        atomic_store(&job->help_failed, true);
    }
    atomic_fetch_add(&job->helped, 1);
    return true;
}

static bool copy_peers_chunk(xyz_shm_t *shm)
{
    xyz_queue_t *requests = &shm->cma.requests;
    while (requests->first != NULL) {
        if (help_with_chunk(XYZ_OWNER(requests->first, request_t, node))) {
            return true;
        }
        free(xyz_queue_pop(requests));
    }
    return false;
}

static void finish(xyz_shm_t *shm, xyz_cma_work_t *work)
{
    xyz_transfer_t *transfer = work->transfer;
    bool failed = work->failed || transfer->peer->has_ended;
    if (!failed && atomic_load(&job_of(shm, work)->help_failed)) {
        begin(shm, work, transfer, false);
        return;
    }
    work->transfer = NULL;
    if (shm->cma.waiting.first != NULL) {
        begin(shm, work, XYZ_OWNER(xyz_queue_pop(&shm->cma.waiting), xyz_transfer_t, waiter.node),
              true);
    }
    if (failed) {
        xyz_copy_start(transfer, 0);
    } else {
        xyz_transfer_finish(transfer, XYZ_OK);
    }
}

/* Copies at most one chunk, so that messages and other threads get their turn. */
unsigned xyz_cma_poll(xyz_shm_t *shm)
{
    unsigned events = copy_own_chunk(shm) || copy_peers_chunk(shm);
    xyz_queue_t running = xyz_queue_take(&shm->cma.running);
    xyz_queue_t finished = {0};
    while (running.first != NULL) {
        xyz_cma_work_t *work = XYZ_OWNER(xyz_queue_pop(&running), xyz_cma_work_t, node);
        xyz_cma_job_t *job = job_of(shm, work);
        claims_t claims = {.word = atomic_load(&job->claims)};
        bool settled = work->transfer->peer->has_ended ||
                       (claims.front == claims.back &&
                        atomic_load(&job->helped) == work->chunks - claims.back);
        xyz_queue_push(settled ? &finished : &shm->cma.running, &work->node);
    }
    for (; finished.first != NULL; events++) {
        finish(shm, XYZ_OWNER(xyz_queue_pop(&finished), xyz_cma_work_t, node));
    }
    return events;
}

void xyz_cma_on_help(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    request_t request = {.peer = peer};
    xyz_message_head(peer, &request.help, sizeof(request.help), data, length);
    if (request.help.job >= XYZ_CMA_JOBS) {
        xyz_peer_fail_packet(peer, "the number of a copy that does not exist");
    }
    /* memcheck would blame the call for padding in the message. A rank that computes keeps its CPU.
     */
    if (!peer->engine->host.crowded && !peer->engine->is_serving && !xyz_memcheck_is_on() &&
        allowed(xyz_shm_peer(peer), !request.help.is_put)) {
        request_t *kept = xyz_alloc(peer->engine, sizeof(*kept));
        *kept = request;
        xyz_queue_push(&xyz_shm_of(peer)->cma.requests, &kept->node);
    }
}

void xyz_cma_open(xyz_shm_t *shm)
{
    if (shm->part.engine->config.single_copy) {
        /* Yama admits only ancestors by default; this admits the user's other processes. */
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    }
}

void xyz_cma_close(xyz_shm_t *shm)
{
    while (shm->cma.requests.first != NULL) {
        free(xyz_queue_pop(&shm->cma.requests));
    }
}
