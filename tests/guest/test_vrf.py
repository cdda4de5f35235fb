# SPDX-License-Identifier: BSD-3-Clause
"""A target in a VRF, on a VLAN with a priority, under Linux's host and fio."""

import contextlib
import re

import pytest
from fio_load import FioLoad
from vm import PATIENCE, Target
from vm.target import RPC_SOCKET

from lab import NQN, PORT, wait_until
from lab.access import listen_address

IPV4, IPV6 = "10.78.1.1", "fd78:1::1"
IN_TARGET = ("ip", "netns", "exec", "target")


@contextlib.contextmanager
def vrf_network(guest, vlan=False):
    """Only the VRF has a route to the host. With `vlan`, priority 5 goes out as PCP 3."""
    ours, theirs = ("red0.7", "far0.7") if vlan else ("red0", "far0")
    vlans = """
        ip link add link far0 name far0.7 up type vlan id 7
        ip -netns target link add link red0 name red0.7 type vlan id 7 egress-qos-map 4:1 5:3
    """
    setup = f"""
        ip link add far0 up type veth peer name red0 netns target
        {vlans if vlan else ""}
        ip address add 10.78.1.2/24 dev {theirs}
        ip address add fd78:1::2/64 dev {theirs} nodad
        ip -netns target -batch - <<-END
            link add red up type vrf table 78
            link set red0 up
            link set {ours} master red up
            address add {IPV4}/24 dev {ours}
            address add {IPV6}/64 dev {ours} nodad
END
    """
    with guest.holding(setup, "ip link delete far0; ip -netns target link delete red"):
        yield


class VrfTarget(Target):
    INTERFACE = "red0"


class VrfExecTarget(VrfTarget):
    @staticmethod
    def command(program, *arguments):
        inside = Target.command(program, *arguments)[len(IN_TARGET) :]
        return [*IN_TARGET, "ip", "vrf", "exec", "red", *inside]


class EmptyVrfTarget(VrfTarget):
    @staticmethod
    def command(program, *arguments):
        return [*IN_TARGET, program, "start", "--empty", "--rpc-socket", RPC_SOCKET, *arguments]


def start(rig, kind, *arguments):
    target = kind(rig.guest, rig.program, "--cores", "0,1", *arguments)
    return rig.enter_context(contextlib.closing(target))


def listeners(target):
    subsystems = target.rpc("nvmf_get_subsystems")
    return {where["traddr"] for each in subsystems for where in each["listen_addresses"]}


def cross_both_paths(target, load):
    load.advance_on("xdp")
    for path in ("socket", "xdp"):
        for number in load.flows:
            target.rpc("nvmfx_move_flow", id=number, path=path)
        load.advance_on(path)


def expect_own_ack_in_vrf(guest, target, load):
    """Hand back with data in flight. The ACK that the daemon injects must find the new socket."""
    chain = "add chain netdev cut in { type filter hook ingress device far0 priority 0; }"
    cut = f"nft 'add table netdev cut; {chain}; add rule netdev cut in tcp sport {PORT} drop'"

    def is_acknowledged():
        return re.search(r"%red.*\n.* bytes_acked:1 ", guest.run(*IN_TARGET, "ss", "-Htni").stdout)

    def has_met_loss(earlier_timeouts):
        """The daemon may hand the flows back first, and only the engine counts timeouts."""
        status = target.status()
        paths = {flow["path"] for flow in status["flows"] if flow["qid"]}
        return status["counters"]["tcp_timeouts"] > earlier_timeouts or "socket" in paths

    with guest.holding(cut, "nft delete table netdev cut"):
        timeouts = target.status()["counters"]["tcp_timeouts"]
        wait_until(lambda: has_met_loss(timeouts), "loss", PATIENCE)
        for number in load.flows:
            target.rpc("nvmfx_move_flow", id=number, path="socket")
        wait_until(is_acknowledged, "the injected ACK", PATIENCE)
    load.advance_on("socket")
    for number in load.flows:
        target.rpc("nvmfx_move_flow", id=number, path="xdp")
    load.advance_on("xdp")


@pytest.mark.parametrize(
    ("kind", "address", "device"),
    [(VrfTarget, IPV6, "%red"), (VrfExecTarget, IPV4, "")],
    ids=["by-iface", "by-vrf-exec"],
)
def test_a_nic_in_a_vrf(rig, guest, kind, address, device):
    rig.enter_context(vrf_network(guest))
    target = start(rig, kind, "--ns=ram:16M")
    assert listeners(target) == {IPV4 + device, IPV6 + device}
    assert f"-a {IPV4} " in target.log
    disk = rig.connect("--nr-io-queues=2", address=address).disk
    with FioLoad(target, disk) as load:
        load.advance_on("xdp")
        expect_own_ack_in_vrf(guest, target, load)


def test_a_vlan_in_a_vrf_has_the_priority_and_the_dscp(rig, guest):
    rig.enter_context(vrf_network(guest, vlan=True))
    target = start(rig, EmptyVrfTarget)
    target.rpc("nvmf_create_transport", trtype="TCP", sock_priority=5)
    target.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
    name = target.rpc("bdev_malloc_create", num_blocks=4096, block_size=4096)
    target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": name})
    target.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=listen_address(f"{IPV4}%red"))
    disk = rig.connect("--nr-io-queues=2", "--tos=104", address=IPV4).disk
    ours = f"tcp sport {PORT} meta length > 500"
    count = f"""nft -f - <<-END
        table netdev seen {{
            chain in {{
                type filter hook ingress device far0 priority 0
                {ours} vlan pcp 3 ip dscp 26 counter accept
                {ours} counter
            }}
        }}
END"""
    with guest.holding(count, "nft delete table netdev seen"):
        with FioLoad(target, disk) as load:
            cross_both_paths(target, load)
        right, wrong = re.findall(r"packets (\d+)", guest.shell("nft list table netdev seen"))
    assert int(right) > 0 and int(wrong) == 0
