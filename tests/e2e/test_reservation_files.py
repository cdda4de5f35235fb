# SPDX-License-Identifier: BSD-3-Clause
"""ptpl_file: the samples, files that are refused, a full disk, and configurations that name one."""

import contextlib
import json
import os
from uuid import UUID, uuid4

import pytest

from lab import NQN
from lab.configs import Site, sample
from lab.namespace import run
from lab.nvme.commands import Cns, identify
from lab.nvme.reservations import CONFLICT, Node, Type
from lab.rpc import RpcError
from lab.target import Target

OWNER = "7d1c0b9e-52a4-4f38-8c61-0e9b3a5d2f17"
OTHER = "11111111-2222-4333-8444-555555555555"
MEMBER, HOLDER = b"\xaa" * 16, b"\xbb" * 16
KEYS = {MEMBER: 0xA1, HOLDER: 0xFEDCBA9876543211}
OURS, SPDKS = sample("reservations-v1"), sample("reservations-spdk")
LATEST = sample("reservations-v2")
INTERNAL_ERROR = 0x006


@pytest.fixture(scope="module")
def small_disk(module_lab):
    folder = module_lab.directory()
    run("mount", "-t", "tmpfs", "-o", "size=16k", "tmpfs", folder)
    module_lab.callback(run, "umount", "--lazy", folder)
    return folder


@pytest.fixture(scope="module")
def target(module_lab, small_disk):  # a daemon sees only what was mounted before its start
    return Target(module_lab, "socket", "ram:1M")


@pytest.fixture
def state(lab):
    return lab.directory() / "state.json"


def join(target, host_id, nsid, name=None):
    controller = target.host(host_nqn=f"nqn.2014-08.org.example:{name or host_id[:1].hex()}")
    controller.host_id = host_id
    controller.connect().enable()
    return Node(controller, target.io_queue(controller), KEYS.get(host_id, 1), nsid)


@pytest.fixture
def export(target):
    """Adds a namespace, and returns a host that has it."""
    name = target.rpc("bdev_malloc_create", num_blocks=8, block_size=512, uuid=OWNER)
    nguid = uuid4().hex  # or else it would have the reservations of the last test

    def add(file, host_id=MEMBER, **namespace):
        namespace |= {"bdev_name": name, "ptpl_file": str(file), "nguid": nguid}
        nsid = target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace=namespace)
        return join(target, host_id, nsid)

    yield add
    target.connections.close()
    target.rpc("bdev_malloc_delete", name=name)


def refusal(call, *arguments, **options):
    with pytest.raises(RpcError) as caught:
        call(*arguments, **options)
    return caught.value.message


@pytest.mark.parametrize(
    ("content", "generation", "namespace"),
    [(OURS, 7, {}), (LATEST, 7, {}), (SPDKS, 0, {}), (SPDKS, 0, {"uuid": OTHER})],
    ids=["version-1", "version-2", "spdk", "spdk-names-the-bdev"],
)
def test_samples_load(export, state, content, generation, namespace):
    state.write_text(content)
    stranger = export(state, b"\xcc" * 16, **namespace)
    assert vars(stranger.report()) == {
        "generation": generation,
        "type": Type.WRITE_EXCLUSIVE_REGISTRANTS_ONLY,
        "persists": True,
        "keys": KEYS,
        "holders": {HOLDER},
    }
    assert stranger.queue.execute(stranger.volume.flush()).status == CONFLICT
    assert stranger.controller.admin.run(identify(Cns.NAMESPACE, stranger.nsid))[31] == 0xFF
    assert state.read_text() == content


def test_a_change_rewrites_spdks_file_as_ours(target, export, state):
    state.write_text(SPDKS)
    member = export(state)
    join(target, HOLDER, member.nsid)
    for _ in range(7):
        member.queue.run(member.register())
    assert state.read_text() == LATEST


@pytest.mark.parametrize("content", [OURS, LATEST], ids=["version-1", "version-2"])
def test_a_clone_does_not_take_a_registrants_place(target, export, state, content):
    state.write_text(content)
    member = export(state)
    clone = join(target, MEMBER, member.nsid, "clone")
    assert clone.queue.execute(clone.volume.flush()).status == CONFLICT
    member.queue.run(member.volume.flush())
    assert state.read_text() == content


def test_spdks_file_names_no_holder_for_all_registrants(export, state):
    state.write_text(json.dumps(json.loads(SPDKS) | {"rtype": 5, "holder_uuid": ""}))
    assert export(state).report().holders == {MEMBER, HOLDER}


def test_an_empty_file_holds_nothing(export, state):
    state.touch()
    assert export(state).report().keys == {}


def changed(**members):
    return json.dumps(json.loads(OURS) | members)


