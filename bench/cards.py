"""Runs xyz's correctness tests and benchmark on hosts that have RDMA cards, and writes a report to
send in. The hosts must all see this checkout at the same path, and mpirun must reach them."""

import argparse
import json
import random
import re
import shlex
import subprocess
import tempfile
from pathlib import Path
from typing import Any, TextIO

import contenders
from bench import SETS, label
from prediction import SPEEDS, predict
from ratios import ratio_of

BUILD = Path(__file__).resolve().parents[1] / "build"
INFO = str(BUILD / "prefix/bin/xyz-info")
CHECKS = "messages datatypes matching windows threads a_random_program_gets_every_byte_in_order"
SECONDS = 900
CHOICES = {
    "btl/xyz": "--mca pml ob1 --mca btl xyz".split(),
    "mtl/xyz": "--mca pml cm --mca mtl xyz".split(),
}


class Report:
    def __init__(self, file: TextIO, flags: list[str]):
        self.file = file
        self.flags = flags
        self.failures = 0

    def say(self, text: str) -> None:
        print(text, flush=True)
        print(text, file=self.file, flush=True)

    def mpirun(self, hosts: list[str], each: int, *words: str) -> tuple[bool, str]:
        """Whether it succeeded, and the command with its output."""
        places = ",".join(f"{host}:{each}" for host in hosts)
        command = ["mpirun", "--host", places, "--map-by", f"ppr:{each}:node", *self.flags, *words]
        with tempfile.TemporaryFile() as output:  # a pipe would outlast a launcher that is killed
            status = subprocess.call(
                ["timeout", "--kill-after", "10", str(SECONDS), *command],
                env=contenders.ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            output.seek(0)
            text = output.read().decode(errors="replace")
        return status == 0, f"$ {shlex.join(command)}\n{text}exit status {status}\n"

    def step(self, title: str, hosts: list[str], each: int, *words: str) -> str:
        passed, text = self.mpirun(hosts, each, *words)
        self.failures += not passed
        self.say(f"{'ok' if passed else 'FAIL'} {title}")
        print("    " + text.replace("\n", "\n    "), file=self.file, flush=True)
        return text


def ports_of(report: Report, host: str) -> list[dict[str, Any]]:
    text = report.mpirun([host], 1, INFO, "--json")[1]
    print(f"Ports and findings of {host}:\n{text}", file=report.file)
    found = re.search(r'\{"xyz_info".*', text)
    return list(json.loads(found[0])["ports"]) if found else []


def transports_of(ports: list[dict[str, Any]]) -> set[str]:
    return {name for port in ports for name in port["transports"].split(",") if name}


def modelled_as(ports: list[dict[str, Any]]) -> str:
    """The nearest that the model has, like 2x200."""
    used = {port["port"].partition(",")[0]: port["gbps"] for port in ports if port["use"] != "no"}
    fastest: float = max(used.values())
    rails = sum(4 * gbps > fastest for gbps in used.values())
    return f"{max(rails, 1)}x{min(SPEEDS, key=lambda speed: abs(speed - fastest))}"


def check(report: Report, hosts: list[str], transports: list[str]) -> None:
    for name, choice in CHOICES.items():
        for transport in transports:
            words = [*choice, "--mca", "btl_xyz_transports", transport]
            if "--bind-to" not in report.flags:  # Open MPI 5 refuses a second one
                words += ["--bind-to", "none"]
            words += ["--mca", "btl_xyz_report", "json", "--oversubscribe"]
            words += ["env", "CHECKS_THREADS=1", f"{BUILD}/checks"]
            report.step(f"every byte over {name} on {transport}", hosts, 2, *words, *CHECKS.split())


def measure(report: Report, hosts: list[str], rounds: int, ports: str) -> None:
    """Launches take turns. The peer is whatever this Open MPI chooses by itself."""
    everyone: dict[str, list[str]] = {**CHOICES, "stock": []}
    figures = [f"{kind} {size}" for kind, size in SETS["grid"]]
    times: dict[str, list[list[float]]] = {name: [] for name in everyone}
    for _ in range(rounds):
        for name in random.sample(list(everyone), len(everyone)):
            words = [*everyone[name], f"{BUILD}/measure", "-", "-", "20", "single", *figures]
            passed, text = report.mpirun(hosts, 1, *words)
            if not passed:
                report.failures += 1
                report.say(f"FAIL the benchmark of {name}\n{text}")
                return
            times[name].append(list(map(float, re.findall(r"^ns (\S+)", text, re.MULTILINE))))
    report.say(f"\nTime per message between {' and '.join(hosts)}, against Open MPI's own choice")
    report.say(f"The last column is modelled, for xyz's engine on {ports} Gb/s")
    modelled = [predict(BUILD / "objects/model", kind, ports, size) for kind, size in SETS["grid"]]
    for name in CHOICES:
        for i, figure in enumerate(SETS["grid"]):
            p = ratio_of("stock", [(a[i], b[i]) for a, b in zip(times[name], times["stock"])])
            report.say(
                f"{name}  {label(figure):16}{p.time:12.0f} ns{p.peer_time:12.0f} ns  "
                f"{p.ratio:5.2f}  {p.low:4.2f}-{p.high:4.2f}{modelled[i]:12.0f} ns modelled"
            )


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/check-cards", description=__doc__)
    add = parser.add_argument
    add("hosts", nargs="+", help="two or more; the benchmark runs on the first two")
    add("--mpirun", default="", metavar="FLAGS", help="more flags for mpirun, in one word")
    add("--pairs", type=int, default=15, help="rounds of the benchmark (15)")
    add("--output", type=Path, default=Path("xyz-report.txt"), help="the report (xyz-report.txt)")
    add("--no-build", action="store_true", help="use what is in build/")
    options = parser.parse_args()
    hosts = list(dict.fromkeys(options.hosts))
    if len(hosts) < 2 or not all(re.fullmatch(r"\w[\w.-]*", host) for host in hosts):
        parser.error("name two or more different hosts, with spaces between them")
    if options.pairs < 1:
        parser.error("--pairs must be 1 or more")

    with options.output.open("w") as file:
        report = Report(file, shlex.split(options.mpirun))
        commit = contenders.output_of("git", "-C", str(BUILD.parent), "describe", "--always")
        version = contenders.output_of("mpirun", "--version").partition("\n")[0]
        report.say(f"xyz {commit.strip()} under {version}")
        report.step("the hosts start programs", hosts, 1, "uname", "-nrm")
        if not report.failures:
            ports = [ports_of(report, host) for host in hosts]
            offered = set.intersection(*map(transports_of, ports))
            report.step("every pair of hosts has a path", hosts, 1, INFO, "--check")
        if not report.failures:
            check(report, hosts, ["auto", *(f"shm,{name}" for name in sorted(offered))])
            measure(report, hosts[:2], options.pairs, modelled_as(ports[0]))
        report.say(f"\n{report.failures} failed")
    print(f"The report is {options.output}. It names your hosts and their addresses.")
    raise SystemExit(report.failures != 0)


if __name__ == "__main__":
    main()
