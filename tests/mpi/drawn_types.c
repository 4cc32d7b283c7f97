/* Datatypes that are drawn from a seed, held against Open MPI's own packing. */
#include "checks.h"

#define GROUP "datatypes"
#define MOST_BLOCKS 300
#define MOST_EXTENT (256 * KIB)

static int draw(uint64_t *state, int below)
{
    return (int)(next_random(state) % (uint64_t)below);
}

static MPI_Datatype draw_indexed(uint64_t *state, MPI_Datatype inner, int count)
{
    int lengths[MOST_BLOCKS];
    int places[MOST_BLOCKS];
    bool goes_back = draw(state, 2);
    MPI_Datatype type;
    for (int i = 0, place = 0; i < count; i++) {
        int at = goes_back ? count - 1 - i : i;
        lengths[at] = i == 0 ? 1 : draw(state, 4);
        places[at] = place + draw(state, 3);
        place = places[at] + lengths[at];
    }
    MPI_Type_indexed(count, lengths, places, inner, &type);
    return type;
}

static MPI_Datatype draw_subarray(uint64_t *state, MPI_Datatype inner)
{
    int sizes[4];
    int parts[4];
    int starts[4];
    int dimensions = 1 + draw(state, 4);
    MPI_Datatype type;
    for (int i = 0; i < dimensions; i++) {
        sizes[i] = 1 + draw(state, 7);
        parts[i] = 1 + draw(state, sizes[i]);
        starts[i] = draw(state, sizes[i] - parts[i] + 1);
    }
    MPI_Type_create_subarray(dimensions, sizes, parts, starts, MPI_ORDER_C, inner, &type);
    return type;
}

static MPI_Datatype draw_layer(uint64_t *state, MPI_Datatype inner)
{
    int count = 1 + draw(state, draw(state, 3) == 0 ? MOST_BLOCKS : 5);
    int block = 1 + draw(state, 4);
    int kind = draw(state, 4);
    MPI_Datatype type;
    MPI_Datatype whole;
    MPI_Aint low;
    MPI_Aint extent;
    MPI_Aint true_extent;
    if (kind == 0) {
        MPI_Type_contiguous(count, inner, &type);
    } else if (kind == 1) {
        MPI_Type_vector(count, block, block + draw(state, 3), inner, &type);
    } else {
        type = kind == 2 ? draw_indexed(state, inner, count) : draw_subarray(state, inner);
    }
    MPI_Type_get_extent(inner, &low, &extent);
    MPI_Type_get_true_extent(type, &low, &true_extent);
    MPI_Type_create_resized(type, 0, (low + true_extent + extent - 1) / extent * extent, &whole);
    MPI_Type_free(&type);
    return whole;
}

MPI_Datatype draw_type(uint64_t *state, MPI_Datatype element)
{
    MPI_Datatype type;
    MPI_Type_dup(element, &type);
    for (int layers = draw(state, 4); layers != 0; layers--) {
        MPI_Datatype outer = draw_layer(state, type);
        MPI_Aint low;
        MPI_Aint extent;
        MPI_Type_get_extent(outer, &low, &extent);
        MPI_Type_free((size_t)extent <= MOST_EXTENT ? &type : &outer);
        type = (size_t)extent <= MOST_EXTENT ? outer : type;
    }
    MPI_Type_commit(&type);
    return type;
}

CHECK(drawn_types_are_packed_as_open_mpi_packs_them)
{
    const MPI_Datatype elements[] = {MPI_BYTE, MPI_INT, MPI_DOUBLE, MPI_SHORT_INT, MPI_DOUBLE_INT};
    uint64_t state = 1;
    for (int round = 0; round < 60 * repeats; round++) {
        MPI_Datatype type = draw_type(&state, elements[round % (int)COUNT(elements)]);
        MPI_Aint low;
        MPI_Aint extent;
        int size;
        MPI_Type_get_extent(type, &low, &extent);
        MPI_Type_size(type, &size);
        int count = 1 + (int)(random_size(&state, 18) / (size_t)extent);
        size_t span = (size_t)count * (size_t)extent;
        char *sent = allocate(span);
        char *got = allocate(span);
        char *expected = allocate(span);
        char *packed = allocate(span);
        fill(sent, span, state);
        MPI_Pack(sent, count, type, packed, count * size, &(int){0}, WORLD);
        MPI_Unpack(packed, count * size, &(int){0}, expected, count, type, WORLD);
        MPI_Sendrecv(sent, count, type, partner, 0, got, count * size, MPI_PACKED, partner, 0,
                     WORLD, MPI_STATUS_IGNORE);
        EXPECT(memcmp(got, packed, (size_t)(count * size)) == 0);
        MPI_Sendrecv(packed, count * size, MPI_PACKED, partner, 0, memset(got, 0, span), count,
                     type, partner, 0, WORLD, MPI_STATUS_IGNORE);
        EXPECT(memcmp(got, expected, span) == 0);
        MPI_Type_free(&type);
        free(sent);
        free(got);
        free(expected);
        free(packed);
    }
}
