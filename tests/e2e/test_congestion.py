# SPDX-License-Identifier: BSD-3-Clause
"""ECN against Linux's TCP, across lifts and hand-backs; BBR; Accurate ECN; rto_min."""

import contextlib
import json
import os

import pytest

from lab import wait_until
from lab.requirements import require_kernel
from lab.steering import Load, Steered
from lab.target import Target

WINDOWS = 20
WAYS = {"to_target": "to-target", "to_host": "inner1"}


def set_route(network, metrics, family=4):
    """The target's route to the host, in a network with a router."""
    router = network.target_address(family)[:-1] + "254"
    network.target.ip(f"route replace {network.host_address(family)} via {router} {metrics}")


class Congestion:
    """Congests the router, and counts the ECN-capable packets that answer with CWR."""

    def __init__(self, network, family):
        self.hop = network.hop
        # Some kernels ignore nftables' change of IPv6's ECN field. A loss brings CWR too.
        ip, action = ("ip", "ip ecn set ce") if family == 4 else ("ip6", "drop")
        rules = ["table inet congestion {", *(f"counter {way} {{}}" for way in WAYS)]
        rules.append("chain forward { type filter hook forward priority 0")
        for way, device in WAYS.items():
            rules.append(
                f"oifname {device} {ip} ecn ect0 tcp flags & cwr == cwr counter name {way}"
            )
        rules.append(f"{ip} ecn ect0 numgen random mod 50 == 0 {action}")
        self.hop.run("nft", "-f", "-", input="\n".join([*rules, "}", "}", ""]))

    def reductions(self):
        listing = json.loads(self.hop.run("nft", "--json", "list", "counters").stdout)["nftables"]
        return {i["counter"]["name"]: i["counter"]["packets"] for i in listing if "counter" in i}

    def wait_for_reductions(self):
        before = self.reductions()
        wait_until(
            lambda: all(count > before[way] + WINDOWS for way, count in self.reductions().items()),
            "both ends to answer congestion",
        )


@pytest.mark.parametrize(("family", "control"), [(4, "cubic"), (6, "reno")])
def test_both_ends_answer_congestion_on_every_path(lab, family, control):
    network = lab.network(hop="route")
    network.host.sysctl("net.ipv4.tcp_ecn", 1)
    set_route(network, f"congctl {control}", family)
    congestion = Congestion(network, family)
    target = Steered(lab, network=network, family=family)
    load = Load(target, size=32768, depth=8, connections=1)
    (flow,) = load.wait_for_all(path="xdp")
    one, other = target.cores
    # The second hand-back finds its socket in another state than the first.
    for core, path in [(one, "xdp"), (other, "xdp"), (other, "socket"), (one, "xdp")] * 2:
        target.move(flow, core=core, path=path)
        congestion.wait_for_reductions()
        load.wait_for_all(core=core, path=path)
    load.finish()
    counters = target.daemon.counters()
    assert family == 6 or min(counters["tcp_ecn_reductions"], counters["tcp_ce_received"]) > WINDOWS


def test_a_flow_keeps_bbr_on_every_path(lab):
    network = lab.network(hop="route")
    set_route(network, "congctl bbr")
    target = Steered(lab, network=network)
    load = Load(target, size=131072, depth=8, connections=1)
    (flow,) = load.wait_for_all(path="xdp")
    network.drop(1)
    wait_until(lambda: target.daemon.counters()["tcp_retransmits"], "a loss to be repaired")
    for path in ("socket", "xdp", "socket"):
        target.move(flow, path=path)
        load.wait_for_all(path=path)
    port = flow["peer"].rsplit(":")[1]
    assert " bbr " in network.target.run("ss", "-Htni", f"dport = :{port}").stdout
    load.finish()


def test_a_lifted_flow_with_ecn_leaves_no_socket_behind(lab):
    network = lab.network()
    network.host.sysctl("net.ipv4.tcp_ecn", 1)
    target = Target(lab, "xdp", "ram:1M", network=network)
    controller = target.controller()

    def tcp_sockets():
        count = 0
        for descriptor in os.scandir(f"/proc/{target.daemon.pid}/fd"):
            with contextlib.suppress(OSError):  # it is no socket, or has just been closed
                count += os.getxattr(descriptor, "system.sockprotoname").startswith(b"TCP")
        return count

    def established():
        return len(network.target.run("ss", "-Htn").stdout.splitlines())

    before = tcp_sockets()
    queue = target.io_queue(controller)
    wait_until(lambda: established() == 1, "the frozen socket to be parked")
    assert tcp_sockets() == before + 1
    queue.close()
    wait_until(lambda: tcp_sockets() == before, "the parked socket to be closed")


def test_accurate_ecn_stays_on_its_socket(lab):
    require_kernel(7, 0, "Accurate ECN")
    network = lab.network()
    network.host.sysctl("net.ipv4.tcp_ecn", 3)
    target = Target(lab, "xdp", "ram:1M", network=network)
    controller = target.controller()
    target.io_queue(controller)  # by default, the target's kernel agrees only to classic ECN
    network.target.sysctl("net.ipv4.tcp_ecn", 3)
    flow = target.flow(controller.io_queue())
    assert flow["path"] == "socket" and "Accurate ECN" in flow["reason"]


def test_a_low_rto_min_brings_more_timeouts_before_the_hand_back(lab):
    network = lab.network(hop="route")
    set_route(network, "rto_min 1ms")
    target = Target(lab, "xdp", "ram:1M", network=network)
    controller = target.controller()
    read = controller.volume(1).read(0, 4096)

    def timeouts_until_the_hand_back():
        queue = target.io_queue(controller)
        for _ in range(100):  # a slow handshake must not decide the timeout
            queue.run(read)
        network.drop(100, directions=["to_host"])
        before, request = target.daemon.counters()["tcp_timeouts"], queue.submit(read)
        wait_until(lambda: target.flow(queue)["path"] == "socket", "the hand-back")
        count = target.daemon.counters()["tcp_timeouts"] - before
        network.heal()
        queue.finish(request)
        return count

    # A try is in vain if the machine pauses the worker during the last round trips.
    wait_until(lambda: timeouts_until_the_hand_back() > 3, "more than three timeouts")
