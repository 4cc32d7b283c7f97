"""pytest's side of the tests: which of them run in a bed, and with which arguments."""

import inspect
import itertools
import tempfile

import pytest
from suite import harness
from suite.sample import QUICK, SAMPLES


def pytest_addoption(parser):
    parser.addoption(
        "--bed", default="host", help="where this runs; docs/testing.md lists the beds"
    )
    parser.addoption("--full", action="store_true", help="the whole matrix and the long repeats")
    parser.addoption("--ompi-builds", action="store_true", help="also build Open MPI from source")
    parser.addoption("--tier", choices=["quick", "slow"], help="only that part of a bed")


def pytest_configure(config):
    harness.BED = config.option.bed
    harness.FULL = config.option.full
    harness.OMPI_BUILDS = config.option.ompi_builds


@pytest.fixture
def tcp_between_nodes(monkeypatch):
    """Open MPI 6's tcp refuses a peer's address that its own node has too."""
    with tempfile.TemporaryDirectory() as folder:
        if harness.SERIES not in ("4.1", "5.0"):
            monkeypatch.setenv("SOFT_APART", folder)
        yield


def cases(node):
    """The arguments with which a test runs in this bed."""
    return [
        arguments
        for mark in node.iter_markers("on")
        if harness.BED in mark.args[0].split() and mark.kwargs.get("when", True)
        for arguments in itertools.product(*mark.args[1:])
    ]


def pytest_generate_tests(metafunc):
    if any(rows := cases(metafunc.definition)):
        names = list(inspect.signature(metafunc.function).parameters)[: len(rows[0])]
        metafunc.parametrize(names, rows, ids=[" ".join(map(str, row)) for row in rows])


def title(item):
    """As sample.py spells it."""
    return item.name.removeprefix("test_").replace("[", " ", 1)


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if cases(item)]
    place = f"{harness.SERIES} {harness.BED}"
    if harness.FULL or config.option.keyword:
        return
    for start in SAMPLES.get(place, []) + QUICK.get(place, []):
        if not any(title(item).startswith(start) for item in items):
            raise pytest.UsageError(f"sample.py names no test of {place}: {start}")
    if place in SAMPLES:
        items[:] = [item for item in items if title(item).startswith(tuple(SAMPLES[place]))]
    if config.option.tier:
        quick = tuple(QUICK.get(place, []))
        wanted = config.option.tier == "quick"
        items[:] = [item for item in items if title(item).startswith(quick) == wanted]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.failed and hasattr(report.longrepr, "addsection"):
        report.longrepr.addsection("the last command", harness.last_output())


@pytest.hookimpl(trylast=True)
def pytest_runtest_logreport(report):
    """A bed's end may be an hour away."""
    if report.failed and harness.FULL:
        print(f"\n{report.longreprtext}", flush=True)


def pytest_sessionfinish(session):
    """A word that one of several beds has no test for is no failure."""
    if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and session.config.option.keyword:
        session.exitstatus = pytest.ExitCode.OK
