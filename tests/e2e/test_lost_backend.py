# SPDX-License-Identifier: BSD-3-Clause
"""A backend that is lost where another daemon may have it: path errors, ANA, status and metrics."""

import contextlib
import errno
import os

import pytest

from lab import NQN, RpcError, wait_until
from lab.access import (
    ANA_CHANGED,
    PATH_STATUS,
    Ana,
    ana_log,
    enable_events,
    io_commands,
    listen_address,
)
from lab.faulty_file import FaultyFile, Operation
from lab.metrics import METRICS_ADDRESS, Metrics
from lab.namespace import run
from lab.nvme import commands
from lab.target import KIB, MIB, Target, cores

BLOCK = 4 * KIB
DATA = os.urandom(BLOCK)
INACCESSIBLE, WRITE_FAULT, READ_ERROR = PATH_STATUS[Ana.INACCESSIBLE], 0x280, 0x281
FAR_NQN, FAR = f"{NQN}-far", listen_address("127.0.0.1", 4430)


class Front:
    """A daemon whose NSID 1 is a RAM disk, and whose NSID 2, in the same ANA group, is `name`."""

    def __init__(self, lab, path="socket", ana=True):
        self.target = Target(lab, path, flags=["--metrics", METRICS_ADDRESS])
        self.lab, self.rpc = lab, self.target.rpc
        self.rpc("nvmf_create_transport", trtype="TCP")
        self.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True, nvmfx_optimized_ana=ana)
        self.target.add_listener(NQN)
        self.target.add_ram_disk(NQN)

    def export(self, name, **more):
        self.name = name
        self.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": name} | more)
        self.controller = self.target.controller()
        self.queue, self.volume = self.target.io_queue(self.controller), self.controller.volume(2)
        enable_events(self.controller)
        self.event = self.controller.admin.submit(commands.event_request())
        return self

    def export_file(self, filename, shared=True):
        params = {"filename": str(filename), "block_size": BLOCK, "nvmfx_shared": shared}
        self.rpc("bdev_aio_create", name="Disk", **params)
        self.lab.callback(self.delete_file)
        return self.export("Disk")

    def delete_file(self):
        with contextlib.suppress(RpcError):  # a sync was made to fail
            self.rpc("bdev_aio_delete", name="Disk")

    def export_remote(self, shared=False, **params):
        flags = ["--cores", cores(1), "--listen", "127.0.0.1:4430", "--nqn", FAR_NQN]
        self.far = self.lab.daemon(
            self.target.network.target, *flags, "--ns", self.lab.file(MIB), "--allow-any-host"
        )
        self.rpc("bdev_nvme_attach_controller", name="Far", subnqn=FAR_NQN, **FAR, **params)
        return self.export("Farn1", nvmfx_shared=shared)

    def status_of(self, command):
        return self.queue.execute(command).status

    def is_reported(self):
        failed = self.target.daemon.status()["failed_bdevs"]
        assert failed in ([], [self.name])
        return bool(failed)

    def states(self):
        log = ana_log(self.controller)
        return {nsid: log.states[group] for group, nsids in log.nsids.items() for nsid in nsids}

    def await_event(self, state):
        admin = self.controller.admin
        assert admin.wait(self.event).result == ANA_CHANGED
        assert self.states() == {1: Ana.OPTIMIZED, 2: state}
        self.event = admin.submit(commands.event_request())
        is_lost = state == Ana.INACCESSIBLE
        assert self.is_reported() == is_lost
        scrape = Metrics.scrape
        wait_until(lambda: scrape(self.target.network.target)("failed_bdevs") == is_lost, "metrics")

    def check_lost(self):
        self.await_event(Ana.INACCESSIBLE)
        for command in (self.volume.read(0, BLOCK), self.volume.write(0, DATA)):
            request = self.queue.execute(command)
            assert (request.status, request.do_not_retry) == (INACCESSIBLE, False)
        self.queue.run(self.controller.volume(1).read(0, 512))

    def check_back(self):
        """It must return without any I/O, since hosts send none."""
        self.await_event(Ana.OPTIMIZED)
        self.queue.run(self.volume.write(0, DATA))
        self.queue.run(self.volume.flush())
        assert self.queue.run(self.volume.read(0, BLOCK)) == DATA


@contextlib.contextmanager
def unreachable(disk):
    with contextlib.ExitStack() as stack:
        for operation in (Operation.READ, Operation.WRITE, Operation.FSYNC):
            stack.enter_context(disk.failing(operation, errno.EIO))
        yield


@pytest.fixture(params=["file", "device"])
def disk(request, lab):
    disk = FaultyFile(lab)
    disk.name = disk.path
    if request.param == "device":
        disk.name = run("losetup", "--find", "--show", "--direct-io=on", disk.path).stdout.strip()
        lab.callback(run, "losetup", "--detach", disk.name)
    return disk


def test_what_lies_on_shared_storage_is_lost_and_returns_with_it(lab):
    disk, front = FaultyFile(lab), Front(lab)
    params = {"filename": str(disk.path), "block_size": BLOCK, "nvmfx_shared": True}
    front.rpc("bdev_aio_create", name="Disk", **params)
    lab.callback(front.delete_file)
    front.rpc("bdev_split_create", base_bdev="Disk", split_count=1)
    lab.callback(front.rpc, "bdev_split_delete", base_bdev="Disk")
    front.export("Diskp0")
    with unreachable(disk):
        assert front.status_of(front.volume.read(0, BLOCK)) == INACCESSIBLE
        assert front.controller.admin.wait(front.event).result == ANA_CHANGED
        assert front.states() == {1: Ana.OPTIMIZED, 2: Ana.INACCESSIBLE}
        assert front.target.daemon.status()["failed_bdevs"] == ["Disk", "Diskp0"]
        front.event = front.controller.admin.submit(commands.event_request())
    front.check_back()


