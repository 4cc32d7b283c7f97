"""Running the MPI programs of tests/mpi."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest

TOP = Path(__file__).resolve().parents[2]
BUILD = TOP / "build"
PREFIX = Path(os.getenv("TEST_PREFIX", BUILD / "prefix"))
CHECKS = BUILD / "checks"
SOFT = BUILD / "libsoft.so"
COMPONENTS = ["btl", "mtl"]
MIB = 1 << 20
OPTIONAL_KEYS = "srd_peers srd_bytes multicast_bytes multicast_repairs ack_waits".split()
BED, FULL, OMPI_BUILDS = None, False, False  # conftest.py sets these before it loads the tests
# mpirun and its ssh both set the group of the latter. mpirun says this when it comes second.
LAUNCHER_RACE = re.compile(r"\[\S+\] plm:[rs]sh: Warning: setpgid\S+ failed in parent .*\(13\)\n")
# hwloc's plugins and its reading of PCI devices take a third of a short job. xyz needs neither.
QUICK_START = {"HWLOC_PLUGINS_PATH": "", "HWLOC_COMPONENTS": "-linux:pci,-linux:io"}

# on(beds, *axes, when=True) runs a test in those beds, with each combination of the axes' values.
on = pytest.mark.on
uses_tcp = pytest.mark.usefixtures("tcp_between_nodes")
latest = threading.local()


def last_output():
    return getattr(latest, "output", "")[-5000:]


def environment(extra=None):
    script = '. "$0" && env -0'
    text = subprocess.check_output(["sh", "-c", script, PREFIX / "share/xyz/env.sh"], text=True)
    values = dict(item.split("=", 1) for item in text.split("\0") if item)
    values.update(OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    if BED not in ("guest", "two-guests") and not BED.startswith("kernel"):
        # Open MPI starts tcp beside the MTL.
        values.update(OMPI_MCA_btl_tcp_if_include="own" if "SOFT_APART" in values else "lo")
    if BED == "soft":
        values.update(QUICK_START)
        values.update(OMPI_MCA_plm_rsh_agent=TOP / "tests/soft/agent")
        values.update(OMPI_MCA_plm_rsh_no_tree_spawn=1, OMPI_MCA_if_base_do_not_resolve=1)
        values.update(PRTE_MCA_plm_ssh_agent=TOP / "tests/soft/agent")
        values.update(PRTE_MCA_plm_ssh_no_tree_spawn=1)
    values.update(CHECKS_REPEATS="20" if FULL and BED == "host" else "1")
    return {key: str(value) for key, value in {**values, **(extra or {})}.items()}


def children(pid):
    return " ".join(map(Path.read_text, Path(f"/proc/{pid}/task").glob("*/children"))).split()


def output_unless_deadlocked(process, deadline):
    """None if Open MPI 5.0's launcher has outlived its ranks for long: its PMIx server can deadlock
    when ranks are killed in a fence."""
    alone = 0
    while alone < 3:
        try:
            return process.communicate(timeout=5)[0].decode(errors="replace")
        except subprocess.TimeoutExpired as expired:
            if time.monotonic() > deadline and process.poll() is not None:
                # The agent to a node that is cut off outlives the launcher, and holds the pipe.
                return (expired.output or b"").decode(errors="replace")
            with contextlib.suppress(OSError, IndexError):
                pid = children(process.pid)[0]
                is_launcher = Path(f"/proc/{pid}/comm").read_text() == "prterun\n"
                alone = alone + 1 if is_launcher and BED == "host" and not children(pid) else 0
    os.kill(int(pid), signal.SIGKILL)


def run(*command, env=None, seconds=300, fails=False, **options):
    """The command's output and errors, together. It must succeed, or with `fails`, fail."""
    seconds = int(os.getenv("TEST_SECONDS", seconds))  # to see a hang sooner
    command = list(map(str, command))
    words = ["timeout", "--kill-after", "10", str(seconds), *command]
    if "mpirun" in command:
        # 4.1's drops its handler as it ends, and may then die of a last write. Ranks get the default.
        words = ["env", "--ignore-signal=PIPE", *words]
    options.update(stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    options.setdefault("stdin", subprocess.DEVNULL)
    for _ in range(2 if fails else 1):
        with tempfile.NamedTemporaryFile(dir="/dev/shm") as fabric:  # a new one for each job
            values = environment({"SOFT_FABRIC": fabric.name, **(env or {})})
            deadline = time.monotonic() + seconds
            with subprocess.Popen(words, env=values, **options) as process:
                output = output_unless_deadlocked(process, deadline)
        if output is not None:
            break
    latest.output = f"$ {' '.join(command)}\n{output}"
    assert output is not None, "the launcher has deadlocked"
    is_late = process.returncode in (124, 137) or time.monotonic() > deadline
    assert not is_late, f"no end after {seconds} s"
    assert (process.returncode != 0) == fails, f"exit status {process.returncode}"
    return LAUNCHER_RACE.sub("", output.replace("-\n\0", "-\n"))  # 5.0 ends its help with a NUL


SERIES = re.search(r"\d+\.\d+", subprocess.getoutput("mpirun --version"))[0]


def launcher(component, ranks=2, nodes=2, **parameters):
    """mpirun and its flags. In a lone guest, the two ranks are made to use the device."""
    words = ["mpirun", "-n", ranks, "--oversubscribe"]
    if BED in ("guest", "kernel-one", "kernel-newer"):
        parameters.setdefault("transports", "srq")
    if BED in ("two-guests", "soft", "kernel-pair"):
        name = "soft" if BED == "soft" else "node"
        each = (ranks + nodes - 1) // nodes
        words += ["--host", ",".join(f"{name}{n}:{each}" for n in range(nodes))]
        words += ["--map-by", f"ppr:{each}:node", "--bind-to", "none"]
    if BED == "soft":  # Open MPI cannot know that the nodes share two CPUs
        words += ["-x", f"LD_PRELOAD={SOFT}", "--mca", "mpi_yield_when_idle", 1]
    if component:
        words += ["--mca", component, "xyz"]
    for name, value in parameters.items():
        words += ["--mca", f"{component or 'btl'}_xyz_{name}", value]
    return list(map(str, words))


def reports_in(output):
    found = re.findall(r'\{"xyz_report".*?\}', output)
    reports = [dict.fromkeys(OPTIONAL_KEYS, 0) | json.loads(line) for line in found]
    return sorted(reports, key=lambda report: (report["job"], report["rank"]))


def checks(component, names, ranks=2, *, env=None, before=(), wrap=(), noisy=False, **parameters):
    """Runs checks, which must pass and print nothing else, and returns the ranks' reports.
    If noisy, Open MPI may print, but xyz still may not."""
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o777)
        env = {"CHECKS_SCRATCH": scratch, **(env or {})}
        words = launcher(component, ranks, report="json", **parameters)
        words += [word for name in [*env, "CHECKS_REPEATS"] for word in ("-x", name)]
        output = run(
            *before,
            *words,
            *wrap,
            CHECKS,
            *names.split(),
            env=env,
            seconds=(900 if FULL else 300) + int(os.getenv("CHECKS_SECONDS", 0)),
        )
    lines = output.splitlines()
    assert sum(line.startswith("passed ") for line in lines) >= len(names.split())
    stray = [line for line in lines if not line.startswith(("passed ", '{"xyz_report"'))]
    assert not any("xyz:" in line or not noisy for line in stray), f"stray output: {stray[:5]}"
    reports = reports_in(output)
    assert len(reports) >= ranks and all(report["component"] == component for report in reports)
    return reports


def the_one_message(output):
    """The text of xyz's message, of which there must be exactly one."""
    messages = re.findall(r"^xyz: .*(?:\n  .*)*", output, re.MULTILINE)
    assert len(messages) == 1, f"{len(messages)} messages"
    return " ".join(messages[0].split())
