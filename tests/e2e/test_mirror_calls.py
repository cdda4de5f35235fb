# SPDX-License-Identifier: BSD-3-Clause
"""Mirrors through SPDK's calls and client, the verbs, and saved files."""

import errno
import json
import os

import pytest

from lab import NQN, wait_until
from lab.configs import Site
from lab.metrics import METRICS_ADDRESS, Metrics
from lab.mirrors import SIZE, Mirrored
from lab.spdk import SpdkError
from lab.stacks import Disk
from lab.target import KIB, MIB

PARSE_ERROR, INTERNAL_ERROR = -32700, -32603
NO_UUID = "00000000-0000-0000-0000-000000000000"


@pytest.fixture
def machine(lab):
    return Mirrored(lab, "--metrics", METRICS_ADDRESS)


def scribble(file, offset, data):
    with file.open("r+b") as opened:
        opened.seek(offset)
        opened.write(data)
        os.fsync(opened.fileno())


@pytest.mark.parametrize("offset", [0, 2048])
def test_spdks_client(lab, machine, offset):
    """The replies are those of SPDK 26.05 to the same calls."""
    spdk, blocks = lab.spdk_rpc(machine.daemon), 16384 - offset
    files = [machine.image(name, 8 * MIB) for name in "ab"]
    for name, file in zip("ab", files, strict=True):
        spdk(f"bdev_aio_create {file} {name} 512")
    spdk(f"bdev_raid_create -n safe -r 1 -b 'a b' {'-s' * bool(offset)}")
    machine.await_state("ok")
    bdevs = {each["name"]: each for each in spdk("bdev_get_bdevs")}
    place = {"is_configured": True, "data_offset": offset, "data_size": blocks}
    first, second = ({"name": name, "uuid": bdevs[name]["uuid"]} | place for name in "ab")
    whole = {
        "uuid": bdevs["safe"]["uuid"],
        "strip_size_kb": 0,
        "state": "online",
        "raid_level": "raid1",
        "superblock": bool(offset),
        "num_base_bdevs": 2,
        "num_base_bdevs_discovered": 2,
        "num_base_bdevs_operational": 2,
        "base_bdevs_list": [first, second],
    }
    assert spdk("bdev_raid_get_bdevs all") == [{"name": "safe"} | whole]
    assert bdevs["safe"]["driver_specific"] == {"raid": whole}
    assert (bdevs["safe"]["product_name"], bdevs["safe"]["num_blocks"]) == ("Raid Volume", blocks)

    spdk("bdev_raid_remove_base_bdev b")
    empty = place | {"name": None, "uuid": NO_UUID, "is_configured": False, "data_offset": 0}
    counts = {"num_base_bdevs_discovered": 1, "num_base_bdevs_operational": 1}
    degraded = whole | counts | {"name": "safe", "base_bdevs_list": [first, empty]}
    assert spdk("bdev_raid_get_bdevs online") == [degraded]
    machine.do("ns add bdev:safe")
    machine.data = bytearray(blocks * 512)
    machine.put(0, blocks * 512)

    spdk("bdev_raid_set_options -b 1")
    spdk("bdev_raid_add_base_bdev safe b")
    (rebuilding,) = spdk("bdev_raid_get_bdevs all")
    process = rebuilding.pop("process")
    assert rebuilding == {"name": "safe"} | whole
    assert (process["type"], process["target"]) == ("rebuild", "b")
    assert process["progress"]["percent"] == process["progress"]["blocks"] * 100 // blocks < 100
    spdk("bdev_raid_set_options -b 0")
    machine.await_state("ok")
    assert machine.holds_the_data(*files)

    spdk("bdev_raid_delete safe")
    with pytest.raises(SpdkError) as caught:
        spdk("bdev_raid_delete safe")
    assert caught.value.code == -errno.ENODEV
    spdk(f"bdev_raid_create -n safe -r raid1 -b 'a b' {'-s' * bool(offset)}")
    assert spdk("bdev_raid_get_bdevs all") == [{"name": "safe"} | whole]
    assert machine.mirror()["copied"] == 0


