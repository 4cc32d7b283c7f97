/* Registration, put, get and atomics. */
#include "btl_xyz.h"

#include "common_xyz/workarounds/workarounds.h"

typedef struct mca_btl_base_endpoint_t endpoint_t;
typedef mca_btl_base_registration_handle_t handle_t;

#define OB1_RECEIVE_FLAGS (MCA_BTL_REG_FLAG_LOCAL_WRITE | MCA_BTL_REG_FLAG_REMOTE_WRITE)

/* Whom to call when an operation ends. */
typedef struct {
    endpoint_t *endpoint;
    void *local_address;
    handle_t *local_handle;
    mca_btl_base_rdma_completion_fn_t callback;
    void *context;
    void *data;
} caller_t;

typedef struct {
    opal_free_list_item_t super;
    caller_t caller;
    opal_convertor_t *staged; /* for a GPU's memory */
    bool is_refused;
    bool is_ob1s;        /* a region that is the buffer of one of its receives */
    xyz_atomic_t atomic; /* its `done` serves transfers too */
    union {
        xyz_transfer_t transfer;
        xyz_region_t region;
    };
} operation_t;

static operation_t *take_operation(void)
{
    operation_t *operation = (operation_t *)opal_free_list_get(&mca_btl_xyz.operations);
    if (operation == NULL) {
        xyz_fail_no_memory(mca_btl_xyz.engine);
    }
    return operation;
}

static handle_t *register_memory(mca_btl_base_module_t *btl, endpoint_t *endpoint, void *base,
                                 size_t size, uint32_t flags)
{
    (void)btl;
    xyz_engine_t *engine = mca_btl_xyz.engine;
    if (XYZ_UNLIKELY(size != 0 && !mca_common_xyz_is_host_address(base))) {
        if (endpoint == MCA_BTL_ENDPOINT_ANY) {
            XYZ_FAIL(engine, "device window", engine->address.host);
        }
        return NULL; /* ob1 offers receive buffers unasked; it now takes fragments instead */
    }
    operation_t *operation = take_operation();
    xyz_region_t *region = &operation->region;
    operation->is_ob1s = endpoint != MCA_BTL_ENDPOINT_ANY && flags == OB1_RECEIVE_FLAGS;
    xyz_buffer_t buffer = {.base = base, .length = size};
    unsigned access =
        (flags & MCA_BTL_REG_FLAG_REMOTE_READ ? XYZ_ACCESS_REMOTE_READ : 0) |
        (flags & MCA_BTL_REG_FLAG_REMOTE_WRITE ? XYZ_ACCESS_REMOTE_WRITE : 0) |
        (flags & MCA_BTL_REG_FLAG_REMOTE_ATOMIC ? XYZ_ACCESS_REMOTE_READ | XYZ_ACCESS_REMOTE_WRITE
                                                : 0);
    xyz_lock(engine);
    xyz_region_open(engine, region, &buffer, access,
                    endpoint != MCA_BTL_ENDPOINT_ANY ? mca_btl_xyz_peer(endpoint) : NULL);
    xyz_unlock(engine);
    return (handle_t *)&region->handle;
}

static int deregister_memory(mca_btl_base_module_t *btl, handle_t *handle)
{
    (void)btl;
    operation_t *operation = XYZ_OWNER(handle, operation_t, region.handle);
    xyz_lock(mca_btl_xyz.engine);
    xyz_region_close(mca_btl_xyz.engine, &operation->region);
    xyz_unlock(mca_btl_xyz.engine);
    opal_free_list_return(&mca_btl_xyz.operations, &operation->super);
    return OPAL_SUCCESS;
}

static void call_back(xyz_done_t *done)
{
    operation_t *operation = XYZ_OWNER(done, operation_t, atomic.done);
    caller_t caller = operation->caller;
    int status = operation->is_refused ? OPAL_ERROR : mca_btl_xyz_status(done->status);
    if (XYZ_UNLIKELY(operation->staged != NULL)) {
        OBJ_RELEASE(operation->staged);
    }
    opal_free_list_return(&mca_btl_xyz.operations, &operation->super);
    if (caller.callback != NULL && mca_btl_xyz_may_call_back(caller.endpoint)) {
        caller.callback(&mca_btl_xyz.super, caller.endpoint, caller.local_address,
                        caller.local_handle, caller.context, caller.data, status);
    }
}

