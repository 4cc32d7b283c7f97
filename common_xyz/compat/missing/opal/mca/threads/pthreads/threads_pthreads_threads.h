/* See threads_pthreads_mutex.h. */
#ifndef COMMON_XYZ_COMPAT_MISSING_OPAL_MCA_THREADS_PTHREADS_THREADS_PTHREADS_THREADS_H
#define COMMON_XYZ_COMPAT_MISSING_OPAL_MCA_THREADS_PTHREADS_THREADS_PTHREADS_THREADS_H

#include <sched.h>

static inline void opal_thread_yield(void)
{
    sched_yield();
}

#endif
