/* halo SIDE STEPS: Jacobi's iteration on a periodic grid, of which each rank has a cube with that
 * side. Each step exchanges the six faces as subarrays, and sums the change over all ranks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define AXES 3
#define FACES (2 * AXES)

typedef struct {
    int neighbour;
    MPI_Datatype inner, ghost;
} face_t;

static int side;
static MPI_Comm grid;
static face_t faces[FACES]; /* the lower and the upper one of each axis */

static MPI_Datatype layer(int axis, int at)
{
    int whole[AXES] = {side + 2, side + 2, side + 2};
    int part[AXES] = {side, side, side};
    int start[AXES] = {1, 1, 1};
    MPI_Datatype type;
    part[axis] = 1;
    start[axis] = at;
    MPI_Type_create_subarray(AXES, whole, part, start, MPI_ORDER_C, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    return type;
}

static void make_grid(void)
{
    int ranks, shape[AXES] = {0};
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Dims_create(ranks, AXES, shape);
    MPI_Cart_create(MPI_COMM_WORLD, AXES, shape, (int[]){1, 1, 1}, 0, &grid);
    for (int face = 0; face < FACES; face += 2) {
        int axis = face / 2, lower, upper;
        MPI_Cart_shift(grid, axis, 1, &lower, &upper);
        faces[face] = (face_t){lower, layer(axis, 1), layer(axis, 0)};
        faces[face + 1] = (face_t){upper, layer(axis, side), layer(axis, side + 1)};
    }
}

static void exchange(double *cells)
{
    MPI_Request requests[2 * FACES];
    for (int i = 0; i < FACES; i++) {
        MPI_Irecv(cells, 1, faces[i].ghost, faces[i].neighbour, i ^ 1, grid, &requests[i]);
    }
    for (int i = 0; i < FACES; i++) {
        MPI_Isend(cells, 1, faces[i].inner, faces[i].neighbour, i, grid, &requests[FACES + i]);
    }
    MPI_Waitall(2 * FACES, requests, MPI_STATUSES_IGNORE);
}

/* Returns the sum of the squares of all changes. */
static double relax(const double *from, double *to)
{
    long row = side + 2, plane = row * row;
    double change = 0;
    for (long x = 1; x <= side; x++) {
        for (long y = 1; y <= side; y++) {
            for (long i = x * plane + y * row + 1, end = i + side; i < end; i++) {
                double around = from[i - 1] + from[i + 1] + from[i - row] + from[i + row] +
                                from[i - plane] + from[i + plane];
                to[i] = around * (1.0 / FACES);
                change += (to[i] - from[i]) * (to[i] - from[i]);
            }
        }
    }
    MPI_Allreduce(MPI_IN_PLACE, &change, 1, MPI_DOUBLE, MPI_SUM, grid);
    return change;
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    side = (int)strtol(argv[1], NULL, 10);
    long steps = strtol(argv[2], NULL, 10);
    make_grid();

    size_t count = (size_t)(side + 2) * (size_t)(side + 2) * (size_t)(side + 2);
    double *cells[] = {calloc(count, sizeof(double)), calloc(count, sizeof(double))};
    srand48(rank);
    for (size_t i = 0; i < count; i++) {
        cells[0][i] = drand48();
    }
    double changes = 0;
    MPI_Barrier(grid);
    double start = MPI_Wtime();
    for (long step = 0; step < steps; step++) {
        exchange(cells[step % 2]);
        changes += relax(cells[step % 2], cells[1 - step % 2]);
    }
    double seconds = MPI_Wtime() - start;
    FILE *out = rank == 0 ? fopen("halo.out", "w") : NULL;
    if (out != NULL) {
        fprintf(out, "changes %.17g\nseconds %g\n", changes, seconds);
        fclose(out);
    }
    free(cells[0]);
    free(cells[1]);
    return MPI_Finalize();
}
