# SPDX-License-Identifier: BSD-3-Clause
"""`nvmfxd bind` and `unbind`, and the drives and block devices that `start` must refuse."""

import contextlib

import pytest
from drives import MAIN, MULTIPATH, NO_IOMMU, ONE_QUEUE, TWINS
from vm import MIB, PATIENCE

from lab import wait_until

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


def mounted(guest, device):
    setup = f"mkfs.ext4 -qF {device}; mkdir -p /run/mount; mount {device} /run/mount"
    return guest.holding(setup, "umount /run/mount")


@contextlib.contextmanager
def partition(guest, disk):
    with guest.holding(f"addpart {disk} 1 2048 16384", f"delpart {disk} 1"):
        yield f"{disk}p1"


@contextlib.contextmanager
def opened(guest, device):
    job = guest.start("sh", "-c", f"exec 3<{device}; echo open; exec sleep {PATIENCE}")
    try:
        wait_until(lambda: guest.peek(job, 0.1).stdout, f"{device} to be open", PATIENCE)
        yield
    finally:
        guest.signal(job, "SIGKILL")
        guest.finish(job, check=False)


def test_bind_and_unbind_move_a_drive_and_keep_its_data(rig, guest):
    written = rig.write_random(rig.kernel_disks(MAIN)[0], 0, MIB)
    for _ in range(2):
        guest.run(rig.program, "bind", MAIN.address.removeprefix("0000:"))
        assert guest.driver(MAIN) == "vfio-pci"
    for _ in range(2):
        guest.run(rig.program, "unbind", MAIN.address)
        assert guest.driver(MAIN) == "nvme"
    assert guest.read(f"/sys/bus/pci/devices/{MAIN.address}/driver_override") == "(null)"
    assert rig.read_digest(rig.kernel_disks(MAIN)[0], 0, MIB) == written


@pytest.mark.parametrize("drive", [MAIN, MULTIPATH], ids=lambda drive: drive.name)
def test_bind_refuses_a_drive_in_use(rig, guest, drive):
    disk = rig.kernel_disks(drive)[0]
    hidden_paths = guest.glob(f"/sys/bus/pci/devices/{drive.address}/nvme/*/nvme*c*n*")
    assert bool(hidden_paths) == drive.multipath

    def check_refused(device, cause):
        message = rig.refusal(rig.program, "bind", drive.address)
        assert f"{drive.address}: {device} is in use" in message
        assert cause in message
        assert guest.driver(drive) == "nvme"

    with mounted(guest, disk):
        check_refused(disk, "mounted")
    with partition(guest, disk) as part:
        with mounted(guest, part):
            check_refused(disk, "mounted")
        with guest.holding(f"mkswap -q {part}; swapon {part}", f"swapoff {part}"):
            check_refused(disk, "swap")
        with opened(guest, part):
            check_refused(part, "process")
    guest.run("modprobe", "loop")
    with guest.holding(f"losetup /dev/loop0 {disk}", "losetup --detach /dev/loop0"):
        check_refused(disk, "/dev/loop0")
    generic = disk.replace("nvme", "ng")
    with opened(guest, generic):
        check_refused(generic, "process")

    guest.run(rig.program, "bind", drive.address)
    assert guest.driver(drive) == "vfio-pci"


def test_bind_refuses_a_drive_that_fstab_would_mount(rig, guest):
    (disk,) = rig.kernel_disks(MAIN)
    link = "/dev/disk/by-label/my\\x20data"
    line = "LABEL=my\\040data /run/late ext4 noauto,x-systemd.automount"
    setup = f"""
        addpart {disk} 1 2048 16384
        mkdir -p /dev/disk/by-label /run/late; ln -s {disk}p1 '{link}'
        touch /etc/fstab; cp /etc/fstab /run/fstab; printf '%s\\n' '{line}' >>/etc/fstab
    """
    with guest.holding(setup, f"rm '{link}'; cp /run/fstab /etc/fstab"):
        message = rig.refusal(rig.program, "bind", MAIN.address)
        assert f"{disk} is in use: /etc/fstab" in message and "/run/late" in message
        assert guest.driver(MAIN) == "nvme"
        # With the entry met by another device, the label is only a namesake.
        with guest.holding("mount -t tmpfs other /run/late", "umount /run/late"):
            guest.run(rig.program, "bind", MAIN.address)


