# SPDX-License-Identifier: BSD-3-Clause
"""SPDK's calls for volumes: their replies and codes, and the sequence that spdk-csi makes."""

import errno
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import NQN, RpcClient, RpcError, SpdkError, wait_until
from lab.faulty_file import FaultyFile
from lab.target import MIB
from lab.volumes import CLUSTER, STORE_SIZE, Depot, Pool, make_file, refusal
from lab.xts import add_key

INVALID_PARAMS, INTERNAL_ERROR = -32602, -32603


@pytest.fixture
def depot(lab):
    return Depot(lab)


def test_the_sequence_of_spdk_csi_through_spdks_client(lab, depot):
    spdk = lab.spdk_rpc(depot.daemon)
    spdk("bdev_malloc_create -b Malloc0 64 4096")
    store = spdk("bdev_lvol_create_lvstore Malloc0 lvs0")

    def publish(volume):
        nqn = f"nqn.2020-04.io.spdk.csi:uuid:{volume}"
        with pytest.raises(SpdkError, match="Invalid parameters"):
            spdk(f"nvmf_subsystem_get_listeners {nqn}")
        with pytest.raises(SpdkError, match="already exists"):
            spdk("nvmf_create_transport -t TCP")
        spdk(f"nvmf_create_subsystem {nqn} -a -s spdkcsi-sn -d {volume}")
        spdk(f"nvmf_subsystem_add_ns {nqn} {volume}")
        spdk(f"nvmf_subsystem_add_listener {nqn} -t TCP -f IPv4 -a 127.0.0.1 -s 4420")
        return depot.connect(nqn)

    def unpublish(controller, volume):
        (subsystem,) = (
            each for each in spdk("nvmf_get_subsystems") if each["nqn"] == controller.nqn
        )
        (nsid,) = (each["nsid"] for each in subsystem["namespaces"] if each["bdev_name"] == volume)
        spdk(f"nvmf_subsystem_remove_ns {controller.nqn} {nsid}")
        spdk(f"nvmf_delete_subsystem {controller.nqn}")

    (before,) = spdk("bdev_lvol_get_lvstores -l lvs0")
    with pytest.raises(SpdkError, match="No such device"):
        spdk("bdev_get_bdevs -b lvs0/pvc")
    volume = spdk("bdev_lvol_create -l lvs0 -t -c unmap pvc 16")
    (bdev,) = spdk("bdev_get_bdevs -b lvs0/pvc")
    assert (bdev["uuid"], bdev["block_size"] * bdev["num_blocks"]) == (volume, 16 * MIB)
    assert bdev["driver_specific"]["lvol"]["lvol_store_uuid"] == store == before["uuid"]
    first, data = publish(volume), os.urandom(4096)
    first.io_queue().run(first.volumes[1].write(MIB, data))

    snapshot = spdk(f"bdev_lvol_snapshot {volume} snapshot-pvc")
    clone = spdk(f"bdev_lvol_clone {snapshot} pvc2")
    second = publish(clone)
    assert second.io_queue().run(second.volumes[1].read(MIB, len(data))) == data
    spdk(f"bdev_lvol_resize {clone} 32")
    assert second.volume(1).size == 32 * MIB

    unpublish(second, clone)
    for name in (clone, snapshot):
        spdk(f"bdev_lvol_delete {name}")
    assert first.io_queue().run(first.volumes[1].read(MIB, len(data))) == data
    unpublish(first, volume)
    spdk(f"bdev_lvol_delete {volume}")
    with pytest.raises(SpdkError, match="No such device"):
        spdk(f"bdev_lvol_delete {volume}")
    wait_until(lambda: spdk("bdev_lvol_get_lvstores -l lvs0") == [before], "all space to be free")
    # It gives the size in bytes, as SPDK once took it.
    depot.rpc("bdev_lvol_create", lvs_name="lvs0", lvol_name="old", size=3 * MIB)
    assert spdk("bdev_get_bdevs -b lvs0/old")[0]["num_blocks"] == 3 * MIB // 4096


