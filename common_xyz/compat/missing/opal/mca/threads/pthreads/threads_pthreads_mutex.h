/* Open MPI 5.0's installed headers include a file of this name, which it does not install. They
 * need only these names for plain POSIX threads. */
#ifndef COMMON_XYZ_COMPAT_MISSING_OPAL_MCA_THREADS_PTHREADS_THREADS_PTHREADS_MUTEX_H
#define COMMON_XYZ_COMPAT_MISSING_OPAL_MCA_THREADS_PTHREADS_THREADS_PTHREADS_MUTEX_H

#include "opal/class/opal_object.h"
#include "opal/constants.h"

#include <pthread.h>
#include <stdio.h>

typedef pthread_mutex_t opal_thread_internal_mutex_t;
typedef pthread_cond_t opal_thread_internal_cond_t;

#define OPAL_THREAD_INTERNAL_MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
#define OPAL_THREAD_INTERNAL_COND_INITIALIZER PTHREAD_COND_INITIALIZER

#define opal_thread_internal_mutex_lock pthread_mutex_lock
#define opal_thread_internal_mutex_unlock pthread_mutex_unlock
#define opal_thread_internal_mutex_destroy pthread_mutex_destroy
#define opal_thread_internal_mutex_trylock(mutex) (pthread_mutex_trylock(mutex) != 0)
#define opal_thread_internal_cond_init(cond) pthread_cond_init(cond, NULL)
#define opal_thread_internal_cond_signal pthread_cond_signal
#define opal_thread_internal_cond_destroy pthread_cond_destroy

/* Declared only: xyz makes no such mutex itself. */
int opal_thread_internal_mutex_init(pthread_mutex_t *mutex, bool recursive);

#endif
