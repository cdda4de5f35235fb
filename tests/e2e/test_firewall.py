# SPDX-License-Identifier: BSD-3-Clause
"""The kernel's rules for packets count for a lifted flow as they do for a socket."""

import os
import re
import select
import socket

import pytest

from lab import PORT, wait_until
from lab.steering import Load, Steered
from lab.target import KIB, Target

NFT_CHAIN = "add table inet f; add chain inet f {0} {{ type filter hook {0} priority 0; }}"
STATEFUL = f"""
    table inet f {{
        chain input {{
            type filter hook input priority 0; policy drop;
            ct state invalid counter drop
            ct state established accept
            meta l4proto ipv6-icmp accept
            tcp dport {PORT} tcp flags syn accept
        }}
    }}
"""
ESP = "tmpl proto esp mode transport"

# What is there beforehand, the change that cuts the host off, and its undoing.
CHANGES = {
    "nft-input": (
        f"nft '{NFT_CHAIN.format('input')}'",
        f"nft add rule inet f input tcp dport {PORT} drop",
        "nft flush ruleset",
    ),
    "nft-output": (
        f"nft '{NFT_CHAIN.format('output')}'",
        f"nft add rule inet f output tcp sport {PORT} drop",
        "nft flush ruleset",
    ),
    "iptables-legacy": (
        "$IPTABLES -A INPUT -p udp -j ACCEPT",
        "$IPTABLES -P INPUT DROP",
        "$IPTABLES -P INPUT ACCEPT",
    ),
    "ipset": (
        "ipset create banned hash:ip family $FAMILY; "
        "$IPTABLES -A INPUT -m set --match-set banned src -j DROP",
        "ipset add banned $HOST",
        "ipset del banned $HOST",
    ),
    "tc": (
        "tc qdisc add dev target0 clsact",
        "tc filter add dev target0 ingress bpf da bytecode '1,6 0 0 2'",
        "tc filter del dev target0 ingress",
    ),
    "ipsec-in": (
        "",
        f"ip xfrm policy add src $HOST dst $TARGET dir in {ESP}",
        "ip xfrm policy flush",
    ),
    "ipsec-out": (
        "",
        f"ip xfrm policy add src $TARGET dst $HOST proto tcp sport {PORT} dir out {ESP}",
        "ip xfrm policy flush",
    ),
    "address": (
        "",
        "ip address delete $TARGET/$PREFIX dev target0; ip route add $HOST dev target0",
        "ip address add $TARGET/$PREFIX dev target0 $NODAD",
    ),
    "route": ("", "ip route add unreachable $HOST", "ip route delete unreachable $HOST"),
}

both_families = pytest.mark.parametrize("family", [4, 6])


def shell(network, family, script):
    words = {
        4: "IPTABLES=iptables-legacy FAMILY=inet PREFIX=24",
        6: "IPTABLES=ip6tables-legacy FAMILY=inet6 PREFIX=64 NODAD=nodad",
    }
    ends = f"HOST={network.host_address(family)} TARGET={network.target_address(family)}"
    return network.target.run(
        "env", *words[family].split(), *ends.split(), "sh", "-ec", script
    ).stdout


def retransmissions(queue):
    return queue.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 3)[2]


@both_families
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_cuts_a_lifted_flow_off_until_it_is_undone(lab, change, family):
    setup, cut, undo = CHANGES[change]
    network = lab.network()
    shell(network, family, setup)
    target = Target(lab, "xdp", "ram:1M", network=network, family=family)
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    data = os.urandom(4 * KIB)
    queue.run(volume.write(0, data))

    shell(network, family, cut)
    wait_until(
        lambda: re.search("cannot hand", target.daemon.stderr)
        or target.flow(queue)["path"] == "socket",
        "the flow to leave the fast path",
    )
    read = queue.submit(volume.read(0, len(data)))
    wait_until(lambda: retransmissions(queue) >= 2, "the host to go unanswered")
    assert not select.select([queue.socket], [], [], 0)[0]
    assert target.daemon.counters()["lifts"] == 1

    shell(network, family, undo)
    assert queue.finish(read) == data
    target.wait_lifted(queue, volume.read(0, 512))


