# SPDX-License-Identifier: BSD-3-Clause
"""What happens when another program opens, removes or truncates a file that is exported."""

import contextlib
import os
import shutil
import socket
from pathlib import Path

import pytest

from lab import NQN, PATIENCE, RpcError, wait_until
from lab.namespace import run
from lab.nvme.commands import Status
from lab.process import Process
from lab.state import Machine
from lab.target import KIB, MIB, Target

SIZE, BLOCK = 4 * MIB, 4 * KIB
DATA = os.urandom(BLOCK)
INTERNAL_ERROR = 0x6


@pytest.fixture(scope="module")
def shared_target(module_lab):
    return Target(module_lab, "socket", "ram:1M")


@pytest.fixture
def image(lab):
    return lab.file(SIZE)


@pytest.fixture
def export(lab, target):
    def delete():
        with contextlib.suppress(RpcError):  # it has gone, or has lost its data
            target.rpc("bdev_aio_delete", name="File")

    def add(filename, **params):
        target.rpc("bdev_aio_create", name="File", filename=str(filename), **params)
        lab.callback(delete)
        nsid = target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "File"})
        controller = target.controller()
        return target.io_queue(controller), controller.volume(nsid)

    return add


@pytest.fixture(params=["file", "device"])
def disk(request, lab, image):
    if request.param == "file":
        return image
    device = run("losetup", "--find", "--show", image).stdout.strip()
    lab.callback(run, "losetup", "--detach", device)
    return Path(device)


def start_qemu(lab, target, disk):
    """A stopped machine with that disk. It has either its locks or a reason to have ended."""
    folder = lab.directory()
    command = "qemu-system-x86_64 -S -nodefaults -display none -m 16".split()
    command += ["-drive", f"file={disk},format=raw,if=virtio"]
    command += ["-qmp", f"unix:{folder}/qmp,server,nowait"]
    qemu = Process(target.network.host, command, folder)
    lab.callback(qemu.kill)
    wait_until(lambda: answers(folder / "qmp") or not qemu.running(), "QEMU")
    return qemu


def answers(monitor):
    """QEMU takes commands only once its devices are set up."""
    with socket.socket(socket.AF_UNIX) as stream, contextlib.suppress(OSError):
        stream.settimeout(PATIENCE)
        stream.connect(str(monitor))
        stream.sendall(b'{"execute": "qmp_capabilities"}')
        with stream.makefile() as lines:
            return any("return" in line for line in lines)
    return False


def qemu_io(disk, command, *flags):
    return run("qemu-io", "-f", "raw", *flags, "-c", command, disk, check=False)


@pytest.mark.parametrize("params", [{}, {"readonly": True}, {"nvmfx_shared": True}], ids=str)
def test_an_image_that_qemu_writes_is_refused(lab, target, export, disk, params):
    qemu = start_qemu(lab, target, disk)
    assert qemu.running(), qemu.log
    with pytest.raises(RpcError, match=f"{disk}: in use: QEMU"):
        export(disk, block_size=BLOCK, **params)
    qemu.kill()
    export(disk, block_size=BLOCK, **params)


def test_qemu_refuses_an_exported_image(lab, target, export, disk):
    export(disk)
    qemu = start_qemu(lab, target, disk)
    qemu.wait(status=1)
    assert 'Failed to get "write" lock' in qemu.stderr
    assert "lock" in qemu_io(disk, "write -P 7 0 512").stderr
    assert "lock" in run("qemu-img", "create", "-f", "raw", disk, "1M", check=False).stderr
    assert disk.read_bytes() == bytes(SIZE)
    target.rpc("bdev_aio_delete", name="File")
    assert qemu_io(disk, "write -P 7 0 512").returncode == 0


def test_an_image_that_qemu_took_between_two_starts_is_pending_until_it_is_free(lab, target):
    machine = Machine(lab)
    machine.export(machine.one)
    machine.kill()
    qemu = start_qemu(lab, target, machine.one)
    assert qemu.running(), qemu.log
    machine.restart()
    assert "QEMU" in machine.pending()["File0"]
    qemu.kill()
    wait_until(lambda: not machine.pending(), "the image to be taken back")


def test_qemu_may_read_what_is_exported_read_only(export, image):
    export(image, readonly=True)
    assert qemu_io(image, "read 0 512", "-r").returncode == 0
    assert "lock" in qemu_io(image, "write 0 512").stderr


def replace(image):
    other = image.with_name("other.img")
    shutil.copy(image, other)
    other.rename(image)


def rotate(image):
    shutil.copy(image.rename(image.with_name("old.img")), image)


def truncate_and_grow(image):
    os.truncate(image, 0)
    os.truncate(image, SIZE)


LOSSES = [
    (Path.unlink, "deleted"),
    (replace, "replaced"),
    (rotate, "replaced"),
    (lambda image: os.truncate(image, SIZE - 512), "truncated"),
    (truncate_and_grow, "truncated"),
    (lambda image: image.write_bytes(os.urandom(SIZE)), "truncated"),
]


