# SPDX-License-Identifier: BSD-3-Clause
"""Splits, raid0 and concat: where the data lies, SPDK's calls, identities, restarts and files."""

import errno
import json
import os

import pytest

from lab import NQN, wait_until
from lab.access import PATH_STATUS, Ana, ana_log
from lab.configs import Site
from lab.spdk import SpdkError
from lab.stacks import Stacks
from lab.state import replace_by_copy, replace_by_stranger
from lab.target import KIB, MIB
from lab.volumes import Pool
from lab.xts import add_key

PARSE_ERROR, INVALID_PARAMS = -32700, -32602


@pytest.fixture
def machine(lab):
    return Stacks(lab)


def fill(machine, nsid):
    disk = machine.disk(nsid)
    data = os.urandom(disk.volume.size)
    disk.write(0, data)
    return data


def grow(path, size):
    os.truncate(path, path.stat().st_size + size)


def test_raid0_deals_strips_to_its_members_in_turn(machine):
    strip = 4 * KIB
    files = [
        machine.make_file(name, size) for name, size in (("A", MIB), ("B", 257 * KIB), ("C", MIB))
    ]
    machine.make_raid("A", "B", "C")
    data = fill(machine, machine.add("Raid"))
    assert len(data) == 3 * 256 * KIB
    for index, file in enumerate(files):
        starts = range(index * strip, len(data), 3 * strip)
        held = b"".join(data[at : at + strip] for at in starts)
        assert file.read_bytes() == held.ljust(file.stat().st_size, b"\0")


def test_concat_puts_whole_strips_end_to_end_and_keeps_them_there(machine):
    first, second = machine.make_file("A", 131 * KIB), machine.make_file("B", 70 * KIB)
    machine.make_raid("A", "B", level="concat", strip=64)
    data = fill(machine, machine.add("Raid"))
    assert first.read_bytes() == data[: 128 * KIB] + bytes(3 * KIB)
    assert second.read_bytes() == data[128 * KIB :] + bytes(6 * KIB)

    uuids = machine.uuids()
    grow(first, MIB)
    machine.restart()
    assert (machine.uuids(), machine.disk(1).read()) == (uuids, data)

    os.truncate(first, 64 * KIB)
    assert "has shrunk under bdev Raid" in machine.refusal("bdev_aio_rescan", name="A").message
    machine.restart()
    assert "no longer has the 131072 bytes" in machine.pending()["Raid"]


def test_parts_lie_end_to_end_and_stay_there(machine):
    file = machine.make_file("A", MIB + 512)
    names = machine.rpc("bdev_split_create", base_bdev="A", split_count=3)
    assert names == ["Ap0", "Ap1", "Ap2"]
    parts = [fill(machine, machine.add(name)) for name in names]
    assert file.read_bytes() == b"".join(parts)

    uuids = machine.uuids()
    assert len(set(uuids.values())) == 3
    grow(file, MIB)
    machine.restart()
    assert machine.uuids() == uuids
    assert [machine.disk(nsid).read() for nsid in uuids] == parts

    machine.rpc("bdev_split_delete", base_bdev="A")
    machine.restart()
    assert (list(machine.bdevs()), machine.uuids()) == (["A"], {})


def test_parts_are_named_after_the_name_that_was_given(machine):
    machine.rpc("bdev_malloc_create", num_blocks=8, block_size=512)
    uuid = machine.bdevs()["Malloc0"]["uuid"]
    assert machine.rpc("bdev_split_create", base_bdev=uuid, split_count=1) == [f"{uuid}p0"]
    machine.add(f"{uuid}p0")
    before = machine.uuids()
    machine.restart()
    assert machine.uuids() != before, "a RAM disk's data is new, so its part's is too"
    machine.rpc("bdev_split_delete", base_bdev="Malloc0")
    machine.restart()
    assert list(machine.bdevs()) == ["Malloc0"]