def test_the_replies_have_spdks_fields(depot):
    pool = depot.pool
    store = pool.describe()
    assert 0.7 * STORE_SIZE < store["total_data_clusters"] * CLUSTER < STORE_SIZE
    assert store.pop("free_clusters") == store.pop("total_data_clusters")
    assert store.pop("max_growable_size") > STORE_SIZE
    assert store == {"uuid": pool.uuid, "name": "pool", "base_bdev": "Disk"} | {
        "block_size": 512,
        "cluster_size": CLUSTER,
    }
    uuid = pool.create("thick", 2, thin=False)
    assert pool.volumes()["thick"] == {"alias": "pool/thick", "uuid": uuid, "name": "thick"} | {
        "is_thin_provisioned": False,
        "is_snapshot": False,
        "is_clone": False,
        "is_esnap_clone": False,
        "is_degraded": False,
        "num_allocated_clusters": 32,
        "lvs": {"name": "pool", "uuid": pool.uuid},
    }
    pool.create("thin")
    depot.put(pool.export("thin"), b"x" * 512)
    snapshot = pool.snapshot("thin", "then")
    pool.clone("then", "copy")
    (bdev,) = depot.rpc("bdev_get_bdevs", name=snapshot)
    assert (bdev["name"], bdev["aliases"]) == (snapshot, ["pool/then"])
    assert (bdev["product_name"], bdev["supported_io_types"]["write"]) == ("Logical Volume", False)
    assert bdev["driver_specific"]["lvol"] == {"lvol_store_uuid": pool.uuid} | {
        "base_bdev": "Disk",
        "thin_provision": True,
        "num_allocated_clusters": 1,
        "snapshot": True,
        "clone": False,
        "clones": ["thin", "copy"],
        "esnap_clone": False,
    }
    lvol = depot.rpc("bdev_get_bdevs", name="pool/copy")[0]["driver_specific"]["lvol"]
    assert (lvol["clone"], lvol["base_snapshot"]) == (True, "then")
    assert depot.rpc("bdev_get_bdevs", name="Disk")[0]["claimed"]

    depot.rpc("bdev_set_qos_limit", name="pool/thin", rw_ios_per_sec=5000)
    depot.rpc("bdev_lvol_rename_lvstore", old_name="pool", new_name="tank")
    depot.rpc("bdev_lvol_rename", old_name="tank/thin", new_name="slim")
    assert len(depot.rpc("bdev_get_iostat", name="tank/slim")["bdevs"]) == 1
    refusal(depot.rpc, "bdev_get_bdevs", code=-errno.ENODEV, name="pool/thin")


def test_sizes_are_rounded_to_the_cluster_size(depot):
    depot.rpc("bdev_malloc_create", name="Ram", num_blocks=16384, block_size=4096)
    pool = Pool(depot.rpc, "ram").make_on("Ram", cluster_sz=4 * MIB, clear_method="none")
    (bdev,) = depot.rpc("bdev_get_bdevs", name=pool.create("odd", 5))
    assert (bdev["num_blocks"] * 4096, pool.describe()["cluster_size"]) == (8 * MIB, 4 * MIB)


