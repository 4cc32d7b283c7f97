"""Other people's test programs, from Debian's packages: how each is run, and how it says it passed."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .harness import BUILD, TOP

sys.path.append(str(TOP / "bench"))
from programs import ALONE, PROGRAMS

SCALAPACK = Path("/usr/lib/x86_64-linux-gnu/scalapack/openmpi-tests")
COARRAYS = Path("/usr/lib/x86_64-linux-gnu/open-coarrays/openmpi/bin")
# Beside busy programs, each of hpcc's two RandomAccess parts takes a minute or more, on stock Open
# MPI too. Some of ScaLAPACK's testers need a minute of CPU themselves.
LONG_SECONDS = 600


@dataclass
class Case:
    name: str
    ranks: int
    command: list
    has_passed: Callable  # is given the output, and the folder that it ran in
    prepare: Callable = lambda folder: None
    seconds: int = 120  # after which it counts as hung


def mpich(suite):
    """Lines that differ only in MPICH's own settings are one case."""
    cases = {}
    folder = BUILD / "mpich/tests" / suite
    for line in (folder / "testlist").read_text().splitlines():
        program, ranks = (line.split() + ["", ""])[:2]
        if "=4194304" in line or program == "rma_contig":  # megabytes in each round
            line = re.sub(r"-iter=\d+", "-iter=8", line)
        words = re.findall(r"\barg=(\S+)", line)
        if ranks.isdecimal() and (folder / program).is_file():
            name = " ".join([f"{suite}/{program}", *words[:2]])
            command = [folder / program, *words]
            cases[name] = Case(name, int(ranks), command, lambda output, _: "No Errors" in output)
    return list(cases.values())


def coarrays():
    """Those of failed images need a fault-tolerant build."""
    ranks = dict.fromkeys(
        "allocatable_p2p_event_post increment_my_neighbor issue-422-send-get sendget_convert_nums "
        "sendget_convert_char_array static_event_post_issue_293 strided_sendget "
        "sync_image_ring_abort_on_stopped_image".split(),
        4,
    )
    ranks.update(
        dict.fromkeys(
            "issue-493-coindex-slice issue-488-multi-dim-cobounds sync_team team_number".split(), 8
        )
    )
    return [
        Case(
            f"coarrays/{path.name}",
            ranks.get(path.name, 2),
            [path, *["true"] * ("488" in path.name)],
            lambda output, _: "test passed" in output.lower(),
            seconds=LONG_SECONDS,  # some wait for millions of round trips
        )
        for path in sorted(COARRAYS.glob("OpenCoarrays-*-tests/*"))
        if not path.name.startswith("image_fail")
    ]


def scalapack_has_passed(output, _):
    failed = re.findall(r"(\d+) tests completed (?:and failed|but failed)", output)
    rows = re.findall(r"^ *\| +P\w+ +\d+ +\d+ +(\d+) +\d+", output, re.MULTILINE)  # PBLAS's table
    verdicts = re.findall(r"^(Passed|Failed) | (PASSED|FAILED)$", output, re.MULTILINE)
    if failed + rows:
        return not any(map(int, failed + rows))
    return {"".join(verdict).upper() for verdict in verdicts} == {"PASSED"}  # svd and hseqr


def scalapack():
    def copy_inputs(folder):
        for path in [*SCALAPACK.glob("*.dat"), *SCALAPACK.glob("PBLAS/*.dat")]:
            (folder / path.name).write_bytes(path.read_bytes())

    programs = [*SCALAPACK.glob("x[sdcz]*"), *SCALAPACK.glob("PBLAS/*tst")]
    return [
        Case(
            f"scalapack/{path.name}",
            4,
            [*ALONE, "OPENBLAS_CORETYPE=Haswell", path],  # 0.3.21's AVX-512 scasum adds wrongly
            scalapack_has_passed,
            copy_inputs,
            LONG_SECONDS,
        )
        for path in sorted(programs)
    ]


def hpcc_has_passed(_, folder):
    return PROGRAMS["hpcc"].read(folder)[0] == {"Success": 1, "Failed": 0}


def netpipe_has_passed(output, _):
    return output.count("Integrity check passed") >= 30 and "failed" not in output


def others():
    netpipe = ["NPopenmpi", "-i", "-n", 5, "-u", 1 << 22]
    hpcc = PROGRAMS["hpcc"]
    return [
        Case("hpcc", 2, hpcc.command, hpcc_has_passed, hpcc.prepare, LONG_SECONDS),
        Case("netpipe", 2, netpipe, netpipe_has_passed),
        Case("netpipe -a -S", 2, [*netpipe, "-a", "-S"], netpipe_has_passed),
    ]


def rows_of(name):
    """A table in tests/outside, whose columns have " | " between them."""
    lines = (TOP / "tests/outside" / name).read_text().splitlines()
    return [[cell.strip() for cell in line.split(" | ")] for line in lines if line[:1] not in "#"]


def all_cases(only_mpich=False):
    cases = [] if only_mpich else scalapack() + others() + coarrays()
    cases += mpich("pt2pt") + mpich("rma") + mpich("threads/pt2pt")
    dropped = [names for names, _ in rows_of("dropped")]
    return [case for case in cases if not any(re.fullmatch(names, case.name) for names in dropped)]
