# SPDX-License-Identifier: BSD-3-Clause
"""Loss, reordering and partitions, and the writes that a host leaves behind in one."""

import contextlib
import os
import select
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from test_data_path import load_until_both_ways_lost, lossy_load

from lab import NQN, wait_until
from lab.faulty_file import FaultyFile
from lab.nvme import commands
from lab.nvme.commands import Feature
from lab.nvme.compare_copy import SWAPPED, fused, outcome
from lab.nvme.controller import CC_ENABLED, CSTS_READY
from lab.relay import Relay
from lab.rpc import RpcError
from lab.soak import sized
from lab.target import KIB, Target, cores

HOST = "nqn.2014-08.org.example:host"
BLOCK = 4 * KIB
ADMIN_QUEUE_SIZE = 32
OLD, NEW = b"old!" * KIB, b"new!" * KIB
SHUTTING_DOWN, SHUT_DOWN = 1 << 2, 2 << 2
# Long enough for a write that is not held to land, and for the daemon to spare a busy controller.
SETTLING_SECONDS = 0.4


@pytest.fixture
def network(lab):
    return lab.network(hop="bridge")


class Path:
    """A controller of HOST's with one I/O queue."""

    def __init__(self, target):
        self.controller = target.controller(host_nqn=HOST)
        self.admin, self.io = self.controller.admin, target.io_queue(self.controller)
        self.volume = self.controller.volume(1)

    def write(self, data):
        return self.io.submit(self.volume.write(0, data))

    def read(self):
        return self.io.run(self.volume.read(0, BLOCK))

    def keep_alive_within(self, milliseconds):
        self.admin.run(commands.set_features(Feature.KEEP_ALIVE_TIMER, milliseconds))

    def is_answered_soon(self):
        return bool(select.select([self.io.socket], [], [], SETTLING_SECONDS)[0])


@pytest.mark.soak
def test_five_percent_loss(lab, path, network):
    target = Target(lab, path, "ram:16M", network=network)
    for _ in range(sized(ci=1, soak=20)):
        network.drop(5)
        load_until_both_ways_lost(target, digests=True)


@pytest.mark.soak
def test_reordering(lab, path, network):
    relay = Relay(lab, network, reorder_percent=10)
    target = Target(lab, path, "ram:16M", network=network)
    load = {"depth": 8, "seconds": sized(ci=0.2, soak=10)}
    while min(relay.overtaken.values()) < 100:
        for size in (4 * KIB, 64 * KIB):
            assert lossy_load(target, load, size=size, digests=True)
    assert path == "socket" or target.daemon.counters()["tcp_out_of_order"] > 0


def test_a_partition_shorter_than_keep_alive_loses_nothing(lab, path, network):
    disk = FaultyFile(lab)
    target = Target(lab, path, disk.path, network=network)
    host = Path(target)
    host.keep_alive_within(20_000)
    large = os.urandom(64 * KIB)
    with disk.holding_a_write():
        answered_in_vain = host.io.submit(host.volume.write(0, NEW, fua=True))
        disk.await_write()
        network.drop(100)
    sent_in_vain = host.io.submit(host.volume.write(BLOCK, large))
    keep_alive = host.admin.submit(commands.keep_alive())
    wait_until(
        lambda: all(way["packets"] >= 3 for way in network.dropped().values()),
        "both ends to retransmit",
    )
    network.heal()
    host.admin.finish(keep_alive)
    host.io.finish(answered_in_vain)
    host.io.finish(sent_in_vain)
    assert host.io.run(host.volume.read(0, BLOCK + len(large))) == NEW + large


def test_a_partition_longer_than_keep_alive_ends_the_controller(lab, path, network):
    target = Target(lab, path, "ram:1M", network=network)
    old = Path(target)
    old.io.finish(old.write(NEW))
    network.cut(old.io)
    old.write(OLD)
    old.keep_alive_within(200)
    network.cut(old.admin, old.io)
    wait_until(lambda: not target.rpc("nvmf_subsystem_get_controllers", nqn=NQN), "its end")
    network.heal()
    old.io.expect_closed()
    assert Path(target).read() == NEW


