"""The kernel module, and the mover that uses it."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from . import harness
from .harness import BUILD, CHECKS, COMPONENTS, FULL, MIB, TOP, checks, launcher, run, on
from .harness import the_one_message
from .test_info import survey
from .test_mpi import groups
from .test_network import STREAM, on_both
from .test_verbs import PLAIN_USER

MODULE = BUILD / f"xyz_rv-{os.uname().release}.ko"
REQUESTS = BUILD / "requests"
LOAD = f"insmod {MODULE}; chgrp 65534 /dev/xyz_rv"
PAIR = {"transports": "shm,ud", "rendezvous": "kernel"}


@contextmanager
def loaded(both=None):
    """The module must unload afterwards, and leave the kernel's log clean."""
    both = harness.BED == "kernel-pair" if both is None else both
    shell = on_both if both else "set -e; {}".format
    assert run("sh", "-c", shell(LOAD)) == ""
    try:
        yield
    finally:
        script = "for try in $(seq 50); do rmmod xyz_rv 2>/dev/null && break; sleep 0.2; done; lsmod; dmesg"
        log = subprocess.run(["sh", "-c", shell(script)], capture_output=True, text=True).stdout
    assert "rdma_rxe" in log and not re.search(r"^xyz_rv ", log, re.MULTILINE)
    assert not re.search(r"BUG|WARNING:|Call Trace|Oops|refcount_t", log), log[-4000:]


def usage():
    Path("/proc/sys/vm/stat_refresh").write_text("1")  # or each CPU keeps a part of the counts
    totals = Path("/sys/class/misc/xyz_rv")
    pins = dict(re.findall(r"nr_foll_pin_(\w+) (\d+)", Path("/proc/vmstat").read_text()))
    return (
        [
            (totals / name).read_text()
            for name in ("jobs", "connections", "regions", "pinned_pages")
        ],
        run("rdma", "resource", "show"),
        int(pins["acquired"]) - int(pins["released"]),
    )


