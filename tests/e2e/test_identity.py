# SPDX-License-Identifier: BSD-3-Clause
"""An identifier or NSID never passes to other data, and what is missing is waited for."""

import json
import os
import shutil

import pytest

from lab import NQN, PORT, RpcError, wait_until
from lab.access import PATH_STATUS, Ana, ana_log, listen_address
from lab.configs import HOST
from lab.metrics import METRICS_ADDRESS, Metrics
from lab.namespace import run
from lab.nvme.commands import Status
from lab.nvme.reservations import CONFLICT, Node, Type
from lab.sandbox import refusal
from lab.state import Machine, replace_by_copy, replace_by_stranger
from lab.target import MIB

INACCESSIBLE = PATH_STATUS[Ana.INACCESSIBLE]
INACTIVE = Status.INVALID_FIELD  # what an NSID without a namespace gets
UUID = "0c6f1b9e-52d4-4a83-b7e0-91a2c3d4e5f6"
DATA = b"a held write....".ljust(512)


def send_held_write(machine, volume, nqn=NQN):
    """As Linux does: on a new controller, before it looks at any namespace. Returns the status."""
    controller = machine.host(nqn, port=PORT).connect().enable()
    if machine.pending():  # only then does it matter that the host follows ANA
        ana_log(controller)
    return controller.io_queue().execute(volume.write(0, DATA)).status


def test_an_nsid_stays_with_its_data(machine):
    machine.export(machine.one, machine.two)
    first, uuids = machine.connect().volumes[1], machine.uuids()
    machine.export(machine.two)
    assert machine.uuids() == {2: uuids[2]}
    assert send_held_write(machine, first) == INACTIVE
    assert machine.two.read_bytes() == bytes(2 * MIB)
    machine.export("ram:1M", machine.two, machine.one, flags=["--allow-host", HOST, "--reset"])
    assert machine.uuids().items() > uuids.items()


def test_a_ram_disk_has_a_new_identity_at_each_start(machine):
    machine.export("ram:1M")
    volume, first = machine.connect().volumes[1], machine.uuids()
    machine.save(machine.daemon, machine.file)
    assert first[1] not in machine.file.read_text()
    machine.restart()
    second = machine.uuids()
    machine.boot("--config", machine.file)
    assert len({first[1], second[1], machine.uuids()[1]}) == 3
    assert send_held_write(machine, volume) == INACTIVE


def test_a_replaced_file_is_pending_until_it_is_adopted(machine):
    machine.export(machine.one, machine.two)
    volumes, uuids = machine.connect().volumes, machine.uuids()
    machine.kill()
    replace_by_copy(machine.one)
    for _ in range(2):
        machine.restart()
        assert "`nvmfxd adopt File0`" in machine.pending()["File0"]
        assert [send_held_write(machine, volumes[n]) for n in (1, 2)] == [INACCESSIBLE, 0]
    assert machine.one.read_bytes() == bytes(MIB)
    refusal(machine.command("adopt", "File1"), "File1 is not pending")
    assert machine.command("adopt", machine.one).returncode == 0
    for _ in range(2):
        assert (machine.pending(), machine.uuids()) == ({}, uuids)
        assert send_held_write(machine, volumes[1]) == 0
        machine.restart()
    assert machine.one.read_bytes().startswith(DATA)


@pytest.mark.parametrize("named_in", ["bdev", "namespace"])
def test_other_storage_gets_a_new_identity_on_command(machine, named_in):
    device, namespace = {"name": "One", "filename": str(machine.one)}, {"bdev_name": "One"}
    (device if named_in == "bdev" else namespace)["uuid"] = UUID
    calls = {
        "bdev_aio_create": device,
        "bdev_set_qos_limit": {"name": "One", "rw_ios_per_sec": 9000},
        "nvmf_create_transport": {"trtype": "TCP"},
        "nvmf_create_subsystem": {"nqn": NQN, "allow_any_host": True, "ana_reporting": True},
        "nvmf_subsystem_add_ns": {"nqn": NQN, "namespace": namespace},
        "nvmf_subsystem_add_listener": {"nqn": NQN, "listen_address": listen_address("127.0.0.1")},
    }
    config = [{"method": method, "params": params} for method, params in calls.items()]
    machine.boot("--config", machine.write({"subsystem": "nvmf", "config": config}))
    volume = machine.connect().volumes[1]
    machine.kill()
    content = replace_by_stranger(machine.one)
    machine.restart()
    assert "was named" in machine.pending()["One"]
    assert machine.command("adopt", "One", "--new-identity").returncode == 0
    renewed = machine.uuids()
    assert renewed[1] != UUID
    for _ in range(2):
        assert (machine.pending(), machine.uuids()) == ({}, renewed)
        assert machine.rpc("bdev_get_bdevs")[0]["assigned_rate_limits"]["rw_ios_per_sec"] == 9000
        assert send_held_write(machine, volume) == INACTIVE
        machine.restart()
    assert machine.one.read_bytes() == content
    # The file still names the old UUID.
    if named_in == "bdev":
        assert "has no effect" in machine.boot(*machine.flags, "--reset").stderr
        assert machine.uuids() == renewed
    else:
        refusal(machine.try_boot(*machine.flags, "--reset"), UUID, "belongs to other storage")