def test_bind_puts_the_drive_back_if_vfio_does_not_take_it(rig, guest):
    rig.bind(ONE_QUEUE)
    rig.kernel_disks(ONE_QUEUE)
    door = "/sys/bus/pci/drivers/vfio-pci/bind"
    with guest.holding(f"mount --bind /dev/full {door}", f"umount {door}"):
        assert "it is as it was" in rig.refusal(rig.program, "bind", ONE_QUEUE.address)
    assert guest.driver(ONE_QUEUE) == "nvme"
    assert guest.read(f"/sys/bus/pci/devices/{ONE_QUEUE.address}/driver_override") == "(null)"


def test_what_is_not_a_drive_or_has_no_iommu_is_refused(rig, guest):
    assert "not an NVMe drive" in rig.refusal(rig.program, "bind", "00:00.0")
    assert "no such PCI device" in rig.refusal(rig.program, "unbind", "00:1e.7")
    assert "no IOMMU" in rig.refusal(rig.program, "bind", NO_IOMMU.address)
    assert "no IOMMU" in rig.start_refusal("--ns", f"vfio:{NO_IOMMU.address}")
    assert guest.driver(NO_IOMMU) is None


def test_an_exported_drive_is_neither_unbound_nor_exported_again(rig, guest):
    rig.export(MAIN)
    assert "(nvmfxd) holds its IOMMU group" in rig.refusal(rig.program, "unbind", MAIN.address)
    second = ["start", f"--ns=vfio:{MAIN.address}", "--allow-any-host", "--rpc-socket=/run/second"]
    assert "another process holds" in rig.refusal(rig.program, *second)
    rig.check_reaches_image(rig.connect().disk, MAIN)


def test_start_says_how_to_bind(rig):
    rig.kernel_disks(ONE_QUEUE)
    message = rig.start_refusal("--ns", f"vfio:{ONE_QUEUE.address}")
    assert f"`nvmfxd bind {ONE_QUEUE.address}`" in message


def test_start_names_the_device_that_blocks_the_group(rig):
    left, right = TWINS
    rig.bind(left)
    rig.kernel_disks(right)
    assert f"with {right.address} (nvme)" in rig.start_refusal("--ns", f"vfio:{left.address}")


def test_start_refuses_more_workers_than_the_drive_has_queues(rig):
    rig.bind(ONE_QUEUE)
    message = rig.start_refusal("--ns", f"vfio:{ONE_QUEUE.address}", "--cores", "0,1")
    assert "has 1 I/O queue," in message


def test_missing_privileges_are_named(rig, guest):
    rig.bind(MAIN)
    # The build may lie where only its owner can reach it.
    guest.shell(f"install -m 755 {rig.program} /run/nvmfxd-copy; install -d -m 777 /run/nobody")
    start = ["/run/nvmfxd-copy", "start", f"--ns=vfio:{MAIN.address}", "--allow-any-host"]
    start += ["--rpc-socket=/run/nobody/rpc.sock", "--state-dir=/run/nobody/state"]
    assert "run as root" in rig.refusal(*NOBODY, "/run/nvmfxd-copy", "unbind", MAIN.address)
    assert "run as root" in rig.refusal(*NOBODY, *start)
    with guest.holding("chown 65534 /dev/vfio/[0-9]*", "chown 0 /dev/vfio/[0-9]*"):
        message = rig.refusal("prlimit", "--memlock=65536", *NOBODY, *start)
    assert "the locked-memory limit is 64 KiB" in message


def test_start_refuses_a_mounted_block_device(rig, guest):
    disk = rig.kernel_disks(MULTIPATH)[0]
    with partition(guest, disk) as part, mounted(guest, part):
        for device in (disk, part):
            assert f"{device}: in use" in rig.start_refusal("--ns", device)


def test_start_refuses_a_file_behind_a_loop_device(rig, guest):
    setup = "modprobe loop; truncate -s 4M /run/looped; losetup /dev/loop0 /run/looped"
    with guest.holding(setup, "losetup --detach /dev/loop0"):
        assert "in use by /dev/loop0" in rig.start_refusal("--ns", "/run/looped")
