# SPDX-License-Identifier: BSD-3-Clause
"""Namespaces that only some hosts see, and namespaces that hosts may only read."""

import errno
import os

import pytest

from lab import NQN, wait_until
from lab.access import (
    NAMESPACES_CHANGED,
    WRITE_PROTECTED,
    ana_log,
    call_in_background,
    changing_commands,
    compare,
    compare_and_write,
    enable_events,
    events_after,
    io_commands,
    listen_address,
    offers_fused_commands,
    refusal,
)
from lab.configs import Site
from lab.faulty_file import FaultyFile, Operation
from lab.held_device import HeldDevice
from lab.namespace import run
from lab.nvme import commands, structures
from lab.nvme.commands import ALL_NAMESPACES, Cns, Feature, Log, Status
from lab.target import MIB, Target

FRIEND, STRANGER = "nqn.2014-08.org.example:friend", "nqn.2014-08.org.example:stranger"
SHOW, HIDE = "nvmf_ns_add_host", "nvmf_ns_remove_host"
INDEPENDENT_NAMESPACE = 8
NAMESPACE_FEATURES = (Feature.ERROR_RECOVERY, 0x82, 0x83)  # and two of reservations
RESERVATION_REGISTER, RESERVATION_REPORT = 0x0D, 0x0E
UNUSED_NSID = 9
DATA = os.urandom(4096)


@pytest.fixture
def target(lab, path):
    return Target(lab, path, "ram:1M", workers=2)


def add_ana_subsystem(target):
    target.rpc("nvmf_create_subsystem", nqn="ana", allow_any_host=True, ana_reporting=True)
    target.add_ram_disk("ana")
    target.add_listener("ana")


def answers(controller, queue, nsid):
    """All that a host can learn by naming an NSID."""
    volume = commands.Volume(nsid, 512, MIB)
    admin = [
        *(commands.identify(cns, nsid) for cns in (0, 3, 5, INDEPENDENT_NAMESPACE)),
        commands.get_log_page(Log.HEALTH, 512, nsid=nsid),
        *(commands.get_features(each, nsid=nsid) for each in NAMESPACE_FEATURES),
        *(commands.set_features(each, 0, nsid=nsid) for each in NAMESPACE_FEATURES),
    ]
    io = [
        *io_commands(volume),
        volume.read(2 * MIB, 512),
        commands.Command(RESERVATION_REGISTER, nsid, (0,), bytes(15) + b"k"),
        commands.Command(RESERVATION_REPORT, nsid, (1023, 1), length=4096),
    ]
    requests = [*map(controller.admin.execute, admin), *map(queue.execute, io)]
    return [(each.status, each.do_not_retry, each.result, each.received) for each in requests]


def test_a_masked_namespace_is_like_none_at_all(target):
    add_ana_subsystem(target)
    nsid = target.add_ram_disk("ana", no_auto_visible=True)
    target.rpc(SHOW, nqn="ana", nsid=nsid, host=FRIEND)
    friend, stranger = (target.controller("ana", host_nqn=nqn) for nqn in (FRIEND, STRANGER))
    friends_queue, queue = target.io_queue(friend), target.io_queue(stranger)
    volume = friend.volume(nsid)
    friends_queue.run(volume.write(0, DATA))

    assert answers(stranger, queue, nsid) == answers(stranger, queue, UNUSED_NSID)
    assert (friend.active_namespaces(), stranger.active_namespaces()) == ([1, nsid], [1])
    assert (ana_log(friend).nsids, ana_log(stranger).nsids) == ({1: [1], 2: [2]}, {1: [1]})
    for controller, writes in ((friend, 1), (stranger, 0)):
        health = structures.parse(structures.HEALTH_LOG, controller.log(Log.HEALTH, 512))
        assert health.host_writes == writes
    stranger.admin.run(commands.set_features(Feature.ERROR_RECOVERY, 7, nsid=ALL_NAMESPACES))
    assert friend.admin.result(commands.get_features(Feature.ERROR_RECOVERY, nsid=nsid)) == 0
    assert friends_queue.run(volume.read(0, len(DATA))) == DATA


