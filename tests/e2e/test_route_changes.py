# SPDX-License-Identifier: BSD-3-Clause
"""The network changes under lifted flows: they are handed back, lifted again, and lose nothing."""

import contextlib
import itertools
import socket

import pytest

from lab import wait_until
from lab.steering import Load, Steered
from lab.target import KIB
from lab.tenants import Tenants

CONNECTIONS = 2

both_families = pytest.mark.parametrize("family", [4, 6])


def start(lab, family=4, **shape):
    target = Steered(lab, network=lab.network(**shape), family=family)
    load = Load(target, connections=CONNECTIONS, depth=8, size=16 * KIB, digests=True)
    load.wait_for_all(path="xdp")
    return target, target.network, load


@contextlib.contextmanager
def handed_back_and_lifted(load):
    """What happens inside must take every flow to the kernel, and let it return to XDP."""
    counters = load.target.daemon.counters
    before, cores = counters(), [flow["core"] for flow in load.flows()]
    yield
    for name in ("hand_backs", "lifts"):
        wait_until(
            lambda name=name: load.flows() and counters()[name] >= before[name] + CONNECTIONS, name
        )
    assert [flow["core"] for flow in load.advance_lifted()] == cores


@both_families
def test_route_leaves_by_another_interface(lab, family):
    _, network, load = start(lab, family)
    network.add_second_link()
    detour = f"{network.host_address(family)} via inet6 fe80::2 dev target1"

    with handed_back_and_lifted(load):
        network.target.ip(f"route add {detour}")
        reason = "the route to the host leaves by an interface without --iface"
        load.wait_for_all(path="socket", reason=reason)
        load.advance()
        network.target.ip(f"route delete {detour}")
    load.finish()


@both_families
def test_packets_start_to_come_by_another_interface(lab, family):
    target, network, load = start(lab, family)
    network.add_second_link()
    detour = f"{target.address} via inet6 fe80::1 dev host1"
    with handed_back_and_lifted(load):
        network.host.ip(f"route add {detour}")
        load.wait_for(
            lambda flows: all("another interface" in (flow["reason"] or "") for flow in flows),
            "the hand-back",
        )
        load.advance()
        assert target.daemon.counters()["lifts"] == CONNECTIONS
        network.host.ip(f"route delete {detour}")
    load.finish()
    assert target.daemon.counters()["bpf_dropped_at_listener"] > 0


def test_packets_start_to_carry_an_extension_header(lab):
    target = Steered(lab, family=6)
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    wait_until(
        lambda: ":4420"
        not in target.network.target.run("ss", "-Htn", f"dport = :{queue.local_port}").stdout,
        "the kernel's socket to close",
    )
    padding_only = bytes([0, 0, 1, 4, 0, 0, 0, 0])
    queue.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_DSTOPTS, padding_only)
    assert queue.run(volume.read(0, 4 * KIB)) == bytes(4 * KIB)
    assert target.flow(queue)["path"] == "socket"


@both_families
def test_neighbour_changes_its_address(lab, family):
    _, network, load = start(lab, family)
    with handed_back_and_lifted(load):
        network.host.ip("link set host0 address 02:00:00:00:77:02")
    load.finish()


def test_a_review_in_slices_reaches_every_flow_while_neighbours_keep_changing(lab):
    target, address = Tenants(lab, "xdp"), "02:00:00:00:77:02"
    network, counters, others = target.network, target.daemon.counters, itertools.count()
    target.connect(254)
    assert [flow["path"] for flow in target.daemon.io_flows()] == ["xdp"] * 254
    before = counters()["hand_backs"]
    network.host.ip(f"link set host0 address {address}")
    network.target.ip(f"neighbour replace {network.host_address()} lladdr {address} dev target0")

    def all_were_handed_back():
        other = f"02:00:00:00:99:{next(others) % 256:02x}"
        network.target.ip(f"neighbour replace 10.77.1.99 lladdr {other} dev target0")
        return counters()["hand_backs"] >= before + 254

    wait_until(all_were_handed_back, "every flow's hand-back")
    for queue in target.queues:
        assert queue.run(target.healthy.read(0, 4 * KIB)) == bytes(4 * KIB)


def test_our_own_link_address_changes(lab):
    _, network, load = start(lab)
    with handed_back_and_lifted(load):
        network.target.sysctl("net.ipv4.conf.target0.arp_notify", 1)
        network.target.ip("link set target0 address 02:00:00:00:77:01")
    load.finish()


