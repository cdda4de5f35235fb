# SPDX-License-Identifier: BSD-3-Clause
"""`nvmfxd ns move`: what a namespace keeps, what becomes of its source, and what is refused."""

import json
import os

import pytest

from lab import NQN, wait_until
from lab.configs import HOST
from lab.fake_drive import ADDRESS, DriveMachine
from lab.metrics import METRICS_ADDRESS, Metrics
from lab.moving import BLOCK, CRAWL, Mover, Tenant, is_blank
from lab.nvme import commands
from lab.nvme.commands import Feature, Status
from lab.nvme.compare_copy import copy
from lab.nvme.reservations import CONFLICT, Node, Type
from lab.sandbox import refusal
from lab.state import OTHER
from lab.target import MIB, Target
from lab.volumes import make_file
from lab.xts import add_key

NAMESPACE_NOTICES = 1 << 8


@pytest.fixture
def machine(lab):
    return Mover(lab)


def test_to_a_file_a_volume_and_a_drive_under_verified_load(lab, path, monkeypatch):
    drives = DriveMachine(lab, monkeypatch)
    target = Target(lab, path, "ram:1M", workers=2)

    def nvmfxd(*words):
        words += ("--json", "--rpc-socket", target.daemon.rpc_socket)
        return json.loads(lab.run(target.network.target, "nvmfxd", *words, check=True).stdout)

    def await_io():
        before = target.daemon.counters()[f"{path}_commands"]
        wait_until(lambda: target.daemon.counters()[f"{path}_commands"] > before + 1000, "I/O")

    nvmfxd("volume", "store", "create", "pool", make_file(drives.folder / "pool.img"))
    target.rpc("bdev_nvme_attach_controller", name="Drive", trtype="PCIe", traddr=ADDRESS)
    (before,) = nvmfxd("ns", "list", "-s", NQN)
    load = lab.start_perf(target.network.host, target.address, seconds=600, connections=2, depth=4)
    places = [
        ("--to", drives.folder / "first.img"),
        ("--store", "pool"),
        ("--to", "bdev:Driven2"),
        ("--to", drives.folder / "last.img", "--allow-torn-writes"),
    ]
    for place in places:
        await_io()
        move = nvmfxd("ns", "move", "1", *place)
        (now,) = nvmfxd("ns", "list", "-s", NQN)
        assert (move["state"], move["destination"]["backend"]) == ("done", now["backend"])
        assert all(now[key] == before[key] for key in ("nsid", "uuid", "nguid", "eui64", "size"))
    await_io()
    load.interrupt()
    assert load.result()["verified_blocks"] > 0
    assert target.rpc("bdev_nvme_get_controllers") == []
    drives.assert_kept_the_rules()


def test_a_ram_disk_becomes_a_file_with_all_that_hosts_know(machine):
    machine.exporting(f"ram:2M --show-to {HOST} --show-to {OTHER} --max-iops 90000")
    machine.do(f"host add {OTHER}")
    tenant = Tenant(machine, bytes(2 * MIB))
    node = Node(tenant.controller, tenant.queue, key=7)
    node.queue.run(node.register())
    node.queue.run(node.acquire(Type.WRITE_EXCLUSIVE))
    tenant.write(20)
    identity, (before,) = tenant.identity(), machine.json("ns list")
    tenant.controller.admin.run(
        commands.set_features(Feature.EVENT_CONFIGURATION, NAMESPACE_NOTICES)
    )
    event = tenant.controller.admin.submit(commands.event_request())

    assert machine.do("ns move 1 --to new.img") == f"moved namespace 1 of {NQN} to {machine.new}\n"
    tenant.controller.admin.finish(event)
    assert machine.new.stat().st_mode & 0o777 == 0o600
    assert machine.rpc("bdev_get_iostat")["bdevs"][0]["num_write_ops"] == 20
    for disturb in (lambda: None, machine.daemon.upgrade, machine.restart):
        disturb()
        other = machine.connect(host_nqn=OTHER)
        tenant.reconnect()
        assert tenant.identity() == identity
        tenant.check()
        assert other.io_queue().execute(tenant.volume.write(0, bytes(BLOCK))).status == CONFLICT
        (now,) = machine.json("ns list")
        assert (now["visible_to"], now["rate_limits"]) == (
            before["visible_to"],
            before["rate_limits"],
        )