@pytest.mark.soak
def test_a_verified_load_reconnects_after_a_long_partition(lab, path, network):
    target = Target(lab, path, lab.file(1024 * KIB), network=network)
    patience = ["-k", 1000, "--timeout", 1, "--reconnect", 600, "--reconnect-delay", 0.05]
    perf = lab.start_perf(network.host, target.address, *patience, seconds=600, depth=8)

    def await_io():
        wait_until(lambda: any(f["commands"] > 100 for f in target.daemon.io_flows()), "I/O")

    for _ in range(sized(ci=1, soak=20)):
        await_io()
        network.drop(100)
        wait_until(lambda: not target.daemon.io_flows(), "Keep Alive to run out")
        network.heal()
    await_io()
    perf.interrupt()
    assert perf.result()["verified_blocks"] > 0


@pytest.mark.parametrize(
    ("cc", "busy", "done"),
    [
        (CC_ENABLED & ~1, CSTS_READY, 0),
        (CC_ENABLED | 1 << 14, CSTS_READY | SHUTTING_DOWN, CSTS_READY | SHUT_DOWN),
    ],
    ids=["reset", "shutdown"],
)
def test_done_is_reported_only_when_io_has_ended(lab, path, cc, busy, done):
    disk = FaultyFile(lab)
    host = Path(Target(lab, path, disk.path))
    with disk.holding_a_write():
        host.io.submit(host.volume.write(0, OLD, fua=True))
        disk.await_write()
        host.controller.set_cc(cc)
        host.io.expect_closed()
        time.sleep(SETTLING_SECONDS / 2)
        assert host.controller.csts() == busy
    wait_until(lambda: host.controller.csts() == done, "CSTS to say so")
    assert disk.durable[:BLOCK] == OLD


def start_with_only(lab, path, network, disk):
    target = Target(lab, path, "ram:1M", network=network, workers=2)
    target.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=1)
    disk.export(target, nsid=1)
    return target


@pytest.mark.parametrize("target_knows", [False, True], ids=["believed-alive", "timed-out"])
def test_a_slow_write_from_before_a_partition_lands_first(lab, path, network, target_knows):
    disk = FaultyFile(lab)
    target = start_with_only(lab, path, network, disk)
    old = Path(target)
    with disk.holding_a_write():
        old.write(OLD)
        disk.await_write()
        if target_knows:
            old.keep_alive_within(100)
        network.cut(old.admin, old.io)
        if target_knows:
            wait_until(lambda: "has been silent" in target.daemon.log, "Keep Alive to run out")
        new = Path(target)
        write = new.write(NEW)
        was_answered = new.is_answered_soon()
        stranger = target.io_queue(target.controller())
        stranger.run(new.volume.write(BLOCK, NEW))
    new.io.finish(write)
    assert disk.contents[:BLOCK] == NEW and not was_answered


def test_a_queue_changes_cores_while_its_write_is_held(lab, path, network):
    disk = FaultyFile(lab)
    target = start_with_only(lab, path, network, disk)
    old = Path(target)
    with disk.holding_a_write():
        old.write(OLD)
        disk.await_write()
        network.cut(old.admin, old.io)
        new = Path(target)
        before = target.flow(new.io)
        write = new.write(NEW)
        wait_until(lambda: target.flow(new.io)["commands"] > before["commands"], "the write")
        (core,) = set(map(int, cores(2).split(","))) - {before["core"]}
        target.rpc("nvmfx_move_flow", id=before["id"], core=core)
        assert target.flow(new.io)["core"] == core
        was_answered = new.is_answered_soon()
    new.io.finish(write)
    assert disk.contents[:BLOCK] == NEW and not was_answered


