#include "window.h"

window_t open_window(int flavour, size_t size)
{
    window_t window = {.flavour = flavour, .starts = allocate((size_t)ranks * sizeof(MPI_Aint))};
    if (flavour == ALLOCATED) {
        MPI_Win_allocate((MPI_Aint)size, 1, MPI_INFO_NULL, WORLD, &window.base, &window.win);
        memset(window.base, 0, size);
    } else if (flavour == CREATED) {
        window.base = allocate(size);
        MPI_Win_create(window.base, (MPI_Aint)size, 1, MPI_INFO_NULL, WORLD, &window.win);
    } else {
        window.base = allocate(size);
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window.win);
        MPI_Win_attach(window.win, window.base, (MPI_Aint)size);
        MPI_Get_address(window.base, &window.starts[rank]);
    }
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_AINT, window.starts, 1, MPI_AINT, WORLD);
    return window;
}

void close_window(window_t *window)
{
    MPI_Barrier(WORLD);
    if (window->flavour == DYNAMIC) {
        MPI_Win_detach(window->win, window->base);
    }
    MPI_Win_free(&window->win);
    if (window->flavour != ALLOCATED) {
        free(window->base);
    }
    free(window->starts);
}
