# SPDX-License-Identifier: BSD-3-Clause
"""Topologies: a host's and a target's namespace, joined directly or through a hop.

direct  host0 -- target0
hop     host0 -- [to-host =bridge= inner0 -- inner1 =bridge or route= to-target] -- target0

Loss happens at the hop, since a drop in the sender's namespace is reported to its TCP and leaves
no hole. Both ends keep their default offloads, so up to 64 KiB reaches the hop as one packet. The
inner pair, with offloads off, cuts that into frames with finished checksums, as a wire would, and
the drops come after it. With `single_frames=False` a drop takes a whole packet: a burst of loss.
"""

import copy
import json

from .requirements import require_kernel
from .waiting import wait_until

# The inner interface on which each direction arrives.
DIRECTIONS = {"to_target": "inner1", "to_host": "inner0"}

# A retransmission timeout lasts at least 200 ms.
PORTS = "tcp sport . tcp dport"
RECENT_SENDERS = f"set recent {{ typeof {PORTS}; flags dynamic, timeout; timeout 100ms; }}"
SPARE_AFTER_SILENCE = (
    f"{PORTS} != @recent update @recent {{ {PORTS} }} accept",
    f"update @recent {{ {PORTS} }}",
)


def _pair(name, peer, peer_namespace, mtu, queues):
    shape = f"mtu {mtu} numrxqueues {queues} numtxqueues {queues}"
    return f"link add {name} {shape} type veth peer name {peer} {shape} netns {peer_namespace.name}"


def _bridge(name, *ports):
    return [
        f"link add {name} up type bridge mcast_snooping 0",
        *(f"link set {port} master {name}" for port in ports),
    ]


def _ipv4(subnet, station):
    return f"10.77.{subnet}.{station}"


def _ipv6(subnet, station):
    return f"fd77:{subnet}::{station}"


def _addresses(interface, subnet, station):
    return [
        f"address add {_ipv4(subnet, station)}/24 dev {interface}",
        f"address add {_ipv6(subnet, station)}/64 dev {interface} nodad",
    ]


