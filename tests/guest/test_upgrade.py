# SPDX-License-Identifier: BSD-3-Clause
"""Live upgrades under Linux's host, through XDP to drives on vfio."""

import re

import pytest
from drives import MAIN, TWINS, WORN
from fio_load import FioLoad
from upgrades import print_pauses, upgrade, upgrade_after_deaths
from vm import MIB
from vm.target import RPC_SOCKET

from lab.soak import sized


def stops(guest):
    """How often any drive has been disabled or shut down."""
    return [guest.count_events(f"pci_nvme_mmio_{event}") for event in ("stopped", "shutdown_set")]


def pinned_bytes(guest):
    counts = dict(line.split() for line in guest.read("/proc/vmstat").splitlines())
    return 4096 * (int(counts["nr_foll_pin_acquired"]) - int(counts["nr_foll_pin_released"]))


@pytest.mark.soak
def test_a_mounted_file_system_notices_no_upgrade(rig, guest):
    target = rig.export(MAIN, cores="0,1")
    disk = rig.connect("--nr-io-queues=2").disk
    guest.shell(f"mkfs.ext4 -qF {disk}; mkdir -p /run/mount")
    pauses, pids = [], {target.status()["pid"]}
    with guest.holding(f"mount {disk} /run/mount", "umount /run/mount"):
        guest.shell("fallocate --length 8M /run/mount/data; dmesg --clear")
        before = stops(guest)
        with FioLoad(target, "/run/mount/data") as load:
            for _ in range(sized(ci=10, soak=100)):
                load.advance_on("xdp")
                pauses.append(upgrade(rig))
                pids.add(target.status()["pid"])
            load.advance_on("xdp")
    print_pauses("veth to vfio", pauses)
    assert len(pids) == len(pauses) + 1 and stops(guest) == before
    assert not re.search("nvme[0-9 ]*:|nvme nvme|vfio", guest.run("dmesg").stdout)
    guest.run("fsck.ext4", "-fn", disk)
    rig.close()
    assert stops(guest)[1] == before[1] + 1, "the last daemon shuts the drive down"


def test_a_killed_successor_leaves_the_drives_working_and_nothing_pinned(rig, guest, lab):
    """The twins share an IOMMU group, and all three a container."""
    rig.bind(WORN)
    target = rig.export(MAIN, *TWINS, cores="0,1")
    disks = rig.connect("--nr-io-queues=2", namespaces=3).disks
    before, pinned = stops(guest), pinned_bytes(guest)
    with FioLoad(target, disks[0]) as load:

        def check():
            load.advance_on("xdp")
            # Each daemon's pools are 64 MiB.
            assert pinned_bytes(guest) < pinned + 16 * MIB

        upgrade_after_deaths(rig, lab, check)
    for disk, drive in zip(disks[1:], TWINS, strict=True):
        rig.check_reaches_image(disk, drive)
    assert stops(guest) == before

    # The container's mappings were made by two processes, of which one has gone.
    target.rpc("bdev_nvme_attach_controller", name="Late", trtype="PCIe", traddr=WORN.address)
    target.rpc("bdev_nvme_reset_controller", name="Nvme0")
    rig.check_reaches_image(disks[0], MAIN)


def test_strict_overcommit_reserves_a_ram_disk_whole_and_so_rules_an_upgrade_out(rig, guest):
    setting = "/proc/sys/vm/overcommit_memory"
    target = rig.start("--ns=null:1M")
    with guest.holding(f"echo 2 >{setting}", f"echo 0 >{setting}"):
        target.rpc("bdev_malloc_create", num_blocks=8, block_size=512)
        with pytest.raises(AssertionError, match="cannot map 1024 MiB"):
            target.rpc("bdev_malloc_create", num_blocks=1024 * MIB // 512, block_size=512)
    refusal = rig.refusal(rig.program, "upgrade", "--rpc-socket", RPC_SOCKET)
    assert "vm.overcommit_memory was 2" in refusal
