"""The srq transport and RDMA, on Soft-RoCE."""

import re
from pathlib import Path

from .harness import CHECKS, COMPONENTS, FULL, MIB, SERIES, checks, launcher, run
from .harness import on, the_one_message

PLAIN_USER = "setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps -all".split()


def device_count(name):
    return int(Path("/sys/class/infiniband/rxe0/ports/1/hw_counters", name).read_text())


def locked(soft, hard):
    return ["prlimit", f"--memlock={soft}:{hard}", *PLAIN_USER]


@on("guest", COMPONENTS)
def test_a_short_message_is_one_work_request(component):
    before = device_count("sent_pkts")
    reports = checks(component, "two_thousand_round_trips")
    assert device_count("sent_pkts") - before >= 4000
    for report in reports:
        assert report["shm_bytes"] == 0 and "rxe0:1, GID 1" in report["port"]
        assert 2000 <= report["work_requests"] - report["lone_acks"] <= 2010  # with the barrier's
        assert max(report["signalled_requests"], report["lone_acks"]) <= 2000 / 16


@on("guest", COMPONENTS if FULL else ["btl"])
def test_a_plain_user_moves_64_mib_with_8_mib_of_locked_memory(component):
    for report in checks(component, "an_exchange_of_64_mib", before=locked(8 * MIB, 8 * MIB)):
        assert (report["rdma_bytes"], report["copy_bytes"]) == (64 * MIB, 0)
        assert report["pool_bytes"] <= 2 * MIB
        assert report["pool_bytes"] + report["peak_pinned_bytes"] <= 8 * MIB
    for report in checks(component, "a_window_of_64_mib", before=locked(8 * MIB, 8 * MIB)):
        assert report["rdma_bytes"] >= 127 * MIB


@on("guest")
def test_the_soft_limit_on_locked_memory_is_raised():
    for report in checks("btl", "one_exchange", before=locked(65536, 8 * MIB)):
        assert report["rdma_bytes"] == MIB


@on("guest")
def test_too_little_locked_memory_gets_the_number_that_is_enough():
    output = run(*locked(65536, 65536), *launcher("btl"), CHECKS, fails=True)
    needed = int(re.search(r"needs (\d+) KiB.*is 64 KiB.*ulimit -l", the_one_message(output))[1])
    checks("mtl", "messages", before=locked(needed << 10, needed << 10))


@on("guest", COMPONENTS)
def test_memory_that_cannot_be_pinned_is_copied(component):
    env = {"CHECKS_FAULT": "pinning_runs_out"}
    for report in checks(component, "messages windows", env=env, before=locked(8 * MIB, 8 * MIB)):
        assert report["copy_bytes"] > 5 * MIB and report["rdma_bytes"] > 0


@on("guest", COMPONENTS if FULL else ["mtl"])
def test_rendezvous_copy_pins_nothing(component):
    for report in checks(component, "one_exchange windows", rendezvous="copy"):
        assert report["registrations"] == 0 == report["rdma_bytes"]


@on("guest", COMPONENTS)
def test_a_buffer_is_registered_once(component):
    # The helper thread registers past the cache.
    for report in checks(component, "one_buffer_is_sent_a_hundred_times", progress="off"):
        assert (report["registration_cache"], report["registrations"]) == ("on", 2)


@on("guest", COMPONENTS)
def test_displaced_memory_hooks_turn_the_cache_off(component):
    for report in checks(component, "memory one_exchange", env={"CHECKS_FAULT": "displaced_hook"}):
        assert report["registration_cache"] == "off" and report["rdma_bytes"] > 0


@on("guest", COMPONENTS)
def test_a_rank_that_computes_is_not_called_dead(component):
    checks(component, "a_send_finishes_while_the_receiver_computes", path_timeout=2)


@on("guest", when=FULL)
def test_computing_ranks_cannot_keep_a_small_pool():
    checks(
        "btl", "computing_ranks_do_not_block_the_others", 5, before=locked(2400 << 10, 2400 << 10)
    )


@on("guest")
def test_senders_wait_while_the_shared_queue_is_dry():
    before = device_count("send_rnr_err")
    names = "a_slow_receiver_holds_back_many_senders"
    reports = checks("mtl", names, 4, before=locked(2400 << 10, 2400 << 10))
    assert device_count("send_rnr_err") > before
    assert not any(report["broken_connections"] for report in reports)


@on("two-guests", when=FULL and SERIES == "4.1")
def test_completions_may_wait_for_other_completions():
    checks("btl", "thousands_of_accumulates_finish", 4)


@on("guest")
def test_a_software_device_does_not_displace_shared_memory():
    for report in checks("btl", "one_exchange", transports="auto"):
        assert report["transports"] == "shm,srq,rc,ud" and report["queue_pairs"] == 0


@on("guest", ["192.0.0.0/8 , 192.0.2.0/24"] + ["RXE0:1", "eth0"] * FULL)
def test_ports_are_chosen_by_device_interface_or_subnet(words):
    checks("btl", "one_exchange", if_include=words)
    output = run(*launcher("btl", if_exclude=words), CHECKS, fails=True)
    assert "if_exclude leave no RDMA port" in the_one_message(output)


@on("two-guests", COMPONENTS)
def test_an_unreachable_peer_is_named_with_both_hosts(component):
    unlike = 'OMPI_MCA_btl_xyz_transports=$([ $PMIX_RANK = 0 ] && echo srq || echo ud) exec "$@"'
    output = run(*launcher(component), "sh", "-c", unlike, "-", CHECKS, "one_exchange", fails=True)
    assert re.search(r"rank (.) on node\1 cannot reach rank (.) on node\2", the_one_message(output))


@on("two-guests")
def test_a_peer_that_never_answers_is_named_with_both_ports():
    # Its device gets an address whose packets node0 sends to a station that is not there.
    run("/run/guest/agent", "node1", "ip address add 198.51.100.1/24 dev eth0")
    try:
        run(*"ip neighbour replace 198.51.100.1 lladdr 52:54:00:00:00:99 dev eth0".split())
        words = launcher("btl", if_include="198.51.100.0/24,192.0.2.10/32", path_timeout=2)
        message = the_one_message(run(*words, CHECKS, "one_exchange", fails=True))
    finally:
        run("/run/guest/agent", "node1", "ip address delete 198.51.100.1/24 dev eth0")
    assert "rank 0 on node0 cannot reach rank 1 on node1. No reply in 2 s" in message
    assert re.search(r"Here: rxe0:1.*192\.0\.2\.10.*There: rxe0:1.*198\.51\.100\.1", message)


@on("two-guests")
def test_tcp_takes_the_peers_that_xyz_cannot_reach():
    env = {"OMPI_MCA_btl": "xyz,tcp"}
    words = launcher(None, 4, transports="shm", report="text")
    output = run(*words, CHECKS, "all_reach_all", env=env)
    assert "passed" in output and len(re.findall(r"shm_peers +1\n", output)) == 4
