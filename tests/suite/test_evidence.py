"""The job's summary, what a job leaves when it is cut short, and merged traces."""

import json

from .harness import BED, CHECKS, COMPONENTS, MIB, PREFIX, checks, launcher, on, reports_in
from .harness import SERIES, run, the_one_message

MERGE = PREFIX / "bin/xyz-merge-traces"


def ending(report):
    return report["rank"], report["ended_by"], report["shm_bytes"] >= 800


def traces_in(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("xyz-*"))]


@on("host soft", COMPONENTS)
def test_the_summary_has_the_totals_and_the_worst_ranks(component, tmp_path):
    path = tmp_path / "a $(b) %s.json"
    env = {"OMPI_MCA_btl_xyz_report_file": path if BED == "host" else tmp_path / "a.json"}
    reports = checks(component, "all_reach_all", 4, env=env)
    summary = json.loads(env["OMPI_MCA_btl_xyz_report_file"].read_text())
    assert (summary["ranks"], summary["reported"], summary["hints"]) == (4, 4, {})
    assert summary["counters"]["shm_bytes"]["total"] > 0
    for key, tally in summary["counters"].items():
        worst = max(reports, key=lambda report: report[key])
        assert (tally["total"], tally["most"]) == (sum(each[key] for each in reports), worst[key])
        assert not worst[key] or (tally["rank"], tally["host"]) == (worst["rank"], worst["host"])


@on("soft", when=SERIES == "4.1")  # later ones cannot use TCP over loopback
def test_the_summary_gives_hints_and_hears_of_ranks_with_no_port(tmp_path):
    path = tmp_path / "summary"
    path.write_text("an earlier job\n")
    words = [*launcher(None, 6, nodes=3, report_file=path), "--mca", "btl", "xyz,tcp"]
    run(*words, CHECKS, "all_reach_all", env={"SOFT_MEMLOCK": 8 * MIB, "SOFT_CARDS_2": ""})
    text = path.read_text()
    assert text.startswith("an earlier job\nxyz ") and "from 6 of its 6 ranks" in text
    assert "Hint for 2 of the ranks, first rank 4 on soft2:\n  No usable RDMA port" in text
    assert "Hint for 4 of the ranks, first rank 0 on soft0:\n  Less than 256 MiB" in text
    assert "\n  shm  " in text.partition("Paths")[2].partition("Counters")[0]


@on("host", when=SERIES != "5.0")  # whose launcher crashes if a rank leaves a fence to others
def test_a_summary_that_some_rank_does_not_join_is_written_without_it(tmp_path):
    path = tmp_path / "summary"
    first = ["env", f"OMPI_MCA_btl_xyz_report_file={path}", CHECKS, "one_exchange"]
    run(*launcher("mtl", 1, path_timeout=1), *first, ":", "-n", 1, CHECKS, "one_exchange")
    assert "from 1 of its 2 ranks" in path.read_text()


@on("host")
def test_a_summary_that_cannot_be_written_stops_the_job_at_its_start():
    output = run(*launcher("btl", report_file="/proc/none"), CHECKS, "one_exchange", fails=True)
    assert "summary to /proc/none: No such" in the_one_message(output) and "passed" not in output


@on(
    "host",
    COMPONENTS,
    [
        ("a_rank_aborts", "abort"),
        ("a_rank_makes_a_fatal_error", "abort"),
        ("the_ranks_are_terminated", "SIGTERM"),
    ]
    + [("the_launcher_is_terminated", "SIGTERM")] * (SERIES != "6.0"),
)
def test_reports_and_traces_survive(component, case, tmp_path):
    check, end = case
    path = tmp_path / "reports.json"
    words = launcher(component, 4, report="json", report_file=path, trace=tmp_path)
    output = run(*words, CHECKS, check, fails=True)
    reports = reports_in(path.read_text())
    assert [report["ended_by"] for report in reports] == ["SIGTERM", end, "SIGTERM", "SIGTERM"]
    assert all(report["shm_bytes"] >= 800 for report in reports)
    if SERIES == "4.1" or "launcher" not in check:  # later ones pass nothing on once terminated
        assert list(map(ending, reports_in(output))) == list(map(ending, reports))
    assert [len(trace["traceEvents"]) > 200 for trace in traces_in(tmp_path)] == [True] * 4