@pytest.mark.parametrize("settle", ["flush", "fua"])
@pytest.mark.parametrize(("lose_data", "word"), LOSSES)
def test_a_lost_file_fails_its_device(target, export, image, round_trip, lose_data, word, settle):
    queue, volume = export(image)
    queue.run(volume.write(0, DATA, fua=True))
    lose_data(image)
    first = volume.flush() if settle == "flush" else volume.write(0, DATA, fua=True)
    for command in (first, volume.read(0, BLOCK), volume.write(0, DATA), volume.flush()):
        request = queue.execute(command)
        assert (request.status, request.do_not_retry) == (INTERNAL_ERROR, True)
    round_trip(queue)
    with pytest.raises(RpcError, match=f"File is deleted: {image}: was {word} while in use"):
        target.rpc("bdev_aio_delete", name="File")


def test_a_write_that_makes_the_file_whole_again_hides_nothing(export, image):
    queue, volume = export(image)
    queue.run(volume.write(0, DATA, fua=True))
    os.truncate(image, 0)
    queue.execute(volume.write(SIZE - BLOCK, DATA))
    assert queue.execute(volume.flush()).status == INTERNAL_ERROR


def test_a_host_that_only_reads_is_not_left_with_zeros(target, export, image):
    image.write_bytes(DATA * (SIZE // BLOCK))
    queue, volume = export(image, readonly=True)
    assert queue.run(volume.read(0, BLOCK)) == DATA
    truncate_and_grow(image)
    wait_until(lambda: queue.execute(volume.read(0, BLOCK)).status == INTERNAL_ERROR, "a failure")
    assert f"{image}: was truncated while in use" in target.daemon.log


def test_the_log_says_how_to_rescue_a_deleted_file(target, export, image):
    queue, volume = export(image)
    queue.run(volume.write(0, DATA))
    image.unlink()
    assert queue.execute(volume.flush()).status == INTERNAL_ERROR
    (line,) = (each for each in target.daemon.log.splitlines() if f"{image}: was deleted" in each)
    assert Path(line.split()[-1]).read_bytes()[:BLOCK] == DATA


def test_a_rescan_accepts_a_smaller_file_and_nothing_else(target, export, image):
    queue, volume = export(image)
    queue.run(volume.write(0, DATA))
    os.truncate(image, MIB)
    assert queue.execute(volume.flush()).status == INTERNAL_ERROR
    target.rpc("bdev_aio_rescan", name="File")
    queue.run(volume.flush())
    assert queue.run(volume.read(0, BLOCK)) == DATA

    truncate_and_grow(image)
    with pytest.raises(RpcError, match="was truncated while in use"):
        target.rpc("bdev_aio_rescan", name="File")
    assert queue.execute(volume.flush()).status == INTERNAL_ERROR


@pytest.mark.parametrize("folder", ["/var/tmp", "/dev/shm"])
def test_what_loses_no_data_is_no_failure(lab, target, export, folder):
    home = Path(folder, lab.directory().name + "-images")
    home.mkdir()
    lab.callback(shutil.rmtree, home)
    image = home / "disk.img"
    image.write_bytes(bytes(SIZE))
    queue, volume = export(image)
    last = SIZE - BLOCK
    for harmless in (
        lambda: queue.run(volume.write(last, DATA)),
        lambda: queue.run(volume.write_zeroes(last, BLOCK)),
        lambda: queue.run(volume.dataset_management([(0, SIZE)])),
        lambda: shutil.copy(image, home / "backup.img"),
        lambda: os.truncate(image, 2 * SIZE),
        lambda: target.rpc("bdev_aio_rescan", name="File"),
        lambda: os.link(image, home / "link.img"),
        lambda: image.rename(home / "renamed.img"),
    ):
        harmless()
        assert queue.execute(volume.flush()).status == Status.SUCCESS
    assert target.rpc("bdev_aio_delete", name="File") is True


@pytest.mark.parametrize("params", [{}, {"fallocate": True}, {"fallocate": False}], ids=str)
def test_fallocate_false_keeps_a_files_space(target, export, image, params):
    image.write_bytes(b"x" * SIZE)
    queue, volume = export(image, **params)
    zeroes = volume.write_zeroes(0, MIB)
    zeroes.dwords = (*zeroes.dwords[:2], zeroes.dwords[2] | 1 << 25)  # it may deallocate
    queue.run(zeroes)
    queue.run(volume.dataset_management([(MIB, MIB)]))
    assert queue.run(volume.read(0, BLOCK)) == bytes(BLOCK)
    keeps = params == {"fallocate": False}
    assert (image.stat().st_blocks * 512 >= SIZE) == keeps
    saved = target.rpc("framework_get_config", name="bdev")
    (call,) = (each["params"] for each in saved if each["params"]["name"] == "File")
    assert (call.get("fallocate") is False) == keeps
