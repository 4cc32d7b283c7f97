/* Waking a rank's helper thread (helper.h): its own rank or a neighbour sets a bit in the helper
 * word, which is a futex. */
#ifndef XYZ_CORE_WAKE_H
#define XYZ_CORE_WAKE_H

#include "engine/core/engine.h"

enum {
    XYZ_HELPER_CALLED = 1 << 0, /* something has arrived */
    XYZ_HELPER_ARMED = 1 << 1,  /* the program has started something; look in a while */
    XYZ_HELPER_STOPPED = 1 << 2,
};

void xyz_helper_wake(_Atomic uint32_t *helper_word, uint32_t why);

/* For whoever starts work that must go on if the program leaves MPI. */
XYZ_INLINE void xyz_helper_arm(xyz_engine_t *engine)
{
    if (XYZ_UNLIKELY(!engine->is_helper_armed)) {
        engine->is_helper_armed = true;
        xyz_helper_wake(engine->helper_word, XYZ_HELPER_ARMED);
    }
}

#endif
