/* xyz-info: what xyz finds on this node, and with --check, between the nodes of a job. */
#ifndef XYZ_INFO_H
#define XYZ_INFO_H

#include "common_xyz/common_xyz.h"

/* output.c. A section is a list of rows: a table for people, or with --json an array of objects. */
extern bool info_is_json;
void info_begin(const char *host);
void info_section(const char *key, const char *title);
void info_row(void);
void info_text(const char *key, const char *text, int width);
void info_number(const char *key, double value, const char *format);
void info_end(void);

/* One finding, which is a problem if it has a fix. */
__attribute__((format(printf, 3, 4))) void info_finding(const char *name, const char *fix,
                                                        const char *format, ...);
extern unsigned info_problems;

/* trial.c. An engine that goes on when it loses a peer. That, or a failure to start, for which NULL
 * is returned, leaves its cause in `info_cause`. */
extern char info_cause[512];
xyz_engine_t *info_engine(const xyz_config_t *config, xyz_name_t name, const char *node_name,
                          bool (*lookup)(void *, xyz_name_t, xyz_address_t *));

/* launcher.c. The last two are for a process with siblings, of which MPI knows nothing. */
bool info_is_launched(void);
bool info_has_siblings(void);
bool info_lacks_pmix(void); /* it has siblings, and no way to learn of them */
bool info_is_first_sibling(void);
void info_singletons(void);

/* node.c, selection.c and paths.c */
void info_node(const xyz_config_t *config, const char *host, bool needs_port);
void info_selection(void);
int info_be_a_job(void);
int info_check_paths(void);

#endif