def test_shared_storage_is_lost_and_returns(lab, path, disk):
    front = Front(lab, path).export_file(disk.name)
    volume = front.volume
    for first in (volume.read(0, BLOCK), volume.write(0, DATA, fua=True), volume.flush()):
        front.queue.run(volume.write(0, DATA))
        with unreachable(disk):
            request = front.queue.execute(first)
            assert (request.status, request.do_not_retry) == (INACCESSIBLE, False)
            front.check_lost()
        front.check_back()


def test_a_failure_of_storage_that_can_be_read_is_no_loss(lab, disk):
    front = Front(lab).export_file(disk.name)
    with disk.failing(Operation.WRITE):
        assert front.status_of(front.volume.write(0, DATA)) == WRITE_FAULT
    assert not front.is_reported()
    # The other daemon's Flush would succeed, and hide the loss of data.
    with disk.failing(Operation.FSYNC):
        assert front.status_of(front.volume.flush()) == WRITE_FAULT
    assert front.status_of(front.volume.flush()) == WRITE_FAULT
    assert front.is_reported() and front.states()[2] == Ana.OPTIMIZED


@pytest.mark.parametrize("disk", ["file"], indirect=True)
@pytest.mark.parametrize("operation", [Operation.FSYNC, Operation.WRITE])
def test_no_flush_succeeds_while_a_failed_sync_is_being_judged(lab, disk, operation):
    front = Front(lab).export_file(disk.name)
    queue, volume = front.queue, front.volume
    with disk.holding(Operation.READ):  # the probe's
        with disk.failing(operation):
            first = queue.submit(volume.write(BLOCK, DATA, fua=True))
            disk.await_held()
        queue.run(volume.write(0, DATA))
        flush = queue.submit(volume.flush())
        wait_until(lambda: disk.durable[:BLOCK] == DATA, "the second sync")
        queue.run(volume.write(0, DATA))
    assert [queue.wait(each).status for each in (first, flush)] == [WRITE_FAULT] * 2


@pytest.mark.parametrize(("shared", "ana"), [(False, True), (True, False)])
def test_with_nowhere_to_fail_over_hosts_get_the_devices_error(lab, disk, shared, ana):
    front = Front(lab, ana=ana).export_file(disk.name, shared)
    with unreachable(disk):
        assert front.status_of(front.volume.read(0, BLOCK)) == READ_ERROR
        assert front.is_reported()
        assert front.status_of(front.volume.read(0, BLOCK)) == READ_ERROR
    wait_until(lambda: not front.is_reported(), "its return")


def test_a_lost_device_can_be_deleted(lab, disk):
    front = Front(lab).export_file(disk.name)
    with disk.failing(Operation.READ):
        assert front.status_of(front.volume.read(0, BLOCK)) == INACCESSIBLE
        assert front.rpc("bdev_aio_delete", name="Disk") is True
    assert not front.is_reported()


def test_a_truncated_file_returns_with_a_rescan(lab):
    image = lab.file(2 * MIB)
    front = Front(lab).export_file(image)
    os.truncate(image, MIB)
    assert front.status_of(front.volume.flush()) == INACCESSIBLE
    front.check_lost()
    front.rpc("bdev_aio_rescan", name="Disk")
    wait_until(lambda: front.states()[2] == Ana.OPTIMIZED, "its return")
    front.queue.run(front.volume.flush())


@pytest.mark.parametrize(
    "options",
    [{}, {"shared": True, "ctrlr_loss_timeout_sec": -1, "reconnect_delay_sec": 1}],
    ids=["default", "patient and shared"],
)
def test_a_remote_controller_is_lost_and_returns(lab, options):
    front = Front(lab).export_remote(**options)
    front.far.rpc("nvmf_subsystem_remove_listener", nqn=FAR_NQN, listen_address=FAR)
    front.check_lost()
    assert {front.status_of(each) for each in io_commands(front.volume)} == {INACCESSIBLE}
    front.far.rpc("nvmf_subsystem_add_listener", nqn=FAR_NQN, listen_address=FAR)
    front.check_back()


def test_io_that_was_asked_to_wait_for_a_remote_controller_does_so(lab):
    front = Front(lab).export_remote(ctrlr_loss_timeout_sec=-1, reconnect_delay_sec=1)
    front.far.rpc("nvmf_subsystem_remove_listener", nqn=FAR_NQN, listen_address=FAR)
    wait_until(front.is_reported, "the loss to show")
    read = front.queue.submit(front.volume.read(0, BLOCK))
    assert front.states()[2] == Ana.OPTIMIZED
    front.far.rpc("nvmf_subsystem_add_listener", nqn=FAR_NQN, listen_address=FAR)
    front.queue.finish(read)
    assert not front.is_reported()


def test_a_remote_namespace_is_removed_and_returns(lab):
    front = Front(lab).export_remote()
    front.far.rpc("nvmf_subsystem_remove_ns", nqn=FAR_NQN, nsid=1)
    front.check_lost()
    front.far.rpc("nvmf_subsystem_add_ns", nqn=FAR_NQN, namespace={"bdev_name": "File0", "nsid": 1})
    front.check_back()


def test_a_remote_namespace_is_inaccessible_and_returns(lab):
    front = Front(lab).export_remote()

    def set_state(state):
        method = "nvmf_subsystem_listener_set_ana_state"
        front.far.rpc(method, nqn=FAR_NQN, listen_address=FAR, ana_state=state)

    set_state("inaccessible")
    assert front.status_of(front.volume.read(0, BLOCK)) == INACCESSIBLE
    front.check_lost()
    set_state("optimized")
    front.check_back()
