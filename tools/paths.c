/* --check: the first rank of each node tries every other node, in rounds of disjoint pairs. Each
 * round has a new engine, so that what one round has learnt does not sway the next. Ranks talk only
 * through the launcher, so the check works whatever is wrong with the network. */
#include "tools/info.h"

#include <mpi.h>
#include <sched.h>
#include <unistd.h>

#define MOST_SECONDS 5
#define ROUND_TRIPS 200
#define KIND 0
#define MULTICAST_MILLISECONDS 1000
#define PROBE_MILLISECONDS 10

typedef struct {
    double microseconds;
    char transport[XYZ_TRANSPORTS_TEXT];
    char here[XYZ_PORT_TEXT];
    char there[XYZ_PORT_TEXT];
    char failure[sizeof(info_cause)];
    char multicast[96];
} result_t;

typedef struct {
    uint32_t rank;
    char name[68];
} node_t;

static char address_key[48];
static xyz_engine_t *engine;
static unsigned arrivals;
static unsigned char payload[XYZ_EAGER_MAX];

static bool lookup(void *context, xyz_name_t name, xyz_address_t *address)
{
    (void)context;
    return mca_common_xyz_get(name, address_key, address, sizeof(*address));
}

static void arrive(xyz_peer_t *peer, unsigned kind, const void *data, size_t length)
{
    (void)kind;
    if (length > sizeof(payload) || memcmp(data, payload, length) != 0) {
        xyz_peer_lose(peer, "bad packet", "wrong bytes", NULL, NULL);
    }
    arrivals++;
}

/* False once the peer is lost, with the cause in info_cause. */
static bool await(xyz_peer_t *peer, unsigned count)
{
    uint64_t deadline = xyz_milliseconds() + (uint64_t)MOST_SECONDS * 3000;
    while (arrivals < count && !peer->has_ended) {
        if (xyz_engine_progress(engine) == 0) {
            sched_yield();
        }
        if (xyz_milliseconds() > deadline) {
            snprintf(info_cause, sizeof(info_cause), "the other side gave up");
            xyz_peer_end(peer);
        }
    }
    return !peer->has_ended;
}

/* Both start with a long message, so both notice a path that is dead or passes only short ones. */
static void measure(xyz_peer_t *peer, bool leads, result_t *result)
{
    uint64_t start = 0;
    xyz_lane_post(peer, KIND, payload, sizeof(payload));
    for (unsigned trip = 1; trip <= 2 * ROUND_TRIPS && await(peer, leads ? trip : trip + 1);
         trip++) {
        start = trip == ROUND_TRIPS + 1 ? xyz_nanoseconds() : start;
        xyz_lane_post(peer, KIND, payload, 8);
    }
    if (await(peer, 2 * ROUND_TRIPS + 1)) {
        result->microseconds = (double)(xyz_nanoseconds() - start) / 2000 / ROUND_TRIPS;
    }
}

/* The follower probes until the leader has heard that, or has given up. */
static void try_multicast(xyz_peer_t *peer, bool leads, uint64_t key, result_t *result)
{
    const char *fault;
    xyz_channel_t *channel = xyz_channel_open(engine, key, 2, &fault);
    uint64_t end = xyz_milliseconds() + (uint64_t)MULTICAST_MILLISECONDS * (leads ? 1 : 2);
    for (uint64_t next = 0;
         channel != NULL && xyz_milliseconds() < end &&
         (leads ? !xyz_channel_has_heard(channel) : arrivals == 2 * ROUND_TRIPS + 1);) {
        if (!leads && xyz_milliseconds() >= next) {
            next = xyz_milliseconds() + PROBE_MILLISECONDS;
            xyz_channel_probe(channel);
        }
        xyz_engine_progress(engine);
        sched_yield();
    }
    if (leads) {
        xyz_lane_post(peer, KIND, payload, 8);
    }
    if (channel != NULL) {
        fault = xyz_channel_has_heard(channel) ? NULL : "its packets do not arrive";
        xyz_channel_close(engine, key);
    }
    snprintf(result->multicast, sizeof(result->multicast), "%s%s",
             fault == NULL ? "multicast works" : "no multicast: ", fault == NULL ? "" : fault);
}

static void try_peer(xyz_name_t name, result_t *result)
{
    xyz_address_t there;
    xyz_peer_t *peer = xyz_peer_get(engine, name);
    xyz_peer_address(peer, &there);
    memcpy(result->here, engine->address.port_text, sizeof(result->here));
    memcpy(result->there, there.port_text, sizeof(result->there));
    arrivals = 0;
    measure(peer, engine->host.name < name, result);
    if (peer->reachable) {
        xyz_verbs_describe_path(peer, result->transport, result->here, result->there);
    }
    if (!peer->has_ended) {
        try_multicast(peer, engine->host.name < name,
                      engine->address.network.key ^ there.network.key, result);
    }
    xyz_engine_drain(engine);
    if (peer->has_ended) {
        memcpy(result->failure, info_cause, sizeof(info_cause));
    }
}

/* A node that cannot start an engine still says why, in its address. */
static void start_engine(const xyz_config_t *config, xyz_name_t name, const char *host,
                         xyz_address_t *address)
{
    engine = info_engine(config, name, host, lookup);
    if (engine != NULL) {
        engine->handlers[KIND] = arrive;
        *address = engine->address;
    } else {
        *address = (xyz_address_t){.wire_version = XYZ_WIRE_VERSION};
        snprintf(address->port_text, sizeof(address->port_text), "%.159s", info_cause);
    }
}

