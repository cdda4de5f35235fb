# SPDX-License-Identifier: BSD-3-Clause
"""What only the XDP path has: modes, ways to transmit, queues, moves, and sharing the interface."""

import os
import re
import socket

import pytest

from lab import PORT, wait_until
from lab.target import KIB, Target

SMALL = {"size": 4 * KIB, "depth": 64, "seconds": 0.15}
LARGE = {"size": 128 * KIB, "depth": 8, "seconds": 0.15}


@pytest.mark.optimized
@pytest.mark.parametrize("mtu", [1500, 9000])
@pytest.mark.parametrize("transmit", ["ring", "super-frames"])
@pytest.mark.parametrize("mode", ["native", "generic"])
def test_modes(lab, mode, transmit, mtu):
    flags = ["--xdp-mode", mode, "--xdp-transmit", transmit]
    target = Target(lab, "xdp", "ram:16M", network=lab.network(mtu=mtu), flags=flags)
    target.load(**SMALL)
    target.load(**LARGE)

    status = target.daemon.status()
    (interface,) = status["interfaces"]
    assert (interface["xdp_mode"], interface["transmit"], interface["mtu"]) == (mode, transmit, mtu)
    if transmit == "ring":
        assert status["counters"]["xdp_tx_frames"] > 0
        assert status["counters"]["xdp_tx_super_frames"] == 0
    else:
        assert status["counters"]["xdp_tx_super_frames"] > 0


@pytest.mark.optimized
@pytest.mark.parametrize("transmit", ["ring", "super-frames"])
def test_a_wire_accepts_our_checksums(lab, transmit):
    """Behind the hop every checksum is finished, and a wrong one would stop the load."""
    network = lab.network(hop="route")
    network.hop.run("ethtool", "-K", "to-target", "rx", "off")
    network.host.run("ethtool", "-K", network.host_interface, "rx", "off")
    for family in (4, 6):
        flags = ["--xdp-transmit", transmit]
        target = Target(lab, "xdp", "ram:16M", network=network, family=family, flags=flags)
        target.load(**LARGE)
        target.daemon.stop()
    assert network.host.tcp_counter("InCsumErrors") == 0


@pytest.mark.parametrize(("queues", "workers"), [(4, 1), (4, 2), (1, 2)])
def test_more_queues_than_workers_and_fewer(lab, queues, workers):
    target = Target(lab, "xdp", "ram:16M", network=lab.network(queues=queues), workers=workers)
    assert target.daemon.status()["interfaces"][0]["rx_queues"] == queues
    target.load(connections=8, **SMALL)
    target.load(connections=8, **LARGE)

    # A worker that still counts as overloaded would get no new queue.
    wait_until(lambda: all(core["load"] < 0.1 for core in target.rpc("nvmfx_get_cores")), "rest")
    controller = target.controller()
    cores = {target.flow(target.io_queue(controller))["core"] for _ in range(16)}
    assert len(cores) == workers


def move(target, flow, path):
    target.rpc("nvmfx_move_flow", id=flow["id"], path=path)


@pytest.mark.parametrize(
    ("hop", "family", "load"),
    [(None, 4, SMALL), (None, 6, LARGE), ("bridge", 4, LARGE)],
    ids=["small", "large-ipv6", "lossy"],
)
def test_moves_under_verified_load(lab, hop, family, load):
    network = lab.network(hop=hop, queues=2)
    target = Target(lab, "xdp", "ram:16M", network=network, family=family, workers=2)
    if hop:
        network.drop(2, spare_retries=True)
    endless = load | {"seconds": 120}
    perf = lab.start_perf(network.host, target.address, connections=2, digests=True, **endless)

    def flows_after(earlier, path):
        """The flows, once each has done more commands on `path`."""

        def progressed():
            assert perf.running(), perf.log
            flows = sorted(target.daemon.io_flows(), key=lambda flow: flow["id"])
            return (
                len(flows) == 2
                and all(
                    flow["path"] == path and flow["commands"] > count + load["depth"]
                    for flow, count in zip(flows, earlier, strict=True)
                )
                and flows
            )

        return wait_until(progressed, f"progress on the {path} path")

    flows = flows_after([0, 0], "xdp")
    for path in ["socket", "xdp"] * 5:
        for flow in flows:
            move(target, flow, path)
        flows = flows_after([0, 0], path)
        flows = flows_after([flow["commands"] for flow in flows], path)

    perf.interrupt()
    assert perf.result()["verified_blocks"] > 0
    counters = target.daemon.counters()
    assert (counters["hand_backs"], counters["lifts"]) == (10, 12)


@pytest.mark.smoke
def test_moves_carry_half_a_pdu_and_unread_data(lab):
    target = Target(lab, "xdp", "ram:16M")
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller, hdgst=True)
    data, more = os.urandom(128 * KIB), os.urandom(4 * KIB)
    queue.run(volume.write(0, data))

    reads = [queue.submit(volume.read(0, len(data))) for _ in range(64)]
    write = queue.prepare(volume.write(len(data), more))
    pieces = [write.capsule[:5], write.capsule[5:74], write.capsule[74:999], write.capsule[999:-1]]
    for piece, path in zip(pieces, ["socket", "xdp"] * 2, strict=True):
        queue.send(piece)
        move(target, target.flow(queue), path)
        wait_until(lambda path=path: target.flow(queue)["path"] == path, f"the move to {path}")
    queue.send(write.capsule[-1:])

    assert all(queue.finish(read) == data for read in reads)
    queue.finish(write)
    assert queue.run(volume.read(len(data), len(more))) == more


