/* The software verbs device: a library that is preloaded over libibverbs, for tests only.
 * docs/testing.md says how the environment sets it up. This is what a test that links to it may
 * do besides. */
#ifndef SOFT_CONTROL_H
#define SOFT_CONTROL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Chances are in percent. All of it holds for this process's sends. */
typedef struct {
    uint64_t seed;
    double drop;    /* of a datagram */
    double twice;   /* it arrives twice */
    double reorder; /* it arrives up to 3 ms late */
    double sever;   /* a work request breaks its connection, before, while or after it arrives */
    unsigned lose;  /* so many of the next datagrams are dropped for sure */
    unsigned
        hold_write; /* the next write from the card of that number, from 1, stays in a switch */
    bool withhold;  /* datagrams wait until this is false again */
    void (*damage)(void *bytes, size_t length); /* is given what arrives, in this process */
} soft_faults_t;

void soft_set_faults(soft_faults_t faults);
/* Lets that write land, in this process, if its queue pair would still take it. False if none was
 * held. */
bool soft_release_write(void);
/* Gives a node new cards, as SOFT_CARDS would, and clears its counts. None may be open. */
void soft_set_cards(unsigned node, const char *cards);
void soft_set_link(unsigned node, unsigned card, bool up);
/* From now on, all that the card sends is lost, though it still receives. So ARP gets no reply, and
 * an address handle is refused after a second, as by Linux. */
void soft_mute_card(unsigned node, unsigned card);
/* Makes the change that a port's event stands for, and tells all who have the card open. */
void soft_port_event(unsigned node, unsigned card, int event);
/* Tries the sends that wait once more, as the card's thread does at this interval when it has a
 * CPU. False if none is left. */
#define SOFT_RETRY_NANOSECONDS 200000
bool soft_retry(void);
/* Commands wait until this is false again. */
void soft_stall_firmware(bool stalls);
/* As when other jobs have taken all of the node's queue pairs. */
void soft_refuse_pairs(unsigned node, bool refuses);

/* What the device has counted on one node, since the fabric was made. */
typedef struct {
    unsigned rc;        /* queue pairs that were connected to another node */
    unsigned xrc_sends; /* likewise */
    unsigned xrc_targets;
    unsigned ud;
    unsigned live_pairs;
    unsigned receives;  /* buffers that are posted now */
    unsigned not_ready; /* sends that found no buffer */
    unsigned severed;
    unsigned opens;               /* of a device */
    unsigned most_ahs, most_keys; /* on one card, at one time */
    unsigned groups;              /* that are joined now */
    unsigned longest_send;
    uint64_t bytes[4];            /* sent or fetched on connections, by card */
    unsigned requests, signalled; /* only in SOFT_LOG */
    uint64_t datagram_bytes;
    uint64_t multicast_packets;
} soft_counts_t;

soft_counts_t soft_counts(unsigned node);

#endif
