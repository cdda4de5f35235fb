# SPDX-License-Identifier: BSD-3-Clause
"""Listeners with ADDR%DEVICE. The device is an interface here; guest/test_vrf.py has VRFs."""

import contextlib
import os
from socket import AF_INET, AF_INET6, SO_BINDTODEVICE, SOL_SOCKET

import pytest

from lab import NQN, PORT, RpcError, wait_until
from lab.access import listen_address
from lab.nvme.commands import Status
from lab.nvme.controller import Controller
from lab.nvme.queue import Queue
from lab.state import DISCOVERY, OTHER, Machine
from lab.steering import Steered
from lab.target import KIB, Target, endpoint

ADDRESS, HOST = "10.77.1.1", "10.77.1.2"
HOST_PORT = 20000


def add_twin_network(target, host, nic="target1"):
    """Another host behind another NIC, with the same two addresses."""
    host.ip(
        f"link add host0 up type veth peer name {nic} netns {target.name}",
        f"address add {HOST}/24 dev host0",
    )
    target.ip(f"link set {nic} up", f"link show {nic}")
    for name in ("all", nic):
        target.sysctl(f"net.ipv4.conf.{name}.rp_filter", 0)
    target.ip(f"address add {ADDRESS}/24 dev {nic}")
    host.ip("link show host0")
    return host


def controller_in(lab, host, nqn, io_port=0, port=PORT):
    ports = iter([0, io_port])

    def dial():
        stream = lab.enter_context(host.socket())
        stream.bind((HOST, next(ports, 0)))
        stream.connect((ADDRESS, port))
        return Queue(stream)

    return Controller(dial, nqn)


def two_tenants(lab):
    """NQN is on target0, and OTHER on target1, at the same address."""
    network = lab.network()
    other_host = add_twin_network(network.target, lab.namespace("other"))
    target = Target(lab, "xdp", network=network, flags=["--iface", "target1", "--discovery"])
    target.rpc("nvmf_create_transport", trtype="TCP")
    for nqn, nic in ((NQN, "target0"), (OTHER, "target1")):
        target.rpc("nvmf_create_subsystem", nqn=nqn, allow_any_host=True)
        target.add_ram_disk(nqn)
        target.add_listener(nqn, f"{ADDRESS}%{nic}")
    return target, network.host, other_host


def test_one_address_on_two_devices_is_two_listeners(lab):
    target, host, other_host = two_tenants(lab)
    for namespace, own, foreign in ((host, NQN, OTHER), (other_host, OTHER, NQN)):
        assert controller_in(lab, namespace, foreign).try_connect().status != Status.SUCCESS
        for port in (PORT, 8009):
            discovery = controller_in(lab, namespace, DISCOVERY, port=port).connect().enable()
            _, entries = discovery.discover()
            shown = {(each.subnqn.rstrip(b"\0"), each.traddr.rstrip(b"\0")) for each in entries}
            assert shown == {(nqn.encode(), ADDRESS.encode()) for nqn in (DISCOVERY, own)}
        assert lab.perf(namespace, ADDRESS, nqn=own, seconds=0.05)["verified_blocks"] > 0
    assert target.daemon.counters()["lifts"] == 2

    # A wildcard stays on its own device, or on none.
    for wildcard in ("0.0.0.0", "0.0.0.0%target0"):
        target.add_listener(NQN, wildcard)
        assert controller_in(lab, other_host, NQN).try_connect().status != Status.SUCCESS
    target.add_listener(NQN, "0.0.0.0%target1")
    assert controller_in(lab, other_host, NQN).try_connect().status == Status.SUCCESS