def test_only_hosts_that_see_a_namespace_hear_of_it(lab):
    target = Target(lab, "socket", "ram:1M")
    add_ana_subsystem(target)
    target.rpc("bdev_null_create", name="Null", num_blocks=2048, block_size=512)
    friend, stranger = (target.controller("ana", host_nqn=nqn) for nqn in (FRIEND, STRANGER))
    enable_events(friend)
    enable_events(stranger)
    who = {"nqn": "ana", "nsid": 2, "host": FRIEND}

    def friend_hears(method, **params):
        events = events_after(friend, lambda: target.rpc(method, **params))
        changed = structures.namespace_list(friend.log(Log.CHANGED_NAMESPACES, 4096))
        assert changed == ([2] if NAMESPACES_CHANGED in events else [])
        ana_log(friend)
        return bool(events)

    def changes():
        masked = {"bdev_name": "Null", "no_auto_visible": True}
        assert not friend_hears("nvmf_subsystem_add_ns", nqn="ana", namespace=masked)
        assert friend_hears(SHOW, **who) and not friend_hears(SHOW, **who)
        assert friend_hears("bdev_null_resize", name="Null", new_size=2)
        assert friend_hears("nvmf_subsystem_set_ns_ana_group", nqn="ana", nsid=2, anagrpid=3)
        state = {"listen_address": listen_address(target.address), "ana_state": "inaccessible"}
        assert friend_hears("nvmf_subsystem_listener_set_ana_state", nqn="ana", anagrpid=3, **state)
        assert friend_hears(HIDE, **who) and not friend_hears(HIDE, **who)
        assert friend.active_namespaces() == [1]
        assert friend_hears(SHOW, **who)
        assert friend_hears("nvmf_subsystem_remove_ns", nqn="ana", nsid=2)
        target.rpc("nvmf_subsystem_add_ns", nqn="ana", namespace=masked)
        assert friend.active_namespaces() == [1]

    assert events_after(stranger, changes) == set()
    assert not any(stranger.log(Log.CHANGED_NAMESPACES, 4096))
    assert ana_log(stranger).change_count == 0


def test_masking_waits_for_the_hosts_writes_and_others_never_do(lab, path):
    device = HeldDevice(lab)
    target = Target(lab, path, "ram:1M", workers=2)
    target.rpc("bdev_aio_create", name="File", filename=device.path)
    masked = {"bdev_name": "File", "no_auto_visible": True}
    nsid = target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace=masked)
    who = {"nqn": NQN, "nsid": nsid, "host": FRIEND}
    target.rpc(SHOW, **who)
    friend, stranger = (target.controller(host_nqn=nqn) for nqn in (FRIEND, STRANGER))
    queue, volume = target.io_queue(friend), friend.volume(nsid)
    with device.held():
        write = queue.submit(volume.write(0, DATA))
        device.await_write()
        call = call_in_background(lab, target.daemon, HIDE, **who)
        wait_until(lambda: friend.active_namespaces() == [1], "the namespace to be hidden")
        assert queue.execute(volume.write(0, bytes(4096))).status == Status.INVALID_FIELD
        target.rpc(HIDE, **who | {"host": STRANGER})
        # A flush of the held device would wait behind the write.
        target.io_queue(stranger).run(commands.Command(0x00, ALL_NAMESPACES))
        assert not call.done()
    assert call.result() is True
    assert device.file.read_bytes()[: len(DATA)] == DATA
    queue.finish(write)


def test_a_shared_namespace_costs_only_its_own_hosts_fused_commands(lab):
    target = Target(lab, "socket", "ram:1M")
    target.rpc("bdev_null_create", name="Null", num_blocks=8, block_size=512)
    namespace = {"bdev_name": "Null", "no_auto_visible": True, "nvmfx_shared": True}
    nsid = target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace=namespace)
    target.rpc(SHOW, nqn=NQN, nsid=nsid, host=FRIEND)
    assert not offers_fused_commands(target.controller(host_nqn=FRIEND))
    assert offers_fused_commands(target.controller(host_nqn=STRANGER))


def test_bad_masking_calls_name_the_cause(lab):
    target = Target(lab, "socket", "ram:1M")
    nsid = target.add_ram_disk(NQN, no_auto_visible=True)
    for method in (SHOW, HIDE):
        for change, words in [
            ({"nsid": 1}, "no_auto_visible"),
            ({"nsid": UNUSED_NSID}, "no namespace 9"),
            ({"nsid": ALL_NAMESPACES}, "no namespace"),
            ({"host": "x" * 300}, "host NQN"),
        ]:
            params = {"nqn": NQN, "nsid": nsid, "host": FRIEND} | change
            error = refusal(target.rpc, method, **params)
            assert error.code == -32602 and words in error.message


