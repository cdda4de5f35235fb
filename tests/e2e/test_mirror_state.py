# SPDX-License-Identifier: BSD-3-Clause
"""Mirrors whose members go and return, and whose daemon is killed or upgraded."""

import contextlib
import itertools
import os
import shutil

import pytest

from lab import NQN, wait_until
from lab.access import PATH_STATUS, Ana, ana_log
from lab.fake_drive import ADDRESS, DriveMachine
from lab.faulty_file import FaultyFile, Operation
from lab.metrics import METRICS_ADDRESS, Metrics
from lab.mirrors import SIZE, Mirrored
from lab.soak import repeat, sized
from lab.stacks import Disk
from lab.state import DiskFaults, replace_by_stranger
from lab.target import KIB, MIB, cores

SUPERBLOCK = ("--superblock",)
ADD, SCRUB = "add safe c.img", "scrub safe"
PLAIN_FORM = pytest.mark.parametrize("flags", [(), repeat(SUPERBLOCK)])
SUPERBLOCK_FORM = pytest.mark.parametrize("flags", [repeat(()), SUPERBLOCK])


@pytest.fixture
def machine(lab):
    return Mirrored(lab, "--metrics", METRICS_ADDRESS, "--cores", cores(1))


@PLAIN_FORM
def test_it_starts_without_a_member_and_catches_that_up_when_it_returns(machine, flags):
    machine.make(*flags, size=64 * MIB)
    uuids = machine.uuids()
    machine.daemon.stop()
    machine.restart_without(machine.a)
    assert machine.members() == {"File0": "missing", "File1": "current"}
    assert (machine.uuids(), list(machine.pending())) == (uuids, ["File0"])
    assert "starts without its member File0" in machine.daemon.log
    assert "member File0 is missing" in machine.do("status")
    assert Metrics.scrape(machine.namespace)("mirror_degraded", mirror="safe") == 1
    assert machine.attempt("mirror wait safe").returncode == 1
    machine.put(MIB, 64 * KIB)
    machine.put_back(machine.a)
    machine.await_state("ok")
    assert machine.holds_the_data(machine.a, machine.b)
    assert 0 < machine.mirror()["copied"] < 32 * MIB
    assert Metrics.scrape(machine.namespace)("mirror_degraded", mirror="safe") == 0


@PLAIN_FORM
def test_a_stale_member_alone_is_pending_until_the_current_one_returns(machine, flags):
    machine.make(*flags).restart_without(machine.a)
    machine.put(0, MIB)
    uuids = machine.uuids()
    machine.restart_without(machine.b)
    assert "nvmfxd mirror start safe" in machine.pending()["safe"]
    assert (machine.mirror()["state"], machine.uuids()) == ("pending", uuids)
    controller = machine.connect()
    assert Ana.INACCESSIBLE in ana_log(controller).states.values()
    read = controller.volumes[1].read(0, 512)
    assert controller.io_queue().execute(read).status == PATH_STATUS[Ana.INACCESSIBLE]
    (raid,) = machine.rpc("bdev_raid_get_bdevs", category="configuring")
    assert raid["raid_level"] == "raid1"
    machine.refuses("ns add bdev:File0", "mirror safe")
    machine.refuses("mirror forget a.img", "which is pending")
    machine.daemon.upgrade()

    machine.put_back(machine.b)
    machine.await_state("ok")
    assert machine.serves_its_data() and machine.holds_the_data(machine.a)


@SUPERBLOCK_FORM
def test_the_operator_may_serve_a_stale_member_and_the_newer_one_is_left_alone(machine, flags):
    machine.make(*flags).restart_without(machine.a)
    old, uuids = bytearray(machine.data), machine.uuids()
    machine.put(0, MIB)
    machine.restart_without(machine.b)
    machine.refuses("mirror start safe a.img", "would be lost; add --force")
    machine.do("mirror start safe a.img --force")
    newer, machine.data = machine.b.with_suffix(".away").read_bytes(), old
    assert machine.uuids() == uuids and machine.serves_its_data()

    machine.restart_without()
    assert machine.members() == {"File0": "current", "File1": "missing"}
    machine.refuses("mirror add safe b.img", "use `nvmfxd mirror replace`")
    assert "add --force" in machine.attempt("mirror replace safe b.img").stderr
    assert machine.serves_its_data() and machine.b.read_bytes() == newer
    machine.do("mirror replace safe b.img --force")
    assert machine.holds_the_data(machine.b)


