# SPDX-License-Identifier: BSD-3-Clause
"""Volumes as hosts see them, on both paths: their size, their use, and changes under I/O."""

import os
import struct

import pytest

from lab import NQN, wait_until
from lab.nvme import commands
from lab.nvme.commands import Cns, Feature, Log, Status
from lab.nvme.compare_copy import NOT_SWAPPED, SWAPPED, copy, swap
from lab.nvme.reservations import CONFLICT, Node, Type
from lab.steering import Load
from lab.target import KIB, MIB, PATHS, Target
from lab.volumes import CLUSTER, Pool, make_file, refusal

WRITE_PROTECTED, CAPACITY_EXCEEDED = 0x020, 0x081
NAMESPACE_CHANGED = Log.CHANGED_NAMESPACES << 16 | 2


class Served(Target):
    """Exports the thin volume pool/one as namespace 1."""

    def __init__(self, lab, path):
        super().__init__(lab, path, workers=2)
        image = make_file(lab.directory() / "pool.img")
        self.rpc("bdev_aio_create", name="Disk", filename=str(image))
        self.pool = Pool(self.rpc).make_on("Disk")
        self.rpc("nvmf_create_transport", trtype="TCP")
        self.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
        self.add_listener(NQN)
        self.pool.create("one")
        self.pool.export("one")

    def attach(self):
        controller = self.controller()
        return controller, self.io_queue(controller)


@pytest.fixture(params=PATHS)
def target(lab, request):
    return Served(lab, request.param)


def used(controller, nsid=1):
    fields = controller.namespace(nsid)
    return fields.nuse * fields.block_size


def is_protected(controller, nsid):
    return controller.admin.run(commands.identify(Cns.NAMESPACE, nsid))[99] == 1


def expect_event(controller, change):
    controller.admin.run(commands.set_features(Feature.EVENT_CONFIGURATION, 1 << 8))
    event = controller.admin.submit(commands.event_request())
    change()
    controller.admin.finish(event)
    assert event.result == NAMESPACE_CHANGED
    assert struct.unpack_from("<II", controller.log(Log.CHANGED_NAMESPACES, 4096)) == (1, 0)


def test_identify_reports_the_use_and_deallocating_gives_it_back(target):
    controller, queue = target.attach()
    volume, free = controller.volume(1), target.pool.free()
    identity = controller.admin.run(commands.identify(Cns.NAMESPACE, 1))
    assert identity[24] & 1, "THINP"
    granularity, alignment = (512 * (1 + n) for n in struct.unpack_from("<HH", identity, 68))
    assert (granularity, alignment, used(controller)) == (CLUSTER, CLUSTER, 0)
    assert controller.namespace(1).dlfeat & 7 == 1, "deallocated blocks read as zeros"

    for cluster in range(3):
        queue.run(volume.write(cluster * CLUSTER + 512, b"x" * 512))
    assert (used(controller), target.pool.free()) == (3 * CLUSTER, free - 3 * CLUSTER)
    assert queue.run(volume.read(0, 1536)) == bytes(512) + b"x" * 512 + bytes(512)
    queue.run(volume.dataset_management([(0, CLUSTER)]))
    queue.run(volume.write_zeroes(CLUSTER, CLUSTER, deallocate=True))
    assert used(controller) == CLUSTER
    assert queue.run(volume.read(0, 2 * CLUSTER)) == bytes(2 * CLUSTER)
    wait_until(lambda: target.pool.free() == free - CLUSTER, "the space to come back")


def test_a_resize_and_write_protection_reach_the_host_as_events(target):
    controller, queue = target.attach()
    data = os.urandom(4 * KIB)
    expect_event(controller, lambda: target.pool.call("resize", "one", size_in_mib=20))
    volume = controller.volume(1)
    assert volume.size == 20 * MIB
    queue.run(volume.write(19 * MIB, data))
    expect_event(controller, lambda: target.pool.call("resize", "one", size_in_mib=4))
    assert queue.execute(volume.read(19 * MIB, len(data))).status == Status.LBA_OUT_OF_RANGE
    expect_event(controller, lambda: target.pool.call("resize", "one", size_in_mib=20))
    assert queue.run(volume.read(19 * MIB, len(data))) == bytes(len(data))

    assert not is_protected(controller, 1)
    expect_event(controller, lambda: target.pool.call("set_read_only", "one"))
    assert is_protected(controller, 1)
    assert queue.execute(volume.write(0, data)).status == WRITE_PROTECTED


