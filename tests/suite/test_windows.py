"""One-sided communication. The groups `windows` and `epochs` also run wherever all checks do."""

from .harness import COMPONENTS, FULL, MIB, SERIES, checks, on

OLD = SERIES == "4.1"
VERBS = ["srq", "rc", "xrc", "ud"]
PASSIVE = "an_epoch_ends_while_its_target_computes"


@on("host", COMPONENTS, ["shm"])
@on("soft", ["mtl"], VERBS, when=OLD)
@on("guest", ["btl"], ["srq"])
def test_an_epoch_ends_while_its_target_computes(component, transport):
    origin = checks(component, PASSIVE, transports=transport)[1]
    assert origin["rdma_bytes"] == (3 * MIB if transport in VERBS[:3] else 0)


@on("soft", when=OLD)
def test_a_window_that_is_older_than_the_connection_gets_rdma():
    reports = checks("mtl", PASSIVE, 6, env={"SOFT_CARDS": "e810"})
    assert reports[-1]["rdma_bytes"] == 3 * MIB


@on("host")
def test_an_allocated_window_on_a_node_needs_no_message():
    reports = checks("mtl", "a_mapped_window_needs_no_help", progress="off")
    assert all(report["cma_bytes"] + report["shm_bytes"] < 4096 for report in reports)


@on("soft", COMPONENTS if FULL else ["mtl"], VERBS, range(8 if FULL else 1))
def test_drawn_accesses_are_right_despite_faults(component, transport, seed):
    env = {"CHECKS_SEED": seed + 1, "SOFT_FAULTS": f"seed={seed},drop=2,twice=2,reorder=2,sever=1"}
    reports = checks(component, "epochs", 4, env=env, transports=f"shm,{transport}")
    assert any(report["resent_packets"] for report in reports)


@on("host", COMPONENTS)
def test_osc_rdma_can_still_be_asked_for(component):
    reports = checks(component, "puts_and_gets_of_all_sizes_land", env={"OMPI_MCA_osc": "rdma"})
    assert all(report["cma_bytes"] > MIB for report in reports)
