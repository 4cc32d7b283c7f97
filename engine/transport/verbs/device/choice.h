/* Which ports and addresses a rank uses, as pure functions of plain data. */
#ifndef XYZ_VERBS_DEVICE_CHOICE_H
#define XYZ_VERBS_DEVICE_CHOICE_H

#include "engine/core/config.h"
#include "engine/transport/verbs/device/route.h"

struct xyz_engine;

/* A port with one of its GIDs, which a rank might use. */
typedef struct {
    char device[64];
    char interface[16]; /* empty on InfiniBand */
    unsigned port;
    xyz_gid_t gid;
    uint16_t pkey; /* without the membership bit; 0 if the port lacks the one that is wanted */
    uint16_t pkey_index;
    unsigned transports; /* that the device claims */
    bool active;
    bool software;
    bool is_slow;          /* much slower than another of the node's */
    unsigned device_index; /* in libibverbs' list */
    unsigned distance;
    unsigned speed; /* in 0.5 Gb/s */
} xyz_candidate_t;

typedef struct {
    xyz_candidate_t *items;
    size_t count;
    const xyz_config_t *config;
    unsigned max_rails; /* that the parameter and the locked memory allow; at least 1 */
    void **contexts;    /* by device_index, while devices are kept open */
    size_t device_count;
} xyz_candidates_t;

/* Sets is_slow, once all are there. */
void xyz_mark_slow_ports(xyz_candidates_t *all);

/* Whether the lists leave a device out, as far as the names of the node's devices show that. */
bool xyz_is_left_out(const xyz_config_t *config, const char *device, const char *const *all,
                     size_t count);

/* Whether the rank's turn has put another port first than a rank with the first turn gets. */
bool xyz_is_spread(const xyz_candidates_t *all, const xyz_candidate_t *first);

/* A bit for each entry of if_include or if_exclude that matches no candidate. */
unsigned xyz_filter_strays(const xyz_filter_t *filter, const xyz_candidates_t *all);

/* For messages: a list's entries that have those bits, and all the ports. */
void xyz_describe_entries(const xyz_filter_t *filter, unsigned entries, char text[XYZ_PORT_TEXT]);
void xyz_describe_ports(const xyz_candidates_t *all, char text[XYZ_PORT_TEXT]);

/* Adds to the reason for having no port any entries of if_include that match none. */
void xyz_explain_strays(const xyz_candidates_t *all, char reason[XYZ_PORT_TEXT]);

/* Why a candidate cannot be used, or NULL. */
const char *xyz_candidate_fault(const xyz_candidates_t *all, const xyz_candidate_t *candidate);

/* How a usable candidate compares with the best. */
const char *xyz_candidate_standing(const xyz_candidate_t *best, const xyz_candidate_t *candidate);

/* The best candidate of each port to use, the best port first; ranks spread over ports that are
 * equally good. If there is none, says why. */
size_t xyz_choose_ports(const xyz_candidates_t *all, unsigned node_rank,
                        const xyz_candidate_t *ports[XYZ_RAILS], const char **reason);

/* The addresses to publish: one for each subnet of each port, as far as there is room. */
size_t xyz_choose_gids(const xyz_candidates_t *all, const xyz_candidate_t *const *ports,
                       size_t port_count, xyz_gid_t gids[XYZ_GIDS]);

/* ports.c. What ports this node has; the caller frees all->items. False if there are devices, but
 * none that can be opened. */
bool xyz_ports_find(const struct xyz_engine *engine, xyz_candidates_t *all);

#endif
