"""Each transport and each kind of card, on the software device."""

import json
import tempfile
from pathlib import Path

from .harness import CHECKS, COMPONENTS, FULL, MIB, checks, launcher, run, on, the_one_message
from .test_mpi import groups


def all_checks(component, ranks=4, env=None, **parameters):
    return checks(component, groups(component), ranks, env=env, **parameters)


def peers(report):
    counts = {name: report[f"{name}_peers"] for name in ("srq", "rc", "xrc", "ud", "srd")}
    return {name: count for name, count in counts.items() if count}


def counted(component, names, ranks, env=None, **parameters):
    """The ranks' reports, and what the device counted for each of them."""
    with tempfile.NamedTemporaryFile() as log:
        reports = checks(
            component, names, ranks, env={"SOFT_LOG": log.name, **(env or {})}, **parameters
        )
        counts = list(map(json.loads, Path(log.name).read_text().splitlines()))
    assert len(counts) == ranks and not any(count["left"] for count in counts)
    return reports, counts


@on("soft", COMPONENTS, ["srq", "rc", "xrc", "ud"] if FULL else ["xrc", "ud"])
def test_all_checks_pass_on(component, transport):
    for report in all_checks(component, transports=f"shm,{transport}"):
        assert peers(report) == {transport: 2} and report["broken_connections"] == 0
        assert (report["rdma_bytes"] > 0) == (transport != "ud")


@on(
    "soft",
    COMPONENTS,
    [
        ("e810", "e810", "rc"),
        ("bnxt", "bnxt", "srq"),
        ("cx3", "cx3", "srq"),
        ("e810", "bnxt", "rc"),
        ("cx7", "cx7", "srq"),
        ("efa", "efa", "srd"),
    ]
    + [("mana", "mana", "rc"), ("opa", "opa", "srq")] * FULL,
)
def test_all_checks_pass_with_no_parameter_between(component, case):
    first, second, transport = case
    for report in all_checks(component, env={"SOFT_CARDS_0": first, "SOFT_CARDS_1": second}):
        assert peers(report) == {transport: 2} and report["rdma_bytes"] > 0
        assert report["choices"].startswith(f"{transport} for 2: ")


@on("soft", COMPONENTS, ["srd_reads=0:srd_writes=0"] + ["srd_writes=0"] * FULL)
def test_all_checks_pass_on_an_efa_with(component, limits):
    for report in all_checks(component, env={"SOFT_CARDS": f"efa:{limits}"}):
        assert peers(report) == {"srd": 2} and report["srd_bytes"] > 0
        assert (report["rdma_bytes"] > 0) == ("reads" not in limits)


@on("soft", COMPONENTS, ["rendezvous=copy", "single_copy=off", "max_qps=0", "max_rails=1"])
def test_one_rank_may_have_a_setting_of_its_own(component, setting):
    script = f'[ $PMIX_RANK != 0 ] || export OMPI_MCA_btl_xyz_{setting}; exec "$@"'
    cards = {"SOFT_CARDS": "all,all"}
    own, *others = checks(component, "messages", 4, env=cards, wrap=["sh", "-c", script, "-"])
    lacks = {
        "rendezvous=copy": "rdma_bytes",
        "single_copy=off": "cma_bytes",
        "max_qps=0": "srq_peers",
    }
    key, value = (lacks[setting], 0) if setting in lacks else ("rails", 1)
    assert own[key] == value < others[-1][key]


@on("soft", COMPONENTS)
def test_all_checks_pass_on_datagrams_that_are_lost_doubled_and_late(component):
    env = {"SOFT_FAULTS": "drop=2,twice=5,reorder=5"}
    for report in all_checks(component, 2, env=env, transports="ud"):
        assert report["resent_packets"] > 0 and report["dropped_packets"] > 0


@on("soft", COMPONENTS, ["srq", "rc", "xrc"] if FULL else ["xrc"])
def test_all_checks_pass_while_connections_break_on(component, transport):
    reports = all_checks(component, env={"SOFT_FAULTS": "sever=1"}, transports=f"shm,{transport}")
    assert min(report["broken_connections"] for report in reports) > 10


@on("soft", [("xrc", 0, 7, 0)] + [("srq", 56, 0, 0), ("ud", 0, 0, 1)] * FULL)
def test_sixty_four_ranks_on_eight_nodes_have_these_queue_pairs(case):
    transport, *expected = case
    reports, counts = counted("mtl", "all_reach_all", 64, nodes=8, transports=f"shm,{transport}")
    assert all(report["queue_pairs"] == sum(expected[:2]) for report in reports)
    # On two CPUs a rank may not run for so long that its node's XRC connection is replaced.
    replaced = sum(report["broken_connections"] for report in reports) * (transport == "xrc")
    assert all([count["rc"], count["ud"] - 1] == expected[::2] for count in counts)
    for key in "xrc_sends", "xrc_targets":
        assert 0 <= sum(count[key] for count in counts) - 64 * expected[1] <= replaced


