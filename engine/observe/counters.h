/* What a rank counts. The names are the keys of `report` and MPI_T's variables, and never change.
 * A sum only grows; a level says how things are, or were at their most. */
#ifndef XYZ_OBSERVE_COUNTERS_H
#define XYZ_OBSERVE_COUNTERS_H

#include <stdint.h>

#define XYZ_COUNTERS(SUM, LEVEL) \
    LEVEL(self_peers, "1 once the rank has sent to itself") \
    LEVEL(shm_peers, "Peers reached through shared memory") \
    LEVEL(srq_peers, "Peers reached by a connection into a shared receive queue") \
    LEVEL(rc_peers, "Peers reached by a connection with credits") \
    LEVEL(xrc_peers, "Peers reached by XRC") \
    LEVEL(ud_peers, "Peers reached by datagrams") \
    LEVEL(srd_peers, "Peers reached by EFA's reliable datagrams") \
    SUM(promotions, "Peers moved from datagrams to a connection") \
    SUM(self_bytes, "Bytes sent to the rank itself") \
    SUM(shm_bytes, "Bytes sent on shm lanes") \
    SUM(srq_bytes, "Bytes sent on srq lanes") \
    SUM(rc_bytes, "Bytes sent on rc lanes") \
    SUM(xrc_bytes, "Bytes sent on xrc lanes") \
    SUM(ud_bytes, "Bytes sent on ud lanes") \
    SUM(srd_bytes, "Bytes sent on srd lanes") \
    SUM(cma_bytes, "Bytes copied by cross-memory attach") \
    SUM(rdma_bytes, "Bytes of large transfers moved by RDMA") \
    SUM(kernel_bytes, "Bytes of large transfers moved by the kernel module") \
    SUM(copy_bytes, "Bytes of large transfers copied through a lane") \
    SUM(multicast_bytes, "Bytes of broadcasts that were sent by multicast") \
    SUM(multicast_repairs, "Packets of those that were sent again over a lane") \
    LEVEL(rails, "RDMA ports that are open") \
    LEVEL(queue_pairs, "The most connections at one time") \
    LEVEL(address_handles, "The most address handles for datagram lanes at one time") \
    SUM(work_requests, "Sends and RDMA operations posted to a device") \
    SUM(signalled_requests, "Work requests that asked for a completion") \
    SUM(lone_acks, "Acknowledgements that had no message to ride on") \
    SUM(ack_waits, "Times that a blocked sender had to wait for its peer's timer") \
    SUM(connect_retries, "Repeated calls and probes") \
    SUM(broken_connections, "Connections that broke while in use") \
    SUM(resent_packets, "Packets that were sent again") \
    SUM(dropped_packets, "Repeats, and packets of another job") \
    SUM(sleeps, "Times that the rank slept while it waited") \
    SUM(helper_wakes, "Times that the helper thread has looked for work") \
    SUM(registrations, "Registrations of the program's memory") \
    SUM(kernel_calls, "System calls to the kernel module") \
    SUM(kernel_faults, "Failures of the kernel module's connections") \
    LEVEL(shared_memory_bytes, "The most bytes in use in the rank's shared segment") \
    LEVEL(pool_bytes, "Bytes of pinned send and receive buffers") \
    LEVEL(peak_pinned_bytes, "The most bytes of the program's memory that were pinned") \
    LEVEL(peak_unexpected_bytes, "The most bytes of unexpected messages that the MTL stored")

typedef struct {
#define XYZ_COUNTER_FIELD(name, help) uint64_t name;
    XYZ_COUNTERS(XYZ_COUNTER_FIELD, XYZ_COUNTER_FIELD)
#undef XYZ_COUNTER_FIELD
} xyz_counters_t;

#endif
