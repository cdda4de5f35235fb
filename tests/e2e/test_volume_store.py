# SPDX-License-Identifier: BSD-3-Clause
"""The volume store in a daemon: a recorded one, upgrades, and a device that goes and returns."""

import lzma
import os
from pathlib import Path

import pytest
from test_remote_controller import PATIENT, WHERE, Chain

from lab import NQN
from lab.dying_successor import upgrade_after_deaths
from lab.fake_drive import DriveMachine
from lab.faulty_file import FaultyFile
from lab.steering import Load
from lab.target import KIB, MIB, PATHS, Target
from lab.volumes import CLUSTER, Depot, Pool, make_file

RECORDED = Path(__file__).parents[1] / "configs" / "volumes-v1.img.xz"
BLOCK = 4 * KIB


def test_a_store_of_format_version_1_opens(lab):
    depot = Depot(lab)
    image = depot.folder / "recorded.img"
    image.write_bytes(lzma.decompress(RECORDED.read_bytes()))
    depot.open_image("Recorded", image, block_size=512)
    pool = Pool(depot.rpc, "recorded")
    assert pool.describe()["cluster_size"] == MIB
    assert {name: each["uuid"] for name, each in pool.volumes().items()} == {
        name: f"11111111-2222-4333-8444-55555555550{number}"
        for name, number in {"db": 1, "base": 2, "thick": 3, "clone": 5}.items()
    }
    assert not pool.volumes()["thick"]["is_thin_provisioned"]

    def runs(*pairs):
        return b"".join(bytes([value]) * length for value, length in pairs).ljust(
            4 * CLUSTER, b"\0"
        )

    expected = {
        "base": runs((1, 3 * CLUSTER)),
        "db": runs((1, BLOCK), (3, BLOCK), (1, 14 * BLOCK), (0, 18 * BLOCK), (1, 14 * BLOCK)),
        "clone": runs((0, CLUSTER), (4, 512), (1, 2 * CLUSTER - 512)),
        "thick": runs((5, 2 * BLOCK)),  # A power cut kept its next write's data from the device.
    }
    for name, content in expected.items():
        nsid = pool.export(name)
        for offset in range(0, len(content), CLUSTER):
            assert depot.get(nsid, CLUSTER, offset) == content[offset : offset + CLUSTER], name
        if name != "thick":
            assert depot.get(nsid, BLOCK, 40 * MIB) == runs((0, 512), (2, 512))[:BLOCK]


class FirstWrites:
    """Each call reads back what the earlier ones wrote, and writes a block of a new cluster."""

    def __init__(self, queue, *volumes):
        self.queue, self.volumes, self.written = queue, volumes, []
        self()

    def __call__(self):
        offset = len(self.written) // len(self.volumes) * CLUSTER
        for volume, at, data in self.written:
            assert self.queue.run(volume.read(at, 2 * BLOCK)) == data + bytes(BLOCK)
        for volume in self.volumes:
            self.written.append((volume, offset, os.urandom(BLOCK)))
            self.queue.run(volume.write(*self.written[-1][1:]))


def serve_pool(lab, path):
    target = Target(lab, path, workers=2)
    image = make_file(lab.directory() / "pool.img", 128 * MIB)
    target.rpc("bdev_aio_create", name="Disk", filename=str(image))
    target.rpc("nvmf_create_transport", trtype="TCP")
    target.rpc("nvmf_create_subsystem", nqn=NQN, allow_any_host=True)
    target.add_listener(NQN)
    return target, Pool(target.rpc).make_on("Disk")


@pytest.mark.parametrize("path", PATHS)
def test_upgrades_under_first_writes_and_copies(lab, path):
    target, pool = serve_pool(lab, path)
    pool.create("one", mib=16)
    pool.export("one")
    load = Load(target)
    for round_ in range(4):
        pool.snapshot("one", f"s{round_}")
        load.advance()
        target.daemon.upgrade()
        load.advance()
        if round_:
            pool.call("delete", f"s{round_ - 1}")
    load.finish()
    before = pool.describe(), pool.volumes()
    target.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=1)
    image = target.rpc("bdev_get_bdevs", name="Disk")[0]["driver_specific"]["aio"]["filename"]
    target.rpc("bdev_aio_delete", name="Disk")
    target.rpc("bdev_aio_create", name="Disk", filename=image)
    assert (pool.describe(), pool.volumes()) == before


def test_nested_and_empty_stores_outlast_successors_that_die(lab):
    target, pool = serve_pool(lab, "socket")
    pool.create("plain")
    pool.create("outer", mib=32, thin=False)
    inner = Pool(target.rpc, "inner").make_on("pool/outer")
    inner.create("nested")
    target.rpc("bdev_malloc_create", name="Ram", num_blocks=2048, block_size=BLOCK)
    empty = Pool(target.rpc, "empty").make_on("Ram")
    nsids = pool.export("plain"), inner.export("nested")
    controller = target.controller()
    check = FirstWrites(target.io_queue(controller), *map(controller.volume, nsids))
    before = target.rpc("bdev_lvol_get_lvols")

    assert target.daemon.try_upgrade("--dry-run").returncode == 0
    upgrade_after_deaths(lab, target.daemon, check)
    assert [each["alias"] for each in target.rpc("bdev_lvol_get_lvols")] == [
        each["alias"] for each in before
    ]
    inner.snapshot("nested", "then")
    empty.create("late", mib=1)
    check()
    links = [os.path.realpath(each) for each in Path(f"/proc/{target.daemon.pid}/fd").iterdir()]
    assert not [link for link in links if "volume-store" in link]


def test_a_store_on_a_drive_is_upgraded(lab, monkeypatch):
    machine = DriveMachine(lab, monkeypatch)
    machine.export_drive()
    machine.unexport()
    pool = Pool(machine.rpc).make_on("Nvme0n1")
    pool.create("one", mib=1)
    nsid = machine.add_namespace("pool/one")
    controller = machine.connect()
    check = FirstWrites(controller.io_queue(), controller.volumes[nsid])
    for _ in range(2):
        machine.daemon.upgrade()
        check()


def test_a_remote_target_that_loses_its_cache_uncovers_nothing(lab):
    disk = FaultyFile(lab, size=8 * MIB)
    disk.contents[:] = disk.durable[:] = b"\xee" * len(disk.contents)
    # Without its record of what hosts wrote, the second daemon would open the store itself.
    flags = "--allow-any-host", "--state-dir", lab.directory()
    chain = Chain(lab).start_back(disk.path, flags)
    chain.rpc("bdev_nvme_attach_controller", name="Far", **WHERE | PATIENT)
    pool = Pool(chain.rpc).make_on("Farn1", clear_method="none")
    pool.create("one")
    pool.export("one")
    queue, volume = chain.connect()
    flushed = os.urandom(BLOCK)
    queue.run(volume.write(0, flushed))
    queue.run(volume.flush())
    queue.run(volume.write(CLUSTER, os.urandom(BLOCK)))

    survived = bytes(disk.durable)
    chain.back.kill()
    disk.contents[:] = disk.durable[:] = survived
    chain.start_back(disk.path, flags)
    assert queue.run(volume.read(CLUSTER, BLOCK)) == bytes(BLOCK)
    assert queue.run(volume.read(0, BLOCK)) == flushed
    chain.await_log("has lost writes to volume one")
    queue.run(volume.write(CLUSTER, flushed))
    assert queue.run(volume.read(CLUSTER, BLOCK)) == flushed
