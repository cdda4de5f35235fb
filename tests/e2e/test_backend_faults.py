# SPDX-License-Identifier: BSD-3-Clause
"""What Flush and FUA promise, and what hosts are told when a file fails or its disk is full."""

import contextlib
import errno
import os

import pytest

from lab import NQN, RpcError, wait_until
from lab.faulty_file import FaultyFile, Operation
from lab.namespace import run
from lab.nvme import commands
from lab.nvme.commands import Feature, Status
from lab.nvme.controller import CC_ENABLED, CSTS_FATAL
from lab.target import KIB, MIB, Target

BLOCK = 4 * KIB
CAPACITY_EXCEEDED, WRITE_FAULT, UNRECOVERED_READ_ERROR = 0x081, 0x280, 0x281
FUA = 1 << 30
SHUTDOWN, SHUTDOWN_COMPLETE = CC_ENABLED | 1 << 14, 2 << 2


@pytest.fixture(scope="module")
def shared_target(module_lab, path):
    # The daemon must see what the tests mount later.
    folder = module_lab.directory()
    run("mount", "--make-shared", "-t", "tmpfs", "shared", folder)
    module_lab.callback(run, "umount", "--lazy", folder)
    target = Target(module_lab, path, "ram:1M", workers=2)
    target.folder = folder
    yield target
    target.assert_path_carried(1)


@pytest.fixture
def export(lab, target):
    """Adds a namespace for the length of the test. Returns its volume."""

    def delete():
        with contextlib.suppress(RpcError):  # it has gone, or a sync was made to fail
            target.rpc("bdev_uring_delete", name="faulty")

    def add(filename, block_size):
        target.rpc(
            "bdev_uring_create", name="faulty", filename=str(filename), block_size=block_size
        )
        lab.callback(delete)
        nsid = target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "faulty"})
        return commands.Volume(nsid, block_size, 0)

    return add


@pytest.fixture(params=["direct", "cached", "device"])
def access(request):
    return request.param


@pytest.fixture
def disk(lab, target, export, access):
    disk = FaultyFile(lab, folder=target.folder)
    name = disk.path
    if access == "device":
        name = run("losetup", "--find", "--show", "--direct-io=on", disk.path).stdout.strip()
        lab.callback(run, "losetup", "--detach", name)
    # Blocks smaller than a page go through the page cache.
    disk.volume = export(name, 512 if access == "cached" else BLOCK)
    assert (f"{name}: no direct I/O" in target.daemon.log) == (access == "cached")
    return disk


def write_block(queue, volume, **how):
    data = os.urandom(BLOCK)
    queue.run(volume.write(0, data, **how))
    return data


def test_flush_and_fua_make_writes_durable(target, controller, queue, disk):
    volume, other_queue = disk.volume, target.io_queue(controller)
    flushes = [volume.flush(), commands.Command(0x00, commands.ALL_NAMESPACES)]
    for settle in (*flushes, volume.read(0, BLOCK, fua=True)):
        data = write_block(queue, volume)
        assert disk.durable[:BLOCK] != data, "the file must drop what was not flushed"
        other_queue.run(settle)
        assert disk.durable[:BLOCK] == data

    assert write_block(queue, volume, fua=True) == disk.durable[:BLOCK]
    zeroes = volume.write_zeroes(0, BLOCK)
    zeroes.dwords = (*zeroes.dwords[:2], zeroes.dwords[2] | FUA)
    queue.run(zeroes)
    assert disk.durable[:BLOCK] == bytes(BLOCK)

    controller.admin.run(commands.set_features(Feature.VOLATILE_WRITE_CACHE, 0))
    assert write_block(queue, volume) == disk.durable[:BLOCK]


def test_flushes_at_the_same_time_each_cover_their_write(target, controller, disk):
    queues = [target.io_queue(controller) for _ in range(4)]
    for _ in range(10):
        flushes = []
        for index, queue in enumerate(queues):
            data = os.urandom(BLOCK)
            queue.run(disk.volume.write(index * BLOCK, data))
            flushes.append((data, queue.submit(disk.volume.flush())))
        for index, (data, flush) in reversed(list(enumerate(flushes))):
            queues[index].finish(flush)
            assert disk.durable[index * BLOCK :][:BLOCK] == data


def test_shutdown_and_deleting_make_writes_durable(target, controller, queue, disk):
    data = write_block(queue, disk.volume)
    controller.set_cc(SHUTDOWN)
    wait_until(lambda: controller.csts() & SHUTDOWN_COMPLETE, "the shutdown")
    assert disk.durable[:BLOCK] == data
    data = write_block(target.io_queue(target.controller()), disk.volume)
    assert target.rpc("bdev_uring_delete", name="faulty") is True
    assert disk.durable[:BLOCK] == data


def test_a_read_error_brings_no_data(queue, disk, round_trip):
    disk.contents[64 * KIB : 128 * KIB] = data = os.urandom(64 * KIB)
    read = disk.volume.read(64 * KIB, len(data))
    with disk.failing(Operation.READ):
        request = queue.execute(read)
        assert (request.status, request.received) == (UNRECOVERED_READ_ERROR, b"")
        round_trip(queue)
    assert queue.run(read) == data


