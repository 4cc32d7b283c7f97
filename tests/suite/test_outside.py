"""Whatever passes on stock Open MPI passes over xyz. Stock runs only where xyz has failed."""

import re
import tempfile
import textwrap
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import harness
from .harness import COMPONENTS, FULL, SERIES, last_output, launcher, reports_in, run, test
from .outside import all_cases

AT_ONCE = 4  # much of a short program's time is spent asleep, starting and ending
SAMPLE = (harness.TOP / "tests/outside/sample").read_text().split()

fails_on_stock = set()


def failure_of(case, component, osc=None, preload=None, seconds=None, **parameters):
    """The output, unless it passes."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        case.prepare(folder)
        words = launcher(component, case.ranks, report="json", **parameters)
        words += ["--mca", "mpi_yield_when_idle", 1] * (harness.BED != "soft")
        words += ["--mca", "odls_base_sigkill_timeout", 0]
        words += ["--mca", "orte_leave_session_attached", 1]  # Linux yields only within a session
        words += ["--mca", "osc", osc] if osc else []
        words += ["env", f"LD_PRELOAD={harness.BUILD}/mpich/{preload}.so"] if preload else []
        try:
            output = run(*words, *case.command, cwd=folder, seconds=seconds or case.seconds)
            assert case.has_passed(output, folder) and bool(reports_in(output)) == bool(component)
        except AssertionError as error:
            return f"{case.name}: {error}\n{last_output()}"


def is_fault_of_osc_rdma(case, failure):
    if re.match("rma/(atomic|get_accumulate)_", case.name):  # some take a race to show it
        return any(failure_of(case, None, "rdma", "unshared", nodes=1) for _ in range(10))
    return "every dynamic window" in failure or "MPI_ERR_RMA_ATTACH" in failure


def is_deadlock_of_osc_pt2pt(case, failure, transport):
    if transport != "xrc" or not re.match(r"rma/linked_list\w*: no end", failure):
        return False
    return "no end" in (failure_of(case, None, "pt2pt", "busy", seconds=30) or "")


def judge(component, parameters, case):
    """docs/testing.md has the proof that each exception is Open MPI's fault."""
    if case.name in fails_on_stock:
        return "fail on stock"
    failure = failure_of(case, component, **parameters)
    if not failure:
        return "pass"
    if component == "btl" and re.match(r"(?s)\S+/mt_i?probe_.*MPI_ERR_COUNT", failure):
        return "lose ob1's race"
    if is_fault_of_osc_rdma(case, failure):
        failure = failure_of(case, component, "pt2pt", **parameters)
        if not failure:
            return "pass with osc/pt2pt"
        if is_deadlock_of_osc_pt2pt(case, failure, parameters.get("transports")):
            return "meet osc/pt2pt's deadlock"
    if failure_of(case, None, "^ucx"):  # Debian leaves TCP with no windows otherwise
        fails_on_stock.add(case.name)
        print(f"    also fails on stock: {failure.splitlines()[0]}", flush=True)
        return "fail on stock"
    print(textwrap.indent(failure, "    | "), flush=True)
    return "FAIL"


def all_pass(cases, component, **parameters):
    cases = [case for case in cases if case.ranks > 1 or harness.BED == "host"]
    with ThreadPoolExecutor(1 if harness.BED == "guest" else AT_ONCE) as pool:
        verdicts = Counter(pool.map(lambda case: judge(component, parameters, case), cases))
    print("    " + ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()))
    assert verdicts["pass"] and not verdicts["FAIL"]


def sample(names):
    cases = [case for case in all_cases() if case.name in names]
    assert len(cases) == len(names)
    return cases


OLD = SERIES == "4.1"  # Debian's programs are linked to it


@test("host", COMPONENTS, when=OLD and FULL)
def outside_suites_pass_on_shared_memory(component):
    all_pass(all_cases(), component)


@test("soft", COMPONENTS, ["srq", "rc", "xrc", "ud"], when=OLD and FULL)
def outside_suites_pass_on(component, transport):
    all_pass(all_cases(), component, transports=transport)


@test("host soft", COMPONENTS, when=OLD and not FULL)
@test("guest", COMPONENTS if FULL else ["btl"], when=OLD)
def outside_sample_passes(component):
    all_pass(sample(SAMPLE), component)
    assert not fails_on_stock
