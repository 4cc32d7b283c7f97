/* One-sided calls that are drawn from a seed, held against a plain model. Each origin has a slot of
 * its own in each window, and keeps a copy of it, on which it does the same with MPI_Pack,
 * MPI_Reduce_local and MPI_Unpack. */
#include "window.h"

#define GROUP "epochs"
#define SLOT (600 * KIB)
#define ACCESSES 3 /* in an epoch, each to a third of a slot */

enum { PUT, GET, ACCUMULATE, FETCH, CALLS };
enum { FENCE, POST, LOCK, LOCK_ALL, EPOCHS };

/* Data as a program holds it. */
typedef struct {
    MPI_Datatype type;
    int count;
    size_t span;
    char *memory;
} laid_t;

typedef struct {
    laid_t origin;
    laid_t result;
    char *expected; /* in the result's memory */
    MPI_Request request;
} access_t;

static uint64_t dice;

static size_t extent_of(MPI_Datatype type)
{
    MPI_Aint low;
    MPI_Aint extent;
    MPI_Type_get_extent(type, &low, &extent);
    return (size_t)extent;
}

static int size_of(MPI_Datatype type)
{
    int size;
    MPI_Type_size(type, &size);
    return size;
}

static void convert(const void *from, int from_count, MPI_Datatype from_type, void *to,
                    int to_count, MPI_Datatype to_type)
{
    int length = from_count * size_of(from_type);
    char *packed = allocate((size_t)length);
    MPI_Pack(from, from_count, from_type, packed, length, &(int){0}, WORLD);
    MPI_Unpack(packed, length, &(int){0}, to, to_count, to_type, WORLD);
    free(packed);
}

/* Plain, or with a gap after each element. */
static laid_t lay_out(MPI_Datatype element, int count)
{
    laid_t laid = {.count = count};
    MPI_Type_create_resized(
        element, 0, (MPI_Aint)(extent_of(element) * (1 + next_random(&dice) % 2)), &laid.type);
    MPI_Type_commit(&laid.type);
    laid.span = (size_t)count * extent_of(laid.type);
    laid.memory = allocate(laid.span);
    return laid;
}

/* Any bytes are numbers of these types but the floating ones, whose bytes are made small. */
static MPI_Op draw_operation(MPI_Datatype *element)
{
    const MPI_Datatype integers[] = {MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT, MPI_UNSIGNED,
                                     MPI_UINT64_T};
    const MPI_Datatype pairs[] = {MPI_2INT, MPI_SHORT_INT, MPI_LONG_INT, MPI_DOUBLE_INT,
                                  MPI_FLOAT_INT};
    const MPI_Op operations[] = {MPI_MAXLOC, MPI_MINLOC, MPI_REPLACE, MPI_NO_OP, MPI_MAX,
                                 MPI_MIN,    MPI_BAND,   MPI_BOR,     MPI_BXOR,  MPI_LAND,
                                 MPI_LOR,    MPI_LXOR,   MPI_SUM,     MPI_PROD};
    size_t which = next_random(&dice) % COUNT(operations);
    bool is_pair = which < 2 || (which < 4 && next_random(&dice) % 2);
    size_t least = which >= 12 ? 2 : 0; /* Open MPI's vector code saturates short sums */
    *element = is_pair ? pairs[next_random(&dice) % COUNT(pairs)]
                       : integers[least + next_random(&dice) % (COUNT(integers) - least)];
    return operations[which];
}

static void call(int kind, access_t *access, int target, MPI_Aint place, int count,
                 MPI_Datatype type, MPI_Op operation, MPI_Win win, bool has_request)
{
    const laid_t *in = &access->origin;
    const laid_t *out = &access->result;
    MPI_Request *request = &access->request;
    *request = MPI_REQUEST_NULL;
    if (kind == PUT) {
        has_request
            ? MPI_Rput(in->memory, in->count, in->type, target, place, count, type, win, request)
            : MPI_Put(in->memory, in->count, in->type, target, place, count, type, win);
    } else if (kind == GET) {
        has_request
            ? MPI_Rget(out->memory, out->count, out->type, target, place, count, type, win, request)
            : MPI_Get(out->memory, out->count, out->type, target, place, count, type, win);
    } else if (kind == ACCUMULATE) {
        has_request ? MPI_Raccumulate(in->memory, in->count, in->type, target, place, count, type,
                                      operation, win, request)
                    : MPI_Accumulate(in->memory, in->count, in->type, target, place, count, type,
                                     operation, win);
    } else {
        has_request
            ? MPI_Rget_accumulate(in->memory, in->count, in->type, out->memory, out->count,
                                  out->type, target, place, count, type, operation, win, request)
            : MPI_Get_accumulate(in->memory, in->count, in->type, out->memory, out->count,
                                 out->type, target, place, count, type, operation, win);
    }
}