def test_every_kind_of_write_during_the_copy_arrives(machine):
    tenant = machine.export_old(size=8 * MIB, flags=("--metrics", METRICS_ADDRESS))
    machine.do("ns move 1 --to new.img --max-rate 2M --no-wait")
    machine.await_copied(MIB)
    assert "copying" in machine.do(f"ns move 1 {CRAWL}")
    volume, content = tenant.volume, tenant.content
    for start in (0, 7 * MIB):
        tenant.queue.run(volume.write_zeroes(start, BLOCK))
        tenant.queue.run(volume.write_zeroes(start + BLOCK, BLOCK, deallocate=True))
        tenant.queue.run(copy(volume, [(4 * MIB, BLOCK)], start + 2 * BLOCK))
        content[start : start + 3 * BLOCK] = bytes(2 * BLOCK) + content[4 * MIB :][:BLOCK]
    tenant.write(50)
    tenant.queue.run(volume.flush())
    tenant.check()

    (work,) = machine.daemon.status()["progress"]
    assert (work["kind"], work["name"], work["total"]) == ("move", f"{NQN}/1", 8 * MIB)
    assert f"{NQN}/1" in machine.do("status")
    assert MIB <= Metrics.scrape(machine.namespace)("progress_done_bytes", kind="move") < 8 * MIB
    machine.hurry()
    assert f"{machine.old} still has the data as it was" in machine.do("ns move 1")
    left_behind = bytes(content)
    tenant.write(5)
    tenant.check()
    assert machine.old.read_bytes() == left_behind
    assert machine.daemon.status()["progress"] == [] and not list(machine.state.glob("move-*"))


def test_the_old_flags_and_file_do_not_bring_the_source_back(machine):
    tenant = machine.export_old()
    identity, old_flags, saved = tenant.identity(), machine.flags, machine.folder / "saved.json"
    machine.save(machine.daemon, saved, check=True)
    machine.do("ns move 1 --to new.img")

    def boot(*flags):
        tenant.write()
        machine.boot(*flags)
        tenant.reconnect()
        assert tenant.controller.active_namespaces() == [1] and tenant.identity() == identity
        tenant.check()

    boot(*old_flags)
    machine.old.rename(machine.folder / "away.img")
    boot(*old_flags)
    (machine.folder / "away.img").rename(machine.old)
    boot("--config", saved)
    boot("--config", saved)
    boot(*old_flags)
    # This file gets the name that the flags' old one had.
    machine.do("ns move 1 --to third.img")
    boot(*old_flags)
    boot("--nqn", NQN, "--ns", machine.folder / "third.img", "--allow-host", HOST)


def test_the_source_never_has_the_identity_again_unless_it_is_moved_back(machine):
    tenant = machine.export_old()
    (uuid,), identity = machine.uuids().values(), tenant.identity()
    machine.do("ns move 1 --to new.img")
    tenant.write(5)
    machine.refuses("ns move 1 --to old.img", "holds data", "--force")
    machine.do("ns move 1 --to old.img --force")
    machine.restart()
    tenant.reconnect()
    assert tenant.identity() == identity
    tenant.check()

    machine.do("ns move 1 --to new.img --force")
    machine.do("ns remove 1 --force")
    machine.refuses(f"ns add old.img --uuid {uuid}", f"has moved to {machine.new}")
    machine.do("ns add old.img")
    assert uuid not in machine.uuids().values()
    machine.boot(*machine.flags, "--reset")
    assert len(machine.uuids()) == 1 and uuid not in machine.uuids().values()


def test_a_larger_destination_shows_its_size_only_after_a_rescan(machine):
    tenant = machine.export_old()
    make_file(machine.new, 5 * MIB)
    machine.do("ns move 1 --to new.img")
    machine.restart()
    tenant.reconnect()
    tenant.check()
    assert (
        tenant.queue.execute(tenant.volume.read(2 * MIB, BLOCK)).status == Status.LBA_OUT_OF_RANGE
    )
    machine.do("ns rescan 1")
    machine.restart()
    assert machine.connect().volumes[1].size == 5 * MIB


