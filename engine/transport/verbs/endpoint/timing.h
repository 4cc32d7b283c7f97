/* Every time and count by which an endpoint decides. Times are in milliseconds; a tick is
 * XYZ_TICK_MILLISECONDS spent in progress. docs/protocol.md tells how they play together. */
#ifndef XYZ_VERBS_ENDPOINT_TIMING_H
#define XYZ_VERBS_ENDPOINT_TIMING_H

/* When a busy endpoint starts to probe its peer, and an idle one is parked or rests. */
#define XYZ_PROBE_AFTER_TICKS 25
#define XYZ_PROBE_BY_CM_AFTER_TICKS 250 /* a probe through rdma_cm costs a queue pair */
#define XYZ_PARK_AFTER_TICKS 25

/* Waking a peer's helper thread. A peer that polls answers a request sooner than the first of
 * these, and acknowledges by itself sooner than the second. A helper that a probe has woken polls
 * for the third, so that its rank counts as polling. */
#define XYZ_WAKE_AFTER_NANOSECONDS 50000
#define XYZ_WAKE_AFTER_TICKS 4
#define XYZ_WANTED_MS 16

/* The pause between two calls to a peer doubles from the first to the longest. */
#define XYZ_FIRST_PAUSE_MS 20
#define XYZ_LONGEST_PAUSE_MS 250
#define XYZ_COMPUTING_PEER_PAUSE_MS 1000 /* it answers, but is outside MPI */

/* Limits on the counts of xyz_silence_t. That on no_reply_ms is the path_timeout parameter. */
#define XYZ_NO_ACK_LIMIT_MS 1000
#define XYZ_NO_RDMA_LIMIT_MS 20000
#define XYZ_LEAST_NO_PROGRESS_LIMIT_MS 5000 /* else path_timeout */

/* A peer is polling if it has counted this many idle ticks between two answers. That is more than
 * it may delay an acknowledgement. */
#define XYZ_POLLING_PEER_TICKS 4

/* While its own path does not answer, an endpoint probes one more of the others each time this has
 * passed. It leaves its own once another has answered this many calls that its own has not, and its
 * own has been silent for this long. A connection's own traffic may be crowding the probes out. */
#define XYZ_PROBE_NEXT_PATH_MS 60
#define XYZ_OUTLIVED_CALLS 3
#define XYZ_LEAVE_PATH_MS 300
#define XYZ_LEAVE_CONNECTED_PATH_MS 2000

/* Lanes that break with no progress in between. Breaks further apart are unrelated. */
#define XYZ_RELATED_BREAKS_MS 5000
#define XYZ_BREAKS_WITHOUT_PAUSE 8

/* A peer that owes us nothing is probed in its turn, since the program may be waiting for it; and
 * at once if it keeps repeating packets, since our acknowledgements may be getting lost. */
#define XYZ_SUSPECT_EVERY_MS 500
#define XYZ_SUSPECT_IF_QUIET_MS 1000
#define XYZ_SUSPECT_AFTER_REPEATS 3

/* Asking for a connection that is not needed: a promotion, or a further rail. */
#define XYZ_PROMOTE_AFTER_DATAGRAMS 64
#define XYZ_QUICK_PROMOTION_TRIES 4
#define XYZ_PROMOTION_MS 4 /* of a node's firmware, for one of its own and one of a peer's */
#define XYZ_PROMOTION_BURST_MS 1000
#define XYZ_STRIPE_TRIES 7 /* with doubling pauses, 2.5 s in all */
#define XYZ_BACK_OFF_MS 10000

/* One side refuses a connection that is needed. */
#define XYZ_REFUSAL_PASSES_MS 300 /* a broken connection's buffers have come back by then */
#define XYZ_REFUSAL_IS_RECENT_MS 1000
#define XYZ_REFUSAL_IS_FINAL_MS 2000

/* Connections. */
#define XYZ_CLOSE_AFTER_STOP_MS 100 /* for the queue pair to give back its receive buffer */
#define XYZ_XRC_BLOCKED_MS 500
#define XYZ_XRC_LOOK_TICKS 32

/* Shutdown. A peer that is dead, or stopped, never takes a goodbye. */
#define XYZ_FIRST_GOODBYE_PAUSE_MS 4
#define XYZ_GOODBYE_MS 2500
#define XYZ_GOODBYE_HELLO_MS 100 /* so often, the peer's service thread is told too */
#define XYZ_LINGER_MS 50 /* after the peer's goodbye, before all that it held is given back */

#endif