@pytest.mark.parametrize("access", ["direct", "device"])
@pytest.mark.parametrize(
    ("code", "status"), [(errno.EIO, WRITE_FAULT), (errno.ENOSPC, CAPACITY_EXCEEDED)]
)
def test_a_write_error(queue, disk, round_trip, code, status):
    before = write_block(queue, disk.volume)
    with disk.failing(Operation.WRITE, code):
        assert queue.execute(disk.volume.write(0, os.urandom(BLOCK))).status == status
        round_trip(queue)
    assert queue.run(disk.volume.read(0, BLOCK)) == before
    assert write_block(queue, disk.volume, fua=True) == disk.durable[:BLOCK]
    queue.run(disk.volume.flush())


@pytest.mark.parametrize("access", ["cached"])
def test_no_flush_succeeds_once_the_page_cache_has_lost_a_write(target, controller, disk):
    queues = [target.io_queue(controller) for _ in range(4)]
    data = write_block(queues[0], disk.volume)
    with disk.failing(Operation.WRITE):
        flushes = [(queue, queue.submit(disk.volume.flush())) for queue in queues * 8]
        assert {queue.wait(flush).status for queue, flush in flushes} == {WRITE_FAULT}
    for command in (disk.volume.flush(), disk.volume.write(BLOCK, data, fua=True)):
        assert queues[0].execute(command).status == WRITE_FAULT
    assert disk.durable[:BLOCK] != data


def test_a_failed_flush_is_remembered(target, controller, queue, disk, ram, round_trip):
    write_block(queue, disk.volume)
    with disk.failing(Operation.FSYNC):
        assert queue.execute(disk.volume.flush()).status == WRITE_FAULT
    assert queue.execute(disk.volume.flush()).status == WRITE_FAULT
    round_trip(queue)
    queue.run(ram.flush())
    controller.set_cc(SHUTDOWN)
    wait_until(lambda: controller.csts() & CSTS_FATAL, "the shutdown to fail")
    assert not controller.csts() & SHUTDOWN_COMPLETE
    with pytest.raises(RpcError, match="faulty is deleted: .* cannot sync: Input/output error"):
        target.rpc("bdev_uring_delete", name="faulty")


@pytest.mark.parametrize("access", ["direct", "cached"])
@pytest.mark.parametrize("code", [errno.ECANCELED, errno.EAGAIN, errno.EINTR])
def test_a_sync_that_the_server_fails_is_remembered_whatever_the_errno(queue, disk, code):
    write_block(queue, disk.volume)
    with disk.failing(Operation.FSYNC, code):
        assert queue.execute(disk.volume.flush()).status
    assert queue.execute(disk.volume.flush()).status == WRITE_FAULT


@pytest.mark.parametrize("access", ["direct"])
@pytest.mark.parametrize(
    ("operation", "code", "is_remembered"),
    [
        (Operation.WRITE, errno.EIO, True),
        (Operation.WRITE, errno.EREMOTEIO, True),
        (Operation.FSYNC, errno.ENOSPC, True),
        (Operation.WRITE, errno.ENOSPC, False),
        (Operation.WRITE, errno.ECANCELED, False),
    ],
)
def test_a_failed_fua_write_is_remembered_if_its_sync_may_have_failed(
    queue, disk, operation, code, is_remembered
):
    with disk.failing(operation, code):
        assert queue.execute(disk.volume.write(0, bytes(BLOCK), fua=True)).status
    expected = WRITE_FAULT if is_remembered else Status.SUCCESS
    assert queue.execute(disk.volume.flush()).status == expected


def test_a_large_preferred_transfer_size_does_not_prevent_direct_io(lab, target, queue, export):
    disk = FaultyFile(lab, folder=target.folder, st_blksize=MIB)
    assert disk.path.stat().st_blksize == MIB
    assert write_block(queue, export(disk.path, BLOCK)) == disk.contents[:BLOCK]
    assert f"{disk.path}: no direct I/O" not in target.daemon.log


def test_deleting_fails_if_its_sync_does(target, queue, disk):
    write_block(queue, disk.volume)
    with disk.failing(Operation.FSYNC), pytest.raises(RpcError, match="may be lost") as failure:
        target.rpc("bdev_uring_delete", name="faulty")
    assert failure.value.code == -errno.EIO
    assert "faulty" not in [bdev["name"] for bdev in target.rpc("bdev_get_bdevs")]


@pytest.mark.parametrize("file_system", ["ext4", "tmpfs"])
def test_a_full_disk(lab, target, queue, export, round_trip, file_system):
    folder = target.folder / file_system
    folder.mkdir()
    if file_system == "ext4":
        image = lab.file(2 * MIB)
        run("mkfs.ext4", "-qF", "-O", "^has_journal", "-b", BLOCK, image)
        run("mount", "-o", "loop", image, folder)
    else:
        run("mount", "-t", "tmpfs", "-o", "size=2M", "small", folder)
    lab.callback(run, "umount", "--lazy", folder)
    (folder / "ballast").write_bytes(os.urandom(MIB))
    run("truncate", "-s", "8M", folder / "disk.img")
    volume = export(folder / "disk.img", BLOCK)

    chunk, written = 64 * KIB, b""
    while True:
        write = volume.write(len(written), os.urandom(chunk))
        if (request := queue.execute(write)).status != Status.SUCCESS:
            break
        written += write.data
    assert (request.status, request.do_not_retry) == (CAPACITY_EXCEEDED, True)
    round_trip(queue)
    queue.run(volume.flush())
    found = [queue.run(volume.read(offset, chunk)) for offset in range(0, len(written), chunk)]
    assert b"".join(found) == written != b""

    (folder / "ballast").unlink()
    queue.run(write)
    assert queue.run(volume.read(len(written), chunk)) == write.data
