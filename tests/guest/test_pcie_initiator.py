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


def test_nvmfxperf_writes_only_to_drives_that_are_named(rig, guest, bin_dir):
    rig.bind(*TWINS)
    load = [bin_dir / "nvmfxperf", "-q", 4, "-o", 4096, "-w", "write", "-t", 3600, "-d", 8, "-D"]
    assert "would overwrite every drive" in rig.refusal(*load)
    report = json.loads(guest.run(*load, "-b", TWINS[1].address, "--json").stdout)
    assert [(each["target"], each["ios"]) for each in report["namespaces"]] == [
        (f"PCIe {TWINS[1].address}", 8)
    ]


def test_fio_jobs_share_a_drive_by_both_of_spdks_names(rig, guest, bin_dir):
    drive = TWINS[0]
    rig.bind(drive)
    params = {"trtype": "PCIe", "name": "Nvme0", "traddr": drive.address}
    calls = [{"method": "bdev_nvme_attach_controller", "params": params}]
    config = json.dumps({"subsystems": [{"subsystem": "bdev", "config": calls}]})
    guest.run("sh", "-c", 'echo "$0" >/run/bdev.json', config)
    job = f"--ioengine={bin_dir.parent}/lib/fio-nvmfx.so --clocksource=clock_gettime --size=1M"
    job += " --rw=randwrite --bs=16k --iodepth=8 --verify=crc32c --verify_fatal=1"
    job += " --verify_state_save=0 --output-format=json --name=bdev --offset=1M --filename=Nvme0n1"
    job += " --spdk_json_conf=/run/bdev.json --name=nvme"
    dotted = f"--filename=trtype=PCIe traddr={drive.address.replace(':', '.')} ns=1"
    output = guest.run("fio", *job.split(), dotted).stdout
    reports = json.loads(output[output.index("{") :])["jobs"]
    assert [(each["error"], each["read"]["io_bytes"]) for each in reports] == [(0, 1 << 20)] * 2


def test_mistakes_are_explained(rig, bin_dir):
    rig.bind(MAIN, ONE_QUEUE)
    assert "nvmfx_buffer_allocate()" in rig.refusal(*client(bin_dir, MAIN, "stray\nwait\n"))
    assert "allows only 1 I/O queues" in rig.refusal(*client(bin_dir, ONE_QUEUE, ""))
