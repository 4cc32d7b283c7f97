/* What the files of common_xyz offer each other. */
#ifndef COMMON_XYZ_PRIVATE_H
#define COMMON_XYZ_PRIVATE_H

#include "common_xyz/common_xyz.h"
#include "opal/mca/rcache/rcache.h"

/* common_xyz_messages.c: the format of a topic's message */
const char *mca_common_xyz_message(const char *topic);

/* common_xyz_help.c */
#define MCA_COMMON_XYZ_TELL(severity, topic, ...) \
    mca_common_xyz_tell(NULL, &(xyz_problem_t){severity, topic, {__VA_ARGS__}, NULL, NULL})

/* Shows the problem. Unless it is a warning, ends the job, once lower ranks have had their turn to
 * do so. The second does not wait for them. */
void mca_common_xyz_tell(void *context, const xyz_problem_t *problem);
XYZ_NORETURN void mca_common_xyz_fail_now(const xyz_problem_t *problem);
void mca_common_xyz_before_failing(void (*call)(void));
void mca_common_xyz_log(void *context, const char *line);

/* common_xyz_progress.c and common_xyz_dump.c */
bool mca_common_xyz_must_not_yield(void);
void mca_common_xyz_progress_start(xyz_engine_t *running);
void mca_common_xyz_progress_stop(void);
void mca_common_xyz_dump_start(xyz_engine_t *running);
void mca_common_xyz_dump_stop(void);

/* common_xyz_report.c. `end` says what has cut the rank short, or is NULL. All ranks call the last
 * together. */
void mca_common_xyz_check_report_file(const xyz_engine_t *engine);
void mca_common_xyz_print_report(const xyz_engine_t *engine, const char *end);
void mca_common_xyz_file_report(const xyz_engine_t *engine, const char *end);
void mca_common_xyz_file_summary(const xyz_engine_t *engine);

/* common_xyz_evidence.c */
void mca_common_xyz_evidence_start(xyz_engine_t *running);
void mca_common_xyz_evidence_stop(void);

/* common_xyz_select.c: the value of a framework's parameter, or NULL; and whether it names xyz */
const char *mca_common_xyz_selection(const char *framework);
bool mca_common_xyz_is_listed(const char *list);

/* common_xyz_pvars.c */
void mca_common_xyz_register_counters(const mca_base_component_t *component);

/* compat/pmix.c. The first is a put and a fence, which it gives up after so many seconds. */
bool mca_common_xyz_share(const char *key, const void *data, size_t length, unsigned seconds);
unsigned mca_common_xyz_job_ranks(void);
void mca_common_xyz_publish(const xyz_address_t *address);
bool mca_common_xyz_lookup(void *context, xyz_name_t name, xyz_address_t *address);

/* common_xyz_strays.c and common_xyz_names.c */
void mca_common_xyz_check_port_lists(const xyz_engine_t *engine);
void mca_common_xyz_check_names(void);

/* compat/abort.c */
void mca_common_xyz_abort_job(void);

/* compat/pmix_get.c */
void mca_common_xyz_hold_pmix(void);
void mca_common_xyz_release_pmix(void);

/* compat/gpu.c */
void mca_common_xyz_gpu_start(bool as_mtl);

/* common_xyz_topology.c */
bool mca_common_xyz_is_crowded(void);

/* common_xyz_hooks.c */
bool mca_common_xyz_hooks_see_half_of_mremap(void);
bool mca_common_xyz_hooks_work(void);
bool mca_common_xyz_hooks_see_heap(void); /* false also when it cannot be shown */
uintptr_t mca_common_xyz_heap_end(void);

/* common_xyz_rcache.c */
void mca_common_xyz_rcache_open(void);
bool mca_common_xyz_rcache_is_on(void);
xyz_pin_t *mca_common_xyz_pin(void *context, xyz_registrar_t *registrar, void *base, size_t length,
                              unsigned access);
void mca_common_xyz_unpin(void *context, xyz_pin_t *pin);
void mca_common_xyz_unpin_all(void *context);
bool mca_common_xyz_caches(void *context, const void *base);

/* common_xyz_pack.c */
size_t mca_common_xyz_pack(void *layout, void *to, size_t length);
void mca_common_xyz_unpack(void *layout, const void *from, size_t length);

/* workarounds/mremap_hook.c */
void mca_common_xyz_replace_mremap_hook(void);

/* workarounds/grdma_releases.c. An entry is watched from its registration to its end, and `place`
 * is kept for the watch. Call the last before asking the cache for anything. */
void mca_common_xyz_take_releases(mca_rcache_base_module_t *cache);
void mca_common_xyz_watch_entry(mca_rcache_base_registration_t *entry, void *base, size_t length,
                                size_t *place);
void mca_common_xyz_unwatch_entry(const size_t *place);
void mca_common_xyz_replay_releases(mca_rcache_base_module_t *cache);

/* workarounds/silent_abort.c */
void mca_common_xyz_watch_aborts(void (*on_abort)(void));

/* workarounds/late_session_end.c. A rank that never published the old key does not run xyz. */
void mca_common_xyz_await_session_ends(const char *old_key, const char *new_key);

/* workarounds/late_mtl_parameter.c */
bool mca_common_xyz_is_listed_early(const char *project, const char *framework);

#endif
