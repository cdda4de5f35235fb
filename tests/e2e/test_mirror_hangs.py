# SPDX-License-Identifier: BSD-3-Clause
"""A member that hangs is dropped, hosts see no error, and its late I/O touches nobody's data."""

import os
import signal
from pathlib import Path

import pytest

from lab import NQN, RpcError, wait_until, xts
from lab.access import listen_address
from lab.buffers import bytes_in_use
from lab.faulty_file import FaultyFile, Operation
from lab.held_device import HeldDevice
from lab.nvme.compare_copy import compare
from lab.stacks import refusal
from lab.target import KIB, MIB, Target, cores

BLOCK, SIZE, LENGTH = 4 * KIB, 4 * MIB, 64 * KIB
TIMEOUT_MS = 1000
OTHER_NQN, FAR_NQN, FAR = f"{NQN}-other", f"{NQN}-far", listen_address("127.0.0.1", 4430)
SECRET = b"another tenant's"
STILL_HUNG = "bdev Bad still has the I/O that hung"


class Mirrored:
    """One worker serves a mirror of the bdev Bad and a file, and another tenant's RAM disk."""

    def __init__(self, lab, path="socket"):
        self.good = Path("/dev/shm", lab.directory().name)  # which a busy disk cannot hold up
        self.good.write_bytes(bytes(SIZE))
        lab.callback(self.good.unlink)
        self.lab, self.target = lab, Target(lab, path)
        self.rpc = self.target.rpc
        self.rpc("nvmf_create_transport", trtype="TCP")
        for nqn in (NQN, OTHER_NQN):
            self.rpc("nvmf_create_subsystem", nqn=nqn, allow_any_host=True)
            self.target.add_listener(nqn)
        self.target.add_ram_disk(OTHER_NQN, size=SIZE)
        other = self.target.controller(OTHER_NQN)
        self.other_queue, self.other_volume = self.target.io_queue(other), other.volume(1)

    def on_file(self, path, above=None):
        self.rpc("bdev_uring_create", name="Bad", filename=str(path), block_size=BLOCK)
        return self.export("Bad", above)

    def export(self, bad, above=None):
        self.bad = bad
        block_size = self.rpc("bdev_get_bdevs", name=bad)[0]["block_size"]
        self.rpc("bdev_uring_create", name="Good", filename=str(self.good), block_size=block_size)
        members = {"raid_level": "raid1", "base_bdevs": [bad, "Good"]}
        self.rpc("bdev_raid_create", name="Mirror", nvmfx_timeout_ms=TIMEOUT_MS, **members)
        self.await_in_step()
        self.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": self._stack(above)})
        controller = self.target.controller()
        self.queue, self.volume = self.target.io_queue(controller), controller.volume(1)
        self.data = os.urandom(LENGTH)
        self.queue.run(self.volume.write(0, self.data))
        self.queue.run(self.volume.flush())
        self.idle_bytes = bytes_in_use(self.target)
        return self

    def _stack(self, above):
        if above == "crypto":
            key = str(xts.save_key(self.lab.directory()))
            self.rpc("keyring_file_add_key", name="key", path=key)
            self.rpc("bdev_crypto_create", name="Safe", base_bdev_name="Mirror", key_name="key")
            return "Safe"
        if above == "volume":
            self.rpc("bdev_lvol_create_lvstore", bdev_name="Mirror", lvs_name="store")
            volume = {"lvol_name": "volume", "size_in_mib": 1, "thin_provision": True}
            self.rpc("bdev_lvol_create", lvs_name="store", **volume)
            return "store/volume"
        if above == "mirror":
            self.rpc("bdev_malloc_create", name="Ram", num_blocks=SIZE // BLOCK, block_size=BLOCK)
            members = {"raid_level": "raid1", "base_bdevs": ["Mirror", "Ram"]}
            self.rpc("bdev_raid_create", name="Upper", **members)
            self.await_in_step()
            return "Upper"
        return "Mirror"

    def mirrors(self):
        return self.target.daemon.status()["mirrors"]

    def await_in_step(self):
        def is_in_step():
            return all(each["state"] == "ok" and "progress" not in each for each in self.mirrors())

        wait_until(is_in_step, "the mirror to be in step")

    def is_dropped(self):
        members = [member for each in self.mirrors() for member in each["members"]]
        dropped = [each["bdev"] for each in members if each["drops"]]
        assert dropped in ([], [self.bad])
        return bool(dropped)

    def repeat_until_dropped(self, command, answer=b""):
        """Either member may serve a read, so several are in flight."""

        def run():
            for request in [self.queue.submit(command) for _ in range(4)]:
                assert self.queue.finish(request) == answer
            return self.is_dropped()

        wait_until(run, "the member to be dropped")

    def start_other_writes(self):
        """They take the buffers that were freed last, and have all their data but the end."""
        queue, data = self.other_queue, SECRET * (LENGTH // len(SECRET))
        queue.h2c_size = LENGTH // 2
        writes = [queue.submit(self.other_volume.write(n * LENGTH, data)) for n in range(8)]
        ends = []
        for write in writes:
            queue.await_r2t(write)
            first, end = queue.h2c_data(write)
            queue.send(first)
            ends.append(end)
        queue.run(self.other_volume.read(SIZE - BLOCK, BLOCK))

        def finish_and_check():
            queue.send(b"".join(ends))
            for write in writes:
                queue.finish(write)
            for number in range(len(writes)):
                assert queue.run(self.other_volume.read(number * LENGTH, LENGTH)) == data

        return finish_and_check

    def await_buffers(self):
        wait_until(lambda: bytes_in_use(self.target) <= self.idle_bytes, "the buffers to return")


@pytest.mark.parametrize(
    ("path", "above"),
    [("xdp", None), ("socket", "crypto"), ("socket", "volume"), ("socket", "mirror")],
)
def test_a_read_that_hangs_is_served_by_the_other_and_fills_nobodys_buffer(lab, path, above):
    disk = FaultyFile(lab, SIZE)
    mirrored = Mirrored(lab, path).on_file(disk.path, above)
    read = mirrored.volume.read(0, LENGTH)
    with disk.holding(Operation.READ):
        mirrored.repeat_until_dropped(read, mirrored.data)
        wait_until(
            lambda: bytes_in_use(mirrored.target) == mirrored.idle_bytes + LENGTH, "one buffer"
        )
        finish_other_writes = mirrored.start_other_writes()
    mirrored.await_in_step()
    finish_other_writes()
    mirrored.await_buffers()
    assert mirrored.queue.run(read) == mirrored.data


def test_a_compare_whose_read_hangs_keeps_its_bounce_buffer(lab):
    disk = FaultyFile(lab, SIZE)
    mirrored = Mirrored(lab).on_file(disk.path)
    with disk.holding(Operation.READ):
        mirrored.repeat_until_dropped(compare(mirrored.volume, 0, mirrored.data))
    mirrored.await_in_step()


@pytest.mark.parametrize("above", [None, "crypto"])
def test_a_write_that_hangs_takes_no_other_tenants_bytes_to_the_member(lab, above):
    """A frozen file system blocks a loop device before that has read the buffer."""
    device = HeldDevice(lab, SIZE)
    mirrored = Mirrored(lab).on_file(device.path, above)
    data = os.urandom(LENGTH)
    with device.held():
        mirrored.queue.run(mirrored.volume.write(0, data))
        assert mirrored.is_dropped()
        mirrored.queue.run(mirrored.volume.flush())
        mirrored.rpc("bdev_raid_remove_base_bdev", name="Bad")
        mirrored.queue.run(mirrored.volume.write(LENGTH, SECRET * (LENGTH // len(SECRET))))
        mirrored.start_other_writes()()

        assert STILL_HUNG in str(refusal(mirrored.rpc, "bdev_uring_delete", name="Bad"))
        assert STILL_HUNG in str(refusal(mirrored.rpc, "nvmfx_mirror_forget", base_bdev="Bad"))
        assert STILL_HUNG in mirrored.target.daemon.try_upgrade().stderr
        assert mirrored.queue.run(mirrored.volume.read(0, LENGTH)) == data

    def is_deleted():
        try:
            return mirrored.rpc("bdev_uring_delete", name="Bad")
        except RpcError as error:
            assert STILL_HUNG in str(error)
            return False

    wait_until(is_deleted, "the late write to end")
    assert device.file.read_bytes()[:LENGTH] == mirrored.good.read_bytes()[:LENGTH]
    mirrored.await_buffers()


def test_a_volume_that_was_dropped_stays_until_its_io_has_ended(lab):
    disk, mirrored = FaultyFile(lab, 2 * SIZE), Mirrored(lab)
    rpc = mirrored.rpc
    rpc("bdev_uring_create", name="Base", filename=str(disk.path), block_size=BLOCK)
    rpc("bdev_lvol_create_lvstore", bdev_name="Base", lvs_name="store")
    name = rpc("bdev_lvol_create", lvs_name="store", lvol_name="bad", size_in_mib=SIZE // MIB)
    mirrored.export(name)
    with disk.holding(Operation.READ):
        mirrored.repeat_until_dropped(mirrored.volume.read(0, LENGTH), mirrored.data)
        rpc("bdev_raid_delete", name="Mirror")
        for method, params in (
            ("bdev_lvol_delete", {"name": name}),
            ("bdev_lvol_delete_lvstore", {"lvs_name": "store"}),
            ("bdev_uring_delete", {"name": "Base"}),
        ):
            assert "still has the I/O that hung" in str(refusal(rpc, method, **params))


def test_a_mirror_goes_at_once_and_a_stop_says_what_it_waits_for(lab):
    disk = FaultyFile(lab, SIZE)
    mirrored = Mirrored(lab).on_file(disk.path)
    daemon = mirrored.target.daemon
    with disk.holding(Operation.FSYNC):
        mirrored.queue.run(mirrored.volume.write(0, mirrored.data))
        mirrored.queue.run(mirrored.volume.flush())
        assert mirrored.is_dropped()
        mirrored.rpc("bdev_raid_delete", name="Mirror")
        daemon.process.send_signal(signal.SIGTERM)
        wait_until(lambda: f"stopping may have to wait: {STILL_HUNG}" in daemon.log, "the reason")
    daemon.wait()


def test_a_remote_member_that_is_cut_off_is_dropped_and_caught_up(lab):
    mirrored, image = Mirrored(lab), lab.file(SIZE)
    flags = ["--cores", cores(1), "--listen", "127.0.0.1:4430", "--nqn", FAR_NQN]
    far = lab.daemon(mirrored.target.network.target, *flags, "--ns", image, "--allow-any-host")
    patience = {"ctrlr_loss_timeout_sec": -1, "reconnect_delay_sec": 1}
    mirrored.rpc("bdev_nvme_attach_controller", name="Far", subnqn=FAR_NQN, **FAR, **patience)
    mirrored.export("Farn1")
    queue, volume, data = mirrored.queue, mirrored.volume, os.urandom(LENGTH)
    far.suspend()
    try:
        reads = [queue.submit(volume.read(0, LENGTH)) for _ in range(8)]
        queue.run(volume.write(LENGTH, data))
        assert [queue.finish(each) for each in reads] == [mirrored.data] * len(reads)
        assert mirrored.is_dropped()
        queue.run(volume.write(0, data))
        finish_other_writes = mirrored.start_other_writes()
    finally:
        far.resume()
    mirrored.await_in_step()
    finish_other_writes()
    assert image.read_bytes()[: 2 * LENGTH] == data + data
    mirrored.await_buffers()
