# SPDX-License-Identifier: BSD-3-Clause
"""MSG_ZEROCOPY: the kernel sends from the daemon's buffers, which must not be used again early."""

import os
import select
import socket
from pathlib import Path

import pytest

from lab import wait_until
from lab.buffers import bytes_in_use
from lab.secured import secured_controller
from lab.shim import build_shim, preloaded
from lab.steering import Steered
from lab.target import KIB, MIB, Target

LENGTH = 128 * KIB
OTHER_TENANT = b"\xa5" * LENGTH


@pytest.fixture(scope="module")
def library(module_lab):
    return build_shim(module_lab, Path(__file__).with_name("zero_copy_route.c"))


def slow_network(lab):
    """What a host does not read stays in the target's socket."""
    network = lab.network()
    network.host.sysctl("net.ipv4.tcp_rmem", "4096 16384 16384")
    network.target.sysctl("net.ipv4.tcp_wmem", "4096 4194304 4194304")
    return network


def plain_target(lab, network):
    return Target(lab, "socket", "ram:16M", "null:1G", network=network)


class Bed:
    def __init__(self, target):
        self.target = target
        self.controller = target.controller()
        self.volume = self.controller.volume(1)
        self.unused = bytes_in_use(target)
        self.data = [os.urandom(LENGTH) for _ in range(8)]
        self.other = self.controller.io_queue()
        self.core = target.flow(self.other)["core"]
        for index, each in enumerate(self.data):
            self.other.run(self.volume.write(index * LENGTH, each))

    def sends(self):
        return self.target.daemon.counters()["socket_zero_copy_sends"]

    def wait_released(self):
        wait_until(lambda: bytes_in_use(self.target) == self.unused, "all buffers to be free")

    def proven_queue(self, **negotiation):
        """A queue on a socket that has had its first report."""
        queue = self.controller.io_queue(**negotiation)
        self.target.rpc(
            "nvmfx_move_flow", id=self.target.flow(queue)["id"], core=self.core, path="socket"
        )
        assert queue.run(self.volume.read(0, LENGTH)) == self.data[0]
        self.wait_released()
        return queue

    def stall(self, queue):
        """Asks for much, and takes none of it."""
        before = self.target.flow(queue)["commands"]
        reads = [queue.prepare(self.volume.read(n * LENGTH, LENGTH)) for n in range(8)]
        queue.send(b"".join(read.capsule for read in reads))
        wait_until(lambda: self.target.flow(queue)["commands"] == before + 8, "the reads")
        return reads

    def overwrite_free_buffers(self):
        writes = [self.other.submit(self.volume.write(8 * MIB, OTHER_TENANT)) for _ in range(16)]
        for write in writes:
            self.other.finish(write)


@pytest.fixture
def start(lab, library, monkeypatch):
    def start_bed(make=plain_target, network=None, **triggers):
        for name, path in triggers.items():
            monkeypatch.setenv(name, str(path))
        network = network or slow_network(lab)
        with preloaded(library):
            target = make(lab, network=network)
        return Bed(target)

    return start_bed


def test_it_is_not_tried_on_a_veth(lab):
    bed = Bed(Target(lab, "socket", "ram:16M"))
    bed.proven_queue()
    assert bed.sends() == 0


def test_mtu_probing_ends_it_for_good(start):
    bed = start()
    queue, sysctl = bed.proven_queue(), bed.target.network.target.sysctl
    assert bed.sends() > 0
    sysctl("net.ipv4.tcp_mtu_probing", 1)

    def is_copied():
        before = bed.sends()
        assert queue.run(bed.volume.read(0, LENGTH)) == bed.data[0]
        bed.wait_released()  # a send is counted only after the host may have had it
        return bed.sends() == before

    wait_until(is_copied, "the daemon to notice")
    sysctl("net.ipv4.tcp_mtu_probing", 0)
    before = bed.sends()
    bed.proven_queue()
    assert bed.sends() == before


def test_it_ends_once_the_kernel_reports_a_copy(start):
    bed = start(COPIES=1)
    for _ in range(4):
        bed.other.run(bed.volume.read(0, 16 * KIB))
    assert bed.sends() == 0
    queue = bed.proven_queue()
    for _ in range(4):
        assert queue.run(bed.volume.read(0, LENGTH)) == bed.data[0]
    assert bed.sends() == 1