@on("soft")
def test_a_report_and_a_trace_survive_a_fatal_message(tmp_path):
    words = [*launcher("mtl", path_timeout=1, report="json", trace=tmp_path), CHECKS]
    output = run(*words, "one_exchange", env={"SOFT_CARDS_1": "all:net=1"}, fails=True)
    assert "No reply" in the_one_message(output)
    assert reports_in(output)[0]["ended_by"] == "fatal message"
    assert [trace["metadata"]["rank"] for trace in traces_in(tmp_path)] == [0, 1]


@on("host")
def test_sigterm_still_reaches_the_program_and_its_children(tmp_path):
    check, env = "the_program_handles_sigterm_and_goes_on", {"CHECKS_HANDLE_SIGTERM": 1}
    reports = checks("mtl", check, env=env, trace=tmp_path)
    assert [report.get("ended_by") for report in reports] == ["SIGTERM", None] * 2
    assert [len(trace["traceEvents"]) > 400 for trace in traces_in(tmp_path)] == [True] * 2
    checks("mtl", "a_forked_child_can_be_terminated")


def merged(folder):
    run(MERGE, folder, "-o", folder / "all.json")
    return json.loads((folder / "all.json").read_text())


def move_the_clock_of_rank_1(folder, microseconds, **metadata):
    path = sorted(folder.glob("xyz-*"))[1]
    trace = json.loads(path.read_text())
    for event in trace["traceEvents"][1:]:
        event["ts"] += microseconds
    trace["metadata"].update(metadata, host="other")
    path.write_text(json.dumps(trace), encoding="utf-8-sig")


@on("host", COMPONENTS)
def test_merging_aligns_clocks_by_the_messages(component, tmp_path):
    checks(component, "two_thousand_round_trips one_exchange", trace=tmp_path)
    before = [event for trace in traces_in(tmp_path) for event in trace["traceEvents"]]
    move_the_clock_of_rank_1(tmp_path, 5e9)
    result = merged(tmp_path)
    assert result["metadata"]["clocks"]["other"]["by"] == "messages"
    assert len(result["traceEvents"]) == len(before)
    for old, new in zip(before, result["traceEvents"]):
        assert abs(old.get("ts", 0) - new.get("ts", 0)) < 1e6 and old["args"] == new["args"]
    assert len({event["id"] for event in result["traceEvents"] if "id" in event}) == 2


@on("host")
def test_merging_falls_back_on_the_time_of_day(tmp_path):
    checks("mtl", "one_exchange", trace=tmp_path)
    offset = traces_in(tmp_path)[0]["metadata"]["wall_clock_offset_ns"]
    move_the_clock_of_rank_1(tmp_path, 7000, wall_clock_offset_ns=offset - 7000000)
    assert merged(tmp_path)["metadata"]["clocks"]["other"] == {
        "shift_us": -7000,
        "by": "time of day",
    }


@on("host")
def test_merging_names_what_is_wrong_with_its_input(tmp_path):
    words = [MERGE, tmp_path, "-o", tmp_path / "all.json"]
    assert "no xyz-JOB-RANK.json" in run(*words, fails=True)
    for _ in range(2):
        checks("mtl", "one_exchange", trace=tmp_path)
    assert "several jobs" in run(*words, fails=True)
    (tmp_path / "xyz-1-0.json").write_text('{"traceEvents":[')
    assert "xyz-1-0.json is not a rank's whole trace" in run(*words, fails=True)
    assert not (tmp_path / "all.json").exists()
