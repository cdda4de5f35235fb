# SPDX-License-Identifier: BSD-3-Clause
"""Linux's host does I/O through XDP and AF_XDP to a drive on vfio."""

import contextlib
import hashlib

import pytest
from drives import MAIN, MIXED, TWINS
from vm import MIB, Target

from lab.soak import repeat

SIZES = ("4k", "8k", "36k", "128k", "1M")


@contextlib.contextmanager
def on_the_fast_path(target):
    """Yields a list, to which the body adds how many I/Os it did."""
    before, io_counts = target.status()["counters"], []
    yield io_counts
    status = target.status()
    grown = {name: value - before[name] for name, value in status["counters"].items()}
    assert {flow["path"] for flow in status["flows"] if flow.get("qid")} == {"xdp"}
    assert grown["xdp_commands"] >= sum(io_counts) > 0
    assert grown["xdp_rx_frames"] > 0


@pytest.mark.parametrize(
    ("address", "options"),
    [
        repeat(Target.IPV4, [], id="plain"),
        pytest.param(Target.IPV4, ["--hdr-digest", "--data-digest"], id="digests"),
        pytest.param(Target.IPV6, ["--disable-sqflow"], id="ipv6-no-sqflow"),
        repeat(Target.IPV4, ["--disable-sqflow"], id="no-sqflow"),
        repeat(Target.IPV6, ["--data-digest"], id="ipv6"),
    ],
)
def test_fio_verifies_through_xdp_to_the_drive(rig, address, options):
    target = rig.export(MAIN)
    disk = rig.connect(*options, address=address).disk
    with on_the_fast_path(target) as io_counts:
        io_counts.append(rig.fio_verify(disk, *SIZES))
        rig.check_reaches_image(disk, MAIN)


def test_xdp_serves_a_vlan_on_the_interface(rig, guest):
    setup = f"""
        modprobe 8021q
        ip link add link host0 name host0.7 up type vlan id 7
        ip address add 10.77.7.2/24 dev host0.7
        ip -netns target link add link {Target.INTERFACE} name target0.7 up type vlan id 7
        ip -netns target address add 10.77.7.1/24 dev target0.7
    """
    undo = "ip link delete host0.7; ip -netns target link delete target0.7"
    rig.enter_context(guest.holding(setup, undo))
    rig.bind(MAIN)
    target = rig.start("--ns", f"vfio:{MAIN.address}", "--listen", "10.77.7.1:4420")
    disk = rig.connect(address="10.77.7.1").disk
    with on_the_fast_path(target) as io_counts:
        io_counts.append(rig.fio_verify(disk, "4k", "128k"))


def test_a_file_system_survives_a_controller_reset(rig, guest):
    target = rig.export(MAIN)
    connection = rig.connect()
    disk = connection.disk
    guest.shell(f"mkfs.ext4 -qF {disk}; mkdir -p /run/mount")

    def mounted():
        return guest.holding(f"mount {disk} /run/mount", "umount /run/mount")

    def write(name):
        return f"head -c 3M /dev/urandom | tee /run/mount/{name} | sha256sum"

    with mounted():
        digests = [guest.shell(write("before"))]
        lifts = target.status()["counters"]["lifts"]
        guest.run("nvme", "reset", connection.controller)
        digests.append(guest.shell(write("after")))
    assert target.status()["counters"]["lifts"] > lifts
    with mounted():
        found = [guest.shell(f"sha256sum </run/mount/{name}") for name in ("before", "after")]
    assert found == digests
    guest.run("e2fsck", "-fn", disk)


def check_zeroing(rig, disk, drive, nsid, *command):
    """`command` must clear its range and no more."""
    margin, size = 4096, MIB
    rig.write_random(disk, 0, size + 2 * margin)
    before = rig.guest.read_image(drive, nsid, 0, size + 2 * margin)
    rig.guest.run(*command, "--force", "--offset", margin, "--length", size, disk)
    expected = before[:margin] + bytes(size) + before[-margin:]
    assert expected != before
    assert rig.guest.read_image(drive, nsid, 0, len(expected)) == expected
    assert rig.read_digest(disk, 0, len(expected)) == hashlib.sha256(expected).hexdigest()


