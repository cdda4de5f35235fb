# SPDX-License-Identifier: BSD-3-Clause
"""Linux's host sees an exported SCSI disk as it is, and fails over when one daemon loses it.

A drive with poll queues is read and written without interrupts.
"""

import contextlib
from pathlib import Path

from drives import MAIN
from two_paths import FIRST, SECOND, Controller, Daemon, call, listener, second_link
from vm import MIB, PATIENCE

from lab import NQN, wait_until

SIZES = ("logical_block_size", "physical_block_size", "minimum_io_size", "optimal_io_size")
UUID = "3e6a1f0c-52d7-4b89-9c14-7a0d8e2b65f3"
TROUBLE = r"I/O error.* dev nvme\d+n|Duplicate|IDs don't match|WARNING:|BUG:"


def scsi_disks(rig, options, count=1):
    """Each is a path to the same memory."""
    guest = rig.guest
    setup = f"modprobe sd_mod; modprobe scsi_debug dev_size_mb=8 delay=0 add_host={count} {options}"
    # The kernel may keep the disk open for a moment after the daemon's end.
    undo = "for try in $(seq 100); do rmmod scsi_debug && exit; sleep 0.1; done; exit 1"
    rig.enter_context(guest.holding(setup, undo))

    def find():
        found = guest.glob("/sys/bus/pseudo/drivers/scsi_debug/adapter*/host*/target*/*/block/*")
        disks = sorted(f"/dev/{Path(each).name}" for each in found)
        is_ready = len(disks) == count and not guest.run("head", "-c1", *disks, check=False).stderr
        return is_ready and disks

    return wait_until(find, "the SCSI disks", PATIENCE)


def sysfs(disk, name):
    return f"/sys/block/{Path(disk).name}/{name}"


def test_sizes_limits_and_discards_reach_the_host(rig, guest):
    geometry = "physblk_exp=3 opt_xferlen_exp=3 opt_blks=128"
    (backing,) = scsi_disks(rig, f"{geometry} lbpu=1 lbprz=0 unmap_max_blocks=4096")
    rig.start("--ns", backing)
    disk = rig.connect().disk

    def limits(device, *names):
        return [int(guest.read(sysfs(device, f"queue/{name}"))) for name in names]

    assert limits(disk, *SIZES) == limits(backing, *SIZES) == [512, 4096, 4096, 65536]
    assert limits(disk, "discard_max_bytes") == limits(backing, "discard_max_bytes") == [2 * MIB]
    assert limits(disk, "write_zeroes_max_bytes")[0] > 128 << 10

    def discarded_sectors():
        return int(guest.read(sysfs(backing, "stat")).split()[13])

    guest.run("blkdiscard", "--force", "--length", 4 * MIB, disk)
    assert discarded_sectors() == 4 * MIB // 512
    rig.close_and_forbid(TROUBLE)  # the usual check would take "scsi_debug:" for "BUG:"


def test_a_zoned_device_is_refused(rig, guest):
    # The benchmark leaves the module loaded, with no devices.
    setup = "modprobe --remove null_blk; modprobe null_blk zoned=1 gb=1"
    rig.enter_context(guest.holding(setup, "rmmod null_blk"))
    assert "/dev/nullb0: is a zoned device" in rig.start_refusal("--ns", "/dev/nullb0")


def test_poll_queues_are_used_while_they_last(rig, guest):
    device, count = (
        f"/sys/bus/pci/devices/{MAIN.address}",
        "/sys/module/nvme/parameters/poll_queues",
    )
    rebind = "; ".join(
        f"echo {MAIN.address} >/sys/bus/pci/drivers/nvme/{step}" for step in ("unbind", "bind")
    )

    def interrupts():
        counts = (
            f"for irq in $(ls {device}/msi_irqs); do cat /sys/kernel/irq/$irq/per_cpu_count; done"
        )
        return sum(map(int, guest.shell(counts).replace(",", " ").split()))

    def interrupts_for_256_reads():
        before = interrupts()
        guest.run("dd", f"if={disk}", "of=/dev/null", "bs=4k", "count=256", "iflag=direct")
        return interrupts() - before

    rig.kernel_disks(MAIN)
    rig.callback(rig.kernel_disks, MAIN)
    rig.enter_context(guest.holding(f"echo 1 >{count}; {rebind}", f"echo 0 >{count}; {rebind}"))
    (backing,) = rig.kernel_disks(MAIN)
    target = rig.start("--ns", backing)
    disk = rig.connect().disk
    assert "it has poll queues" in target.log
    assert interrupts_for_256_reads() < 64
    rig.check_reaches_image(disk, MAIN)
    guest.run("sync", disk)

    guest.shell(f"echo 0 >{count}; echo 1 >$(echo {device}/nvme/*/reset_controller)")
    assert interrupts_for_256_reads() > 64
    rig.check_reaches_image(disk, MAIN)


def test_io_goes_to_the_other_daemon_while_one_has_lost_the_disk(rig, guest):
    def share(name, disk, link, state, **cntlids):
        subsystem = {"nqn": NQN, "allow_any_host": True, "ana_reporting": True} | cntlids
        calls = [
            call("bdev_aio_create", name="Disk", filename=disk, uuid=UUID, nvmfx_shared=True),
            call("nvmf_create_subsystem", **subsystem),
            call("nvmf_subsystem_add_ns", nqn=NQN, namespace={"bdev_name": "Disk"}),
            call("nvmf_subsystem_add_listener", **listener(link, state)),
        ]
        daemon = rig.enter_context(contextlib.closing(Daemon(guest, rig.program, name, calls, [])))
        return daemon, rig.enter_context(contextlib.closing(Controller(guest, link)))

    rig.enter_context(second_link(guest))
    kept, lost = scsi_disks(rig, "", count=2)
    share("spare", kept, FIRST, "non_optimized", max_cntlid=99)
    victim, path = share("victim", lost, SECOND, "optimized", min_cntlid=100)
    path.await_state("optimized")
    (disk,) = path.disks(1)

    state = sysfs(lost, "device/state")
    with guest.holding(f"echo offline >{state}", f"echo running >{state}"):
        written = rig.write_random(disk, 0, MIB)
        guest.run("sync", disk)
        path.await_state("inaccessible")
        assert victim.rpc("nvmfx_get_status")["failed_bdevs"] == ["Disk"]
    path.await_state("optimized")
    assert victim.rpc("nvmfx_get_status")["failed_bdevs"] == []
    assert rig.read_digest(disk, 0, MIB) == written
    rig.close_and_forbid(TROUBLE)
