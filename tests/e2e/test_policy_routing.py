# SPDX-License-Identifier: BSD-3-Clause
"""Lifted flows take the routes that sockets take: by rules, ECMP, and two NICs in one subnet."""

import json

import pytest

from lab import NQN, PORT, wait_until
from lab.nvme.controller import Controller
from lab.steering import Load
from lab.two_nics import NICS, PREFIX, TwoNics, dial_with_tos, two_nic_network

both_families = pytest.mark.parametrize("family", [4, 6])

MARK_NEW_CONNECTIONS = f"""
    table inet marks {{
        chain incoming {{
            type filter hook prerouting priority 0
            tcp dport {PORT} meta mark set 7
        }}
    }}
"""


def answer_arp_only_for_own_addresses(network):
    network.target.sysctl("net.ipv4.conf.all.arp_ignore", 1)
    network.target.sysctl("net.ipv4.conf.all.arp_announce", 2)
    return network


@both_families
def test_each_selector_of_a_rule(lab, family):
    network = answer_arp_only_for_own_addresses(two_nic_network(lab))
    network.target.sysctl("net.ipv4.tcp_fwmark_accept", 1)
    network.target.run("nft", "-f", "-", input=MARK_NEW_CONNECTIONS)
    target = TwoNics(lab, family, network=network)
    controller = Controller(dial_with_tos(target, 0x10), NQN).connect().enable()
    target.ip(f"route add {PREFIX[family]} dev target1 table 100")
    # All of these stay, and none matches.
    misses = (f"from {target.second_address}", "sport 1", "fwmark 8", "tos 0x08", "uidrange 5-5")
    target.ip(*(f"rule add {selector} table 100" for selector in misses))
    assert target.nics_on_both_paths(controller) == ("target0", "target0")

    hits = (f"from {target.address}", f"ipproto tcp sport {PORT}", "dport 1024-65534")
    for selector in (*hits, "fwmark 7", "tos 0x10", "uidrange 0-0"):
        target.ip(f"rule add {selector} table 100")
        # Linux does not route an accepted IPv6 socket by its traffic class.
        nic = "target0" if (family, selector) == (6, "tos 0x10") else "target1"
        assert target.nics_on_both_paths(controller) == ("target0", nic), selector
        target.ip(f"rule delete {selector} table 100")


@pytest.mark.parametrize("family", [4, pytest.param(6, marks=pytest.mark.repeat)])
def test_a_rule_changes_under_load(lab, family):
    network = answer_arp_only_for_own_addresses(two_nic_network(lab))
    target = TwoNics(lab, family, network=network)
    target.ip(f"route add {PREFIX[family]} dev target1 table 100")
    load = Load(target, connections=1, depth=2, digests=True)
    load.wait_for_all(path="xdp")
    target.ip(f"rule add from {target.address} table 100")
    wait_until(lambda: target.daemon.counters()["hand_backs"], "the hand-back")
    load.advance_lifted()

    # Only what leaves by target1 gets through now.
    block = "add table netdev t; add chain netdev t c { type filter hook ingress device to-target "
    network.hop.run("nft", block + "priority 0; }; add rule netdev t c meta l4proto tcp drop")
    load.advance_lifted()
    load.finish()


@both_families
@pytest.mark.parametrize("same_link_addresses", [False, True], ids=["two-macs", "one-mac"])
def test_a_flow_that_the_firewall_reroutes_stays_on_its_socket(lab, family, same_link_addresses):
    """The VLANs of one NIC have the same link addresses, so only the device tells them apart."""
    network = answer_arp_only_for_own_addresses(two_nic_network(lab))
    if same_link_addresses:
        mac = "02:00:00:00:00:01"
        network.target.ip(*(f"link set {nic} address {mac}" for nic in NICS))
        network.hop.run(
            "bridge", "fdb", "replace", mac, "dev", "to-target", "master", "static", "sticky"
        )
        host = json.loads(network.host.run("ip", "-json", "link", "show", "host0").stdout)[0]
        network.target.ip(
            f"neighbour add {network.host_address(family)} lladdr {host['address']} dev target1"
        )
    chain = "add table inet m; add chain inet m c { type route hook output priority 0; }"
    network.target.run("nft", f"{chain}; add rule inet m c tcp sport {PORT} meta mark set 7")
    network.target.run(
        "ping", "-c1", "-w20", network.host_address(family)
    )  # the main route would do
    target = TwoNics(lab, family, network=network)
    target.ip(f"route add {PREFIX[family]} dev target1 table 100", "rule add fwmark 7 table 100")
    controller = target.controller()
    queue, volume = controller.io_queue(), controller.volume(1)
    wait_until(lambda: "a firewall's mark" in (target.flow(queue)["reason"] or ""), "the reason")
    assert target.nics_used(queue, volume) == ("target0", "target1")

    network.target.run("nft", "delete table inet m")
    target.wait_lifted(queue, volume.read(0, 512))
    assert target.nics_used(queue, volume) == ("target0", "target0")


@both_families
def test_ecmp_chooses_as_for_the_socket(lab, family):
    network = answer_arp_only_for_own_addresses(two_nic_network(lab))
    network.target.sysctl(f"net.ipv{family}.fib_multipath_hash_policy", 1)
    # Newer kernels prefer the next hop whose interface has the source address, so use a third.
    address = {4: "10.77.9.1", 6: "fd77:9::1"}[family]
    host = network.host_address(family)
    hops = " ".join(f"nexthop via {host} dev {nic} onlink" for nic in NICS)
    network.target.ip(f"address add {address} dev lo", f"route add {host} {hops}")
    network.host.ip(f"route add {address} via {network.target_address(family)}")
    target = TwoNics(lab, family, network=network)
    target.add_listener(NQN, address)
    controller = target.controller(address=address)
    used = []
    while len(used) < 6 or len(set(used)) < len(NICS):
        assert len(used) < 40
        used.append(target.nics_on_both_paths(controller)[1])


@both_families
@pytest.mark.parametrize("separation", ["none", "source rule", "bound listener"])
def test_two_nics_in_one_subnet(lab, family, separation):
    """Unless something separates them, Linux answers on both addresses by the first route."""
    network = answer_arp_only_for_own_addresses(two_nic_network(lab))
    target = TwoNics(lab, family, network=network, bound=separation == "bound listener")
    if separation == "source rule":
        target.ip(
            f"route add {PREFIX[family]} dev target1 table 100",
            f"rule add from {target.second_address} table 100",
        )
    first, second = target.controller(), target.controller(address=target.second_address)
    assert target.nics_on_both_paths(first) == ("target0", "target0")
    leaves_by = "target0" if separation == "none" else "target1"
    assert target.nics_on_both_paths(second) == ("target1", leaves_by)


def test_arp_flux(lab):
    """By default either NIC answers ARP for both addresses, so a host may change between them."""
    target = TwoNics(lab)
    network = target.network

    def host_learns(nic):
        mac = target.link_address(nic)
        network.host.ip(f"neighbour replace {target.address} lladdr {mac} dev host0")

    host_learns("target1")
    assert target.nics_on_both_paths(target.controller()) == ("target1", "target0")
    target.connections.close()
    wait_until(lambda: not target.daemon.io_flows(), "the queue to close")
    load = Load(target, connections=1, depth=2, digests=True)
    load.wait_for_all(path="xdp")
    host_learns("target0")
    wait_until(lambda: target.daemon.counters()["hand_backs"] > 1, "the hand-back")
    load.advance_lifted()
    load.finish()
