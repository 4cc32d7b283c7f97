/* XRC and completion timestamps. Each is tried on a connection from the port to itself. */
#include "engine/base/system.h"
#include "engine/transport/verbs/device/qp.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#define PATIENCE_NANOSECONDS 1000000000
#define CLOCK_SLACK_NANOSECONDS 1000000

int xyz_rail_poll_timed(const xyz_rail_t *rail, int most, struct ibv_wc *completions,
                        uint64_t *times)
{
    struct ibv_cq_ex *cq = rail->timed_cq;
    int count = 0;
    int error = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});
    if (error != 0) {
        return error == ENOENT ? 0 : -1;
    }
    do {
        bool good = cq->status == IBV_WC_SUCCESS;
        completions[count] = (struct ibv_wc){.wr_id = cq->wr_id,
                                             .status = cq->status,
                                             .byte_len = good ? ibv_wc_read_byte_len(cq) : 0};
        times[count] = good ? ibv_wc_read_completion_ts(cq) : 0;
    } while (++count < most && ibv_next_poll(cq) == 0);
    ibv_end_poll(cq);

    /* Both clocks are read anew each time, so they cannot drift apart, and wrapping does no harm.
     */
    struct ibv_values_ex card = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    uint64_t now = xyz_nanoseconds();
    bool is_read = ibv_query_rt_values_ex(rail->context, &card) == 0;
    uint64_t cycles =
        (uint64_t)card.raw_clock.tv_sec * 1000000000 + (uint64_t)card.raw_clock.tv_nsec;
    for (int i = 0; i < count; i++) {
        double age =
            (double)((cycles - times[i]) & rail->clock_mask) * 1e6 / (double)rail->clock_khz;
        times[i] = is_read && completions[i].status == IBV_WC_SUCCESS && age < (double)now
                       ? now - (uint64_t)age
                       : 0;
    }
    return count;
}

static bool connect_to_self(const xyz_rail_t *rail, struct ibv_qp *qp, const struct ibv_qp *other)
{
    struct ibv_ah_attr address;
    const xyz_rail_address_t *own = rail->address;
    xyz_end_t end = {other != NULL ? other->qp_num : 0, 0, own->mtu};
    return qp != NULL && other != NULL &&
           xyz_rail_ah_attr(rail, &rail->port.gid, own, &rail->port.gid, &address) &&
           xyz_qp_connect(rail, qp, end, &address, own, end) == 0;
}

/* Posts an empty request, and waits for that many good completions. Gives the last one's time. */
static bool completes(const xyz_rail_t *rail, struct ibv_qp *qp, enum ibv_wr_opcode opcode,
                      int count, uint64_t *time)
{
    struct ibv_send_wr request = {.wr_id = XYZ_WORK_SEND,
                                  .opcode = opcode,
                                  .send_flags = IBV_SEND_SIGNALED,
                                  .qp_type.xrc.remote_srqn = rail->address->srq};
    struct ibv_send_wr *refused;
    uint64_t deadline = xyz_nanoseconds() + PATIENCE_NANOSECONDS;
    bool good = ibv_post_send(qp, &request, &refused) == 0;
    for (bool is_late = false; good && count != 0;) {
        struct ibv_wc completion;
        int found = time != NULL ? xyz_rail_poll_timed(rail, 1, &completion, time)
                                 : ibv_poll_cq(rail->cq, 1, &completion);
        good = found == 1 ? completion.status == IBV_WC_SUCCESS : found == 0 && !is_late;
        if (good && found == 1 && (completion.wr_id & XYZ_WORK_MASK) == XYZ_WORK_RECEIVE) {
            good = xyz_receive_pool_repost(xyz_receive_buffer_of(completion.wr_id)) == 0;
        }
        count -= found == 1;
        is_late = xyz_nanoseconds() > deadline;
    }
    return good;
}

/* Nothing of a trial may be left for the engine to find. */
static void clear_away(const xyz_rail_t *rail, struct ibv_qp *qp)
{
    struct ibv_wc completion;
    if (qp != NULL) {
        ibv_destroy_qp(qp);
    }
    while (ibv_poll_cq(rail->cq, 1, &completion) == 1) {
    }
}

