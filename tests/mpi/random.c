/* A seeded random program. All ranks draw the same plan for each round, so each knows every byte
 * that it must get, and in which order. CHECKS_SEED seeds it, and CHECKS_SECONDS prolongs it. */
#include "checks.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define MOST_MESSAGES 32
#define MOST_BITS 20
#define TAGS 3
#define THREADS 3
#define ROUNDS 40 /* of each thread, between two looks at the clock */
#define SLOT (256 * KIB)

enum { STANDARD, SYNCHRONOUS, BUFFERED, PERSISTENT, MODES };
enum { POSTED_FIRST, POSTED_LAST, PROBED, WAYS };

typedef struct {
    int from;
    int to;
    int tag;
    int mode;
    size_t length;
    uint64_t seed;
    bool is_matched;
} message_t;

/* Blocks of bytes with gaps between, or with no gaps, plain memory. */
typedef struct {
    char *memory;
    size_t size;
    size_t block;
    size_t stride;
    bool is_mapped;
    int count;
    MPI_Datatype type;
} buffer_t;

typedef struct {
    MPI_Comm comm;
    MPI_Win window;  /* only one thread has it */
    uint64_t shared; /* dice that all ranks throw alike */
    uint64_t own;
    int64_t added;

    message_t messages[MOST_MESSAGES];
    size_t count;
    size_t block; /* divides every length of the round */
    size_t longest;
    bool any_source;
    bool any_tag;
} player_t;

static buffer_t new_buffer(player_t *player, size_t length)
{
    size_t gap = next_random(&player->own) % 3 == 0 ? 1 + next_random(&player->own) % 9 : 0;
    buffer_t buffer = {.block = player->block,
                       .stride = player->block + gap,
                       .count = (int)(length / player->block),
                       .is_mapped = next_random(&player->own) % 4 == 0};
    MPI_Datatype block;
    buffer.size = (size_t)buffer.count * buffer.stride + 1;
    buffer.memory = buffer.is_mapped ? map_fresh(NULL, buffer.size) : allocate(buffer.size);
    MPI_Type_contiguous((int)buffer.block, MPI_BYTE, &block);
    MPI_Type_create_resized(block, 0, (MPI_Aint)buffer.stride, &buffer.type);
    MPI_Type_commit(&buffer.type);
    MPI_Type_free(&block);
    return buffer;
}

static void free_buffer(buffer_t *buffer)
{
    MPI_Type_free(&buffer->type);
    if (buffer->is_mapped) {
        munmap(buffer->memory, buffer->size);
    } else {
        free(buffer->memory);
    }
}

/* Into zeroed memory of the buffer's size. */
static void lay_out(const buffer_t *buffer, char *memory, const message_t *message)
{
    char *packed = allocate(message->length);
    fill(packed, message->length, message->seed);
    for (size_t i = 0; i < message->length / buffer->block; i++) {
        memcpy(memory + i * buffer->stride, packed + i * buffer->block, buffer->block);
    }
    free(packed);
}

static void draw_plan(player_t *player)
{
    uint64_t *dice = &player->shared;
    player->count = 1 + next_random(dice) % MOST_MESSAGES;
    player->block = 1 + random_size(dice, 9);
    player->any_source = next_random(dice) % 2;
    player->any_tag = next_random(dice) % 2;
    player->longest = 0;
    for (message_t *at = player->messages; at < player->messages + player->count; at++) {
        *at = (message_t){.from = (int)(next_random(dice) % (uint64_t)ranks)};
        at->to = (int)(next_random(dice) % (uint64_t)ranks);
        at->tag = (int)(next_random(dice) % TAGS);
        at->mode = (int)(next_random(dice) % MODES);
        at->length = random_size(dice, at->mode == BUFFERED ? 16 : MOST_BITS) / player->block *
                     player->block;
        at->seed = next_random(dice);
        player->longest = at->length > player->longest ? at->length : player->longest;
    }
}