@both_families
def test_a_stateful_firewall_accepts_a_flow_that_is_handed_back(lab, family):
    network = lab.network()
    network.target.run("nft", "-f", "-", input=STATEFUL)
    network.target.sysctl("net.netfilter.nf_conntrack_tcp_loose", 0)
    target = Steered(lab, network=network, family=family)
    load = Load(target, connections=1, size=128 * KIB)
    for rule in range(2):
        (flow,) = load.wait_for_all(path="xdp")
        # Far beyond the window that the kernel last saw.
        load.wait_for(lambda flows, flow=flow: flows[0]["commands"] > flow["commands"] + 500, "I/O")
        network.target.run("nft", f"add rule inet f input udp dport {rule + 1} accept")
        wait_until(lambda rule=rule: target.daemon.counters()["lifts"] == rule + 2, "the next lift")
    load.finish()
    assert "counter packets 0 " in network.target.run("nft", "list ruleset").stdout

    def seconds_left():
        listing = network.target.run("conntrack", "-L", f"-fipv{family}", "-ptcp").stdout
        return max(int(line.split()[2]) for line in listing.splitlines())

    wait_until(lambda: seconds_left() <= 120, "no entry to last for days")


def test_deleting_the_tracked_connection_cuts_it_off(lab):
    network = lab.network()
    network.target.run("nft", "-f", "-", input=STATEFUL)
    network.target.sysctl("net.netfilter.nf_conntrack_tcp_loose", 0)
    target = Target(lab, "xdp", "ram:1M", network=network)
    controller = target.controller()
    queue = target.io_queue(controller)
    network.target.run("conntrack", "-D", "-ptcp", "--sport", queue.local_port)
    wait_until(lambda: target.flow(queue)["path"] == "socket", "the hand-back")
    queue.submit(controller.volume(1).read(0, 512))
    wait_until(lambda: retransmissions(queue) >= 2, "the host to go unanswered")


def test_only_an_ipsec_policy_that_covers_a_flow_keeps_it_on_a_socket(lab):
    network = lab.network()
    optional = f"{ESP} level use"
    shell(
        network,
        4,
        f"""
        ip xfrm policy add src $TARGET dst 10.77.1.128/25 dir out {ESP}
        ip xfrm policy add src $HOST dst $TARGET proto udp dir in {ESP}
        ip xfrm policy add src $HOST dst $TARGET proto tcp dport 22 dir in {ESP}
        ip xfrm policy add src ::/0 dst ::/0 dir in {ESP}
        ip xfrm policy add src 0.0.0.0/0 dst 0.0.0.0/0 dir in priority 9
        """,
    )
    target = Target(lab, "xdp", "ram:1M", network=network)
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)

    # It lets clear text through while there is no key, so commands pass the kernel.
    shell(network, 4, f"ip xfrm policy add src 10.77.1.0/25 dst $TARGET dir in {optional}")
    wait_until(lambda: target.flow(queue)["reason"] == "an IPsec policy covers it", "the hand-back")
    queue.run(volume.read(0, 512))
    assert target.flow(controller.io_queue())["reason"] == "an IPsec policy covers it"


def test_traffic_through_rules_that_stand_is_no_change(lab):
    network = lab.network()
    shell(
        network,
        4,
        CHANGES["ipset"][0] + "; $IPTABLES -A INPUT -m conntrack --ctstate NEW -j ACCEPT",
    )
    network.target.sysctl("net.netfilter.nf_conntrack_icmp_timeout", 1)
    target = Target(lab, "xdp", "ram:1M", network=network)
    queue = target.io_queue(target.controller())
    network.host.run("ping", "-c3", "-i0.3", target.address)
    wait_until(lambda: not network.target.run("conntrack", "-L", "-picmp").stdout, "an expiry")
    assert target.flow(queue)["path"] == "xdp" and target.daemon.counters()["hand_backs"] == 0


@pytest.mark.parametrize("way", ["input", "output"])
def test_a_standing_rule_counts_when_a_flow_changes_to_another_iface(lab, way):
    network = lab.network()
    network.add_second_link()
    match = {"input": "iifname", "output": "oifname"}[way]
    rule = f"add rule inet f {way} {match} target1 meta l4proto tcp drop"
    network.target.run("nft", f"{NFT_CHAIN.format(way)}; {rule}")
    target = Target(lab, "xdp", "ram:1M", network=network, flags=["--iface", "target1"])
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    network.target.run("ping", "-c1", "-w20", "fe80::2%target1")  # a lift needs the neighbour
    if way == "input":
        network.host.ip(f"route add {target.address} via inet6 fe80::1 dev host1")
    else:
        network.target.ip(f"route add {network.host_address()} via inet6 fe80::2 dev target1")
        wait_until(
            lambda: "passed the firewall" in (target.flow(queue)["reason"] or ""),
            "an attempt to lift",
        )
    queue.submit(volume.read(0, 512))
    wait_until(lambda: retransmissions(queue) >= 3, "the host to go unanswered")
    assert not select.select([queue.socket], [], [], 0)[0]
    assert target.daemon.counters()["lifts"] == 1
