#include "engine/transport/verbs/verbs.h"

#include "engine/base/system.h"
#include "engine/transport/verbs/state.h"

#include <errno.h>
#include <stdlib.h>

static bool reach(xyz_part_t *part, xyz_peer_t *peer, const xyz_address_t *address,
                  void *approached)
{
    (void)approached;
    if (xyz_endpoint_create(&xyz_verbs_of(part)->endpoints, peer, address, false) == NULL) {
        return false;
    }
    peer->fragment = XYZ_FLOW_FRAGMENT;
    peer->mover = part->engine->config.rendezvous != XYZ_RENDEZVOUS_COPY ? &xyz_rdma_mover : NULL;
    return true;
}

void xyz_verbs_describe_path(xyz_peer_t *peer, char transport[XYZ_TRANSPORTS_TEXT],
                             char here[XYZ_PORT_TEXT], char there[XYZ_PORT_TEXT])
{
    xyz_endpoint_t *endpoint = xyz_endpoint_wake(peer);
    if (endpoint != NULL) {
        xyz_transports_text(endpoint->transport, transport);
        xyz_path_describe(xyz_endpoint_path(endpoint), here, there);
    }
}

static struct xyz_group *join(xyz_part_t *part, uint64_t key, const char **fault)
{
    return xyz_multicast_join(&xyz_verbs_of(part)->network, key, fault);
}

static void close_part(xyz_part_t *part)
{
    xyz_verbs_t *verbs = xyz_verbs_of(part);
    xyz_rdma_close(&verbs->rdma);
    xyz_service_stop(&verbs->service);
    xyz_slots_close(&verbs->endpoints.slots);
    xyz_service_close(&verbs->service);
    for (size_t i = 0; i < verbs->network.rail_count; i++) { /* its RDMA must end before the pins */
        xyz_ud_qp_close(&verbs->network.rails[i].datagrams);
    }
    xyz_endpoints_close(&verbs->endpoints);
    part->engine->host.unpin_all(part->engine->host.context);
    xyz_flows_close(&verbs->endpoints.flows);
    xyz_network_close(&verbs->network);
    free(verbs->endpoints.history);
    free(verbs);
}

static void open_endpoints(xyz_verbs_t *verbs, xyz_engine_t *engine)
{
    xyz_endpoints_t *all = &verbs->endpoints;
    *all = (xyz_endpoints_t){.part = {.reach = reach,
                                      .poll = engine->trace != NULL ? xyz_verbs_poll_traced
                                              : verbs->network.rail_count == 1
                                                  ? xyz_verbs_poll_one_rail
                                                  : xyz_verbs_poll,
                                      .nudge = xyz_endpoints_nudge,
                                      .arm = xyz_verbs_arm,
                                      .patience = xyz_verbs_patience,
                                      .join = join,
                                      .flushed = xyz_endpoint_is_flushed,
                                      .end_peer = xyz_endpoint_end_peer,
                                      .release_peer = xyz_endpoint_release_peer,
                                      .describe = xyz_endpoint_describe,
                                      .recount = xyz_endpoint_recount,
                                      .drained = xyz_endpoints_are_drained,
                                      .close = close_part},
                             .network = &verbs->network,
                             .slots = {.engine = engine,
                                       .service = &verbs->service,
                                       .flows = &all->flows,
                                       .tell = xyz_endpoint_on_connection},
                             .history = xyz_alloc(engine, XYZ_HISTORY * sizeof(xyz_event_t)),
                             .seek_lane = xyz_watch_seek_lane,
                             .now = xyz_milliseconds()};
    all->word_request = (struct ibv_send_wr){.sg_list = &all->word_memory,
                                             .num_sge = 1,
                                             .opcode = IBV_WR_SEND,
                                             .send_flags = IBV_SEND_INLINE};
    engine->send_word = xyz_connected_send_word_fast;
    xyz_flows_open(&all->flows, engine, xyz_watch_tick, verbs->network.send_pool.memory,
                   verbs->network.budget.send_buffers);
    xyz_engine_add(engine, XYZ_PART_VERBS, &all->part, NULL, 0);
}

bool xyz_verbs_open(xyz_engine_t *engine)
{
    xyz_address_t *address = &engine->address;
    xyz_verbs_t *verbs = xyz_alloc_zeros(engine, sizeof(*verbs));
    xyz_network_t *network = &verbs->network;

    if (!xyz_network_open(network, engine)) {
        free(verbs);
        return true;
    }
    if (!xyz_service_start(&verbs->service, network, engine)) {
        snprintf(address->port_text, sizeof(address->port_text), "%s cannot be called: %s",
                 network->rails[0].port.device,
                 errno == ENOPROTOOPT
                     ? "it needs librdmacm, /dev/infiniband/rdma_cm and an IP address"
                     : strerror(errno));
        xyz_network_close(network);
        free(verbs);
        return true;
    }
    for (size_t i = 0; i < network->rail_count; i++) {
        address->transports |= network->rails[i].address->transports;
    }
    engine->counters.rails = network->rail_count;
    engine->counters.pool_bytes = xyz_network_pool_bytes(network);
    open_endpoints(verbs, engine);
    return xyz_rdma_open(&verbs->rdma, engine, network);
}