@both_families
def test_mtu_falls_and_rises(lab, family):
    _, network, load = start(lab, family)
    for mtu in (1300, 1500):
        with handed_back_and_lifted(load):
            network.host.ip(f"link set host0 mtu {mtu}")
            network.target.ip(f"link set target0 mtu {mtu}")
    load.finish()


def test_carrier_is_lost(lab):
    _, network, load = start(lab, hop="bridge")
    with handed_back_and_lifted(load):
        network.hop.ip("link set to-target down")
        network.target.ip("link show target0")
        assert all("link" in flow["reason"] for flow in load.wait_for_all(path="socket"))
        network.hop.ip("link set to-target up", "link show to-target")
        network.target.ip("link show target0")
    load.finish()


def test_interface_is_set_down_and_up(lab):
    """While it is down there is no route, and so the kernel cannot take a connection back."""
    _, network, load = start(lab, hop="bridge")
    network.target.ip("link set target0 down")
    load.flows()
    network.target.ip("link set target0 up", "link show target0")
    network.hop.ip("link show to-target")
    load.advance()
    load.wait_for_all(path="xdp")
    load.finish()


@both_families
def test_a_router_has_a_smaller_mtu(lab, family):
    """Only the router's ICMP messages tell of it, and no full-sized frame gets through."""
    target, network, load = start(lab, family, hop="route")
    host = network.host_address(family)
    with handed_back_and_lifted(load):
        network.hop.ip(f"route add {host} dev inner1 mtu lock 1300")
    assert "mtu 1300" in network.target.ip(f"route get {host}")
    assert target.daemon.counters()["bpf_passed_too_big"] > 0
    load.finish()


def test_changes_elsewhere_move_nothing(lab):
    target, network, load = start(lab)
    network.target.ip(
        "link add spare0 up type veth peer name spare1",
        "address add 10.77.9.1/24 dev spare0",
        "route add 10.77.8.0/24 dev target0",
        "neighbour add 10.77.1.99 lladdr 02:00:00:00:77:99 dev target0",
        "link set spare0 mtu 1300",
    )
    load.advance()
    # Events come in order, so once this one has had its effect, the others have had theirs.
    with handed_back_and_lifted(load):
        network.target.ip(f"route add {network.host_address()} dev target0 mtu 1400")
    assert target.daemon.counters()["hand_backs"] == CONNECTIONS
    load.finish()


def test_arrival_queue_changes(lab):
    target, _, load = start(lab, queues=4)
    for flow, core in zip(load.flows(), target.cores, strict=True):
        target.move(flow, core=core)
    for queue in (0, 1, 2, 3, 0):
        target.arrive_on(queue)
        load.wait_for_all(rx_queue=queue)
        assert [flow["core"] for flow in load.advance()] == target.cores
    load.finish()
    counters = target.daemon.counters()
    assert counters["hand_backs"] == counters["bpf_dropped_no_socket"] == 0


@both_families
def test_mtu_falls_under_an_idle_socket(lab, family):
    """A socket learns of a new MTU only when it sends, so it tells the engine the old one."""
    network = lab.network(hop="bridge")
    target = Steered(lab, network=network, family=family)
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    target.move(target.flow(queue), path="socket")
    network.host.ip("link set host0 mtu 1300")
    network.target.ip("link set target0 mtu 1300")
    target.move(target.flow(queue), path="xdp")
    assert queue.run(volume.read(0, 64 * KIB)) == bytes(64 * KIB)
    assert target.daemon.counters()["hand_backs"] == 1


def test_a_failed_hand_back_is_not_repeated_without_pause(lab, clock):
    """The engine holds commands that the queue has no room for, and the route is gone."""
    network = lab.network(hop="bridge")
    with clock.installed():
        target = Steered(lab, network=network)
    controller = target.controller()
    read, queue = controller.volume(1).read(0, 128 * KIB), target.io_queue(controller)
    with clock.stopped():  # so that no timeout hands the flow back while there is a route
        network.drop(100, directions=["to_host"])
        queue.send(b"".join(queue.prepare(read).capsule for _ in range(150)))
        wait_until(lambda: target.daemon.counters()["xdp_tx_super_frames"], "the first answers")
        network.target.ip(f"route add unreachable {network.host_address()}")
    wait_until(lambda: target.daemon.counters()["tcp_timeouts"] >= 4, "four timeouts")
    log = target.daemon.log
    assert "cannot hand a connection back" in log and "muting" not in log
