# SPDX-License-Identifier: BSD-3-Clause
"""The initiator library on drives that are bound to vfio-pci."""

import json

import pytest
from drives import MAIN, MIXED, ONE_QUEUE, TWINS

from lab.library import EXTENT, ROUND_TRIP, client_of, holds_pattern


def place(drive):
    return f"trtype:PCIe traddr:{drive.address} ns:1"


def client(bin_dir, drive, orders):
    script = 'printf %s "$0" | "$@"'
    return ["sh", "-c", script, orders, client_of(bin_dir), place(drive), 0]


@pytest.mark.parametrize("drive", [MAIN, MIXED], ids=["long lists", "split"])
def test_unaligned_buffers_reach_the_image(rig, guest, bin_dir, drive):
    rig.bind(drive)
    assert guest.run(*client(bin_dir, drive, ROUND_TRIP)).stdout == ROUND_TRIP
    assert holds_pattern(guest.read_image(drive, 1, 0, EXTENT), 1)


def test_dma_avoids_registers_that_lie_at_4_gib(rig, guest, bin_dir):
    device = f"/sys/bus/pci/devices/{MAIN.address}"
    guest.shell(f"echo 1 >{device}/remove; echo 1 >/sys/bus/pci/rescan")
    assert int(guest.read(f"{device}/resource").split()[0], 16) >> 21 == 1 << 32 >> 21
    rig.bind(MAIN)
    assert guest.run(*client(bin_dir, MAIN, ROUND_TRIP)).stdout == ROUND_TRIP


def test_nvmfxperf_verifies_two_drives_of_one_group(rig, guest, bin_dir):
    rig.bind(*TWINS)
    load = [word for drive in TWINS for word in ("-r", place(drive))]
    load += ["-w", "randrw", "-o", "12K", "-q", 32, "-P", 2, "-t", 0.3, "--working-set", "3M"]
    report = json.loads(guest.run(bin_dir / "nvmfxperf", *load, "--verify", "--json").stdout)
    assert report["errors"] == 0 and report["ios"] > 0 and report["verified_blocks"] > 0


def test_mistakes_are_explained(rig, bin_dir):
    rig.bind(MAIN, ONE_QUEUE)
    assert "nvmfx_buffer_allocate()" in rig.refusal(*client(bin_dir, MAIN, "stray\nwait\n"))
    assert "allows only 1 I/O queues" in rig.refusal(*client(bin_dir, ONE_QUEUE, ""))
