# SPDX-License-Identifier: BSD-3-Clause
"""The target's address is on a bridge. Bonds and VLANs need the guest: see guest/test_bonds.py.

host0 -- hop -- target0 =br0= guest0 -- eth0, in a local guest's namespace
"""

import json
import os

import pytest

from lab import NQN, RpcError, wait_until
from lab.requirements import require
from lab.steering import Load, Steered
from lab.target import KIB, Target

BRIDGE_MAC = "02:00:00:00:00:01"
GUEST_ADDRESS = "10.77.1.9"
INPUT_HOOK = "type filter hook input priority 0"


def bridged(lab):
    network = lab.network(hop="bridge")
    network.guest = lab.namespace("guest")
    network.target.ip(
        f"link add br0 address {BRIDGE_MAC} up type bridge mcast_snooping 0",
        "address flush dev target0",
        "link set target0 master br0",
        f"link add guest0 up master br0 type veth peer name eth0 netns {network.guest.name}",
        f"address add {network.target_address()}/24 dev br0",
        f"address add {network.target_address(6)}/64 dev br0 nodad",
    )
    network.guest.ip(f"address add {GUEST_ADDRESS}/24 dev eth0", "link set eth0 up")
    network.guest.ip("link show eth0")
    network.target.ip("link show guest0", "link show br0")
    return network


def start(lab, network, *flags, family=4):
    target = Steered(lab, network=network, family=family, flags=["--iface", "br0", *flags])
    load = Load(target, depth=8, size=16 * KIB, digests=True)
    load.advance_lifted()
    return target.daemon, load


def with_program(namespace):
    links = json.loads(namespace.run("ip", "-json", "link", "show").stdout)
    return {link["ifname"] for link in links if "xdp" in link}


def report(daemon, name):
    return next((each for each in daemon.status()["interfaces"] if each["name"] == name), {})


def add_second_port(network):
    """To the same switch. It is down, since it would close a loop."""
    network.hop.ip(
        f"link add to-target1 up master bridge1 type veth peer name target1 "
        f"netns {network.target.name}"
    )
    network.target.ip("link set target1 master br0")


@pytest.mark.parametrize("family", [4, 6])
def test_flows_are_lifted_on_the_named_port_and_a_guest_is_left_alone(lab, family):
    network = bridged(lab)
    daemon, load = start(lab, network, family=family)
    assert with_program(network.target) == {"target0"}
    assert {flow["interface"] for flow in load.flows()} == {"target0"}
    assert daemon.interface()["master"] == "br0"
    status = lab.run(network.target, "nvmfxd", "status", "--rpc-socket", daemon.rpc_socket).stdout
    assert "target0 is an active port of br0" in status

    network.host.run("ping", "-c1", "-w20", GUEST_ADDRESS)
    # From now on the host takes TCP only from the bridge's link address, and not the port's.
    rule = f"meta l4proto tcp ether saddr != {BRIDGE_MAC} drop"
    network.host.run("nft", f"table inet wall {{ chain input {{ {INPUT_HOOK}; {rule}; }}; }}")
    load.advance()
    load.finish()
    assert daemon.counters()["hand_backs"] == 0


@pytest.mark.parametrize("is_named", [False, True])
def test_a_local_guest_is_lifted_only_if_its_port_is_named(lab, is_named):
    network = bridged(lab)
    target = Target(lab, "xdp", "ram:8M", network=network, flags=["--iface", "guest0"] * is_named)
    network.host = network.guest
    load = Load(target, size=64 * KIB)
    if is_named:
        assert {flow["interface"] for flow in load.advance_lifted()} == {"guest0"}
    else:
        reason = "the route to the host leaves by the bridge port guest0, which has no --iface"
        load.wait_for_all(path="socket", reason=reason)
    load.finish()


def test_a_port_stands_for_the_addresses_of_its_bridge(lab):
    network = bridged(lab)
    flags = ["--iface", "target0", "--nqn", NQN, "--ns", "ram:8M", "--allow-any-host"]
    daemon = lab.daemon(network.target, *flags)
    lab.perf(network.host, network.target_address())
    assert daemon.counters()["xdp_commands"] > 0
    result = lab.run(network.target, "nvmfxd", "check", "--json", "--iface", "target0")
    verdicts = {each["item"]: each["verdict"] for each in json.loads(result.stdout)["findings"]}
    assert verdicts["flows"] == "ok"


def test_a_port_that_stops_forwarding_carries_nothing(lab):
    network = bridged(lab)
    daemon, load = start(lab, network)
    network.target.run("bridge", "link", "set", "dev", "target0", "state", "0")
    load.wait_for_all(path="socket")
    daemon.wait_for_interface(active=False)

    network.target.run("bridge", "link", "set", "dev", "target0", "state", "3")
    load.advance_lifted()
    load.finish()


def test_the_host_moves_to_another_port(lab):
    network = bridged(lab)
    add_second_port(network)
    daemon, load = start(lab, network, "--iface", "target1")
    network.target.ip("link set target0 nomaster", "link set target1 up", "link show target1")
    network.hop.ip("link set to-target nomaster", "link show to-target1")
    load.wait_for_all(path="xdp", interface="target1")
    load.advance_lifted()
    load.finish()
    wait_until(lambda: report(daemon, "target0")["master"] is None, "the port to have left")