@on("soft", [("cx3", "xrc"), ("bnxt", "ud"), ("cx3:broken_xrc=1", "ud")])
def test_a_job_past_max_qps_takes_xrc_if_it_works_and_else_datagrams(case):
    card, transport = case
    for report in checks("mtl", "all_greet_all", 8, env={"SOFT_CARDS": card}, max_qps=3):
        assert peers(report) == {transport: 4} and "max_qps" in report["choices"]
        assert ("no xrc: it failed its self-test" in report["choices"]) == ("broken" in card)


@on("soft", COMPONENTS, ["bnxt", "e810"])
def test_talkative_peers_are_promoted_until_max_qps(component, card):
    reports, counts = counted(
        component, "messages", 6, env={"SOFT_CARDS": card}, nodes=6, max_qps=2
    )
    assert max(count["rc"] for count in counts) == 2
    assert sum(report["promotions"] for report in reports) >= 8
    assert all(report["ud_peers"] >= 3 for report in reports)
    assert any("promoted for talking much" in report["choices"] for report in reports)


@on("soft")
def test_when_the_card_runs_out_of_queue_pairs_further_peers_use_datagrams():
    env = {"SOFT_CARDS": "bnxt", "SOFT_CARDS_0": "bnxt:spare_qps=4"}
    report = checks("mtl", "all_reach_all messages", 6, env=env, nodes=6)[0]
    assert peers(report) == {"srq": 2, "ud": 3} and "no queue pair to spare" in report["choices"]
    output = run(
        *launcher("mtl", 6, 6, transports="srq"), CHECKS, "all_reach_all", env=env, fails=True
    )
    assert "refuses another queue pair" in the_one_message(output)


@on(
    "soft",
    [
        ("srq=0", "rc"),
        ("atomics=0:inlined=0", "srq"),
        ("wr=32:srq=16:cqe=512", "srq"),
        ("wr=24:srq=0:cqe=400:inlined=0:message=65536:reads=1", "rc"),
        ("reads=0", "srq"),
        ("inlined=8:clamps_inline=1", "srq"),
    ],
)
def test_a_card_with_less_is_used_within_its_limits(case):
    limits, transport = case
    for report in all_checks("btl", 2, env={"SOFT_CARDS": f"all:{limits}"}):
        assert peers(report) == {transport: 1}
        assert (report["rdma_bytes"] > 0) == (limits != "reads=0")


@on("soft", ["bnxt", "e810", "cx3,cx3"])
def test_all_checks_pass_with_the_usual_8_mib_of_locked_memory_on(cards):
    for report in all_checks("mtl", env={"SOFT_CARDS": cards, "SOFT_MEMLOCK": 8 * MIB}):
        assert report["pool_bytes"] <= 2 * MIB and report["rdma_bytes"] > 0


@on("soft")
def test_datagrams_work_on_a_small_card_with_the_least_mtu():
    env = {"SOFT_CARDS": "all:wr=24:cqe=400:inlined=0:mtu=256"}
    checks("btl", "messages", env=env, transports="ud", eager_limit="64k")


@on("soft", ["srq", "xrc", "ud"])
def test_a_slow_receiver_holds_back_senders_when_its_queue_runs_dry(transport):
    env = {"SOFT_CARDS": "all:srq=16:wr=32"}
    names = "a_slow_receiver_holds_back_many_senders"
    reports, counts = counted("mtl", names, 6, env=env, nodes=3, transports=f"shm,{transport}")
    if transport == "ud":
        assert sum(report["resent_packets"] for report in reports) > 0
    else:
        assert sum(count["not_ready"] for count in counts) > 0


@on("soft")
def test_retry_exceeded_comes_with_both_ports_and_the_likely_causes():
    words = [*launcher("mtl", path_timeout=1), CHECKS, "messages"]
    env = {"SOFT_CARDS": "cx3", "SOFT_CARDS_1": "cx3:real_mtu=200", "SOFT_FAULTS": "sever=1e-9"}
    message = the_one_message(run(*words, env=env, fails=True))
    assert all(
        part in message for part in ("soft0", "soft1", "There: cx3_0:1, GID 0", "smaller MTU")
    )