def test_spdks_client(lab, machine):
    spdk = lab.spdk_rpc(machine.daemon)
    for name in "AB":
        spdk(f"bdev_malloc_create -b {name} 4 512")
    assert spdk("bdev_split_create A 8 -s 1").split() == ["Ap0", "Ap1", "Ap2", "Ap3"]
    (part,) = spdk("bdev_get_bdevs -b Ap2")
    assert (part["product_name"], part["num_blocks"]) == ("Split Disk", 2048)
    assert part["driver_specific"] == {"split": {"base_bdev": "A", "offset_blocks": 4096}}

    spdk("bdev_raid_create -n Raid -z 64 -r 0 -b 'Ap1 B'")
    bdevs = machine.bdevs()
    member = {"is_configured": True, "data_offset": 0, "data_size": 2048}
    details = {
        "uuid": bdevs["Raid"]["uuid"],
        "strip_size_kb": 64,
        "state": "online",
        "raid_level": "raid0",
        "superblock": False,
        "num_base_bdevs": 2,
        "num_base_bdevs_discovered": 2,
        "num_base_bdevs_operational": 2,
        "base_bdevs_list": [{"name": n, "uuid": bdevs[n]["uuid"]} | member for n in ("Ap1", "B")],
    }
    assert spdk("bdev_raid_get_bdevs all") == [{"name": "Raid"} | details]
    assert spdk("bdev_raid_get_bdevs offline") == []
    assert bdevs["Raid"]["driver_specific"] == {"raid": details}
    assert [name for name in bdevs if bdevs[name]["claimed"]] == ["A", "B", "Ap1"]

    saved = json.dumps(spdk("save_subsystem_config -n bdev"))
    spdk("bdev_raid_delete Raid")
    spdk("bdev_split_delete A")
    for command, code in (
        ("bdev_raid_delete Raid", -errno.ENODEV),
        ("bdev_split_delete A", INVALID_PARAMS),
    ):
        with pytest.raises(SpdkError) as caught:
            spdk(command)
        assert caught.value.code == code
    for name in "AB":
        spdk(f"bdev_malloc_delete {name}")
    spdk.run("load_subsystem_config", stdin=saved)
    assert list(machine.bdevs()) == list(bdevs)


def test_bad_calls_are_refused_and_claim_nothing(machine):
    for name, block_size in (("A", 512), ("B", 512), ("Large", 4096)):
        machine.make_file(name, block_size=block_size)
    good = {"name": "Raid", "raid_level": "raid0", "strip_size_kb": 4, "base_bdevs": ["A", "B"]}
    for change, code, words in [
        ({"raid_level": "5f"}, -errno.EINVAL, '"5f"'),
        ({"superblock": True}, -errno.EINVAL, "only for raid1"),
        ({"strip_size_kb": 12}, -errno.EINVAL, "power of two"),
        ({"strip_size_kb": 2048}, -errno.EINVAL, "smaller than one strip"),
        ({"strip_size_kb": 1, "base_bdevs": ["Large"]}, -errno.EINVAL, "4096-byte"),
        ({"base_bdevs": []}, PARSE_ERROR, "1 to 255 names"),
        ({"base_bdevs": ["A", 7]}, PARSE_ERROR, "1 to 255 names"),
        ({"base_bdevs": ["A", "A"]}, -errno.EINVAL, "twice"),
        ({"base_bdevs": ["A", "Large"]}, -errno.EINVAL, "same block_size"),
        ({"base_bdevs": ["A", "Nothing"]}, -errno.ENODEV, '"Nothing"'),
        ({"name": "Large"}, -errno.EEXIST, "exists"),
        ({"uuid": machine.bdevs()["Large"]["uuid"]}, -errno.ESTALE, "not the storage"),
    ]:
        error = machine.refusal("bdev_raid_create", **good | change)
        assert (error.code, words in error.message) == (code, True), error
    machine.rpc("bdev_null_create", name="Ap1", num_blocks=8, block_size=512)
    for change, words in [
        ({"split_count": 0}, "1 to 1024"),
        ({"split_count": 1024, "base_bdev": "Large"}, "too small"),
        ({"split_size_mb": 1 << 62}, "too small"),
        ({}, "Ap1"),
    ]:
        error = machine.refusal(
            "bdev_split_create", **{"base_bdev": "A", "split_count": 2} | change
        )
        assert (error.code, words in error.message) == (INVALID_PARAMS, True), error
    assert {name: each["claimed"] for name, each in machine.bdevs().items()} == dict.fromkeys(
        ["A", "B", "Large", "Ap1"], False
    )


