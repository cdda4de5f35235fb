# SPDX-License-Identifier: BSD-3-Clause
"""One tenant's trouble stays its own: others go on, memory is bounded, and nothing is lost."""

import contextlib
import os

import pytest

from lab import wait_until
from lab.soak import sized
from lab.target import MIB, PATHS, Target
from lab.tenants import BEYOND_POOL, BLOCK, CAPSULE, DEPTH, LARGE, PER_QUEUE, POOL, Tenants
from lab.usage import heap_bytes, resident_bytes

pytestmark = pytest.mark.parametrize("path", PATHS)


def expect_served(queue, volume):
    for size in (BLOCK, LARGE):
        data = os.urandom(size)
        for write in [queue.submit(volume.write(n * size, data)) for n in range(8)]:
            queue.finish(write)
        for read in [queue.submit(volume.read(n * size, size)) for n in range(8)]:
            assert queue.finish(read) == data


def expect_other_host_served(target):
    expect_served(target.io_queue(target.controller()), target.healthy)


def expect_bounded(target, at_rest, sanitized):
    bound = at_rest + BEYOND_POOL + PER_QUEUE * len(target.queues)
    assert target.daemon.peak_resident_bytes() <= bound or sanitized


@pytest.mark.optimized
def test_a_pool_is_resident_before_its_first_use(lab, path):
    """Otherwise a host pays for fresh pages when another has stalled with the used ones."""
    target = Tenants(lab, path)
    assert resident_bytes(target.daemon.pid) >= POOL


@pytest.mark.soak
@pytest.mark.parametrize("load", ["reads", "writes", "capsules"])
def test_a_lost_remote_controller(lab, path, load):
    """Each load is more than the pool holds."""
    target = Tenants(lab, path)
    lost = target.lost_remote()
    target.connect(sized(ci=36, soak=1000))
    if load == "capsules":
        target.flood(lost.write(0, bytes(CAPSULE)), DEPTH)
    elif load == "reads":
        target.flood(lost.read(0, LARGE), 8)
    else:
        target.flood(lost.write(0, bytes(LARGE)), 8)
        for queue in target.queues:
            flush = queue.submit(target.healthy.flush())
            queue.finish(flush)  # which answers the R2Ts that came before
    target.await_shortage()
    expect_other_host_served(target)
    expect_served(target.hosts[-1].io_queue(), target.healthy)
    target.disconnect()
    expect_other_host_served(target)


@pytest.mark.parametrize("device", ["remote", "file"])
def test_a_healthy_namespace_on_the_queue_of_a_hung_one(lab, path, device):
    target = Tenants(lab, path)
    with contextlib.ExitStack() as hang:
        hung = target.lost_remote() if device == "remote" else target.hung_file(hang)
        target.connect(3)
        target.flood(hung.read(0, LARGE), 90)
        target.flood(hung.write(0, bytes(CAPSULE)), 20)
        target.await_shortage()
        for queue in target.queues:
            expect_served(queue, target.healthy)
            assert len(queue.pending) == 110
        expect_other_host_served(target)
    if device == "remote":
        target.start_back()
    target.finish()
    target.daemon.stop()  # while it can still flush the remote controller


def test_data_that_was_asked_for_passes_capsules_that_must_wait(lab, path):
    """The lost device has its whole share of in-capsule data when the last queue sends more."""
    target = Tenants(lab, path)
    lost, data = target.lost_remote(), os.urandom(LARGE)
    target.connect(9)
    queue = target.io_queue(target.controller())
    write = queue.submit(target.healthy.write(0, data))
    queue.await_r2t(write)
    target.flood(lost.write(0, bytes(CAPSULE)), DEPTH)
    target.await_shortage()
    for _ in range(16):
        queue.submit(lost.write(0, bytes(CAPSULE)))
    queue.finish(write)
    assert queue.run(target.healthy.read(0, LARGE)) == data