static void start_send(const player_t *player, const message_t *message, const buffer_t *buffer,
                       MPI_Request *request)
{
    __typeof__(MPI_Isend) *const calls[] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Send_init};
    lay_out(buffer, buffer->memory, message);
    calls[message->mode](buffer->memory, buffer->count, buffer->type, message->to, message->tag,
                         player->comm, request);
    if (message->mode == PERSISTENT) {
        MPI_Start(request);
    }
}

static void start_receive(const player_t *player, const message_t *message, const buffer_t *buffer,
                          bool probes, MPI_Request *request)
{
    int source = player->any_source ? MPI_ANY_SOURCE : message->from;
    int tag = player->any_tag ? MPI_ANY_TAG : message->tag;
    MPI_Message matched;
    if (probes) {
        MPI_Mprobe(source, tag, player->comm, &matched, MPI_STATUS_IGNORE);
        MPI_Imrecv(buffer->memory, buffer->count, buffer->type, &matched, request);
    } else {
        MPI_Irecv(buffer->memory, buffer->count, buffer->type, source, tag, player->comm, request);
    }
}

/* A receive must have got the oldest message of its source that it could match. */
static void check_receive(player_t *player, const buffer_t *buffer, const MPI_Status *status)
{
    message_t *message = player->messages;
    int length;
    while (message->is_matched || message->to != rank || message->from != status->MPI_SOURCE ||
           (!player->any_tag && message->tag != status->MPI_TAG)) {
        EXPECT(++message < player->messages + player->count);
    }
    message->is_matched = true;
    MPI_Get_count(status, MPI_BYTE, &length);
    EXPECT(message->tag == status->MPI_TAG && message->length == (size_t)length);
    char *expected = allocate(buffer->size);
    lay_out(buffer, expected, message);
    EXPECT(memcmp(expected, buffer->memory, buffer->size) == 0);
    free(expected);
}

/* Outside MPI, so that the helper thread takes over at any point. */
static void pause_at_times(player_t *player)
{
    if (next_random(&player->own) % 4 == 0) {
        usleep((unsigned)random_size(&player->own, 13));
    }
}

static void play_messages(player_t *player)
{
    buffer_t buffers[2 * MOST_MESSAGES];
    MPI_Request requests[2 * MOST_MESSAGES];
    MPI_Status statuses[2 * MOST_MESSAGES];
    bool is_receive[2 * MOST_MESSAGES];
    int way = (int)(next_random(&player->own) % WAYS);
    int used = 0;
    draw_plan(player);
    for (int pass = 0; pass < 2; pass++) {
        pause_at_times(player);
        bool receives = (pass == 0) == (way == POSTED_FIRST);
        for (message_t *at = player->messages; at < player->messages + player->count; at++) {
            if ((receives ? at->to : at->from) != rank) {
                continue;
            }
            buffers[used] =
                new_buffer(player, receives && player->any_source ? player->longest : at->length);
            if (receives) {
                start_receive(player, at, &buffers[used], way == PROBED, &requests[used]);
            } else {
                start_send(player, at, &buffers[used], &requests[used]);
            }
            is_receive[used++] = receives;
        }
    }
    pause_at_times(player);
    MPI_Waitall(used, requests, statuses);
    for (int i = 0; i < used; i++) {
        if (is_receive[i]) {
            check_receive(player, &buffers[i], &statuses[i]);
        } else if (requests[i] != MPI_REQUEST_NULL) {
            MPI_Request_free(&requests[i]);
        }
        free_buffer(&buffers[i]);
    }
    MPI_Barrier(player->comm); /* or a wildcard could take a message of the next round */
}

