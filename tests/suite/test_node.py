"""Shared memory and cross-memory attach in surroundings that break other transports."""

import os
import signal
import subprocess
import time
from pathlib import Path

from .harness import CHECKS, COMPONENTS, FULL, MIB, checks, environment, launcher, run
from .harness import on, the_one_message
from .test_verbs import PLAIN_USER


def total(reports, key):
    return sum(report[key] for report in reports)


@on("host", COMPONENTS)
def test_both_ranks_copy_a_large_message(component):
    sender, receiver = checks(component, "a_receive_is_helped")
    assert min(sender["cma_bytes"], receiver["cma_bytes"]) > 0


@on("host", COMPONENTS)
def test_the_receiver_copies_alone_while_the_sender_computes(component):
    sender, receiver = checks(component, "a_receive_finishes_while_the_sender_computes")
    assert (sender["cma_bytes"], receiver["cma_bytes"]) == (0, 8 * MIB)


@on("host", COMPONENTS)
def test_without_attach_large_messages_are_copied(component):
    for options in {"single_copy": "off"}, {"env": {"CHECKS_FAULT": "no_attach"}}:
        reports = checks(component, "messages windows", **options)
        assert total(reports, "cma_bytes") == 0 and total(reports, "copy_bytes") > 5 * MIB


@on("host", COMPONENTS)
def test_attach_may_be_denied_in_one_direction(component):
    first, second = checks(
        component, "messages windows", env={"CHECKS_FAULT": "no_attach_for_rank_0"}
    )
    assert first["cma_bytes"] == 0 < first["copy_bytes"] and second["cma_bytes"] > 0


@on("host", COMPONENTS)
def test_a_sender_that_cannot_write_leaves_the_copy_to_the_receiver(component):
    reports = checks(
        component, "a_receive_is_helped", env={"CHECKS_FAULT": "no_writes"}, single_copy="always"
    )
    assert reports[0]["cma_bytes"] == 0 == total(reports, "copy_bytes")


@on("host", COMPONENTS)
def test_attach_may_be_denied_after_start_up(component):
    reports = checks(component, "attach_is_denied_from_here_on")
    assert total(reports, "copy_bytes") == 2 * MIB == total(reports, "cma_bytes")


@on("host", COMPONENTS)
def test_short_copies_are_continued(component):
    reports = checks(component, "messages", env={"CHECKS_FAULT": "short_copies"})
    assert total(reports, "cma_bytes") > 10 * MIB


@on("host", COMPONENTS)
def test_a_full_dev_shm_does_not_matter(component):
    script = (
        'mount -t tmpfs -o size=4k full /dev/shm && head -c 4096 /dev/zero >/dev/shm/x && exec "$@"'
    )
    only_xyz = {"OMPI_MCA_btl": "xyz"}  # under the MTL, Open MPI's own BTL would start and complain
    checks(
        component, "messages", before=["unshare", "--mount", "sh", "-c", script, "-"], env=only_xyz
    )


@on("host")
def test_a_low_file_size_limit_gives_a_smaller_segment_or_one_message():
    reports = checks("btl", "messages", wrap=["prlimit", "--fsize=400000"])
    assert all(report["shared_memory_bytes"] < 400000 for report in reports)
    output = run(*launcher("btl"), "prlimit", "--fsize=100000", CHECKS, fails=True)
    assert "cannot create shared memory" in the_one_message(output) and "ulimit -f" in output


def leftovers():
    segments = Path("/proc/sysvipc/shm").read_text()
    sockets = [line for line in open("/proc/net/unix") if "@xyz-" in line]
    return sorted(os.listdir("/dev/shm")), segments, sockets


@on("host", COMPONENTS)
def test_kill_9_leaves_nothing_behind(component):
    before = leftovers()
    words = [*launcher(component), CHECKS, "exchanges_until_killed"]
    env = environment({"OMPI_MCA_btl": "xyz"})
    with subprocess.Popen(words, env=env, stdout=subprocess.PIPE, text=True) as job:
        pids = [int(job.stdout.readline().split()[1]) for _ in range(2)]
        assert leftovers() != before
        for pid in job.pid, *pids:
            os.kill(pid, signal.SIGKILL)
    deadline = time.monotonic() + 20
    while leftovers() != before and time.monotonic() < deadline:
        time.sleep(0.05)
    assert leftovers() == before


@on("host", COMPONENTS)
def test_ranks_that_secretly_share_a_cpu_yield_it(component):
    checks(component, "waiting_ranks_yield", wrap=["taskset", "-c", min(os.sched_getaffinity(0))])


@on("host", COMPONENTS)
def test_crowded_ranks_yield_and_do_not_help(component):
    reports = checks(component, "waiting_ranks_yield a_receive_is_helped", 2 * os.cpu_count())
    assert reports[0]["cma_bytes"] == 0 < reports[-1]["cma_bytes"]


@on("host", COMPONENTS)
def test_ranks_may_differ_in_their_eager_limit(component):
    unlike = 'OMPI_MCA_btl_xyz_eager_limit=$([ $PMIX_RANK = 0 ] && echo 256 || echo 64k) exec "$@"'
    checks(component, "messages datatypes", wrap=["sh", "-c", unlike, "-"])


@on("guest", when=FULL)
def test_yama_allows_attach_or_leaves_it_to_copying():
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    for level, mover in (1, "cma_bytes"), (2, "copy_bytes"):
        scope.write_text(str(level))
        try:
            reports = checks("mtl", "one_exchange", before=PLAIN_USER, transports="shm")
        finally:
            scope.write_text("0")
        assert total(reports, mover) == 2 * MIB
