# SPDX-License-Identifier: BSD-3-Clause
"""Random commands against a model of a disk, on several queues and two workers.

The commands of a round run at once, each in a zone of its own, so that one outcome is right.
The seed is in the test's name. NVMFX_SEED chooses another.
"""

import os
import random

import pytest

from lab import NQN
from lab.nvme.commands import Status
from lab.nvme.compare_copy import (
    COMPARE_FAILED,
    FUSED_FAILED,
    NOT_SWAPPED,
    OVERLAPPING_RANGE,
    SWAPPED,
    compare,
    copy,
    fused,
)
from lab.soak import sized
from lab.steering import Steered
from lab.target import KIB, MIB
from lab.xts import add_key

SIZE, MAX_TRANSFER, ZONES = 2 * MIB, 128 * KIB, 8
CHOSEN = os.environ.get("NVMFX_SEED")
SEEDS = [int(CHOSEN)] if CHOSEN else range(sized(ci=1, soak=10))
GOOD = (Status.SUCCESS,)


class Model:
    """Each action changes `disk`, and returns (commands, their statuses, the data to come back)."""

    def __init__(self, volume, chance):
        self.volume, self.chance, self.block = volume, chance, volume.block_size
        self.disk = bytearray(SIZE)

    def zones(self):
        cuts = sorted(self.chance.sample(range(self.block, SIZE, self.block), ZONES - 1))
        return list(zip([0, *cuts], [*cuts, SIZE], strict=True))

    def extent(self, zone, longest=MAX_TRANSFER):
        offset = self.chance.randrange(*zone, self.block)
        longest = min(zone[1] - offset, self.chance.choice([8 * KIB, longest]), longest)
        return offset, self.chance.randrange(self.block, longest + 1, self.block)

    def held(self, offset, length):
        return bytes(self.disk[offset : offset + length])

    def guess(self, offset, length):
        """What the disk holds, half of the time with one bit wrong."""
        data, is_right = bytearray(self.held(offset, length)), self.chance.random() < 0.5
        data[self.chance.randrange(length)] ^= (not is_right) << self.chance.randrange(8)
        return bytes(data), is_right

    def store(self, offset, data):
        self.disk[offset : offset + len(data)] = data
        return data

    def read(self, zone):
        extent = self.extent(zone)
        return [self.volume.read(*extent)], GOOD, self.held(*extent)

    def write(self, zone):
        offset, length = self.extent(zone)
        data = self.store(offset, self.chance.randbytes(length))
        return [self.volume.write(offset, data, fua=self.chance.random() < 0.02)], GOOD, b""

    def write_zeroes(self, zone):
        offset, length = self.extent(zone)
        self.store(offset, bytes(length))
        deallocate = self.chance.random() < 0.5
        return [self.volume.write_zeroes(offset, length, deallocate=deallocate)], GOOD, b""

    def deallocate(self, zone):
        extents = [self.extent(zone, 16 * KIB) for _ in range(self.chance.randint(1, 4))]
        for offset, length in extents:
            self.store(offset, bytes(length))
        return [self.volume.dataset_management(extents)], GOOD, b""

    def flush(self, _zone):
        return [self.volume.flush()], GOOD, b""

    def compare(self, zone):
        offset, length = self.extent(zone)
        data, is_right = self.guess(offset, length)
        return [compare(self.volume, offset, data)], GOOD if is_right else (COMPARE_FAILED,), b""

    def swap(self, zone):
        offset, length = self.extent(zone, 4 * KIB)
        (old, is_right), new = self.guess(offset, length), self.chance.randbytes(length)
        if is_right:
            self.store(offset, new)
        return fused(self.volume, offset, old, new), SWAPPED if is_right else NOT_SWAPPED, b""

    def copy(self, zone):
        extents = [self.extent(zone, 300 * KIB) for _ in range(self.chance.randint(1, 3))]
        data = b"".join(self.held(*extent) for extent in extents)
        if len(data) > zone[1] - zone[0]:
            return self.read(zone)
        to = self.chance.randrange(zone[0], zone[1] - len(data) + 1, self.block)
        overlaps = any(at < to + len(data) and to < at + length for at, length in extents)
        if not overlaps:
            self.store(to, data)
        return [copy(self.volume, extents, to)], (OVERLAPPING_RANGE,) if overlaps else GOOD, b""

    def bad_range(self, zone):
        volume, block, data = self.volume, self.block, b"\xbd" * 2 * self.block
        at = self.chance.choice([volume.size - block, volume.size, ((1 << 64) - 1) * block])
        choices = [
            [volume.read(at, len(data))],
            [volume.write(at, data)],
            [volume.write_zeroes(at, len(data))],
            [volume.dataset_management([self.extent(zone), (at, len(data))])],
            [compare(volume, at, data)],
            [copy(volume, [self.extent(zone), (at, len(data))], 0)],
            [copy(volume, [(zone[0], len(data))], at)],
            fused(volume, max(at, volume.size), data[:block], data[:block]),
        ]
        commands = self.chance.choice(choices)
        return commands, (Status.LBA_OUT_OF_RANGE, FUSED_FAILED)[: len(commands)], b""

    def act(self, zone):
        actions = [self.read, self.write, self.compare, self.swap, self.copy] * 4
        actions += [self.write_zeroes, self.deallocate, self.bad_range] * 2 + [self.flush]
        return self.chance.choice(actions)(zone)


def export_stack(lab, rpc):
    """A part of an encrypted raid0 of two files, as NSID 3."""
    for name in "AB":
        rpc("bdev_aio_create", name=name, filename=str(lab.file(2 * SIZE)))
    rpc("bdev_raid_create", name="Raid", raid_level="0", strip_size_kb=8, base_bdevs=["A", "B"])
    add_key(rpc, lab.directory())
    rpc("bdev_crypto_create", name="Safe", base_bdev_name="Raid", key_name="key")
    rpc("bdev_split_create", base_bdev="Safe", split_count=4)
    rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Safep1"})


@pytest.mark.optimized
@pytest.mark.soak
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("backend", ["ram", "file", "stack"])
def test_the_disk_follows_its_model(lab, path, backend, seed):
    image = lab.file(SIZE)
    target = Steered(lab, path, flags=["--ns", str(image)])
    if backend == "stack":
        export_stack(lab, target.rpc)
    controller, chance = target.controller(), random.Random(seed)
    volume = controller.volume({"file": 1, "ram": 2, "stack": 3}[backend])
    queues = [target.io_queue(controller) for _ in range(4)]
    for index, queue in enumerate(queues):
        target.move(target.flow(queue), core=target.cores[index % 2])
    model = Model(volume, chance)

    for _ in range(sized(ci=120, soak=4000)):
        running = []
        for zone in model.zones():
            queue, (commands, *expected) = chance.choice(queues), model.act(zone)
            requests = [
                queue.submit(each, in_capsule=chance.choice([None, False])) for each in commands
            ]
            running.append((queue, requests, expected))
        if chance.random() < 0.1:
            target.move(target.flow(chance.choice(queues)), core=chance.choice(target.cores))
        for queue, requests, expected in running:
            statuses = tuple(queue.wait(request).status for request in requests)
            assert [statuses, requests[0].received] == expected, requests[0].command.dwords

    for offset in range(0, SIZE, MAX_TRANSFER):
        assert queues[0].run(volume.read(offset, MAX_TRANSFER)) == model.held(offset, MAX_TRANSFER)
    assert backend != "file" or image.read_bytes() == model.disk
