/* Making and attaching segments. A segment is a memfd: it needs no room in /dev/shm and cannot
 * outlive the job. Peers open it through /proc, or else ask its owner's fd server for it. */
#ifndef XYZ_SHM_SEGMENT_H
#define XYZ_SHM_SEGMENT_H

#include "engine/transport/shm/layout.h"

/* Fills in the address but for secret_address. NULL, with errno set, on failure. */
xyz_segment_t *xyz_segment_create(unsigned ring_count, unsigned payload_units,
                                  xyz_shm_address_t *address);
xyz_segment_t *xyz_segment_attach(const xyz_shm_address_t *address, const char *job_folder);
/* Zeroes it, and gives its pages back if it is whole pages. */
void xyz_segment_wipe(void *start, size_t length);

void xyz_segment_detach(xyz_segment_t *segment);

/* Whether its owner has died without finalizing. */
bool xyz_segment_is_orphaned(xyz_segment_t *segment);

/* Backs part of a segment with memory now, so that touching it later cannot raise SIGBUS. */
bool xyz_segment_populate(void *start, size_t length);

#endif
