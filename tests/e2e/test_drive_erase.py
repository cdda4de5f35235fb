# SPDX-License-Identifier: BSD-3-Clause
"""Format and sanitize, on a fake drive: what is refused, and what hosts see afterwards."""

import os

import pytest

from lab import NQN, PORT, RpcError, wait_until
from lab.fake_drive import ADDRESS, DriveMachine, raw_command, status_of
from lab.nvme.commands import Status
from lab.state import DiskFaults

DATA = os.urandom(4096)
FORMAT, SANITIZE, CRYPTO_ERASE = 0x80, 0x84, 4
INVALID_FORMAT, INTERNAL = 0x10A, 0x06
FORMATS_ALL, ERASES_ALL = 1, 2


@pytest.fixture
def machine(lab, monkeypatch):
    made = DriveMachine(lab, monkeypatch)
    yield made
    made.assert_kept_the_rules()


def attach_only(machine):
    """Returns the identities."""
    machine.export_drive()
    machine.unexport()
    return identities(machine)


def identities(machine):
    return [bdev["uuid"] for _, bdev in sorted(machine.bdevs().items())]


def renewed(machine, before):
    return [now != old for now, old in zip(identities(machine), before, strict=True)]


def send(machine, command, name="Nvme0"):
    fixed = {"name": name, "cmd_type": "admin", "data_direction": "h2c"}
    return status_of(machine.rpc("bdev_nvme_send_cmd", cmdbuf=command, **fixed))


def come_back(machine, before):
    host = machine.host(NQN, before.host_nqn, PORT)
    host.host_id = before.host_id
    return host.connect().enable()


def test_nothing_is_erased_without_force_or_while_any_namespace_is_exported(machine):
    machine.export_drive()
    host, before = machine.connect(), identities(machine)
    queue = host.io_queue()
    queue.run(host.volumes[1].write(0, DATA))
    machine.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=2)
    for words in ["format", "Nvme0", "--nsid=2"], ["sanitize", ADDRESS]:
        assert "serial number FAKE1; add --force" in machine.refusal(*words)
        assert f"Nvme0n1 is exported by {NQN}" in machine.refusal(*words, "--force")
    for command in raw_command(FORMAT, nsid=2), raw_command(SANITIZE, CRYPTO_ERASE):
        with pytest.raises(RpcError, match="is exported"):
            send(machine, command)
    machine.unexport()
    assert "add --force" in machine.refusal("format", "Nvme0")
    for words, text in [
        (["format", "Nvme0n2"], "there is no drive"),
        (["format", "Nvme0", "--nsid=3"], "no such namespace"),
        (["format", "Nvme0", "--block-size=1024"], "no format with that block size"),
        (["format", "Nvme0", "--secure-erase=crypto"], "cryptographic erase"),
        (["sanitize", "Nvme0", "--action=block-erase"], "lacks that sanitize action"),
    ]:
        assert text in machine.refusal(*words, "--force"), words
    with pytest.raises(RpcError, match="without metadata"):
        send(machine, raw_command(FORMAT, 3, nsid=1))
    assert identities(machine) == before
    assert machine.add_namespace("Nvme0n1") == 1
    host.rescan()
    assert queue.run(host.volumes[1].read(0, len(DATA))) == DATA


