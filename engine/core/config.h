/* The user's parameters: one table that says how each is named, described, read and checked. */
#ifndef XYZ_CONFIG_H
#define XYZ_CONFIG_H

#include "engine/core/base.h"

#define XYZ_FILTER_ITEMS 16

typedef enum { XYZ_RENDEZVOUS_AUTO, XYZ_RENDEZVOUS_USER, XYZ_RENDEZVOUS_COPY } xyz_rendezvous_t;
typedef enum { XYZ_REPORT_NONE, XYZ_REPORT_TEXT, XYZ_REPORT_JSON } xyz_report_t;

/* A device, a device's port, a network interface or a subnet. */
typedef struct {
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
    unsigned transports; /* XYZ_TRANSPORT_*; 0 for auto */
    xyz_rendezvous_t rendezvous;
    bool single_copy;
    size_t eager_limit;
    size_t unexpected_limit;
    xyz_filter_t include;
    xyz_filter_t exclude;
    unsigned path_timeout; /* seconds */
    xyz_report_t report;
} xyz_config_t;

typedef struct {
    const char *name;
    const char *initial;
    int level; /* ompi_info's 1 to 9 */
    const char *help;
    const char *allowed;
    bool (*read)(xyz_config_t *config, char *text);
} xyz_parameter_t;

#define XYZ_PARAMETERS 9
extern const xyz_parameter_t xyz_parameters[XYZ_PARAMETERS];

void xyz_config_defaults(xyz_config_t *config);

/* False if the text is not among the parameter's allowed values. */
bool xyz_config_set(xyz_config_t *config, const xyz_parameter_t *parameter, const char *text);

#endif
