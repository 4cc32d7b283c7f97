/* Preloaded, this gives ScaLAPACK's estimate of a norm the first value that 2.2.1 forgets. Ranks
 * otherwise compare with what lay on their stacks, and one leaves a loop that the others stay in.
 */
#include <dlfcn.h>

#define START_AT_ZERO(name, real) \
    void name(void *n, void *v, void *iv, void *jv, void *descv, void *x, void *ix, void *jx, \
              void *descx, void *signs, real estimate[], int *step) \
    { \
        if (*step == 0) { \
            *estimate = 0; \
        } \
        ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))(n, v, iv, jv, descv, x, ix, jx, descx, \
                                                      signs, estimate, step); \
    }

START_AT_ZERO(pslacon_, float)
START_AT_ZERO(pdlacon_, double)
