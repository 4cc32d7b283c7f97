"""MPI_Bcast by multicast."""

import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor

from .harness import COMPONENTS, checks, on
from .test_network import fabric, port

FAULTS = {"SOFT_FAULTS": "drop=5,twice=5,reorder=5"}
IN_TURN = "twenty_communicators_broadcast_100_bytes_in_turn"


def total(reports, key):
    return sum(report[key] for report in reports)


@on("soft", [("btl", "cx3", 8), ("mtl", "all", 16)])
def test_broadcasts_on_eight_nodes_are_repaired(case):
    component, card, ranks = case
    env = {"SOFT_CARDS": card, **FAULTS}
    reports = checks(component, "broadcasts", ranks, env=env, nodes=8, multicast="on")
    assert sum(report["multicast_bytes"] > 0 for report in reports) >= 8
    assert total(reports, "multicast_repairs") > 0
    assert any("as many groups as it may" in report["choices"] for report in reports)


@on("soft")
def test_two_jobs_broadcast_on_one_fabric():
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as shared, ThreadPoolExecutor() as pool:
        env = {"SOFT_FABRIC": shared.name, **FAULTS}
        jobs = [
            pool.submit(checks, component, "broadcasts", 4, env=env, multicast="on")
            for component in COMPONENTS
        ]
        assert all(total(job.result(), "multicast_bytes") > 0 for job in jobs)


@on("soft")
def test_a_freed_communicator_leaves_its_group_and_no_byte_goes_twice():
    reports = checks("mtl", IN_TURN, 4, nodes=4, multicast="on")
    assert (total(reports, "multicast_bytes"), total(reports, "multicast_repairs")) == (2000, 0)


@on("soft", COMPONENTS)
def test_the_helper_thread_repairs_broadcasts(component):
    names = "losses_are_repaired_while_the_root_computes"
    root = checks(component, names, 3, env=FAULTS, nodes=3, multicast="on")[0]
    assert root["multicast_repairs"] > 0


@on(
    "soft",
    [
        ("bnxt", "the card has no multicast"),
        ("all:deaf=1", "its packets do not arrive"),
        ("all:roce_v2=0", "it takes InfiniBand, or RoCE v2"),
    ],
)
def test_all_ranks_fall_back_if_one_node_has_no_multicast(case):
    card, reason = case
    reports = checks("mtl", IN_TURN, 3, env={"SOFT_CARDS_2": card}, nodes=3, multicast="on")
    assert total(reports, "multicast_bytes") == 0
    assert f"no multicast: {reason}" in reports[2]["choices"]


@on("soft")
def test_multicast_is_off_unless_every_rank_has_it_on():
    assert total(checks("mtl", IN_TURN), "multicast_bytes") == 0
    script = '[ $PMIX_RANK != 0 ] || export OMPI_MCA_btl_xyz_multicast=on; exec "$@"'
    reports = checks("mtl", IN_TURN, wrap=["sh", "-c", script, "-"])
    assert "no multicast: some rank runs without it" in reports[0]["choices"]


@on("two-guests")
def test_broadcasts_cross_a_wire_by_multicast_with_loss_doubling_and_reordering():
    with fabric(
        port(1) + "tc qdisc add dev eth1 root netem loss 5% duplicate 5% delay 1ms reorder 5%;"
    ):
        broadcast_under_capture()


def broadcast_under_capture():
    words = (
        "timeout 600 tcpdump -Z root -lnq -c 20 -i eth1 udp port 4791 and dst net 239.192.0.0/14"
    )
    with subprocess.Popen(words.split(), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as capture:
        while b"listening" not in capture.stderr.readline() and capture.poll() is None:
            pass
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(checks, each, "broadcasts", multicast="on") for each in COMPONENTS]
        capture.terminate()
        assert all(report["multicast_bytes"] > 0 for job in jobs for report in job.result())
        assert all(total(job.result(), "multicast_repairs") > 0 for job in jobs)
        assert capture.stdout.read().count(b"> 239.19") == 20
