"""Transports, addresses and link faults on the kernel's own verbs: Soft-RoCE and soft iWARP."""

import re
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from .harness import CHECKS, COMPONENTS, FULL, MIB, SERIES, checks, launcher, run, on
from .harness import the_one_message
from .test_mpi import groups
from .test_transports import peers
from .test_verbs import locked

OLD = SERIES == "4.1"  # what does not depend on Open MPI runs on one series only
STREAM = "a_stream_outlasts_an_action"
LONG = FULL and OLD
SOME = COMPONENTS if FULL else ["mtl"]


def on_both(script):
    """A shell command that runs the script on both nodes, with $N as the node's number."""
    return f"/run/guest/agent node1 'N=1; {script}'; N=0; set -e; {script}"


def port(number, address=None, mtu=9000, kind="rxe"):
    address = address or f"10.0.{number}.1$N/24"
    return (
        f"ip link set eth{number} mtu {mtu} up; ip address add {address} dev eth{number}; "
        f"rdma link add dev{number} type {kind} netdev eth{number}; "
    )


# An emulated wire whose far end is down holds packets back instead of losing them, which Soft-RoCE
# cannot bear. So rails that are to go down lie on top of interfaces that stay up.
RAILS = (
    "for n in 1 2; do ip link set eth$n mtu 9000 up; ip link add rail$n link eth$n up type macvlan; "
    "ip address add 10.0.$n.1$N/24 dev rail$n; rdma link add dev$n type rxe netdev rail$n; done; "
)


@contextmanager
def fabric(script):
    """The script's devices take the place of rxe0. eth0 is left to the launcher."""
    undo = (
        "for name in $(ls /sys/class/infiniband); do rdma link delete $name; done; "
        "for name in eth1.7 nowhere rail1 rail2; do ip link delete $name 2>/dev/null || true; done; "
        "for name in eth1 eth2; do tc qdisc delete dev $name root 2>/dev/null || true; "
        "ip address flush $name; ip link set $name down; done; "
    )
    try:
        assert run("sh", "-c", on_both(f"{undo}{script} chmod 666 /dev/infiniband/*")) == ""
        yield
    finally:
        script = on_both(
            undo + "rdma link add rxe0 type rxe netdev eth0; chmod 666 /dev/infiniband/*"
        )
        subprocess.run(["sh", "-c", script], check=True)


def bytes_sent(interface):
    return int(Path(f"/sys/class/net/{interface}/statistics/tx_bytes").read_text())


@on("guest", COMPONENTS, ["rc", "ud"], when=LONG)
@on("guest", ["mtl"], ["rc"], when=not FULL and OLD)
def test_all_checks_pass_by(component, transport):
    for report in checks(component, groups(component), transports=transport):
        assert peers(report) == {transport: 1} and report["broken_connections"] == 0


@on("guest", when=OLD)
def test_a_card_with_no_datagrams_is_called_through_rdma_cm():
    env = {"CHECKS_FAULT": "no_datagrams_for_rank_0"}
    names = "all_reach_all one_exchange a_send_finishes_while_the_receiver_computes"
    first, second = checks("btl", names, env=env, transports="srq,ud", path_timeout=2)
    assert "no ud: the device refuses datagrams" in first["choices"]
    assert peers(first) == peers(second) == {"srq": 1} and first["rdma_bytes"] > 0
    assert first["queue_pairs"] == 1


@on("two-guests", COMPONENTS if FULL else ["btl"], when=OLD)
def test_all_checks_pass_on_iwarp_with_no_parameter(component):
    with fabric(port(1, kind="siw")):
        reports = checks(component, groups(component) if FULL else "messages", 4 if FULL else 2)
    for report in reports:
        assert "iWARP" in report["port"] and set(peers(report)) == {"rc"}
        assert report["rdma_bytes"] > 0 and report["broken_connections"] == 0


@on("two-guests", when=LONG)
def test_iwarp_leaves_a_job_to_tcp_if_it_cannot_lock_buffers_for_all_ranks():
    words = [*launcher(None, 4, report="text"), *locked(2400 << 10, 2400 << 10)[:2], CHECKS]
    with fabric(port(1, kind="siw")):
        env = {"OMPI_MCA_btl": "xyz,tcp", "OMPI_MCA_btl_tcp_if_include": "eth0"}
        output = run(*words, "all_reach_all", env=env)
    assert "passed" in output and output.count("raise ulimit -l): ") == 4


@on("two-guests", when=LONG)
def test_on_iwarp_a_rank_that_computes_is_alive_and_a_broken_connection_is_made_again():
    with fabric(port(1, kind="siw")):
        checks("mtl", "a_late_rank_is_not_called_dead", path_timeout=2)
        env = {"CHECKS_ACTION": "ss -K dst 10.0.1.11 >/dev/null"}
        assert checks("mtl", STREAM, env=env)[0]["broken_connections"] > 0


@on("two-guests", SOME, when=OLD)
def test_all_checks_pass_on_datagrams_with_loss_doubling_and_reordering(component):
    netem = "tc qdisc add dev eth1 root netem loss 5% duplicate 5% delay 1ms reorder 5%;"
    with fabric(port(1) + netem):
        reports = checks(
            component,
            groups(component) if FULL else "all_reach_all one_exchange",
            transports="shm,ud",
        )
    for report in reports:
        assert peers(report) == {"ud": 1} and min(
            report["resent_packets"], report["dropped_packets"]
        ) > (100 if FULL else 0)


CUTS = {
    "loss": ("tc qdisc add dev {} root netem loss 100%", "tc qdisc delete dev {} root"),
    "down": ("ip link set {} down", "ip link set {} up"),
}