def test_blackout_hands_the_flow_back(lab):
    target = Target(lab, "xdp", "ram:16M", network=lab.network(hop="bridge"))
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    data = os.urandom(128 * KIB)
    queue.run(volume.write(0, data))

    target.network.drop(100, directions=["to_host"])
    read = queue.submit(volume.read(0, len(data)))
    flow = wait_until(lambda: (f := target.flow(queue))["path"] == "socket" and f, "the hand-back")
    # Both ends send again, and either may be noticed first.
    assert re.search("timeouts|makes no progress", flow["reason"])
    target.network.drop(0)
    assert queue.finish(read) == data


def lower_mtu(network):
    network.host.ip("link set host0 mtu 1300")
    network.target.ip("link set target0 mtu 1300")


def flap_link(network):
    network.target.ip("link set target0 down", "link set target0 up")


def change_host_mac(network):
    network.host.ip("link set host0 address 02:00:00:00:00:77")


@pytest.mark.parametrize("transmit", ["ring", "super-frames"])
@pytest.mark.parametrize("change", [lower_mtu, flap_link, change_host_mac])
def test_queue_survives_a_network_change(lab, change, transmit):
    target = Target(lab, "xdp", "ram:16M", flags=["--xdp-transmit", transmit])
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    data = os.urandom(128 * KIB)
    queue.run(volume.write(0, data))

    change(target.network)
    assert queue.run(volume.read(0, len(data))) == data
    # A daemon that has seen the link down sets the interface up anew, and lifts only afterwards.
    new = controller.io_queue() if change is flap_link else target.io_queue(controller)
    target.wait_lifted(new, volume.read(0, 512))
    assert new.run(volume.read(0, len(data))) == data


def test_lifted_connection_leaves_the_kernel(lab):
    target = Target(lab, "xdp", "ram:1M")
    controller = target.controller()
    queue = target.io_queue(controller)

    def in_kernel(connection):
        peer = f"dport = :{connection.local_port}"
        return bool(target.network.target.run("ss", "-Htn", peer).stdout)

    wait_until(lambda: not in_kernel(queue), "the kernel's socket to close")
    assert in_kernel(controller.admin)
    assert queue.run(controller.volume(1).read(0, 4 * KIB)) == bytes(4 * KIB)


@pytest.mark.parametrize("mode", ["native", "generic"])
@pytest.mark.parametrize("family", [4, 6])
def test_other_traffic_is_untouched(lab, family, mode):
    target = Target(lab, "xdp", "ram:16M", family=family, flags=["--xdp-mode", mode])
    network = target.network
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    queue.run(volume.read(0, 4 * KIB))

    def pair(kind):
        domain = socket.AF_INET if family == 4 else socket.AF_INET6
        ends = (network.host, network.target)
        return [lab.enter_context(end.socket(domain, kind)) for end in ends]

    network.host.ip(f"neighbour flush dev {network.host_interface}")
    for size in (56, 5000):
        network.host.run("ping", "-c1", "-w20", "-s", size, target.address)

    # The same addresses and ports as the lifted flow, whole and in fragments.
    sender, receiver = pair(socket.SOCK_DGRAM)
    sender.bind((network.host_address(family), queue.local_port))
    receiver.bind((target.address, PORT))
    for message in (os.urandom(100), os.urandom(5000)):
        sender.sendto(message, (target.address, PORT))
        assert receiver.recv(8000) == message

    client, listener = pair(socket.SOCK_STREAM)
    listener.bind((target.address, PORT + 1))
    listener.listen()
    client.connect((target.address, PORT + 1))
    server = lab.enter_context(listener.accept()[0])
    for source, sink in ((client, server), (server, client)):
        message = os.urandom(30000)
        source.sendall(message)
        with sink.makefile("rb") as stream:
            assert stream.read(len(message)) == message

    assert queue.run(volume.read(0, 4 * KIB)) == bytes(4 * KIB)
    target.assert_path_carried(2)


def test_stop_closes_lifted_connections_and_detaches(lab):
    target = Target(lab, "xdp", "ram:1M")
    queue = target.io_queue(target.controller())
    assert target.network.xdp_attached()
    target.daemon.stop()
    queue.expect_closed()
    assert not target.network.xdp_attached()


def test_one_system_call_answers_all_flows(lab, fake_driver):
    with fake_driver(LOGS_SENDS=1):
        target = Target(lab, "xdp", "null:1M")
    controller = target.controller()
    read = controller.volume(1).read(0, 4 * KIB)
    queues = [target.io_queue(controller) for _ in range(32)]

    target.daemon.suspend()
    try:
        requests = [queue.submit(read) for queue in queues]
        # The pings follow the commands through the device's one queue.
        for _ in range(2):
            target.network.host.run("ping", "-c1", "-w20", target.address)
    finally:
        target.daemon.resume()
    for queue, request in zip(queues, requests, strict=True):
        assert queue.finish(request) == bytes(4 * KIB)
    frames = re.findall(r"^send (\d+)$", target.daemon.stderr, re.MULTILINE)
    assert max(map(int, frames)) >= len(queues)
