"""MPI's semantics, with every byte checked, over both components on every bed."""

from . import harness
from .harness import BUILD, COMPONENTS, FULL, MIB, SERIES, checks, launcher, reports_in, run, on
from .harness import BED, CHECKS, the_one_message

EVERYWHERE = "host guest two-guests"
LONG = "host guest" if FULL and SERIES == "4.1" else "host"  # for those that take a guest minutes
GROUPS = "messages datatypes matching windows epochs memory"


def groups(component):
    return GROUPS + (" strict" if component == "mtl" else "")


@on("guest", COMPONENTS, [2, 3] if FULL else [2])
@on("host", COMPONENTS, [2, 3, 7] if FULL else [2, 3])
def test_all_checks_pass(component, ranks):
    checks(component, groups(component), ranks)


@on("two-guests", COMPONENTS if FULL else ["mtl"])
def test_two_nodes_use_shared_memory_inside_and_verbs_between(component):
    reports = checks(component, groups(component), 4)
    assert [report["host"] for report in reports] == ["node0", "node0", "node1", "node1"]
    for report in reports:
        assert (report["shm_peers"], report["srq_peers"], report["queue_pairs"]) == (1, 2, 2)
        assert min(report[key] for key in ("shm_bytes", "srq_bytes", "rdma_bytes")) > 0


@on(LONG, COMPONENTS, [256, "64k"])
def test_any_eager_limit_works(component, limit):
    checks(component, "messages datatypes", eager_limit=limit)


@on("host", COMPONENTS)
def test_more_talkers_than_rings_share_the_inbox(component):
    reports = checks(component, "a_slow_receiver_holds_back_many_senders all_reach_all", 20)
    assert reports[0]["shm_peers"] == 19 and reports[0]["shared_memory_bytes"] < 5 * MIB


@on(EVERYWHERE if FULL else "host guest", COMPONENTS)
def test_threads_share_the_engine(component):
    checks(
        component,
        "threads messages" if harness.BED == "host" else "threads",
        env={"CHECKS_THREADS": 1},
    )


@on("host guest", COMPONENTS, ["spawn", "strangers_that_connect_are_reached"])
def test_spawned_jobs_are_reached(component, name):
    reports = checks(component, name)
    assert len(reports) == 4 and len({report["job"] for report in reports}) == 2


@on(LONG, COMPONENTS if FULL else ["mtl"])
def test_a_message_over_4_gib_arrives_whole(component):
    reports = checks(component, "a_message_over_4_gib")
    assert sum(report["cma_bytes"] + report["rdma_bytes"] for report in reports) > 4096 * MIB


@on(LONG, COMPONENTS)
def test_thousands_of_communicators_work(component):
    checks(component, "thousands_of_communicators")


@on("host", when=FULL)
def test_the_mtl_numbers_more_communicators_than_ob1_can():
    checks("mtl", "seventy_thousand_communicators")


@on(LONG, COMPONENTS)
def test_requests_leave_nothing_behind(component):
    count = 1000000 if harness.BED == "host" else 20000
    checks(component, "many_requests_leave_nothing_behind", env={"CHECKS_REQUESTS": count})


@on(
    LONG,
    [
        "the_last_of_100000_sends_is_received_first",
        "a_flood_of_blocking_sends_waits_for_its_receiver",
    ],
)
def test_unexpected_payloads_stay_within_their_limit(flood):
    receiver = checks("mtl", flood, unexpected_limit="2m")[1]
    window, message = MIB, 64 << 10
    assert 2 * MIB < receiver["peak_unexpected_bytes"] <= 2 * MIB + window + message


@on("host", COMPONENTS)
def test_what_the_helper_takes_in_stays_within_that_limit(component):
    flood = "a_flood_of_short_sends_takes_little_from_a_rank_that_computes"
    assert checks(component, flood, unexpected_limit="4m")[1]["helper_wakes"] > 0


@on("host")
def test_each_sender_may_pass_that_limit_by_one_window():
    flood = "a_flood_of_blocking_sends_waits_for_its_receiver"
    receiver = checks("mtl", flood, 5, unexpected_limit="2m")[1]
    assert 2 * MIB < receiver["peak_unexpected_bytes"] <= 2 * MIB + 4 * (MIB + (64 << 10))


@on("host guest", COMPONENTS, when=SERIES != "4.1")
def test_sessions_and_partitions_work(component):
    ranks = 4 if BED == "host" else 2
    output = run(*launcher(component, ranks, report="json"), BUILD / "sessions")
    assert "passed" in output
    reports = reports_in(output)  # of two rounds of sessions, and then of the world model
    assert [report["component"] for report in reports] == [component] * 3 * ranks
    assert all(report["shm_bytes"] + report["srq_bytes"] > 0 for report in reports)


@on("host soft", COMPONENTS, when=SERIES == "6.0")
def test_a_program_for_the_standard_abi_works(component):
    program = BUILD / "standard-abi"
    assert "libmpi_abi" in run("ldd", program)
    assert "libmpi.so" not in run("sh", "-c", 'ldd "$0"/*.so', BUILD / "prefix/lib/openmpi")
    names = "messages datatypes matching windows epochs"
    output = run(*launcher(component, report="json"), program, *names.split())
    assert [report["component"] for report in reports_in(output)] == [component] * 2
