/* The engine, as Open MPI's components and xyz-info see it. They include no other of its headers.
 * docs/architecture.md says what lies behind. */
#ifndef XYZ_H
#define XYZ_H

#include "engine/base/shared_file.h"
#include "engine/base/strided.h"
#include "engine/base/system.h"
#include "engine/core/atomic.h"
#include "engine/core/describe.h"
#include "engine/core/helper.h"
#include "engine/core/log.h"
#include "engine/core/progress.h"
#include "engine/core/sleep.h"
#include "engine/core/transfer.h"
#include "engine/protocol/broadcast/broadcast.h"
#include "engine/protocol/rma/rma.h"
#include "engine/protocol/tagged/inline.h"
#include "engine/transport/verbs/verbs.h"

/* NULL if the host has been told why not, and has gone on. Call both unlocked. A component that
 * needs a protocol then adds it, as with xyz_tagged_open. */
xyz_engine_t *xyz_engine_create(const xyz_host_t *host, const xyz_config_t *config);
void xyz_engine_destroy(xyz_engine_t *engine);

/* address.c: an address as it is published. Unpacking takes any bytes. */
#define XYZ_PACKED_ADDRESS_MAX (2 * sizeof(xyz_address_t))
size_t xyz_address_pack(const xyz_address_t *address, uint8_t packed[XYZ_PACKED_ADDRESS_MAX]);
void xyz_address_unpack(const uint8_t packed[XYZ_PACKED_ADDRESS_MAX], xyz_address_t *address);

#endif
