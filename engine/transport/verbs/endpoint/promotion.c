/* Moving between datagrams and connections, as the budget of queue pairs allows. */
#include "engine/transport/verbs/endpoint/endpoint.h"

#include <errno.h>

static const char *const none_to_spare = "one side has no queue pair to spare";

/* An endpoint that has sent nothing on a connection yet loses nothing by making do with datagrams.
 */
bool xyz_path_may_fall_back(const xyz_path_t *path)
{
    return (path->endpoint->flow.next == 0 || path->endpoint->state == XYZ_DATAGRAMS) &&
           xyz_path_datagrams(path) != 0;
}

bool xyz_endpoint_is_refused(const xyz_endpoint_t *endpoint)
{
    return endpoint->refusal != 0 &&
           endpoint->all->now - endpoint->last_refusal < XYZ_REFUSAL_IS_RECENT_MS;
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
            (!needs_place || xyz_map_get(&endpoint->all->slots.all, path->slot_key) != NULL)) {
            endpoint->path = index;
            return;
        }
    }
}

void xyz_path_refused(xyz_path_t *path, int error)
{
    xyz_endpoint_t *endpoint = path->endpoint;
    uint64_t now = endpoint->all->now;
    XYZ_LOG(endpoint->all->part.engine, XYZ_LOG_CALLS, "a connection to rank %u is refused: %s",
            xyz_name_rank(path->route.name), strerror(error));
    path->next_try = now + XYZ_BACK_OFF_MS;
    if (path != &endpoint->paths[endpoint->path] || endpoint->state == XYZ_CONNECTED) {
        return;
    }
    if (!xyz_endpoint_wants_connection(endpoint)) {
        endpoint->talk = 0;
        return;
    }
    if (endpoint->refusal == 0) {
        xyz_endpoint_note(endpoint, "one side refuses a connection");
    }
    endpoint->first_refusal = endpoint->refusal != 0 ? endpoint->first_refusal : now;
    endpoint->last_refusal = now;
    endpoint->refusal = error;
    bool persists = now - endpoint->first_refusal >= XYZ_REFUSAL_PASSES_MS;
    if (xyz_path_may_fall_back(path) || (persists && xyz_path_datagrams(path) != 0)) {
        xyz_endpoint_set_transport(endpoint, xyz_path_datagrams(path), none_to_spare);
        path->is_trusted = true;
        xyz_endpoint_attach(endpoint);
    } else if (endpoint->fault != NULL) {
        try_another_path(endpoint, !persists);
    } else if (error != EDQUOT && now - endpoint->first_refusal >= XYZ_REFUSAL_IS_FINAL_MS) {
        xyz_endpoint_lose(endpoint, "no queue pair", strerror(error));
    }
}

/* All ranks of a node share its firmware, so each keeps to its share of what that can connect. */
static bool takes_turn(xyz_endpoints_t *all)
{
    if (all->next_promotion > all->now + XYZ_PROMOTION_BURST_MS) {
        return false;
    }
    all->next_promotion = xyz_max(all->next_promotion, all->now) +
                          (uint64_t)all->network->shape.node_ranks * XYZ_PROMOTION_MS;
    return true;
}

bool xyz_endpoint_promote(xyz_endpoint_t *endpoint)
{
    xyz_endpoints_t *all = endpoint->all;
    bool is_bridging = xyz_endpoint_wants_connection(endpoint);
    if (endpoint->state != XYZ_DATAGRAMS || endpoint->flow.is_leaving ||
        (is_bridging ? endpoint->is_resting && !xyz_endpoint_awaits(endpoint)
                     : endpoint->talk < XYZ_PROMOTE_AFTER_DATAGRAMS)) {
        return false;
    }
    xyz_path_t *path = xyz_endpoint_path(endpoint);
    bool needs_place =
        !is_bridging && path->tries == 0 && xyz_map_get(&all->slots.all, path->slot_key) == NULL;
    if (path->plan.connected == 0 || path->next_try > all->now + XYZ_BACK_OFF_MS / 2 ||
        (needs_place && all->network->connections >= all->network->shape.max_qps) ||
        path->tries * XYZ_LONGEST_PAUSE_MS > XYZ_BACK_OFF_MS) {
        xyz_endpoint_set_transport(endpoint, xyz_path_datagrams(path), none_to_spare);
        endpoint->talk = path->tries = 0;
        return false;
    }
    if (needs_place && (all->now < path->next_try || !takes_turn(all))) {
        return false;
    }
    if (all->now >= path->next_try) {
        path->next_try =
            all->now +
            (path->tries++ < XYZ_QUICK_PROMOTION_TRIES ? XYZ_FIRST_PAUSE_MS : XYZ_LONGEST_PAUSE_MS);
        xyz_path_call(path, path->plan.connected, true);
    }
    return true;
}
