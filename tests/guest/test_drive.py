# SPDX-License-Identifier: BSD-3-Clause
"""`nvmfxd drive` on QEMU's drives, which have Format NVM, but no firmware or Sanitize commands."""

import json

from drives import MAIN, MIXED, WORN, WORN_WARNING
from fio_load import FioLoad
from vm import MIB
from vm.target import RPC_SOCKET

from lab import NQN


def words(rig, *arguments):
    return [rig.program, "drive", *arguments, "--rpc-socket", RPC_SOCKET]


def drive(rig, *arguments):
    return json.loads(rig.guest.run(*words(rig, *arguments, "--json")).stdout)


def test_a_drive_is_inspected_and_reset_under_verified_io(rig):
    rig.bind(WORN)
    target = rig.export(MAIN, cores="0,1")
    with FioLoad(target, rig.connect().disk) as load:
        for _ in range(3):
            load.advance()
            assert drive(rig, "reset", MAIN.address) is True
        load.advance()
    assert target.log.count("the drive has been reset") == 3

    states = {each["traddr"]: each["state"] for each in drive(rig, "list")}
    assert (states[MAIN.address], states[WORN.address]) == ("exported", "not attached")
    assert drive(rig, "health", "Nvme0")["host_write_commands"] > 0
    assert drive(rig, "health", WORN.address)["critical_warning"] == WORN_WARNING
    assert drive(rig, "log", "Nvme0")["entries"] == []
    assert "no commands for firmware" in rig.refusal(*words(rig, "firmware", "Nvme0", "--slot=1"))


def test_a_format_gives_the_host_a_new_disk_with_the_new_blocks(rig, guest):
    target = rig.export(MAIN)
    connection = rig.connect()
    written = rig.write_random(connection.disk, 0, MIB)
    old = connection.query("ns-descs", connection.disk)
    assert "is exported" in rig.refusal(*words(rig, "format", "Nvme0", "--force"))
    assert rig.image_digest(MAIN, 1, 0, MIB) == written
    connection.close()
    target.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=1)
    assert "no Sanitize" in rig.refusal(*words(rig, "sanitize", "Nvme0", "--force"))
    try:
        drive(rig, "format", "Nvme0", "--block-size=4096", "--force")
        assert guest.read_image(MAIN, 1, 0, MIB) == bytes(MIB)
        nsid = target.rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Nvme0n1"})
        connection = rig.connect()
        assert guest.run("blockdev", "--getss", connection.disk).stdout.strip() == "4096"
        assert connection.query("ns-descs", connection.disk) != old
        rig.check_reaches_image(connection.disk, MAIN)
        connection.close()
        target.rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=nsid)
    finally:
        target.rpc("bdev_nvme_detach_controller", name="Nvme0")
        restored = drive(rig, "format", MAIN.address, "--block-size=512", "--force")
    assert restored["namespaces"][0]["block_size"] == 512


def test_show_says_which_namespace_cannot_be_served(rig):
    rig.export(MIXED)
    namespaces = drive(rig, "show", MIXED.address)["namespaces"]
    assert [each["block_size"] for each in namespaces] == [512, 4096, 512]
    assert [each["exported"] for each in namespaces] == [True, True, False]
    assert "metadata" in namespaces[2]["unusable"]