def test_a_formatted_namespace_is_a_new_disk_with_the_new_block_size(machine):
    before = attach_only(machine)
    machine.rpc("bdev_set_qos_limit", name="Nvme0n2", rw_ios_per_sec=5000)
    result = machine.drive_json("format", "Nvme0", "--nsid=2", "--block-size=4k", "--force")
    assert [each["block_size"] for each in result["namespaces"]] == [512, 4096]
    assert renewed(machine, before) == [False, True]
    assert machine.bdevs()["Nvme0n2"]["assigned_rate_limits"]["rw_ios_per_sec"] == 5000
    with pytest.raises(RpcError, match="belongs to other storage"):
        machine.add_namespace("Nvme0n2", uuid=before[1])
    after, nsid = identities(machine), machine.add_namespace("Nvme0n2")
    host = machine.connect()
    queue, volume = host.io_queue(), host.volumes[nsid]
    assert volume.block_size == 4096
    queue.run(volume.write(0, DATA))
    assert queue.run(volume.read(0, len(DATA))) == DATA

    machine.restart()
    assert identities(machine) == after and not machine.pending()
    machine.boot("--empty")
    machine.rpc("bdev_nvme_attach_controller", name="Moved", trtype="PCIe", traddr="fa4e:1f:00.0")
    assert identities(machine) == after
    assert send(machine, raw_command(FORMAT, nsid=2), "Moved") == 0
    assert renewed(machine, after) == [False, True] and identities(machine)[1] != before[1]


def test_a_host_cannot_write_to_it_as_the_old_disk_even_under_the_old_identifiers(machine):
    machine.export_drive()
    before, old = machine.connect(), machine.subsystem()["namespaces"][0]
    machine.restart()
    machine.unexport()
    machine.rpc("bdev_nvme_detach_controller", name="Nvme0")
    machine.drive("format", ADDRESS, "--force")
    machine.rpc("bdev_nvme_attach_controller", name="Nvme0", trtype="PCIe", traddr=ADDRESS)
    machine.add_namespace("Nvme0n1", nsid=1, uuid=old["uuid"], nguid=old["nguid"])
    machine.add_namespace("Nvme0n2", nsid=2)
    host = come_back(machine, before)
    queue = host.io_queue()
    for volume in before.volumes.values():
        assert queue.execute(volume.write(0, DATA)).status == Status.INVALID_FIELD
    assert [host.rescan(), host.rescan()] == [[], [1, 2]]


def test_the_guides_steps(machine):
    machine.export_drive()
    before = identities(machine)
    for words in [
        ["ns", "remove", f"vfio:{ADDRESS}"],
        ["drive", "format", ADDRESS, "--block-size", "4096", "--force"],
        ["ns", "add", f"vfio:{ADDRESS}"],
    ]:
        result = machine.command(*words)
        assert result.returncode == 0, result.stderr
    assert renewed(machine, before) == [True, True]
    assert [volume.block_size for volume in machine.connect().volumes.values()] == [4096, 4096]


def test_a_host_keeps_the_new_disk_while_the_drive_is_missing(machine):
    attach_only(machine)
    machine.drive("format", "Nvme0", "--force")
    nsid = machine.add_namespace("Nvme0n1")
    before = machine.connect()
    machine.set(is_missing=True)
    machine.restart()
    host = come_back(machine, before)
    assert "Nvme0n1" in machine.pending() and host.active_namespaces() == [nsid]
    machine.set(is_missing=False)
    wait_until(lambda: not machine.pending(), "the drive's return")
    host.io_queue().run(before.volumes[nsid].write(0, DATA))


@pytest.mark.parametrize(("fna", "erase"), [(FORMATS_ALL, "none"), (ERASES_ALL, "user-data")])
def test_a_format_that_reaches_all_namespaces(machine, fna, erase):
    machine.set(fna=fna)
    before = attach_only(machine)
    words = ["format", "Nvme0", f"--secure-erase={erase}", "--force"]
    assert "would erase namespace 2 too" in machine.refusal(*words, "--nsid=1")
    assert identities(machine) == before
    assert send(machine, raw_command(FORMAT, (fna == ERASES_ALL) << 9, nsid=1)) == 0
    assert renewed(machine, before) == [True, True]
    machine.drive(*words, "--block-size=4096")
    assert [bdev["block_size"] for bdev in machine.bdevs().values()] == [4096, 4096]