def test_copies_on_a_port_that_does_not_forward_are_dropped(lab):
    network = bridged(lab)
    add_second_port(network)
    # Until it is blocked, so that nothing goes round the loop.
    network.hop.ip("link set to-target1 nomaster")
    network.target.ip("link set target1 up", "link show target1")
    network.target.run("bridge", "link", "set", "dev", "target1", "state", "0")
    daemon, load = start(lab, network, "--iface", "target1")
    network.hop.ip("link set to-target1 master bridge1", "link show to-target1")
    network.hop.ip("link set bridge1 type bridge ageing_time 0")
    wait_until(lambda: daemon.counters()["bpf_dropped_inactive_port"] > 100, "flooded frames")
    load.advance_lifted()
    load.finish()
    assert daemon.counters()["bpf_dropped_other_interface"] == 0


def test_a_flow_that_the_bridge_would_flood_stays_on_its_socket(lab):
    network = bridged(lab)
    _, load = start(lab, network)
    port = "link set target0 type bridge_slave"
    network.target.ip(f"{port} learning off", f"{port} fdb_flush")
    load.wait_for_all(path="socket", reason="the bridge br0 has not learned the next hop's port")
    load.advance()
    network.target.ip(f"{port} learning on")
    load.advance_lifted()
    load.finish()


def test_a_bridge_rule_takes_effect(lab):
    network = bridged(lab)
    daemon, load = start(lab, network)
    rule = f"{INPUT_HOOK}; meta l4proto tcp drop;"
    network.target.run("nft", f"table bridge wall {{ chain input {{ {rule} }}; }}")
    load.wait_for_all(path="socket")
    assert "the rules of the firewall or of IPsec changed" in daemon.log
    network.target.run("nft", "delete table bridge wall")
    load.advance_lifted()
    load.finish()


def test_sending_a_bridges_frames_through_iptables_takes_effect(lab):
    require(os.path.exists("/proc/sys/net/bridge"), "this needs the module br_netfilter")
    network = bridged(lab)
    network.target.sysctl("net.bridge.bridge-nf-call-iptables", 0)
    daemon, load = start(lab, network)
    network.target.sysctl("net.bridge.bridge-nf-call-iptables", 1)
    wait_until(lambda: "the rules of the firewall" in daemon.log, "the hand-back")
    load.advance_lifted()
    load.finish()


def test_a_locked_port_keeps_its_flows_on_sockets(lab):
    network = bridged(lab)
    _, load = start(lab, network)
    network.target.run("bridge", "link", "set", "dev", "target0", "locked", "on")
    load.wait_for_all(path="socket", reason="the bridge port target0 is locked")
    network.target.run("bridge", "link", "set", "dev", "target0", "locked", "off")
    load.advance_lifted()
    load.finish()


def test_the_firewall_is_asked_again_when_a_bridge_takes_the_address(lab):
    """The NIC and the frames stay the same, but other rules apply."""
    network = lab.network()
    target = Target(lab, "xdp", "ram:8M", network=network)
    controller = target.controller()
    queue, read = target.io_queue(controller), controller.volume(1).read(0, 512)
    number = target.flow(queue)["id"]
    target.rpc("nvmfx_move_flow", id=number, path="socket")
    network.target.ip(
        "link add br0 up type bridge mcast_snooping 0",
        "link set target0 master br0",
        f"address add {network.target_address()}/24 dev br0",
        "address flush dev target0",
        "link show br0",
    )
    network.target.run("ping", "-c1", "-w20", network.host_address())
    with pytest.raises(RpcError, match="no command has passed the firewall"):
        target.rpc("nvmfx_move_flow", id=number, path="xdp")
    target.rpc("nvmfx_move_flow", id=number, path="auto")
    target.wait_lifted(queue, read)


def test_frames_for_another_link_address_are_not_taken(lab):
    """The bridge takes frames for its port's address, but they might as well be a guest's."""
    network = bridged(lab)
    (port,) = json.loads(network.target.run("ip", "-json", "link", "show", "target0").stdout)
    address = network.target_address()
    network.host.ip(f"neighbour replace {address} lladdr {port['address']} dev host0")
    load = Load(Target(lab, "xdp", "ram:8M", network=network))
    load.wait_for_all(path="socket", reason="its packets reach the bridge for another link address")
    network.host.ip(f"neighbour delete {address} dev host0")
    load.advance_lifted()
    load.finish()


def test_another_kind_of_device_is_named(lab):
    network = lab.network()
    network.target.ip(
        "address flush dev target0",
        "link add link target0 name mac0 up type macvlan",
        f"address add {network.target_address()}/24 dev mac0",
    )
    target = Target(lab, "socket", "ram:8M", network=network, flags=["--iface", "mac0"])
    target.io_queue(target.controller())
    flows = lab.run(network.target, "steerctl", "flows", "--rpc-socket", target.daemon.rpc_socket)
    assert "leaves by mac0, a macvlan device" in flows.stdout
    assert target.daemon.interface()["xdp_mode"] == "off"
    assert target.daemon.stderr.count("it is a macvlan device") == 1
    assert with_program(network.target) == set()