def test_bad_calls_have_spdks_codes_and_write_nothing(machine):
    contents = {"a": b"", "b": b"", "c": b"", "used": b"\1", "spdk": b"SPDKRAID"}
    files = {name: machine.image(name) for name in [*contents, "large"]}
    files["small"] = machine.image("small", SIZE - 512)
    for name, file in files.items():
        scribble(file, 0, contents.get(name, b""))
        block_size = 4096 if name == "large" else 512
        machine.rpc("bdev_aio_create", name=name, filename=str(file), block_size=block_size)
    before = {name: file.read_bytes() for name, file in files.items()}

    def check(method, good, cases):
        for change, code, words in cases:
            error = machine.refusal(method, **good | change)
            assert (error.code, words in error.message) == (code, True), (change, error)

    good = {"name": "safe", "raid_level": "raid1", "base_bdevs": ["a", "b"]}
    forced = {"nvmfx_force": True}
    cases = [
        ({"base_bdevs": ["a"]}, -errno.EINVAL, "needs 2 members"),
        ({"base_bdevs": list("abcde")}, -errno.EINVAL, "at most 4"),
        ({"strip_size_kb": 64}, -errno.EINVAL, "no strips"),
        ({"base_bdevs": ["a", "a"]}, -errno.EPERM, "twice"),
        ({"base_bdevs": ["a", ""]}, -errno.EINVAL, "empty"),
        ({"base_bdevs": ["a", "large"]}, -errno.EINVAL, "blocks of 4096"),
        ({"base_bdevs": ["a", "none"]}, -errno.ENODEV, '"none"'),
        ({"base_bdevs": ["a", "used"]}, -errno.EEXIST, "holds data"),
        ({"base_bdevs": ["used", "a"], "superblock": True}, -errno.EEXIST, "holds data"),
        ({"base_bdevs": ["spdk", "a"]} | forced, -errno.EEXIST, "SPDK's RAID superblock"),
        ({"base_bdevs": ["a", "spdk"], "superblock": True} | forced, -errno.EEXIST, "SPDK's"),
        ({"name": "c", "superblock": True}, -errno.EEXIST, "exists"),
        ({"nvmfx_timeout_ms": 1}, -errno.EINVAL, "at least"),
        ({"superblock": 1}, PARSE_ERROR, "superblock"),
    ]
    check("bdev_raid_create", good, cases)
    machine.rpc("bdev_raid_create", **good)
    cases = [
        ({"raid_bdev": "none"}, -errno.ENODEV, "no mirror"),
        ({"base_bdev": "none"}, -errno.ENODEV, '"none"'),
        ({"base_bdev": "a"}, -errno.EPERM, "in use"),
        ({"base_bdev": "safe"}, -errno.ELOOP, "lies on"),
        ({"base_bdev": "small"} | forced, -errno.EINVAL, "too small"),
        ({"base_bdev": "large"} | forced, -errno.EINVAL, "blocks of 4096"),
        ({"base_bdev": "used"}, -errno.EEXIST, "holds data"),
        ({"base_bdev": "spdk"} | forced, -errno.EEXIST, "SPDK's RAID superblock"),
        ({"other": 1}, INTERNAL_ERROR, "other"),
    ]
    check("bdev_raid_add_base_bdev", {"raid_bdev": "safe", "base_bdev": "c"}, cases)
    machine.rpc("bdev_raid_remove_base_bdev", name="b")
    cases = [
        ({"name": "c"}, -errno.ENODEV, "no member"),
        ({"name": "a"}, -errno.EBUSY, ""),
        ({"name": 1}, PARSE_ERROR, "name"),
    ]
    check("bdev_raid_remove_base_bdev", {}, cases)
    cases = [({"process_window_size_kb": 0}, -errno.EINVAL, "0"), ({"x": 1}, PARSE_ERROR, "x")]
    check("bdev_raid_set_options", {}, cases)
    assert {name: file.read_bytes() for name, file in files.items()} == before
    claimed = [each["name"] for each in machine.rpc("bdev_get_bdevs") if each["claimed"]]
    assert claimed == ["a"]


