/* Entries of if_include and if_exclude that match no port of the whole job. One list may serve
 * nodes with different cards, so rank 0 looks at the others' addresses before it speaks. */
#include "common_xyz/common_xyz_private.h"

static xyz_strays_t strays_of_job(const xyz_engine_t *engine)
{
    xyz_strays_t strays = engine->address.strays;
    for (uint32_t rank = 1;
         rank < engine->host.job_ranks && (strays.included | strays.excluded) != 0; rank++) {
        xyz_address_t address;
        if (mca_common_xyz_lookup(NULL, xyz_name(xyz_name_job(engine->host.name), rank),
                                  &address) &&
            address.wire_version == XYZ_WIRE_VERSION) {
            strays.included &= address.strays.included;
            strays.excluded &= address.strays.excluded;
            strays.has_ports |= address.strays.has_ports;
        }
    }
    return strays;
}

static void warn(const xyz_engine_t *engine, const char *name, const xyz_filter_t *filter,
                 unsigned strays)
{
    xyz_candidates_t all;
    char entries[XYZ_PORT_TEXT];
    char ports[XYZ_PORT_TEXT];
    xyz_ports_find(engine, &all);
    xyz_describe_entries(filter, strays, entries);
    xyz_describe_ports(&all, ports);
    free(all.items);
    MCA_COMMON_XYZ_TELL(XYZ_WARNING, "stray entry", name, entries, engine->address.host, ports);
}

void mca_common_xyz_check_port_lists(const xyz_engine_t *engine)
{
    if (xyz_name_rank(engine->host.name) != 0) {
        return;
    }
    xyz_strays_t strays = strays_of_job(engine);
    if (strays.included != 0) {
        warn(engine, "if_include", &engine->config.include, strays.included);
    }
    if (strays.excluded != 0 && strays.has_ports) { /* with no port at all, it has had its way */
        warn(engine, "if_exclude", &engine->config.exclude, strays.excluded);
    }
}