def test_a_base_has_one_user(machine):
    for name in "ABC":
        machine.make_file(name)
    machine.make_raid("A", "B")
    machine.add("C")
    for method, params in [
        ("bdev_aio_delete", {"name": "A"}),
        ("bdev_split_create", {"base_bdev": "B", "split_count": 2}),
        ("nvmf_subsystem_add_ns", {"nqn": NQN, "namespace": {"bdev_name": "A"}}),
    ]:
        assert "in use by bdev Raid" in machine.refusal(method, **params).message
    error = machine.refusal("bdev_split_create", base_bdev="C", split_count=2)
    assert "is a namespace" in error.message
    machine.rpc("bdev_raid_delete", name="Raid")
    machine.rpc("bdev_aio_delete", name="A")


def test_stacks_have_a_limit(machine):
    machine.make_file("A")
    for level in range(8):
        machine.rpc("bdev_split_create", base_bdev="A" + level * "p0", split_count=1)
    error = machine.refusal("bdev_split_create", base_bdev="A" + 8 * "p0", split_count=1)
    assert "lies on 8 others" in error.message
    assert fill(machine, machine.add("A" + 8 * "p0")) == (machine.folder / "A.img").read_bytes()


def build_tower(machine):
    """Two parts of an encrypted raid0. Returns a member's file, and what the second part holds."""
    file = machine.make_file("A")
    machine.make_file("B")
    add_key(machine.rpc, machine.folder)
    machine.make_raid("A", "B")
    machine.rpc("bdev_crypto_create", name="Safe", base_bdev_name="Raid", key_name="key")
    machine.rpc("bdev_split_create", base_bdev="Safe", split_count=2)
    machine.rpc("bdev_set_qos_limit", name="Safep1", rw_ios_per_sec=900000)
    return file, fill(machine, machine.add("Safep1"))


