# SPDX-License-Identifier: BSD-3-Clause
"""While the storage of one file hangs, the other files of the same worker go on."""

import contextlib
import os
from pathlib import Path

import pytest

from lab import NQN, wait_until
from lab.faulty_file import FaultyFile, Operation
from lab.held_device import HeldDevice
from lab.nvme.commands import Volume
from lab.requirements import require
from lab.target import KIB, MIB, Target, cores

BLOCK = 4 * KIB
DATA = os.urandom(BLOCK)
OTHER_NQN = f"{NQN}-other"


class Tenants:
    """One worker serves the files that will hang, and another host's healthy ones."""

    def __init__(self, lab, path):
        in_memory = Path("/dev/shm", lab.directory().name)
        in_memory.write_bytes(bytes(MIB))
        lab.callback(in_memory.unlink)
        self.target = target = Target(lab, path, "null:1M")
        target.rpc("nvmf_create_subsystem", nqn=OTHER_NQN, allow_any_host=True)
        target.add_listener(OTHER_NQN)
        self.healthy = [self.add(each, nqn=OTHER_NQN) for each in (lab.file(MIB), in_memory)]
        self.other_queue = target.io_queue(target.controller(OTHER_NQN))
        self.requests = []

    def add(self, filename, block_size=BLOCK, nqn=NQN):
        name = str(filename)
        self.target.rpc("bdev_aio_create", name=name, filename=name, block_size=block_size)
        nsid = self.target.rpc("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": name})
        return Volume(nsid, block_size, 0)

    def connect(self, count):
        controller = self.target.controller()
        return [self.target.io_queue(controller) for _ in range(count)]

    def submit(self, queues, command, count):
        self.requests += [(each, each.submit(command)) for each in queues for _ in range(count)]

    def check_that_the_others_go_on(self):
        queue = self.other_queue
        for volume in self.healthy * 10:
            data = os.urandom(BLOCK)
            queue.run(volume.write(0, data, fua=True))
            queue.run(volume.write_zeroes(BLOCK, BLOCK))
            queue.run(volume.flush())
            assert queue.run(volume.read(0, BLOCK)) == data

    def finish(self):
        for queue, request in self.requests:
            queue.finish(request)


@pytest.mark.parametrize("kind", ["flush", "read", "deallocate"])
def test_a_block_device_hangs(lab, path, kind):
    device, tenants = HeldDevice(lab), Tenants(lab, path)
    volume = tenants.add(device.path)
    queues = tenants.connect(4)
    command = {
        "flush": volume.flush(),
        "read": volume.read(BLOCK, BLOCK),
        "deallocate": volume.dataset_management([(BLOCK, BLOCK)]),
    }[kind]
    with device.held():
        # The loop device does one thing at a time, so all else waits behind this write.
        tenants.submit(queues[:1], volume.write(0, DATA), 1)
        device.await_write()
        tenants.submit(queues, command, 100)
        tenants.check_that_the_others_go_on()
        if kind != "read":
            threads = list(Path(f"/proc/{tenants.target.daemon.pid}/task").iterdir())
            assert len(threads) < 50, "one file must not take a thread for each command"
    tenants.finish()
    assert queues[0].run(volume.read(0, BLOCK)) == DATA


def test_a_file_system_with_many_files_hangs(lab, path):
    device = HeldDevice(lab)
    files = [device.file.with_name(f"{number}.img") for number in range(40)]
    for each in files:
        each.write_bytes(bytes(2 * BLOCK))
    tenants = Tenants(lab, path)
    volumes = [tenants.add(each) for each in files]
    queues = tenants.connect(1)
    with device.held():
        for volume in volumes:
            tenants.submit(queues, volume.write(0, DATA), 1)
            tenants.submit(queues, volume.write_zeroes(BLOCK, BLOCK), 1)
        tenants.check_that_the_others_go_on()
    tenants.finish()
    assert {each.read_bytes()[:BLOCK] for each in files} == {DATA}


def test_a_file_system_without_non_blocking_io_hangs(lab, path):
    disk, tenants = FaultyFile(lab, max_background=1), Tenants(lab, path)
    volume = tenants.add(disk.path)
    queues = tenants.connect(1)
    with disk.holding_a_write():
        tenants.submit(queues, volume.write(0, DATA), 1)
        disk.await_write()
        # FUSE blocks whoever starts one more than `max_background`.
        tenants.submit(queues, volume.read(BLOCK, BLOCK), 20)
        tenants.check_that_the_others_go_on()
    tenants.finish()
    assert disk.contents[:BLOCK] == DATA


def test_writes_to_the_page_cache_hang_on_few_threads_and_other_cores(lab):
    require(len(os.sched_getaffinity(0)) > 1, "one core")
    disk, tenants = FaultyFile(lab), Tenants(lab, "socket")
    volume = tenants.add(disk.path, block_size=512)
    queues = tenants.connect(4)
    with disk.holding(Operation.READ):  # of the rest of the page
        for index in range(300):
            queue = queues[index % len(queues)]
            tenants.submit([queue], volume.write(index * 512, DATA[:512]), 1)
            queue.run(Volume(1, 512, 0).read(0, 512))  # so that the writes come one by one
        disk.await_held()
        tenants.check_that_the_others_go_on()
        allowed = []
        for task in Path(f"/proc/{tenants.target.daemon.pid}/task").iterdir():
            with contextlib.suppress(OSError):  # it has just ended
                if (task / "comm").read_text().startswith("iou-wrk"):
                    allowed.append(os.sched_getaffinity(int(task.name)))
        assert 0 < len(allowed) < 50
        assert not any(int(cores(1)) in each for each in allowed)
    tenants.finish()
    queues[0].run(volume.flush())
    assert disk.durable[: 300 * 512] == DATA[:512] * 300


def test_a_stop_waits_for_a_discard_that_hangs(lab):
    device, tenants = HeldDevice(lab), Tenants(lab, "socket")
    volume = tenants.add(device.path)
    daemon = tenants.target.daemon

    def file_threads():
        with contextlib.suppress(OSError):  # a thread has just ended
            tasks = Path(f"/proc/{daemon.pid}/task").iterdir()
            return sum((each / "comm").read_text() == "nvmfx-file\n" for each in tasks)
        return 0

    with device.held():
        # A discard passes the freeze, but not a write that is stuck in the loop device.
        queues = tenants.connect(1)
        tenants.submit(queues, volume.write(0, DATA), 1)
        device.await_write()
        tenants.submit(queues, volume.dataset_management([(0, MIB)]), 20)
        wait_until(lambda: file_threads() > 1, "the discard to start")
        daemon.process.terminate()
        tenants.other_queue.expect_closed()
        assert daemon.running()
    daemon.wait()