static operation_t *begin(caller_t caller)
{
    operation_t *operation = take_operation();
    operation->caller = caller;
    operation->staged = NULL;
    operation->is_refused = false;
    operation->atomic.done.run = call_back;
    return operation;
}

/* A handle may sit unaligned in a packet. */
static xyz_handle_t read_handle(const handle_t *handle)
{
    xyz_handle_t copy;
    memcpy(&copy, handle, sizeof(copy));
    return copy;
}

static void transferred(xyz_transfer_t *transfer, xyz_status_t status)
{
    xyz_complete(mca_btl_xyz.engine, &XYZ_OWNER(transfer, operation_t, transfer)->atomic.done,
                 status);
}

static int start_transfer(caller_t caller, bool is_put, uint64_t remote_address,
                          const handle_t *remote_handle, size_t size)
{
    operation_t *operation = begin(caller);
    xyz_transfer_t *transfer = &operation->transfer;
    xyz_handle_t remote = read_handle(remote_handle);
    *transfer = (xyz_transfer_t){.peer = mca_btl_xyz_peer(caller.endpoint),
                                 .local = {.base = caller.local_address, .length = size},
                                 .remote = remote,
                                 .offset = remote_address - remote.base,
                                 .length = size,
                                 .is_put = is_put,
                                 .finished = transferred};
    if (XYZ_UNLIKELY(caller.local_handle == NULL &&
                     !mca_common_xyz_is_host_address(caller.local_address))) {
        operation->staged = mca_common_xyz_stage(caller.local_address, size, is_put);
        transfer->local = (xyz_buffer_t){NULL, size, operation->staged, XYZ_ON_DEVICE};
    }
    xyz_lock(mca_btl_xyz.engine);
    xyz_transfer_start(transfer);
    xyz_unlock(mca_btl_xyz.engine);
    return OPAL_SUCCESS;
}

/* ob1 then has the message sent in fragments, which it unpacks within bounds. */
static int refuse_get(caller_t caller)
{
    operation_t *operation = begin(caller);
    operation->is_refused = true;
    xyz_lock(mca_btl_xyz.engine);
    xyz_complete(mca_btl_xyz.engine, &operation->atomic.done, XYZ_OK);
    xyz_unlock(mca_btl_xyz.engine);
    return OPAL_SUCCESS;
}

static int start_atomic(caller_t caller, uint64_t remote_address, const handle_t *remote_handle,
                        xyz_atomic_operation_t what, uint64_t operand, uint64_t compare, int flags)
{
    uint32_t width = flags & MCA_BTL_ATOMIC_FLAG_32BIT ? 4 : 8;
    /* osc/rdma then takes a lock. It has no handle for memory that it can reach by itself. */
    if (what == XYZ_ATOMIC_OPERATIONS || (flags & MCA_BTL_ATOMIC_FLAG_FLOAT) ||
        remote_handle == NULL || remote_address % width != 0) {
        return OPAL_ERR_NOT_SUPPORTED;
    }
    xyz_atomic_t *atomic = &begin(caller)->atomic;
    xyz_handle_t remote = read_handle(remote_handle);
    xyz_atomic_request_t request = {.region = remote.id,
                                    .offset = remote_address - remote.base,
                                    .operand = operand,
                                    .compare = compare,
                                    .operation = what,
                                    .width = width};
    atomic->result = caller.local_address;
    xyz_lock(mca_btl_xyz.engine);
    xyz_atomic_start(mca_btl_xyz_peer(caller.endpoint), atomic, request);
    xyz_unlock(mca_btl_xyz.engine);
    return OPAL_SUCCESS;
}

static xyz_atomic_operation_t operation_for(mca_btl_base_atomic_op_t op)
{
    switch (op) {
    case MCA_BTL_ATOMIC_ADD:
        return XYZ_ATOMIC_ADD;
    case MCA_BTL_ATOMIC_AND:
        return XYZ_ATOMIC_AND;
    case MCA_BTL_ATOMIC_OR:
        return XYZ_ATOMIC_OR;
    case MCA_BTL_ATOMIC_XOR:
        return XYZ_ATOMIC_XOR;
    case MCA_BTL_ATOMIC_SWAP:
        return XYZ_ATOMIC_SWAP;
    default:
        return XYZ_ATOMIC_OPERATIONS;
    }
}

