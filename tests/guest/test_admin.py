# SPDX-License-Identifier: BSD-3-Clause
"""What nvme-cli learns about a target that exports a drive."""

import re

from drives import MAIN, MAIN_EUI64, MAIN_UUID, MIXED
from vm import MIB, Target, discover

from lab import NQN, PORT

NUMBER_OF_QUEUES = 0x07
VOLATILE_WRITE_CACHE = 0x06
KEEP_ALIVE_TIMER = 0x0F


def test_discovery_lists_the_subsystem_on_both_address_families(rig, guest):
    rig.export(MAIN)
    for address, family in ((Target.IPV4, "ipv4"), (Target.IPV6, "ipv6")):
        found = [
            (record["trtype"], record["adrfam"], record["traddr"], record["trsvcid"])
            for record in discover(guest, address)
            if record["subnqn"] == NQN
        ]
        assert ("tcp", family, address, str(PORT)) in found


def test_nvme_cli_reads_identify_data_logs_and_features(rig, guest):
    rig.export(MAIN)
    connection = rig.connect()
    controller, disk = connection.controller, connection.disk

    identity = connection.query("id-ctrl", controller)
    assert identity["subnqn"] == NQN
    assert identity["vwc"] & 1
    assert identity["ioccsz"] * 16 >= 64 + 4096
    # Linux cannot split such a command.
    blocks = 1025
    size = ["--block-count", blocks - 1, "--data-size", blocks * 512]
    guest.shell(f"head -c {blocks * 512} /dev/urandom >/run/sent; rm -f /run/received")
    guest.run("nvme", "write", disk, *size, "--data", "/run/sent")
    guest.run("nvme", "read", disk, *size, "--data", "/run/received")
    guest.run("cmp", "/run/sent", "/run/received")

    namespace = connection.query("id-ns", disk)
    assert namespace["nsze"] << namespace["lbafs"][0]["ds"] == MAIN.volumes[0].size
    # QEMU's drive is one of those whose identifiers are not trusted.
    assert int(namespace["eui64"], 16) == 0
    assert MAIN_UUID not in guest.run("nvme", "ns-descs", disk).stdout

    before = connection.query("smart-log", controller)
    rig.write_random(disk, 0, 2 * MIB)
    after = connection.query("smart-log", controller)
    assert after["critical_warning"] == 0
    for name in ("data_units_written", "host_write_commands"):
        assert int(after[name]) > int(before[name])

    assert connection.query("error-log", controller)["errors"]
    assert identity["fr"].strip() in guest.run("nvme", "fw-log", controller).stdout

    def feature(number):
        output = guest.run("nvme", "get-feature", controller, "--feature-id", number).stdout
        return int(re.search(r"value:\s*(\w+)", output)[1], 16)

    sysfs = f"/sys/class/nvme/{controller.removeprefix('/dev/')}"
    assert (feature(NUMBER_OF_QUEUES) & 0xFFFF) + 1 >= int(guest.read(f"{sysfs}/queue_count")) - 1
    assert feature(VOLATILE_WRITE_CACHE) == 1
    assert feature(KEEP_ALIVE_TIMER) == 1000 * int(guest.read(f"{sysfs}/kato"))


def test_identifiers_follow_the_drives_over_a_restart(rig, guest):
    def identifiers(*drives):
        rig.export(*drives)
        names = [disk.removeprefix("/dev/") for disk in rig.connect(namespaces=3).disks]
        found = [
            tuple(guest.read(f"/sys/block/{name}/{kind}") for kind in ("uuid", "nguid"))
            for name in names
        ]
        rig.close()
        return found

    # The second drive has no identifiers of its own, only a serial number.
    main, *mixed = identifiers(MAIN, MIXED)
    assert len({main, *mixed}) == 3
    # Each keeps its NSID too, whatever the order of the flags.
    assert identifiers(MIXED, MAIN) == [main, *mixed]


def test_a_namespace_can_be_given_the_identifiers_of_an_untrusted_drive(rig, guest):
    rpc = rig.export(MAIN).rpc
    (old,) = rpc("nvmf_get_subsystems", nqn=NQN)[0]["namespaces"]
    rpc("nvmf_subsystem_remove_ns", nqn=NQN, nsid=old["nsid"])
    given = {"bdev_name": old["bdev_name"], "uuid": MAIN_UUID, "eui64": MAIN_EUI64}
    rpc("nvmf_subsystem_add_ns", nqn=NQN, namespace=given)
    connection = rig.connect()
    assert connection.query("id-ns", connection.disk)["eui64"] == MAIN_EUI64
    assert MAIN_UUID in guest.run("nvme", "ns-descs", connection.disk).stdout
