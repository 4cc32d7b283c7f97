"""Peers that compute, stop, leave or die."""

import re
import tempfile

from .harness import BED, CHECKS, COMPONENTS, FULL, MIB, SERIES, checks, launcher, on, run
from .harness import the_one_message

VERBS = ["srq", "rc", "xrc", "ud"]
OLD = SERIES == "4.1"
SMALL = {"SOFT_CARDS": "e810", "SOFT_MEMLOCK": 8 * MIB}


@on("host", [{}, {"single_copy": "off"}, {"wait": "sleep"}])
@on("soft", [{"transports": each} for each in VERBS], when=OLD)
@on("guest", [{}])
def test_messages_move_while_a_rank_computes(parameters):
    assert all(report["helper_wakes"] for report in checks("mtl", "overlap", **parameters))


@on("host", ["CHECKS_THREADS", "CHECKS_FAULT"])
def test_the_helper_works_among_threads_and_without_membarrier(variable):
    checks("mtl", "overlap", env={variable: "no_membarrier"})


@on("host soft", COMPONENTS, when=OLD)
def test_a_flood_is_taken_while_its_receiver_computes(component):
    check, env = "a_flood_is_taken_while_its_receiver_computes", {"SOFT_MEMLOCK": 8 * MIB}
    more = {"transports": "ud", "nodes": 7} if BED == "soft" else {}
    checks(component, check, 7, env=env, **more)


@on("soft", COMPONENTS, ["srq", "ud"], when=OLD)
def test_a_lost_packet_is_resent_while_its_sender_computes(component, transport):
    check = "what_was_sent_arrives_while_its_sender_computes"
    env = {"SOFT_FAULTS": "seed=1,drop=10,sever=5"}
    assert checks(component, check, env=env, transports=transport)[0]["resent_packets"]


@on("host", ["shm"])
@on("soft", ["srq", "ud"], when=OLD)
def test_an_idle_helper_sleeps(transport):
    env = {"CHECKS_IDLE_SECONDS": 10 if FULL else 2}
    checks("mtl", "an_idle_helper_sleeps", env=env, transports=transport)


@on("host", COMPONENTS)
def test_progress_off_starts_no_helper(component):
    checks(component, "there_is_no_helper", progress="off")


@on("soft", ["srq", "rc", "xrc"], when=OLD)
def test_a_breakpoint_outlasts_the_timeout_while_the_card_answers(transport):
    checks("mtl", "a_breakpoint_outlasts_the_timeout", transports=transport, path_timeout=1)


@on("soft", when=OLD)
def test_where_no_card_can_answer_the_message_names_debuggers():
    words = [*launcher("mtl", transports="ud", path_timeout=1), CHECKS]
    message = the_one_message(run(*words, "a_breakpoint_outlasts_the_timeout", fails=True))
    assert "debugger" in message and "path_timeout" in message


@on("soft", ["on", "off"], when=OLD)
def test_a_rank_that_has_finalized_is_not_called_unreachable(progress):
    env = {"SOFT_MEMLOCK": 8 * MIB, "OMPI_MCA_async_mpi_finalize": 1}
    parameters = {"transports": "ud", "path_timeout": 1, "progress": progress}
    checks("mtl", "a_rank_leaves_while_its_peer_computes", 7, nodes=7, env=env, **parameters)


def parents(component, check, spawns, children, env, ranks=2):
    env = {"CHECKS_SPAWNS": spawns, "CHECKS_CHILDREN": children, **env}
    reports = checks(component, check, ranks, env=env)
    return [report for report in reports if report["job"] == reports[0]["job"]]


@on("soft", COMPONENTS, when=OLD)
def test_thirty_spawns_fit_a_small_card(component):
    env = {**SMALL, "CHECKS_SPAWN_HOST": "soft1"}
    first = parents(component, "children_come_and_go", 30 if component == "mtl" else 6, 1, env)[0]
    assert first["queue_pairs"] <= 3 and first["ud_peers"] == 0


@on("soft", when=OLD)
def test_ranks_of_another_job_may_use_datagrams():
    env = {**SMALL, "CHECKS_SPAWN_HOST": "soft1"}
    assert parents("mtl", "children_come_and_go", 1, 5, env)[0]["ud_peers"] != 0


@on("soft", COMPONENTS, when=OLD)
def test_a_disconnect_gives_back_queue_pairs(component):
    env = {**SMALL, "CHECKS_SPAWN_HOST": "soft1"}
    first = parents(component, "children_disconnect_and_stay", 6, 1, env)[0]
    assert first["queue_pairs"] <= 3 and first["ud_peers"] == 0


@on("host", COMPONENTS, ["children_come_and_go", "children_disconnect_and_stay"], when=OLD)
def test_a_neighbour_that_has_gone_gives_back_its_ring(component, check):
    few, many = (parents(component, check, spawns, 1, {}, 1)[0] for spawns in (1, 6))
    assert many["shared_memory_bytes"] < 2 * few["shared_memory_bytes"]


@on("host", COMPONENTS)
def test_a_writers_page_fault_holds_up_nobody_else(component):
    checks(component, "a_writers_page_fault_holds_up_nobody_else", 3)


def run_with_scratch(*words, **variables):
    with tempfile.TemporaryDirectory() as scratch:
        env = {"CHECKS_SCRATCH": scratch, **variables}
        passed = [word for name in env for word in ("-x", name)]
        return run(
            "sh", "-c", '"$@"; true', "-", words[0], *passed, *words[1:], env=env, seconds=100
        )


@on("host", COMPONENTS, when=OLD)
def test_a_writer_that_dies_holds_up_nobody_and_its_receiver_is_told(component):
    words = [*launcher(component, path_timeout=2), "--enable-recovery", CHECKS]
    output = run_with_scratch(*words, "a_spawned_rank_dies_in_a_send")
    assert "the others go on" in output
    assert re.search(r"rank 0 of job \d+ on \S+ has died", the_one_message(output))


# Each run kills three ranks: in an eager send, a rendezvous and a collective.
@on("host", ["shm"], when=not OLD)
@on("soft", VERBS, when=not OLD)
@on("two-guests", ["srq"], when=not OLD)
def test_survivors_shrink_and_go_on(transport):
    words = launcher("btl", 5, transports=f"shm,{transport}" if BED == "two-guests" else transport)
    for seed in range(14 if FULL else 1):
        check = ["--with-ft", "ulfm", CHECKS, "the_survivors_shrink_and_go_on"]
        output = run_with_scratch(*words, *check, CHECKS_SEED=seed + 100 * len(transport))
        assert output.count("has survived") == 2 and "xyz:" not in output


@on("soft")
def test_the_helper_and_the_program_never_ask_pmix_at_once():
    checks("mtl", "two_threads_meet_a_peer_at_once", 3, nodes=3)


@on("soft", COMPONENTS)
def test_addresses_are_found_to_the_very_end(component):
    """Open MPI 5.0 finalizes PMIx before the components."""
    check, env = "the_job_ends_with_its_peers_parked", {"SOFT_FAULTS": "seed=1,drop=40"}
    checks(component, check, 6, env=env, noisy=True, nodes=3, transports="ud")
