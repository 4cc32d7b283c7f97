/* A window of each flavour, which is used alike. */
#ifndef WINDOW_H
#define WINDOW_H

#include "checks.h"

enum { CREATED, ALLOCATED, DYNAMIC, FLAVOURS };

typedef struct {
    MPI_Win win;
    char *base;
    int flavour;
    MPI_Aint *starts; /* each rank's displacement of its byte 0 */
} window_t;

window_t open_window(int flavour, size_t size); /* zeroed */
void close_window(window_t *window);

#endif
