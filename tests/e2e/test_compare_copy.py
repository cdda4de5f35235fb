# SPDX-License-Identifier: BSD-3-Clause
"""Compare, Copy and fused pairs on the wire."""

import os
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import NQN, wait_until
from lab.nvme import commands
from lab.nvme.commands import Cns, Log, Status
from lab.nvme.compare_copy import (
    COMPARE,
    COMPARE_FAILED,
    COPY,
    FUSED_FAILED,
    FUSED_MISSING,
    NOT_SWAPPED,
    SWAPPED,
    compare,
    copy,
    fused,
    outcome,
    swap,
)
from lab.soak import sized
from lab.steering import Steered
from lab.target import KIB, MIB, Target

BLOCK = 4 * KIB


@pytest.fixture
def old(queue, ram):
    """What the RAM disk's first block holds."""
    data = os.urandom(BLOCK)
    queue.run(ram.write(0, data))
    return data


def test_identify_and_the_effects_log_offer_them(controller, ram):
    identity = controller.admin.run(commands.identify(Cns.CONTROLLER))
    oncs, fuses, acwu, ocfs = struct.unpack_from("<HH8xHH", identity, 520)
    assert (oncs & 0x101, fuses, acwu, ocfs) == (0x101, 1, 0, 1)
    namespace = controller.admin.run(commands.identify(Cns.NAMESPACE, ram.nsid))
    most = 16 * MIB // ram.block_size
    assert struct.unpack_from("<HIB", namespace, 74) == (most, most, 127)
    effects = struct.unpack_from("<256I", controller.log(Log.COMMAND_EFFECTS, 4096), 1024)
    assert (effects[COMPARE], effects[COPY]) == (1, 3)


def test_compare_sees_every_byte_of_the_largest_transfer(lab, path):
    target = Target(lab, path)
    target.rpc("nvmf_create_transport", trtype="TCP", max_io_size=2 * MIB)
    target.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
    target.add_ram_disk(NQN, size=4 * MIB)
    target.add_listener(NQN)
    controller = target.controller()
    volume, queue, data = controller.volume(1), target.io_queue(controller), os.urandom(2 * MIB)
    queue.run(volume.write(512, data))
    queue.run(compare(volume, 512, data))
    for at in (0, MIB, 2 * MIB - 1):
        changed = data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]
        request = queue.execute(compare(volume, 512, changed))
        assert (request.status, request.do_not_retry) == (COMPARE_FAILED, True)


def test_null_compares_as_zeros(queue, null):
    zeros, ones = bytes(BLOCK), b"\1" * BLOCK
    queue.run(copy(null, [(0, 16 * MIB)], 16 * MIB))
    assert swap(queue, null, 0, zeros, ones) == SWAPPED
    assert swap(queue, null, 0, ones, ones) == NOT_SWAPPED


@pytest.mark.parametrize("backend", ["ram", "file"])
def test_copy_gathers_its_ranges_and_is_counted(request, target, queue, backend):
    def copied():
        return sum(each["bytes_copied"] for each in target.rpc("bdev_get_iostat")["bdevs"])

    volume = request.getfixturevalue(backend)
    step, data, before = 128 * KIB, os.urandom(MIB), copied()
    for offset in range(0, MIB, step):
        queue.run(volume.write(offset, data[offset : offset + step]))
    extents = [(512 * KIB, 300 * KIB), (0, BLOCK), (BLOCK, 208 * KIB)]
    queue.run(copy(volume, extents, 2 * MIB))
    found = b"".join(queue.run(volume.read(2 * MIB + at, step)) for at in range(0, 4 * step, step))
    assert found == b"".join(data[offset : offset + length] for offset, length in extents)
    assert copied() - before == len(found)


def test_the_second_halfs_data_may_come_first(queue, ram, old):
    new = os.urandom(BLOCK)
    first, second = (queue.submit(half, in_capsule=False) for half in fused(ram, 0, old, new))
    queue.await_r2t(first), queue.await_r2t(second)
    queue.send(b"".join(queue.h2c_data(second)))
    read = queue.submit(ram.read(0, BLOCK))
    while read.status is None:
        queue.step()
    assert read.received == old
    assert outcome(queue, first, second) == SWAPPED
    assert queue.run(ram.read(0, BLOCK)) == new


@pytest.mark.parametrize("in_capsule", [True, False])
@pytest.mark.parametrize("bad_half", [0, 1])
def test_a_digest_error_in_either_half_fails_both(
    target, controller, ram, old, bad_half, in_capsule
):
    def corrupt(pdu, index):
        return pdu[:-1] + bytes([pdu[-1] ^ (index == bad_half)])

    queue = target.io_queue(controller, ddgst=True)
    halves = [queue.prepare(half, in_capsule=in_capsule) for half in fused(ram, 0, old, old[::-1])]
    for index, half in enumerate(halves):
        queue.send(corrupt(half.capsule, index) if in_capsule else half.capsule)
    if not in_capsule:
        queue.await_r2t(halves[1])
        for index in (1, 0):
            queue.send(corrupt(*queue.h2c_data(halves[index]), index))
    statuses = outcome(queue, *halves)
    assert (statuses[bad_half], statuses[1 - bad_half]) == (
        Status.TRANSIENT_TRANSPORT_ERROR,
        FUSED_FAILED,
    )
    assert queue.run(ram.read(0, BLOCK)) == old


