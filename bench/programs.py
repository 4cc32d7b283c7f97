"""Debian's applications, and halo.c: how each is given an example, run on two ranks, and read."""

import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Numbers = dict[str, float]

WATER = """#include "oplsaa.ff/forcefield.itp"
#include "oplsaa.ff/spce.itp"
[ system ]
water
[ molecules ]
"""
STEPS = "nsteps=200\ndt=0.002\ncoulombtype=PME\nnstenergy=100\ngen-vel=yes\ngen-seed=1\n"


@dataclass
class Program:
    prepare: Callable[[Path], None]
    command: list[str]
    read: Callable[[Path], tuple[Numbers, Numbers]]  # results, and times


def number(pattern: str, text: str) -> float:
    return float(re.findall(pattern, text, re.MULTILINE)[-1])


def prepare_lammps(folder: Path) -> None:
    (folder / "in").write_text(Path("/usr/share/lammps/examples/melt/in.melt").read_text())


def read_lammps(folder: Path) -> tuple[Numbers, Numbers]:
    log = (folder / "log.lammps").read_text()
    lines = log.partition("\nLoop time")[0].splitlines()
    names = next(line for line in lines if line.split()[:1] == ["Step"]).split()
    results = dict(zip(names, map(float, lines[-1].split())))
    return results, {"LAMMPS melt, s": number(r"^Loop time of (\S+)", log)}


def prepare_gromacs(folder: Path) -> None:
    (folder / "topol.top").write_text(WATER)
    (folder / "grompp.mdp").write_text(STEPS)
    for step in "solvate -cs spc216 -box 4 4 4 -o conf.gro -p topol.top", "grompp":
        subprocess.run(["gmx", *step.split()], cwd=folder, check=True, capture_output=True)


def read_gromacs(folder: Path) -> tuple[Numbers, Numbers]:
    log = (folder / "md.log").read_text()
    rows = log.rpartition("Energies (kJ/mol)\n")[2].partition("\n\n")[0].splitlines()
    results = {
        names[at : at + 15].strip(): float(values[at : at + 15])
        for names, values in zip(rows[::2], rows[1::2])
        for at in range(0, len(values), 15)
    }
    return results, {"GROMACS water, s": number(r"^ +Time: +\S+ +(\S+)", log)}


def prepare_hpcc(folder: Path) -> None:
    example = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt").read_text()
    (folder / "hpccinf.txt").write_text(re.sub(r"2( +Ps)", r"1\1", example))


def read_hpcc(folder: Path) -> tuple[Numbers, Numbers]:
    text = (folder / "hpccoutf.txt").read_text()
    (folder / "hpccoutf.txt").unlink()  # the next run would add to it
    results = {"Success": number(r"^Success=(\d+)", text), "Failed": text.count("FAILED")}
    return results, {
        "HPCC ring latency, us": number(r"^RandomlyOrderedRingLatency_usec=(\S+)", text),
        "HPCC ring, s per GB": 1 / number(r"^RandomlyOrderedRingBandwidth_GBytes=(\S+)", text),
        "HPCC FFT, s per Gflop": 1 / number(r"^MPIFFT_Gflops=(\S+)", text),
    }


def halo(side: int, steps: int) -> Program:
    def prepare(folder: Path) -> None:
        source = Path(__file__).with_name("halo.c")
        subprocess.run(["mpicc", "-O2", source, "-o", folder / "halo"], check=True)

    def read(folder: Path) -> tuple[Numbers, Numbers]:
        text = (folder / "halo.out").read_text()
        times = {f"halo of {side} cubed, s": number(r"^seconds (\S+)", text)}
        return {"changes": number(r"^changes (\S+)", text)}, times

    return Program(prepare, ["./halo", str(side), str(steps)], read)


ALONE = ["env", "OMP_NUM_THREADS=1", "OPENBLAS_NUM_THREADS=1", "GMX_MAXBACKUP=-1"]
PROGRAMS = {
    "halo16": halo(16, 20000),
    "halo32": halo(32, 4000),
    "halo64": halo(64, 500),
    "lammps": Program(prepare_lammps, [*ALONE, "lmp", "-in", "in"], read_lammps),
    "gromacs": Program(prepare_gromacs, [*ALONE, "gmx_mpi", "mdrun", "-reprod"], read_gromacs),
    "hpcc": Program(prepare_hpcc, [*ALONE, "hpcc"], read_hpcc),
}