void xyz_rail_try_clock(xyz_rail_t *rail, xyz_engine_t *engine)
{
    if (rail->timed_cq == NULL) {
        return;
    }
    struct ibv_qp *qp = xyz_qp_create(rail, IBV_QPT_RC, 1, NULL);
    uint64_t time = 0;
    bool is_connected = connect_to_self(rail, qp, qp);
    uint64_t before = xyz_nanoseconds();
    if (!is_connected || !completes(rail, qp, IBV_WR_RDMA_WRITE, 1, &time) ||
        time + CLOCK_SLACK_NANOSECONDS < before) {
        xyz_note_choice(engine, "card timestamps", "they failed their self-test", 0);
        rail->timed_cq = NULL;
    }
    clear_away(rail, qp);
}

/* The ranks of a job on one node name their domain by one file. */
static bool open_domain(xyz_rail_t *rail, const xyz_engine_t *engine)
{
    char path[PATH_MAX];
    struct stat file;
    snprintf(path, sizeof(path), "%s/xyz-xrc-%u", engine->host.job_folder,
             xyz_name_job(engine->host.name));
    struct ibv_xrcd_init_attr wanted = {
        .comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
        .fd = open(path, O_RDONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600),
        .oflags = O_CREAT};
    if (wanted.fd < 0) {
        return false;
    }
    if (fstat(wanted.fd, &file) == 0 && file.st_uid == geteuid()) {
        uint64_t identity[] = {file.st_dev, file.st_ino,
                               ibv_get_device_guid(rail->context->device)};
        rail->address->domain = xyz_hash(engine->address.node, identity, sizeof(identity));
        rail->domain = ibv_open_xrcd(rail->context, &wanted);
    }
    close(wanted.fd);
    return rail->domain != NULL;
}

static bool open_queue(xyz_rail_t *rail)
{
    struct ibv_srq_init_attr_ex wanted = {
        .attr = {.max_wr = rail->buffers.srq_buffers, .max_sge = 1},
        .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_XRCD |
                     IBV_SRQ_INIT_ATTR_CQ,
        .srq_type = IBV_SRQT_XRC,
        .pd = rail->pd,
        .xrcd = rail->domain,
        .cq = rail->cq};
    return xyz_receive_pool_open(&rail->xrc_pool, XYZ_POOL_OF_SRQ, rail->pd,
                                 rail->buffers.srq_buffers, XYZ_PACKET_SIZE) &&
           (rail->xrc_pool.srq = ibv_create_srq_ex(rail->context, &wanted)) != NULL &&
           ibv_get_srq_num(rail->xrc_pool.srq, &rail->address->srq) == 0 &&
           xyz_receive_pool_fill(&rail->xrc_pool) == 0;
}

static bool xrc_works(const xyz_rail_t *rail)
{
    struct ibv_qp *sender = xyz_qp_create(rail, IBV_QPT_XRC_SEND, 0, NULL);
    struct ibv_qp *target = xyz_qp_create(rail, IBV_QPT_XRC_RECV, 0, NULL);
    bool works = connect_to_self(rail, target, sender) && connect_to_self(rail, sender, target) &&
                 completes(rail, sender, IBV_WR_SEND, 2, NULL);
    clear_away(rail, sender);
    clear_away(rail, target);
    return works;
}

void xyz_rail_open_xrc(xyz_rail_t *rail, xyz_engine_t *engine)
{
    if (!(rail->address->transports & XYZ_TRANSPORT_XRC)) {
        return;
    }
    const char *fault = engine->host.job_folder == NULL ? "the job has no folder on the node"
                        : !open_domain(rail, engine)    ? "its domain cannot be opened"
                        : !open_queue(rail)             ? "its receive queue cannot be made"
                        : !xrc_works(rail)              ? "it failed its self-test"
                                                        : NULL;
    if (fault != NULL) {
        xyz_note_choice(engine, "xrc", fault, 0);
        xyz_rail_close_xrc(rail);
        rail->address->transports &= ~XYZ_TRANSPORT_XRC;
    }
}

void xyz_rail_close_xrc(xyz_rail_t *rail)
{
    if (rail->xrc_pool.srq != NULL) {
        ibv_destroy_srq(rail->xrc_pool.srq);
        rail->xrc_pool.srq = NULL;
    }
    xyz_receive_pool_close(&rail->xrc_pool);
    if (rail->domain != NULL) {
        ibv_close_xrcd(rail->domain);
        rail->domain = NULL;
    }
}
