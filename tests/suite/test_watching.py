"""Sleeping, counters, traces, and what is said when a job hangs or a rank dies."""

import json
import re
import tempfile
from collections import Counter
from pathlib import Path

from . import harness
from .harness import CHECKS, COMPONENTS, FULL, MIB, SERIES, TOP, checks, launcher, run, on
from .harness import the_one_message
from .test_mpi import groups

OLD = SERIES == "4.1"


@on("host soft", COMPONENTS)
@on("guest", ["mtl"], when=FULL and OLD)
def test_a_rank_that_waits_may_sleep(component):
    names = groups(component) if harness.BED != "guest" else "all_reach_all"
    reports = checks(component, f"a_rank_waits_for_a_late_one {names}", wait="sleep")
    assert reports[1]["sleeps"] >= 3


@on("host")
def test_ranks_spin_unless_they_are_told_to_sleep_and_threads_may_do_both():
    assert checks("mtl", "a_rank_waits_for_a_late_one")[1]["sleeps"] == 0
    checks("mtl", "threads", env={"CHECKS_THREADS": 1}, wait="sleep")


@on("host", COMPONENTS)
def test_the_reports_counters_are_performance_variables(component):
    env = {"CHECKS_SUM": f"{component}_xyz_shm_bytes", "CHECKS_LEVEL": f"{component}_xyz_shm_peers"}
    report = checks(component, "counters_can_be_read_by_mpi_t", env=env)[0]
    counters = {key for key, value in report.items() if isinstance(value, int)}
    listed = run("ompi_info", "--param", component, "xyz", "--level", "9")
    shown = re.findall(rf'performance\s+"{component}_xyz_(\w+)"', listed)
    assert set(shown) == counters - {"xyz_report", "rank", "job"}


@on("host soft", COMPONENTS if FULL else ["mtl"])
def test_a_signal_makes_each_rank_say_where_it_is(component):
    output = run(*launcher(component, dump_signal="usr1"), CHECKS, "two_ranks_hang_for_a_while")
    assert re.search(r"xyz state of rank 1 .*: outside MPI's progress for 1 s", output)
    state = re.search(r"xyz state of rank 0 .*: inside MPI\n((?:  .*\n)+)", output)[1]
    assert "rank 1 in job" in state and ("1 awaiting their receive" in state) == (
        component == "mtl"
    )
    assert re.search(  # the first two packets may have gone by datagram, and again once connected
        r"; shm, "
        if harness.BED == "host"
        else r"; srq, (connected|datagrams), .*unacknowledged, [0-2] resent",
        state,
    )


def traced(component, names, **options):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, 'a "b" $(c) %s' if harness.BED == "host" else "new")
        checks(component, names, env={"OMPI_MCA_btl_xyz_trace": folder, **options})
        return [json.loads(path.read_text()) for path in sorted(folder.iterdir())]


@on("host soft", COMPONENTS)
def test_a_trace_has_sends_receives_and_transfers_and_names_its_clock(component):
    traces = traced(component, "two_thousand_round_trips one_exchange")
    clock = "card" if harness.BED == "soft" else "host"
    assert [(t["metadata"]["rank"], t["metadata"]["clock"]) for t in traces] == [
        (0, clock),
        (1, clock),
    ]
    for trace in traces:
        events = trace["traceEvents"]
        counts = Counter(event["name"] for event in events)
        assert all(2000 < counts[name] < 2010 for name in ("send", "receive"))
        begin, end = (event for event in events if event["name"] == "transfer")
        assert (begin["ph"], end["ph"], begin["id"]) == ("b", "e", end["id"])
        assert (
            begin["ts"] < end["ts"]
            and end["args"]["bytes"] == MIB
            and end["args"]["clock"] == clock
        )


@on("host")
def test_a_trace_keeps_only_its_latest_events():
    for trace in traced("mtl", "many_requests_leave_nothing_behind", CHECKS_REQUESTS=200000):
        assert len(trace["traceEvents"]) == 1 + 262144 and trace["metadata"]["lost_events"] > 0


