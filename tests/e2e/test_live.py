# SPDX-License-Identifier: BSD-3-Clause
"""Namespaces, hosts, listeners and subsystems that come and go while hosts use them."""

import concurrent.futures
import os

import pytest

from lab import NQN, PORT, RpcClient, RpcError, wait_until
from lab.held_device import HeldDevice
from lab.nvme import commands, structures
from lab.nvme.commands import DISCOVERY_NQN, Feature, Log, Status
from lab.nvme.structures import text
from lab.target import KIB, MIB, Target

OTHER_NQN = f"{NQN}2"
FRIEND, GUEST = "nqn.2014-08.org.example:friend", "nqn.2014-08.org.example:guest"
NAMESPACES_CHANGED = Log.CHANGED_NAMESPACES << 16 | 2
DISCOVERY_CHANGED = Log.DISCOVERY << 16 | 0xF0 << 8 | 2
DISCOVERY_PORT = 8009
DATA = os.urandom(4 * KIB)


@pytest.fixture
def device(lab):
    return HeldDevice(lab)


@pytest.fixture
def target(lab, path):
    """A test's own, since each changes it."""
    return Target(lab, path, "ram:8M", workers=2)


@pytest.fixture
def start_call(target):
    """Makes a call on a connection of its own, and returns a future."""
    with concurrent.futures.ThreadPoolExecutor() as pool:
        yield lambda method, **params: pool.submit(
            RpcClient(target.daemon.rpc_socket), method, **params
        )


def refused(rpc, method, **params):
    with pytest.raises(RpcError) as caught:
        rpc(method, **params)
    return caught.value


def where(address, port=PORT):
    return {"trtype": "TCP", "traddr": address, "trsvcid": str(port)}


def export(target, name, nqn=NQN, **namespace):
    return target.rpc("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": name} | namespace)


def export_file(target, path):
    return export(target, target.rpc("bdev_aio_create", name="File", filename=str(path)))


def add_subsystem(target, address=None, port=PORT):
    target.rpc("nvmf_create_subsystem", nqn=OTHER_NQN, allow_any_host=True)
    target.add_ram_disk(OTHER_NQN)
    target.add_listener(OTHER_NQN, address, port)


def assert_works(controller, queue):
    volume, data = controller.volume(1), os.urandom(4 * KIB)
    queue.run(volume.write(0, data))
    assert queue.run(volume.read(0, len(data))) == data


def session(target, nqn=NQN, **how):
    controller = target.controller(nqn, **how)
    return controller, target.io_queue(controller)


def assert_cut_off(controller, queue):
    queue.expect_closed()
    controller.admin.expect_closed()


def changed_namespaces(controller, **options):
    return structures.namespace_list(controller.log(Log.CHANGED_NAMESPACES, 4096, **options))


def assert_announced(controller, nsid, change):
    event = controller.admin.submit(commands.event_request())
    change()
    controller.admin.finish(event)
    assert event.result == NAMESPACES_CHANGED
    assert changed_namespaces(controller) == [nsid]


def test_namespace_is_added_resized_and_removed(target, controller, queue):
    rpc = target.rpc
    rpc("bdev_null_create", name="Null", num_blocks=2048, block_size=512)
    assert_announced(controller, 2, lambda: export(target, "Null"))
    volume = controller.volume(2)
    assert queue.execute(volume.read(MIB, 512)).status == Status.LBA_OUT_OF_RANGE

    assert_announced(controller, 2, lambda: rpc("bdev_null_resize", name="Null", new_size=2))
    assert controller.volume(2).size == 2 * MIB
    queue.run(volume.read(MIB, 512))

    assert_announced(controller, 2, lambda: rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=2))
    assert controller.active_namespaces() == [1]
    assert queue.execute(volume.read(0, 512)).status == Status.INVALID_FIELD

    assert_announced(controller, 2, lambda: export(target, "Null"))
    assert_announced(controller, 2, lambda: rpc("bdev_null_delete", name="Null"))
    assert controller.active_namespaces() == [1]
    assert_works(controller, queue)


def test_resize_does_not_cut_off_part_of_a_mebibyte(target):
    target.rpc("bdev_null_create", name="Null", num_blocks=2049, block_size=512)
    with pytest.raises(RpcError, match="can only grow; give from 2 "):
        target.rpc("bdev_null_resize", name="Null", new_size=1)


