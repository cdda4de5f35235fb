# SPDX-License-Identifier: BSD-3-Clause
"""Bonds, VLANs on them, and a bridge that filters VLANs, under fio verify from Linux's host."""

import json
import re

import bonds
import pytest
from bonds import ADDRESS, MEMBERS, VLAN_ADDRESS, VLAN_IPV6, Bond, advance_lifted
from fio_load import FioLoad
from upgrades import upgrade
from vm import PATIENCE

from lab import wait_until
from lab.soak import SOAKING, repeat
from lab.target import endpoint

NEW_RULES = "the rules of the firewall or of IPsec changed"
SNIFFER = """table netdev sniffer {
    set seen { type ifname . inet_service; flags dynamic; }
    chain ports {
        type filter hook ingress devices = { port0, port1 } priority 0
        tcp sport 4420 add @seen { iifname . tcp dport }
    }
}"""


def serve(rig, address, *interfaces, before_connecting=lambda: None):
    flags = [*(f"--iface={name}" for name in interfaces), f"--listen={endpoint(address)}"]
    target = rig.enter_context(bonds.start(rig.guest, rig.program, "--path=xdp", *flags))
    before_connecting()
    return target, FioLoad(target, rig.connect("--nr-io-queues=2", address=address).disk)


def await_members(target, **active):
    """Until exactly these NICs carry the program."""

    def roles():
        reports = target.status()["interfaces"]
        return {each["name"]: each["active"] for each in reports if each["xdp_mode"] != "off"}

    wait_until(lambda: roles() == active, f"the members {active}", PATIENCE)


def frames_received(bond, member):
    return bond.links()[member]["stats64"]["rx"]["packets"]


def check(rig, name):
    command = ["ip", "netns", "exec", "target", rig.program, "check", "--json", f"--iface={name}"]
    result = rig.guest.run(*command, check=False)
    findings = json.loads(result.stdout)["findings"]
    return result.returncode, {(each["subject"], each["item"]): each["detail"] for each in findings}


def senders(load):
    """For each flow, the members from which the switch gets its frames."""
    nft = ["ip", "netns", "exec", "switch", "nft"]
    load.guest.run(*nft, SNIFFER)
    load.advance()
    listing = load.guest.run(*nft, "list set netdev sniffer seen").stdout
    load.guest.run(*nft, "delete table netdev sniffer")
    seen = re.findall(r'"port(\d)" \. (\d+)', listing)
    return [
        {f"member{number}" for number, port in seen if flow["peer"].endswith(f":{port}")}
        for flow in load.flows.values()
    ]


@pytest.mark.soak
def test_active_backup(rig):
    bond = rig.enter_context(Bond(rig.guest, "active-backup"))
    bond.add_address()
    bond.ip("link set bond0 type bond active_slave member0")
    status, findings = check(rig, "bond0")
    assert (status, findings["bond0", "nics"]) == (0, "the program goes on member0, member1")
    assert ("member1", "xdp-mode") in findings

    target, load = serve(rig, ADDRESS, "member0")
    with load:
        await_members(target, member0=True, member1=False)
        assert bond.with_program() == set(MEMBERS)
        advance_lifted(load, "member0")

        # A switch that floods reaches the backup too, as one does just after a failover.
        bond.switch("link set switch0 type bridge ageing_time 0")
        before = frames_received(bond, "member1")
        wait_until(lambda: frames_received(bond, "member1") > before + 100, "copies", PATIENCE)
        advance_lifted(load, "member0")
        bond.switch("link set switch0 type bridge ageing_time 30000")
        counters = target.status()["counters"]
        assert counters["bpf_dropped_other_interface"] == counters["bpf_dropped_inactive_port"] == 0

        bond.set_cable("member0", "down")
        advance_lifted(load, "member1")
        await_members(target, member0=False, member1=True)

        # The NIC that was named goes too, and the bond keeps the fast path.
        bond.add("member2")
        await_members(target, member0=False, member1=True, member2=False)
        bond.ip("link delete member0", "link set member1 nomaster")
        advance_lifted(load, "member2")
        await_members(target, member2=True)
        wait_until(lambda: bond.with_program() == {"member2"}, "the detachment", PATIENCE)

        if SOAKING:
            bond.ip("link set member1 down", "link set member1 master bond0")
            await_members(target, member1=False, member2=True)
            bond.ip("link set member2 nomaster")
            advance_lifted(load, "member1")


@pytest.mark.soak
@pytest.mark.parametrize(
    ("policy", "address"),
    [
        ("layer3+4", VLAN_ADDRESS),
        repeat("layer3+4", VLAN_IPV6),
        repeat("layer2+3", VLAN_IPV6),
        repeat("layer2", VLAN_ADDRESS),
        repeat("vlan+srcmac", VLAN_ADDRESS),
    ],
)
def test_a_vlan_on_802_3ad(rig, policy, address):
    bond = rig.enter_context(Bond(rig.guest, "802.3ad", f"miimon 100 xmit_hash_policy {policy}"))
    bond.add_vlan()
    # LACP has to pass the program.
    target, load = serve(rig, address, "vlan7", before_connecting=bond.await_aggregation)
    with load:
        await_members(target, member0=True, member1=True)
        advance_lifted(load, *MEMBERS)
        lifted = senders(load)
        for number in load.flows:
            target.rpc("nvmfx_move_flow", id=number, path="socket")
        assert senders(load) == lifted
        for number in load.flows:
            target.rpc("nvmfx_move_flow", id=number, path="auto")
        advance_lifted(load, *MEMBERS)

        (failed,) = lifted[0]
        (survivor,) = set(MEMBERS) - {failed}
        bond.set_cable(failed, "down")
        advance_lifted(load, survivor)
        assert senders(load) == [{survivor}] * 2

        if SOAKING:
            bond.set_cable(failed, "up")
            await_members(target, member0=True, member1=True)
            advance_lifted(load, *MEMBERS)
    # The bond warns of a member that comes up before its partner.
    rig.close_and_forbid(r"nvme.*(error|fail|timeout|reconnect)|I/O error|WARNING:|BUG:")


