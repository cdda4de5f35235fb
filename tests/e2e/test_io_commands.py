# SPDX-License-Identifier: BSD-3-Clause
"""The NVM command set, with the bytes checked behind the target's back where there is a file."""

import os
from dataclasses import replace

import pytest

from lab.nvme import commands
from lab.nvme.commands import SGL_IN_CAPSULE, SGL_TRANSPORT, Command, Property, Status, sgl
from lab.target import KIB, MIB

AREA = 128 * KIB


def stored(backing_file, offset, length):
    with backing_file.open("rb") as image:
        return os.pread(image.fileno(), length, offset)


@pytest.fixture(params=["ram", "file"])
def volume(request, ram, file):
    return {"ram": ram, "file": file}[request.param]


@pytest.fixture
def pattern(queue, volume):
    """What the start of the volume holds."""
    data = os.urandom(AREA)
    queue.run(volume.write(0, data))
    return bytearray(data)


@pytest.fixture
def contents(queue, volume, file, backing_file):
    def read():
        data = queue.run(volume.read(0, AREA))
        assert volume is not file or stored(backing_file, 0, AREA) == data
        return data

    return read


@pytest.mark.parametrize("durability", ["none", "fua", "flush", "flush all"])
@pytest.mark.parametrize("length", [4 * KIB, 128 * KIB])
def test_acknowledged_write_is_in_the_file(queue, file, backing_file, length, durability):
    data = os.urandom(length)
    queue.run(file.write(MIB, data, fua=durability == "fua"))
    if durability == "flush":
        queue.run(file.flush())
    elif durability == "flush all":
        queue.run(replace(file.flush(), nsid=commands.ALL_NAMESPACES))
    assert stored(backing_file, MIB, length) == data


@pytest.mark.parametrize("fua", [False, True])
def test_read_comes_from_the_file(queue, file, backing_file, fua):
    data = os.urandom(64 * KIB)
    with backing_file.open("r+b") as image:
        os.pwrite(image.fileno(), data, 2 * MIB)
    assert queue.run(file.read(2 * MIB, len(data), fua=fua)) == data


def test_one_block_leaves_its_neighbours(queue, volume, pattern, contents):
    block = volume.block_size
    pattern[3 * block : 4 * block] = data = os.urandom(block)
    queue.run(volume.write(3 * block, data))
    assert contents() == pattern


def test_last_block(queue, volume):
    data = os.urandom(volume.block_size)
    queue.run(volume.write(volume.size - len(data), data))
    assert queue.run(volume.read(volume.size - len(data), len(data))) == data


@pytest.mark.parametrize("deallocate", [False, True])
@pytest.mark.parametrize("blocks", [1, 21])
def test_write_zeroes(queue, volume, pattern, contents, blocks, deallocate):
    offset, length = 3 * volume.block_size, blocks * volume.block_size
    queue.run(volume.write_zeroes(offset, length, deallocate=deallocate))
    pattern[offset : offset + length] = bytes(length)
    assert contents() == pattern


def test_write_zeroes_is_not_bound_by_the_transfer_limit(controller, queue, volume):
    length = 2 * controller.max_transfer
    data = os.urandom(8 * KIB)
    queue.run(volume.write(length - 4 * KIB, data))
    queue.run(volume.write_zeroes(0, length))
    assert queue.run(volume.read(length - 4 * KIB, 8 * KIB)) == bytes(4 * KIB) + data[4 * KIB :]


@pytest.mark.parametrize("in_capsule", [True, False])
def test_deallocate(queue, volume, pattern, contents, in_capsule):
    extents = [(64 * KIB, 16 * KIB), (4 * KIB, 4 * KIB), (32 * KIB, 0)]
    queue.run(volume.dataset_management(extents), in_capsule=in_capsule)
    for offset, length in extents:
        pattern[offset : offset + length] = bytes(length)
    assert contents() == pattern


def test_deallocate_256_ranges(queue, volume):
    extents = [(4 * MIB + index * 8 * KIB, 4 * KIB) for index in range(256)]
    data = os.urandom(8 * KIB)
    for offset, _ in (extents[0], extents[-1]):
        queue.run(volume.write(offset, data))
    queue.run(volume.dataset_management(extents))
    for offset, _ in (extents[0], extents[-1]):
        assert queue.run(volume.read(offset, 8 * KIB)) == bytes(4 * KIB) + data[4 * KIB :]


def test_dataset_hints_change_nothing(queue, volume, pattern, contents):
    queue.run(volume.dataset_management([(0, AREA)], deallocate=False))
    assert contents() == pattern


def test_null_reads_are_zeros_after_other_data(queue, ram, null):
    for length in (4 * KIB, 16 * KIB, 128 * KIB):
        data = os.urandom(length)
        for command in (ram.write(0, data), ram.read(0, length), null.write(0, data)):
            for request in [queue.submit(command) for _ in range(32)]:
                queue.finish(request)
        for read in [queue.submit(null.read(0, length)) for _ in range(32)]:
            assert queue.finish(read) == bytes(length)


def test_namespaces_are_separate(queue, ram, file):
    first, second = os.urandom(4 * KIB), os.urandom(4 * KIB)
    queue.run(ram.write(0, first))
    queue.run(file.write(0, second))
    assert [queue.run(each.read(0, 4 * KIB)) for each in (ram, file)] == [first, second]


JUNK = b"\xa5" * 4 * KIB
LAST_LBA = (0xFFFFFFFF, 0xFFFFFFFF)


def at_last_lba(command):
    return replace(command, dwords=LAST_LBA + command.dwords[2:])