def test_a_bad_file_is_refused_and_left_alone(export, state):
    crowd = [{"host_id": str(UUID(int=n + 1)), "key": "0x" + "0" * 16} for n in range(257)]
    for content, *causes in [
        (OURS[:200], "damaged", "byte 200"),
        (OURS + "}", "damaged"),
        (OURS + "\0x", "damaged"),
        ("\0" * 4096, "damaged"),
        (" " * (2 << 20), "damaged", "larger"),
        ("[]", "damaged", "nvmfx_reservations"),
        (sample("saved-v1"), "no file of reservations"),
        (changed(nvmfx_reservations=3), "format 3", "upgrade"),
        (changed(nvmfx_reservations="1"), "damaged", "version"),
        (changed(namespace_uuid=OTHER), "another namespace", OTHER, OWNER, "RAM disk"),
        (changed(namespace_uuid=None), "namespace_uuid"),
        (changed(generation=-1), "generation"),
        (changed(persists=1), "persists"),
        (changed(type=7), '"type"'),
        (changed(holder=OTHER), "one of the registrants"),
        (changed(type=5, registrants=[]), "no registrant"),
        (changed(registrants={}), "an array"),
        (changed(registrants=[7]), "registrants[0]", "host_id"),
        (changed(registrants=crowd), "more than 256"),
        (changed(registrants=crowd[:1] * 2), "registrants[1] repeats"),
        (OURS.replace("00a1", "00g1"), "registrants[0]", "hexadecimal"),
        (LATEST.replace("example:aa", "x" * 224), "registrants[0]", "host_nqn"),
        (LATEST.replace("example:bb", "example:cc", 1), "one of the registrants"),
        (SPDKS.replace(OWNER, OTHER), "another namespace"),
        (SPDKS.replace("161", '"161"'), "rkey"),
    ]:
        state.write_text(content)
        message = refusal(export, state)
        assert all(words in message for words in (str(state), *causes)), message
        assert state.read_text() == content and os.listdir(state.parent) == [state.name]
    state.write_text(OURS)
    assert export(state).report().keys == KEYS


def test_a_bad_place_is_refused(target, export, state):
    folder = state.parent
    os.mkfifo(folder / "pipe")
    (folder / "dangling").symlink_to("nowhere")
    (folder / "alias").symlink_to(".")
    assert "is empty" in refusal(export, "")
    assert "make that first" in refusal(export, folder / "absent" / "state.json")
    assert "regular file" in refusal(export, folder / "pipe")
    assert "regular file" in refusal(export, folder)
    assert "leads nowhere" in refusal(export, folder / "dangling")
    export(state)
    for same in state, folder / "alias" / state.name:
        assert "a file of its own" in refusal(target.add_ram_disk, NQN, ptpl_file=str(same))
    target.rpc("bdev_null_create", name="Shared", num_blocks=8, block_size=512)
    shared = {"bdev_name": "Shared", "nvmfx_shared": True, "ptpl_file": str(folder / "other")}
    assert "shared namespace" in refusal(
        target.rpc, "nvmf_subsystem_add_ns", nqn=NQN, namespace=shared
    )


def test_a_full_disk_fails_the_command_and_changes_nothing(target, export, small_disk):
    state = small_disk / "state.json"
    state.write_text(OURS)
    member = export(state)
    filler = state.with_name("filler")
    with contextlib.suppress(OSError):
        filler.write_bytes(bytes(1 << 20))
    before = member.report()

    assert member.queue.execute(member.clear()).status == INTERNAL_ERROR
    assert member.report() == before and state.read_text() == OURS
    assert f"{state}: cannot write: No space left" in target.daemon.log
    filler.unlink()
    member.queue.run(member.clear())
    assert json.loads(state.read_text())["registrants"] == []


def test_persisting_needs_no_file(target):
    node = join(target, MEMBER, 1)
    node.queue.run(node.register(persist=True))
    assert node.report().persists


def configuration(**namespace):
    address = {"trtype": "TCP", "traddr": "127.0.0.1", "trsvcid": "4421"}
    namespace |= {"bdev_name": "Ram", "ptpl_file": "state.json"}
    calls = {
        "bdev_malloc_create": {"name": "Ram", "num_blocks": 8, "block_size": 512},
        "nvmf_create_transport": {"trtype": "TCP"},
        "nvmf_create_subsystem": {"nqn": NQN, "allow_any_host": True},
        "nvmf_subsystem_add_ns": {"nqn": NQN, "namespace": namespace},
        "nvmf_subsystem_add_listener": {"nqn": NQN, "listen_address": address},
    }
    steps = [{"method": method, "params": params} for method, params in calls.items()]
    return {"subsystems": [{"subsystem": "nvmf", "config": steps}]}


def visit(site, nqn=NQN, nsid=1):
    controller = site.host(nqn).connect().enable()
    return Node(controller, controller.io_queue(), 5, nsid)


def test_a_saved_configuration_keeps_the_file(lab):
    site = Site(lab)
    state, saved = site.folder / "state.json", site.folder / "saved.json"
    site.check(configuration(uuid=OWNER), check=True)
    assert not state.exists()
    daemon = site.start(configuration(uuid=OWNER))
    node = visit(site)
    node.queue.run(node.register(persist=True))
    site.save(daemon, saved, check=True)
    daemon.stop()
    written = state.read_text()

    assert "another namespace" in site.check(configuration(uuid=OTHER)).stderr
    site.check(saved.read_text(), check=True)
    assert state.read_text() == written and str(state) in saved.read_text()
    site.start(saved.read_text())
    assert visit(site).report().keys == {node.controller.host_id: node.key}


def test_a_ram_disk_with_a_new_uuid_leaves_nothing_that_would_stop_the_next_start(lab):
    site = Site(lab)
    daemon = site.start(configuration())
    node = visit(site)
    node.queue.run(node.register(persist=True))
    assert "ptpl_file has no effect" in daemon.log
    daemon.stop()
    site.start(configuration())
    assert visit(site).report().keys == {}


@pytest.mark.parametrize("enabled", ['"resv": {"enable": "1"}', '"resv_enable": 1'])
def test_nvmetclis_switch_is_taken(lab, enabled):
    content = sample("nvmetcli").replace('"resv": {"enable": "0"}', enabled)
    result = Site(lab).check(content, check=True)
    assert "reserv" not in result.stdout + result.stderr and enabled in content


def test_nvmetclis_file_may_name_a_ptpl_file(lab):
    site = Site(lab)
    content = sample("nvmetcli").replace('{"enable": "0"}', '{"enable": 1, "ptpl_file": "state"}')
    (site.folder / "state").write_text("{")
    assert f"{site.folder}/state: is damaged" in site.check(content).stderr
