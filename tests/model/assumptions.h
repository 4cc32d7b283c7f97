/* All that the model takes for granted. Nothing here was measured on a card. Ports run at their
 * nominal rate; PCIe, memory and switches limit nothing, and no packet is lost on the way. */
#ifndef MODEL_ASSUMPTIONS_H
#define MODEL_ASSUMPTIONS_H

#define ASSUMPTIONS(X) \
    X(LATENCY, 700, "ns from one card's queue to the other's completion, for no bytes") \
    X(DOORBELL, 150, "ns from posting a request until the card has it") \
    X(POST, 60, "ns of CPU to build and post a request") \
    X(COMPLETION, 40, "ns of CPU to take a completion, and act on it") \
    X(POLL, 15, "ns of CPU to look at an empty completion queue") \
    X(CALL, 40, "ns of CPU to start a send or a receive") \
    X(CLOCK, 20, "ns of CPU to read the clock") \
    X(WAKE, 20000, "ns until the service thread runs") \
    X(COPY_RATE, 12, "bytes that a CPU copies per ns") \
    X(LOOKUP, 60, "ns of CPU to find a registration in the cache") \
    X(PIN_RATE, 16, "bytes that the kernel pins per ns, besides a tenth of a command") \
    X(COMMAND, 357, \
      "us for a command of a node's firmware; four make a connection, so 700 a second") \
    X(PACKET_HEADER, 30, "bytes on the wire with each packet of up to one MTU") \
    X(PACKET_GAP, 10, "ns between two packets of one queue pair, at least") \
    X(PAIR_READ_RATE, 39, "bytes that one queue pair reads per ns: 78% of NDR, by UCX's figures")

#define ASSUME(name, value, meaning) name = (value),
enum { ASSUMPTIONS(ASSUME) };

#endif