/* A window is a counter, and then a slot for each origin. */
static void play_one_sided(player_t *player)
{
    int target = (int)(next_random(&player->own) % (uint64_t)ranks);
    size_t length = random_size(&player->own, 18);
    size_t place = 8 + (size_t)rank * SLOT + next_random(&player->own) % (SLOT - length);
    uint64_t seed = next_random(&player->own);
    int64_t amount = (int64_t)(seed % 1000);
    int64_t before;
    char *data = allocate(2 * length);
    fill(data, length, seed);
    MPI_Win_lock(MPI_LOCK_SHARED, target, 0, player->window);
    MPI_Put(data, (int)length, MPI_BYTE, target, (MPI_Aint)place, (int)length, MPI_BYTE,
            player->window);
    MPI_Fetch_and_op(&amount, &before, MPI_INT64_T, target, 0, MPI_SUM, player->window);
    MPI_Win_flush(target, player->window);
    MPI_Get(data + length, (int)length, MPI_BYTE, target, (MPI_Aint)place, (int)length, MPI_BYTE,
            player->window);
    MPI_Win_unlock(target, player->window);
    VERIFY(data + length, length, seed);
    player->added += amount;
    free(data);
}

static void *play(void *argument)
{
    player_t *player = argument;
    for (int round = 0; round < ROUNDS; round++) {
        if (player->window != MPI_WIN_NULL) {
            play_one_sided(player);
        }
        play_messages(player);
    }
    return NULL;
}

static void play_together(player_t *players, int count)
{
    pthread_t threads[THREADS];
    for (int i = 1; i < count; i++) {
        EXPECT(pthread_create(&threads[i], NULL, play, &players[i]) == 0);
    }
    play(players);
    for (int i = 1; i < count; i++) {
        pthread_join(threads[i], NULL);
    }
}

static long number_in(const char *variable)
{
    const char *text = getenv(variable);
    return text != NULL ? strtol(text, NULL, 10) : 0;
}

/* Over a long run, the second half may need a tenth more memory than the first, and no more. */
static void play_for(double seconds, player_t *players, int count)
{
    struct rusage usage;
    long peaks[2] = {0, 0};
    long rounds = 0;
    for (double start = MPI_Wtime(), spent = -1; spent < seconds; rounds += (long)ROUNDS * count) {
        play_together(players, count);
        getrusage(RUSAGE_SELF, &usage);
        spent = MPI_Wtime() - start;
        MPI_Bcast(&spent, 1, MPI_DOUBLE, 0, WORLD);
        peaks[spent > seconds / 2] = usage.ru_maxrss;
    }
    if (seconds != 0) {
        printf("passed %ld rounds on rank %d; peak KiB by half: %ld, %ld\n", rounds, rank, peaks[0],
               peaks[1]);
        EXPECT(peaks[1] <= peaks[0] + peaks[0] / 10);
    }
}

CHECK_ON_REQUEST(a_random_program_gets_every_byte_in_order)
{
    static player_t players[THREADS];
    int count = getenv("CHECKS_THREADS") != NULL ? THREADS : 1;
    int room = (int)(32 * MIB);
    char *attached = allocate((size_t)room);
    int64_t *memory = allocate(8 + (size_t)ranks * SLOT);
    MPI_Buffer_attach(attached, room);
    for (int i = 0; i < count; i++) {
        uint64_t seed = (uint64_t)(number_in("CHECKS_SEED") * THREADS + i) << 48;
        players[i] = (player_t){
            .window = MPI_WIN_NULL, .shared = seed, .own = seed + ((uint64_t)(rank + 1) << 40)};
        MPI_Comm_dup(WORLD, &players[i].comm);
    }
    MPI_Win_create(memory, (MPI_Aint)(8 + (size_t)ranks * SLOT), 1, MPI_INFO_NULL, WORLD,
                   &players->window);
    play_for((double)number_in("CHECKS_SECONDS"), players, count);
    MPI_Win_free(&players->window);

    int64_t unaccounted = players->added - *memory;
    MPI_Allreduce(MPI_IN_PLACE, &unaccounted, 1, MPI_INT64_T, MPI_SUM, WORLD);
    EXPECT(unaccounted == 0);
    for (int i = 0; i < count; i++) {
        MPI_Comm_free(&players[i].comm);
    }
    MPI_Buffer_detach(&attached, &room);
    free(attached);
    free(memory);
}
