# SPDX-License-Identifier: BSD-3-Clause
"""Which stores are found again, after kills, from files, and when their device was missing."""

import contextlib
import errno
import json
import os
import shutil
import sqlite3

import pytest

from lab import NQN, wait_until
from lab.configs import HOST
from lab.sandbox import refusal as command_refusal
from lab.soak import SOAKING
from lab.state import HERE, Machine, replace_by_copy, replace_by_stranger
from lab.target import KIB, MIB
from lab.volumes import CLUSTER, STORE_SIZE, Depot, Pool, make_file, refusal

DATA = os.urandom(8 * KIB)
ANA_LOG, ANA_INACCESSIBLE = 0x0C, 0x302


@pytest.fixture
def depot(lab):
    """pool/one is namespace 1, and holds DATA."""
    made = Depot(lab)
    made.uuid = made.pool.create("one")
    made.put(made.pool.export("one"), DATA)
    return made


def export(depot, name):
    return depot.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": name})


def refuse_export(depot, name, *words):
    refusal(depot.rpc, "nvmf_subsystem_add_ns", *words, nqn=NQN, namespace={"bdev_name": name})


def forge_store(depot, nsid, size):
    """As a tenant would: writes a store that was made elsewhere, for a device of that size."""
    image = make_file(depot.folder / "forged.img", size)
    depot.open_image("Workshop", image)
    Pool(depot.rpc, "forged").make_on("Workshop").create("bait")
    depot.rpc("bdev_aio_delete", name="Workshop")
    controller, content = depot.connect(), image.read_bytes()
    queue = controller.io_queue()
    for offset in range(0, size, CLUSTER):
        if content.count(0, offset, offset + CLUSTER) < CLUSTER:
            queue.run(controller.volumes[nsid].write(offset, content[offset : offset + CLUSTER]))
    controller.shut_down()
    image.unlink()


def test_kills_under_writes_lose_no_write_and_no_call(depot):
    depot.rpc("bdev_set_qos_limit", name="pool/one", rw_ios_per_sec=100000)
    expected = {0: DATA}
    for round_ in range(4):
        depot.pool.snapshot("one", f"s{round_}")
        depot.pool.call("resize", "one", size_in_mib=9 + round_)
        before = depot.configuration(), depot.uuids(), set(depot.pool.volumes())
        controller = depot.connect()
        queue, volume = controller.io_queue(), controller.volumes[1]
        offsets = [n * CLUSTER + round_ * len(DATA) for n in range(1, 60)]
        writes = [
            (at, data := os.urandom(len(DATA)), queue.submit(volume.write(at, data)))
            for at in offsets
        ]
        for at, data, write in writes[:30]:
            queue.finish(write)
            expected[at] = data
        depot.restart()
        assert (depot.configuration(), depot.uuids(), set(depot.pool.volumes())) == before
        controller = depot.connect()
        queue, volume = controller.io_queue(), controller.volumes[1]
        assert (volume.size, controller.identifiers(1)["uuid"].hex()) == (
            (9 + round_) * MIB,
            depot.uuid.replace("-", ""),
        )
        assert {at: queue.run(volume.read(at, len(DATA))) for at in expected} == expected
    assert depot.get(depot.pool.export("s0"), 2 * CLUSTER) == DATA.ljust(2 * CLUSTER, b"\0")


def test_a_saved_file_loads_on_another_machine_and_through_spdks_client(lab, depot):
    depot.pool.snapshot("one", "then")
    depot.pool.export("then")
    depot.rpc("bdev_set_qos_limit", name="pool/one", rw_ios_per_sec=9000)
    saved, uuids = depot.configuration(), depot.uuids()
    assert "lvol" not in json.dumps(saved)
    depot.daemon.stop()
    checked = depot.check(saved, check=False)
    assert f"volume {depot.uuid} is taken on trust" in checked.stdout, checked

    depot.state = depot.folder / "second"
    depot.boot("--config", depot.write(saved))
    assert (depot.uuids(), depot.get(2, len(DATA))) == (uuids, DATA)
    depot.pool.call("delete", "then")
    depot.restart()
    assert depot.uuids() == {1: depot.uuid}
    depot.pool.snapshot("one", "again")
    saved = depot.configuration()

    depot.boot("--empty")
    lab.spdk_rpc(depot.daemon).run("load_config", stdin=json.dumps(saved))
    assert (depot.uuids(), depot.get(1, len(DATA))) == ({1: depot.uuid}, DATA)