def test_a_snapshot_is_write_protected_and_its_clone_is_apart(target):
    controller, queue = target.attach()
    old, new, other = (os.urandom(8 * KIB) for _ in range(3))
    queue.run(controller.volume(1).write(0, old))
    target.pool.snapshot("one", "then")
    target.pool.clone("then", "copy")
    assert [target.pool.export(name) for name in ("then", "copy")] == [2, 3]
    one, then, clone = map(controller.volume, controller.rescan())
    queue.run(one.write(0, new))
    queue.run(clone.write(4 * KIB, other[: 4 * KIB]))
    assert [is_protected(controller, nsid) for nsid in (1, 2, 3)] == [False, True, False]
    for command in (then.write(0, new), then.dataset_management([(0, CLUSTER)])):
        assert queue.execute(command).status == WRITE_PROTECTED
    contents = [queue.run(each.read(0, len(old))) for each in (one, then, clone)]
    assert contents == [new, old, old[: 4 * KIB] + other[: 4 * KIB]]
    assert len({controller.identifiers(nsid)["uuid"] for nsid in (1, 2, 3)}) == 3


def test_a_full_store_fails_only_the_writes_that_need_space(target):
    controller, queue = target.attach()
    volume, data = controller.volume(1), os.urandom(4 * KIB)
    queue.run(volume.write(0, data))
    target.pool.create("ballast", target.pool.free() // MIB - 1, thin=False)
    wait_until(lambda: "% full, and its volumes can ask" in target.daemon.log, "the warning")
    room = target.pool.free() // CLUSTER
    statuses = [queue.execute(volume.write(n * CLUSTER, data)).status for n in range(1, room + 3)]
    assert statuses == [0] * room + [CAPACITY_EXCEEDED] * 2
    queue.run(volume.write(8 * KIB, data))
    assert queue.run(volume.read(0, len(data))) == data
    words = {"lvs_name": "pool", "lvol_name": "more", "size_in_mib": 1}
    refusal(target.rpc, "bdev_lvol_create", "No space left", code=-32602, **words)
    wait_until(lambda: "store pool is full" in target.daemon.log, "the error in the log")

    target.pool.call("delete", "ballast")
    queue.run(volume.write(7 * MIB, data))
    assert target.daemon.log.count("% full") == 1


def test_reservations_compare_and_write_and_copy(target):
    first, second = (Node(*target.attach(), key) for key in (1, 2))
    queue, volume, data = first.queue, first.volume, os.urandom(4 * KIB)
    assert swap(queue, volume, 0, data[:512], data[:512]) == NOT_SWAPPED
    assert swap(queue, volume, 0, bytes(512), data[:512]) == SWAPPED
    queue.run(volume.write(CLUSTER - 2 * KIB, data))
    target.pool.snapshot("one", "then")
    assert swap(queue, volume, 0, data[:512], b"y" * 512) == SWAPPED
    queue.run(copy(volume, [(CLUSTER - 2 * KIB, len(data)), (MIB, 512)], 2 * MIB - KIB))
    assert queue.run(volume.read(2 * MIB - KIB, len(data) + 512)) == data + bytes(512)

    queue.run(first.register())
    queue.run(first.acquire(Type.WRITE_EXCLUSIVE))
    target.pool.snapshot("one", "later")
    assert second.queue.execute(volume.write(0, data)).status == CONFLICT
    assert second.queue.run(volume.read(0, 512)) == b"y" * 512
    queue.run(volume.write(0, data))


def test_every_call_under_verified_io(target):
    pool = target.pool
    load = Load(target)
    steps = [
        lambda: pool.snapshot("one", "first"),
        lambda: pool.clone("first", "copy"),
        lambda: pool.call("resize", "one", size_in_mib=12),
        lambda: pool.snapshot("one", "second"),
        target.daemon.upgrade,
        lambda: pool.call("delete", "copy"),
        lambda: pool.call("decouple_parent", "one"),
        lambda: pool.call("delete", "second"),
        lambda: pool.call("delete", "first"),
        lambda: pool.snapshot("one", "third"),
        lambda: pool.call("inflate", "one"),
        lambda: target.rpc("bdev_lvol_rename", old_name="pool/one", new_name="two"),
        lambda: target.rpc("bdev_lvol_rename_lvstore", old_name="pool", new_name="tank"),
    ]
    for step in steps:
        step()
        load.wait_for_all(path=target.path)
        load.advance()
    load.finish()
    assert set(Pool(target.rpc, "tank").volumes()) == {"two", "third"}


@pytest.mark.parametrize("deleted", ["volume", "store"])
def test_deleting_takes_the_namespace_from_under_its_io(target, deleted):
    controller, queue = target.attach()
    volume = controller.volume(1)
    writes = [queue.submit(volume.write(n * CLUSTER, bytes(4 * KIB))) for n in range(100)]
    if deleted == "volume":
        target.pool.call("delete", "one")
    else:
        target.rpc("bdev_lvol_delete_lvstore", lvs_name="pool")
    for write in writes:
        queue.wait(write)
    assert {write.status for write in writes} <= {0, Status.INVALID_FIELD, Status.INVALID_NAMESPACE}
    assert controller.active_namespaces() == []
    assert [bdev["name"] for bdev in target.rpc("bdev_get_bdevs")] == ["Disk"]
