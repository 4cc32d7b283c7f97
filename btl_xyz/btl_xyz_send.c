/* Active messages: descriptors, sending and delivery. */
#include "btl_xyz.h"

/* Only data that must be packed travels in fragments, and it is pipelined best in these. */
#define FRAGMENT_SIZE (16 * XYZ_KIB + MCA_BTL_XYZ_HEADER_ROOM)

typedef struct {
    mca_btl_base_descriptor_t super;
    mca_btl_base_segment_t segments[2]; /* `data`, and then perhaps the user's own memory */
    opal_free_list_t *list;
    struct mca_btl_base_endpoint_t *endpoint;
    xyz_waiter_t waiter;
    xyz_done_t done;
    mca_btl_base_tag_t tag;
    uint64_t data[];
} descriptor_t;

static mca_btl_base_descriptor_t *allocate(mca_btl_base_module_t *btl,
                                           struct mca_btl_base_endpoint_t *endpoint, uint8_t order,
                                           size_t size, uint32_t flags)
{
    (void)endpoint;
    (void)order;
    opal_free_list_t *list = size <= MCA_BTL_XYZ_SHORT_SIZE ? &mca_btl_xyz.short_descriptors
                                                            : &mca_btl_xyz.long_descriptors;
    if (XYZ_UNLIKELY(size > xyz_max(btl->btl_eager_limit, FRAGMENT_SIZE))) {
        return NULL;
    }
    descriptor_t *descriptor = (descriptor_t *)opal_free_list_get(list);
    if (XYZ_UNLIKELY(descriptor == NULL)) {
        return NULL;
    }
    descriptor->list = list;
    descriptor->segments[0] =
        (mca_btl_base_segment_t){.seg_addr.pval = descriptor->data, .seg_len = size};
    descriptor->segments[1] = (mca_btl_base_segment_t){.seg_len = 0};
    descriptor->super.des_segments = descriptor->segments;
    descriptor->super.des_segment_count = 1;
    descriptor->super.des_flags = flags;
    descriptor->super.des_cbfunc = NULL;
    descriptor->super.order = MCA_BTL_NO_ORDER;
    return &descriptor->super;
}

static int release(mca_btl_base_module_t *btl, mca_btl_base_descriptor_t *descriptor)
{
    (void)btl;
    opal_free_list_return(((descriptor_t *)descriptor)->list, &descriptor->super);
    return OPAL_SUCCESS;
}

static mca_btl_base_descriptor_t *prepare(mca_btl_base_module_t *btl,
                                          struct mca_btl_base_endpoint_t *endpoint,
                                          struct opal_convertor_t *convertor, uint8_t order,
                                          size_t reserve, size_t *size, uint32_t flags)
{
    *size = xyz_min(*size, xyz_max(btl->btl_eager_limit, FRAGMENT_SIZE) - reserve);
    xyz_buffer_t buffer = mca_common_xyz_buffer(convertor, *size);
    mca_btl_base_descriptor_t *descriptor =
        allocate(btl, endpoint, order, reserve + (buffer.layout != NULL ? *size : 0), flags);
    if (XYZ_UNLIKELY(descriptor == NULL)) {
        return NULL;
    }
    mca_btl_base_segment_t *segments = descriptor->des_segments;
    if (buffer.layout != NULL) {
        *size = mca_btl_xyz.engine->host.pack(convertor,
                                              (char *)segments[0].seg_addr.pval + reserve, *size);
        segments[0].seg_len = reserve + *size;
    } else {
        segments[1] =
            (mca_btl_base_segment_t){.seg_addr.pval = buffer.base, .seg_len = buffer.length};
        descriptor->des_segment_count = 2;
    }
    return descriptor;
}

static xyz_message_t message_of(const descriptor_t *descriptor)
{
    const mca_btl_base_segment_t *segments = descriptor->segments;
    return (xyz_message_t){descriptor->tag, (uint32_t)segments[0].seg_len,
                           segments[0].seg_addr.pval,
                           xyz_plain(segments[1].seg_addr.pval, segments[1].seg_len)};
}

XYZ_INLINE void trace_send(const xyz_peer_t *peer, const xyz_message_t *message)
{
    xyz_trace(peer, XYZ_TRACE_SEND, message->head_length + message->body.length, NULL);
}

static void finish(descriptor_t *descriptor, bool call_back, xyz_status_t status)
{
    mca_btl_base_descriptor_t *base = &descriptor->super;
    bool ours = base->des_flags & MCA_BTL_DES_FLAGS_BTL_OWNERSHIP;
    if (call_back && base->des_cbfunc != NULL) {
        base->des_cbfunc(&mca_btl_xyz.super, descriptor->endpoint, base,
                         mca_btl_xyz_status(status));
    }
    if (ours) {
        release(&mca_btl_xyz.super, base);
    }
}

static void finish_late(xyz_done_t *done)
{
    descriptor_t *descriptor = XYZ_OWNER(done, descriptor_t, done);
    finish(descriptor, mca_btl_xyz_may_call_back(descriptor->endpoint), done->status);
}

