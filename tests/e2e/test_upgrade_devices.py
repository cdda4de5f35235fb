# SPDX-License-Identifier: BSD-3-Clause
"""Each kind of bdev across a live upgrade, and across one that is abandoned."""

import ctypes
import errno
import fcntl
import os
import re
import resource
from pathlib import Path
from uuid import UUID

import pytest
from test_drive_erase import CRYPTO_ERASE, SANITIZE, send
from test_remote_controller import BACK_NQN, PATIENT, WHERE, Chain

from lab import NQN, RpcError, wait_until
from lab.dying_successor import upgrade_after_deaths
from lab.fake_drive import DriveMachine, raw_command
from lab.faulty_file import FaultyFile, Operation
from lab.namespace import run
from lab.nvme.commands import Status
from lab.nvme.controller import Controller
from lab.nvme.queue import Queue
from lab.nvme.reservations import Node, Type
from lab.state import replace_by_stranger
from lab.target import KIB, MIB, Target

BLOCK = 4 * KIB
HUGE_PAGES = "/sys/kernel/mm/transparent_hugepage/enabled"
INTERNAL_ERROR, WRITE_FAULT = 0x6, 0x280
UNAME26 = 0x20000  # uname() reports Linux 2.6 to a process with this personality


class Writer:
    """Each call reads back the blocks that the earlier ones wrote, and writes one more."""

    def __init__(self, queue, *volumes):
        self.queue, self.written = queue, [(volume, bytearray()) for volume in volumes]
        self()

    def __call__(self):
        for volume, written in self.written:
            data = os.urandom(BLOCK)
            self.queue.run(volume.write(len(written), data))
            written.extend(data)
            assert self.queue.run(volume.read(0, len(written))) == written


def connect(target, *nsids):
    controller = target.controller()
    return target.io_queue(controller), *map(controller.volume, nsids)


def kib_of(daemon, field):
    """Of the mappings of RAM disks."""
    mappings = Path(f"/proc/{daemon.pid}/smaps").read_text()
    return sum(map(int, re.findall(rf"memfd:RAM disk.*?^{field}: +(\d+)", mappings, re.S | re.M)))


def allocated(daemon):
    """The bytes that RAM disks take, mapped or not."""
    files = Path(f"/proc/{daemon.pid}/fd").iterdir()
    disks = [each for each in files if "memfd:RAM disk" in os.path.realpath(each)]
    return sum(512 * disk.stat().st_blocks for disk in disks)


def test_devices_keep_their_data_identities_and_settings(lab):
    image = lab.file(4 * MIB)
    target = Target(lab, "socket", "ram:8M", image, "null:1G")
    target.rpc("bdev_uring_create", name="Spare", filename=str(lab.file(MIB)), readonly=True)
    target.rpc("bdev_null_resize", name="Null0", new_size=2048)
    target.rpc("bdev_set_qos_limit", name="File0", rw_ios_per_sec=50000)
    target.rpc("bdev_enable_histogram", name="Malloc0", enable=True)
    queue, ram, file, null = connect(target, 1, 2, 3)
    check = Writer(queue, ram, file)

    def reports():
        return [target.rpc(method) for method in ("bdev_get_bdevs", "nvmfx_get_config")]

    before = reports()
    upgrade_after_deaths(lab, target.daemon, check)
    histogram = target.rpc("bdev_get_histogram", name="Malloc0")
    target.daemon.upgrade("--binary", target.daemon.program)
    assert reports() == before
    assert target.rpc("bdev_get_histogram", name="Malloc0") == histogram
    check()
    assert queue.run(null.read(2047 * MIB, BLOCK)) == bytes(BLOCK)
    target.daemon.stop()
    assert image.read_bytes().startswith(check.written[1][1])


