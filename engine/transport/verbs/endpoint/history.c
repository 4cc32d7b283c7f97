/* What an endpoint says of itself: in the log, in a fatal message and in a dump. */
#include "engine/base/system.h"
#include "engine/transport/verbs/endpoint/endpoint.h"

#include <inttypes.h>

static const char *const states[] = {[XYZ_UNCONNECTED] = "unconnected",
                                     [XYZ_DATAGRAMS] = "datagrams",
                                     [XYZ_CONNECTED] = "connected",
                                     [XYZ_DRAINING] = "draining",
                                     [XYZ_BLOCKED] = "blocked",
                                     [XYZ_PARKED] = "parked",
                                     [XYZ_ENDED] = "ended"};

#define EVENT_TEXT 256
#define EVENTS_TOLD 8

static const char *event_text(const xyz_endpoints_t *all, const xyz_event_t *event,
                              char text[EVENT_TEXT])
{
    const xyz_candidate_t *port = &all->network->rails[event->rail].port;
    char transport[XYZ_TRANSPORTS_TEXT];
    xyz_transports_text(event->transport, transport);
    snprintf(text, EVENT_TEXT, "%s (%s on %s:%u): %s", states[event->state], transport,
             port->device, port->port, event->cause);
    return text;
}

void xyz_endpoint_note(xyz_endpoint_t *endpoint, const char *cause)
{
    const xyz_rail_t *rail =
        endpoint->paths != NULL ? endpoint->paths[endpoint->path].rail : endpoint->rail;
    xyz_event_t *event = &endpoint->all->history[endpoint->all->events++ % XYZ_HISTORY];
    char rank[XYZ_RANK_TEXT];
    char text[EVENT_TEXT];
    *event = (xyz_event_t){endpoint->flow.peer->name,    cause,
                           (uint32_t)xyz_milliseconds(), endpoint->state,
                           (uint8_t)endpoint->transport, (uint8_t)rail->index};
    XYZ_LOG(endpoint->all->part.engine, XYZ_LOG_STATES, "rank %s is %s",
            xyz_peer_text(endpoint->flow.peer, rank), event_text(endpoint->all, event, text));
}

void xyz_endpoint_recount(xyz_part_t *part, const xyz_peer_t *peer, FILE *out)
{
    const xyz_endpoints_t *all = xyz_endpoints_of(part->engine);
    const xyz_event_t *latest[EVENTS_TOLD];
    size_t count = 0;
    for (size_t age = 1; age <= xyz_min(all->events, XYZ_HISTORY) && count < EVENTS_TOLD; age++) {
        const xyz_event_t *event = &all->history[(all->events - age) % XYZ_HISTORY];
        if (event->peer == peer->name) {
            latest[count++] = event;
        }
    }
    fputs(count != 0 ? "  The latest events of its endpoint:\n" : "", out);
    uint32_t now = (uint32_t)xyz_milliseconds();
    char text[EVENT_TEXT];
    while (count != 0) {
        const xyz_event_t *event = latest[--count];
        fprintf(out, "  %8.3f s ago: %s\n", (now - event->time_ms) / 1000.0,
                event_text(all, event, text));
    }
}

void xyz_endpoint_describe(xyz_part_t *part, const xyz_peer_t *peer, FILE *out)
{
    (void)part;
    const xyz_endpoint_t *endpoint = peer != NULL ? xyz_endpoint_if_awake(peer) : NULL;
    if (endpoint == NULL) {
        fputs(peer != NULL && peer->state[XYZ_PART_VERBS] != NULL ? "; ud, parked" : "", out);
        return;
    }
    const xyz_flow_t *flow = &endpoint->flow;
    const xyz_watch_t *watch = &endpoint->watch;
    char name[XYZ_TRANSPORTS_TEXT];
    xyz_transports_text(endpoint->transport, name);
    fprintf(out,
            "; %s, %s%s, %u packets sent, %u unacknowledged, %u resent, %u received, "
            "%u RDMA under way",
            name, states[endpoint->state], flow->closed ? " (it has finalized)" : "", flow->next,
            xyz_flow_unacked(flow), flow->resends, flow->expected, endpoint->pieces);
    if (watch->progress_time != 0) {
        fprintf(out, ", last progress %" PRIu64 " ms ago",
                xyz_milliseconds() - watch->progress_time);
    }
    if (watch->silence.no_reply_ms != 0) {
        fprintf(out, ", no reply for %u ms", watch->silence.no_reply_ms);
    }
    if (endpoint->fault != NULL) {
        fprintf(out, ", last fault: %s", endpoint->fault);
    }
}