BAD_COMMANDS = {
    Status.INVALID_OPCODE: {
        "opcode without data": lambda ram: Command(0x7C, ram.nsid),
        "opcode with data": lambda ram: Command(0x7D, ram.nsid, data=JUNK),
    },
    Status.INVALID_NAMESPACE: {
        "NSID 0": lambda ram: replace(ram.read(0, 4 * KIB), nsid=0),
        "NSID too high": lambda ram: replace(ram.write(0, JUNK), nsid=0xFFFFFFFE),
    },
    Status.INVALID_FIELD: {
        "reserved fuse value": lambda ram: replace(ram.write(0, JUNK), flags=0x43),
    },
    Status.LBA_OUT_OF_RANGE: {
        "read past the end": lambda ram: ram.read(ram.size, 4 * KIB),
        "read across the end": lambda ram: ram.read(ram.size - 4 * KIB, 8 * KIB),
        "write across the end": lambda ram: ram.write(ram.size - 4 * KIB, JUNK * 8),
        "read wraps": lambda ram: at_last_lba(ram.read(0, 8 * KIB)),
        "write wraps": lambda ram: at_last_lba(ram.write(0, JUNK)),
        "zeroes across the end": lambda ram: ram.write_zeroes(ram.size - 4 * KIB, 8 * KIB),
        "zeroes wrap": lambda ram: at_last_lba(ram.write_zeroes(0, 8 * KIB)),
        "deallocate past the end": lambda ram: ram.dataset_management([(ram.size, 4 * KIB)]),
    },
    Status.DATA_SGL_LENGTH_INVALID: {
        "short read buffer": lambda ram: replace(ram.read(0, 8 * KIB), length=4 * KIB),
        "no read buffer": lambda ram: replace(ram.read(0, 4 * KIB), length=0),
        "short write data": lambda ram: replace(ram.write(0, JUNK * 2), data=JUNK),
        "short range list": lambda ram: replace(
            ram.dataset_management([(0, 4 * KIB)]), dwords=(1, 4)
        ),
    },
}


@pytest.mark.parametrize(
    ("make", "status"),
    [
        pytest.param(make, status, id=name)
        for status, cases in BAD_COMMANDS.items()
        for name, make in cases.items()
    ],
)
def test_bad_command(queue, ram, round_trip, make, status):
    ends = [ram.read(0, 8 * KIB), ram.read(ram.size - 8 * KIB, 8 * KIB)]
    for offset in (0, ram.size - 8 * KIB):
        round_trip(queue, 8 * KIB, offset)
    before = [queue.run(read) for read in ends]
    request = queue.execute(make(ram))
    assert (request.status, request.received) == (status, b"")
    assert [queue.run(read) for read in ends] == before


@pytest.mark.parametrize(
    ("descriptor", "statuses"),
    [
        (sgl(0x20, 4 * KIB), {Status.SGL_DESCRIPTOR_TYPE_INVALID}),
        (sgl(0x40, 4 * KIB), {Status.SGL_DESCRIPTOR_TYPE_INVALID}),
        (sgl(SGL_IN_CAPSULE, 4 * KIB, 1 << 20), {Status.SGL_OFFSET_INVALID}),
        (sgl(SGL_IN_CAPSULE, 4 * KIB, (1 << 64) - 4 * KIB), {Status.SGL_OFFSET_INVALID}),
        (
            sgl(SGL_IN_CAPSULE, 4 * KIB, 512),
            {Status.SGL_OFFSET_INVALID, Status.DATA_SGL_LENGTH_INVALID},
        ),
        (sgl(SGL_IN_CAPSULE, 0xFFFFFFFC), {Status.DATA_SGL_LENGTH_INVALID}),
    ],
    ids=["segment", "keyed", "offset outside", "offset wraps", "end outside", "huge length"],
)
def test_bad_sgl(queue, ram, round_trip, descriptor, statuses):
    round_trip(queue)
    before = queue.run(ram.read(0, 4 * KIB))
    assert queue.execute(ram.write(0, JUNK), descriptor=descriptor).status in statuses
    assert queue.run(ram.read(0, 4 * KIB)) == before


def test_read_into_the_capsule(queue, ram, round_trip):
    read = queue.execute(ram.read(0, 4 * KIB), descriptor=sgl(SGL_IN_CAPSULE, 4 * KIB))
    assert read.status in (Status.SGL_DESCRIPTOR_TYPE_INVALID, Status.INVALID_FIELD)
    round_trip(queue)


def test_transfer_above_the_limit(controller, queue, ram, round_trip):
    length = controller.max_transfer + ram.block_size
    assert queue.execute(ram.read(0, length)).status == Status.INVALID_FIELD
    assert queue.execute(ram.write(0, bytes(length))).status == Status.INVALID_FIELD
    huge = queue.execute(ram.read(0, 4 * KIB), descriptor=sgl(SGL_TRANSPORT, 0xFFFFFFFC))
    assert huge.status in (Status.INVALID_FIELD, Status.DATA_SGL_LENGTH_INVALID)
    round_trip(queue)


def test_inactive_namespace(controller, queue, ram):
    read = replace(ram.read(0, 4 * KIB), nsid=controller.identity.nn)
    assert queue.execute(read).status in (Status.INVALID_FIELD, Status.INVALID_NAMESPACE)


def test_fabrics_commands_on_a_connected_io_queue(controller, queue, round_trip):
    assert queue.execute(controller.connect_command(2)).status == Status.COMMAND_SEQUENCE_ERROR
    disable = queue.execute(commands.property_set(Property.CC, 0))
    assert disable.status in (Status.INVALID_FIELD, Status.INVALID_OPCODE)
    round_trip(queue)