@on("host")
def test_a_trace_that_cannot_be_written_stops_the_job_at_its_start():
    output = run(*launcher("btl", trace="/proc/none"), CHECKS, "one_exchange", fails=True)
    assert (
        "cannot write its trace to /proc/none/" in the_one_message(output)
        and "passed" not in output
    )


def instructions(component, prefix, scratch):
    """Of rank 0's sends and receives."""
    words = [
        "valgrind",
        "-q",
        "--tool=callgrind",
        f"--callgrind-out-file={scratch}/%q{{PMIX_RANK}}",
    ]
    words += ["--toggle-collect=PMPI_Send", "--toggle-collect=PMPI_Recv"]
    env = {"OMPI_MCA_opal_mca_base_component_path": f"{prefix}/lib/openmpi:SYSTEM_DEFAULT"}
    env.update(CHECKS_SCRATCH=scratch, LD_BIND_NOW=1)
    output = run(
        *launcher(component), *words, CHECKS, "sends_and_receives_that_never_wait", env=env
    )
    assert "passed" in output
    profile = Path(scratch, "0").read_text()
    assert f"{prefix}/lib/openmpi/mca_{component}_xyz.so" in profile
    return int(re.search(r"^totals: (\d+)", profile, re.MULTILINE)[1])


@on("host", when=FULL and OLD)
def test_tracing_that_is_off_costs_under_one_percent():
    with tempfile.TemporaryDirectory() as scratch:
        run(TOP / "configure", f"--prefix={scratch}", "CPPFLAGS=-DXYZ_NO_TRACE", cwd=scratch)
        run("make", "-j2", "install", cwd=scratch)
        for prefix in harness.BUILD / "prefix", scratch:
            calls = run("nm", "-u", f"{prefix}/lib/openmpi/mca_btl_xyz.so")
            assert ("xyz_trace_add" in calls) == (prefix != scratch)
        for component in COMPONENTS:
            usual, bare = (
                instructions(component, p, scratch) for p in (harness.BUILD / "prefix", scratch)
            )
            assert abs(usual - bare) <= 0.01 * bare


@on("host soft guest" if FULL else "host soft", ["mtl"], when=OLD)
def test_with_no_launcher_to_end_the_job_a_killed_rank_is_named(component):
    words = [*launcher(component, path_timeout=2), "--enable-recovery", CHECKS]
    output = run("sh", "-c", '"$@"; true', "-", *words, "the_last_rank_is_killed")
    assert re.search(
        r"rank 0 on \S+ cannot (reach|go on, because) rank 1 on \w+", the_one_message(output)
    )


@on("soft")
def test_a_rank_that_is_stopped_while_others_only_wait_is_not_called_dead():
    checks("mtl", "a_stopped_rank_is_not_called_dead", path_timeout=1)


@on("soft", COMPONENTS, ["srq", "xrc", "ud"])
@on("two-guests", ["mtl"], ["srq"], when=FULL and OLD)
def test_a_rank_may_finalize_while_others_send_to_its_node(component, transport):
    checks(component, "one_rank_finalizes_early", 4, transports=f"shm,{transport}")


@on("soft", COMPONENTS if FULL else ["btl"], ["srq", "ud"])
def test_threads_may_connect_at_the_same_moment(component, transport):
    reports = checks(component, "threads", env={"CHECKS_THREADS": 1}, transports=transport)
    assert all(report["queue_pairs"] == (transport == "srq") for report in reports)


@on("soft", COMPONENTS)
def test_verbose_tells_the_choices_and_from_5_each_change_of_state(component):
    brief, full = (run(*launcher(component, verbose=n), CHECKS, "one_exchange") for n in (1, 5))
    assert re.search(r"xyz rank 1: rail 0 is all_0:1, GID 5 .* offers srq,rc,ud", brief)
    assert "xyz rank 0: rank 1 is connected (srq on all_0:1): " in full and "connected" not in brief


@on("soft")
def test_a_fatal_message_ends_with_the_peers_latest_events():
    words = [*launcher("mtl", path_timeout=1), CHECKS, "one_exchange"]
    output = run(*words, env={"SOFT_CARDS_1": "all:net=1"}, fails=True)
    assert "No reply" in the_one_message(output)
    assert re.search(r"latest events.* s ago: unconnected .*stopped answering", output, re.S)
