/* Preloaded, this sets the variables that ScaLAPACK 2.2.1 and its testers read without setting. */
#include <dlfcn.h>
#include <string.h>

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

/* With an unset estimate of the norm, one rank leaves a loop that the others stay in. */
#define START_AT_ZERO(name, real) \
    void name(void *n, void *v, void *iv, void *jv, void *descv, void *x, void *ix, void *jx, \
              void *descx, void *signs, real estimate[], int *step) \
    { \
        if (*step == 0) { \
            *estimate = 0; \
        } \
        NEXT(name)(n, v, iv, jv, descv, x, ix, jx, descx, signs, estimate, step); \
    }

START_AT_ZERO(pslacon_, float)
START_AT_ZERO(pdlacon_, double)

/* Each test of p?seprtst follows this call, and its VL and VU take what is left on the stack. */
void descinit_(void *desc, void *m, void *n, void *mb, void *nb, void *row, void *column,
               void *context, void *stride, void *info)
{
    char stack[1 << 14];
    NEXT(descinit_)(desc, m, n, mb, nb, row, column, context, stride, info);
    explicit_bzero(stack, sizeof(stack));
}