def test_a_ram_disk_is_not_copied_and_takes_only_what_is_written(lab):
    target = Target(lab, "socket", "ram:64M")
    daemon, (queue, ram) = target.daemon, connect(target, 1)
    data = os.urandom(128 * KIB)
    across_two_huge_pages = 4 * MIB - 64 * KIB
    queue.run(ram.write(across_two_huge_pages, data))
    has_huge_pages = "[never]" not in Path(HUGE_PAGES).read_text()
    if has_huge_pages:
        wait_until(lambda: allocated(daemon) > 4 * MIB, "huge pages")

    daemon.upgrade()
    assert kib_of(daemon, "Rss") < 128
    assert queue.run(ram.read(across_two_huge_pages, len(data))) == data
    assert kib_of(daemon, "ShmemPmdMapped") * KIB == (4 * MIB if has_huge_pages else 0)
    for offset in range(6 * MIB - BLOCK, 62 * MIB, 2 * MIB):
        assert queue.run(ram.read(offset, 2 * BLOCK)) == bytes(2 * BLOCK)
    assert allocated(daemon) <= 4 * MIB + BLOCK

    queue.run(ram.write_zeroes(0, 8 * MIB))
    assert queue.run(ram.read(across_two_huge_pages, len(data))) == bytes(len(data))
    assert allocated(daemon) == BLOCK


@pytest.mark.parametrize("limit", ["-f", "-n"])
def test_a_ram_disk_without_a_memfd_works_and_refuses_the_upgrade(lab, limit):
    target = Target(lab, "socket", "null:1M")
    pid = target.daemon.pid
    kind, value = {
        "-f": (resource.RLIMIT_FSIZE, 32 * MIB),
        "-n": (resource.RLIMIT_NOFILE, len(os.listdir(f"/proc/{pid}/fd")) + 4),
    }[limit]
    usual = resource.prlimit(pid, kind, (value, resource.prlimit(pid, kind)[1]))
    nsid = target.add_ram_disk(NQN, size=64 * MIB)
    resource.prlimit(pid, kind, usual)
    check = Writer(*connect(target, nsid))
    result = target.daemon.try_upgrade()
    assert result.returncode == 1 and f"`ulimit {limit}`" in result.stderr
    check()


