/* Open MPI 5.0's accelerator component for the GPU of memory.h. */
#include "opal_config.h"

#if OPAL_MAJOR_VERSION >= 5

#include "memory.h"
#include "opal/mca/accelerator/accelerator.h"

#include <string.h>

static int check_address(const void *address, int *device, uint64_t *flags)
{
    *device = 0;
    *flags = 0;
    return is_on_gpu(address);
}

static int copy(int to_device, int from_device, void *to, const void *from, size_t length,
                opal_accelerator_transfer_type_t direction)
{
    (void)to_device, (void)from_device, (void)direction;
    memmove(bytes_of(to), bytes_of(from), length);
    return 0;
}

static int create_stream(int device, opal_accelerator_stream_t **stream)
{
    (void)device;
    *stream = OBJ_NEW(opal_accelerator_stream_t);
    return 0;
}

static int create_event(int device, opal_accelerator_event_t **event
#if OPAL_MAJOR_VERSION >= 6
                        ,
                        __attribute__((unused)) bool is_shared
#endif
)
{
    (void)device;
    *event = OBJ_NEW(opal_accelerator_event_t);
    return 0;
}

static opal_accelerator_base_module_t *start(void)
{
    static opal_accelerator_base_module_t module = {.check_addr = check_address,
                                                    .mem_copy = copy,
                                                    .mem_move = copy,
                                                    .create_stream = create_stream,
                                                    .create_event = create_event};
    return &module;
}

static void stop(opal_accelerator_base_module_t *module)
{
    (void)module;
}

opal_accelerator_base_component_t mca_accelerator_pretended_component = {
    .base_version = {OPAL_ACCELERATOR_BASE_VERSION_1_0_0, .mca_component_name = "pretended"},
    .accelerator_init = start,
    .accelerator_finalize = stop};

#endif
