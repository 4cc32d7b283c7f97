"""Finds the MPI transports to compare, and keeps each one running and asleep between figures."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import zlib
from dataclasses import dataclass
from pathlib import Path

SOURCE = Path(__file__).with_name("measure.c")
ENVIRONMENT = {**os.environ, "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
UCX = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any --mca btl self".split()
UCX_SHM = "-x UCX_TLS=sm,self --mca osc ucx,sm".split()
UCX_VERBS = "-x UCX_TLS=rc_v,ud_v,self -x UCX_UD_VERBS_ETH_DGID_CHECK=n".split()


@dataclass
class Contender:
    name: str
    compiler: str  # a command, with any flags that must follow the source
    launch: list[str]
    family: str  # "xyz", "stock" for Open MPI's own shared memory, or "other"


@dataclass(frozen=True)
class Sample:
    nanoseconds: float
    probes: tuple[float, float]


def output_of(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout
    except OSError:
        return ""


def open_mpi_peers(folder: str, verbs: bool) -> list[Contender]:
    """Open MPI's own transport and UCX, from the installation whose programs are in `folder`."""
    info = output_of(f"{folder}/ompi_info", "--parsable")
    version = info.partition("ompi:version:full:")[2].partition("\n")[0]
    if not version:
        raise SystemExit(f"bench: there is no Open MPI in {folder}.")
    launch = [f"{folder}/mpirun", "-n", "2", "--bind-to", "core"]
    compiler = shlex.quote(f"{folder}/mpicc")
    own = "vader" if version.startswith("4") else "sm"
    peers = []
    if not verbs:
        flags = ["--mca", "pml", "ob1", "--mca", "btl", f"self,{own}"]
        peers.append(Contender(f"{own} {version}", compiler, launch + flags, "stock"))
    if "mca:pml:ucx" in output_of(f"{folder}/ompi_info", "--parsable", "--mca", "pml", "ucx"):
        words = output_of(f"{folder}/ucx_info", "-v").replace("=", " ").split()
        number = next((word for word in words if word[0].isdigit()), f"under {version}")
        flags = UCX + (UCX_VERBS if verbs else UCX_SHM)
        peers.append(Contender(f"UCX {number}", compiler, launch + flags, "other"))
    return peers


def describe_cpu() -> str:
    lines = [line.partition(":") for line in output_of("lscpu").splitlines()]
    wanted = "Model name", "CPU family", "Model", "L2 cache", "L3 cache"
    return "; ".join(f"{key}: {value.strip()}" for key, _, value in lines if key in wanted)


def hydra_peer(prefix: Path, others: list[Path]) -> Contender:
    """MPICH, MVAPICH or Intel MPI. The last has MPICH's binary interface, and may lack headers."""
    headers = [each for each in [prefix, *others] if (each / "include/mpi_proto.h").exists()]
    headers += [prefix] * (prefix / "include/mpi.h").exists()
    if not headers or not (prefix / "bin/mpiexec.hydra").exists():
        raise SystemExit(f"bench: {prefix} has no MPI, or needs MPICH as another --peer.")
    library = f"{prefix}/lib"
    libmpi = min(Path(library).glob("libmpi.so.*"), key=lambda path: len(path.name))
    compiler = shlex.join(["cc", f"-I{headers[0]}/include", str(libmpi), f"-Wl,-rpath,{library}"])
    launch = [
        "env",
        f"I_MPI_ROOT={prefix}",
        "I_MPI_FABRICS=shm",
        "UCX_TLS=sm,self",
        f"LD_LIBRARY_PATH={library}",
    ]
    launch += [f"{prefix}/bin/mpiexec.hydra", *"-launcher fork -localhost localhost -n 2".split()]
    about = output_of(f"{prefix}/bin/mpichversion") or output_of(*launch[:6], "--version")
    name = re.search(r"MVAPICH|MPICH|Intel", about)
    version = re.search(r"\d+\.\d+", about)
    launch += ["-bind-to", "core"] * ("Intel" not in about)
    return Contender(
        f"{name[0]} {version[0]}" if name and version else prefix.name, compiler, launch, "other"
    )


def find(prefix: Path | None, other_prefixes: list[Path], verbs: bool) -> list[Contender]:
    """xyz as installed under `prefix` or else in Open MPI, and every peer that this machine has."""
    mpirun = shutil.which("mpirun")
    if mpirun is None:
        raise SystemExit("bench: mpirun is missing. Run scripts/quickstart first.")
    folder = os.path.dirname(mpirun)
    finding = ["sh", "-c", '. "$0" && exec "$@"', f"{prefix}/share/xyz/env.sh"] if prefix else []
    contenders = []
    for component, pml in ("btl", "ob1"), ("mtl", "cm"):
        flags = f"-n 2 --bind-to core --mca {component} xyz --mca pml {pml}".split()
        launch = [*finding, mpirun, *flags]
        launch += ["--mca", "btl_xyz_transports", "srq"] if verbs else []
        contenders.append(
            Contender(f"{component}/xyz", shlex.quote(f"{folder}/mpicc"), launch, "xyz")
        )
    contenders += open_mpi_peers(folder, verbs)
    for other in other_prefixes:
        if (other / "bin/ompi_info").exists():
            contenders += open_mpi_peers(f"{other}/bin", verbs)
        else:
            contenders.append(hydra_peer(other, other_prefixes))
    if shutil.which("mpirun.mpich") and shutil.which("mpicc.mpich") and not verbs:
        version = output_of("mpirun.mpich", "--version").partition("Version:")[2].split()[0]
        launch = "mpirun.mpich -n 2 -bind-to core".split()
        contenders.append(Contender(f"MPICH {version}", "mpicc.mpich", launch, "other"))
    return contenders


def compile_for(contender: Contender, folder: Path, source: Path = SOURCE) -> Path:
    program = folder / f"{source.stem}-{zlib.crc32(contender.compiler.encode()):x}"
    if not program.exists():
        compiler, *flags = shlex.split(contender.compiler)
        command = [compiler, "-O2", "-w", "-D_GNU_SOURCE", str(source), *flags, "-o", str(program)]
        subprocess.run(command, check=True, env={"OMPI_CC": "cc", **os.environ})
    return program


class Job:
    """One launch of a contender's two ranks."""

    def __init__(self, contender: Contender, folder: Path, milliseconds: int, threads: bool):
        self.name = contender.name
        line = folder / "line"
        line.write_bytes(bytes(64))
        address = folder / "socket"
        arguments = [address, line, milliseconds, "multiple" if threads else "single"]
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(str(address))
            listener.listen()
            listener.settimeout(60)
            command = [*contender.launch, compile_for(contender, folder), *arguments]
            self.process = subprocess.Popen(
                list(map(str, command)), env=ENVIRONMENT, stdin=subprocess.DEVNULL
            )
            try:
                self.ranks = [listener.accept()[0] for _ in range(2)]
            except TimeoutError:
                self.process.terminate()
                raise SystemExit(f"bench: {self.name} did not start.") from None
        address.unlink()
        line.unlink()
        self.measure("latency", 8)  # the first figure would pay for setting up

    def measure(self, kind: str, size: int) -> Sample:
        for rank in self.ranks:
            rank.send(f"{kind} {size}".encode())
        answers = sorted(rank.recv(256).decode().split() for rank in self.ranks)
        if not answers[0]:
            raise SystemExit(f"bench: {self.name} died while measuring {kind} {size}.")
        nanoseconds, before, after = map(float, answers[0][1:])
        return Sample(nanoseconds, (before, after))

    def close(self) -> None:
        for rank in self.ranks:
            rank.close()
        self.process.wait()
