# SPDX-License-Identifier: BSD-3-Clause
"""Choices that NVMe/TCP leaves to the host, many of which Linux never makes."""

import itertools
import os

import pytest

from lab.nvme import commands, pdu
from lab.nvme.commands import Cns, Status
from lab.target import KIB

DIGESTS = {
    "plain": {},
    "header": {"hdgst": True},
    "data": {"ddgst": True},
    "both": {"hdgst": True, "ddgst": True},
}
each_digest = pytest.mark.parametrize("digests", DIGESTS.values(), ids=DIGESTS)


def test_our_crc_matches_rfc_3720():
    assert pdu.digest(bytes(32)) == bytes.fromhex("aa36918a")
    assert pdu.digest(bytes(range(32))) == bytes.fromhex("4e79dd46")


def test_promised_limits(controller, queue):
    assert queue.maxh2cdata == 1024 * KIB
    assert queue.in_capsule_limit >= 4 * KIB
    assert controller.max_transfer == 1024 * KIB


def test_counters_show_the_path(target, queue, round_trip):
    name = f"{target.path}_commands"
    before, flow_before = target.daemon.counters(), target.flow(queue)
    for _ in range(10):
        round_trip(queue)
    assert target.daemon.counters()[name] - before[name] == 20
    assert target.flow(queue)["commands"] - flow_before["commands"] == 20


@each_digest
def test_sizes_around_each_limit(target, controller, ram, round_trip, digests):
    queue = target.io_queue(controller, **digests)
    limit = queue.in_capsule_limit
    for length in (ram.block_size, limit, limit + ram.block_size, 128 * KIB + ram.block_size):
        round_trip(queue, min(length, controller.max_transfer))
    round_trip(queue, ram.block_size, in_capsule=False)


def test_largest_transfer(controller, queue, round_trip):
    round_trip(queue, controller.max_transfer)


@each_digest
@pytest.mark.parametrize("hpda", [1, 2, 6, 31])
def test_data_is_aligned_as_the_host_asks(target, round_trip, hpda, digests):
    controller = target.host().connect(hpda=hpda, **digests).enable()
    assert controller.identity.cntlid == controller.cntlid
    queue = target.io_queue(controller, hpda=hpda, **digests)
    round_trip(queue)
    round_trip(queue, 32 * KIB)


@each_digest
@pytest.mark.parametrize("padding", [4, 52, 176])
def test_host_pads_its_data(target, controller, round_trip, padding, digests):
    queue = target.io_queue(controller, **digests)
    queue.padding = padding
    round_trip(queue, queue.in_capsule_limit)
    round_trip(queue, 16 * KIB, in_capsule=False)


@pytest.mark.parametrize("maxr2t", [0, 3, 0xFFFFFFFF])
def test_maxr2t(target, controller, round_trip, maxr2t):
    round_trip(target.io_queue(controller, maxr2t=maxr2t), controller.max_transfer)


@each_digest
@pytest.mark.parametrize("h2c_size", [4, 1000])
def test_many_small_h2c_data_pdus(target, controller, round_trip, h2c_size, digests):
    queue = target.io_queue(controller, **digests)
    queue.h2c_size = h2c_size
    round_trip(queue, 8 * KIB, in_capsule=False)


@each_digest
def test_interleaved_h2c_data(target, controller, ram, digests):
    queue = target.io_queue(controller, **digests)
    queue.h2c_size = 3000
    length = 16 * KIB
    data = [os.urandom(length) for _ in range(5)]
    writes = [
        queue.submit(ram.write(index * length, each), in_capsule=False)
        for index, each in enumerate(data)
    ]
    for write in writes:
        queue.await_r2t(write)

    flushes = []
    for layer in itertools.zip_longest(*map(queue.h2c_data, reversed(writes)), fillvalue=b""):
        queue.send(b"".join(layer))
        flushes.append(queue.submit(ram.flush()))
    for request in writes + flushes:
        queue.finish(request)
    assert queue.run(ram.read(0, len(data) * length)) == b"".join(data)


def test_write_that_waits_for_data_blocks_no_other_command(queue, ram, round_trip):
    data = os.urandom(16 * KIB)
    write = queue.submit(ram.write(64 * KIB, data), in_capsule=False)
    queue.await_r2t(write)
    read = queue.submit(ram.read(0, 4 * KIB))
    while read.status is None:
        queue.step()
    assert (read.status, write.status) == (Status.SUCCESS, None)
    queue.finish(write)
    assert queue.run(ram.read(64 * KIB, len(data))) == data


