/* Derived datatypes, against MPI_Pack and MPI_Unpack as the model. */
#include "checks.h"

#define GROUP "datatypes"

typedef struct {
    MPI_Datatype type;
    int count;
    size_t extent; /* of all `count` */
} shape_t;

enum { SHAPES = 9 };

/* Each shape holds `doubles` of them, a multiple of 12. */
static shape_t make_shape(int which, int doubles)
{
    shape_t shape = {.count = 1};
    int twelfth = doubles / 12;
    int lengths[] = {3, 1, 8};
    int places[] = {11, 0, 2};
    MPI_Aint offset = 40;
    MPI_Datatype inner;
    if (which == 0) {
        MPI_Type_contiguous(doubles, MPI_DOUBLE, &shape.type);
    } else if (which == 1) { /* contiguous, but not from the start */
        MPI_Type_create_hindexed(1, &doubles, &offset, MPI_DOUBLE, &shape.type);
    } else if (which <= 5) {
        int block = which - 1;
        MPI_Type_vector(doubles / block, block, 2 * block + 1, MPI_DOUBLE, &shape.type);
    } else if (which == 6) {
        MPI_Type_indexed(3, lengths, places, MPI_DOUBLE, &shape.type);
        shape.count = twelfth;
    } else if (which == 7) {
        MPI_Type_vector(3, twelfth, 2 * twelfth, MPI_DOUBLE, &shape.type);
        shape.count = 4;
    } else {
        MPI_Type_create_resized(MPI_DOUBLE, 0, 24, &inner);
        MPI_Type_dup(inner, &shape.type);
        MPI_Type_free(&inner);
        shape.count = doubles;
    }
    MPI_Aint lower;
    MPI_Aint extent;
    MPI_Type_commit(&shape.type);
    MPI_Type_get_extent(shape.type, &lower, &extent);
    shape.extent = (size_t)(lower + extent * shape.count);
    return shape;
}