def test_a_move_waits_for_a_range_lock_until_the_pair_is_held(lab, clock, path, network):
    disk = FaultyFile(lab)
    with clock.installed():
        target = start_with_only(lab, path, network, disk)
    old, stranger = Path(target), target.io_queue(target.controller())
    flow = target.flow(old.io)
    (core,) = set(map(int, cores(2).split(","))) - {flow["core"]}

    def move():
        target.rpc("nvmfx_move_flow", id=flow["id"], core=core)

    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as slow_write:
        slow_write.enter_context(disk.holding_a_write())
        stranger.submit(old.volume.write(0, OLD))
        disk.await_write()
        halves = [old.io.submit(half, in_capsule=True) for half in fused(old.volume, 0, OLD, NEW)]
        # The read is answered only once the pair before it has asked for its lock.
        old.read()
        with pytest.raises(RpcError, match="waiting for the blocks of a fused Compare and Write"):
            move()
        # This write is answered only once the older controller is held.
        Path(target).io.run(old.volume.write(BLOCK, NEW))
        with clock.stopped():  # so that neither the move nor the hold runs out
            moved = pool.submit(move)
            assert not old.is_answered_soon()
            slow_write.close()
            moved.result()
    assert target.flow(old.io)["core"] == core and disk.contents[:BLOCK] == OLD
    old.admin.run(commands.keep_alive())
    assert outcome(old.io, *halves) == SWAPPED


def test_a_slow_write_lands_before_its_retry_on_a_known_path(lab, clock, path, network):
    def let_pass(seconds):
        """A second call is answered only after the timers that were due at the first have run."""
        clock.advance(seconds)
        for _ in range(2):
            target.daemon.status()

    disk = FaultyFile(lab)
    with clock.installed():
        target = start_with_only(lab, path, network, disk)
    other, lost = Path(target), Path(target)
    # The older controller shows that its host still has it, or that would be why its write waits.
    for _ in range(2 * ADMIN_QUEUE_SIZE):
        other.admin.run(commands.keep_alive())
    let_pass(0.2)
    with disk.holding_a_write():
        lost.write(OLD)
        disk.await_write()
        with clock.stopped():
            lost.keep_alive_within(1000)
            let_pass(0.2)
            lost.read()  # well within its first interval, so Keep Alive runs for a second one
            network.cut(lost.admin, lost.io)
            let_pass(0.2)
            let_pass(1)
        write = other.write(NEW)
        was_answered = other.is_answered_soon()
    other.io.finish(write)
    assert disk.contents[:BLOCK] == NEW and not was_answered


def commands_received(target):
    """On both paths, since a flow that is cut off may be handed back."""
    counters = target.daemon.counters()
    return counters["xdp_commands"] + counters["socket_commands"]


def test_a_write_in_a_closed_socket_never_lands(lab, path, network):
    target = Target(lab, path, "ram:1M", network=network)
    old = Path(target)
    network.cut(old.admin, old.io)
    old.write(OLD)
    old.io.close()  # its kernel goes on trying to deliver
    new = Path(target)
    new.io.finish(new.write(NEW))
    commands_before = commands_received(target)
    network.cut(old.admin)
    wait_until(lambda: not target.flow(old.io), "the old queue to end")
    assert commands_received(target) == commands_before + 1
    assert new.read() == NEW


def test_a_write_that_the_network_has_delayed_never_lands(lab, path, network):
    relay = Relay(lab, network)
    target = Target(lab, path, "ram:1M", network=network)
    old = Path(target)
    with relay.delaying(old.io.local_port):
        old.write(OLD[:512])
        wait_until(lambda: any(OLD[:512] in frame for _, frame in relay.delayed), "the write")
        old.io.abort()  # as Linux's host does
        new = Path(target)
        new.io.finish(new.write(NEW))
        commands_before = commands_received(target)
    wait_until(lambda: not target.flow(old.io), "the old queue to end")
    assert commands_received(target) == commands_before + 1
    assert new.read() == NEW


def test_second_paths_and_processes_with_one_identity_carry_on(lab, path):
    target = Target(lab, path, *["ram:4M"] * 4, workers=2)
    idle = Path(target)
    loads = [
        lab.start_perf(target.network.host, target.address, nsid=f"{nsid} hostnqn:{HOST}", depth=4)
        for nsid in (2, 3, 4)
    ]
    for load in loads:
        assert load.result()["verified_blocks"] > 0
    idle.io.finish(idle.write(NEW))
    assert idle.read() == NEW
