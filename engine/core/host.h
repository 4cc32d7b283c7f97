/* All that the engine needs from the program it runs in. Calls are made with the engine locked,
 * but for `lookup`. The helper thread makes only these: `lookup`, `tell`, and `pack` and
 * `unpack` of data that is not on a device. */
#ifndef XYZ_CORE_HOST_H
#define XYZ_CORE_HOST_H

#include "engine/core/wire.h"

#define XYZ_PROBLEM_ARGUMENTS 8

typedef enum {
    XYZ_WARNING,
    XYZ_CANNOT_START, /* if the host returns, no engine is made */
    XYZ_PEER_LOST,    /* if the host returns, that peer's operations fail and the rest go on */
    XYZ_FATAL,        /* the host must not return */
} xyz_severity_t;

/* Something to tell the user: a topic of common_xyz_messages.c, and its strings. */
typedef struct {
    xyz_severity_t severity;
    const char *topic;
    const char *arguments[XYZ_PROBLEM_ARGUMENTS];
    struct xyz_peer *peer; /* or NULL */
    const char *history;   /* lines on that peer's latest events; or NULL */
} xyz_problem_t;

enum {
    XYZ_ACCESS_LOCAL_WRITE = 1 << 0,
    XYZ_ACCESS_REMOTE_READ = 1 << 1,
    XYZ_ACCESS_REMOTE_WRITE = 1 << 2,
};

#define XYZ_PINS_MAX 4096 /* at one time; cards run out of keys, too */

/* Memory that is registered for RDMA. */
typedef struct {
    void *base;
    size_t length;
    unsigned access;
    bool is_uncached;       /* the engine's own */
    void *rails[XYZ_RAILS]; /* each one's registration, once it has needed one */
} xyz_pin_t;

typedef enum {
    XYZ_PIN_OK,
    XYZ_PIN_FULL,    /* may succeed once something else is unpinned */
    XYZ_PIN_REFUSED, /* this memory cannot be pinned */
} xyz_pin_status_t;

/* The device's side of registration, for the host's cache to call. */
typedef struct xyz_registrar {
    xyz_pin_status_t (*add)(struct xyz_registrar *self, void *base, size_t length, unsigned access,
                            xyz_pin_t *pin);
    void (*remove)(struct xyz_registrar *self, xyz_pin_t *pin);
} xyz_registrar_t;

typedef struct {
    void *context;

    /* Copies up to sizeof(*address) bytes of what the peer published. False if it has not. */
    bool (*lookup)(void *context, xyz_name_t name, xyz_address_t *address);

    void (*tell)(void *context, const xyz_problem_t *problem);

    /* Takes a line that the `verbose` parameter asks for. */
    void (*log)(void *context, const char *line);

    /* Move the next bytes of data that is not plain memory. pack may stop short of `length` to
     * keep an element whole, and returns how many bytes it wrote. */
    size_t (*pack)(void *layout, void *to, size_t length);
    void (*unpack)(void *layout, const void *from, size_t length);

    /* The registration cache. pin returns NULL on failure; unpin_all comes once, at the end. */
    xyz_pin_t *(*pin)(void *context, xyz_registrar_t *registrar, void *base, size_t length,
                      unsigned access);
    void (*unpin)(void *context, xyz_pin_t *pin);
    void (*unpin_all)(void *context);
    bool (*caches)(void *context, const void *base); /* NULL if it keeps any memory pinned */

    /* How far a device, given by its sysfs folder, is from this rank's CPUs. Less is nearer. */
    unsigned (*distance)(void *context, const char *device_path);

    xyz_name_t name;
    const char *node_name;
    unsigned node_rank;  /* this rank's place among those on its node */
    unsigned node_ranks; /* and their number */
    unsigned job_ranks;
    const char *job_folder; /* which the job's ranks on this node share, and no others; or NULL */
    bool crowded;           /* the node's ranks outnumber the CPUs */
    bool keeps_cpu;         /* an idle rank must not yield */
    const bool *threads;    /* several threads may call the engine at once; may turn true later */
} xyz_host_t;

#endif
