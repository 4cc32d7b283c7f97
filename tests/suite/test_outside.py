"""Other people's test programs pass over xyz, but for those in tests/outside/expected-failures."""

import os
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from . import harness
from .harness import COMPONENTS, FULL, SERIES, last_output, launcher, on, reports_in, run
from .outside import all_cases, rows_of

AT_ONCE = 4  # much of a short program's time is spent asleep, starting and ending
SECONDS_TO_FAIL = 20  # some hang after they have printed their message
HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}  # some fault in gigabytes
SAMPLE = (harness.TOP / "tests/outside/sample").read_text().split()


def failure_of(case, component, **parameters):
    """The output, unless it passes."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        case.prepare(folder)
        words = launcher(component, case.ranks, report="json", **parameters)
        words += ["--mca", "mpi_yield_when_idle", 1] * (harness.BED != "soft")
        words += ["--mca", "odls_base_sigkill_timeout", 0]
        words += ["--leave-session-attached"]  # Linux yields only within a session
        # Launchers race to make a common folder, and trip over one that a killed launcher left.
        env = {"TMPDIR": name}  # 5.0 and 6.0 ignore --tmpdir for that folder
        env |= harness.QUICK_START | HUGE_PAGES
        try:
            output = run(*words, *case.command, cwd=folder, seconds=case.seconds, env=env)
            assert case.has_passed(output, folder) and reports_in(output), "it does not pass"
        except AssertionError as error:
            return f"{error}\n{last_output()}"


def expected_message(case, component):
    for names, where, message, _ in rows_of("expected-failures"):
        if re.fullmatch(names, case.name) and re.search(
            where, f"{SERIES} {harness.BED} {component}"
        ):
            return message


def surprise(case, component, parameters):
    """Passing where a failure is expected is one too, so that the list stays true."""
    message = expected_message(case, component)
    case = replace(case, seconds=SECONDS_TO_FAIL) if message else case
    failure = failure_of(case, component, **parameters)
    if message and not failure:
        return f"{case.name} passes, and is listed as failing"
    if failure and not (message and re.search(message, failure)):
        return f"{case.name}: {failure}"


def all_end_as_expected(cases, component, **parameters):
    cases = [case for case in cases if case.ranks > 1 or harness.BED == "host"]
    cases = [case for case in cases if re.match(os.getenv("TEST_OUTSIDE", ""), case.name)]
    with ThreadPoolExecutor(1 if "guest" in harness.BED else AT_ONCE) as pool:
        surprises = list(
            filter(None, pool.map(lambda c: surprise(c, component, parameters), cases))
        )
    assert cases and not surprises, "\n".join(surprises)


OLD = SERIES == "4.1"  # Debian's programs need it; MPICH's, built with it, run under 5.0 too


@on("host", COMPONENTS, when=FULL)
def test_outside_suites_pass_on_shared_memory(component):
    all_end_as_expected(all_cases(only_mpich=not OLD), component)


@on("soft", COMPONENTS, ["srq", "rc", "xrc", "ud"], when=FULL)
def test_outside_suites_pass_on(component, transport):
    all_end_as_expected(all_cases(only_mpich=not OLD), component, transports=transport)


@on("soft", COMPONENTS, ["efa", "efa:srd_reads=0:srd_writes=0"], when=FULL)
def test_outside_suites_pass_with_no_parameter_on(component, card, monkeypatch):
    monkeypatch.setenv("SOFT_CARDS", card)
    all_end_as_expected(all_cases(only_mpich=True), component)


@on("host soft", COMPONENTS, when=OLD and not FULL)
@on("two-guests", ["mtl"], when=OLD)
@on("guest", COMPONENTS if FULL else ["btl"], when=OLD)
def test_outside_sample_passes(component):
    cases = [case for case in all_cases() if case.name in SAMPLE]
    assert len(cases) == len(SAMPLE)
    all_end_as_expected(cases, component)
