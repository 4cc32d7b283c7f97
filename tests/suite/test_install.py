"""The ways to build and install xyz."""

import json
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from .harness import BUILD, CHECKS, COMPONENTS, FULL, OMPI_BUILDS, SERIES, TOP, launcher
from .harness import PREFIX, checks, reports_in, run, on, the_one_message
from .test_mpi import groups

DEBIAN13 = BUILD / "debian13"
ROUTES = ["quickstart", "package", "git", "tarball"] + ["rpm"] * (SERIES == "4.1")
PLAIN_USER = "setpriv --reuid 65534 --regid 65534 --clear-groups".split()


@contextmanager
def fresh_source():
    with tempfile.TemporaryDirectory() as folder:
        run(TOP / "tests/copy-source", folder)
        yield Path(folder)


def sourcing(prefix):
    return ["sh", "-c", '. "$0" && exec "$@"', prefix / "share/xyz/env.sh"]


@on("install", ROUTES if FULL else [ROUTES[SERIES == "5.0"]])
def test_the_readme_works_after_installing_from(route):
    script = (TOP / "tests/install/route").read_text()
    with fresh_source() as source, tempfile.TemporaryFile() as archive:
        subprocess.run(["tar", "-c", "-C", source, "."], stdout=archive, check=True)
        archive.seek(0)
        run(TOP / "tests/enter", "--scratch", "/", "bash", "-c", script, "-", route, stdin=archive)


@on("install", when=FULL)
def test_distcheck_passes():
    with fresh_source() as source:
        run(
            "sh",
            "-c",
            "./autogen.pl && ./configure && make -j2 distcheck VERBOSE=1",
            cwd=source,
            seconds=900,
        )


@on("install", when=FULL or SERIES == "4.1")
def test_a_plain_user_installs_for_shared_memory_only():
    with fresh_source() as source:
        run("chown", "-R", "65534", source)
        flags = ["--prefix=own", "--without-xyz-verbs"]
        output = run(*PLAIN_USER, "scripts/install", *flags, cwd=source, env={"HOME": source})
        assert "shared memory only" in output
        assert "libibverbs" not in run(
            "readelf", "-d", source / "own/lib/openmpi/xyz/libmca_common_xyz.so"
        )
        output = run(*sourcing(source / "own"), *launcher("mtl", report="json"), CHECKS, "messages")
        assert all("without rdma-core" in report["port"] for report in reports_in(output))
        output = run(
            *sourcing(source / "own"), *launcher("btl", transports="srq"), CHECKS, fails=True
        )
        assert "without rdma-core" in the_one_message(output)


def configure(*flags, **options):
    with tempfile.TemporaryDirectory() as folder:
        return run(TOP / "configure", *flags, cwd=folder, **options)


@on("install", [("4.0.7", "too old"), ("6.1.0", "not supported"), ("5.0.3", "--with-ompi-source")])
def test_configure_says_what_to_do_about_another_open_mpi(case):
    version, advice = case
    with tempfile.TemporaryDirectory() as prefix:
        program = Path(prefix, "bin/ompi_info")
        program.parent.mkdir()
        program.write_text(f"#!/bin/sh\necho ompi:version:full:{version}\n")
        program.chmod(0o755)
        output = configure(f"--with-ompi={prefix}", fails=True)
    assert version in output and advice in output


@on("install")
def test_configure_names_missing_packages():
    no_verbs = "ac_cv_header_infiniband_verbs_h=no"
    assert "libibverbs-dev" in configure("--with-xyz-verbs", no_verbs, fails=True)
    assert "shared memory only. For RDMA, install libibverbs-dev" in configure(no_verbs)
    assert "libhwloc-dev" in configure(
        "ac_cv_header_opal_mca_hwloc_hwloc_internal_h=no", fails=True
    )
    assert "libopenmpi-dev" in configure("--with-ompi=/nowhere", fails=True)


@on("install")
def test_the_benchmark_writes_ratios_and_a_plot():
    with tempfile.TemporaryDirectory() as output:
        words = ["--prefix", BUILD / "prefix", "--output", output, "--pairs", 3, "latency:8"]
        assert "latency 8 B" in run(TOP / "scripts/bench", *words)
        results = json.loads(Path(output, "results.json").read_text())
        assert "btl/xyz" in results["contenders"] and list(Path(output).glob("*.svg"))


@on("install", when=OMPI_BUILDS)
def test_open_mpi_from_source_carries_messages_with_xyz_inside_and_beside():
    with tempfile.TemporaryDirectory() as folder:
        run(TOP / "tests/install/from-ompi-source", folder, seconds=3600)


@on("mismatch", when=OMPI_BUILDS)
def test_the_readme_works_in_a_conda_environment(tmp_path):
    run(TOP / "tests/install/in-conda", tmp_path, seconds=1800)


@on("install")
def test_configure_says_why_it_cannot_make_the_headers(tmp_path):
    version = run("mpirun", "--version").split()[3].split(".")
    (tmp_path / "VERSION").write_text("major={}\nminor={}\nrelease={}\n".format(*version))
    (tmp_path / "configure").write_text('#!/bin/sh\necho "configure: error: no $*"; exit 1\n')
    (tmp_path / "configure").chmod(0o755)
    output = configure(f"--with-ompi-source={tmp_path}", "--prefix=/none", fails=True)
    assert "configure: error: no " in output and "load the modules" in output
    assert "--enable-ipv6" in output and "--with-ucx" not in output