def test_a_file_stays_locked_under_a_new_name(lab):
    image = lab.file(MIB)
    target = Target(lab, "socket", image)
    check = Writer(*connect(target, 1))
    renamed = image.rename(image.with_name("renamed.img"))

    def check_locks():
        check()
        with renamed.open("r+b") as file, pytest.raises(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        assert "lock" in run("qemu-io", "-fraw", "-cflush", renamed, check=False).stderr

    upgrade_after_deaths(lab, target.daemon, check_locks)
    target.rpc("bdev_aio_delete", name="File0")
    with renamed.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_block_device_stays_exclusive(lab):
    device = run("losetup", "--find", "--show", lab.file(MIB)).stdout.strip()
    lab.callback(run, "losetup", "--detach", device)
    target = Target(lab, "socket", device)
    check = Writer(*connect(target, 1))
    target.daemon.upgrade()
    check()
    with pytest.raises(OSError, match=os.strerror(errno.EBUSY)):
        os.open(device, os.O_RDONLY | os.O_EXCL)
    target.daemon.stop()


def truncate_and_regrow(path):
    os.truncate(path, 0)
    os.truncate(path, MIB)


def test_files_that_lost_their_data_keep_failing_and_later_losses_are_noticed(lab):
    harms = [os.unlink, replace_by_stranger, truncate_and_regrow]
    images = [lab.file(MIB) for _ in 2 * harms]
    target = Target(lab, "socket", *images)
    queue, *volumes = connect(target, *range(1, len(images) + 1))

    def failing():
        return [bool(queue.execute(volume.flush()).status) for volume in volumes]

    # The old daemon has no I/O by which to notice these.
    for harm, image in zip(harms, images, strict=False):
        harm(image)
    target.daemon.upgrade()
    assert failing() == [True] * 3 + [False] * 3
    for harm, image in zip(harms, images[3:], strict=True):
        harm(image)
    assert all(failing())
    for number in range(len(images)):
        with pytest.raises(RpcError, match="while in use"):
            target.rpc("bdev_aio_delete", name=f"File{number}")


def test_an_upgrade_syncs_nothing_and_forgets_no_failed_sync(lab):
    disk = FaultyFile(lab)
    target = Target(lab, "socket", "null:1M")
    volume, (queue,) = disk.export(target), connect(target)
    data = os.urandom(BLOCK)
    queue.run(volume.write(0, data))
    target.daemon.upgrade()
    assert disk.durable[:BLOCK] != data
    queue.run(volume.flush())
    assert disk.durable[:BLOCK] == data

    with disk.failing(Operation.FSYNC):
        assert queue.execute(volume.flush()).status == WRITE_FAULT
    target.daemon.upgrade()
    assert queue.execute(volume.flush()).status == WRITE_FAULT
    with pytest.raises(RpcError, match="cannot sync"):
        target.rpc("bdev_uring_delete", name="faulty")


def test_storage_that_is_lost_stays_so_until_it_returns(lab):
    disk = FaultyFile(lab)
    target = Target(lab, "socket", "null:1M")
    volume, (queue,) = disk.export(target), connect(target)
    with disk.failing(Operation.READ):
        assert queue.execute(volume.read(0, BLOCK)).status != Status.SUCCESS
        target.daemon.upgrade()
        assert target.daemon.status()["failed_bdevs"] == ["faulty"]
    wait_until(lambda: not target.daemon.status()["failed_bdevs"], "its return")
    Writer(queue, volume)


def test_a_pending_file_is_still_waited_for(machine):
    machine.export(machine.one, machine.two)
    uuids = machine.uuids()
    away = machine.one.rename(machine.folder / "away.img")
    machine.restart()
    pending = machine.pending()
    assert list(pending) == ["File0"]
    machine.daemon.upgrade()
    assert (machine.pending(), machine.uuids()) == (pending, uuids)
    away.rename(machine.one)
    wait_until(lambda: not machine.pending(), "the file's return")
    controller = machine.connect()
    Writer(controller.io_queue(), *controller.volumes.values())
    machine.rpc("bdev_null_create", name="Later", num_blocks=8, block_size=512)
    machine.restart()
    assert machine.uuids() == uuids and len(machine.rpc("bdev_get_bdevs")) == 3


class TestDrive:
    @pytest.fixture
    def machine(self, lab, monkeypatch):
        made = DriveMachine(lab, monkeypatch)
        made.export_drive()
        yield made
        made.assert_kept_the_rules()

    def test_it_is_neither_reset_nor_shut_down(self, lab, machine):
        controller = machine.connect()
        queue = controller.io_queue()
        check = Writer(queue, *controller.volumes.values())
        before = machine.controls(), machine.bdevs(), machine.listed()

        def check_around_the_rings():
            check()
            for _ in range(100):
                queue.run(controller.volumes[1].flush())
            for _ in range(10):
                machine.rpc("bdev_nvme_get_controller_health_info", name="Nvme0")

        upgrade_after_deaths(lab, machine.daemon, check_around_the_rings)
        machine.daemon.upgrade("--binary", machine.daemon.program)
        check_around_the_rings()
        assert (machine.controls(), machine.bdevs(), machine.listed()) == before

        # The worker learns of this reset only from the next daemon.
        machine.drive("reset", "Nvme0")
        machine.daemon.upgrade()
        check()
        machine.daemon.stop()
        assert machine.controls()[-1] >> 14 & 3 == 1, "the last daemon shuts it down"

    def test_an_upgrade_is_refused_during_a_format(self, machine):
        machine.unexport()
        pid = machine.daemon.pid
        machine.set(holds_erasure=True)
        formatting = machine.start_drive("format", "Nvme0", "--force")
        machine.await_erasure("formatted")
        result = machine.daemon.try_upgrade()
        assert result.returncode == 1 and machine.daemon.pid == pid
        assert "is being formatted" in result.stderr
        machine.set(holds_erasure=False)
        formatting.wait()
        erased = machine.bdevs()
        machine.daemon.upgrade()
        assert machine.bdevs() == erased

    def test_a_sanitize_that_the_drive_runs_by_itself_is_followed_on(self, machine):
        machine.unexport()
        machine.set(holds_erasure=True)
        assert send(machine, raw_command(SANITIZE, CRYPTO_ERASE)) == 0
        machine.daemon.upgrade()
        with pytest.raises(RpcError, match="is being sanitized"):
            machine.add_namespace("Nvme0n1")
        machine.set(holds_erasure=False)
        wait_until(lambda: machine.listed()["state"] == "attached", "the sanitize's end")
        machine.add_namespace("Nvme0n1")


def test_a_drive_is_not_handed_over_before_linux_6(lab, monkeypatch):
    machine, personality = DriveMachine(lab, monkeypatch), ctypes.CDLL(None).personality
    usual = personality(UNAME26)
    try:
        machine.export_drive()
    finally:
        personality(usual)
    result = machine.daemon.try_upgrade()
    assert result.returncode == 1 and "needs Linux 6.0" in result.stderr


def dial_back(chain):
    stream = chain.lab.enter_context(chain.namespace.socket())
    stream.connect((WHERE["traddr"], int(WHERE["trsvcid"])))
    return Queue(stream)


class TestRemote:
    """The front daemon is stopped first, since it must flush."""

    def test_the_successor_is_the_same_host_and_its_flush_covers_earlier_writes(self, lab):
        disk = FaultyFile(lab)
        chain = Chain(lab, workers=2).start_back(disk.path).export()
        queue, volume = chain.connect()
        check, host = Writer(queue, volume), chain.controller()["host"]
        upgrade_after_deaths(lab, chain.front.daemon, check)
        chain.front.daemon.upgrade("--binary", chain.front.daemon.program)
        assert chain.controller()["host"] == host

        def controllers():
            return chain.back.rpc("nvmf_subsystem_get_controllers", nqn=BACK_NQN)

        wait_until(lambda: len(controllers()) == 1, "the earlier associations to end")
        written = check.written[0][1]
        assert not disk.durable.startswith(written)
        # Only the old daemon has written, and this one must still flush as it detaches.
        chain.rpc("bdev_nvme_detach_controller", name="Far")
        assert disk.durable.startswith(written)
        chain.back.stop()

    def test_its_reservation_still_counts(self, lab):
        chain = Chain(lab).start_back()
        holder = Controller(lambda: dial_back(chain), BACK_NQN)
        holder.host_id = UUID(holder.host_nqn.rpartition(":")[2]).bytes
        node = Node(holder.connect().enable(), holder.io_queue(), key=7)
        node.queue.run(node.register())
        node.queue.run(node.acquire(Type.EXCLUSIVE_ACCESS))
        node.queue.socket.close()
        holder.admin.socket.close()
        check = Writer(*chain.export(hostnqn=holder.host_nqn).connect())
        chain.front.daemon.upgrade()
        check()
        chain.front.daemon.stop()

    def test_one_that_is_out_of_reach_is_tried_on(self, lab):
        chain = Chain(lab).start_back().export(**PATIENT, fast_io_fail_timeout_sec=1)
        queue, volume = chain.connect()
        check = Writer(queue, volume)
        chain.back.kill()
        chain.await_log("I/O fails until")
        chain.front.daemon.upgrade()
        assert queue.execute(volume.read(0, BLOCK)).status == INTERNAL_ERROR
        chain.start_back().await_state("enabled")
        check()
        chain.front.daemon.stop()

    def test_the_old_daemon_stays_if_the_successor_is_not_let_in(self, lab):
        chain = Chain(lab).start_back().export()
        check = Writer(*chain.connect())
        rules = "table inet t { chain c { type filter hook input priority 0; %s; }; }"
        chain.namespace.run("nft", rules % "tcp dport 4430 tcp flags syn reject with tcp reset")
        result = chain.front.daemon.try_upgrade()
        assert result.returncode == 1 and "a second time" in result.stderr
        check()
        chain.front.daemon.stop()