/* In round r, node i meets node r - i. Only the lower one's result is shown. */
static void play_round(const xyz_config_t *config, const node_t *nodes, size_t count, size_t own,
                       size_t round)
{
    uint32_t job = xyz_name_job(mca_common_xyz_name(opal_proc_local_get()));
    size_t other = (round + count - own) % count;
    bool plays = own < count && other != own;
    xyz_address_t address;
    result_t result = {0};
    char key[48];
    snprintf(address_key, sizeof(address_key), "xyz.check.%zu", round);
    if (plays) {
        start_engine(config, xyz_name(job, nodes[own].rank), nodes[own].name, &address);
        mca_common_xyz_put(address_key, &address, sizeof(address));
    }
    mca_common_xyz_fence();
    if (!plays) {
        return;
    }
    if (engine != NULL) {
        try_peer(xyz_name(job, nodes[other].rank), &result);
        xyz_engine_destroy(engine);
    } else {
        memcpy(result.failure, info_cause, sizeof(info_cause));
    }
    snprintf(key, sizeof(key), "xyz.result.%zu", other);
    if (own < other) {
        mca_common_xyz_put(key, &result, sizeof(result));
    }
}

static void show_results(const node_t *nodes, size_t count, uint32_t job)
{
    info_begin(nodes[0].name);
    info_section("paths", count > 1 ? "Paths" : "Paths (there is only one node)");
    for (size_t from = 0; from < count; from++) {
        for (size_t to = from + 1; to < count; to++) {
            result_t result = {.failure = "no result"};
            char key[48];
            snprintf(key, sizeof(key), "xyz.result.%zu", to);
            mca_common_xyz_get(xyz_name(job, nodes[from].rank), key, &result, sizeof(result));
            bool works = result.failure[0] == '\0';
            info_row();
            info_text("status", works ? "ok" : "failed", 6);
            info_text("from", nodes[from].name, 10);
            info_text("to", nodes[to].name, 10);
            info_text("transport", result.transport, 3);
            info_number("latency_us", result.microseconds, works ? "%8.2f us" : NULL);
            info_text("failure", result.failure, works ? -1 : 0);
            info_text("multicast", result.multicast, works ? 0 : -1);
            info_text("here", result.here, 0);
            info_text("there", result.there, 0);
            info_problems += !works;
        }
    }
    info_end();
}

static size_t find_nodes(node_t *nodes, int ranks, uint32_t job)
{
    size_t count = 0;
    for (uint32_t rank = 0; rank < (uint32_t)ranks; rank++) {
        size_t seen = 0;
        nodes[count] = (node_t){.rank = rank};
        mca_common_xyz_get(xyz_name(job, rank), "xyz.host", nodes[count].name,
                           sizeof(nodes[count].name) - 1);
        while (strcmp(nodes[seen].name, nodes[count].name) != 0) {
            seen++;
        }
        count += seen == count;
    }
    return count;
}

/* Only one fails, or the launcher might end it before it has spoken. */
static int report_singletons(void)
{
    char host[256] = "";
    gethostname(host, sizeof(host) - 1);
    if (info_is_first_sibling()) {
        info_begin(host);
        info_section("findings", "Findings");
        info_singletons();
        info_end();
    }
    return info_problems != 0;
}

int info_check_paths(void)
{
    xyz_config_t config;
    int rank;
    int ranks;
    if (info_lacks_pmix()) { /* MPI_Init might abort */
        return report_singletons();
    }
    setenv("OMPI_MCA_pml", "ob1", true);
    setenv("OMPI_MCA_btl", "self,tcp", true); /* it must start, but carries nothing */
    setenv("OMPI_MCA_mtl", "^xyz", true);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks == 1 && info_has_siblings()) {
        MPI_Finalize();
        return report_singletons();
    }
    mca_common_xyz_register(NULL);
    mca_common_xyz_read_config("btl", &config);
    config.path_timeout = (unsigned)xyz_min(config.path_timeout, MOST_SECONDS);
    for (size_t i = 0; i < sizeof(payload); i++) {
        payload[i] = (unsigned char)(i * 7 + i / 251);
    }

    uint32_t job = xyz_name_job(mca_common_xyz_name(opal_proc_local_get()));
    node_t *nodes = calloc((size_t)ranks, sizeof(*nodes));
    if (nodes == NULL) {
        return MPI_Abort(MPI_COMM_WORLD, 1);
    }
    mca_common_xyz_put("xyz.host", opal_process_info.nodename,
                       strlen(opal_process_info.nodename) + 1);
    mca_common_xyz_fence();
    size_t count = find_nodes(nodes, ranks, job);
    size_t own = 0;
    while (own < count && nodes[own].rank != (uint32_t)rank) {
        own++;
    }
    for (size_t round = 0; round < count; round++) {
        play_round(&config, nodes, count, own, round);
    }
    mca_common_xyz_fence();
    if (rank == 0) {
        show_results(nodes, count, job);
    }
    free(nodes);
    MPI_Finalize();
    return info_problems != 0;
}