def assert_read_only(target, nsid, content):
    controller = target.controller()
    queue, volume = target.io_queue(controller), controller.volume(nsid)
    assert controller.admin.run(commands.identify(Cns.NAMESPACE, nsid))[99] == 1
    assert controller.admin.run(commands.identify(INDEPENDENT_NAMESPACE, nsid))[8] == 1
    for command in changing_commands(volume):
        request = queue.execute(command)
        assert (request.status, request.do_not_retry) == (WRITE_PROTECTED, True)
    queue.run(compare(volume, content))
    assert compare_and_write(queue, volume, content, os.urandom(4096))[1] == WRITE_PROTECTED
    queue.run(volume.flush())
    queue.run(commands.Command(0x00, ALL_NAMESPACES))
    assert queue.run(volume.read(0, len(content), fua=True)) == content


def test_any_namespace_can_be_read_only(target, controller, queue, ram):
    queue.run(ram.write(0, DATA))
    assert controller.admin.run(commands.identify(Cns.NAMESPACE, 1))[99] == 0
    target.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=1)
    namespace = {"bdev_name": "Malloc0", "nvmfx_read_only": True}
    assert_read_only(
        target, target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace=namespace), DATA
    )


@pytest.fixture(params=["file", "device"])
def unwritable(request, lab):
    file = lab.file(MIB)
    with file.open("r+b") as stream:
        stream.write(DATA)
    if request.param == "device":
        device = run("losetup", "--find", "--show", "--read-only", file).stdout.strip()
        lab.callback(run, "losetup", "--detach", device)
        return device
    run("mount", "--bind", "-o", "ro", file.parent, file.parent)
    lab.callback(run, "umount", "--lazy", file.parent)
    return str(file)


def test_what_cannot_be_written_is_exported_read_only_if_asked(lab, unwritable, path):
    target = Target(lab, path, unwritable, "ram:1M", flags=["--read-only"])
    assert f"{unwritable}, read-only" in target.daemon.stdout
    assert_read_only(target, 1, DATA)
    assert_read_only(target, 2, bytes(4096))
    again = {"name": "File", "filename": unwritable}
    assert "in use" in refusal(target.rpc, "bdev_aio_create", readonly=True, **again).message
    target.rpc("bdev_aio_delete", name="File0")
    assert "export it read-only" in refusal(target.rpc, "bdev_aio_create", **again).message
    target.rpc("bdev_aio_create", readonly=True, **again)
    assert not target.rpc("bdev_get_bdevs", name="File")[0]["supported_io_types"]["write"]
    target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "File"})
    assert_read_only(target, 1, DATA)
    target.daemon.stop()
    assert "error" not in target.daemon.log


def test_a_read_only_file_is_never_synced(lab, path):
    """SquashFS and ISO 9660 refuse to."""
    file = FaultyFile(lab)
    target = Target(lab, path, str(file.path), flags=["--read-only"])
    with file.failing(Operation.FSYNC, errno.EINVAL):
        assert_read_only(target, 1, bytes(4096))


def test_what_spdks_client_sets_up_is_saved_and_loaded(lab):
    site = Site(lab)
    daemon = lab.daemon(site.namespace, "--empty")
    spdk = lab.spdk_rpc(daemon)
    spdk("nvmf_create_transport -t tcp")
    spdk(f"nvmf_create_subsystem {NQN} -a")
    spdk(f"bdev_aio_create {site.folder}/one.img File 512 --readonly")
    spdk(f"nvmf_subsystem_add_ns {NQN} File --no-auto-visible")
    spdk("bdev_null_create Null 1 512")
    daemon.rpc(
        "nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Null", "nvmfx_read_only": True}
    )
    for host in (STRANGER, FRIEND):
        spdk(f"nvmf_ns_add_host {NQN} 1 {host}")
    spdk(f"nvmf_ns_remove_host {NQN} 1 {STRANGER}")
    spdk(f"nvmf_subsystem_add_listener {NQN} -t tcp -a 127.0.0.1 -s 4421")
    before = spdk("nvmf_get_subsystems"), spdk("bdev_get_bdevs")
    masked, protected = before[0][1]["namespaces"]
    assert masked["nvmfx_hosts"] == [{"nqn": FRIEND}] and protected["nvmfx_read_only"]
    assert before[1][0]["driver_specific"]["aio"]["readonly"]
    saved = site.folder / "saved.json"
    assert site.save(daemon, saved).returncode == 0
    daemon.stop()

    assert site.check(saved.read_text()).returncode == 0
    assert site.nvmfxd("start", "--config", saved, "--read-only").returncode != 0
    rpc = site.start(saved.read_text()).rpc
    assert (rpc("nvmf_get_subsystems"), rpc("bdev_get_bdevs")) == before
    for host, nsids in ((FRIEND, [1, 2]), (STRANGER, [2])):
        assert site.host(NQN, host).connect().enable().active_namespaces() == nsids