@PLAIN_FORM
def test_a_restored_state_directory_does_not_vouch_for_a_stale_member(machine, flags):
    machine.make(*flags).daemon.stop()
    backup = shutil.copytree(machine.state, machine.folder / "backup")
    machine.restart_without(machine.a)
    machine.put(0, MIB)
    machine.daemon.stop()
    shutil.rmtree(machine.state)
    backup.rename(machine.state)
    machine.restart_without(machine.b)
    assert machine.mirror()["state"] == "pending"

    machine.restart_without()
    if flags != SUPERBLOCK:
        assert "restored from a backup" in machine.pending()["safe"]
        machine.do("mirror start safe b.img --force")
        machine.do("mirror add safe a.img --force")
    machine.await_state("ok")
    machine.restart_without(machine.b)
    assert machine.serves_its_data()


def test_a_stranger_is_left_alone_and_one_command_replaces_a_dead_drive(machine):
    machine.make().kill()
    content = replace_by_stranger(machine.a)
    machine.restart()
    machine.put(0, MIB)
    assert "is not the storage" in machine.mirror()["members"][0]["cause"]
    assert machine.serves_its_data() and machine.a.read_bytes() == content

    machine.a.unlink()
    machine.image("a")
    machine.do("mirror replace safe a.img")
    machine.restart_without(machine.b)
    assert machine.serves_its_data()
    new = machine.image("c")
    machine.do("mirror replace safe c.img")
    machine.restart()
    assert (machine.mirror()["state"], machine.pending()) == ("ok", {})
    assert machine.holds_the_data(machine.a, new)


def test_an_adopted_copy_may_be_old_so_it_is_filled_anew(machine):
    machine.make()
    shutil.copyfile(machine.a, machine.folder / "copy")
    machine.put(0, MIB)
    machine.daemon.stop()
    os.replace(machine.folder / "copy", machine.a)
    machine.restart()
    machine.do("adopt File0")
    machine.await_state("ok")
    assert machine.holds_the_data(machine.a, machine.b)


def test_a_file_that_fails_is_opened_again_and_caught_up(lab):
    faulty = FaultyFile(lab, SIZE)
    machine = Mirrored(lab)
    machine.image("a")
    machine.do(f"mirror create safe a.img {faulty.path} --block-size 4K")
    lab.callback(machine.kill)
    machine.do("ns add bdev:safe")
    machine.data = bytearray(SIZE)
    with faulty.failing(Operation.WRITE), faulty.failing(Operation.READ):
        with faulty.failing(Operation.OPEN):
            machine.put(0, MIB)
            wait_until(lambda: "File1" in machine.pending(), "the member to be closed")
        assert machine.mirror()["state"] == "degraded" and machine.serves_its_data()
    machine.await_state("ok")
    assert faulty.contents == machine.data
    assert "member File1 is back" in machine.daemon.log


def test_a_remote_member_returns(lab, machine):
    far_file, far_nqn = machine.image("far"), f"{NQN}-far"
    flags = ["--state-dir", lab.directory(), "--cores", cores(1), "--nqn", far_nqn]
    flags += ["--listen", "127.0.0.1:4430", "--ns", far_file, "--allow-any-host"]
    far = lab.daemon(machine.namespace, *flags)
    where = {"trtype": "TCP", "traddr": "127.0.0.1", "trsvcid": "4430", "subnqn": far_nqn}
    gives_up = {"ctrlr_loss_timeout_sec": 1, "reconnect_delay_sec": 1}
    machine.rpc("bdev_nvme_attach_controller", name="Far", **where, **gives_up)
    machine.image("a")
    machine.do("mirror create safe a.img bdev:Farn1")
    machine.do("ns add bdev:safe")
    machine.data = bytearray(SIZE)
    far.stop()
    machine.put(0, MIB)
    wait_until(lambda: "Farn1" in machine.pending(), "the controller to be given up")
    lab.daemon(machine.namespace, *flags)
    machine.await_state("ok")
    assert machine.holds_the_data(far_file)