def test_only_a_format_that_the_drive_refuses_keeps_the_identity(machine):
    before = attach_only(machine)
    machine.set(next_erase_status=INVALID_FORMAT)
    assert "Invalid Format" in machine.refusal("format", "Nvme0", "--force")
    machine.restart()
    assert identities(machine) == before
    machine.set(next_erase_status=INTERNAL)
    assert "Internal Error" in machine.refusal("format", "Nvme0", "--force")
    assert renewed(machine, before) == [True, False]


def test_during_a_format_the_drive_is_left_alone_and_a_crash_keeps_no_old_identity(machine):
    machine.export_drive()
    machine.connect()
    machine.unexport()
    before = identities(machine)
    machine.set(holds_erasure=True)
    machine.start_drive("format", "Nvme0", "--force")
    machine.await_erasure("formatted")
    assert machine.listed()["state"] == "being formatted"
    for words in ["reset"], ["health"], ["sanitize", "--force"]:
        assert "is being formatted" in machine.refusal(*words, "Nvme0")
    with pytest.raises(RpcError, match="is being formatted"):
        machine.add_namespace("Nvme0n1")
    with pytest.raises(RpcError, match="is being formatted"):
        machine.rpc("bdev_nvme_detach_controller", name="Nvme0")
    machine.restart()
    assert renewed(machine, before) == [True, True] and not machine.pending()


def test_nothing_is_erased_if_the_identities_cannot_be_stored(lab, machine):
    faults = DiskFaults.create(lab)
    with faults.watching():
        before = attach_only(machine)
    faults.syncs_fail = 1
    assert "nothing is erased" in machine.refusal("format", "Nvme0", "--block-size=4k", "--force")
    faults.syncs_fail = 0
    shown = machine.drive_json("show", "Nvme0")
    assert [each["block_size"] for each in shown["namespaces"]] == [512, 512]
    machine.daemon.stop()
    machine.restart()
    assert identities(machine) == before


def test_a_drive_that_is_not_attached_is_sanitized_and_followed(machine):
    before = attach_only(machine)
    machine.rpc("bdev_nvme_detach_controller", name="Nvme0")
    machine.set(holds_erasure=True)
    sanitize = machine.start_drive("sanitize", ADDRESS, "--force")
    machine.await_erasure("sanitized")
    wait_until(lambda: machine.drive_json("show", ADDRESS).get("sanitized_percent") == 25, "25%")
    assert "is being sanitized" in machine.command("ns", "add", f"vfio:{ADDRESS}").stderr
    assert sanitize.running()
    machine.set(holds_erasure=False)
    sanitize.wait()
    assert machine.drive_json("show", ADDRESS)["sanitize"]["last"] == "succeeded"
    machine.set(fails_sanitize=True)
    assert "sanitize it again" in machine.refusal("sanitize", ADDRESS, "--force")
    machine.rpc("bdev_nvme_attach_controller", name="Nvme0", trtype="PCIe", traddr=ADDRESS)
    assert renewed(machine, before) == [True, True]


def test_a_raw_sanitize_returns_at_once_and_keeps_hosts_out_until_its_end(machine):
    before = attach_only(machine)
    machine.set(holds_erasure=True)
    assert send(machine, raw_command(SANITIZE, CRYPTO_ERASE)) == 0
    assert renewed(machine, before) == [True, True]
    assert "being sanitized, 25%" in machine.drive("list")
    with pytest.raises(RpcError, match="is being sanitized"):
        machine.add_namespace("Nvme0n1")
    machine.set(holds_erasure=False)
    wait_until(lambda: machine.listed()["state"] == "attached", "the sanitize's end")
    machine.add_namespace("Nvme0n1")


def test_a_stop_does_not_wait_for_a_sanitize(machine):
    attach_only(machine)
    machine.set(holds_erasure=True)
    sanitize = machine.start_drive("sanitize", "Nvme0", "--force")
    machine.await_erasure("sanitized")
    machine.daemon.stop()
    wait_until(lambda: not sanitize.running(), "the command's end")
    assert "the drive goes on sanitizing" in sanitize.log