def test_the_verbs_keep_the_first_members_data_and_change_members(machine):
    first, second, third = (machine.image(name) for name in "abc")
    machine.data = bytearray(os.urandom(SIZE))
    scribble(first, 0, machine.data)
    scribble(third, SIZE - 1, b"\1")
    machine.refuses("mirror create safe b.img a.img", "holds data; add --force")
    machine.refuses("mirror create safe a.img", "an argument is missing", status=2)
    assert "made mirror safe" in machine.do("mirror create safe a.img b.img --block-size 4K")
    assert machine.holds_the_data(first, second)
    assert machine.table("mirror list") == [
        ["MIRROR", "SIZE", "STATE", "MEMBER", "IS", "BACKEND", "PROGRESS"],
        ["safe", "4 MiB", "ok", "File0", "current", str(first), "-"],
        ["safe", "4 MiB", "ok", "File1", "current", str(second), "-"],
    ]
    machine.do("ns add bdev:safe")
    machine.refuses("mirror delete safe", "is namespace 1")
    machine.refuses("mirror replace safe c.img", "no member of mirror safe has failed")
    machine.refuses("mirror replace safe a.img c.img", "holds data; add --force")
    machine.refuses("mirror replace safe a.img c.img --no-wait", "stays until the copy is whole")
    machine.refuses("mirror remove safe c.img", "is no member")
    machine.refuses("mirror list other", "there is no mirror")

    (row,) = machine.json("mirror replace safe a.img c.img --force")
    assert {each["backend"] for each in row["members"]} == {str(second), str(third)}
    assert (row["state"], row["block_size"]) == ("ok", 4096)
    machine.put(0, 64 * KIB)
    assert machine.holds_the_data(second, third) and not machine.holds_the_data(first)

    machine.refuses("ns add a.img", "holds an old copy of mirror safe")
    machine.refuses("mirror create other a.img one.img", "holds an old copy of mirror safe")
    machine.do("mirror add safe a.img")
    assert machine.holds_the_data(first)
    machine.do("mirror remove safe a.img")
    machine.refuses("ns move 1 --to a.img --force", "mirror forget")
    machine.do("mirror forget a.img")
    machine.do("ns add a.img")

    machine.do("ns remove 1 --force")
    machine.do("mirror delete safe")
    assert machine.do("mirror list") == "no mirrors\n"
    machine.do("ns add b.img --nsid 7 --block-size 4K")
    assert Disk(machine.connect(), 7).read() == machine.data
    machine.refuses("ns add c.img", "holds an old copy of mirror safe")
    assert not list(machine.state.glob("mirror-*"))


def test_a_scrub_finds_what_differs_and_repairs_it_when_asked(machine):
    machine.make()
    assert "the members are equal" in machine.do("mirror scrub safe")
    scribble(machine.b, MIB, bytes(1024))
    result = machine.attempt("mirror scrub safe")
    assert result.returncode == 1 and "found 2 blocks that differ" in result.stdout
    assert Metrics.scrape(machine.namespace)("mirror_differing_blocks", mirror="safe") == 2
    assert not machine.holds_the_data(machine.b)
    machine.do("mirror scrub safe --repair")
    assert machine.holds_the_data(machine.a, machine.b)
    metrics = Metrics.scrape(machine.namespace)
    assert metrics("mirror_differing_blocks") == 0 < metrics("mirror_scrub_timestamp_seconds")

    assert "1 MiB/s" in machine.do("mirror limit 1M")
    machine.do("mirror scrub safe --no-wait")
    assert "in progress: scrub of safe: comparing" in machine.do("status")
    assert Metrics.scrape(machine.namespace)("progress_total_bytes", kind="scrub") == SIZE
    (row,) = machine.json("mirror scrub safe --cancel")
    assert "progress" not in row and not row["scrub"]["completed"]