def test_a_drive_that_is_missing_at_the_start_or_is_pulled_returns(lab, monkeypatch):
    machine = DriveMachine(lab, monkeypatch)
    machine.boot("--no-default-export")
    machine.rpc("bdev_nvme_attach_controller", name="Drive", trtype="PCIe", traddr=ADDRESS)
    made = machine.command("mirror", "create", "safe", machine.one, "bdev:Driven1")
    assert made.returncode == 0, made.stderr
    machine.set(is_missing=True)
    machine.restart()

    def state():
        return machine.daemon.status()["mirrors"][0]["state"]

    assert state() == "degraded"
    machine.set(is_missing=False)
    wait_until(lambda: state() == "ok", "the drive to be caught up")

    machine.set(is_missing=True, is_removed=True)
    machine.rpc("nvmfx_mirror_scrub", name="safe")
    wait_until(lambda: "Driven1" in machine.pending(), "the drive to be closed")
    assert state() == "degraded"
    machine.set(is_removed=False, is_missing=False)
    wait_until(lambda: state() == "ok", "the drive to be attached again")
    machine.assert_kept_the_rules()


@pytest.mark.parametrize(
    ("flags", "work"),
    [((), ADD), (SUPERBLOCK, SCRUB), repeat(SUPERBLOCK, ADD), repeat((), SCRUB)],
)
def test_long_work_goes_on_after_a_kill_and_an_upgrade(machine, flags, work):
    machine.make(*flags, size=16 * MIB).put(0, len(machine.data))
    new = machine.image("c", 16 * MIB)
    machine.daemon.stop()
    machine.restart()
    machine.do("mirror limit 1M")
    machine.do(f"mirror {work} --no-wait")
    kind = machine.mirror()["progress"]["kind"]
    machine.restart()
    wait_until(lambda: machine.mirror()["progress"]["done"], "some progress")
    before = machine.mirror()["progress"]
    machine.daemon.upgrade()
    after = machine.mirror()["progress"]
    assert before["kind"] == after["kind"] == kind
    assert after["total"] - after["done"] <= before["total"] - before["done"]
    machine.do("mirror limit 0")
    (row,) = machine.json("mirror wait safe")
    assert row["scrub"]["completed"] if kind == "scrub" else machine.holds_the_data(new)


@PLAIN_FORM
def test_a_store_on_a_mirror_comes_back_and_never_from_a_member(machine, flags):
    a, b = machine.image("a", 64 * MIB), machine.image("b", 64 * MIB)
    machine.do("mirror create safe a.img b.img", *flags)
    machine.do("volume store create pool bdev:safe")
    machine.do("volume create pool/one 4M")
    machine.do("ns add volume:pool/one")
    machine.data = bytearray(SIZE)
    machine.restart_without(a)
    machine.put(0, MIB)
    machine.restart_without(b)
    assert sorted(machine.pending()) == ["File1", "pool/one", "safe"]
    machine.refuses("volume store open bdev:File0", "mirror safe")
    machine.put_back(b)
    machine.await_state("ok")
    wait_until(lambda: not machine.pending(), "the store to open")
    assert machine.serves_its_data()

    machine.do("ns remove 1 --force")
    machine.do("mirror delete safe")
    machine.do("mirror create safe a.img b.img", *flags)
    machine.do("ns add volume:pool/one")
    assert machine.serves_its_data()


def test_a_superblock_that_a_host_wrote_is_not_believed(lab, machine):
    elsewhere = Mirrored(lab).make("--superblock")
    elsewhere.daemon.stop()
    files = [machine.image(name) for name in "ab"]
    for nsid, original in enumerate([elsewhere.a, elsewhere.b], 1):
        machine.do(f"ns add {files[nsid - 1]}")
        Disk(machine.connect(), nsid).write(0, original.read_bytes())
        machine.do(f"ns remove {nsid} --force")
    machine.restart()
    machine.refuses("mirror create safe a.img b.img --superblock", "hosts may have written")

    machine.refuses(f"mirror start safe {elsewhere.b}", "add --force")
    machine.do(f"mirror start safe {elsewhere.b} --force")
    machine.do("ns add bdev:safe --nsid 3")
    machine.restart()
    assert Disk(machine.connect(), 3).read() == elsewhere.data