def spdk_file(depot, volume, *first):
    calls = [*first, ("bdev_aio_create", {"name": "Disk", "filename": str(depot.image)})]
    calls += [("bdev_wait_for_examine", {}), ("nvmf_create_transport", {"trtype": "TCP"})]
    calls += [("nvmf_create_subsystem", {"nqn": NQN, "allow_any_host": True})]
    calls += [("nvmf_subsystem_add_ns", {"nqn": NQN, "namespace": {"bdev_name": volume}})]
    calls += [("nvmf_subsystem_add_listener", {"nqn": NQN, "listen_address": HERE})]
    config = [{"method": method, "params": params} for method, params in calls]
    depot.kill()
    depot.state = depot.lab.directory() / "state"
    return depot.write({"subsystems": [{"subsystem": "bdev", "config": config}]})


def test_spdks_files(depot):
    manual = ("bdev_set_options", {"bdev_auto_examine": False, "bdev_io_pool_size": 65535})
    for first in ((), (manual, ("bdev_examine", {"name": "Disk"}))):
        depot.boot("--config", spdk_file(depot, "pool/one", *first))
        depot.restart()
        assert (depot.uuids(), depot.get(1, len(DATA))) == ({1: depot.uuid}, DATA)
    file = spdk_file(depot, depot.uuid, manual)
    failed = depot.try_boot("--config", file)
    assert failed.returncode == 1 and "there is no volume" in failed.stderr
    creating = ("bdev_lvol_create_lvstore", {"bdev_name": "Disk", "lvs_name": "pool"})
    file = spdk_file(depot, depot.uuid, creating)
    command_refusal(depot.try_boot("--config", file), "a store keeps its volumes")
    make_file(depot.image).write_bytes(b"SPDKBLOB".ljust(MIB, b"\0"))
    failed = depot.try_boot("--config", spdk_file(depot, depot.uuid))
    assert failed.returncode == 1 and "holds SPDK's logical volumes" in failed.stderr


def test_without_auto_examine_only_named_devices_are_opened(depot):
    depot.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=1)
    depot.rpc("bdev_set_options", bdev_auto_examine=False)
    depot.rpc("bdev_aio_delete", name="Disk")
    depot.open_image()
    depot.restart()
    assert depot.rpc("bdev_wait_for_examine") and depot.stores() == []
    refuse_export(depot, "Disk", "holds the volume store")
    depot.rpc("bdev_examine", name="Disk")
    depot.restart()
    assert depot.stores() == ["pool"]


def test_volumes_are_pending_while_their_device_is_missing(depot):
    depot.kill()
    away = depot.image.rename(depot.folder / "away.img")
    depot.restart()
    depot.restart()
    assert "bdev Disk, is pending" in depot.pending()["pool/one"]
    controller = depot.connect()
    controller.log(ANA_LOG, 4096)  # a host that ignores ANA is kept waiting instead
    queue, volume = controller.io_queue(), controller.volumes[1]
    assert (depot.uuids(), volume.size) == ({1: depot.uuid}, 8 * MIB)
    assert queue.execute(volume.read(0, 512)).status == ANA_INACCESSIBLE
    refusal(depot.rpc, "bdev_lvol_delete", "is pending", code=-errno.EBUSY, name="pool/one")
    refusal(depot.rpc, "bdev_aio_delete", "pool/one", "exported", name="Disk")
    refuse_export(depot, "Disk", "holds the volume store")

    away.rename(depot.image)
    wait_until(lambda: not depot.pending(), "the volume")
    assert queue.run(volume.read(0, len(DATA))) == DATA