@pytest.mark.soak
def test_hosts_that_never_answer_r2t(lab, path):
    """They lose their buffers and keep their connections, so they may answer after all."""
    target = Tenants(lab, path)
    data = os.urandom(LARGE)
    target.connect(sized(ci=254, soak=1000))
    target.flood(target.healthy.write(8 * MIB, data), sized(ci=2, soak=4))
    for queue in target.queues:
        queue.await_r2t(next(iter(queue.pending.values())))
    expect_other_host_served(target)
    target.finish()
    assert target.queues[0].run(target.healthy.read(8 * MIB, LARGE)) == data
    assert "stalled" not in target.daemon.stderr


@pytest.mark.soak
@pytest.mark.optimized
def test_hosts_that_stop_reading(lab, path, sanitized):
    target = Tenants(lab, path)
    target.network.target.sysctl("net.ipv4.tcp_wmem", "4096 16384 16384")
    target.network.host.sysctl("net.ipv4.tcp_rmem", "4096 16384 16384")
    other = target.io_queue(target.controller())
    expect_served(other, target.healthy)
    at_rest = resident_bytes(target.daemon.pid)
    target.connect(sized(ci=254, soak=1000))
    target.flood(target.healthy.read(0, LARGE), 4)
    target.await_shortage()
    expect_served(other, target.healthy)
    expect_bounded(target, at_rest, sanitized)


@pytest.mark.soak
@pytest.mark.optimized
def test_capsules_for_a_limited_device(lab, path, sanitized):
    target = Tenants(lab, path)
    slow, data = target.limited_disk(1000), os.urandom(CAPSULE)
    expect_other_host_served(target)
    target.connect(sized(ci=32 if sanitized else 80, soak=1000))
    at_rest = resident_bytes(target.daemon.pid)
    target.flood(slow.write(0, data), DEPTH)
    target.await_shortage()
    expect_other_host_served(target)
    expect_bounded(target, at_rest, sanitized)

    target.limit(0)
    target.finish()
    assert target.queues[-1].run(slow.read(0, CAPSULE)) == data
    kept = at_rest + PER_QUEUE * len(target.queues) // 2
    target.disconnect()
    wait_until(lambda: sanitized or resident_bytes(target.daemon.pid) <= kept, "memory to go back")


@pytest.mark.optimized
def test_the_memory_of_closed_queues_is_given_back(lab, path, sanitized):
    """A queue that stays comes after them in the heap, so freeing them alone gives nothing back."""
    target = Tenants(lab, path)
    slow = target.limited_disk(1000)
    at_rest = heap_bytes(target.daemon.pid)
    target.connect(100)
    target.flood(slow.read(0, BLOCK), DEPTH)
    wait_until(
        lambda: target.daemon.counters()["xdp_commands"]
        + target.daemon.counters()["socket_commands"]
        >= 100 * DEPTH,
        "the commands to arrive",
    )
    assert sanitized or heap_bytes(target.daemon.pid) > at_rest + 4 * MIB
    expect_other_host_served(target)
    target.disconnect()
    wait_until(
        lambda: sanitized or heap_bytes(target.daemon.pid) < at_rest + 2 * MIB, "the heap to shrink"
    )


def test_a_lone_command_does_not_wait_for_a_neighbours_whole_queue(lab, path, clock):
    """A read returns the old data only if it ran before the other host's write."""
    with clock.installed():
        target = Target(lab, path, "ram:1M")
    controller = target.controller()
    volume, data = controller.volume(1), os.urandom(512)
    bulk, lone = target.io_queue(controller), target.io_queue(target.controller())
    with clock.stopped():  # so that the worker remembers that it has two hosts
        for queue in (lone, bulk):
            queue.run(volume.read(0, 512))
        target.daemon.suspend()
        reads = [bulk.prepare(volume.read(0, LARGE)) for _ in range(32)]
        bulk.send(b"".join(read.capsule for read in reads))
        write = lone.submit(volume.write(0, data))
        target.dial().close()  # the handshake comes behind them, so they have arrived
        target.daemon.resume()
        lone.finish(write)
    assert sum(not bulk.finish(read).startswith(data) for read in reads) <= 4