@pytest.mark.repeat
@pytest.mark.parametrize("options", ["arp_validate all", "fail_over_mac active"])
def test_the_arp_monitor_finds_a_silent_failure(rig, options):
    monitor = f"arp_interval 1000 arp_ip_target 10.77.9.2 {options}"
    bond = rig.enter_context(Bond(rig.guest, "active-backup", monitor))
    bond.add_address()
    _, load = serve(rig, ADDRESS, "bond0")
    with load:
        advance_lifted(load, *MEMBERS)
        (active,) = senders(load)[0]
        bond.set_cable(active, "nomaster")
        advance_lifted(load, *set(MEMBERS) - {active})


@pytest.mark.repeat
def test_a_bridge_that_filters_vlans_on_a_bond(rig):
    """The bridge's own frames are untagged, and the port tags them."""
    bond = rig.enter_context(Bond(rig.guest, "active-backup"))
    rig.guest.run("modprobe", "ebtable_filter")
    rig.callback(rig.guest.run, "modprobe", "--remove", "ebtable_filter", check=False)
    bond.shell(f"""
        ip link add br0 up type bridge vlan_filtering 1 mcast_snooping 0
        ip link set bond0 master br0
        bridge vlan add dev bond0 vid 5-9
        bridge vlan add dev br0 vid 7 pvid untagged self
        ip address add {VLAN_ADDRESS}/24 dev br0
    """)
    bond.await_traffic(VLAN_ADDRESS)
    target, load = serve(rig, VLAN_ADDRESS, "bond0")
    with load:
        advance_lifted(load, *MEMBERS)
        bond.shell("bridge vlan delete dev bond0 vid 7")
        load.wait_for(lambda flow: flow["path"] == "socket", "the hand-back")
        bond.shell("bridge vlan add dev bond0 vid 7")
        advance_lifted(load, *MEMBERS)

        earlier = target.log.count(NEW_RULES)
        bond.shell("ebtables-legacy -A INPUT -p IPv4 --ip-proto udp -j DROP")
        rig.callback(bond.shell, "ebtables-legacy -F")
        wait_until(lambda: target.log.count(NEW_RULES) > earlier, "the new rule", PATIENCE)
        advance_lifted(load, *MEMBERS)


@pytest.mark.repeat
def test_a_vlan_on_a_bridge_whose_port_untags_it(rig):
    bond = rig.enter_context(Bond(rig.guest, "active-backup"))
    bond.shell(f"""
        ip link add br0 up type bridge vlan_filtering 1 mcast_snooping 0
        ip link set bond0 master br0
        bridge vlan add dev bond0 vid 9 pvid untagged
        bridge vlan add dev br0 vid 9 self
        ip link add link br0 name vlan9 up type vlan id 9
        ip address add {ADDRESS}/24 dev vlan9
    """)
    bond.await_traffic(ADDRESS)
    _, load = serve(rig, ADDRESS, "member0")
    with load:
        advance_lifted(load, *MEMBERS)


@pytest.mark.repeat
def test_members_past_the_limit_are_named(rig):
    bond = rig.enter_context(Bond(rig.guest, "active-backup"))
    for number in range(2, 9):
        bond.add(f"member{number}")
    bond.add_address()
    status, findings = check(rig, "bond0")
    assert (status, findings["member8", "nics"]) == (1, "--iface stands for more than 8 NICs")
    target = rig.enter_context(bonds.start(rig.guest, rig.program, "--iface=bond0"))
    assert "member8: its flows stay on sockets" in target.log
    bond.ip("link set member1 nomaster")
    wait_until(lambda: "member8" in bond.with_program(), "the vacant place to be used", PATIENCE)


def test_another_mode_is_named(rig):
    bond = rig.enter_context(Bond(rig.guest, "balance-xor"))
    bond.set_cable("member1", "down")
    bond.add_address()
    status, findings = check(rig, "bond0")
    assert status == 1 and "a bond in balance-xor mode" in findings["bond0", "xdp-mode"]
    flags = ["--iface=member0", "--iface=bond0", f"--listen={ADDRESS}"]
    target = rig.enter_context(bonds.start(rig.guest, rig.program, *flags))
    rig.connect("--nr-io-queues=1", address=ADDRESS)
    member, _ = target.status()["interfaces"]
    assert "a port of bond0, a bond in balance-xor mode" in member["reason"]
    (flow,) = (flow for flow in target.status()["flows"] if flow["qid"])
    assert "leaves by bond0, a bond in balance-xor mode" in flow["reason"]
    assert bond.with_program() == set()


def test_a_vlan_on_a_bond_is_upgraded_and_then_fails_over(rig):
    bond = rig.enter_context(Bond(rig.guest, "active-backup"))
    bond.add_vlan()
    bond.ip("link set bond0 type bond active_slave member0")
    bond.await_traffic(VLAN_ADDRESS)
    target, load = serve(rig, VLAN_ADDRESS, "vlan7")
    with load:
        advance_lifted(load, "member0")
        upgrade(rig)
        await_members(target, member0=True, member1=False)
        advance_lifted(load, "member0")
        bond.ip("link set bond0 type bond active_slave member1")
        await_members(target, member0=False, member1=True)
        advance_lifted(load, "member1")
