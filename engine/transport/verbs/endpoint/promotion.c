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

static bool has_datagrams(const xyz_path_t *path)
{
    return xyz_path_rail(path)->address->transports & path->route.rail.transports &
           XYZ_TRANSPORT_UD;
}

static bool is_of_our_job(const xyz_path_t *path)
{
    return xyz_same_job(path->route.name, path->endpoint->verbs->network.name);
}

/* An endpoint that has sent nothing yet loses nothing by making do with datagrams. */
bool xyz_path_may_fall_back(const xyz_path_t *path)
{
    return path->endpoint->flow.next == 0 && is_of_our_job(path) && has_datagrams(path);
}

bool xyz_endpoint_is_refused(const xyz_endpoint_t *endpoint)
{
    return endpoint->refusal != 0 && endpoint->verbs->now - endpoint->last_refusal < RECENT_REFUSAL;
}

/* A path that has had a connection keeps its place in both ranks' budgets. Silent ones are left
 * out.
 */
static void try_another_path(xyz_endpoint_t *endpoint, bool needs_place)
{
    for (unsigned i = 1; i < endpoint->path_count; i++) {
        unsigned index = (endpoint->path + i) % endpoint->path_count;
        const xyz_path_t *path = &endpoint->paths[index];
        if (!path->is_called &&
            (!needs_place || xyz_map_get(&endpoint->verbs->slots, path->slot_key) != NULL)) {
            endpoint->path = index;
            return;
        }
    }
}

void xyz_path_refused(xyz_path_t *path, int error)
{
    xyz_endpoint_t *endpoint = path->endpoint;
    uint64_t now = endpoint->verbs->now;
    path->next_try = now + REFUSED_REST;
    if (path != &endpoint->paths[endpoint->path] || endpoint->connection != NULL) {
        return;
    }
    if (endpoint->transport == XYZ_TRANSPORT_UD) {
        endpoint->talk = 0;
        return;
    }
    endpoint->first_refusal = endpoint->refusal != 0 ? endpoint->first_refusal : now;
    endpoint->last_refusal = now;
    endpoint->refusal = error;
    bool persists = now - endpoint->first_refusal >= PASSING_REFUSAL;
    if (xyz_path_may_fall_back(path) ||
        (persists && has_datagrams(path) && (is_of_our_job(path) || endpoint->fault != NULL))) {
        xyz_endpoint_set_transport(endpoint, XYZ_TRANSPORT_UD,
                                   "one side has no queue pair to spare");
        path->is_trusted = true;
        xyz_endpoint_attach(endpoint);
    } else if (endpoint->fault != NULL) {
        try_another_path(endpoint, !persists);
    } else if (error != EDQUOT && now - endpoint->first_refusal >= FINAL_REFUSAL) {
        xyz_endpoint_fail(endpoint, "no queue pair", strerror(error));
    }
}

bool xyz_endpoint_promote(xyz_endpoint_t *endpoint)
{
    xyz_verbs_t *verbs = endpoint->verbs;
    if (endpoint->talk < XYZ_TALKATIVE || !endpoint->flow.ops->is_lossy ||
        endpoint->flow.is_leaving) {
        return false;
    }
    xyz_path_t *path = xyz_endpoint_path(endpoint);
    const xyz_connection_slot_t *slot = xyz_map_get(&verbs->slots, path->slot_key);
    bool costs_nothing = slot != NULL;
    if (path->plan.connected == 0 || path->next_try > verbs->now + LONGEST_PAUSE ||
        (!costs_nothing && verbs->network.connections >= verbs->network.shape.max_qps &&
         path->tries == 0) ||
        path->tries * LONGEST_PAUSE > REFUSED_REST) {
        endpoint->talk = path->tries = 0;
        return false;
    }
    if (verbs->now >= path->next_try) {
        path->next_try = verbs->now + (path->tries++ < 4 ? FIRST_PAUSE : LONGEST_PAUSE);
        xyz_path_call(path, path->plan.connected, true);
    }
    return true;
}