static int put(mca_btl_base_module_t *btl, endpoint_t *endpoint, void *local_address,
               uint64_t remote_address, handle_t *local_handle, handle_t *remote_handle,
               size_t size, int flags, int order, mca_btl_base_rdma_completion_fn_t callback,
               void *context, void *data)
{
    (void)btl, (void)flags, (void)order;
    caller_t caller = {endpoint, local_address, local_handle, callback, context, data};
    return start_transfer(caller, true, remote_address, remote_handle, size);
}

static int get(mca_btl_base_module_t *btl, endpoint_t *endpoint, void *local_address,
               uint64_t remote_address, handle_t *local_handle, handle_t *remote_handle,
               size_t size, int flags, int order, mca_btl_base_rdma_completion_fn_t callback,
               void *context, void *data)
{
    (void)btl, (void)flags, (void)order;
    caller_t caller = {endpoint, local_address, local_handle, callback, context, data};
    if (local_handle != NULL && XYZ_OWNER(local_handle, operation_t, region.handle)->is_ob1s &&
        !mca_common_xyz_clamp_ob1_get(data, local_address, remote_address, remote_handle, &size)) {
        return refuse_get(caller);
    }
    return start_transfer(caller, false, remote_address, remote_handle, size);
}

static int fetch_and_apply(mca_btl_base_module_t *btl, endpoint_t *endpoint, void *local_address,
                           uint64_t remote_address, handle_t *local_handle, handle_t *remote_handle,
                           mca_btl_base_atomic_op_t op, uint64_t operand, int flags, int order,
                           mca_btl_base_rdma_completion_fn_t callback, void *context, void *data)
{
    (void)btl, (void)order;
    caller_t caller = {endpoint, local_address, local_handle, callback, context, data};
    return start_atomic(caller, remote_address, remote_handle, operation_for(op), operand, 0,
                        flags);
}

static int compare_and_swap(mca_btl_base_module_t *btl, endpoint_t *endpoint, void *local_address,
                            uint64_t remote_address, handle_t *local_handle,
                            handle_t *remote_handle, uint64_t compare, uint64_t value, int flags,
                            int order, mca_btl_base_rdma_completion_fn_t callback, void *context,
                            void *data)
{
    (void)btl, (void)order;
    caller_t caller = {endpoint, local_address, local_handle, callback, context, data};
    return start_atomic(caller, remote_address, remote_handle, XYZ_ATOMIC_COMPARE_SWAP, value,
                        compare, flags);
}

void mca_btl_xyz_open_rdma(mca_btl_xyz_module_t *module)
{
    mca_btl_base_module_t *btl = &module->super;
    btl->btl_flags |=
        MCA_BTL_FLAGS_RDMA | MCA_BTL_FLAGS_ATOMIC_FOPS | MCA_COMMON_XYZ_REMOTE_COMPLETION;
    btl->btl_atomic_flags = MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_AND |
                            MCA_BTL_ATOMIC_SUPPORTS_OR | MCA_BTL_ATOMIC_SUPPORTS_XOR |
                            MCA_BTL_ATOMIC_SUPPORTS_SWAP | MCA_BTL_ATOMIC_SUPPORTS_CSWAP |
                            MCA_BTL_ATOMIC_SUPPORTS_32BIT;
    btl->btl_registration_handle_size = sizeof(xyz_handle_t);

    /* The engine splits, pins and pipelines, so its users need do none of that. */
    btl->btl_get_limit = btl->btl_put_limit = SIZE_MAX;
    btl->btl_get_local_registration_threshold = btl->btl_put_local_registration_threshold =
        SIZE_MAX;
    btl->btl_min_rdma_pipeline_size = btl->btl_rdma_pipeline_frag_size = SIZE_MAX;

    btl->btl_register_mem = register_memory;
    btl->btl_deregister_mem = deregister_memory;
    btl->btl_put = put;
    btl->btl_get = get;
    btl->btl_atomic_fop = fetch_and_apply;
    btl->btl_atomic_cswap = compare_and_swap;
    mca_btl_xyz_list_open(&module->operations, sizeof(operation_t),
                          OBJ_CLASS(opal_free_list_item_t));
}