@PLAIN_FORM
def test_a_kill_at_any_step_of_a_change_leaves_the_data_served(lab, machine, flags):
    """Each step is a write or sync in the state directory. Each change is tried until it ends."""
    faults = DiskFaults.create(lab)
    with faults.watching():
        machine.restart()
        machine.make(*flags, size=2 * MIB)
        new = machine.image("c", 2 * MIB)
        machine.rpc("bdev_aio_create", name="New", filename=str(new))

        def add():
            machine.rpc("bdev_raid_add_base_bdev", raid_bdev="safe", base_bdev="New")

        def remove():
            machine.rpc("bdev_raid_remove_base_bdev", name="New")

        for change, inverse, is_member in ((add, remove, True), (remove, add, False)):
            for step in itertools.count(1):
                machine.await_state("ok")
                faults.fatal_step, is_answered = faults.steps + step, False
                with contextlib.suppress(AssertionError, OSError):
                    change()
                    is_answered = True
                machine.daemon.kill()
                faults.fatal_step = 0
                machine.restart()
                machine.await_state("ok")
                is_done = ("New" in machine.members()) == is_member
                assert machine.serves_its_data() and (is_done or not is_answered)
                assert "New" not in machine.members() or machine.holds_the_data(new)
                if is_answered:
                    break
                if is_done:
                    inverse()
            assert step > 3


@SUPERBLOCK_FORM
def test_a_kill_at_any_step_of_making_or_deleting_loses_nothing(lab, machine, flags):
    faults = DiskFaults.create(lab)
    machine.make(*flags, size=2 * MIB).do("ns remove 1 --force")
    uuid = machine.mirror()["uuid"]
    params = {"raid_level": "1", "base_bdevs": ["File0", "File1"], "superblock": bool(flags)}

    def exists():
        return bool(machine.daemon.status()["mirrors"])

    with faults.watching():
        machine.restart()
        for step in itertools.count(1, sized(ci=4, soak=1)):
            faults.fatal_step, answered = faults.steps + step, 0
            with contextlib.suppress(AssertionError, OSError):
                machine.rpc("bdev_raid_delete", name="safe")
                answered += 1
                machine.rpc("bdev_raid_create", name="safe", **params)
                answered += 1
            machine.daemon.kill()
            faults.fatal_step = 0
            machine.restart()
            if not exists():
                assert answered < 2
                machine.rpc("bdev_raid_create", name="safe", **params)
            machine.await_state("ok")
            assert machine.mirror()["uuid"] == uuid
            assert machine.holds_the_data(machine.a, machine.b)
            if answered == 2:
                break
    assert step > 3


@pytest.mark.repeat
@pytest.mark.parametrize("flags", [(), SUPERBLOCK])
def test_a_kill_at_any_step_of_the_first_making_keeps_the_first_members_data(lab, machine, flags):
    faults = DiskFaults.create(lab)
    params = {"raid_level": "1", "base_bdevs": ["A", "B"], "superblock": bool(flags)}
    for step in itertools.count(1):
        machine.state = machine.folder / f"state{step}"
        with faults.watching():
            machine.restart()
        files = [machine.image(f"{name}{step}", 2 * MIB) for name in "AB"]
        machine.data = bytes(MIB) if flags else os.urandom(2 * MIB)
        if not flags:
            files[0].write_bytes(machine.data)
        for name, file in zip("AB", files, strict=True):
            machine.rpc("bdev_aio_create", name=name, filename=str(file))
        faults.fatal_step, is_answered = faults.steps + step, False
        with contextlib.suppress(AssertionError, OSError):
            machine.rpc("bdev_raid_create", name="safe", **params)
            is_answered = True
        machine.daemon.kill()
        faults.fatal_step = 0
        machine.restart()
        if not machine.daemon.status()["mirrors"]:
            assert not is_answered
            machine.rpc("bdev_raid_create", name="safe", **params)
        machine.await_state("ok")
        assert machine.holds_the_data(*files)
        if is_answered:
            break
    assert step > 3