@each_digest
def test_connect_data_by_r2t(target, round_trip, digests):
    controller = target.host().connect(in_capsule=False, **digests).enable()
    round_trip(target.io_queue(controller, in_capsule=False, **digests))


@each_digest
@pytest.mark.parametrize("skip", [4, 512])
def test_in_capsule_data_at_an_offset(target, controller, ram, round_trip, skip, digests):
    queue = target.io_queue(controller, **digests)
    round_trip(queue, ram.block_size, in_capsule=True, skip=skip)


def test_admin_capsule_holds_8_kib(target):
    controller = target.host()
    controller.admin = controller.open()
    command = controller.connect_command()
    controller.admin.run(command, in_capsule=True, skip=8 * KIB - len(command.data))
    assert controller.enable().admin.run(commands.identify(Cns.CONTROLLER))[768:].startswith(b"nqn")


def test_io_queue_connect_capsule_holds_8_kib(controller, round_trip):
    """The 8 KiB hold for Fabrics commands, whatever IOCCSZ says."""
    queue = controller.open()
    command = controller.connect_command(1)
    queue.run(command, in_capsule=True, skip=8 * KIB - len(command.data))
    round_trip(queue)


@pytest.mark.parametrize("send_size", [1, 7])
def test_pdus_in_tiny_pieces(target, controller, ram, round_trip, send_size):
    queue = target.dial()
    queue.send_size, queue.padding, queue.h2c_size = send_size, 8, 300
    queue.initialize(hdgst=True, ddgst=True)
    queue.run(controller.connect_command(1))
    assert target.flow(queue)["path"] == target.path
    round_trip(queue, ram.block_size)
    round_trip(queue, ram.block_size, in_capsule=False)


@each_digest
def test_whole_queue_in_one_send(target, controller, ram, digests):
    queue = target.io_queue(controller, **digests)
    length = ram.block_size
    data = [os.urandom(length) for _ in range(127)]
    writes = [queue.prepare(ram.write(index * length, each)) for index, each in enumerate(data)]
    queue.send(b"".join(write.capsule for write in writes))
    for write in writes:
        queue.finish(write)
    reads = [queue.prepare(ram.read(index * length, length)) for index in range(len(data))]
    queue.send(b"".join(read.capsule for read in reads))
    assert [queue.finish(read) for read in reads] == data


@pytest.mark.parametrize("flow_control", [True, False])
@pytest.mark.parametrize("size", [2, 3, 8, 128])
def test_queue_kept_full(target, controller, ram, size, flow_control):
    """A new command follows each completion at once, maybe before TCP has acknowledged that."""
    queue = target.io_queue(controller, size=size, flow_control=flow_control)
    length = 16 * KIB
    data = [os.urandom(length) for _ in range(200)]

    def keep_full(batch):
        requests = []
        for command in batch:
            while len(queue.pending) == size - 1:
                queue.serve()
            requests.append(queue.submit(command))
        return [queue.finish(request) for request in requests]

    keep_full(ram.write(index * length, each) for index, each in enumerate(data))
    assert keep_full(ram.read(index * length, length) for index in range(len(data))) == data


@pytest.mark.parametrize("flow_control", [True, False])
def test_success_flag_only_without_flow_control(target, controller, ram, flow_control):
    queue = target.io_queue(controller, flow_control=flow_control)
    for length in (ram.block_size, controller.max_transfer):
        read = queue.execute(ram.read(0, length))
        assert (read.status, read.by_success_flag) == (Status.SUCCESS, not flow_control)
    assert queue.execute(ram.read(ram.size, ram.block_size)).status == Status.LBA_OUT_OF_RANGE


def test_sq_head_advances_and_wraps(target, controller, ram):
    queue = target.io_queue(controller, size=5)
    batch = [ram.flush(), ram.read(0, 4 * KIB), ram.read(ram.size, 4 * KIB)] * 4
    # The Connect took entry 0.
    assert [queue.execute(each).sqhd for each in batch] == [(2 + n) % 5 for n in range(len(batch))]


def test_any_command_identifier(queue, round_trip):
    for cid in (0, 127, 128, 0x8000, 0xFFFE):
        round_trip(queue, in_capsule=False, cid=cid)
