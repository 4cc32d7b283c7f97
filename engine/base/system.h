/* The few services of the operating system that several parts need. */
#ifndef XYZ_BASE_SYSTEM_H
#define XYZ_BASE_SYSTEM_H

#include "engine/base/base.h"

#include <pthread.h>

uint64_t xyz_random(void);
uint64_t xyz_nanoseconds(void);
uint64_t xyz_milliseconds(void);

/* Folds bytes into a hash, which may start as any number. */
uint64_t xyz_hash(uint64_t hash, const void *data, size_t length);

/* Equal for processes under one running kernel that are told the same node name. */
uint64_t xyz_node_id(const char *node_name);

/* Starts a thread that takes none of the application's signals. Returns an errno value. */
int xyz_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

#endif
