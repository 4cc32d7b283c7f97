#include "common_xyz/common_xyz_distance.h"

#include "world.h"

static hwloc_topology_t invent(const char *description)
{
    hwloc_topology_t topology;
    assert_int_equal(hwloc_topology_init(&topology), 0);
    assert_int_equal(hwloc_topology_set_synthetic(topology, description), 0);
    assert_int_equal(hwloc_topology_load(topology), 0);
    return topology;
}

static unsigned distance(hwloc_topology_t topology, const char *rank_cpus, const char *device_cpus)
{
    hwloc_cpuset_t rank = hwloc_bitmap_alloc();
    hwloc_cpuset_t device = hwloc_bitmap_alloc();
    hwloc_bitmap_list_sscanf(rank, rank_cpus);
    hwloc_bitmap_list_sscanf(device, device_cpus);
    unsigned result = mca_common_xyz_distance(topology, rank, device);
    hwloc_bitmap_free(rank);
    hwloc_bitmap_free(device);
    return result;
}

static void the_nearer_device_has_the_smaller_distance(void **unused)
{
    (void)unused;
    static const struct {
        const char *machine, *rank, *nearer, *further;
    } cases[] = {
        {"pack:2 core:4 pu:1", "1", "0-3", "4-7"},
        {"pack:2 core:4 pu:2", "8-15", "8-15", "0-7"},
        {"pack:2 numa:2 core:2 pu:1", "0", "0-1", "2-3"},
        {"pack:2 numa:2 core:2 pu:1", "0", "2-3", "4-5"},
        {"pack:2 numa:4 l3:2 core:2 pu:1", "30-31", "16-19", "12-15"},
    };
    for (size_t i = 0; i < XYZ_COUNT(cases); i++) {
        hwloc_topology_t topology = invent(cases[i].machine);
        assert_true(distance(topology, cases[i].rank, cases[i].nearer) <
                    distance(topology, cases[i].rank, cases[i].further));
        hwloc_topology_destroy(topology);
    }
}

static void an_unbound_rank_is_near_everything(void **unused)
{
    (void)unused;
    hwloc_topology_t topology = invent("pack:2 core:4 pu:1");
    assert_int_equal(distance(topology, "0-7", "0-3"), 0);
    assert_int_equal(distance(topology, "0-7", "4-7"), 0);
    hwloc_topology_destroy(topology);
}

static void firmware_latencies_tell_other_sockets_apart(void **unused)
{
    (void)unused;
    hwloc_topology_t topology = invent("pack:3 numa:1 core:2 pu:1");
    hwloc_uint64_t latencies[] = {10, 31, 21, 31, 10, 21, 21, 21, 10};
    hwloc_obj_t nodes[3];
    for (unsigned i = 0; i < 3; i++) {
        nodes[i] = hwloc_get_obj_by_type(topology, HWLOC_OBJ_NUMANODE, i);
    }
    assert_int_equal(distance(topology, "0", "4-5"), distance(topology, "0", "2-3"));
    void *matrix = hwloc_distances_add_create(
        topology, NULL, HWLOC_DISTANCES_KIND_FROM_USER | HWLOC_DISTANCES_KIND_MEANS_LATENCY, 0);
    assert_int_equal(hwloc_distances_add_values(topology, matrix, 3, nodes, latencies, 0), 0);
    assert_int_equal(hwloc_distances_add_commit(topology, matrix, 0), 0);
    assert_true(distance(topology, "0", "4-5") < distance(topology, "0", "2-3"));
    hwloc_topology_destroy(topology);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_nearer_device_has_the_smaller_distance),
        cmocka_unit_test(an_unbound_rank_is_near_everything),
        cmocka_unit_test(firmware_latencies_tell_other_sockets_apart),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
