/* The user's parameters: one table that says how each is named, described, read and checked. */
#ifndef XYZ_CORE_CONFIG_H
#define XYZ_CORE_CONFIG_H

#include "engine/base/base.h"

#define XYZ_FILTER_ITEMS 16
#define XYZ_TEXT_MAX 1024

typedef enum {
    XYZ_RENDEZVOUS_AUTO,
    XYZ_RENDEZVOUS_USER,
    XYZ_RENDEZVOUS_COPY,
    XYZ_RENDEZVOUS_KERNEL
} xyz_rendezvous_t;
typedef enum { XYZ_REPORT_NONE, XYZ_REPORT_TEXT, XYZ_REPORT_JSON } xyz_report_t;

/* A device, a device's port, a network interface or a subnet. */
typedef struct {
    char text[72];      /* as it was written */
    char name[64];      /* empty for a subnet */
    unsigned port;      /* 0: any */
    uint8_t subnet[16]; /* IPv4 is mapped into IPv6, as in a GID */
    unsigned prefix;
} xyz_filter_item_t;

typedef struct {
    xyz_filter_item_t items[XYZ_FILTER_ITEMS];
    size_t count;
} xyz_filter_t;

typedef struct {
    char device[64]; /* empty for any */
    unsigned index;
} xyz_gid_choice_t;

typedef struct {
    unsigned transports; /* XYZ_TRANSPORT_*; 0 for auto */
    xyz_rendezvous_t rendezvous;
    bool single_copy;
    size_t eager_limit;
    size_t unexpected_limit;
    xyz_filter_t include;
    xyz_filter_t exclude;
    xyz_gid_choice_t gid_choices[XYZ_FILTER_ITEMS];
    size_t gid_choice_count;
    unsigned pkey; /* without the membership bit; 0 for each port's first */
    unsigned service_level;
    unsigned traffic_class;
    unsigned mtu; /* enum ibv_mtu; 0 for the port's */
    unsigned max_rails;
    unsigned max_qps;
    unsigned path_timeout; /* seconds */
    bool may_fall_back;
    bool sleeps;
    bool has_helper;
    bool always_single_copy;
    bool multicast;
    int dump_signal; /* or 0 */
    unsigned verbose;
    xyz_report_t report;
    char report_file[XYZ_TEXT_MAX]; /* or empty */
    char trace[XYZ_TEXT_MAX];       /* a folder, or empty */
} xyz_config_t;

typedef struct {
    const char *name;
    const char *initial;
    int level; /* ompi_info's 1 to 9 */
    const char *help;
    const char *allowed;
    bool (*read)(xyz_config_t *config, char *text);
} xyz_parameter_t;

#define XYZ_PARAMETERS 24
extern const xyz_parameter_t xyz_parameters[XYZ_PARAMETERS];

/* The names of a set of XYZ_TRANSPORT_*, with commas between. */
#define XYZ_TRANSPORTS_TEXT 32
void xyz_transports_text(unsigned transports, char text[XYZ_TRANSPORTS_TEXT]);

void xyz_config_defaults(xyz_config_t *config);

/* False if the text is not among the parameter's allowed values. */
bool xyz_config_set(xyz_config_t *config, const xyz_parameter_t *parameter, const char *text);

#endif
