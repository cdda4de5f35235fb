# SPDX-License-Identifier: BSD-3-Clause
"""What the kernel knows of a path lasts through a lift: its MTU, its losses and its neighbour."""

import re
import select

import pytest

from lab import RpcError, wait_until
from lab.steering import Steered
from lab.target import KIB

READ = 8 * KIB


def open_queue(target):
    controller = target.controller()
    return target.io_queue(controller), controller.volume(1).read(0, READ)


def behind_a_black_hole(lab, family, mtu, base_mss):
    """A queue whose socket has found by probing that larger packets vanish."""
    network = lab.network(hop="bridge")
    for name, value in (("mtu_probing", 1), ("base_mss", base_mss), ("retries1", 0)):
        network.target.sysctl(f"net.ipv4.tcp_{name}", value)
    target = Steered(lab, network=network, family=family)
    queue, read = open_queue(target)
    target.move(target.flow(queue), path="socket")
    chain = "add chain netdev hole c { type filter hook ingress device inner0 priority 0; }"
    rule = f"add rule netdev hole c meta length > {mtu} counter drop"
    network.hop.run("nft", f"add table netdev hole; {chain}; {rule}")
    assert queue.run(read) == bytes(READ)
    return target, queue, read


def swallowed(target):
    return int(re.search(r"packets (\d+)", target.network.hop.run("nft", "list ruleset").stdout)[1])


@pytest.mark.parametrize("family", [4, 6])
def test_a_probed_mtu_lasts_through_moves(lab, family):
    target, queue, read = behind_a_black_hole(lab, family, mtu=1450, base_mss=1350)
    lost = swallowed(target)
    assert lost > 0
    for path in ("xdp", "socket", "xdp", "socket"):
        target.move(target.flow(queue), path=path)
        assert queue.run(read) == bytes(READ)
        assert (target.flow(queue)["path"], swallowed(target)) == (path, lost)


def test_a_much_smaller_probed_mtu_stays_with_the_kernel(lab):
    target, queue, read = behind_a_black_hole(lab, 4, mtu=1200, base_mss=1024)
    with pytest.raises(RpcError, match="probing for the path MTU"):
        target.move(target.flow(queue), path="xdp")
    assert queue.run(read) == bytes(READ)


def test_moves_without_timestamps_do_not_shrink_segments(lab):
    network = lab.network()
    network.host.sysctl("net.ipv4.tcp_timestamps", 0)
    target = Steered(lab, network=network)
    queue, read = open_queue(target)
    for path in ("socket", "xdp") * 3 + ("socket",):
        target.move(target.flow(queue), path=path)
        assert queue.run(read) == bytes(READ)
    socket = network.target.run("ss", "-Htni", f"dport = :{queue.local_port}").stdout
    assert int(re.search(r" mss:(\d+)", socket)[1]) >= 1448, socket


@pytest.mark.parametrize("sack", [0, 1])
def test_a_lost_segment_is_resent_while_the_flow_keeps_moving(lab, sack):
    network = lab.network(hop="bridge")
    network.host.sysctl("net.ipv4.tcp_sack", sack)
    target = Steered(lab, network=network)
    queue, read = open_queue(target)
    flow = target.flow(queue)
    network.drop(100, directions=["to_host"])
    request = queue.submit(read)
    wait_until(lambda: network.dropped()["to_host"]["bytes"] > READ, "the loss")
    network.heal()

    def has_arrived_after_moves():
        for path in ("socket", "xdp") * 5:
            target.move(flow, path=path)
        return select.select([queue.socket], [], [], 0)[0]

    wait_until(has_arrived_after_moves, "the retransmission")
    assert queue.finish(request) == bytes(READ)


def hurry_neighbours(network, family):
    for name, value in (
        ("base_reachable_time_ms", 100),
        ("delay_first_probe_time", 0),
        ("retrans_time_ms", 100),
    ):
        network.target.sysctl(f"net.ipv{family}.neigh.target0.{name}", value)


@pytest.mark.parametrize("family", [4, 6])
def test_a_silent_change_of_the_next_hop_is_noticed(lab, family):
    network = lab.network(hop="bridge")
    hurry_neighbours(network, family)
    target = Steered(lab, network=network, family=family)
    queue, read = open_queue(target)
    host = network.host_address(family)
    ours = re.search(r"link/ether (\S+)", network.target.ip("link show target0"))[1]
    # The host never asks for our address, which would tell us its own.
    pin_ours = f"neighbour replace {target.address} lladdr {ours} dev host0"

    network.target.ip(f"neighbour change {host} dev target0 nud stale")
    wait_until(lambda: "STALE" not in network.target.ip(f"neighbour show {host}"), "a probe")
    assert target.daemon.counters()["hand_backs"] == 0

    network.host.ip("link set host0 address 02:00:00:00:77:02", pin_ours)
    wait_until(lambda: target.daemon.counters()["hand_backs"], "the idle flow's hand-back")
    target.wait_lifted(queue, read)
    assert "02:00:00:00:77:02" in network.target.ip(f"neighbour show {host}")


@pytest.mark.parametrize("kind", ["nud permanent", "nud stale extern_learn"])
def test_an_entry_that_others_look_after_is_left_alone(lab, kind):
    network = lab.network()
    theirs = re.search(r"link/ether (\S+)", network.host.ip("link show host0"))[1]
    target = Steered(lab, network=network)
    queue, _ = open_queue(target)
    target.move(target.flow(queue), path="socket")
    host = network.host_address()
    network.target.ip(f"neighbour replace {host} lladdr {theirs} dev target0 {kind}")
    target.move(target.flow(queue), path="xdp")
    assert kind.split()[-1] in network.target.ip(f"neighbour show {host}").lower()