def test_all_that_lies_on_a_missing_file_waits_for_it(machine):
    file, data = build_tower(machine)
    uuids, configuration = machine.uuids(), machine.configuration()
    machine.kill()
    file.rename(f"{file}.away")
    machine.restart()
    machine.restart()
    assert sorted(machine.pending()) == ["A", "Raid", "Safe", "Safep0", "Safep1"]
    assert "lies on bdev A, which is pending" in machine.pending()["Raid"]
    assert machine.uuids() == uuids
    controller = machine.connect()
    assert Ana.INACCESSIBLE in ana_log(controller).states.values()
    read = controller.volumes[1].read(0, 512)
    assert controller.io_queue().execute(read).status == PATH_STATUS[Ana.INACCESSIBLE]
    (raid,) = machine.rpc("bdev_raid_get_bdevs", category="configuring")
    assert [each["is_configured"] for each in raid["base_bdevs_list"]] == [False, True]
    error = machine.refusal("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "B"})
    assert "raid Raid, which is pending" in error.message

    os.rename(f"{file}.away", file)
    wait_until(lambda: not machine.pending(), "the devices to return")
    assert machine.disk(1).read() == data
    assert machine.uuids() == uuids
    assert calls_of(machine.configuration()) == calls_of(configuration)


def calls_of(configuration):
    (section,) = (each for each in configuration["subsystems"] if each["subsystem"] == "bdev")
    return sorted(json.dumps(call, sort_keys=True) for call in section["config"])


def test_a_pending_split_can_be_deleted(machine):
    file = machine.make_file("A")
    machine.rpc("bdev_split_create", base_bdev="A", split_count=2)
    machine.add("Ap1")
    machine.kill()
    file.unlink()
    machine.restart()
    machine.rpc("bdev_split_delete", base_bdev="A")
    machine.restart()
    assert (list(machine.pending()), machine.uuids()) == (["A"], {})


def test_a_copy_of_a_member_keeps_the_identity_and_a_stranger_does_not(machine):
    file = machine.make_file("A")
    machine.make_file("B")
    machine.make_raid("A", "B")
    data, uuids = fill(machine, machine.add("Raid")), machine.uuids()
    machine.kill()
    replace_by_copy(file)
    machine.restart()
    assert sorted(machine.pending()) == ["A", "Raid"]
    assert machine.command("adopt", "A").returncode == 0
    wait_until(lambda: not machine.pending(), "the set to return")
    assert (machine.uuids(), machine.disk(1).read()) == (uuids, data)

    machine.kill()
    replace_by_stranger(file)
    machine.restart()
    assert machine.command("adopt", "A", "--new-identity").returncode == 0
    wait_until(lambda: "not the storage" in machine.pending()["Raid"], "the set to be refused")
    assert machine.command("adopt", "Raid", "--new-identity").returncode == 0
    assert (machine.pending(), list(machine.uuids())) == ({}, [1])
    assert machine.uuids() != uuids


def test_another_order_or_strip_is_other_data(machine):
    for name in "AB":
        machine.make_file(name)

    def uuid_of(*members, **options):
        machine.make_raid(*members, **options)
        uuid = machine.bdevs()["Raid"]["uuid"]
        machine.rpc("bdev_raid_delete", name="Raid")
        return uuid

    uuids = [
        uuid_of(*"AB"),
        uuid_of(*"BA"),
        uuid_of(*"AB", strip=8),
        uuid_of(*"AB", level="concat"),
    ]
    assert len(set(uuids)) == len(uuids)
    assert uuid_of(*"AB") == uuids[0]


def test_a_saved_file_loads_in_any_order_and_an_edit_of_members_is_noticed(lab, machine):
    _, data = build_tower(machine)
    uuids, saved = machine.uuids(), machine.configuration()
    (section,) = (each for each in saved["subsystems"] if each["subsystem"] == "bdev")
    section["config"].reverse()
    machine.kill()

    other = Site(lab)
    report = json.loads(other.check(saved, "--json", check=True).stdout)
    assert (
        '"name": "Safep1", "product_name": "Split Disk", "block_size": 512, "num_blocks": 2048'
        in json.dumps(report)
    )
    daemon = other.start(saved)
    assert daemon.rpc("bdev_get_bdevs", name="Safep1")[0]["uuid"] == uuids[1]
    daemon.stop()

    machine.boot("--config", machine.write(saved))
    assert machine.disk(1).read() == data
    (raid,) = (call for call in section["config"] if call["method"] == "bdev_raid_create")
    raid["params"]["base_bdevs"].reverse()
    machine.boot("--config", machine.write(saved))
    assert "not the storage" in machine.pending()["Raid"]
    raid["params"]["base_bdevs"].reverse()
    machine.boot("--config", machine.write(saved))
    assert (machine.uuids(), machine.disk(1).read()) == (uuids, data)


def test_check_finds_mistakes_and_believes_in_drives(lab):
    def check(*calls, flags=()):
        drive = {"name": "Nvme0", "trtype": "PCIe", "traddr": "0000:af:00.0"}
        calls = [("bdev_nvme_attach_controller", drive), *calls]
        config = [{"method": method, "params": params} for method, params in calls]
        return Site(lab).check({"subsystems": [{"subsystem": "bdev", "config": config}]}, *flags)

    def raid(name, *members):
        params = {"name": name, "raid_level": "concat", "strip_size_kb": 64, "base_bdevs": members}
        return "bdev_raid_create", params

    split = "bdev_split_create", {"base_bdev": "Nvme0n1", "split_count": 4, "split_size_mb": 9999}
    result = check(raid("Raid", "Nvme0n1p3", "Nvme0n2"), split, flags=["--json"])
    assert '{"name": "Raid", "product_name": "Raid Volume"}' in json.dumps(
        json.loads(result.stdout)
    )
    for calls, words in [
        ([raid("Raid", "Nvme0n1p4"), split], 'makes no bdev "Nvme0n1p4"'),
        ([raid("Raid", "Nvme0n1"), split], "in use by"),
        ([raid("One", "Two"), raid("Two", "One")], 'makes no bdev "Two"'),
    ]:
        result = check(*calls)
        assert result.returncode == 1
        assert words in result.stdout + result.stderr


def test_an_upgrade_carries_the_devices_their_claims_and_the_key(machine):
    _, data = build_tower(machine)
    grown = machine.make_file("C")
    machine.make_file("D")
    machine.make_raid("C", "D", name="Chain", level="concat")
    chained = fill(machine, machine.add("Chain"))
    grow(grown, MIB)
    machine.rpc("bdev_aio_rescan", name="C")
    disks, bdevs, configuration = (
        [machine.disk(1), machine.disk(2)],
        machine.bdevs(),
        machine.configuration(),
    )
    key = machine.folder / "key.key"
    key.rename(f"{key}.away")

    for _ in range(2):
        machine.daemon.upgrade()
        assert (machine.bdevs(), machine.configuration()) == (bdevs, configuration)
        assert [disk.read() for disk in disks] == [data, chained]
        data = os.urandom(len(data))
        disks[0].write(0, data)
    assert "in use by bdev Raid" in machine.refusal("bdev_aio_delete", name="A").message
    machine.rpc("bdev_split_delete", base_bdev="Safe")
    machine.rpc("bdev_crypto_delete", name="Safe")
    machine.rpc("bdev_crypto_create", name="Safe", base_bdev_name="Raid", key_name="key")
    assert machine.disk(machine.add("Safe")).read(len(data), len(data)) == data


def test_what_is_pending_stays_so_across_an_upgrade(machine):
    file, data = build_tower(machine)
    machine.kill()
    file.rename(f"{file}.away")
    machine.restart()
    pending = machine.pending()
    machine.daemon.upgrade()
    assert machine.pending() == pending
    os.rename(f"{file}.away", file)
    wait_until(lambda: not machine.pending(), "the devices to return")
    assert machine.disk(1).read() == data


def test_members_of_a_set_with_spdks_superblock_are_left_alone(machine):
    first, second = machine.make_file("A"), machine.make_file("B")
    marked = b"SPDKRAID".ljust(MIB, b"\0")
    second.write_bytes(marked)
    params = {"name": "Raid", "raid_level": "0", "strip_size_kb": 4, "base_bdevs": ["A", "B"]}
    assert (
        "bdev B has SPDK's RAID superblock" in machine.refusal("bdev_raid_create", **params).message
    )
    assert not any(each["claimed"] for each in machine.bdevs().values())

    second.write_bytes(bytes(MIB))
    machine.make_raid("A", "B")
    machine.disk(machine.add("Raid")).write(0, marked[:512])
    machine.restart()
    assert first.read_bytes() == marked
    assert not machine.pending(), "what a host has written is only data"


def test_a_store_lies_on_a_stack_and_a_stack_on_its_volume(machine):
    """The store shows at the start of each device below it too, which must not be taken for it."""
    first = machine.make_file("A", 16 * MIB)
    machine.make_file("B", 16 * MIB)
    add_key(machine.rpc, machine.folder)
    add_key(machine.rpc, machine.folder, "other")
    machine.make_raid("A", "B", strip=64)
    machine.rpc("bdev_split_create", base_bdev="Raid", split_count=2)
    pool = Pool(machine.rpc).make_on("Raidp0")
    pool.create("data", mib=1)
    machine.rpc("bdev_crypto_create", name="Safe", base_bdev_name="pool/data", key_name="key")
    data = fill(machine, machine.add("Safe"))
    assert "in use by bdev Safe" in machine.refusal("bdev_lvol_delete", name="pool/data").message
    pool.snapshot("data", "then")
    pool.clone("then", "copy")
    machine.rpc("bdev_lvol_rename", old_name="pool/data", new_name="renamed")
    pool.call("resize", "renamed", size_in_mib=2)

    machine.kill()
    first.rename(f"{first}.away")
    machine.restart()
    assert "Safe" in machine.pending()
    os.rename(f"{first}.away", first)
    wait_until(lambda: not machine.pending(), "the devices to return")
    machine.restart()
    machine.daemon.upgrade()
    assert machine.disk(1).read() == data + bytes(MIB)

    copy = {"name": "Copy", "base_bdev_name": "pool/copy"}
    assert "another key" in machine.refusal("bdev_crypto_create", **copy, key_name="other").message
    machine.rpc("bdev_crypto_create", **copy, key_name="key")
    assert machine.disk(machine.add("Copy")).read() == data


def test_the_verbs_export_a_part_and_leave_it_open(machine):
    machine.make_file("A")
    machine.rpc("bdev_split_create", base_bdev="A", split_count=2)
    for words in (["add", "bdev:Ap1", "--force"], ["remove", "1"]):
        result = machine.command("ns", *words)
        assert result.returncode == 0, result.stderr
    assert (list(machine.bdevs()), machine.uuids()) == (["A", "Ap0", "Ap1"], {})
    assert "bdev_split_delete" in machine.command("ns", "remove", "bdev:Ap1").stderr
    assert "in use by the split of A" in machine.command("ns", "remove", "bdev:A").stderr
    rows = json.loads(machine.command("ns", "list", "--json").stdout)
    assert [row.get("base_of") for row in rows] == ["the split of A", None, None]
