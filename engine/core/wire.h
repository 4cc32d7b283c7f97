/* What ranks must agree on: names, addresses and kinds of message. See docs/protocol.md.
 * Raise XYZ_WIRE_VERSION with any change to a structure that travels, here or elsewhere. */
#ifndef XYZ_CORE_WIRE_H
#define XYZ_CORE_WIRE_H

#include "engine/base/name.h"
#include "engine/base/version.h"

/* Not symmetric in its bytes, so that a peer of the other byte order is refused too. */
#define XYZ_WIRE_VERSION 11U

#define XYZ_EAGER_MAX (64 * XYZ_KIB)
#define XYZ_MESSAGE_MAX (XYZ_EAGER_MAX + 256) /* head and body; every lane carries this much */

/* The parts of an engine; see part.h. A part's number decides its kinds of message. */
typedef enum {
    XYZ_PART_SHM,
    XYZ_PART_VERBS,
    XYZ_PART_TAGGED,
    XYZ_PARTS_WITH_PEER_STATE, /* those above keep a pointer in every peer */
    XYZ_PART_SELF = XYZ_PARTS_WITH_PEER_STATE,
    XYZ_PART_COPY,
    XYZ_PART_ATOMIC,
    XYZ_PART_RDMA,
    XYZ_PART_RMA,
    XYZ_PART_BROADCAST,
    XYZ_PARTS,
} xyz_part_id_t;

/* The first kinds of message belong to the host: they are the BTL's tags. */
#define XYZ_HOST_KINDS 256
#define XYZ_KINDS_PER_PART 16
#define XYZ_FIRST_KIND(part) (XYZ_HOST_KINDS + XYZ_KINDS_PER_PART * (part))
#define XYZ_KINDS XYZ_FIRST_KIND(XYZ_PARTS)
#define XYZ_KIND_WORD (XYZ_FIRST_KIND(XYZ_PART_TAGGED) + 1) /* of what engine->send_word sends */

enum {
    XYZ_TRANSPORT_SHM = 1 << 0,
    XYZ_TRANSPORT_SRQ = 1 << 1,
    XYZ_TRANSPORT_RC = 1 << 2,
    XYZ_TRANSPORT_XRC = 1 << 3,
    XYZ_TRANSPORT_UD = 1 << 4,
    XYZ_TRANSPORT_SRD = 1 << 5,
    XYZ_TRANSPORTS_DATAGRAM = XYZ_TRANSPORT_UD | XYZ_TRANSPORT_SRD, /* a port has one at most */
    XYZ_TRANSPORTS_VERBS =
        XYZ_TRANSPORT_SRQ | XYZ_TRANSPORT_RC | XYZ_TRANSPORT_XRC | XYZ_TRANSPORTS_DATAGRAM,
};
#define XYZ_TRANSPORT_NAMES "shm", "srq", "rc", "xrc", "ud", "srd" /* by bit */

#define XYZ_RAILS 4 /* ports that one rank may use */
#define XYZ_GIDS 8  /* their addresses, all together */

typedef struct {
    uint64_t label;          /* public: names the segment and its socket */
    uint64_t secret;         /* proves that a segment, a caller or a process is the right one */
    uint64_t secret_address; /* where the secret lies in the owner's private memory */
    int32_t pid;
    int32_t fd;
} xyz_shm_address_t;
XYZ_WIRE_SIZE(xyz_shm_address_t, 32);

enum {
    XYZ_RAIL_NEEDS_GRH = 1 << 0, /* even within its subnet, and from its peers too */
    XYZ_RAIL_IS_SPREAD =
        1 << 1, /* it is no better than others; only the rank's turn put it first */
    XYZ_RAIL_LACKS_WRITES = 1 << 2,
};

#define XYZ_MTU_JUMBO 6 /* one past enum ibv_mtu: a datagram holds the longest packet */

/* A port that a rank has opened. */
typedef struct {
    char device[19]; /* for messages; may be cut short */
    uint8_t port;
    uint32_t control_qp; /* 0: calls go through rdma_cm */
    uint64_t domain;     /* equal for the ranks that share an XRC domain */
    uint32_t srq;        /* the number of its queue there */
    uint32_t datagram_qp;
    uint16_t lid;
    uint16_t pkey;
    uint16_t speed; /* in 0.5 Gb/s */
    uint8_t mtu;    /* enum ibv_mtu */
    uint8_t reads;  /* RDMA reads that the card serves at once */
    uint8_t window; /* packets that an `rc` lane may have unacknowledged */
    uint8_t transports;
    uint8_t software;
    uint8_t longest; /* the logarithm of the most that one RDMA operation may move */
    uint8_t flags;
} xyz_rail_address_t;
XYZ_WIRE_SIZE(xyz_rail_address_t, 56);

typedef enum { XYZ_INFINIBAND, XYZ_EFA, XYZ_ROCE_V1, XYZ_ROCE_V2, XYZ_IWARP } xyz_fabric_t;

/* One of a rail's addresses. On Ethernet it is an IP address, with IPv4 mapped into IPv6. */
typedef struct {
    uint8_t bytes[16];
    uint16_t cm_port; /* where rdma_cm listens, in network order; or 0 */
    uint16_t index;   /* in the port's table, when the rank started */
    uint8_t prefix;   /* bits that its subnet has in common */
    uint8_t fabric;
    uint8_t rail;
} xyz_gid_t;
XYZ_WIRE_SIZE(xyz_gid_t, 24);

/* The rank's job in the kernel module. */
typedef struct {
    uint8_t key[16];
    uint8_t ip[16];
    uint32_t max_length; /* of one registration; 0 without the module */
    uint16_t port;       /* in network order */
} xyz_kernel_address_t;
XYZ_WIRE_SIZE(xyz_kernel_address_t, 40);

typedef struct {
    uint64_t key;   /* random: tells this process's packets from an earlier one's */
    uint32_t piece; /* the most bytes that it pins for one RDMA operation */
    uint32_t gid_count;
    xyz_rail_address_t rails[XYZ_RAILS]; /* the best first */
    xyz_gid_t gids[XYZ_GIDS];
    xyz_kernel_address_t kernel;
} xyz_network_address_t;
XYZ_WIRE_SIZE(xyz_network_address_t, 472);

/* A bit for each entry of if_include and if_exclude that matches none of a rank's ports. */
typedef struct {
    uint16_t included;
    uint16_t excluded;
    uint32_t has_ports;
} xyz_strays_t;
XYZ_WIRE_SIZE(xyz_strays_t, 8);

/* What a rank publishes once, packed by address.c. The first three fields are packed alike in
 * every version; 0.1.0 leaves the third zero. */
typedef struct {
    uint32_t wire_version;
    char host[65];
    uint8_t release[3];
    uint64_t node; /* equal for ranks that may share memory */
    uint32_t transports;
    uint16_t sleeps; /* it must be woken for what is put in its rings */
    uint8_t has_helper;
    uint8_t has_multicast;
    xyz_shm_address_t shm;
    xyz_network_address_t network;
    xyz_strays_t strays;
    char port_text[160]; /* the best port for messages, or why there is none */
} xyz_address_t;
XYZ_WIRE_SIZE(xyz_address_t, 760);

#endif