@contextmanager
def churning():
    with subprocess.Popen([REQUESTS, "churn"], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "under way\n"
            yield process
        finally:
            process.kill()


@on("kernel-host")
def test_checkpatch_and_sparse_are_clean():
    sources = sorted((TOP / "kernel").glob("*.[ch]"))
    words = ["--no-tree", "--terse", "--file", *sources]
    assert run(BUILD / "guest-kernel/checkpatch/checkpatch.pl", *words) == ""
    headers = "/usr/src/linux-headers-" + (BUILD / "guest-kernel/version").read_text().strip()
    output = run("make", "-C", BUILD / "module", f"KDIR={headers}", "C=2")
    assert output.count("CHECK") >= 5 and not re.search(r"/module/\S+ (warning|error)", output)


@on("kernel-host")
def test_the_module_builds_against_another_ofed(tmp_path):
    """That is played by a copy of the kernel's RDMA headers, with one symbol's version changed."""
    version = (BUILD / "guest-kernel/version").read_text().strip()
    headers, ofed = Path(f"/usr/src/linux-headers-{version}"), tmp_path / "ofed"
    words = ["make", "-j2", "-C", tmp_path / "module", f"KDIR={headers}", f"OFED={ofed}"]
    shutil.copytree(TOP / "kernel", tmp_path / "module")
    assert "Set OFED to the folder" in run(*words, fails=True)
    shutil.copytree(Path(f"/lib/modules/{version}/source/include/rdma"), ofed / "include/rdma")
    line = re.search(r"\trdma_accept\t.*\n", (headers / "Module.symvers").read_text())[0]
    (ofed / "Module.symvers").write_text("0x12345678" + line.replace("drivers/", "ofed/drivers/"))
    run(*words)
    assert f"{ofed}/include/rdma/ib_verbs.h" in (tmp_path / "module/.job.o.cmd").read_text()
    assert '0x12345678, "rdma_accept"' in (tmp_path / "module/xyz_rv.mod.c").read_text()


@on("kernel-host", when=FULL)
def test_the_dkms_package_builds_for_a_known_kernel_and_skips_another():
    with tempfile.TemporaryDirectory() as source, tempfile.TemporaryFile() as archive:
        run(TOP / "tests/copy-source", source)
        subprocess.run(["tar", "-c", "-C", source, "."], stdout=archive, check=True)
        archive.seek(0)
        version = (BUILD / "guest-kernel/version").read_text().strip()
        script = (TOP / "tests/kernel/dkms").read_text()
        run(
            TOP / "tests/enter", "--scratch", "/", "bash", "-c", script, "-", version, stdin=archive
        )


@on("kernel-one kernel-newer")
def test_requests_are_served_or_clearly_refused():
    with loaded():
        assert "[  PASSED  ] 10" in run(REQUESTS)


@on("kernel-one")
def test_the_module_is_optional_unless_it_is_named_and_belongs_to_a_group():
    assert "kernel" not in checks("btl", "one_exchange")[0]["choices"]
    output = run(*launcher("btl", rendezvous="kernel"), CHECKS, fails=True)
    assert "xyz_rv is not loaded" in the_one_message(output)
    with loaded():
        assert "carries" in survey(PMIX_RANK=0)[1]["kernel_module"]["finding"]
        os.chown("/dev/xyz_rv", 0, 0)
        assert (
            "may not open"
            in survey(*PLAIN_USER, fails=True, PMIX_RANK=0)[1]["kernel_module"]["finding"]
        )


@on("kernel-one kernel-newer", COMPONENTS if FULL else ["mtl"])
def test_its_cache_needs_no_memory_hooks(component):
    env = {"CHECKS_FAULT": "displaced_hook"}
    with loaded():
        for report in checks(component, "memory", env=env, before=PLAIN_USER, rendezvous="kernel"):
            assert report["kernel_bytes"] > 0 == report["rdma_bytes"] == report["kernel_faults"]
        for report in checks(
            component, "one_buffer_is_sent_a_hundred_times", env=env, rendezvous="kernel"
        ):
            assert (report["registrations"], report["copy_bytes"]) == (2, 0)  # one each way


@on("kernel-one")
def test_killed_ranks_leave_nothing_behind():
    with loaded():
        before = usage()
        for kill in range(50 if FULL else 5):
            with churning():
                time.sleep(kill % 7 * 0.003)
        assert usage() == before


@on("kernel-one")
def test_the_device_may_be_removed_under_a_running_job():
    add = "rdma link add rxe0 type rxe netdev eth0; chmod 666 /dev/infiniband/*"
    env = {"CHECKS_ACTION": "rdma link delete rxe0 >/dev/null 2>&1 &"}
    words = [
        *launcher("mtl", rendezvous="kernel", path_timeout=3),
        "-x",
        "CHECKS_ACTION",
        CHECKS,
        STREAM,
    ]
    with loaded():
        with churning() as process:
            run("rdma", "link", "delete", "rxe0")
            assert process.stdout.readline() == "No such device\n"
        run("sh", "-c", add)
        run("sh", "-c", '"$@"; true', "-", *words, env=env)  # it may end either way
        run(
            "sh",
            "-c",
            f"while [ -e /sys/class/infiniband/rxe0 ]; do sleep 0.2; done; sleep 1; {add}",
            seconds=30,
        )


@on("kernel-pair", COMPONENTS if FULL else ["btl"])
def test_all_checks_pass_for_a_plain_user(component):
    agent = {"OMPI_MCA_orte_launch_agent": " ".join([*PLAIN_USER, "orted"]), "SHELL": "/bin/sh"}
    with loaded():
        reports = checks(
            component,
            groups(component) if FULL else "messages",
            env=agent,
            before=PLAIN_USER,
            **PAIR,
        )
    for report in reports:
        assert (
            report["kernel_bytes"] > 10 * MIB
            and report["queue_pairs"] == report["kernel_faults"] == 0
        )


@on("kernel-pair", COMPONENTS, when=FULL)
def test_all_checks_pass_with_the_module_on_one_node(component):
    with loaded(both=False):
        reports = checks(
            component,
            groups(component),
            transports="shm,ud" if component == "btl" else "auto",
        )
    assert not any(report["kernel_bytes"] + report["kernel_faults"] for report in reports)
    assert all(
        report["copy_bytes" if component == "btl" else "rdma_bytes"] > 10 * MIB
        for report in reports
    )


@on(
    "kernel-pair",
    [("shm,ud", "kernel", 2)] + [("shm,srq", "user", 16), ("shm,ud", "copy", 0)] * FULL,
)
def test_four_ranks_on_each_node_have_these_connections(case):
    transports, rendezvous, expected = case
    with loaded(), tempfile.NamedTemporaryFile() as listing:
        env = {"CHECKS_ACTION": f"rdma resource show qp >{listing.name}"}
        reports = checks(
            "mtl",
            "all_exchange_large_messages",
            8,
            env=env,
            transports=transports,
            rendezvous=rendezvous,
        )
        pairs = [line for line in Path(listing.name).read_text().splitlines() if "type RC" in line]
    assert len(pairs) == expected and all(
        ("[rdma_cm]" in line or "[xyz_rv]" in line) == (rendezvous == "kernel") for line in pairs
    )
    moved = {"kernel": "kernel_bytes", "user": "rdma_bytes", "copy": "copy_bytes"}[rendezvous]
    for report in reports:
        assert (
            report[moved]
            == report["kernel_bytes"] + report["rdma_bytes"] + report["copy_bytes"]
            == 3 * MIB
        )


@on("kernel-pair", when=FULL)
def test_when_the_module_refuses_buffers_messages_are_copied_whole_and_once():
    env = {"CHECKS_ACTION": "echo 0 >/sys/module/xyz_rv/parameters/max_regions", "CHECKS_FRESH": 1}
    with loaded():
        report = checks("mtl", STREAM, env=env)[0]
    assert report["kernel_faults"] == 0 < min(report["kernel_bytes"], report["copy_bytes"])


@on("kernel-pair", when=FULL)
def test_when_the_shared_connection_breaks_messages_go_by_user_rdma_whole_and_once():
    cut = "sleep 1; tc qdisc add dev eth0 root netem loss 100%"
    env = {"CHECKS_ACTION": f"{cut}; (sleep 13; tc qdisc del dev eth0 root) >/dev/null 2>&1 &"}
    with loaded():
        report = checks("mtl", STREAM, env=env)[0]
    assert min(report[key] for key in ("kernel_faults", "kernel_bytes", "rdma_bytes")) > 0
