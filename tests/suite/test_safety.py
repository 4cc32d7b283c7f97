"""What must never give a wrong byte or a hang, where tests/mpi needs special settings to show it."""

import re
import tempfile
from pathlib import Path

from .harness import BUILD, CHECKS, COMPONENTS, FULL, MIB, SERIES, TOP, checks, launcher, reports_in
from .harness import run, on, the_one_message
from .test_install import fresh_source, sourcing

SHORT = "a_short_buffer_is_safe_from_a_large_message"
SMALL_E810 = {"SOFT_CARDS": "e810", "SOFT_MEMLOCK": 8 * MIB}


@on("host", COMPONENTS, [("single_copy", "off")])
@on("soft", COMPONENTS, [("rendezvous", "copy")])
def test_a_short_buffer_is_safe_when_large_messages_are_copied(component, setting):
    assert checks(component, SHORT, **dict([setting]))[0]["copy_bytes"] > 0


@on("host", when=FULL)
def test_a_short_buffer_is_safe_under_an_ob1_whose_fragments_differ():
    with fresh_source() as source, tempfile.TemporaryDirectory() as prefix:
        path = source / "common_xyz/workarounds/ob1_overrun.c"
        path.write_text(path.read_text().replace("uint64_t offset;", "uint64_t offset, more;"))
        run("scripts/install", f"--prefix={prefix}", "CFLAGS=-O0", cwd=source)
        reports = checks("btl", "messages matching", before=sourcing(Path(prefix)))
    assert not any(report["cma_bytes"] for report in reports)


@on("host")
def test_the_btl_needs_nothing_of_libmpi_inside_open_mpis_tree():
    flags = re.search(r"^OMPI_CPPFLAGS = (.*)", (BUILD / "objects/Makefile").read_text(), re.M)[1]
    listed = re.search(
        r"^btl_sources =(.*?)\n\n", (TOP / "config/sources.am").read_text(), re.M | re.S
    )
    sources = [TOP / name for name in re.findall(r"\S+\.c\b", listed[1])]
    with tempfile.NamedTemporaryFile() as library:
        words = ["-shared", "-fPIC", "-D_GNU_SOURCE", "-DXYZ_BELOW_LIBMPI", f"-I{TOP}"]
        run("cc", *words, *flags.split(), *sources, "-o", library.name)
        needed = re.findall(r" U (\w+)", run("nm", "-D", library.name))
    assert needed and not [name for name in needed if re.match("ompi_|mca_pml", name)]


@on("host")
def test_nothing_calls_sbrk_which_ucx_makes_unsafe_among_threads():
    needed = run("nm", "-Du", *(BUILD / "prefix/lib").rglob("*xyz*.so"))
    assert re.search(r"\bmalloc_trim\b", needed) and not re.search(r"\bs?brk\b", needed)


def grows_with_one_warning(check, ranks=2, count=0, **parameters):
    words = [*launcher("mtl", ranks, report="json", **parameters), "-x", "CHECKS_REQUESTS"]
    output = run(*words, CHECKS, check, env={"CHECKS_REQUESTS": count})
    assert "passed" in output and "mtl_xyz_unexpected_limit" in the_one_message(output)
    return max(report["peak_unexpected_bytes"] for report in reports_in(output))


@on("host")
def test_a_full_store_grows_when_nothing_else_can_move():
    assert grows_with_one_warning("both_ranks_send_all_before_they_receive", 2, 270000) > 64 * MIB


@on("host", [1, 2])
@on("soft", [2])
def test_withheld_messages_are_fetched_into_a_store_that_has_grown(ranks):
    check = "both_ranks_wait_for_all_sends_before_they_receive"
    assert grows_with_one_warning(check, ranks, unexpected_limit="2m") > 4 * MIB


def instructions_per_cancel(count):
    """On the sender, and on the receiver."""
    with tempfile.TemporaryDirectory() as scratch:
        words = ["valgrind", "-q", "--tool=callgrind", "--toggle-collect=PMPI_Cancel"]
        words += ["--toggle-collect=*_on_cancel", f"--callgrind-out-file={scratch}/%q{{PMIX_RANK}}"]
        env = {"CHECKS_REQUESTS": count, "HWLOC_COMPONENTS": "-x86"}
        checks("mtl", "many_sends_are_cancelled", env=env, wrap=words, noisy=True, progress="off")
        profiles = [Path(scratch, rank).read_text() for rank in "01"]
    return [int(re.search(r"^totals: (\d+)", each, re.MULTILINE)[1]) / count for each in profiles]


@on("host", when=SERIES == "4.1")
def test_a_cancel_costs_the_same_at_any_depth():
    for shallow, deep in zip(instructions_per_cancel(10000), instructions_per_cancel(40000)):
        assert 0 < deep < 1.5 * shallow


@on("host")
def test_a_receive_may_be_freed_while_it_completes():
    check = "a_receive_may_be_freed_while_another_thread_completes_it"
    checks("mtl", check, 1, env={"CHECKS_THREADS": 1})


@on("host", when=SERIES != "4.1")
def test_a_message_may_come_before_its_communicator_is_added():
    checks("mtl", "a_message_may_come_before_its_communicator_is_added")


@on("host", when=SERIES != "4.1")
def test_ob1_writes_nothing_past_a_message():
    words = "valgrind -q --undef-value-errors=no --error-exitcode=1 --fair-sched=yes".split()
    name = "a_context_is_answered_while_its_sender_computes"
    checks("btl", name, wrap=words, env={"HWLOC_COMPONENTS": "-x86"}, noisy=True)


@on("host", when=SERIES == "5.0")
def test_an_intercommunicator_from_groups_has_a_context_as_early_5_0_numbers_it():
    checks("mtl", "a_communicator_may_be_numbered_from_anothers_block")


@on("host soft" if FULL else "host", COMPONENTS, when=SERIES == "4.1")
def test_valgrind_takes_received_data_as_defined(component):
    script = '[ $PMIX_RANK != 0 ] || set -- valgrind --log-file=/dev/null "$@"; exec "$@"'
    names = "received_data_is_defined data_that_is_put_is_defined"
    checks(component, names, wrap=["sh", "-c", script, "-"], env={"HWLOC_COMPONENTS": "-x86"})


@on("soft", COMPONENTS)
def test_unmapping_other_memory_leaves_registrations_cached(component):
    for report in checks(
        component, "two_buffers_are_exchanged_between_unrelated_unmappings", progress="off"
    ):
        assert report["registrations"] == 2


@on("soft", COMPONENTS)
def test_connections_are_replaced_with_every_buffer_in_use(component):
    env = {**SMALL_E810, "SOFT_FAULTS": "seed=1,sever=5"}
    report = checks(component, "rank_0_plays_ping_pong_with_all", 5, env=env, nodes=5)[0]
    assert report["broken_connections"] > 10


@on("soft", COMPONENTS, [("e810", "auto", "64k"), ("bnxt:mtu=1024", "ud", "32k")])
def test_a_stream_of_the_longest_eager_messages_waits_for_no_timer(component, case):
    cards, transports, limit = case
    env = {"SOFT_CARDS": cards, "CHECKS_LENGTH": int(limit[:-1]) << 10}
    env.update(SMALL_E810 if cards == "e810" else {})
    report = checks(component, "one_way_stream", env=env, transports=transports, eager_limit=limit)
    assert report[0]["ack_waits"] == 0