def test_discard_write_zeroes_flush_and_fua_reach_the_drive(rig, guest):
    rig.export(MAIN)
    disk = rig.connect().disk
    queue = f"/sys/block/{disk.removeprefix('/dev/')}/queue"
    assert int(guest.read(f"{queue}/write_zeroes_max_bytes")) > 0
    check_zeroing(rig, disk, MAIN, 1, "blkdiscard")
    check_zeroing(rig, disk, MAIN, 1, "blkdiscard", "--zeroout")

    flushes = guest.count_events("pci_nvme_flush_ns")
    guest.run("nvme", "flush", disk)
    assert guest.count_events("pci_nvme_flush_ns") > flushes

    digest = rig.write_random(disk, 0, 4096)
    blocks = ["--start-block=800", "--block-count=7", "--data-size=4096"]
    guest.run("nvme", "write", disk, *blocks, "--data=/run/random", "--force-unit-access")
    assert rig.image_digest(MAIN, 1, 800 * 512, 4096) == digest


def test_stopping_shuts_the_drive_down(rig, guest):
    rig.export(MAIN)
    shutdowns = guest.count_events("pci_nvme_mmio_shutdown_set")
    rig.close()
    assert guest.count_events("pci_nvme_mmio_shutdown_set") == shutdowns + 1


def test_stopping_flushes_a_block_device(rig, guest):
    (disk,) = rig.kernel_disks(MAIN)
    rig.start("--ns", disk)
    flushes = guest.count_events("pci_nvme_flush_ns")
    rig.close()
    assert guest.count_events("pci_nvme_flush_ns") > flushes


def test_namespaces_with_different_formats_and_a_small_transfer_limit(rig):
    target = rig.export(MIXED)
    assert "skipping namespace 3: its format has metadata" in target.log
    connection = rig.connect(namespaces=2)
    for nsid, disk in enumerate(connection.disks, 1):
        volume = MIXED.volumes[nsid - 1]
        shape = rig.guest.run("blockdev", "--getss", "--getsize64", disk).stdout.split()
        assert shape == [str(volume.block_size), str(volume.size)]
        rig.fio_verify(disk, "36k", "1M")
        rig.check_reaches_image(disk, MIXED, nsid)
        check_zeroing(rig, disk, MIXED, nsid, "blkdiscard", "--zeroout")


def test_two_workers_serve_three_drives_in_two_iommu_groups(rig, guest):
    exported = (*TWINS, MAIN)
    assert guest.glob(f"/sys/bus/pci/devices/{TWINS[0].address}/iommu_group/*/{TWINS[1].address}")
    rig.export(*exported, cores="0,1")
    disks = rig.connect(namespaces=3).disks
    for disk, drive in zip(disks, exported, strict=True):
        rig.check_reaches_image(disk, drive)
    # Each CPU has its own queue.
    for cpu in (0, 1):
        copy = f"if=/run/random of={disks[cpu]} bs=128k count=8 oflag=direct"
        digest = guest.shell(f"taskset -c {cpu} dd {copy}; head -c 1M /run/random | sha256sum")
        assert rig.image_digest(exported[cpu], 1, 0, MIB) == digest.split()[0]


def test_a_block_device_is_served_with_its_own_block_size(rig, guest):
    backing = rig.kernel_disks(MIXED)[1]
    rig.start("--ns", backing)
    assert "is in use" in rig.refusal(rig.program, "bind", MIXED.address)
    disk = rig.connect().disk
    assert guest.run("blockdev", "--getss", disk).stdout.strip() == "4096"
    rig.check_reaches_image(disk, MIXED, 2)
    check_zeroing(rig, disk, MIXED, 2, "blkdiscard", "--zeroout")
    flushes = guest.count_events("pci_nvme_flush_ns")
    guest.run("nvme", "flush", disk)
    assert guest.count_events("pci_nvme_flush_ns") > flushes


def test_a_file_is_zeroed_where_the_file_system_has_no_fallocate(rig, guest):
    setup = "mkdir -p /run/ramfs; mount -t ramfs ramfs /run/ramfs; truncate -s 8M /run/ramfs/disk"
    rig.enter_context(guest.holding(setup, "umount /run/ramfs"))
    rig.start("--ns", "/run/ramfs/disk")
    disk = rig.connect().disk
    rig.write_random(disk, 0, 3 * MIB)
    guest.run("blkdiscard", "--force", "--offset", 4 * MIB, disk)
    guest.run("blkdiscard", "--force", "--zeroout", "--length", 3 * MIB, disk)
    assert rig.read_digest(disk, 0, 3 * MIB) == hashlib.sha256(bytes(3 * MIB)).hexdigest()
