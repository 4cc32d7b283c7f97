#include "engine/transport/verbs/verbs.h"

#include "engine/base/system.h"
#include "engine/transport/verbs/endpoint/endpoint.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

static bool reach(xyz_transport_t *transport, xyz_peer_t *peer, const xyz_address_t *address)
{
    xyz_verbs_t *verbs = xyz_verbs_of(transport);
    if (xyz_endpoint_create(verbs, peer, address, false) == NULL) {
        return false;
    }
    peer->fragment = XYZ_FLOW_FRAGMENT;
    peer->mover = verbs->engine->config.rendezvous != XYZ_RENDEZVOUS_COPY ? &xyz_rdma_mover : NULL;
    return true;
}

static void describe(xyz_transport_t *transport, const xyz_peer_t *peer, FILE *out)
{
    (void)transport;
    if (peer->flow == NULL) {
        fputs(peer->rest.ah != NULL ? "; ud, at rest" : "", out);
        return;
    }
    const xyz_flow_t *flow = peer->flow;
    const xyz_endpoint_t *endpoint = xyz_endpoint_of(peer->flow);
    char name[XYZ_TRANSPORTS_TEXT];
    xyz_transports_text(endpoint->transport, name);
    fprintf(out,
            "; %s%s, %u packets sent, %u unacknowledged, %u resent, %u received, %u RDMA under way",
            name,
            flow->closed                                           ? " (it has finalized)"
            : endpoint->connection != NULL || endpoint->ah != NULL ? ""
                                                                   : " (not connected)",
            flow->next, xyz_flow_unacked(flow), flow->resends, flow->expected, endpoint->pieces);
    if (endpoint->watch.progress_time != 0) {
        fprintf(out, ", last progress %" PRIu64 " ms ago",
                xyz_milliseconds() - endpoint->watch.progress_time);
    }
    if (endpoint->watch.no_reply_ms != 0) {
        fprintf(out, ", no reply for %u ms", endpoint->watch.no_reply_ms);
    }
    if (endpoint->fault != NULL) {
        fprintf(out, ", last fault: %s", endpoint->fault);
    }
}

static void close_transport(xyz_transport_t *transport)
{
    xyz_verbs_t *verbs = xyz_verbs_of(transport);
    xyz_kernel_close(&verbs->kernel);
    xyz_map_clear(&verbs->kernel_faults);
    xyz_service_stop(&verbs->service);
    xyz_slots_close(verbs);
    xyz_service_close(&verbs->service);
    for (size_t i = 0; i < verbs->network.rail_count; i++) { /* before the paths that they name */
        xyz_ud_qp_close(&verbs->network.rails[i].datagrams);
    }
    xyz_endpoints_close(verbs);
    verbs->engine->host.unpin_all(verbs->engine->host.context);
    xyz_flows_close(&verbs->flows);
    xyz_network_close(&verbs->network);
    free(verbs);
}

xyz_transport_t *xyz_verbs_open(xyz_engine_t *engine)
{
    xyz_address_t *address = &engine->address;
    xyz_verbs_t *verbs = xyz_alloc_zeros(engine, sizeof(*verbs));
    xyz_network_t *network = &verbs->network;

    if (!xyz_network_open(network, engine)) {
        free(verbs);
        return NULL;
    }
    if (!xyz_service_start(&verbs->service, network, engine->wake_word)) {
        snprintf(address->port_text, sizeof(address->port_text), "%s cannot be called: %s",
                 network->rails[0].port.device,
                 errno == ENOPROTOOPT
                     ? "it needs librdmacm, /dev/infiniband/rdma_cm and an IP address"
                     : strerror(errno));
        xyz_network_close(network);
        free(verbs);
        return NULL;
    }
    verbs->transport =
        (xyz_transport_t){.reach = reach,
                          .poll = engine->trace != NULL ? xyz_verbs_poll_traced : xyz_verbs_poll,
                          .flushed = xyz_verbs_flushed,
                          .drained = xyz_verbs_drained,
                          .close = close_transport,
                          .arm = xyz_verbs_arm,
                          .describe = describe};
    verbs->engine = engine;
    verbs->now = xyz_milliseconds();
    for (size_t i = 0; i < network->rail_count; i++) {
        address->transports |= network->rails[i].address->transports;
    }
    engine->counters.rails = network->rail_count;
    engine->counters.pool_bytes = xyz_network_pool_bytes(network);
    xyz_flows_open(&verbs->flows, engine, xyz_watch_tick, network->send_pool.memory,
                   network->budget.send_buffers);
    xyz_memory_open(verbs);
    xyz_rdma_open(verbs);
    xyz_kernel_open(&verbs->kernel, engine, network->budget.user_bytes / 2);
    return &verbs->transport;
}