@pytest.mark.parametrize("meanwhile", ["nothing", "move", "lift", "lift and back", "half-close"])
def test_unsent_answers_keep_their_bytes(lab, start, meanwhile):
    bed = start(Steered)
    target, queue = bed.target, bed.proven_queue(hdgst=True, ddgst=True)
    reads = bed.stall(queue)
    wait_until(lambda: bed.sends() > 1, "a second send without a copy")
    bed.overwrite_free_buffers()
    if meanwhile == "move":
        target.move(target.flow(queue), core=target.other_core(bed.core))
    elif meanwhile == "half-close":
        queue.socket.shutdown(socket.SHUT_WR)
        wait_until(lambda: not target.flow(queue), "the connection's end")
    elif meanwhile != "nothing":
        target.move(target.flow(queue), path="xdp")
    if meanwhile == "lift and back":
        target.move(target.flow(queue), path="socket")
    bed.overwrite_free_buffers()
    assert [queue.finish(read) for read in reads] == bed.data
    bed.wait_released()


def test_unsent_records_keep_their_ciphertext(start):
    bed = start()
    bed.controller = secured_controller(bed.target)
    queue = bed.proven_queue()
    reads = bed.stall(queue)
    wait_until(lambda: bed.sends() > 1, "a second send without a copy")
    bed.overwrite_free_buffers()
    assert [queue.finish(read) for read in reads] == bed.data
    bed.wait_released()


def test_buffers_outlast_their_connection_until_the_kernel_lets_go(lab, start):
    bed = start(HOLDS_WHILE=(trigger := lab.directory() / "holds"))
    queue = bed.proven_queue()
    trigger.touch()
    bed.stall(queue)
    bed.overwrite_free_buffers()
    queue.abort()
    wait_until(lambda: not bed.target.flow(queue), "the connection's end")
    bed.overwrite_free_buffers()
    assert bytes_in_use(bed.target) - bed.unused > 8 * LENGTH
    trigger.unlink()
    bed.wait_released()


def test_stalled_hosts_keep_a_bounded_part_of_the_pool(start):
    bed = start()
    queues = [bed.proven_queue() for _ in range(10)]
    reads = {queue: bed.stall(queue) for queue in queues}
    wait_until(
        lambda: 8 * MIB <= bytes_in_use(bed.target) - bed.unused <= 8 * MIB + 2 * LENGTH,
        "the rest to be copied",
    )
    bed.overwrite_free_buffers()
    for queue in queues:
        assert [queue.finish(read) for read in reads[queue]] == bed.data
    bed.wait_released()


def test_a_stalled_host_with_only_references_is_closed_when_the_pool_starves(start, clock):
    with clock.installed():
        bed = start()
    target, stalled = bed.target, bed.proven_queue()
    hogs = [target.controller().io_queue() for _ in range(170)]

    def has_answer(hog):
        return select.select([hog.socket], [], [], 0)[0]

    def pool_is_empty():
        return target.daemon.counters()["buffer_waits"] > waits

    with clock.stopped():
        bed.stall(stalled)
        bed.overwrite_free_buffers()
        waits = target.daemon.counters()["buffer_waits"]
        # A write whose data has begun to come keeps its buffer.
        for hog in hogs:
            write = hog.submit(bed.volume.write(0, OTHER_TENANT))
            wait_until(lambda hog=hog: has_answer(hog) or pool_is_empty(), "an R2T or a wait")
            if pool_is_empty():
                break
            hog.await_r2t(write)
            hog.send(b"".join(hog.h2c_data(write))[:KIB])
        assert pool_is_empty() and target.flow(stalled)
    wait_until(lambda: not target.flow(stalled), "the stalled host to be closed")
    for hog in hogs:
        hog.abort()
    bed.wait_released()


def test_a_refused_send_is_copied(lab, start):
    bed = start(REFUSES_WHILE=(trigger := lab.directory() / "refuses"))
    trigger.touch()
    queue = bed.proven_queue()
    assert bed.sends() == 0
    trigger.unlink()
    assert queue.run(bed.controller.volume(2).read(0, LENGTH)) == bytes(LENGTH)
    bed.wait_released()
    assert bed.sends() > 0


def test_retransmissions_carry_the_same_bytes(lab, start):
    bed = start(network=lab.network(hop="bridge"))
    bed.target.network.drop(1, ["to_host"])

    def has_lost_some():
        bed.target.load(nsid=1, size=64 * KIB, depth=16, seconds=0.2, digests=True)
        return bed.target.network.dropped()["to_host"]["packets"] > 10 and bed.sends() > 10

    wait_until(has_lost_some, "losses among sends without a copy")
    bed.wait_released()
