/* Decisions about ports and memory, as pure functions of plain data. */
#ifndef XYZ_VERBS_CHOICE_H
#define XYZ_VERBS_CHOICE_H

#include "engine/core/config.h"

/* One way onto a fabric: a port with one of its GIDs. */
typedef struct {
    char device[64];
    char interface[16]; /* empty on InfiniBand */
    unsigned port;
    unsigned gid_index;
    uint8_t gid[16];
    enum { XYZ_INFINIBAND, XYZ_ROCE_V1, XYZ_ROCE_V2, XYZ_IWARP } fabric;
    bool active;
    bool has_srq;
    bool software;
    unsigned distance;
    unsigned speed; /* any unit */
} xyz_candidate_t;

/* The best candidate; ranks spread over ports that are equally good. NULL, with a reason, if none
 * can be used. The candidates of one port are adjacent. */
const xyz_candidate_t *xyz_choose_port(const xyz_candidate_t *candidates, size_t count,
                                       const xyz_config_t *config, unsigned node_rank,
                                       const char **reason);

void xyz_describe_port(const xyz_candidate_t *port, char *text, size_t size);

/* How a rank spends the memory that it may lock. */
typedef struct {
    unsigned send_slots;
    unsigned receive_slots;
    size_t user_bytes; /* the most of users' buffers that may be pinned at once */
    size_t piece;      /* the most that one RDMA operation moves */
} xyz_budget_t;

/* The least locked memory that will do. */
size_t xyz_budget_floor(void);
xyz_budget_t xyz_choose_budget(size_t lockable, size_t max_receives, size_t max_message);

#endif
