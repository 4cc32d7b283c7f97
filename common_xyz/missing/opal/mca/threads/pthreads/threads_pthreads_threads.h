/* See threads_pthreads_mutex.h. */
#ifndef COMMON_XYZ_MISSING_THREADS_H
#define COMMON_XYZ_MISSING_THREADS_H

#include <sched.h>

static inline void opal_thread_yield(void)
{
    sched_yield();
}

#endif