def cut(how, *interfaces, seconds=None):
    down, up = ("; ".join(command.format(name) for name in interfaces) for command in CUTS[how])
    return down + (f"; (sleep {seconds}; {up}) >/dev/null 2>&1 &" if seconds else "")


def on_two_rails(component, name, **env):
    env.update(CHECKS_LEVEL=f"{component}_xyz_queue_pairs")
    return checks(component, f"a_second_rail_connects {name}", env=env)


@on("two-guests", when=LONG)
def test_both_rails_carry_a_large_message():
    with fabric(RAILS):
        before = [bytes_sent("eth1"), bytes_sent("eth2")]
        reports = on_two_rails("mtl", "an_exchange_of_64_mib")
        assert min(bytes_sent("eth1") - before[0], bytes_sent("eth2") - before[1]) > 24 * MIB
    warm_up = range(0, 151 * 40 * 1024, 40 * 1024)
    for report in reports:
        assert report["rails"] == 2 and report["copy_bytes"] == 0
        assert report["rdma_bytes"] - 64 * MIB in warm_up


@on("two-guests", ["mtl"], ["loss"], ["the first for good"], when=OLD and not FULL)
@on("two-guests", ["mtl"], CUTS, ["the first for good", "both for 5 s"], when=LONG)
@on("two-guests", ["btl"], ["loss"], ["the second for good", "both for 5 s"], when=LONG)
def test_a_job_survives_losing_rails(component, how, which):
    lost = {"the first for good": ["rail1"], "the second for good": ["rail2"]}.get(which)
    action = cut(how, *lost) if lost else cut(how, "rail1", "rail2", seconds=5)
    with fabric(RAILS):
        reports = on_two_rails(component, STREAM, CHECKS_ACTION=action)
    # Soft-RoCE retries for ever, so a connection may outlast a pause.
    assert sum(
        report["broken_connections" if lost else "connect_retries"] for report in reports
    ) > (0 if lost else 15)


@on("two-guests", when=LONG)
def test_a_job_survives_losing_a_rail_and_its_neighbour_on_one_side():
    """The peer keeps its ARP entry, so its probes go on arriving. Each answer waits for ARP."""
    keep = "echo 600 >/proc/sys/net/ipv4/neigh/rail1/delay_first_probe_time; "
    action = cut("loss", "rail1") + "; ip neighbour flush dev rail1"
    with fabric(RAILS + keep):
        reports = on_two_rails("mtl", STREAM, CHECKS_ACTION=action)
    assert sum(report["broken_connections"] for report in reports) > 0


@on("two-guests", CUTS, when=LONG)
def test_with_no_path_left_the_job_ends_with_one_message(how):
    words = [*launcher("btl", path_timeout=6), "-x", "CHECKS_ACTION", CHECKS, STREAM]
    with fabric(RAILS):
        output = run(
            *words, env={"CHECKS_ACTION": cut(how, "rail1", "rail2")}, fails=True, seconds=90
        )
    outage = "; the port has gone down" if how == "down" else ""
    assert re.match(
        r"xyz: rank 0 on node0 cannot reach rank 1 on node1\. No reply in 6 s\. "
        rf"Here: dev\d:1, GID \d \(10\.0\.\d\.10/24, RoCE v2\){outage} "
        r"There: dev\d:1, GID \d \(10\.0\.\d\.11/24",
        the_one_message(output),
    )


VLAN = (
    "ip link set eth1 mtu 9000 up; ip link add link eth1 name eth1.7 up type vlan id 7; "
    "ip address add 10.0.7.1$N/24 dev eth1.7; rdma link add dev1 type rxe netdev eth1; "
)
NOWHERE = (
    "ip link add nowhere up mtu 9000 type dummy; ip address add 10.0.9.1$N/24 dev nowhere; "
    "rdma link add dev0 type rxe netdev nowhere; "
)
ROUTED = "ip route add 10.0.0.0/8 dev eth1; "
NETWORKS = {
    "a VLAN": (VLAN, "eth1.7", "(10.0.7.10/24"),
    "IPv6 only": (port(1, "fd00::1$N/64 nodad"), "eth1", "(fd00::10/64"),
    "unequal MTUs": (port(1, mtu="$((9000 - N * 7500))"), "eth1", "(10.0.1.10/24"),
    "two subnets": (port(1, "10.$N.1.10/24") + ROUTED, "eth1", "(10.0.1.10/24"),
    "a port that leads nowhere": (NOWHERE + port(1), "eth1", ""),
}


@on("two-guests", NETWORKS if FULL else ["a VLAN"], when=OLD)
def test_no_parameter_is_needed_with(network):
    script, interface, address = NETWORKS[network]
    with fabric(script):
        before = bytes_sent(interface)
        reports = checks("mtl", "all_reach_all one_exchange", 4)
        assert bytes_sent(interface) - before > 2 * MIB
    assert address in reports[0]["port"] and all(report["rdma_bytes"] > 0 for report in reports)


@on("two-guests", ["srq", "ud"], when=LONG)
def test_the_traffic_class_is_in_every_packet(transport):
    with fabric(port(1)), tempfile.NamedTemporaryFile() as file:
        words = "tcpdump -Z root -n -s 100 -i eth1 -c 100 -w".split() + [file.name, "udp port 4791"]
        with subprocess.Popen(words, stderr=subprocess.PIPE) as capture:
            try:
                capture.stderr.readline()
                checks("btl", "one_exchange", transports=transport, traffic_class=104)
                capture.wait(30)
            finally:
                capture.kill()
        packets = run("tcpdump", "-Z", "root", "-nvr", file.name)
    classes = re.findall(r"(?:IP \(tos|IP6 \(class) (0x\w+)", packets)  # link-local GIDs are probed
    assert len(classes) == 100 and {int(each, 16) & ~3 for each in classes} == {104}