def test_a_store_on_replaced_storage_waits_for_adopt(depot):
    depot.kill()
    replace_by_copy(depot.image)
    depot.restart()
    assert set(depot.pending()) == {"Disk", "pool/one"}
    depot.do("adopt Disk")
    assert (depot.pending(), depot.get(1, len(DATA))) == ({}, DATA)


def test_the_volumes_of_a_device_that_is_given_up_stop_waiting(depot):
    depot.kill()
    depot.image.rename(depot.folder / "away.img")
    depot.restart()
    replace_by_stranger(depot.image)
    depot.do("adopt Disk --new-identity")
    assert "remove its namespace" in depot.pending()["pool/one"]
    depot.do("ns remove 1 --force")
    wait_until(lambda: not depot.pending(), "the placeholder to go")


def test_a_pending_store_can_be_given_up(depot):
    depot.kill()
    depot.image.unlink()
    depot.restart()
    depot.do("ns remove volume:pool/one --force")
    depot.do("volume store close pool")
    depot.restart()
    assert (depot.pending(), depot.rpc("bdev_get_bdevs")) == ({}, [])


@pytest.mark.soak
@pytest.mark.parametrize("fault", ["damaged", "wiped", "newer"])
def test_a_store_that_cannot_be_read_is_left_alone_and_waited_for(depot, fault):
    depot.daemon.stop()
    sound = depot.image.read_bytes()
    broken = {
        "damaged": sound[:16].ljust(STORE_SIZE, b"\xa5"),
        "wiped": bytes(STORE_SIZE),
        "newer": sound[:8] + b"\x02" + sound[9:],
    }[fault]
    with depot.image.open("r+b") as file:
        file.write(broken)
    depot.restart()
    words = {"damaged": "damaged", "wiped": "no longer holds", "newer": "newer"}[fault]
    assert words in depot.pending()["pool/one"] and words in depot.do("status")
    refuse_export(depot, "Disk", "holds the volume store")
    refusal(depot.rpc, "bdev_examine", words, name="Disk")
    assert depot.image.read_bytes() == broken
    with depot.image.open("r+b") as file:
        file.write(sound)
    if not SOAKING:  # the daemon tries by itself only every 8 s
        depot.rpc("bdev_examine", name="Disk")
    wait_until(lambda: not depot.pending(), "the volume")
    assert depot.get(1, len(DATA)) == DATA


@pytest.mark.parametrize("method", ["none", "unmap", "write_zeroes"])
def test_a_new_volume_has_neither_old_bytes_nor_the_nsid_of_a_host_that_may_return(depot, method):
    image = depot.folder / "used.img"
    image.write_bytes(b"\xa5" * (4 * MIB))
    depot.open_image("Used", image)
    pool = Pool(depot.rpc, "used").make_on("Used", clear_method=method)
    nsids = set()
    for name in ("first", "second"):
        where = {"lvs_name": "used", "lvol_name": name, "clear_method": method}
        depot.rpc("bdev_lvol_create", size_in_mib=2, **where)
        nsids.add(nsid := pool.export(name))
        depot.put(nsid, DATA)
        assert depot.get(nsid, CLUSTER) == DATA.ljust(CLUSTER, b"\0")
        depot.put(nsid, os.urandom(2 * MIB))
        depot.connect()
        pool.call("delete", name)
    assert len(nsids) == 2


def test_the_volumes_of_a_ram_disk_end_with_the_daemon(depot):
    depot.rpc("bdev_malloc_create", name="Ram", num_blocks=16384, block_size=4096)
    ram = Pool(depot.rpc, "ram").make_on("Ram")
    ram.create("one")
    ram.export("one")
    depot.rpc("bdev_split_create", base_bdev=ram.create("two"), split_count=2)
    depot.rpc("bdev_set_qos_limit", name="ram/one", rw_ios_per_sec=9000)
    saved = depot.configuration()
    depot.restart()
    assert (depot.uuids(), depot.stores(), depot.pending()) == ({1: depot.uuid}, ["pool"], {})
    depot.boot("--config", depot.write(saved), "--reset")
    assert depot.uuids() == {1: depot.uuid}