static access_t start_access(const window_t *window, int target, char *model, size_t start,
                             bool is_passive)
{
    size_t room = SLOT / ACCESSES / 32 * 32;
    MPI_Datatype element;
    MPI_Op operation = draw_operation(&element);
    int kind = operation == MPI_NO_OP ? FETCH : (int)(next_random(&dice) % CALLS);
    MPI_Datatype type = draw_type(&dice, element);
    while (extent_of(type) > room) {
        MPI_Type_free(&type);
        type = draw_type(&dice, element);
    }
    int count =
        1 + (int)(random_size(&dice, 19) % room / extent_of(type) % (room / extent_of(type)));
    int elements = count * size_of(type) / size_of(element);
    size_t plain_span = (size_t)elements * extent_of(element);
    access_t access = {lay_out(element, elements), lay_out(element, elements), NULL, NULL};
    char *operands = allocate(plain_span);
    char *values = allocate(plain_span);
    start += next_random(&dice) % (room - (size_t)count * extent_of(type) + 1) / 16 * 16;

    for (size_t i = 0; i < access.origin.span; i++) {
        access.origin.memory[i] = (char)(pattern_byte(dice, i) % 64);
    }
    access.expected = allocate(access.result.span);
    convert(model + start, count, type, values, elements, element);
    if (kind == GET || kind == FETCH) {
        convert(values, elements, element, access.expected, elements, access.result.type);
    }
    convert(access.origin.memory, elements, access.origin.type, operands, elements, element);
    if (kind == PUT || (kind != GET && operation == MPI_REPLACE)) {
        convert(operands, elements, element, model + start, count, type);
    } else if (kind != GET && operation != MPI_NO_OP) {
        MPI_Reduce_local(operands, values, elements, element, operation);
        convert(values, elements, element, model + start, count, type);
    }
    call(kind, &access, target, window->starts[target] + (MPI_Aint)((size_t)rank * SLOT + start),
         count, type, operation, window->win, is_passive && next_random(&dice) % 2);
    MPI_Type_free(&type);
    MPI_Type_free(&access.origin.type);
    MPI_Type_free(&access.result.type);
    free(operands);
    free(values);
    return access;
}

static void check_result(const access_t *access)
{
    EXPECT(memcmp(access->result.memory, access->expected, access->result.span) == 0);
}

static void play_epoch(const window_t *window, int epoch, char *models, MPI_Group everyone)
{
    int target = (int)(next_random(&dice) % (uint64_t)ranks);
    access_t accesses[ACCESSES];
    if (epoch == FENCE) {
        MPI_Win_fence(0, window->win);
    } else if (epoch == POST) {
        MPI_Win_post(everyone, 0, window->win);
        MPI_Win_start(everyone, 0, window->win);
    } else if (epoch == LOCK) {
        MPI_Win_lock(next_random(&dice) % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, target, 0,
                     window->win);
    } else {
        MPI_Win_lock_all(0, window->win);
    }
    for (size_t i = 0; i < ACCESSES; i++) {
        accesses[i] = start_access(window, target, models + (size_t)target * SLOT,
                                   i * (SLOT / ACCESSES / 32 * 32), epoch >= LOCK);
    }
    for (access_t *access = accesses; access < accesses + ACCESSES; access++) {
        bool flushes = epoch >= LOCK && next_random(&dice) % 3 == 0;
        bool ends = flushes || access->request != MPI_REQUEST_NULL;
        if (flushes) {
            (next_random(&dice) % 2 ? MPI_Win_flush : MPI_Win_flush_local)(target, window->win);
        }
        MPI_Wait(&access->request, MPI_STATUS_IGNORE);
        if (ends) {
            check_result(access);
            memset(access->origin.memory, 0xff, access->origin.span);
        }
    }
    if (epoch == FENCE) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window->win);
    } else if (epoch == POST) {
        MPI_Win_complete(window->win);
        MPI_Win_wait(window->win);
    } else {
        epoch == LOCK ? MPI_Win_unlock(target, window->win) : MPI_Win_unlock_all(window->win);
    }
    for (access_t *access = accesses; access < accesses + ACCESSES; access++) {
        check_result(access);
        free(access->origin.memory);
        free(access->result.memory);
        free(access->expected);
    }
}

CHECK(drawn_accesses_do_what_a_plain_model_does)
{
    size_t size = (size_t)ranks * SLOT;
    uint64_t shared = getenv("CHECKS_SEED") != NULL ? (uint64_t)setting("CHECKS_SEED") << 32 : 0;
    MPI_Group everyone;
    MPI_Comm_group(WORLD, &everyone);
    dice = shared + ((uint64_t)(rank + 1) << 24);
    for (int flavour = 0; flavour < FLAVOURS; flavour++) {
        window_t window = open_window(flavour, size);
        char *models = allocate(size);
        for (int round = 0; round < 12 * repeats; round++) {
            play_epoch(&window, (int)(next_random(&shared) % EPOCHS), models, everyone);
            MPI_Barrier(WORLD);
        }
        MPI_Alltoall(MPI_IN_PLACE, 0, MPI_BYTE, models, (int)SLOT, MPI_BYTE, WORLD);
        MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window.win);
        EXPECT(memcmp(models, window.base, size) == 0);
        MPI_Win_unlock(rank, window.win);
        close_window(&window);
        free(models);
    }
    MPI_Group_free(&everyone);
}