def test_refusals_have_spdks_codes_and_change_nothing(depot):
    pool = depot.pool
    pool.create("one")
    pool.snapshot("one", "then")
    pool.clone("then", "copy")
    pool.export("then")
    depot.rpc("bdev_malloc_create", name="Ram", num_blocks=16384, block_size=4096)
    Pool(depot.rpc, "other").make_on("Ram")
    depot.rpc("bdev_malloc_create", name="Free", num_blocks=16384, block_size=4096)
    new, store = {"lvs_name": "pool", "lvol_name": "new", "size_in_mib": 1}, {"bdev_name": "Free"}
    cases = [
        ("create_lvstore", -errno.ENODEV, {"bdev_name": "None", "lvs_name": "new"}),
        ("create_lvstore", -errno.EEXIST, store | {"lvs_name": "pool"}),
        ("create_lvstore", -errno.EINVAL, store | {"lvs_name": "a/b"}),
        ("create_lvstore", -errno.EINVAL, store | {"lvs_name": "x" * 64}),
        ("create_lvstore", -errno.EINVAL, store | {"lvs_name": "new", "cluster_sz": 1000}),
        ("create_lvstore", -errno.EINVAL, store | {"lvs_name": "new", "clear_method": "shred"}),
        ("create_lvstore", -errno.EBUSY, {"bdev_name": "pool/then", "lvs_name": "new"}),
        ("create_lvstore", INTERNAL_ERROR, store),
        ("rename_lvstore", -errno.ENOENT, {"old_name": "none", "new_name": "new"}),
        ("rename_lvstore", INVALID_PARAMS, {"old_name": "pool", "new_name": "other"}),
        ("delete_lvstore", -errno.EINVAL, {}),
        ("delete_lvstore", -errno.EINVAL, {"lvs_name": "pool", "uuid": pool.uuid}),
        ("grow_lvstore", -errno.ENODEV, {"lvs_name": "none"}),
        ("get_lvstores", -errno.ENODEV, {"uuid": "none"}),
        ("get_lvols", -errno.ENODEV, {"lvs_name": "none"}),
        ("create", -errno.ENODEV, new | {"lvs_name": "none"}),
        ("create", -errno.EEXIST, new | {"lvol_name": "one"}),
        ("create", -errno.EINVAL, new | {"lvol_name": "x" * 64}),
        ("create", -errno.EINVAL, new | {"size_in_mib": 1 << 60, "thin_provision": True}),
        ("create", INVALID_PARAMS, new | {"size_in_mib": 1000}),
        ("create", INTERNAL_ERROR, new | {"size": 5}),
        ("snapshot", -errno.ENODEV, {"lvol_name": "Free", "snapshot_name": "new"}),
        ("snapshot", INVALID_PARAMS, {"lvol_name": "pool/one", "snapshot_name": "then"}),
        ("clone", INVALID_PARAMS, {"snapshot_name": "pool/one", "clone_name": "new"}),
        ("rename", INVALID_PARAMS, {"old_name": "pool/one", "new_name": "then"}),
        ("resize", INVALID_PARAMS, {"name": "pool/then", "size_in_mib": 16}),
        ("decouple_parent", INVALID_PARAMS, {"name": "pool/then"}),
        ("inflate", -errno.ENODEV, {"name": "pool/none"}),
        ("delete", INTERNAL_ERROR, {"name": "pool/then"}),
    ]
    before = depot.rpc("bdev_get_bdevs"), depot.configuration()
    for verb, code, params in cases:
        refusal(depot.rpc, f"bdev_lvol_{verb}", code=code, **params)
    assert (depot.rpc("bdev_get_bdevs"), depot.configuration()) == before


@pytest.mark.parametrize("content", ["store", "SPDK", "ext4", "partition table"])
def test_what_a_device_holds_is_overwritten_only_by_force(depot, content):
    image = make_file(depot.folder / "used.img")
    if content == "SPDK":
        with image.open("r+b") as file:
            file.write(b"SPDKBLOB")
    elif content == "ext4":
        subprocess.run(["mkfs.ext4", "-q", image], check=True)
    elif content == "partition table":
        with image.open("r+b") as file:
            file.write(bytes(446) + bytes([0, 0, 2, 0, 0x83, 0, 9, 0, 1, 0, 0, 0, 8, 0, 0, 0]))
            file.write(bytes(48) + b"\x55\xaa")
    depot.open_image("Used", image)
    if content == "store":
        Pool(depot.rpc, "first").make_on("Used").create("one")
    assert ("holds SPDK's logical volumes" in depot.daemon.log) == (content == "SPDK")
    # An open store adds to its journal just after a call, but leaves its superblock alone.
    fixed = slice(4096 if content == "store" else None)
    before = image.read_bytes()[fixed]
    words = {"bdev_name": "Used", "lvs_name": "new"}
    refusal(depot.rpc, "bdev_lvol_create_lvstore", content, "nvmfx_force", **words)
    assert image.read_bytes()[fixed] == before
    assert Pool(depot.rpc, "new").make_on("Used", nvmfx_force=True).volumes() == {}
    assert depot.stores() == ["pool", "new"]