def test_halves_that_are_not_adjacent(queue, ram, old):
    first, second = fused(ram, 0, old, bytes(BLOCK))
    lone = queue.submit(first)
    queue.run(ram.flush())
    assert (lone.status, queue.execute(second).status) == (FUSED_MISSING, FUSED_MISSING)
    assert queue.run(ram.read(0, BLOCK)) == old


def test_abort_and_disconnect_end_a_waiting_half(controller, queue, ram, old):
    first, _ = fused(ram, 0, old, old)
    lone = queue.submit(first)
    wait_until(lambda: controller.admin.result(commands.abort(queue.qid, lone.cid)) == 0, "Abort")
    assert queue.wait(lone).status == Status.ABORT_REQUESTED
    queue.submit(first)  # the fixture sees the queue go away


@pytest.mark.parametrize("waiting", [0, 1])
def test_a_queue_moves_while_half_a_pair_waits(lab, path, waiting):
    target = Steered(lab, path)
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    pair = fused(volume, 0, bytes(BLOCK), b"\1" * BLOCK)
    halves = [queue.submit(each, in_capsule=at == waiting) for at, each in enumerate(pair)]
    queue.await_r2t(halves[1 - waiting])
    for _ in range(3):
        flow = target.flow(queue)
        target.move(flow, core=target.other_core(flow["core"]))
    assert outcome(queue, *halves) == SWAPPED
    assert queue.run(volume.read(0, BLOCK)) == b"\1" * BLOCK


def exhaust_buffers(target, volumes):
    """Returns queues that hold all the buffers that queues may take, by leaving R2Ts unanswered."""
    holders = []
    for size, count in ((128 * KIB, 32), (16 * KIB, 1), (BLOCK, 1)):
        while True:
            # Each is another host, with a share of its own. One device cannot book the whole pool.
            holders.append(queue := target.controller().io_queue())
            write = volumes[len(holders) % 2].write(MIB, bytes(size))
            asked = [queue.submit(write, in_capsule=False) for _ in range(count)]
            flush = queue.submit(volumes[0].flush())
            while flush.status is None:
                queue.step()
            if not asked[0].r2ts:
                break
    return holders


def test_a_second_half_gets_a_buffer_when_nothing_else_does(lab, clock, path):
    with clock.installed():
        target = Target(lab, path, "ram:2M", "ram:2M")
    controller = target.controller()
    volume, queue = controller.volume(1), target.io_queue(controller)
    halves = fused(volume, 0, bytes(BLOCK), b"\1" * BLOCK)
    with clock.stopped():  # so that nobody is closed for stalling
        first = queue.submit(halves[0], in_capsule=False)
        queue.await_r2t(first)
        holders = exhaust_buffers(target, [volume, controller.volume(2)])
        assert outcome(queue, first, queue.submit(halves[1], in_capsule=False)) == SWAPPED

    waiting = [queue.submit(half) for half in fused(volume, 0, b"\1" * BLOCK, b"\2" * BLOCK)]
    for holder in holders:
        holder.close()
    assert outcome(queue, *waiting) == SWAPPED
    assert queue.run(volume.read(0, BLOCK)) == b"\2" * BLOCK


@pytest.mark.optimized
@pytest.mark.soak
@pytest.mark.parametrize("backend", ["ram", "file"])
def test_a_contended_counter_loses_no_increment(lab, path, backend):
    """Four hosts on two workers, each with several attempts in flight, while queues move."""
    target = Steered(lab, path, flags=["--ns", str(lab.file(MIB))])
    increments, hosts = sized(ci=40, soak=2000), [target.controller() for _ in range(4)]
    volume = hosts[0].volume({"file": 1, "ram": 2}[backend])
    queues = [target.io_queue(host) for host in hosts]
    for index, queue in enumerate(queues):
        target.move(target.flow(queue), core=target.cores[index % 2])

    def block(count):
        return count.to_bytes(volume.block_size, "little")

    def read(queue):
        return int.from_bytes(queue.run(volume.read(0, volume.block_size)), "little")

    def count(queue):
        won = []
        while len(won) < increments:
            seen, attempts = read(queue), []
            for value in range(seen, seen + 4):
                halves = fused(volume, 0, block(value), block(value + 1))
                attempts.append(
                    (value, [queue.submit(each, in_capsule=value % 3 > 0) for each in halves])
                )
            for value, halves in attempts:
                statuses = outcome(queue, *halves)
                assert statuses in (SWAPPED, NOT_SWAPPED)
                won += [value] * (statuses == SWAPPED)
        return won

    with ThreadPoolExecutor(len(queues)) as pool:
        counters = [pool.submit(count, queue) for queue in queues]
        while not all(counter.done() for counter in counters):
            flow = target.flow(queues[0])
            target.move(flow, core=target.other_core(flow["core"]))
    won = sorted(value for counter in counters for value in counter.result())
    assert won == list(range(read(queues[0])))
