/* Moving between datagrams and connections, as the budget of queue pairs allows. */
#include "engine/transport/verbs/endpoint/endpoint.h"

#include <errno.h>

/* In milliseconds. */
#define FIRST_PAUSE 20
#define LONGEST_PAUSE 250
#define REFUSED_REST 10000
#define PASSING_REFUSAL 300 /* a broken connection's buffers have come back by then */
#define FINAL_REFUSAL 2000
#define RECENT_REFUSAL 1000

static bool has_datagrams(const xyz_way_t *way)
{
    return xyz_way_rail(way)->address->transports & way->route.rail.transports & XYZ_TRANSPORT_UD;
}

static bool is_of_our_job(const xyz_way_t *way)
{
    return xyz_same_job(way->route.name, way->link->verbs->network.name);
}

/* A link that has sent nothing yet loses nothing by making do with datagrams. */
bool xyz_way_may_fall_back(const xyz_way_t *way)
{
    return way->link->flow.next == 0 && is_of_our_job(way) && has_datagrams(way);
}

bool xyz_link_is_refused(const xyz_link_t *link)
{
    return link->refusal != 0 && link->verbs->now - link->last_refusal < RECENT_REFUSAL;
}

/* A way that has had a connection keeps its place in both ranks' budgets. Silent ones are left out.
 */
static void try_another_way(xyz_link_t *link, bool needs_place)
{
    for (unsigned i = 1; i < link->way_count; i++) {
        unsigned index = (link->way + i) % link->way_count;
        const xyz_way_t *way = &link->ways[index];
        if (!way->is_called &&
            (!needs_place || xyz_map_get(&link->verbs->cables, way->cable_key) != NULL)) {
            link->way = index;
            return;
        }
    }
}

void xyz_way_refused(xyz_way_t *way, int error)
{
    xyz_link_t *link = way->link;
    uint64_t now = link->verbs->now;
    way->next_try = now + REFUSED_REST;
    if (way != &link->ways[link->way] || link->connection != NULL) {
        return;
    }
    if (link->transport == XYZ_TRANSPORT_UD) {
        link->talk = 0;
        return;
    }
    link->first_refusal = link->refusal != 0 ? link->first_refusal : now;
    link->last_refusal = now;
    link->refusal = error;
    bool persists = now - link->first_refusal >= PASSING_REFUSAL;
    if (xyz_way_may_fall_back(way) ||
        (persists && has_datagrams(way) && (is_of_our_job(way) || link->fault != NULL))) {
        xyz_link_set_transport(link, XYZ_TRANSPORT_UD, "one side has no queue pair to spare");
        way->is_trusted = true;
        xyz_link_attach(link);
    } else if (link->fault != NULL) {
        try_another_way(link, !persists);
    } else if (error != EDQUOT && now - link->first_refusal >= FINAL_REFUSAL) {
        xyz_link_fail(link, "no queue pair", strerror(error));
    }
}

bool xyz_link_promote(xyz_link_t *link)
{
    xyz_verbs_t *verbs = link->verbs;
    if (link->talk < XYZ_TALKATIVE || !link->flow.link->is_lossy || link->flow.is_leaving) {
        return false;
    }
    xyz_way_t *way = xyz_link_way(link);
    const xyz_cable_t *cable = xyz_map_get(&verbs->cables, way->cable_key);
    bool costs_nothing = cable != NULL;
    if (way->plan.connected == 0 || way->next_try > verbs->now + LONGEST_PAUSE ||
        (!costs_nothing && verbs->network.connections >= verbs->network.shape.max_qps &&
         way->tries == 0) ||
        way->tries * LONGEST_PAUSE > REFUSED_REST) {
        link->talk = way->tries = 0;
        return false;
    }
    if (verbs->now >= way->next_try) {
        way->next_try = verbs->now + (way->tries++ < 4 ? FIRST_PAUSE : LONGEST_PAUSE);
        xyz_way_call(way, way->plan.connected, true);
    }
    return true;
}