def test_a_cancelled_move_leaves_no_data_behind(machine):
    tenant = machine.export_old(size=8 * MIB)
    machine.do(f"volume store create pool {make_file(machine.folder / 'pool.img')}")
    before = machine.configuration()
    for place in ("new.img", "volume:pool/fresh"):
        machine.do(f"ns move 1 --to {place} --max-rate 2M --no-wait")
        machine.await_copied()
        tenant.write(5)
        assert "has none of its data" in machine.do("ns move 1 --cancel")
        tenant.write(5)
        tenant.check()
        assert machine.configuration() == before
    assert is_blank(machine.new.read_bytes()) and machine.json("volume list") == []
    machine.refuses("ns move 1 --cancel", "is not being moved")
    machine.refuses("ns move 1", "its move was cancelled")


def test_unsuitable_destinations_are_refused_untouched(machine):
    machine.export_old()
    machine.do(f"ns add {machine.two}")
    used = machine.folder / "used.img"
    used.write_bytes(content := os.urandom(2 * MIB))
    machine.rpc("bdev_malloc_create", name="Coarse", num_blocks=1024, block_size=BLOCK)
    for words, *reasons in (
        ("--to one.img", "too small"),
        ("--to used.img", "holds data", "--force"),
        ("--to two.img", "is a namespace"),
        ("--to old.img", "is a namespace"),
        ("--to bdev:Coarse", "blocks of 4096"),
        ("--to bdev:None", "no such bdev"),
        ("--to null:2M --force", "stores nothing"),
        ("--to ram:2M", "is in RAM", "--allow-ram"),
        ("--to /dev/misspelt", "no such device"),
        ("--to none/new.img", "cannot make it"),
        ("--store none", "no store"),
        ("", "is not being moved"),
    ):
        machine.refuses(f"ns move 1 {words}", *reasons)
    machine.refuses("ns move 1 --to new.img --store pool", "either", status=2)
    machine.refuses("ns move 9 --to new.img", "no namespace 9")
    assert used.read_bytes() == content

    name = machine.rpc(
        "bdev_malloc_create", num_blocks=2048, block_size=512, physical_block_size=BLOCK
    )
    machine.do(f"ns add bdev:{name}")
    machine.refuses("ns move 3 --to new.img", "tear a write of 4096", "--allow-torn-writes")
    machine.do("ns add one.img --shared")
    machine.refuses("ns move 4 --to new.img", "is shared")
    assert not machine.new.exists()


def test_a_move_to_ram_is_other_data_after_a_restart(machine):
    tenant = machine.export_old()
    machine.do("ns move 1 --to ram:2M --allow-ram")
    tenant.write(5)
    machine.daemon.upgrade()
    tenant.check()
    machine.restart()
    queue = machine.host(NQN, HOST, 4420).connect().enable().io_queue()
    assert queue.execute(tenant.volume.read(0, BLOCK)).status == Status.INVALID_FIELD


def test_encrypted_data_stays_so_unless_plain_text_is_asked_for(machine):
    machine.exporting()
    add_key(machine.rpc, machine.folder)
    for name, path in (("Old", machine.old), ("New", machine.new)):
        machine.rpc("bdev_aio_create", name=name, filename=str(make_file(path, MIB)))
        machine.rpc("bdev_crypto_create", name=f"{name}Safe", base_bdev_name=name, key_name="key")
    machine.do("ns add bdev:OldSafe")
    tenant = Tenant(machine, secret := os.urandom(MIB))
    tenant.disk.write(0, secret)
    machine.refuses("ns move 1 --to plain.img", "is encrypted", "--allow-plain-text")
    assert "stays open as bdev:OldSafe" in machine.do("ns move 1 --to bdev:NewSafe")
    machine.restart()
    tenant.reconnect()
    tenant.check()
    assert secret[:64] not in machine.new.read_bytes()
    machine.do("ns move 1 --to plain.img --allow-plain-text")
    assert (machine.folder / "plain.img").read_bytes() == secret


def test_a_namespace_keeps_its_size_when_the_file_under_its_key_grows(machine):
    machine.exporting()
    add_key(machine.rpc, machine.folder)
    for name, path, size in (("Old", machine.old, MIB), ("New", machine.new, 2 * MIB)):
        machine.rpc("bdev_aio_create", name=name, filename=str(make_file(path, size)))
        machine.rpc("bdev_crypto_create", name=f"{name}Safe", base_bdev_name=name, key_name="key")
    machine.do("ns add bdev:OldSafe")
    machine.do(f"ns move 1 --to bdev:NewSafe {CRAWL}")
    os.truncate(machine.old, 4 * MIB)
    machine.rpc("bdev_aio_rescan", name="Old")
    assert machine.connect().volumes[1].size == MIB
    machine.restart()
    machine.hurry()
    machine.await_state("done")
    assert machine.connect().volumes[1].size == MIB
    machine.rpc("bdev_aio_rescan", name="New")
    assert machine.connect().volumes[1].size == 2 * MIB


