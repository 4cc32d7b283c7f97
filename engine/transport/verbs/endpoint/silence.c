#include "engine/transport/verbs/endpoint/silence.h"

#include "engine/transport/verbs/endpoint/timing.h"

static xyz_silence_t add_pause(xyz_silence_t silence, xyz_observation_t seen)
{
    /* A peer that computes may be unable to make a connection until it has ended the last. */
    bool has_excuse = seen.is_blocked || (seen.is_refused && !seen.is_polling);
    silence.no_reply_ms = seen.has_answered ? 0 : silence.no_reply_ms + seen.pause_ms;
    silence.no_ack_ms += seen.is_polling && seen.has_lane && seen.awaits_ack ? seen.pause_ms : 0;
    silence.no_rdma_ms += seen.is_polling ? seen.pause_ms : 0;
    silence.no_progress_ms +=
        seen.has_answered && !seen.has_lane && !has_excuse ? seen.pause_ms : 0;
    return silence;
}

static unsigned next_pause(xyz_observation_t seen)
{
    bool computes = seen.has_answered && !seen.is_polling && (seen.has_lane || seen.is_blocked);
    bool has_time = seen.timeout_ms >= 8 * XYZ_COMPUTING_PEER_PAUSE_MS;
    return (unsigned)xyz_min(xyz_max(2 * (size_t)seen.pause_ms, XYZ_FIRST_PAUSE_MS),
                             computes && has_time ? XYZ_COMPUTING_PEER_PAUSE_MS
                                                  : XYZ_LONGEST_PAUSE_MS);
}

xyz_verdict_t xyz_judge_silence(xyz_silence_t before, xyz_observation_t seen)
{
    xyz_verdict_t verdict = {XYZ_CALL_AGAIN, next_pause(seen), add_pause(before, seen)};
    xyz_silence_t *silence = &verdict.silence;
    if (silence->no_progress_ms >= xyz_max(seen.timeout_ms, XYZ_LEAST_NO_PROGRESS_LIMIT_MS)) {
        verdict.action = XYZ_LOSE_FOR_NO_PROGRESS;
    } else if (silence->no_reply_ms >= seen.timeout_ms) {
        verdict.action = seen.needs_peer ? XYZ_LOSE_FOR_NO_REPLY : XYZ_STOP_CALLING;
    } else if (silence->no_ack_ms >= XYZ_NO_ACK_LIMIT_MS) {
        verdict.action = XYZ_REPLACE_LANE;
        silence->no_ack_ms = 0;
    } else if (silence->no_rdma_ms >= XYZ_NO_RDMA_LIMIT_MS) {
        verdict.action = XYZ_REPLACE_RDMA;
        silence->no_rdma_ms = 0;
    }
    return verdict;
}
