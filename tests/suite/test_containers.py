"""Ranks of one node that each have namespaces of their own."""

import tempfile

from .harness import CHECKS, COMPONENTS, FULL, TOP, checks, launcher, run, on, the_one_message

ALL = "user,pid,ipc,mount,net"
NAMES = "messages datatypes matching"


def contained(kinds):
    return [TOP / "tests/container", kinds]


def quiet(folder):
    """Open MPI's own shared memory, and PMIx's, would need more of a container than xyz does."""
    pmix = {"PMIX_MCA_gds": "hash", "PMIX_MCA_ptl_base_if_include": "lo"}
    return {"TMPDIR": folder, "OMPI_MCA_btl": "xyz", **pmix}


@on("host", COMPONENTS, [*ALL.split(","), ALL])
def test_ranks_share_memory_with_their_own(component, kinds):
    with tempfile.TemporaryDirectory() as folder:
        names = NAMES if FULL or kinds == ALL else "messages"
        reports = checks(component, names, wrap=contained(kinds), env=quiet(folder))
    for report in reports:
        assert report["shm_peers"] == 1
        assert (report["cma_bytes"] > 0) == (kinds in ("ipc", "mount", "net"))


@on("guest", COMPONENTS if FULL else ["mtl"])
def test_containers_that_share_nothing_use_the_device(component):
    with tempfile.TemporaryDirectory() as folder:
        apart = {"wrap": contained(ALL + ",tmp"), "env": quiet(folder), "transports": "auto"}
        reports = checks(component, "messages", noisy=True, **apart)  # 5.0 misses its files, aloud
    assert [(report["shm_peers"], report["srq_peers"]) for report in reports] == [(0, 1)] * 2


@on("host", COMPONENTS)
def test_containers_that_share_nothing_and_have_no_device_get_one_message(component):
    with tempfile.TemporaryDirectory() as folder:
        words = [*launcher(component, 4), *contained(ALL + ",tmp"), CHECKS, "all_reach_all"]
        message = the_one_message(run(*words, env=quiet(folder), fails=True))
    assert (
        "cannot share memory" in message and f"network namespace or the folder {folder}" in message
    )