def test_connections_that_xdp_cannot_tell_apart_stay_on_sockets(lab):
    target, host, other_host = two_tenants(lab)

    def flow_on(nic):
        peer = endpoint(f"{HOST}%{nic}", HOST_PORT)
        return next((flow for flow in target.daemon.io_flows() if flow["peer"] == peer), None)

    first = controller_in(lab, host, NQN, HOST_PORT).connect().enable()
    queue, volume = first.io_queue(), first.volume(1)
    target.rpc("nvmfx_move_flow", id=flow_on("target0")["id"], path="socket")
    second = controller_in(lab, other_host, OTHER, HOST_PORT).connect().enable()
    twin = second.io_queue()
    for nic in ("target0", "target1"):
        with pytest.raises(RpcError, match="the same addresses and ports"):
            target.rpc("nvmfx_move_flow", id=flow_on(nic)["id"], path="xdp")
    data = {each: os.urandom(4 * KIB) for each in (queue, twin)}
    for each in data:
        each.run(volume.write(0, data[each]))
    assert {each: each.run(volume.read(0, 4 * KIB)) for each in data} == data

    twin.socket.close()

    def is_lifted():
        assert queue.run(volume.read(0, 4 * KIB)) == data[queue]
        with contextlib.suppress(RpcError):
            return target.rpc("nvmfx_move_flow", id=flow_on("target0")["id"], path="xdp")

    wait_until(is_lifted, "the lift, once the other connection has gone")
    assert queue.run(volume.read(0, 4 * KIB)) == data[queue]
    assert flow_on("target0")["path"] == "xdp"


@pytest.mark.parametrize(
    ("family", "address", "theirs"),
    [(4, None, None), (6, None, None), (6, "fe80::1", "fe80::2")],
    ids=["ipv4", "ipv6", "link-local"],
)
def test_a_hand_back_gives_packets_to_a_bound_socket(lab, family, address, theirs):
    """The daemon's own ACK for the repeated byte takes the way of every late packet."""
    network = lab.network(hop="bridge")
    if theirs:
        network.target.ip(f"address add {address}/64 dev target0 nodad")
        network.host.ip(f"address add {theirs}/64 dev host0 nodad")
    address = address or network.target_address(family)
    flags = ["--listen", endpoint(f"{address}%target0", PORT + 1)]
    target = Steered(lab, network=network, family=family, flags=flags)

    def dial():
        stream = lab.enter_context(network.host.socket(AF_INET6 if family == 6 else AF_INET))
        stream.setsockopt(SOL_SOCKET, SO_BINDTODEVICE, b"host0")
        stream.connect((address, PORT + 1))
        return Queue(stream)

    controller = Controller(dial, NQN).connect().enable()
    queue = target.io_queue(controller)
    read = controller.volume(1).read(0, 8 * KIB)
    network.drop(100, directions=["to_host"])
    request = queue.submit(read)
    wait_until(lambda: network.dropped()["to_host"]["bytes"] > 8 * KIB, "the loss")
    target.move(target.flow(queue), path="socket")

    def socket():
        return network.target.run("ss", "-Htni", f"dport = :{queue.local_port}").stdout

    assert "%target0" in socket()
    wait_until(lambda: " bytes_acked:1 " in socket(), "the ACK")
    network.heal()
    assert queue.finish(request) == bytes(8 * KIB)


def test_a_listener_outlasts_restarts_and_its_device(lab):
    machine, host = Machine(lab), lab.namespace("host")
    add_twin_network(machine.namespace, host, "nic0")
    machine.export("ram:1M", flags=["--allow-any-host"])
    where = listen_address(f"{ADDRESS}%nic0")
    machine.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=where)
    assert f"{ADDRESS}%nic0" in str(machine.configuration())

    def is_served():
        try:
            return controller_in(lab, host, NQN).try_connect().status == Status.SUCCESS
        except ConnectionRefusedError:
            return False

    machine.restart()
    assert is_served()
    machine.namespace.ip("link delete nic0")
    add_twin_network(machine.namespace, host, "nic0")
    wait_until(is_served, "the listener on the new device")

    machine.namespace.ip("link delete nic0")
    machine.restart()
    assert "no VRF or interface named nic0" in "".join(machine.pending().values())
    add_twin_network(machine.namespace, host, "nic0")
    wait_until(is_served, "the pending listener")


@pytest.mark.parametrize(
    ("listener", "message"),
    [
        ("127.0.0.1%red", "there is no VRF or interface named red; `ip link` lists them"),
        ("127.0.0.1%", '"" cannot be the name of a VRF or an interface'),
        ("127.0.0.1%a-name-that-is-too-long", "cannot be the name of a VRF"),
        ("10.1%lo", "is not a numeric IP address"),
    ],
)
def test_a_wrong_device_is_named(lab, listener, message):
    result = Machine(lab).try_boot("--listen", listener)
    assert result.returncode != 0 and message in result.stderr, result.stderr