@pytest.mark.parametrize("through", ["Set", "Safe"])
def test_what_a_base_holds_is_overwritten_only_by_force(depot, through):
    used = make_file(depot.folder / "used.img")
    subprocess.run(["mkfs.ext4", "-q", used], check=True)
    depot.open_image("Free", make_file(depot.folder / "free.img"))
    depot.open_image("Used", used)
    layout = {"raid_level": "raid0", "strip_size_kb": 64, "base_bdevs": ["Free", "Used"]}
    depot.rpc("bdev_raid_create", name="Set", **layout)
    if through == "Safe":
        add_key(depot.rpc, depot.folder)
        depot.rpc("bdev_crypto_create", name="Safe", base_bdev_name="Set", key_name="key")
    new = {"bdev_name": through, "lvs_name": "new"}
    refusal(depot.rpc, "bdev_lvol_create_lvstore", "Used", "ext4", "nvmfx_force", **new)
    depot.rpc("bdev_lvol_create_lvstore", nvmfx_force=True, **new)
    assert depot.stores() == ["pool", "new"]


def test_a_volume_under_an_encrypted_bdev_stays_writable_and_passes_its_key_on(depot):
    for key in ("key", "other"):
        add_key(depot.rpc, depot.folder, key)
    volume = depot.pool.create("one")
    depot.rpc("bdev_crypto_create", name="Safe", base_bdev_name="pool/one", key_name="key")
    refusal(depot.rpc, "bdev_lvol_set_read_only", "in use by bdev Safe", name=volume)
    depot.pool.snapshot("one", "then")
    copy = {"name": "Copy", "base_bdev_name": depot.pool.clone("then", "copy")}
    refusal(depot.rpc, "bdev_crypto_create", "another key", key_name="other", **copy)
    depot.rpc("bdev_crypto_create", key_name="key", **copy)


def test_a_store_grows_with_its_file(depot):
    free = depot.pool.free()
    os.truncate(depot.image, 2 * STORE_SIZE)
    depot.rpc("bdev_aio_delete", name="Disk")
    depot.open_image()
    assert depot.pool.free() == free
    depot.rpc("bdev_lvol_grow_lvstore", uuid=depot.pool.uuid)
    assert depot.pool.free() > free + STORE_SIZE // 2


def test_a_call_that_waits_for_its_device_holds_up_no_other(lab, depot):
    slow = FaultyFile(lab, STORE_SIZE)
    depot.restart()  # so that it sees the new mount
    depot.open_image("Slow", slow.path, block_size=4096)
    stuck = Pool(depot.rpc, "stuck").make_on("Slow", clear_method="none")
    stuck.create("one")
    elsewhere = Pool(RpcClient(depot.daemon.rpc_socket), "stuck")
    with ThreadPoolExecutor() as threads:
        with slow.holding_a_write():
            call = threads.submit(elsewhere.snapshot, "one", "s")
            slow.await_write()
            depot.pool.create("other")
            depot.put(depot.pool.export("other"), b"x" * 512)
            assert "one" in stuck.volumes() and depot.daemon.status()["stores"]
            refusal(depot.rpc, "bdev_lvol_delete", code=-errno.EBUSY, name="stuck/one")
            refusal(depot.rpc, "bdev_lvol_delete_lvstore", code=-errno.EBUSY, lvs_name="stuck")
            refusal(depot.rpc, "bdev_aio_delete", code=-errno.EBUSY, name="Slow")
        assert call.result() == stuck.volumes()["s"]["uuid"]


def test_clients_that_race_leave_the_store_consistent(depot):
    def churn(number):
        pool = Pool(RpcClient(depot.daemon.rpc_socket))
        calls = [
            lambda: pool.create("one"),
            lambda: pool.export("one", NQN),
            lambda: pool.snapshot("one", f"s{number}"),
            lambda: pool.call("resize", "one", size_in_mib=8 + number),
            lambda: pool.rpc("bdev_get_bdevs"),
            lambda: pool.call("delete", "one"),
            lambda: pool.call("delete", f"s{number}"),
        ]
        successes = 0
        for call in calls * 5:
            try:
                successes += bool(call())
            except RpcError:
                continue
        return successes

    with ThreadPoolExecutor() as threads:
        assert min(threads.map(churn, range(4))) >= 5
    volumes, namespaces = depot.pool.volumes(), depot.uuids()
    depot.restart()
    assert (depot.pool.volumes(), depot.uuids()) == (volumes, namespaces)