def test_a_deleted_mirror_is_not_made_again_from_a_member_that_a_move_wrote(machine):
    machine.export_old()
    for name in "ab":
        make_file(machine.folder / f"{name}.img", 8 * MIB)
    machine.do("mirror create safe a.img b.img")
    machine.rpc("bdev_raid_delete", name="safe")
    part, _ = machine.rpc("bdev_split_create", base_bdev="File1", split_count=2)
    machine.do(f"ns move 1 --to bdev:{part} {CRAWL}")
    machine.refuses("ns add bdev:File2", "old copy")


def test_other_changes_during_a_move_are_refused_or_follow_it(machine):
    machine.exporting()
    machine.do(f"volume store create pool {make_file(machine.folder / 'pool.img')}")
    machine.do("volume create pool/old 8M")
    machine.do("ns add volume:pool/old")
    tenant = Tenant(machine, os.urandom(8 * MIB))
    tenant.disk.write(0, bytes(tenant.content))
    machine.do(f"ns move 1 --to volume:pool/new {CRAWL}")
    for line in (
        "ns remove 1 --force",
        f"subsystem remove {NQN} --force",
        "volume resize pool/old 9M",
        "volume delete pool/old --force",
        "ns move 1 --to new.img",
    ):
        machine.refuses(line, "is being moved")
    for line in ("ns add volume:pool/new", "volume snapshot pool/new early"):
        machine.refuses(line, "part of the data")
    refusal(machine.attempt("volume delete pool/new --force"), "the move of namespace 1")

    machine.do("volume snapshot pool/old meanwhile")
    machine.do("ns set 1 --max-iops 70000")
    machine.save(machine.daemon, machine.folder / "saved.json", check=True)
    tenant.queue.run(tenant.volume.dataset_management([(0, MIB), (7 * MIB, BLOCK)]))
    tenant.content[:MIB], tenant.content[7 * MIB : 7 * MIB + BLOCK] = bytes(MIB), bytes(BLOCK)
    tenant.write(20)
    machine.hurry()
    machine.do("ns move 1")
    machine.boot("--config", machine.folder / "saved.json")
    tenant.reconnect()
    tenant.check()
    row = machine.json("ns list")[0]
    assert (row["backend"], row["rate_limits"]["rw_ios_per_sec"]) == ("volume:pool/new", 70000)


def test_deallocated_blocks_go_on_reading_as_zeros_while_hosts_may_expect_it(lab, monkeypatch):
    machine = DriveMachine(lab, monkeypatch)
    machine.export("ram:1M")
    machine.rpc("bdev_nvme_attach_controller", name="Drive", trtype="PCIe", traddr=ADDRESS)
    tenant = Tenant(machine, os.urandom(MIB))
    tenant.disk.write(0, bytes(tenant.content))
    assert tenant.controller.namespace(1).dlfeat
    assert machine.command("ns", "move", "1", "--to", "bdev:Driven1").returncode == 0
    assert not tenant.controller.namespace(1).dlfeat
    machine.daemon.upgrade()
    tenant.queue.run(tenant.volume.dataset_management([(BLOCK, BLOCK)]))
    tenant.content[BLOCK : 2 * BLOCK] = bytes(BLOCK)
    tenant.check()


@pytest.mark.repeat
@pytest.mark.timed
def test_no_command_waits_20_ms_for_a_move(lab, path, capsys):
    """Between RAM disks, so that the time is the daemon's own and no device's."""
    target = Target(lab, path, "ram:16M")
    load = lab.start_perf(target.network.host, target.address, seconds=600, depth=4)
    wait_until(lambda: target.daemon.counters()[f"{path}_commands"] > 1000, "I/O")
    for _ in range(20):
        words = ["ns", "move", "1", "--to", "ram:16M", "--rpc-socket", target.daemon.rpc_socket]
        lab.run(target.network.target, "nvmfxd", *words, check=True)
    load.interrupt()
    longest = load.result()["latency_us"]["max"] / 1000
    with capsys.disabled():
        print(f"\nthe longest command in 20 moves, {path} path: {longest:.1f} ms")
    assert longest < 20
