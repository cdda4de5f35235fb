# SPDX-License-Identifier: BSD-3-Clause
"""What a host can find and reach: discovery, allow lists, listeners, namespaces, identifiers."""

import os
import uuid

import pytest

from lab import NQN, PORT
from lab.nvme import commands, structures
from lab.nvme.commands import DISCOVERY_NQN, Cns, Feature, Log, Status
from lab.nvme.structures import text
from lab.target import KIB, MIB, PATHS, Target

FRIEND, STRANGER = "nqn.2014-08.org.example:friend", "nqn.2014-08.org.example:stranger"
REFUSALS = (Status.CONNECT_INVALID_PARAMETERS, Status.CONNECT_INVALID_HOST)
NVM_SUBSYSTEM = 2


def empty_target(lab, path="socket"):
    target = Target(lab, path)
    target.rpc("nvmf_create_transport", trtype="TCP")
    return target


def discovered(controller):
    _, entries = controller.discover()
    return {
        (text(entry.subnqn), text(entry.traddr), int(text(entry.trsvcid)))
        for entry in entries
        if entry.subtype == NVM_SUBSYSTEM
    }


@pytest.mark.parametrize("family", [4, 6])
def test_discovery_log(lab, family):
    target = Target(lab, "socket", "ram:1M", family=family)
    controller = target.controller(DISCOVERY_NQN)
    assert (controller.identity.cntrltype, text(controller.identity.subnqn)) == (2, DISCOVERY_NQN)
    assert discovered(controller) == {(NQN, target.address, PORT)}

    header, entries = controller.discover()
    assert header.recfmt == 0
    for entry in entries:
        assert (entry.trtype, entry.adrfam, entry.cntlid) == (3, {4: 1, 6: 2}[family], 0xFFFF)
        assert entry.asqsz >= 32
    whole = controller.log(Log.DISCOVERY, 1024 * (1 + len(entries)), nsid=0)
    assert structures.parse(structures.DISCOVERY_ENTRY, whole[-1024:]) == entries[-1]
    assert controller.log(Log.DISCOVERY, 16, nsid=0) == whole[:16]


def test_discovery_controller_does_no_io(lab):
    controller = Target(lab, "socket", "ram:1M").controller(DISCOVERY_NQN)
    assert controller.try_connect(1).status == Status.CONNECT_INVALID_PARAMETERS
    identify = controller.admin.execute(commands.identify(Cns.NAMESPACE, 1))
    assert identify.status == Status.INVALID_FIELD


def test_discovery_change_event(lab):
    target = Target(lab, "socket", "ram:1M")
    controller = target.host(DISCOVERY_NQN).connect(kato=120_000).enable()
    assert controller.identity.oaes >> 31
    controller.admin.run(commands.set_features(Feature.EVENT_CONFIGURATION, 1 << 31))
    event = controller.admin.submit(commands.event_request())
    before, _ = controller.discover()

    target.rpc("nvmf_create_subsystem", nqn=f"{NQN}2", allow_any_host=True)
    target.add_listener(f"{NQN}2")
    controller.admin.finish(event)
    assert event.result == Log.DISCOVERY << 16 | 0xF0 << 8 | 2
    assert controller.discover()[0].genctr > before.genctr
    assert (f"{NQN}2", target.address, PORT) in discovered(controller)


def test_allow_list(lab):
    target = Target(lab, "socket", "ram:1M", flags=["--allow-host", FRIEND])
    assert target.controller(host_nqn=FRIEND).active_namespaces() == [1]
    assert discovered(target.controller(DISCOVERY_NQN, host_nqn=FRIEND))
    for name in (STRANGER, FRIEND + "2", FRIEND[:-1], ""):
        assert target.host(host_nqn=name).try_connect().status == Status.CONNECT_INVALID_HOST
        assert not discovered(target.controller(DISCOVERY_NQN, host_nqn=name))

    target.rpc("nvmf_subsystem_add_host", nqn=NQN, host=STRANGER)
    assert target.controller(host_nqn=STRANGER).active_namespaces() == [1]


def test_subsystem_answers_only_on_its_listeners(lab):
    target = empty_target(lab)
    ports = {f"{NQN}-a": PORT, f"{NQN}-b": PORT + 1}
    for nqn, port in ports.items():
        target.rpc("nvmf_create_subsystem", nqn=nqn, allow_any_host=True)
        target.add_listener(nqn, port=port)
    for nqn, own_port in ports.items():
        for port in ports.values():
            status = target.host(nqn, port=port).try_connect().status
            assert status == Status.SUCCESS if port == own_port else status in REFUSALS