def test_a_file_that_no_host_waits_for_gets_a_new_identity_which_can_be_undone(machine):
    machine.export(machine.one).stop()
    machine.restart()
    original = machine.uuids()
    machine.kill()
    replace_by_copy(machine.one)
    assert "`nvmfxd adopt File0`" in machine.restart().stderr
    renewed = machine.uuids()
    assert not machine.pending() and renewed[1] != original[1]
    machine.restart()
    assert machine.uuids() == renewed
    assert machine.command("adopt", "File0").returncode == 0
    assert machine.uuids() == original
    machine.restart()
    assert machine.uuids() == original


def test_two_disks_whose_names_are_swapped_are_not_taken_for_each_other(lab, machine):
    def attach(image):
        device = run("losetup", "--find", "--show", image).stdout.strip()
        lab.callback(run, "losetup", "--detach", device)
        return device

    devices, names = [attach(machine.one), attach(machine.two)], ["sda", "sdb"]

    def name(order):
        for link, device in zip(names, order, strict=True):
            (machine.folder / link).unlink(missing_ok=True)
            (machine.folder / link).symlink_to(device)

    name(devices)
    machine.export(*(machine.folder / link for link in names))
    volumes = machine.connect().volumes
    name(devices[::-1])
    machine.restart()
    assert [send_held_write(machine, volumes[n]) for n in (1, 2)] == [INACCESSIBLE] * 2
    name(devices)
    wait_until(lambda: not machine.pending(), "the disks' return")
    assert send_held_write(machine, volumes[1]) == 0
    machine.daemon.stop()
    assert machine.one.read_bytes().startswith(DATA) and not any(machine.two.read_bytes())


def test_a_uuid_passes_to_other_storage_only_after_a_delete(machine):
    def create(path):
        return machine.rpc("bdev_aio_create", name="Disk", filename=str(path), uuid=UUID)

    machine.boot("--empty")
    create(machine.one)
    machine.restart()
    create(machine.two)
    assert list(machine.pending()) == ["Disk"]
    machine.rpc("bdev_aio_delete", name="Disk")
    create(machine.two)
    assert not machine.pending()


def test_the_rest_serve_while_a_disk_or_address_is_missing(machine):
    plain, far = f"{NQN}-without-ana", listen_address("192.0.2.1")
    machine.namespace.ip("address add 192.0.2.1/32 dev lo")
    flags = ["--allow-host", HOST, "--metrics", METRICS_ADDRESS]
    machine.export(machine.one, "null:1M", flags=flags)
    machine.rpc("nvmf_subsystem_add_listener", nqn=NQN, listen_address=far)
    machine.add_subsystem(plain)
    machine.add_file("Two", machine.two, plain)
    volumes, before = machine.connect().volumes, machine.configuration()
    machine.kill()
    for disk in (machine.one, machine.two):
        disk.rename(f"{disk}.away")
    machine.namespace.ip("address del 192.0.2.1/32 dev lo")

    for _ in range(2):
        machine.restart()
        assert machine.pending().keys() == {"File0", "Two", f"tcp://192.0.2.1:{PORT}"}
        assert machine.configuration() == before
    assert f"pending: bdev File0: {machine.one}" in machine.command("status").stdout
    metrics = Metrics.scrape(machine.namespace)
    assert (metrics("pending_bdevs"), metrics("pending_addresses")) == (2, 1)
    controller = machine.host(NQN, port=PORT).connect().enable()
    ana_log(controller)
    queue = controller.io_queue()
    assert controller.active_namespaces() == [1, 2]
    assert [queue.execute(volumes[n].write(0, DATA)).status for n in (1, 2)] == [INACCESSIBLE, 0]
    assert not machine.admits(HOST, plain)
    refusal(machine.command("adopt", "File0", "--new-identity"), "No such file")
    assert machine.configuration() == before

    for disk in (machine.one, machine.two):
        os.rename(f"{disk}.away", disk)
    machine.namespace.ip("address add 192.0.2.1/32 dev lo")
    wait_until(lambda: not machine.pending(), "their return")
    queue.run(volumes[1].write(0, DATA, fua=True))
    assert machine.one.read_bytes().startswith(DATA) and machine.admits(HOST, plain)
    with machine.namespace.socket() as stream:
        stream.connect(("192.0.2.1", PORT))


