# SPDX-License-Identifier: BSD-3-Clause
"""Linux's host with DCTCP, under fio verify, behind a router that marks, delays and drops."""

import contextlib
import json

import pytest
from fabric import Fabric, FabricTarget
from fio_load import FioLoad
from vm import PATIENCE
from vm.target import RPC_SOCKET

from lab import wait_until

WAYS = ("to-host", "to-target")
WINDOWS = 40  # in each reading
MOST_FRAMES_IN_A_MARKED_WINDOW = 6


@pytest.fixture
def fabric(guest):
    made = Fabric(guest)
    with made.present():
        yield made


def start(rig):
    target = FabricTarget(rig.guest, rig.program, "--cores=0,1", "--ns=ram:16M")
    rig.enter_context(contextlib.closing(target))
    return target, rig.connect("--nr-io-queues=2", address=target.IPV4).disk


class Wire:
    """Counts full frames, and those with CWR, which a sender sets once for each reduced window."""

    def __init__(self, fabric):
        self.fabric = fabric
        rules = [
            "add table ip wire",
            "add chain ip wire marks { type filter hook forward priority 1; }",
        ]
        rules.append("add chain ip wire count { type filter hook forward priority 0; }")
        for way in WAYS:
            for kind, match in (("full", "ip length > 1400"), ("cwr", "tcp flags & cwr == cwr")):
                rules.append(f"add counter ip wire {way}-{kind}")
                rules.append(
                    f"add rule ip wire count oifname {way} {match} counter name {way}-{kind}"
                )
        fabric.run("nft", "; ".join(rules))

    def mark_everything(self):
        self.fabric.run("nft", "add rule ip wire marks ip ecn ect0 ip ecn set ce")

    def counts(self):
        listing = json.loads(self.fabric.run("nft", "--json", "list", "counters"))["nftables"]
        return {i["counter"]["name"]: i["counter"]["packets"] for i in listing if "counter" in i}

    def frames_in_a_window(self):
        """The larger mean of the two directions."""
        before = self.counts()

        def growth():
            grown = {name: count - before[name] for name, count in self.counts().items()}
            return all(count >= WINDOWS for count in grown.values()) and grown

        grown = wait_until(growth, "both senders to reduce their windows", PATIENCE)
        return max(grown[f"{way}-full"] / grown[f"{way}-cwr"] for way in WAYS)

    def wait_slowed(self):
        wait_until(
            lambda: self.frames_in_a_window() <= MOST_FRAMES_IN_A_MARKED_WINDOW,
            "small windows in both directions",
            PATIENCE,
        )


def test_marks_slow_dctcp_down_through_moves_and_hand_backs(fabric, rig, guest):
    fabric.use("dctcp")
    wire = Wire(fabric)
    target, disk = start(rig)
    with FioLoad(target, disk) as load:
        load.advance_on("xdp")
        assert target.status()["counters"]["tcp_ecn_reductions"] == 0
        wire.mark_everything()
        for core, path in ((0, "xdp"), (1, "xdp"), (1, "socket"), (0, "xdp")):
            for number in load.flows:
                target.rpc("nvmfx_move_flow", id=number, core=core, path=path)
            wire.wait_slowed()
            load.wait_for(lambda flow, path=path: flow["path"] == path, f"the {path} path")
            if path == "socket":
                sockets = guest.run("ip", "netns", "exec", "target", "ss", "-Htin").stdout
                assert sockets.count(" dctcp:(ce_state") == 3, sockets
        counters = target.status()["counters"]
        assert min(counters["tcp_ecn_reductions"], counters["tcp_ce_received"]) >= WINDOWS

        fabric.run("nft", "flush chain ip wire marks")
        for way in WAYS:
            fabric.shape(way, "netem delay 1ms loss 1% reorder 2%")
        resent = counters["tcp_retransmits"]
        wait_until(
            lambda: target.status()["counters"]["tcp_retransmits"] > resent + 10, "losses", PATIENCE
        )
        for way in WAYS:
            fabric.shape(way)
        load.advance_on("xdp")


def test_another_congestion_control_is_named(fabric, rig, guest):
    guest.run("modprobe", "tcp_vegas")
    fabric.use("vegas")
    start(rig)
    listing = guest.run(rig.program.with_name("steerctl"), "--rpc-socket", RPC_SOCKET, "flows")
    assert listing.stdout.count("its congestion control is vegas") == 2, listing.stdout
    assert " xdp " not in listing.stdout