@pytest.mark.parametrize("path", PATHS)
def test_many_subsystems_namespaces_and_listeners(lab, path):
    target = empty_target(lab, path)
    addresses = [target.network.target_address(family) for family in (4, 6)]
    layout = {1: 512, 2: 4096, 7: 512, 30: 4096}
    ports = {f"{NQN}-{index}": PORT + index % 3 for index in range(12)}
    for nqn, port in ports.items():
        target.rpc("nvmf_create_subsystem", nqn=nqn, allow_any_host=True)
        for nsid, block_size in layout.items():
            assert target.add_ram_disk(nqn, nsid=nsid, block_size=block_size) == nsid
        for address in addresses:
            target.add_listener(nqn, address, port)
    expected = {(nqn, address, port) for nqn, port in ports.items() for address in addresses}
    assert discovered(target.controller(DISCOVERY_NQN)) == expected

    written, uuids = {}, set()
    for nqn, port in ports.items():
        controller = target.controller(nqn, address=addresses[0], port=port)
        assert controller.active_namespaces() == list(layout)
        queue = target.io_queue(controller)
        for nsid, block_size in layout.items():
            volume = controller.volume(nsid)
            assert (volume.block_size, volume.size) == (block_size, MIB)
            uuids.add(controller.identifiers(nsid)["uuid"])
            written[nqn, nsid] = os.urandom(8 * KIB)
            queue.run(volume.write(0, written[nqn, nsid]))
    assert len(uuids) == len(written)

    for nqn, port in ports.items():
        controller = target.controller(nqn, address=addresses[1], port=port)
        queue = target.io_queue(controller)
        for nsid in layout:
            assert queue.run(controller.volume(nsid).read(0, 8 * KIB)) == written[nqn, nsid]
    target.assert_path_carried(2 * len(written))


@pytest.mark.parametrize("path", PATHS)
def test_new_namespace_is_announced_and_usable(lab, path):
    target = Target(lab, path, "ram:1M")
    controller = target.controller()
    admin, queue = controller.admin, target.io_queue(controller)
    assert controller.identity.oaes >> 8 & 1
    admin.run(commands.set_features(Feature.EVENT_CONFIGURATION, 1 << 8))

    def changed():
        return structures.namespace_list(controller.log(Log.CHANGED_NAMESPACES, 4096))

    event = admin.submit(commands.event_request())
    assert target.add_ram_disk(NQN) == 2
    admin.finish(event)
    assert event.result == Log.CHANGED_NAMESPACES << 16 | 2

    # Events of this kind are masked until the log has been read.
    event = admin.submit(commands.event_request())
    assert target.add_ram_disk(NQN) == 3
    assert controller.active_namespaces() == [1, 2, 3] and event.status is None
    assert changed() == [2, 3]
    assert changed() == []
    assert target.add_ram_disk(NQN) == 4
    admin.finish(event)

    volume, data = controller.volume(4), os.urandom(4 * KIB)
    assert queue.run(volume.read(0, len(data))) == bytes(len(data))
    queue.run(volume.write(0, data))
    assert queue.run(volume.read(0, len(data))) == data


def test_only_a_file_keeps_its_identifiers_over_a_restart(lab):
    network, files = lab.network(), [lab.file(MIB), lab.file(MIB)]

    def identifiers():
        target = Target(lab, "socket", *files, "ram:1M", network=network)
        controller = target.controller()
        found = [controller.identifiers(nsid) for nsid in (1, 2, 3)]
        for nsid, each in enumerate(found, 1):
            assert any(each["uuid"]) and any(each["nguid"])
            assert controller.namespace(nsid).nguid == each["nguid"]
        target.daemon.stop()
        return found

    first, second = identifiers(), identifiers()
    assert first[:2] == second[:2]
    for kind in ("uuid", "nguid"):
        assert len({each[kind] for each in [*first, second[2]]}) == 4


def test_configured_identifiers_are_kept_exactly(lab):
    target = Target(lab, "socket", "ram:1M")
    given, nguid, eui64 = uuid.uuid4(), os.urandom(16), os.urandom(8)
    nsid = target.add_ram_disk(NQN, uuid=str(given), nguid=nguid.hex(), eui64=eui64.hex())
    controller = target.controller()
    found = controller.identifiers(nsid)
    assert (found["uuid"], found["nguid"], found["eui64"]) == (given.bytes, nguid, eui64)
    assert controller.namespace(nsid).eui64 == eui64


@pytest.mark.parametrize("path", PATHS)
def test_acknowledged_write_outlives_a_killed_daemon(lab, path):
    image, data = lab.file(MIB), os.urandom(128 * KIB)
    target = Target(lab, path, image)
    controller = target.controller()
    volume = controller.volume(1)
    target.io_queue(controller).run(volume.write(0, data))
    target.daemon.kill()
    target.network.wait_detached()

    target = Target(lab, path, image, network=target.network)
    assert target.io_queue(target.controller()).run(volume.read(0, len(data))) == data
