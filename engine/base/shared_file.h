/* Memory that neighbours can map. It is a memfd, so it needs no /dev/shm and cannot outlive the
 * job. */
#ifndef XYZ_BASE_SHARED_FILE_H
#define XYZ_BASE_SHARED_FILE_H

#include "engine/base/base.h"

bool xyz_fits_file_limit(size_t size);

/* A descriptor, or -1 with errno set. The label is random, and tells the file from all others. */
int xyz_shared_file_create(uint64_t label, size_t size);

/* Another process's, through /proc; or -1. */
int xyz_shared_file_open(int pid, int fd, uint64_t label);

/* NULL on failure. */
void *xyz_shared_file_map(int fd, size_t size);

#endif