def test_something_new_that_is_missing_is_an_error(machine):
    machine.export(machine.one)
    flags = machine.flags
    with pytest.raises(RpcError, match="No such file"):
        machine.add_file("New", machine.folder / "none.img")
    refusal(machine.try_boot(*flags, "--ns", machine.folder / "none.img"), "none.img", status=2)
    refusal(machine.try_boot(*flags, "--listen", "192.0.2.1"), "192.0.2.1", "cannot listen")


def test_what_is_pending_can_be_deleted(machine):
    machine.export("null:1M")
    machine.save(machine.daemon, machine.file)
    machine.add_file("One", machine.one)
    machine.save(machine.daemon, machine.file)
    machine.kill()
    machine.one.unlink()
    machine.boot("--config", machine.file)
    assert list(machine.pending()) == ["One"]
    machine.rpc("bdev_aio_delete", name="One")
    for _ in range(2):
        assert not machine.pending() and "One" not in json.dumps(machine.configuration())
        machine.restart()


def test_an_interface_and_its_address_are_waited_for(lab, machine):
    network = lab.network()
    machine.namespace, interface = network.target, network.target_interface
    address = network.target_address(4)
    machine.boot("--iface", interface, "--xdp-mode=native", "--nqn", NQN)
    network.target.ip(f"address del {address}/24 dev {interface}")
    machine.restart()
    assert list(machine.pending()) == [f"tcp://{address}:{PORT}"]
    network.target.ip(f"address add {address}/24 dev {interface}")
    wait_until(lambda: not machine.pending(), "the address's return")
    lab.perf(network.host, address)

    machine.daemon.stop()
    network.target.ip(f"link set {interface} down", f"link set {interface} name away")
    network.target.ip("address flush dev away")
    machine.restart()
    assert f"tcp://{address}:{PORT}" in machine.pending()
    network.target.ip(f"link set away name {interface}", f"link set {interface} up")
    network.target.ip(f"address add {address}/24 dev {interface}")
    wait_until(lambda: f"tcp://{address}:{PORT}" not in machine.pending(), "the interface")
    machine.daemon.wait_for_interface(xdp_mode="native")
    lab.perf(network.host, address)
    assert machine.daemon.counters()["xdp_commands"]


def test_a_remote_controller_is_waited_for_and_recognised(lab, machine):
    far = Machine(lab)
    far.namespace = machine.namespace
    far_flags = ["--allow-any-host", "--listen", "127.0.0.1:4430"]
    far.export(far.one, flags=far_flags)
    machine.export("null:1M")
    where = {"trtype": "tcp", "traddr": "127.0.0.1", "trsvcid": "4430", "subnqn": NQN}
    (name,) = machine.rpc("bdev_nvme_attach_controller", name="Far", **where)
    machine.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": name})
    volume, before = machine.connect().volumes[2], machine.configuration()
    machine.kill()
    far.kill()
    machine.restart()
    assert list(machine.pending()) == [name] and machine.configuration() == before
    far.restart()
    wait_until(lambda: not machine.pending(), "the far target's return")
    assert send_held_write(machine, volume) == 0

    # Another target, with another disk, answers at that address.
    machine.daemon.stop()
    far.state = far.folder / "other"
    far.export(far.two, flags=far_flags)
    machine.restart()
    assert "is not the storage" in machine.pending()[name]
    assert machine.command("adopt", "Far", "--new-identity").returncode == 0
    assert machine.uuids()[2] == far.uuids()[1]
    assert send_held_write(machine, volume) == INACTIVE
    machine.rpc("bdev_nvme_detach_controller", name="Far")
    machine.restart()
    assert list(machine.uuids()) == [1] and not machine.rpc("bdev_nvme_get_controllers")


@pytest.mark.parametrize("kind", ["aio", "uring"])
def test_a_pending_disk_has_the_size_of_its_last_rescan(machine, kind):
    machine.export(machine.one)
    os.truncate(machine.one, 3 * MIB)
    machine.rpc(f"bdev_{kind}_rescan", name="File0")
    machine.kill()
    machine.one.unlink()
    machine.restart()
    assert machine.rpc("bdev_get_bdevs")[0]["num_blocks"] == 3 * MIB // 512


def test_a_reservation_outlasts_the_loss_of_its_file(machine):
    folder = machine.folder / "mount"
    folder.mkdir()
    machine.export("null:1M", flags=["--allow-any-host"])
    nsid = machine.add_file("One", machine.one, ptpl_file=str(folder / "reservations.json"))
    holder = machine.connect()
    node = Node(holder, holder.io_queue(), key=1, nsid=nsid)
    node.queue.run(node.register(persist=True))
    node.queue.run(node.acquire(Type.WRITE_EXCLUSIVE))
    machine.kill()
    shutil.rmtree(folder)
    machine.restart()
    assert send_held_write(machine, node.volume) == CONFLICT  # under another host identifier
