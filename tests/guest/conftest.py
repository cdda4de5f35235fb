# SPDX-License-Identifier: BSD-3-Clause
"""One guest serves all the tests here. Each puts the drives it needs where it needs them."""

import contextlib
import platform
import re
import tempfile
from pathlib import Path

import drives
import pytest
from rig import Rig
from vm import Guest, Target

from lab import require

# The kernel's level for a line does not tell: it reports failed commands at several.
KERNEL_COMPLAINT = re.compile(
    r"nvme.*(error|fail|timeout|bad |invalid|unexpected|mismatch|duplicate|not found|reconnect)"
    r"|I/O error|EXT4-fs error|DMAR.*fault|WARNING:|BUG:",
    re.IGNORECASE,
)


@pytest.fixture(scope="session")
def guest():
    require(platform.machine() == "x86_64", "the guest runs this machine's programs as x86-64")
    with (
        tempfile.TemporaryDirectory(prefix="nvmfx-guest-") as directory,
        contextlib.closing(Guest(Path(directory), drives.ALL)) as booted,
    ):
        # Its interrupts do not arrive, so the kernel's driver would wait for it for minutes.
        booted.shell(f"echo none >/sys/bus/pci/devices/{drives.NO_IOMMU.address}/driver_override")
        booted.run("modprobe", "--all", "nvme", "nvme-tcp", "veth", "crc32c_generic", "ext4")
        Target.make_network(booted)
        forget_state(booted)
        yield booted


def forget_state(guest):
    """The guest's root is an overlay in its memory, so this leaves the machine's own alone."""
    guest.run("rm", "-rf", "/var/lib/nvmfxd")


@pytest.fixture(autouse=True)
def no_state_for_the_next_test(guest):
    yield
    forget_state(guest)


@pytest.fixture
def rig(guest, bin_dir):
    """Also fails the test if the guest's kernel or QEMU's devices saw anything wrong."""

    def misuses():
        return guest.count_events("pci_nvme_ub_") + guest.count_events("vtd_dmar_fault")

    guest.run("dmesg", "--clear")
    misuses_before = misuses()
    with Rig(guest, bin_dir / "nvmfxd") as made:
        yield made
    kernel_log = guest.run("dmesg").stdout
    print(kernel_log)
    assert [line for line in kernel_log.splitlines() if KERNEL_COMPLAINT.search(line)] == []
    assert misuses() == misuses_before
