#include "engine/verbs/verbs.h"

#include "engine/core/system.h"
#include "engine/verbs/state.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define GOODBYE_MILLISECONDS 2500 /* time for two resends; a dead peer never takes it */

static bool reach(xyz_transport_t *transport, xyz_peer_t *peer, const xyz_address_t *address)
{
    xyz_verbs_t *verbs = xyz_verbs_of(transport);
    const xyz_port_address_t *port = &address->port;
    if (!(address->transports & XYZ_TRANSPORT_SRQ) ||
        port->ethernet != verbs->device.address.ethernet) {
        return false;
    }
    xyz_link_t *link = xyz_link_create(verbs, peer, port);
    link->piece = xyz_min(verbs->device.budget.piece, port->piece);
    peer->send = xyz_flow_send;
    peer->fragment = XYZ_FLOW_FRAGMENT;
    if (verbs->engine->config.rendezvous != XYZ_RENDEZVOUS_COPY && link->piece != 0 &&
        port->reads != 0 && verbs->device.reads != 0) {
        peer->mover = &xyz_rdma_mover;
    }
    verbs->engine->counters.srq_peers++;
    return true;
}

/* Whether a link has delivered everything. The last word on it is a goodbye, which acknowledges
 * all that came in and tells the peer not to wait for more. */
static bool link_drained(xyz_link_t *link, bool *lingering)
{
    xyz_flow_t *flow = &link->flow;
    if (flow->closed || link->broken != NULL || link->qp == NULL) {
        return true;
    }
    if (link->said_goodbye) {
        *lingering |= link->completed != link->posted;
        return true;
    }
    if (xyz_flow_unacked(flow) == 0) {
        link->said_goodbye = xyz_flow_send_ack(flow, XYZ_PACKET_GOODBYE | XYZ_PACKET_CONFIRM);
    } else if (xyz_flow_owes_ack(flow)) {
        xyz_flow_send_ack(flow, 0);
    }
    return false;
}

static void collect_counters(xyz_verbs_t *verbs)
{
    xyz_counters_t *counters = &verbs->engine->counters;
    counters->queue_pairs = verbs->service.queue_pairs;
    counters->connect_retries += atomic_exchange(&verbs->service.retries, 0);
    counters->dropped_packets += atomic_exchange(&verbs->service.dropped, 0);
}

static bool drained(xyz_transport_t *transport)
{
    xyz_verbs_t *verbs = xyz_verbs_of(transport);
    bool all = true;
    bool lingering = false;
    for (xyz_node_t *node = verbs->links.first; node != NULL; node = node->next) {
        xyz_link_t *link = XYZ_OWNER(node, xyz_link_t, all);
        xyz_link_is_up(link);
        all &= link_drained(link, &lingering);
    }
    collect_counters(verbs);
    if (!all) {
        verbs->goodbye_deadline = xyz_milliseconds() + GOODBYE_MILLISECONDS;
    }
    return all && (!lingering || xyz_milliseconds() >= verbs->goodbye_deadline);
}

static void close_transport(xyz_transport_t *transport)
{
    xyz_verbs_t *verbs = xyz_verbs_of(transport);
    xyz_service_stop(&verbs->service);
    while (verbs->links.first != NULL) {
        xyz_link_t *link = XYZ_OWNER(xyz_queue_pop(&verbs->links), xyz_link_t, all);
        xyz_flow_close(&link->flow);
        free(link);
    }
    verbs->engine->host.unpin_all(verbs->engine->host.context);
    xyz_flows_close(&verbs->flows);
    xyz_device_close(&verbs->device);
    free(verbs);
}

xyz_transport_t *xyz_verbs_open(xyz_engine_t *engine)
{
    xyz_address_t *address = &engine->address;
    xyz_verbs_t *verbs = xyz_alloc_zeros(engine, sizeof(*verbs));
    xyz_device_t *device = &verbs->device;

    if (!xyz_device_open(device, engine, address->port_text, sizeof(address->port_text))) {
        free(verbs);
        return NULL;
    }
    if (!xyz_service_start(&verbs->service, device, engine)) {
        snprintf(address->port_text, sizeof(address->port_text), "%s cannot send datagrams: %s",
                 device->port.device, strerror(errno));
        xyz_device_close(device);
        free(verbs);
        return NULL;
    }
    verbs->transport = (xyz_transport_t){
        .reach = reach, .poll = xyz_verbs_poll, .drained = drained, .close = close_transport};
    verbs->engine = engine;
    address->transports |= XYZ_TRANSPORT_SRQ;
    address->port = verbs->service.address;
    xyz_describe_port(&device->port, address->port_text, sizeof(address->port_text));
    engine->counters.pool_bytes = device->pool_size;

    xyz_flows_open(&verbs->flows, engine, &xyz_link_ops, device->send_slots,
                   device->budget.send_slots);
    xyz_verbs_post_receives(verbs);
    xyz_memory_open(verbs);
    xyz_rdma_open(verbs);
    return &verbs->transport;
}