def test_a_served_namespace_moves_onto_a_mirror(machine):
    files = [machine.image(name) for name in "abc"]
    machine.do("ns add a.img")
    machine.data, uuids = bytearray(SIZE), machine.uuids()
    machine.put(0, SIZE)
    disk = Disk(machine.connect(), 1)
    machine.do("mirror create safe b.img c.img")
    machine.do("ns move 1 --to bdev:safe")
    assert disk.read() == machine.data and machine.holds_the_data(*files[1:])
    machine.restart()
    assert machine.uuids() == uuids and machine.serves_its_data()


def raid_call(saved):
    (section,) = (each for each in saved["subsystems"] if each["subsystem"] == "bdev")
    (call,) = (each for each in section["config"] if each["method"] == "bdev_raid_create")
    return call["params"]


@pytest.mark.parametrize("flags", [(), ("--superblock",)])
def test_a_saved_file_loads_here_and_on_another_machine(lab, machine, flags):
    machine.make(*flags).do("mirror limit 900M")
    saved, uuids = machine.configuration(), machine.uuids()
    machine.boot("--config", machine.write(saved), "--reset")
    assert machine.uuids() == uuids and machine.serves_its_data()
    assert machine.json("mirror limit") == {"max_rate": 900 * MIB}
    machine.daemon.stop()

    other = Site(lab)
    report = json.loads(other.check(saved, "--json", check=True).stdout)
    geometry = {"block_size": 512, "num_blocks": len(machine.data) // 512}
    assert json.dumps({"name": "safe", "product_name": "Raid Volume"} | geometry) in json.dumps(
        report
    )
    machine.state = machine.folder / "elsewhere"
    if not flags:
        result = machine.try_boot("--config", machine.write(saved))
        assert result.returncode == 1 and "holds data; give nvmfx_force" in result.stderr
        raid_call(saved)["nvmfx_force"] = True
    machine.boot("--config", machine.write(saved))
    assert machine.uuids() == uuids and machine.serves_its_data()


@pytest.mark.parametrize("successor", ["c", "d"])
def test_a_file_from_before_a_replacement_does_not_bring_the_old_member_back(machine, successor):
    """Either successor gets the name that the missing member had."""
    machine.make()
    old_file = machine.write(machine.configuration())
    files = {name: machine.image(name) for name in "cd"}
    machine.do("mirror replace safe a.img c.img")
    machine.put(0, MIB)
    machine.boot("--config", old_file, "--reset")
    assert machine.members() == {"File1": "current", "File2": "missing"}
    assert machine.serves_its_data() and "File0 is not among its members" in machine.daemon.log
    machine.do(f"mirror replace safe {successor}.img")
    assert machine.members() == {"File1": "current", "File2": "current"}
    assert machine.holds_the_data(files[successor])


def test_a_script_that_replays_its_calls_finds_the_mirror_as_it_was(machine):
    a, b = machine.image("a"), machine.image("b")

    def open_files():
        machine.exporting(flags=["--empty"])
        for name, file in (("a", a), ("b", b)):
            machine.rpc("bdev_aio_create", name=name, filename=str(file))

    def make_mirror():
        params = {"raid_level": "raid1", "base_bdevs": ["b", "a"], "nvmfx_force": True}
        machine.rpc("bdev_raid_create", name="safe", **params)
        machine.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "safe"})

    open_files()
    make_mirror()
    uuids, machine.data = machine.uuids(), bytearray(SIZE)
    machine.await_state("ok")
    machine.rpc("bdev_raid_remove_base_bdev", name="b")
    machine.put(0, MIB)
    open_files()
    machine.refuses("ns add bdev:a", "is a member of mirror safe")
    make_mirror()
    assert machine.uuids() == uuids and machine.serves_its_data()


def test_a_mirror_of_ram_disks_is_new_at_each_start(machine):
    machine.do("mirror create safe ram:4M ram:4M")
    machine.do("ns add bdev:safe")
    machine.data, uuids = bytearray(SIZE), machine.uuids()
    machine.put(0, MIB)
    machine.restart()
    assert machine.uuids() != uuids
    wait_until(lambda: machine.mirror()["state"] == "ok", "the mirror to be whole")
    assert len(list(machine.state.glob("mirror-*"))) <= 1
