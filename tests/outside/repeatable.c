/* Preloaded, this has the BLACS add up partial sums in a fixed order, and not as they arrive.
 * Rounding is then the same in every run, over any transport. */
#include <dlfcn.h>

#define TOPOLOGIES_REPEAT 15

typedef void gridinit_t(int *context, const char *order, const int *rows, const int *columns);
typedef void set_t(const int *context, const int *what, const int *value);

void blacs_gridinit_(int *context, const char *order, const int *rows, const int *columns)
{
    ((gridinit_t *)dlsym(RTLD_NEXT, "blacs_gridinit_"))(context, order, rows, columns);
    if (*context >= 0) { /* or else this rank is not in the grid */
        ((set_t *)dlsym(RTLD_NEXT, "blacs_set_"))(context, &(int){TOPOLOGIES_REPEAT}, &(int){1});
    }
}