def test_a_stores_device_is_not_exported_or_deleted_by_accident(depot):
    refuse_export(depot, "Disk", "in use by", "pool")
    refusal(depot.rpc, "bdev_aio_delete", "pool/one", "exported", code=-errno.EBUSY, name="Disk")
    depot.kill()
    depot.state = depot.folder / "second"
    failed = depot.try_boot("--ns", depot.image, "--allow-host", HOST)
    assert failed.returncode == 1 and "in use by" in failed.stderr


def test_one_store_is_not_opened_twice(lab, depot):
    other = Machine(lab)
    other.boot("--empty")
    refusal(other.rpc, "bdev_aio_create", name="Disk", filename=str(depot.image))
    copy = shutil.copyfile(depot.image, depot.folder / "copy.img")
    depot.open_image("Copy", copy)
    refusal(depot.rpc, "bdev_examine", "the same store is open", name="Copy")
    refuse_export(depot, "Copy", "holds the volume store")
    depot.open_image("Shared", make_file(depot.folder / "shared.img"), nvmfx_shared=True)
    refusal(depot.rpc, "bdev_lvol_create_lvstore", "shared", bdev_name="Shared", lvs_name="new")


def test_two_daemons_do_not_open_one_store_on_a_remote_controller(lab, depot):
    depot.do("host add --any")
    nsid = export(depot, depot.rpc("bdev_malloc_create", num_blocks=16384, block_size=4096))
    first, second = (lab.daemon(depot.namespace, "--empty") for _ in range(2))
    for daemon in (first, second):
        daemon.rpc("bdev_nvme_attach_controller", name="Far", subnqn=NQN, **HERE)
    Pool(first.rpc, "far").make_on(f"Farn{nsid}").create("one")
    refusal(second.rpc, "bdev_examine", "another daemon has the store open", name=f"Farn{nsid}")
    first.rpc("bdev_nvme_detach_controller", name="Far")
    second.rpc("bdev_examine", name=f"Farn{nsid}")
    assert list(Pool(second.rpc, "far").volumes()) == ["one"]
    for daemon in (first, second):
        daemon.stop()


def test_a_store_that_a_host_forges_in_a_volume_is_not_opened(depot):
    depot.pool.create("tenant", 48)
    forge_store(depot, depot.pool.export("tenant"), 48 * MIB)
    depot.pool.snapshot("tenant", "then")
    depot.pool.clone("then", "copy")
    depot.rpc("bdev_split_create", base_bdev="pool/copy", split_count=1)
    depot.restart()
    assert depot.stores() == ["pool"]
    depot.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=2)
    depot.rpc("bdev_examine", name="pool/tenant")
    depot.restart()
    assert depot.stores() == ["pool", "forged"]


@pytest.mark.parametrize("written_through", ["itself", "a split"])
def test_a_store_that_a_host_forges_on_a_device_is_not_opened(depot, written_through):
    image = make_file(depot.folder / "tenant.img")
    depot.open_image("Tenant", image)
    if written_through == "a split":
        depot.rpc("bdev_split_create", base_bdev="Tenant", split_count=1)
    forge_store(depot, export(depot, "Tenant" + "p0" * (written_through != "itself")), STORE_SIZE)
    depot.restart()
    if written_through == "a split":
        depot.rpc("bdev_split_delete", base_bdev="Tenant")
    depot.rpc("bdev_aio_delete", name="Tenant")

    depot.open_image("Moved", image.rename(depot.folder / "moved.img"))
    assert depot.stores() == ["pool"]
    depot.rpc("bdev_split_create", base_bdev="Moved", split_count=1)
    assert depot.stores() == ["pool"]
    depot.rpc(
        "bdev_raid_create",
        name="Set",
        raid_level="concat",
        strip_size_kb=64,
        base_bdevs=["Movedp0"],
    )
    depot.restart()
    assert depot.stores() == ["pool"]
    depot.rpc("bdev_examine", name="Set")
    depot.restart()
    assert depot.stores() == ["pool", "forged"]