class Network:
    """`host`, `target` and `hop` are namespaces. `hop` is None, "bridge" or "route"."""

    host_interface = "host0"
    target_interface = "target0"

    def __init__(self, make_namespace, *, mtu=1500, queues=1, hop=None, single_frames=True):
        assert hop in (None, "bridge", "route")
        if mtu > 1500:
            require_kernel(6, 6, f"AF_XDP at MTU {mtu}")
        self.mtu = mtu
        self.host = make_namespace("host")
        self.target = make_namespace("target")
        self.hop = make_namespace("hop") if hop else None
        self._host_subnet = 2 if hop == "route" else 1
        for namespace in filter(None, (self.host, self.target, self.hop)):
            # Neighbour discovery would wait a second or two for the link-local addresses.
            namespace.sysctl("net.ipv6.conf.default.accept_dad", 0)

        if hop:
            self._build_hop(hop, queues, single_frames)
        else:
            self.host.ip(_pair("host0", "target0", self.target, mtu, queues))
        self.host.ip(*_addresses("host0", self._host_subnet, 2), "link set host0 up")
        self.target.ip(*_addresses("target0", 1, 1), "link set target0 up")
        if hop == "route":
            for namespace, subnet in ((self.host, 2), (self.target, 1)):
                namespace.ip(*(f"route add default via {ip(subnet, 254)}" for ip in (_ipv4, _ipv6)))
        self._settle()

    def _build_hop(self, kind, queues, single_frames):
        commands = [
            _pair("to-host", "host0", self.host, self.mtu, queues),
            _pair("to-target", "target0", self.target, self.mtu, queues),
            _pair("inner0", "inner1", self.hop, self.mtu, 1),
            *_bridge("bridge0", "to-host", "inner0"),
        ]
        if kind == "bridge":
            commands += _bridge("bridge1", "inner1", "to-target")
        else:
            commands += _addresses("inner1", 2, 254) + _addresses("to-target", 1, 254)
            self.hop.sysctl("net.ipv4.ip_forward", 1)
            self.hop.sysctl("net.ipv6.conf.all.forwarding", 1)
            # The bridge must not answer ARP for the router's address, which would skip the pair.
            self.hop.sysctl("net.ipv4.conf.all.arp_ignore", 1)
        commands += [f"link set {name} up" for name in ("to-host", "to-target", "inner0", "inner1")]
        self.hop.ip(*commands)
        if single_frames:
            for name in DIRECTIONS.values():
                self.hop.run("ethtool", "-K", name, "tx", "off", "tso", "off", "gso", "off")

    def _settle(self):
        # Asking for a link by name makes the kernel act on its carrier now, not within a second.
        self.host.ip("link show host0")
        self.target.ip("link show target0")
        if self.hop:
            self.hop.ip(*(f"link show {n}" for n in ("to-host", "to-target", "inner0", "inner1")))

    def add_second_link(self):
        """host1 with fe80::2, to target1 with fe80::1. No route uses it."""
        self.host.sysctl("net.ipv4.conf.all.rp_filter", 0)
        self.target.sysctl("net.ipv4.conf.all.rp_filter", 0)
        self.host.ip(f"link add host1 up type veth peer name target1 netns {self.target.name}")
        self.host.sysctl("net.ipv4.conf.host1.rp_filter", 0)
        self.target.sysctl("net.ipv4.conf.target0.rp_filter", 0)
        self.host.ip("address add fe80::2/64 dev host1 nodad")
        self.target.sysctl("net.ipv4.conf.target1.rp_filter", 0)
        self.target.ip("address add fe80::1/64 dev target1 nodad")
        self.target.ip("link set target1 up", "link show target1")
        self.host.ip("link show host1")

    def add_target(self, namespace, address):
        """Plugs a second target into the first one's bridge, and returns its view of this."""
        self.hop.ip(
            _pair("to-other", self.target_interface, namespace, self.mtu, 1),
            "link set to-other up master bridge1",
        )
        namespace.ip(f"address add {address}/24 dev target0", "link set target0 up")
        namespace.ip("link show target0")
        self.hop.ip("link show to-other")
        view = copy.copy(self)
        view.target = namespace
        return view

    def isolate_targets(self, are_isolated):
        """Isolated targets reach the host, but not each other."""
        setting = f"type bridge_slave isolated {'on' if are_isolated else 'off'}"
        self.hop.ip(*(f"link set {port} {setting}" for port in ("to-target", "to-other")))

    def target_address(self, family=4):
        return {4: _ipv4, 6: _ipv6}[family](1, 1)

    def host_address(self, family=4):
        return {4: _ipv4, 6: _ipv6}[family](self._host_subnet, 2)

    def drop(self, percent, directions=tuple(DIRECTIONS), spare_retries=False):
        """From now on drop this share of TCP packets each way, at random. Resets the counters.

        By bad luck, three timeouts in a row hand a flow back. `spare_retries` prevents that: a
        packet that ends a silence, as a retransmission after a timeout does, always gets through.
        """
        chance = f"numgen random mod 10000 < {round(percent * 100)}" if percent < 100 else ""
        self._drop_matching(dict.fromkeys(directions, chance), spare_retries)

    def cut(self, *queues):
        """From now on drop all packets of these connections and no others. Resets the counters."""
        ports = ", ".join(str(queue.local_port) for queue in queues)
        fields = {"to_target": "sport", "to_host": "dport"}
        self._drop_matching({way: f"tcp {field} {{ {ports} }}" for way, field in fields.items()})

    def heal(self):
        self._drop_matching({})

    def _drop_matching(self, conditions, spare_retries=False):
        rules = ["flush ruleset", "table netdev loss {"]
        if spare_retries:
            rules.append(RECENT_SENDERS)
        for direction, condition in conditions.items():
            device = DIRECTIONS[direction]
            rules += [
                f"counter {direction} {{}}",
                f"chain {direction} {{",
                f"type filter hook ingress device {device} priority 0",
                *(SPARE_AFTER_SILENCE if spare_retries else ()),
                f"meta l4proto tcp {condition} counter name {direction} drop",
                "}",
            ]
        self.hop.run("nft", "-f", "-", input="\n".join([*rules, "}", ""]))

    def dropped(self):
        """{"to_target": {"packets": N, "bytes": N}, "to_host": ...} since `drop`."""
        listing = json.loads(self.hop.run("nft", "--json", "list", "counters").stdout)
        counters = (item["counter"] for item in listing["nftables"] if "counter" in item)
        return {each["name"]: {key: each[key] for key in ("packets", "bytes")} for each in counters}

    def wait_detached(self):
        """The kernel may release a killed daemon's program only after the process has gone."""
        wait_until(lambda: not self.xdp_attached(), "the kernel to detach the program")

    def xdp_attached(self):
        listing = self.target.run("ip", "-json", "link", "show", self.target_interface).stdout
        return "xdp" in json.loads(listing)[0]
