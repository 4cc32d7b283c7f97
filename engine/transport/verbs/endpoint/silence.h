/* What to do about a peer that makes no progress, as a pure function. It is asked before each call
 * to that peer. Times are sums of the pauses between calls, so a rank that was suspended does not
 * hold that time against its peers. */
#ifndef XYZ_VERBS_ENDPOINT_SILENCE_H
#define XYZ_VERBS_ENDPOINT_SILENCE_H

#include "engine/base/base.h"

typedef struct {
    unsigned no_reply_ms;    /* since the peer last answered on any path */
    unsigned no_ack_ms;      /* since it last acknowledged, while it was polling */
    unsigned no_rdma_ms;     /* since an RDMA operation last finished, while it was polling */
    unsigned no_progress_ms; /* in which it answered, but no lane came about or lasted */
} xyz_silence_t;

/* What was seen since the last call. */
typedef struct {
    unsigned pause_ms; /* 0 before the first call */
    unsigned timeout_ms;
    bool has_answered;
    bool is_polling; /* its answers show that it is in MPI, with nothing left to read */
    bool has_lane;
    bool is_blocked; /* the endpoint's state */
    bool is_refused; /* one side has just refused a connection */
    bool awaits_ack; /* for a packet that has been posted */
    bool needs_peer; /* if not, we only owe it an acknowledgement or a goodbye */
} xyz_observation_t;

typedef enum {
    XYZ_CALL_AGAIN,
    XYZ_REPLACE_RDMA, /* break the connections that have RDMA under way, and call again */
    XYZ_REPLACE_LANE, /* give up the lane, and call again */
    XYZ_STOP_CALLING, /* the peer may have left, and nothing is lost */
    XYZ_LOSE_FOR_NO_REPLY,
    XYZ_LOSE_FOR_NO_PROGRESS,
} xyz_action_t;

typedef struct {
    xyz_action_t action;
    unsigned pause_ms; /* until the next call */
    xyz_silence_t silence;
} xyz_verdict_t;

xyz_verdict_t xyz_judge_silence(xyz_silence_t before, xyz_observation_t seen);

#endif