def test_a_store_beside_a_tenant_is_trusted_until_a_host_could_overwrite_it(depot):
    depot.open_image("Big", make_file(depot.folder / "big.img", 2 * STORE_SIZE))
    split = {"base_bdev": "Big", "split_count": 2}
    depot.rpc("bdev_split_create", **split)
    Pool(depot.rpc, "half").make_on("Bigp0")
    depot.restart()
    export(depot, "Bigp1")
    depot.restart()
    assert depot.stores() == ["pool", "half"]
    depot.rpc("bdev_split_delete", base_bdev="Big")
    depot.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=export(depot, "Big"))
    depot.rpc("bdev_split_create", **split)
    assert depot.stores() == ["pool"]


def make_set(depot, members, level="raid0", strip=64):
    params = {"raid_level": level, "strip_size_kb": strip, "base_bdevs": list(members)}
    depot.rpc("bdev_raid_create", name="Set", **params)


def open_members(depot, members):
    images = {name: make_file(depot.folder / f"{name}.img") for name in members}
    for name, image in images.items():
        depot.open_image(name, image)
    return images


def test_a_store_in_a_volumes_clusters_is_not_found_on_the_devices_under_it(depot):
    images = open_members(depot, "ABC")
    Pool(depot.rpc, "forged").make_on("C")
    depot.rpc("bdev_aio_delete", name="C")
    make_set(depot, "AB", "concat")
    wide = Pool(depot.rpc, "wide").make_on("Set")
    wide.create("tenant")
    wide.export("tenant")
    depot.kill()
    with images["B"].open("r+b") as member:  # these are clusters for the volume's data
        member.write(images["C"].read_bytes()[:MIB])
    depot.restart()
    assert (depot.stores(), depot.pending()) == (["pool", "wide"], {})


def test_a_store_is_not_opened_on_its_members_in_another_layout(depot):
    open_members(depot, "ABC")
    make_set(depot, "ABC")
    Pool(depot.rpc, "wide").make_on("Set")
    for members, strip in (("ACB", 64), ("ABC", 128)):
        depot.rpc("bdev_raid_delete", name="Set")
        make_set(depot, members, strip=strip)
        refusal(depot.rpc, "bdev_examine", "another layout", name="Set")
        assert depot.stores() == ["pool"]
    depot.rpc("bdev_raid_delete", name="Set")
    make_set(depot, "ABC")
    depot.restart()
    assert depot.stores() == ["pool", "wide"]

    depot.rpc("bdev_lvol_delete_lvstore", lvs_name="wide")
    depot.rpc("bdev_raid_delete", name="Set")
    assert [store["name"] for store in depot.daemon.status()["stores"]] == ["pool"]


def test_a_store_that_is_waited_for_keeps_its_device_and_its_name(depot):
    open_members(depot, "AB")
    Pool(depot.rpc, "other").make_on("B")
    depot.kill()
    with depot.image.open("r+b") as file:
        file.write(bytes(CLUSTER))
    depot.restart()
    refusal(depot.rpc, "bdev_split_create", "holds the volume", base_bdev="Disk", split_count=2)
    refusal(depot.rpc, "bdev_lvol_create_lvstore", "not open", bdev_name="A", lvs_name="pool")
    refusal(depot.rpc, "bdev_lvol_rename_lvstore", "not open", old_name="other", new_name="pool")


def test_a_store_on_a_raid_set_under_a_split_comes_back_from_pending(depot):
    images = open_members(depot, "AB")
    make_set(depot, "AB")
    wide = Pool(depot.rpc, "wide").make_on("Set")
    uuid = wide.create("one")
    depot.rpc("bdev_split_create", base_bdev="wide/one", split_count=2)
    (part,) = (each["name"] for each in depot.rpc("bdev_get_bdevs") if each["name"].endswith("p1"))
    nsid = export(depot, part)
    depot.put(nsid, DATA)
    saved = depot.configuration()
    depot.kill()
    away = images["B"].rename(depot.folder / "away.img")
    depot.restart()
    assert {"B", "Set", "wide/one", part} <= set(depot.pending())
    away.rename(images["B"])
    wait_until(lambda: not depot.pending(), "every layer")
    assert depot.get(nsid, len(DATA)) == DATA

    depot.kill()
    depot.state = depot.folder / "second"
    depot.boot("--config", depot.write(saved))
    assert (wide.volumes()["one"]["uuid"], depot.get(nsid, len(DATA))) == (uuid, DATA)