static xyz_resume_t resume(xyz_waiter_t *waiter, xyz_peer_t *peer)
{
    descriptor_t *descriptor = XYZ_OWNER(waiter, descriptor_t, waiter);
    xyz_message_t message = message_of(descriptor);
    if (!peer->send(peer, &message)) {
        return XYZ_LANE_FULL;
    }
    trace_send(peer, &message);
    descriptor->done.run = finish_late;
    xyz_complete(peer->engine, &descriptor->done, xyz_peer_status(peer));
    return XYZ_SENT;
}

/* Returns 1 if the message has gone, and 0 if its callback will tell. */
static int send_descriptor(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
                           mca_btl_base_descriptor_t *base, mca_btl_base_tag_t tag)
{
    (void)btl;
    descriptor_t *descriptor = (descriptor_t *)base;
    xyz_peer_t *peer = mca_btl_xyz_peer(endpoint);
    descriptor->endpoint = endpoint;
    descriptor->tag = tag;
    xyz_message_t message = message_of(descriptor);

    xyz_lock(peer->engine);
    bool sent = xyz_lane_try(peer, &message);
    if (XYZ_UNLIKELY(!sent)) {
        static const xyz_waiter_type_t type = {.resume = resume};
        descriptor->waiter = (xyz_waiter_t){.type = &type};
        xyz_lane_enqueue(peer, &descriptor->waiter);
    } else {
        trace_send(peer, &message);
    }
    xyz_unlock(peer->engine);
    if (XYZ_LIKELY(sent)) {
        finish(descriptor, base->des_flags & MCA_BTL_DES_SEND_ALWAYS_CALLBACK, XYZ_OK);
    }
    return sent;
}

static int send_immediately(mca_btl_base_module_t *btl, struct mca_btl_base_endpoint_t *endpoint,
                            struct opal_convertor_t *convertor, void *header, size_t header_size,
                            size_t payload_size, uint8_t order, uint32_t flags,
                            mca_btl_base_tag_t tag, mca_btl_base_descriptor_t **descriptor)
{
    xyz_peer_t *peer = mca_btl_xyz_peer(endpoint);
    xyz_message_t message = {tag, (uint32_t)header_size, header,
                             mca_common_xyz_buffer(convertor, payload_size)};

    xyz_lock(peer->engine);
    bool sent = header_size + payload_size <= XYZ_MESSAGE_MAX && xyz_lane_try(peer, &message);
    if (XYZ_LIKELY(sent)) {
        trace_send(peer, &message);
    }
    xyz_unlock(peer->engine);
    if (XYZ_LIKELY(sent)) {
        return OPAL_SUCCESS;
    }
    if (descriptor != NULL) {
        *descriptor = allocate(btl, endpoint, order, header_size + payload_size, flags);
    }
    return OPAL_ERR_OUT_OF_RESOURCE;
}

/* The callback may send, and takes locks whose holders may be sending: it runs unlocked. */
static void deliver(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    mca_btl_base_segment_t segment = {.seg_addr.pval = (void *)data, .seg_len = length};
    if (XYZ_UNLIKELY(kind >= MCA_BTL_TAG_MAX ||
                     mca_btl_base_active_message_trigger[kind].cbfunc == NULL)) {
        xyz_peer_fail_packet(peer, "a message for a part of Open MPI that is not running here");
    }
    xyz_unlock_only(peer->engine);
    mca_common_xyz_btl_deliver(&mca_btl_xyz.super, peer, (mca_btl_base_tag_t)kind, &segment);
    xyz_lock(mca_btl_xyz.engine);
}

static void deliver_traced(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    xyz_trace(peer, XYZ_TRACE_RECEIVE, length, NULL);
    deliver(peer, kind, data, length);
}

void mca_btl_xyz_open_sends(mca_btl_xyz_module_t *module)
{
    mca_btl_base_module_t *btl = &module->super;
    btl->btl_flags |= MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_SEND_INPLACE;
    btl->btl_eager_limit = module->engine->config.eager_limit + MCA_BTL_XYZ_HEADER_ROOM;
    btl->btl_rndv_eager_limit = xyz_min(btl->btl_eager_limit, FRAGMENT_SIZE);
    btl->btl_max_send_size = FRAGMENT_SIZE;
    btl->btl_alloc = allocate;
    btl->btl_free = release;
    btl->btl_prepare_src = prepare;
    btl->btl_send = send_descriptor;
    btl->btl_sendi = send_immediately;

    opal_class_t *class = OBJ_CLASS(mca_btl_base_descriptor_t);
    mca_btl_xyz_list_open(&module->short_descriptors, sizeof(descriptor_t) + MCA_BTL_XYZ_SHORT_SIZE,
                          class);
    mca_btl_xyz_list_open(&module->long_descriptors,
                          sizeof(descriptor_t) + xyz_max(btl->btl_eager_limit, FRAGMENT_SIZE),
                          class);
    for (unsigned tag = 0; tag < XYZ_HOST_KINDS; tag++) {
        module->engine->handlers[tag] = module->engine->trace != NULL ? deliver_traced : deliver;
    }
}
