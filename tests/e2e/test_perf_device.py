# SPDX-License-Identifier: BSD-3-Clause
"""nvmfxperf on files and block devices."""

import json
import os
import struct

import pytest

from lab import wait_until
from lab.namespace import run
from lab.perf import Perf
from lab.target import MIB, Target


@pytest.fixture(scope="module")
def namespace(module_lab):
    return module_lab.namespace()


@pytest.fixture
def perf(lab, namespace):
    def run_on(path, *flags):
        return lab.run(namespace, "nvmfxperf", "--device", path, "-t", 0.02, "--json", *flags)

    return run_on


def loop_device(lab, image, *flags):
    device = run("losetup", "--find", "--show", *flags, image).stdout.strip()
    lab.callback(run, "losetup", "--detach", device)
    return device


def assert_only_reading_is_allowed(perf, path, complaint):
    for flags in (["-w", "write"], ["-w", "randrw", "-M", 99], ["-w", "write", "--force"]):
        result = perf(path, *flags)
        assert (result.returncode, result.stdout) == (1, "")
        assert f"{path}: in use" in result.stderr and complaint in result.stderr
    assert json.loads(perf(path).stdout)["reads"] > 0


def test_a_file_and_a_target_in_one_verified_run(lab):
    target, path = Target(lab, "socket", "ram:1M"), lab.file(MIB)
    report = lab.perf(target.network.host, target.address, "--device", path, seconds=0.05)
    remote, local = report["namespaces"]
    assert (local["target"], local["nsid"], report["connections"]) == (str(path), None, 1)
    assert remote["verified_blocks"] > 0 and local["verified_blocks"] > 0
    assert path.stat().st_size == MIB


def test_blocks_land_at_their_addresses(lab, perf):
    device = loop_device(lab, lab.file(MIB), "--sector-size", 4096)
    assert "blocks have 4096 bytes" in perf(device, "-o", 512).stderr
    result = perf(device, "-o", "8K", "-w", "write", "--verify", "--seed", 7)
    assert result.returncode == 0, result.stderr
    with open(device, "rb") as disk:
        stamps = [struct.unpack_from("<QQ", disk.read(4096)) for _ in range(MIB // 4096)]
    assert stamps == [(lba, 7) for lba in range(MIB // 4096)]


def test_held_devices_and_files_are_not_written(lab, perf):
    image = lab.file(MIB)
    device = loop_device(lab, image)
    assert_only_reading_is_allowed(perf, image, "loop")
    for flags, complaint in ((os.O_EXCL, "mounted"), (0, str(os.getpid()))):
        holder = os.open(device, os.O_RDONLY | flags)
        try:
            assert_only_reading_is_allowed(perf, device, complaint)
        finally:
            os.close(holder)
    assert image.read_bytes() == bytes(MIB)


def test_qemu_cannot_open_a_file_that_is_being_written(lab, namespace):
    path = lab.file(MIB)
    command = [lab.bin_dir / "nvmfxperf", "--device", path, "-w", "write", "-q", 1, "-t", 3600]
    running = Perf(namespace, command, lab.directory())
    lab.callback(running.kill)
    wait_until(lambda: any(path.read_bytes()), "the load")
    assert "lock" in run("qemu-io", "-f", "raw", "-c", "write 0 512", path, check=False).stderr


def test_a_file_named_twice_is_not_written(lab, perf):
    path = lab.file(MIB)
    result = perf(path, "--device", path, "-w", "write")
    assert result.returncode == 1 and "named twice" in result.stderr


def test_what_cannot_be_a_device(lab, perf):
    for path, complaint in (
        (lab.directory() / "absent", "No such file"),
        (lab.directory(), "not a block device or a regular file"),
        (lab.file(0), "too small"),
    ):
        result = perf(path)
        assert result.returncode == 1 and complaint in result.stderr


def test_a_short_read_is_an_error(lab, namespace):
    path = lab.file(MIB)
    command = [lab.bin_dir / "nvmfxperf", "--device", path, "-q", 1, "-t", 3600]
    running = Perf(namespace, command, lab.directory())
    lab.callback(running.kill)
    wait_until(lambda: len(os.listdir(f"/proc/{running.pid}/task")) > 1, "the load")
    os.truncate(path, 0)
    running.wait(status=1)
    assert "it was cut short" in running.stderr