def test_identifiers_are_refused_until_their_namespace_is_gone(target):
    add_subsystem(target)
    (first,) = target.rpc("nvmf_get_subsystems", nqn=NQN)[0]["namespaces"]
    for kind in ("uuid", "nguid"):
        with pytest.raises(RpcError, match=f"same {kind.upper()}"):
            target.add_ram_disk(OTHER_NQN, **{kind: first[kind]})
    target.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=1)
    assert target.add_ram_disk(OTHER_NQN, uuid=first["uuid"], nguid=first["nguid"]) == 2


def test_file_grows_and_shrinks(lab, target):
    image = lab.file(2 * MIB)
    nsid = export_file(target, image)
    controller, queue = session(target)
    volume = controller.volume(nsid)

    def resize(size):
        os.truncate(image, size)
        assert_announced(controller, nsid, lambda: target.rpc("bdev_aio_rescan", name="File"))
        assert controller.volume(nsid).size == size

    resize(4 * MIB)
    queue.run(volume.write(3 * MIB, DATA))
    late = queue.submit(volume.write(3 * MIB, DATA), in_capsule=False)
    queue.await_r2t(late)
    resize(MIB)
    assert queue.wait(late).status == Status.LBA_OUT_OF_RANGE
    assert image.stat().st_size == MIB

    os.truncate(image, 0)
    assert "smaller than one block" in refused(target.rpc, "bdev_aio_rescan", name="File").message
    assert controller.volume(nsid).size == MIB
    with pytest.raises(RpcError, match="was truncated"):  # or else the stop would fail
        target.rpc("bdev_aio_delete", name="File")


def test_removal_does_not_wait_for_a_host_or_pass_its_write_on(target, controller, queue, ram):
    late = queue.submit(ram.write(0, DATA), in_capsule=False)
    queue.await_r2t(late)
    target.rpc("bdev_malloc_delete", name="Malloc0")
    target.add_ram_disk(NQN, nsid=ram.nsid)
    assert [controller.rescan(), controller.rescan()] == [[], [ram.nsid]]
    assert queue.wait(late).status == Status.INVALID_FIELD
    assert queue.run(ram.read(0, len(DATA))) == bytes(len(DATA))


def test_all_else_goes_on_while_a_removal_waits_for_its_device(device, target, start_call):
    nsid = export_file(target, device.path)
    controller, queue = session(target)
    volume = controller.volume(nsid)
    event = controller.admin.submit(commands.event_request())
    with device.held():
        write = queue.submit(volume.write(0, DATA))
        device.await_write()
        removal = start_call("nvmf_subsystem_remove_ns", nqn=NQN, nsid=nsid)
        controller.admin.finish(event)

        controller.admin.run(commands.keep_alive())
        assert_works(controller, queue)
        assert_works(*session(target))
        assert queue.execute(volume.read(0, 512)).status == Status.INVALID_FIELD
        target.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=target.add_ram_disk(NQN))
        for method, params in [
            ("nvmf_subsystem_remove_ns", {"nqn": NQN, "nsid": nsid}),
            ("nvmf_subsystem_add_ns", {"nqn": NQN, "namespace": {"bdev_name": "File"}}),
            ("bdev_aio_delete", {"name": "File"}),
            ("bdev_aio_rescan", {"name": "File"}),
        ]:
            assert "being removed" in refused(target.rpc, method, **params).message
        assert not removal.done() and write.status is None
    assert removal.result() is True
    queue.finish(write)
    target.rpc("bdev_aio_delete", name="File")
    assert device.file.read_bytes()[: len(DATA)] == DATA


def test_closing_a_device_holds_up_nothing(device, target, start_call):
    export_file(target, device.path)
    controller, queue = session(target)
    with device.held(), open(device.path, "r+b", buffering=0) as same_device:
        same_device.write(DATA)  # into the page cache, for the daemon's sync to wait for
        deletion = start_call("bdev_aio_delete", name="File")
        device.await_write()
        controller.admin.run(commands.keep_alive())
        assert_works(controller, queue)
        assert not deletion.done()
    assert deletion.result() is True