def test_each_change_of_a_store_outlasts_a_kill(depot):
    def seen():
        exports = depot.rpc("nvmfx_get_exports")
        volumes = {volume["name"]: volume for volume in exports["volumes"]}
        return volumes, exports["stores"], depot.configuration()

    os.truncate(depot.image, 2 * STORE_SIZE)
    depot.rpc("bdev_aio_rescan", name="Disk")
    changes = [
        ("grow_lvstore", {"lvs_name": "pool"}),
        ("create", {"lvs_name": "pool", "lvol_name": "thick", "size_in_mib": 1}),
        ("snapshot", {"lvol_name": "pool/one", "snapshot_name": "then"}),
        ("clone", {"snapshot_name": "pool/then", "clone_name": "copy"}),
        ("resize", {"name": "pool/copy", "size_in_mib": 2}),
        ("decouple_parent", {"name": "pool/copy"}),
        ("inflate", {"name": "pool/one"}),
        ("set_read_only", {"name": "pool/one"}),
        ("rename", {"old_name": "pool/one", "new_name": "two"}),
        ("delete", {"name": "pool/then"}),
        ("rename_lvstore", {"old_name": "pool", "new_name": "tank"}),
        ("delete_lvstore", {"lvs_name": "tank"}),
        ("create_lvstore", {"bdev_name": "Disk", "lvs_name": "new"}),
    ]
    before = seen()
    for verb, params in changes:
        depot.rpc(f"bdev_lvol_{verb}", **params)
        after = seen()
        depot.restart()
        assert before != after == seen(), verb
        before = after


def test_what_served_before_there_were_records_counts_as_written(depot):
    image = make_file(depot.folder / "tenant.img")
    depot.open_image("Tenant", image)
    forge_store(depot, export(depot, "Tenant"), STORE_SIZE)
    depot.daemon.stop()
    with contextlib.closing(sqlite3.connect(depot.state / "state.db")) as database, database:
        assert database.execute("DELETE FROM records WHERE section = 'written_by_hosts'").rowcount
    depot.restart()
    assert (depot.stores(), len(depot.uuids())) == (["pool"], 2)


def test_an_upgrade_keeps_stores_that_are_open_pending_or_empty(depot):
    for name in ("Empty", "Away"):
        depot.open_image(name, make_file(depot.folder / f"{name}.img"))
    Pool(depot.rpc, "empty").make_on("Empty")
    away = Pool(depot.rpc, "away").make_on("Away")
    away.create("one")
    depot.put(away.export("one"), DATA)
    Pool(depot.rpc, "inner").make_on(depot.pool.create("outer", 32)).create("one")
    depot.kill()
    moved = (depot.folder / "Away.img").rename(depot.folder / "moved.img")
    depot.restart()
    depot.rpc("bdev_set_qos_limit", name="pool/one", rw_ios_per_sec=9000)
    depot.pool.snapshot("one", "then")

    def seen():
        stores = {store["name"]: store["state"] for store in depot.daemon.status()["stores"]}
        return stores, depot.pool.volumes(), depot.pending(), depot.configuration()

    before = seen()
    depot.daemon.upgrade()
    assert seen() == before and "away/one" in depot.pending()
    depot.pool.clone("then", "copy")
    depot.put(depot.pool.export("copy"), DATA[:512], MIB)
    Pool(depot.rpc, "empty").create("first")
    moved.rename(depot.folder / "Away.img")
    wait_until(lambda: not depot.pending(), "the volume")
    depot.restart()
    assert [depot.get(nsid, len(DATA)) for nsid in (1, 2, 3)] == [DATA] * 3
    assert set(depot.stores()) == {"pool", "empty", "away", "inner"}