static void check_pair(shape_t from, shape_t to, size_t length, uint64_t seed, bool expected)
{
    char *out = allocate(from.extent);
    char *in = allocate(to.extent);
    char *model = allocate(to.extent);
    char *packed = allocate(length);
    int position = 0;
    MPI_Request request;

    fill(out, from.extent, seed + (uint64_t)partner);
    MPI_Pack(out, from.count, from.type, packed, (int)length, &position, WORLD);
    position = 0;
    MPI_Unpack(packed, (int)length, &position, model, to.count, to.type, WORLD);

    fill(out, from.extent, seed + (uint64_t)rank);
    if (expected) {
        MPI_Irecv(in, to.count, to.type, partner, 0, WORLD, &request);
        MPI_Send(out, from.count, from.type, partner, 0, WORLD);
    } else {
        MPI_Isend(out, from.count, from.type, partner, 0, WORLD, &request);
        MPI_Probe(partner, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(in, to.count, to.type, partner, 0, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(memcmp(in, model, to.extent) == 0); /* the gaps too */
    free(out);
    free(in);
    free(model);
    free(packed);
}

CHECK(any_shape_is_received_as_any_other)
{
    static const int sizes[] = {12, 600, 3000, 12012};
    for (size_t size = 0; size < COUNT(sizes); size++) {
        for (int pair = 0; pair < SHAPES * SHAPES; pair++) {
            shape_t from = make_shape(pair / SHAPES, sizes[size]);
            shape_t to = make_shape(pair % SHAPES, sizes[size]);
            check_pair(from, to, (size_t)sizes[size] * sizeof(double), (uint64_t)pair,
                       pair % 2 == 0);
            MPI_Type_free(&from.type);
            MPI_Type_free(&to.type);
        }
    }
}

/* Elements of mixed sizes do not end where fragments do. */
CHECK(structures_cross_fragment_boundaries)
{
    int lengths[] = {1, 1, 3};
    MPI_Aint places[] = {0, 8, 18};
    MPI_Datatype types[] = {MPI_CHAR, MPI_DOUBLE, MPI_SHORT};
    MPI_Datatype mixed;
    MPI_Type_create_struct(3, lengths, places, types, &mixed);
    MPI_Type_commit(&mixed);
    for (int count = 1; count < 30000; count *= 5) {
        shape_t shape = {mixed, count, (size_t)count * 24};
        shape_t bytes = {MPI_PACKED, count * 15, (size_t)count * 15};
        check_pair(shape, shape, bytes.extent, 1, true);
        check_pair(shape, bytes, bytes.extent, 2, false);
        check_pair(bytes, shape, bytes.extent, 3, true);
    }
    MPI_Type_free(&mixed);
}

/* Only 10 of a long double's 16 bytes need arrive, since x86 has no more. */
static bool are_equal(const char *a, const char *b, size_t block, size_t element)
{
    size_t part = element / 2;
    for (size_t i = 0; i < block; i += part) {
        if (memcmp(a + i, b + i, part == 16 ? 10 : part) != 0) {
            return false;
        }
    }
    return true;
}

/* Against plain loops, since Open MPI's convertor is what gets these wrong. A double in front makes
 * fragments end inside the longer elements. */
static void check_complex(MPI_Datatype element, int blocks, int each, size_t gap)
{
    enum { FRONT = sizeof(double), START = 32 };
    int size;
    MPI_Datatype types[2] = {MPI_DOUBLE};
    MPI_Datatype whole;
    MPI_Type_size(element, &size);
    size_t block = (size_t)size * (size_t)each;
    size_t length = FRONT + block * (size_t)blocks;
    char *packed = allocate(length);
    char *in = allocate(START + (block + gap) * (size_t)blocks);
    char *repacked = allocate(length);
    MPI_Type_create_hvector(blocks, each, (MPI_Aint)(block + gap), element, &types[1]);
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, START}, types, &whole);
    MPI_Type_commit(&whole);
    fill(packed, length, gap);
    MPI_Sendrecv(packed, (int)length, MPI_PACKED, partner, 0, in, 1, whole, partner, 0, WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Pack(in, 1, whole, repacked, (int)length, &(int){0}, WORLD);
    for (size_t i = 0; i < (size_t)blocks; i++) {
        const char *sent = packed + FRONT + i * block;
        EXPECT(are_equal(in + START + i * (block + gap), sent, block, (size_t)size));
        EXPECT(are_equal(repacked + FRONT + i * block, sent, block, (size_t)size));
    }
    MPI_Type_free(&types[1]);
    MPI_Type_free(&whole);
    free(packed);
    free(in);
    free(repacked);
}

CHECK(complex_numbers_arrive_at_any_stride)
{
    MPI_Datatype elements[] = {MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX,
                               MPI_C_LONG_DOUBLE_COMPLEX};
    for (size_t i = 0; i < COUNT(elements); i++) {
        for (size_t gap = 4; gap <= 32; gap *= 2) {
            check_complex(elements[i], 5, 1, gap);
            check_complex(elements[i], 1500, 2, gap);
        }
    }
}

CHECK(committing_no_datatype_is_an_error)
{
    MPI_Datatype none = MPI_DATATYPE_NULL;
    MPI_Comm comms[] = {WORLD, MPI_COMM_SELF}; /* which has such errors from MPI 4 on */
    MPI_Errhandler before[COUNT(comms)];
    for (size_t i = 0; i < COUNT(comms); i++) {
        MPI_Comm_get_errhandler(comms[i], &before[i]);
        MPI_Comm_set_errhandler(comms[i], MPI_ERRORS_RETURN);
    }
    EXPECT(MPI_Type_commit(&none) == MPI_ERR_TYPE && MPI_Type_commit(NULL) == MPI_ERR_TYPE);
    for (size_t i = 0; i < COUNT(comms); i++) {
        MPI_Comm_set_errhandler(comms[i], before[i]);
        MPI_Errhandler_free(&before[i]);
    }
}

CHECK(a_persistent_strided_request_starts_over)
{
    enum { INTS = 20000 };
    int *out = allocate(sizeof(int) * 2 * INTS);
    int *in = allocate(sizeof(int) * 2 * INTS);
    MPI_Datatype strided;
    MPI_Request requests[2];
    MPI_Type_vector(INTS, 1, 2, MPI_INT, &strided);
    MPI_Type_commit(&strided);
    MPI_Recv_init(in, 1, strided, partner, 0, WORLD, &requests[0]);
    MPI_Send_init(out, 1, strided, partner, 0, WORLD, &requests[1]);
    for (int round = 1; round <= 3; round++) {
        for (int i = 0; i < 2 * INTS; i++) {
            out[i] = i * round + rank;
        }
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < 2 * INTS; i++) {
            EXPECT(in[i] == (i % 2 == 0 ? i * round + partner : 0));
        }
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
    MPI_Type_free(&strided);
    free(out);
    free(in);
}

/* Open MPI gives a datatype's Fortran number to the next one only when it is really gone. */
CHECK(a_send_lets_go_of_its_datatype)
{
    enum { INTS = 10000, ROUNDS = 10 };
    __typeof__(MPI_Isend) *const calls[] = {MPI_Isend, MPI_Issend, MPI_Send_init, MPI_Send_init};
    int *out = allocate(sizeof(int) * 2 * INTS);
    int *in = allocate(sizeof(int) * INTS);
    MPI_Fint first = 0;
    for (int i = 0; i < 4 * ROUNDS; i++) {
        int count = i / 4 % 2 ? INTS : 2;
        MPI_Datatype strided;
        MPI_Request request;
        MPI_Type_vector(count, 1, 2, MPI_INT, &strided);
        MPI_Type_commit(&strided);
        first = i == 0 ? MPI_Type_c2f(strided) : first;
        EXPECT(MPI_Type_c2f(strided) < first + ROUNDS / 2);
        calls[i % 4](out, 1, strided, rank, 0, WORLD, &request);
        MPI_Type_free(&strided);
        if (i % 4 >= 2) {
            MPI_Start(&request);
        }
        if (i % 4 == 3) {
            MPI_Request_free(&request);
        }
        MPI_Recv(in, count, MPI_INT, rank, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (request != MPI_REQUEST_NULL) {
            MPI_Request_free(&request);
        }
    }
    free(out);
    free(in);
}