def test_deleting_a_subsystem_waits_for_its_device(device, target, start_call):
    nsid = export_file(target, device.path)
    add_subsystem(target)
    deleted, (controller, queue) = session(target), session(target, OTHER_NQN)
    with device.held():
        deleted[1].submit(deleted[0].volume(nsid).write(0, DATA))
        device.await_write()
        deletion = start_call("nvmf_delete_subsystem", nqn=NQN)
        assert_cut_off(*deleted)
        assert_works(controller, queue)
        assert target.host().try_connect().status == Status.CONNECT_INVALID_PARAMETERS
        for method in ("nvmf_delete_subsystem", "nvmf_create_subsystem"):
            assert "being deleted" in refused(target.rpc, method, nqn=NQN).message
        saved = target.rpc("framework_get_config", name="nvmf")
        assert {call["params"].get("nqn") for call in saved} == {None, OTHER_NQN}
        assert not deletion.done()
    assert deletion.result() is True
    export(target, "File", OTHER_NQN)
    assert queue.run(controller.volume(2).read(0, len(DATA))) == DATA


def test_abort_ends_a_write_that_waits_for_a_lost_queue(device, target):
    nsid = export_file(target, device.path)
    controller, queue = session(target)
    lost, ram = target.io_queue(controller), controller.volume(1)
    with device.held():
        lost.submit(controller.volume(nsid).write(0, DATA))
        device.await_write()
        lost.abort()
        wait_until(lambda: len(target.daemon.io_flows()) == 1, "the queue to be lost")
        write = queue.submit(ram.write(0, DATA))
        queue.run(ram.read(0, 512))  # so the write has arrived
        assert controller.admin.result(commands.abort(queue.qid, write.cid)) == 0
        assert queue.wait(write).status == Status.ABORT_REQUESTED
    assert queue.run(ram.read(0, len(DATA))) == bytes(len(DATA))


def test_removing_a_host_cuts_off_that_host_from_that_subsystem(target):
    add_subsystem(target)
    for host in (FRIEND, GUEST):
        target.rpc("nvmf_subsystem_add_host", nqn=NQN, host=host)
    target.rpc("nvmf_subsystem_allow_any_host", nqn=NQN, allow_any_host=False)
    removed = session(target, host_nqn=GUEST)
    kept = [session(target, host_nqn=FRIEND), session(target, OTHER_NQN, host_nqn=GUEST)]

    target.rpc("nvmf_subsystem_remove_host", nqn=NQN, host=GUEST)
    assert_cut_off(*removed)
    assert target.host(host_nqn=GUEST).try_connect().status == Status.CONNECT_INVALID_HOST
    for each in kept:
        assert_works(*each)


def test_socket_closes_with_its_last_listener(target):
    add_subsystem(target)
    target.add_listener(NQN, port=PORT + 1)
    removed, kept, other = (
        session(target),
        session(target, port=PORT + 1),
        session(target, OTHER_NQN),
    )

    target.rpc("nvmf_subsystem_remove_listener", nqn=NQN, listen_address=where(target.address))
    assert_cut_off(*removed)
    assert target.host().try_connect().status == Status.CONNECT_INVALID_PARAMETERS
    assert_works(*other)

    target.rpc("nvmf_delete_subsystem", nqn=OTHER_NQN)
    assert_cut_off(*other)
    with pytest.raises(ConnectionRefusedError):
        target.dial()
    assert_works(*kept)
    target.add_listener(NQN)
    assert_works(*session(target))


def test_wildcard_and_specific_listeners_share_a_port(lab, target):
    add_subsystem(target, "0.0.0.0")
    specific, wildcard = session(target), session(target, OTHER_NQN)

    rival = lab.daemon(target.network.target, "--empty").rpc
    rival("nvmf_create_transport", trtype="TCP")
    for address in ("0.0.0.0", target.address):
        params = {"nqn": DISCOVERY_NQN, "listen_address": where(address)}
        assert "already in use" in refused(rival, "nvmf_subsystem_add_listener", **params).message

    target.rpc("nvmf_subsystem_remove_listener", nqn=NQN, listen_address=where(target.address))
    assert_cut_off(*specific)
    assert_works(*wildcard)
    target.add_listener(NQN)
    target.rpc("nvmf_subsystem_remove_listener", nqn=OTHER_NQN, listen_address=where("0.0.0.0"))
    assert_cut_off(*wildcard)
    assert_works(*session(target))