@on("install", when=FULL and SERIES == "4.1")
def test_the_source_builds_against_glibc_2_28(tmp_path):
    """As on RHEL 8. Open MPI's and the other libraries' headers are this system's."""
    run(
        "micromamba",
        "create",
        "-y",
        "-p",
        tmp_path / "env",
        "-c",
        "conda-forge",
        "sysroot_linux-64=2.28",
    )
    sysroot = tmp_path / "env/x86_64-conda-linux-gnu/sysroot"
    run(
        "make",
        "-j2",
        "-f",
        "tests/sanitized/Makefile",
        f"sysroot={sysroot}",
        "old-glibc",
        cwd=TOP,
        seconds=900,
    )
    needed = run("nm", "-Duj", BUILD / "sanitized/old-glibc/all.so").split()
    others = r".*@GLIBC_|(ompi|opal|mca|P?MPI|hwloc|_?ibv|rdma)_|__(popcount|sync_|cpu_)"
    assert (
        "memcpy@GLIBC_2.14" in needed
        and [name for name in needed if not re.match(others, name)] == []
    )


def in_debian13(script, **options):
    return run(TOP / "tests/enter", DEBIAN13, "sh", "-c", script, **options)


def in_5_0_with_a_build_for_4_1(flags, **options):
    """Runs a job there, with the env.sh of this build."""
    assert SERIES == "4.1"
    foreign = DEBIAN13 / "foreign"
    shutil.rmtree(foreign, ignore_errors=True)
    shutil.copytree(BUILD / "prefix/lib/openmpi", foreign / "lib/openmpi")
    script = (BUILD / "prefix/share/xyz/env.sh").read_text()
    (foreign / "env.sh").write_text(script.replace(str(BUILD / "prefix"), "/foreign"))
    # As after an upgrade that has left the old library installed; else loading fails earlier.
    libraries = run("ldd", BUILD / "prefix/lib/openmpi/mca_btl_xyz.so").split()
    shutil.copy(next(word for word in libraries if "/libopen-pal" in word), foreign)
    return in_debian13(
        ". /foreign/env.sh && mpirun -n 2 -x LD_LIBRARY_PATH=/foreign:/foreign/lib/openmpi/xyz "
        f"{flags} /xyz/build/checks one_exchange",
        **options,
    )


@on("mismatch", COMPONENTS)
def test_a_build_for_4_1_declines_in_5_0(component):
    # Open MPI then has no BTL, but it does without an MTL.
    output = in_5_0_with_a_build_for_4_1(f"--mca {component} xyz", fails=component == "btl")
    assert f"{component}/xyz is not used: it was built for Open MPI 4.1" in the_one_message(output)
    assert "Segmentation" not in output and ("passed one_exchange" in output) == (
        component == "mtl"
    )


@on("mismatch")
def test_a_job_of_another_open_mpi_that_does_not_name_xyz_prints_nothing():
    assert in_5_0_with_a_build_for_4_1("") == "passed one_exchange\n"


@on("mismatch", COMPONENTS, when=OMPI_BUILDS)
def test_a_build_for_5_0_works_in_conda_forges_cuda_build(component):
    conda = DEBIAN13 / "conda"
    if not conda.exists():
        prefixes = ["-p", conda, "--relocate-prefix", "/conda"]
        run(
            "micromamba", "create", "-y", *prefixes, "-c", "conda-forge", "openmpi=5.0", seconds=900
        )
    assert "cuda" in in_debian13("/conda/bin/ompi_info")
    output = in_debian13(
        "OMPI_CC=gcc /conda/bin/mpicc -D_GNU_SOURCE /xyz/tests/mpi/*.c -o /conda/checks && "
        ". /xyz/build/prefix/share/xyz/env.sh && "
        f"/conda/bin/mpirun -n 2 --mca {component} xyz --mca btl_xyz_report json /conda/checks "
        "messages datatypes matching windows"
    )
    assert [report["component"] for report in reports_in(output)] == [component] * 2


@on("soft")
def test_the_general_path_alone_passes_the_same_checks():
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--disable-fast-paths", "--enable-assertions", "--enable-werror", "CFLAGS=-O1"]
        run(TOP / "configure", f"--prefix={folder}", *flags, cwd=folder)
        run("make", "-j2", "install", cwd=folder)
        assert "send_blocking_fast" not in run("nm", f"{folder}/lib/openmpi/mca_mtl_xyz.so")
        for component in COMPONENTS:
            reports = checks(component, groups(component), 4, before=sourcing(Path(folder)))
            assert all(report["shm_bytes"] and report["srq_bytes"] for report in reports)


@on("host", [[], PLAIN_USER])
def test_a_program_runs_across_simulated_nodes(user):
    words = [TOP / "scripts/simulate", "--prefix", PREFIX, "--card", "e810", "--faults", "sever=9"]
    words += [3, 2, "--mca", "btl_xyz_report", "json", CHECKS, "all_reach_all"]
    reports = reports_in(run(*user, *words, env={"HOME": "/tmp"}))
    assert [report["host"] for report in reports] == [f"soft{rank // 2}" for rank in range(6)]
    assert all((report["shm_peers"], report["rc_peers"]) == (1, 4) for report in reports)
    assert any(report["broken_connections"] for report in reports)
    assert "usage" in run(TOP / "scripts/simulate", 2, "$(id)", CHECKS, fails=True)
