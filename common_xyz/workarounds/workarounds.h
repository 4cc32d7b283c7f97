/* What xyz does about faults of Open MPI's. Each file here names one, and the versions that have
 * it.
 */
#ifndef COMMON_XYZ_WORKAROUNDS_WORKAROUNDS_H
#define COMMON_XYZ_WORKAROUNDS_WORKAROUNDS_H

#include "ompi_config.h"

#include "common_xyz/common_xyz.h"

#pragma GCC visibility push(hidden)

/* bsend_restart.c. Call it once, after the PML has been chosen. */
void mca_common_xyz_take_bsend_init(void);

/* silent_disconnect.c. Likewise. */
void mca_common_xyz_watch_disconnects(void);

/* complex_elements.c. Call it before the program can commit a datatype. */
void mca_common_xyz_take_type_commit(void);

/* han_after_death.c. Call it before the collectives are chosen. */
void mca_common_xyz_avoid_han(void);

/* ob1_cid_answer.c. Call it once the engine has the BTL's handlers. */
void mca_common_xyz_pad_cid_answers(xyz_engine_t *engine);

/* ob1_overrun.c. Given the arguments of one of ob1's gets, lowers `size` to what the receive buffer
 * holds. False if that cannot be found out. */
bool mca_common_xyz_clamp_ob1_get(const void *fragment, const void *local_address,
                                  uint64_t remote_address, const void *remote_handle, size_t *size);

#pragma GCC visibility pop

#endif