def test_persistent_discovery_hears_of_every_change(target):
    rpc = target.rpc
    target.add_listener(DISCOVERY_NQN, port=DISCOVERY_PORT)
    host = target.host(DISCOVERY_NQN, host_nqn=GUEST, port=DISCOVERY_PORT)
    controller = host.connect(kato=120_000).enable()
    admin = controller.admin
    admin.run(commands.set_features(Feature.EVENT_CONFIGURATION, 1 << 31))
    generations = [controller.discover()[0].genctr]

    def after(method, **params):
        """Returns the log, without its entry for this discovery subsystem."""
        event = admin.submit(commands.event_request())
        rpc(method, **params)
        admin.finish(event)
        assert event.result == DISCOVERY_CHANGED
        admin.run(commands.keep_alive())
        header, entries = controller.discover()
        assert header.genctr > generations[-1]
        generations.append(header.genctr)
        return [(each.subtype, text(each.subnqn), int(text(each.trsvcid))) for each in entries[1:]]

    first, second = (2, NQN, PORT), (2, NQN, PORT + 1)
    listener = {"nqn": NQN, "listen_address": where(target.address, PORT + 1)}
    referral = {"address": where(target.address, 9009)}
    assert after("nvmf_subsystem_add_listener", **listener) == [first, second]
    assert after("nvmf_subsystem_remove_listener", **listener) == [first]
    assert after("nvmf_subsystem_allow_any_host", nqn=NQN, allow_any_host=False) == []
    assert after("nvmf_subsystem_add_host", nqn=NQN, host=GUEST) == [first]
    assert after("nvmf_subsystem_remove_host", nqn=NQN, host=GUEST) == []
    assert after("nvmf_subsystem_allow_any_host", nqn=NQN, allow_any_host=True) == [first]
    assert after("nvmf_delete_subsystem", nqn=NQN) == []
    assert after("nvmf_discovery_add_referral", **referral) == [(1, DISCOVERY_NQN, 9009)]
    assert after("nvmf_discovery_remove_referral", **referral) == []

    event = admin.submit(commands.event_request())
    rpc("nvmf_discovery_add_referral", **referral)
    admin.finish(event)
    controller.log(Log.DISCOVERY, 1024, nsid=0, retain_event=True)
    event = admin.submit(commands.event_request())
    rpc("nvmf_discovery_remove_referral", **referral)
    controller.log(Log.DISCOVERY, 1024, nsid=0)
    assert event.status is None
    rpc("nvmf_discovery_add_referral", **referral)
    admin.finish(event)

    own_port = where(target.address, DISCOVERY_PORT)
    rpc("nvmf_subsystem_remove_listener", nqn=DISCOVERY_NQN, listen_address=own_port)
    admin.expect_closed()


def test_retained_namespace_event_stays_masked(target, controller):
    event = controller.admin.submit(commands.event_request())
    target.add_ram_disk(NQN)
    controller.admin.finish(event)
    assert changed_namespaces(controller, retain_event=True) == [2]
    event = controller.admin.submit(commands.event_request())
    target.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=1)
    assert changed_namespaces(controller) == [1, 2]
    assert event.status is None
    target.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=2)
    controller.admin.finish(event)


def test_verified_load_is_untouched_by_changes_around_it(lab, target):
    rpc, host, image = target.rpc, target.network.host, lab.file(4 * MIB)
    nsid = export_file(target, image)
    verified = lab.start_perf(host, target.address, nsid=nsid, seconds=600, connections=2)
    wait_until(lambda: sum(flow["commands"] > 1 for flow in target.daemon.io_flows()) == 2, "I/O")

    for step in range(4):
        add_subsystem(target)
        victim = lab.start_perf(host, target.address, nqn=OTHER_NQN, seconds=600, verify=False)
        wait_until(
            lambda: sum(flow["commands"] > 1 for flow in target.daemon.io_flows()) == 3, "I/O"
        )
        os.truncate(image, (5 + step) * MIB)
        rpc("bdev_aio_rescan", name="File")
        rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=target.add_ram_disk(NQN))
        if step % 2:
            (namespace,) = rpc("nvmf_get_subsystems", nqn=OTHER_NQN)[0]["namespaces"]
            rpc("bdev_malloc_delete", name=namespace["bdev_name"])
        rpc("nvmf_delete_subsystem", nqn=OTHER_NQN)
        victim.wait(status=1)

    verified.interrupt()
    report = verified.result()
    assert report["verified_blocks"] > 0
    target.assert_path_carried(report["ios"])
